"""A module for each format. Each finds a file's columns, and gives its rows as `Cells`."""
