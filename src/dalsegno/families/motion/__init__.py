"""Action-conditioned motion: from labelled motion capture to new animations."""

RECIPES = {"actor": "recipes.actor:ActorRecipe"}
CONFIGS = {"actor": "config.actor:MotionRunConfig"}
MODELS = {"actor": "models.actor:Actor"}
