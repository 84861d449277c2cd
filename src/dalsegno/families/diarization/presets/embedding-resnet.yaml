description: A speaker embedding, WeSpeaker's ResNet34 trained with ArcFace.
base: diarization/embedding
model: {encoder: kaldi, trunk: resnet, width: 32, stage_blocks: [3, 4, 6, 3], embedding_width: 256}
task: {margin_degrees: 11.5, scale: 32}

sizes:
  small:
    model: {width: 12, stage_blocks: [1, 1, 1, 1]}
    train: {steps: 1000}
  tiny:
    model: {width: 4, stage_blocks: [1, 1]}
    task: {chunk_seconds: 0.6, min_chunk_seconds: 0.5}
