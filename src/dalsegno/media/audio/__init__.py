"""Sound: bytes to samples and back, and what is computed from samples alone."""
