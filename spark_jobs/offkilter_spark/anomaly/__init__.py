"""The four stages of an anomaly pipeline."""
