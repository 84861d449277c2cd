"""What a recipe author implements and is given."""
