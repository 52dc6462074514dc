"""`type: emr`."""
