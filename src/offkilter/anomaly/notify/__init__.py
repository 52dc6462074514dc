"""The digest of an anomaly pipeline: its new incidents, for each route that wants them."""
