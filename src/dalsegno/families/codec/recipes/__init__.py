"""How each codec is trained."""
