"""What `offkilter init` proposes for a source."""
