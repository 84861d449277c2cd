"""Keeps users' own code exact across a resume where it can, and checks every resume."""
