"""From a corpus's items to examples and batches."""
