"""`source.cumulative`: from meters' running totals to use."""
