"""The models that `dalsegno.load` returns."""
