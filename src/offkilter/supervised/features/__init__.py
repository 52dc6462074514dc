"""From the source's rows to the `features` table, and from that to the numbers that a model takes."""
