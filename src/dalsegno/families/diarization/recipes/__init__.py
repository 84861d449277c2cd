"""What each kind of model learns."""
