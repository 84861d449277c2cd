"""From a user's clips to batches of windows."""
