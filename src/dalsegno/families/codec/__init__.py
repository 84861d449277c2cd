"""Audio codecs and speech tokenizers: from audio to discrete codes and back."""

RECIPES = {
    "dac": "recipes.dac:DacRecipe",
    "facodec": "recipes.facodec:FaCodecRecipe",
    "tokenizer": "recipes.tokenizer:TokenizerRecipe",
}
MODELS = {
    "dac": "infer.dac:Dac",
    "facodec": "infer.facodec:FaCodec",
    "tokenizer": "infer.tokenizer:Tokenizer",
}
