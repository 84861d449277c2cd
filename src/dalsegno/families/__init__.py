"""One folder for each model family. `dalsegno.catalog` finds them."""
