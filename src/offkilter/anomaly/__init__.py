"""The detector: arrays and Arrow tables in and out. Its entry points are in `engine`."""
