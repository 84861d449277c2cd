"""Action-conditioned motion: from labelled motion capture to new animations."""

RECIPES = {"actor": "recipes:ActorRecipe"}
MODELS = {"actor": "infer:Actor"}
