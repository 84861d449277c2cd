"""Pictures: bytes to pixels and back."""
