"""What `dalsegno.load` returns, and what the recipes train."""
