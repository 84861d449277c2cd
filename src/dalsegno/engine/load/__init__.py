"""Gets a model back: from a run, a model folder, a transformers folder or the Hub."""
