"""Airflows that offkilter starts itself: one for `offkilter up`, and one for a single `offkilter run`."""
