"""Keeping `history` right while source files are added, copied, corrected, damaged and removed."""
