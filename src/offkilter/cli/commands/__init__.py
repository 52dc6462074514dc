"""The commands. Heavy imports go inside their functions, so that `--help` is quick."""
