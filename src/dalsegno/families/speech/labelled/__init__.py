"""Audio with a transcript or a label: finding it, and making batches of it."""
