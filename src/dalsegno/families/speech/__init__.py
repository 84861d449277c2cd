"""Speech: pre-train encoders, fine-tune public ones, transcribe, classify and extract features."""

RECIPES = {
    "masked": "recipes.masked:MaskedReconstruction",
    "apc": "recipes.predictive:AutoregressivePrediction",
    "npc": "recipes.predictive:NonAutoregressivePrediction",
    "distiller": "recipes.distiller:Distiller",
    "best-rq": "recipes.best_rq:BestRq",
    "hubert": "recipes.hubert:Hubert",
    "ctc": "recipes.ctc:Ctc",
    "whisper": "recipes.whisper:WhisperTuning",
    "classify": "recipes.classify:Classify",
}
MODELS = {
    "encoder": "models.encoder:SpeechEncoder",
    "wav2vec2": "models.wav2vec2:Wav2Vec2Encoder",
    "whisper-encoder": "models.whisper_encoder:WhisperEncoder",
    "hubert": "models.units:UnitPredictor",
    "ctc": "models.ctc:CtcRecognizer",
    "whisper": "models.whisper:Whisper",
    "classifier": "models.classifier:Classifier",
}
HUGGING_FACE = {
    "wav2vec2": "wav2vec2",
    "hubert": "wav2vec2",
    "wavlm": "wav2vec2",
    "Wav2Vec2ForCTC": "ctc",
    "HubertForCTC": "ctc",
    "WavLMForCTC": "ctc",
    "Wav2Vec2ForSequenceClassification": "classifier",
    "HubertForSequenceClassification": "classifier",
    "WavLMForSequenceClassification": "classifier",
    "WhisperForAudioClassification": "classifier",
    "whisper": "whisper",
    "WhisperEncoder": "whisper-encoder",
}
