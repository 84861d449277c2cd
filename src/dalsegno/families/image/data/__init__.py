"""Finds pictures and their captions, and turns them into batches."""
