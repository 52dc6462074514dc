"""From a file's cells to typed rows."""
