"""Fitting models: the fleet's from a sample, then each customer's, and then its detectors."""
