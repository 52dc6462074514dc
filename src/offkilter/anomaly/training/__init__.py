"""Fitting models: the fleet's from a sample, then each customer's candidates, of which the best is selected."""
