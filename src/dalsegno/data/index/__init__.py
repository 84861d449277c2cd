"""Makes a manifest ready for a run: surveyed, split, fingerprinted, and kept for the next start."""
