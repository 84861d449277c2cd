"""The models that users keep, and the files that they read and write."""
