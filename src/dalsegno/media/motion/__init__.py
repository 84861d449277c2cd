"""Motion: bytes to skeletons and poses, and back."""
