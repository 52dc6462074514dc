"""Users' files, as they saved them."""
