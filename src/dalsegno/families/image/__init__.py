"""Text to image: a VQGAN turns pictures into codes, and DALL-E writes codes for a caption."""

RECIPES = {"vqgan": "recipes.vqgan:TrainVqgan", "dalle": "recipes.dalle:TrainDalle"}
CONFIGS = {"vqgan": "config.vqgan:TrainVqganConfig", "dalle": "config.dalle:TrainDalleConfig"}
MODELS = {"vqgan": "models.vqgan:Vqgan", "dalle": "models.dalle:Dalle"}
