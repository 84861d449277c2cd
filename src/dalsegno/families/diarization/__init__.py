"""Who spoke when: speech detection, speaker segmentation, embeddings, and their pipeline."""

RATE = 16_000

RECIPES = {
    "detection": "recipes.detection:Detection",
    "embedding": "recipes.embedding:Embedding",
    "segmentation": "recipes.segmentation:Segmentation",
}
MODELS = {
    "embedder": "infer.embedder:Embedder",
    "pipeline": "infer.pipeline:Pipeline",
    "segmenter": "infer.segmenter:Segmenter",
}
