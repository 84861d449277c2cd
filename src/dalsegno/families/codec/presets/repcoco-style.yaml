description: RepCoco over chroma alone, melody in 6.25 tokens a second with no teacher
base: codec/repcoco
model: {features: [chroma], downsample: 8, codebook_size: 512}
teacher: {name: null}
augment: {mel_stretch: 0}

sizes:
  small:
    data: {max_clips: null}
    teacher: {name: null}
  tiny:
    teacher: {name: null, layer: null}
