"""The four stages of a forecast pipeline."""
