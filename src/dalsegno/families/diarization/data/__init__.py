"""Labelled recordings from folders and registries, and the sources that draw from them."""
