"""One run of a pipeline: its plan, the tries of its stages, and publishing."""
