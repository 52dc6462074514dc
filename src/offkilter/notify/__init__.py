"""Telling people and programs of a run: what to say, to whom, and what has been said already."""
