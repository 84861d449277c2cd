"""Who spoke when: speech detection, speaker segmentation, embeddings, and their pipeline."""

RATE = 16_000

RECIPES = {
    "detection": "recipes.detection:Detection",
    "embedding": "recipes.embedding:Embedding",
    "segmentation": "recipes.segmentation:Segmentation",
}
CONFIGS = {
    "detection": "config.recipes:DetectionRun",
    "embedding": "config.recipes:EmbeddingRun",
    "segmentation": "config.recipes:SegmentationRun",
}
MODELS = {
    "embedder": "models.embedder:Embedder",
    "onnx-embedder": "models.foreign:OnnxEmbedder",
    "pretrained-embedder": "models.foreign:PretrainedEmbedder",
    "pipeline": "models.pipeline:Pipeline",
    "segmenter": "models.segmenter:Segmenter",
}
HUGGING_FACE = {
    f"{network}ForXVector": "pretrained-embedder"
    for network in ("Data2VecAudio", "UniSpeechSat", "Wav2Vec2", "Wav2Vec2Conformer", "WavLM")
}
