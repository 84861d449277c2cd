"""Who or what sounds when: label files to turns, and back."""
