"""Speech: pre-train encoders, fine-tune public ones, transcribe, classify and extract features."""

from dalsegno.pretrained.speech import KINDS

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
CONFIGS = {
    "masked": "config.pretraining:MaskedConfig",
    "apc": "config.pretraining:ApcConfig",
    "npc": "config.pretraining:NpcConfig",
    "distiller": "config.pretraining:DistillerConfig",
    "best-rq": "config.pretraining:BestRqConfig",
    "hubert": "config.tuning:HubertConfig",
    "ctc": "config.tuning:CtcRunConfig",
    "whisper": "config.tuning:WhisperRunConfig",
    "classify": "config.tuning:ClassifyConfig",
}
MODELS = {
    "encoder": "models.encoder:SpeechEncoder",
    "pretrained-encoder": "models.pretrained_encoder:PretrainedEncoder",
    "hubert": "models.units:UnitPredictor",
    "ctc": "models.ctc:CtcRecognizer",
    "whisper": "models.whisper:Whisper",
    "classifier": "models.classifier:Classifier",
}
HUGGING_FACE = {
    **dict.fromkeys(KINDS, "pretrained-encoder"),
    **{kind.encoder: "pretrained-encoder" for kind in KINDS.values()},
    **{kind.ctc: "ctc" for kind in KINDS.values() if kind.ctc},
    **{kind.classifier: "classifier" for kind in KINDS.values() if kind.classifier},
    "whisper": "whisper",
}
