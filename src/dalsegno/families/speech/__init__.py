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
    "encoder": "infer.encoder:SpeechEncoder",
    "wav2vec2": "infer.wav2vec2:Wav2Vec2Encoder",
    "whisper-encoder": "infer.whisper_encoder:WhisperEncoder",
    "hubert": "infer.units:UnitPredictor",
    "ctc": "infer.ctc:CtcRecognizer",
    "whisper": "infer.whisper:Whisper",
    "classifier": "infer.classifier:Classifier",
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
