"""Supervised models and their features, on arrays and Arrow tables. Nothing here needs Spark."""
