description: A speaker embedding, 3D-Speaker's CAM++ trained with ArcFace.
base: diarization/embedding
model: {encoder: kaldi_povey, trunk: campplus, width: 32, stage_blocks: [12, 24, 16], embedding_width: 192}
task: {chunk_seconds: 3, margin_degrees: 11.5, scale: 32}

sizes:
  small:
    model: {width: 12, stage_blocks: [2, 4, 2]}
    train: {steps: 1000}
  tiny:
    model: {width: 4, stage_blocks: [1, 1]}
    task: {chunk_seconds: 0.6, min_chunk_seconds: 0.5}
