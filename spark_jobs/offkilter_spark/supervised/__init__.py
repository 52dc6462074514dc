"""The four stages of a supervised pipeline."""
