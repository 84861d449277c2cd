description: RepCoco, content and style from Whisper and chroma in 12.5 tokens a second
base: codec/vqvae
data: {batch_frames: 18000}
model: {features: [speech, chroma], latent_width: 1024, downsample: 4, codebook_size: 16384}
teacher: {name: openai/whisper-medium, layer: null}
augment: {mel_stretch: 0.15}
train: {batch_size: 96}

sizes:
  # Whisper takes as long for any clip as for 30 s, and augmented features cannot be cached.
  small:
    data: {clip_seconds: 30, crop_seconds: 1.28, max_clips: 80, holdout: 0.01, batch_frames: null}
    model: {latent_width: 128, width: 128, inner_width: 256, stages: 16}
    train: {steps: 800, batch_size: 12}
    teacher: {name: openai/whisper-tiny, layer: null}
    augment: {mel_stretch: 0}
    checkpoint: {every: 300}
    validate: {every: 200}
  tiny:
    data: {batch_frames: 250}
    model: {latent_width: 16}
    augment: {mel_stretch: 0}
