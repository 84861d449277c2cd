"""Text to image: a VQGAN turns pictures into codes, and DALL-E writes codes for a caption."""

RECIPES = {"vqgan": "recipes.vqgan:TrainVqgan", "dalle": "recipes.dalle:TrainDalle"}
MODELS = {"vqgan": "infer.vqgan:Vqgan", "dalle": "infer.dalle:Dalle"}
