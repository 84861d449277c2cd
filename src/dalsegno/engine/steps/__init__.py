"""The loop, and what one step is made of: a batch, its passes and the optimizers' updates."""
