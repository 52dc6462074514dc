"""Tuning, fitting, storing and applying models."""
