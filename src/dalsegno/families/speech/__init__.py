"""Self-supervised speech encoders: pre-train on unlabelled audio, probe, extract features."""

RECIPES = {
    "masked": "recipes.masked:MaskedReconstruction",
    "apc": "recipes.predictive:AutoregressivePrediction",
    "npc": "recipes.predictive:NonAutoregressivePrediction",
    "distiller": "recipes.distiller:Distiller",
    "best-rq": "recipes.best_rq:BestRq",
}
MODELS = {"encoder": "infer:SpeechEncoder"}
