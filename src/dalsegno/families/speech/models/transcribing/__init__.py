"""From recordings to timed words: find the speech, search for its text, and time each word."""
