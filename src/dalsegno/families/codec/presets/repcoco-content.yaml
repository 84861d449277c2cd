description: RepCoco over Whisper's features alone
base: codec/repcoco
model: {features: [speech]}
