description: RepCoco over chroma alone, melody in 6.25 tokens a second with no teacher
base: codec/repcoco
model: {features: [chroma], downsample: 8, codebook_size: 512}
teacher: {name: null}
augment: {mel_stretch: 0}

sizes:
  small:
    data: {crop_seconds: 2.56, max_clips: null}
    model: {stages: 1}
    teacher: {name: null}
  tiny:
    teacher: {name: null, layer: null}
