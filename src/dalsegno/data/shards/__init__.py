"""Tar and parquet shards: which there are, and what each holds."""
