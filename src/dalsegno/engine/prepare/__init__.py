"""From what a user typed to a run that is ready for its first step."""
