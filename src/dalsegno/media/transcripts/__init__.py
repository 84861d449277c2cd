"""What is said in a recording: subtitles and texts, read, cleaned and compared."""
