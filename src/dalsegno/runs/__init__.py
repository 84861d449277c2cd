"""What a run stores on disk. Reading it needs no torch, so `status` answers at once."""
