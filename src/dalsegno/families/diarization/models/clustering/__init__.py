"""From the vectors of a recording to its speakers."""
