"""The source's rows as one typed DataFrame."""
