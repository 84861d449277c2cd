"""A file for each layout of data. Each gives a manifest, and opens no item."""
