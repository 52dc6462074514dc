"""A class for each format, as `versions.FORMATS` lists them."""
