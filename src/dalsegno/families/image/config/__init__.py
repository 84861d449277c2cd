"""The keys of the image recipes."""
