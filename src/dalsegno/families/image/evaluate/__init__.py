"""How near a model's pictures are to real ones."""
