"""The two stages of training: first the VQGAN, then DALL-E on its codes."""
