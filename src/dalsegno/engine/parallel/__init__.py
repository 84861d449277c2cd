"""Several processes: starting them, agreeing among them, and sharing out a model."""
