"""The pages of a forecast pipeline."""
