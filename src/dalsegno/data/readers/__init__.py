"""File formats, whatever layout they serve: lines, tables, tars and parquet."""
