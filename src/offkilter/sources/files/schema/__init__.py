"""Schema inference: how to read each file, from a sample of its rows and from the other files."""
