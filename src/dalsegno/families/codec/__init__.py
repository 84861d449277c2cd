"""Audio codecs and speech tokenizers: from audio to discrete codes and back."""

RECIPES = {
    "dac": "recipes.dac:DacRecipe",
    "facodec": "recipes.facodec:FaCodecRecipe",
    "public": "recipes.public:PublicCodecRecipe",
    "tokenizer": "recipes.tokenizer:TokenizerRecipe",
}
MODELS = {
    "dac": "infer.dac:Dac",
    "facodec": "infer.facodec:FaCodec",
    "public": "infer.public:PublicCodec",
    "tokenizer": "infer.tokenizer:Tokenizer",
}
HUGGING_FACE = {"dac": "public", "encodec": "public", "mimi": "public"}
