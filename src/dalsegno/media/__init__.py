"""Decoding and encoding, in a folder for each kind of data."""
