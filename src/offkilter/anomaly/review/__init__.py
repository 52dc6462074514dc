"""The pages of an anomaly pipeline: its incidents, its customers and its health."""
