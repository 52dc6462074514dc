"""Which rows a model is tested on, how well it does, and whether it can be trusted."""
