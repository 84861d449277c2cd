"""The models that `dalsegno.load` returns, and the steps from audio to speaker turns."""
