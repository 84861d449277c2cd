"""What only a GPU shows, in one command and one JSON file: `make gpu-check`."""
