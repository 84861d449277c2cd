"""`dalsegno.fit`: a plain PyTorch model, dataset and loss function as a recipe for the engine."""
