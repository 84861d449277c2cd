"""Audio codecs and speech tokenizers: from audio to discrete codes and back."""

RECIPES = {
    "dac": "recipes.dac:DacRecipe",
    "facodec": "recipes.facodec:FaCodecRecipe",
    "public": "recipes.public:PublicCodecRecipe",
    "tokenizer": "recipes.tokenizer:TokenizerRecipe",
}
CONFIGS = {
    "dac": "config.waveform:DacConfig",
    "facodec": "config.waveform:FaCodecConfig",
    "public": "config.waveform:PublicConfig",
    "tokenizer": "config.tokenizer:TokenizerConfig",
}
MODELS = {
    "dac": "models.dac:Dac",
    "facodec": "models.facodec:FaCodec",
    "public": "models.public:PublicCodec",
    "tokenizer": "models.tokenizer:Tokenizer",
}
HUGGING_FACE = {"dac": "public", "encodec": "public", "mimi": "public"}
