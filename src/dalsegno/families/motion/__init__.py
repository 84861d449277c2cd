"""Action-conditioned motion: from labelled motion capture to new animations."""

RECIPES = {"actor": "recipes.actor:ActorRecipe"}
MODELS = {"actor": "models.actor:Actor"}
