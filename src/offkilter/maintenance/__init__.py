"""What an operator does to a store between runs: forget, repair and rollback."""
