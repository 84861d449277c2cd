import functools
import itertools
import json

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import dalsegno
from dalsegno.engine import building
from dalsegno.engine.prepare.job import resolve_job, resolve_settings
from dalsegno.engine.randomness import seeded
from dalsegno.engine.training import run_job
from dalsegno.families.speech.data.crops import Example
from dalsegno.hub import download_transformers_model
from dalsegno.media.audio.files import read_audio

TUNING = ("ctc", "whisper", "classify", "hubert")
METHODS = [
    name.removeprefix("speech/")
    for name in dalsegno.presets()["presets"]
    if name.startswith("speech/") and name.removeprefix("speech/") not in TUNING
]


@pytest.fixture(params=METHODS)
def method(request):
    return request.param


@pytest.fixture(params=["tera", "apc", "npc", "best-rq", "distiller"])
def architecture(request):
    """One method for each kind of encoder."""
    return request.param


@pytest.fixture(scope="session")
def speech_data(sample_data):
    return sample_data("speech/tera")


@pytest.fixture(scope="session")
def settings():
    def resolve(method, *overrides, size="tiny", data=None):
        return resolve_settings(f"speech/{method}", size=size, data=data, overrides=overrides)

    return resolve


@pytest.fixture(scope="session")
def recipe(settings, speech_data):
    """`recipe("tera", "task.loss=mse")` is that recipe untrained, in evaluation mode."""

    def build(method, *overrides, size="tiny", data=speech_data):
        resolved = settings(method, *overrides, size=size, data=data)
        facts = building.survey(resolved.recipe_class, resolved.config, None)
        built = building.build_recipe(resolved.recipe_class, resolved.config, facts)
        building.load_frozen(built)
        return built.eval()

    return build


@pytest.fixture(scope="session")
def batch_of():
    """`batch_of(recipe, [9000, 4000])` is a batch of noise with these sample counts."""

    def make(recipe, sample_counts):
        source, rng = recipe.data("train"), np.random.default_rng(0)
        examples = []
        for count in sample_counts:
            inputs = source.front_end(torch.from_numpy(rng.normal(0, 0.1, count)).float())
            corrupted, selected = (source.corruption or (lambda x, _: (x, None)))(inputs, rng)
            examples.append(Example(corrupted, inputs, selected))
        return source.collate(examples, rng)

    return make


@pytest.fixture(scope="session")
def clips(speech_data):
    """Three clips of different lengths, as 16 kHz arrays by their paths."""
    paths = sorted((speech_data / "test").rglob("*.flac"))[:3]
    return {path: read_audio(path, 16_000) for path in paths}


@pytest.fixture(scope="session")
def public(tmp_path_factory):
    """`public("HubertForCTC")` is a folder that transformers wrote, with a tiny random model."""
    transformers = pytest.importorskip("transformers")

    @functools.cache
    def folder(architecture, **settings):
        place, kind = tmp_path_factory.mktemp("public"), getattr(transformers, architecture)
        if architecture.startswith("Whisper"):
            shape = {"d_model": 16, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
            shape |= {"encoder_attention_heads": 1, "decoder_attention_heads": 1}
            shape |= {"encoder_layers": 2, "decoder_layers": 1}
            transformers.WhisperFeatureExtractor().save_pretrained(place)
        elif architecture.startswith("Parakeet"):
            shape = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
            shape |= {"intermediate_size": 16, "subsampling_conv_channels": 4}
            shape |= {"initializer_range": 0.3}
            transformers.ParakeetFeatureExtractor().save_pretrained(place)
        else:
            shape = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
            shape |= {"intermediate_size": 16, "conv_dim": [8] * 7, "initializer_range": 0.3}
            transformers.Wav2Vec2FeatureExtractor().save_pretrained(place)
        if architecture == "ParakeetForCTC":
            merges = [("▁", "a"), ("e", "i")]
            tokens = ["<unk>", "▁a", "ei", *"▁aeiou", "<pad>"]
            numbers = {token: number for number, token in enumerate(tokens)}
            subwords = Tokenizer(models.BPE(numbers, merges, unk_token="<unk>"))
            subwords.pre_tokenizer = pre_tokenizers.Metaspace()
            subwords.decoder = decoders.Metaspace()
            special = {"pad_token": "<pad>", "unk_token": "<unk>"}
            tokenizer = transformers.ParakeetTokenizer(tokenizer_object=subwords, **special)
            tokenizer.save_pretrained(place)
            shape = {"encoder_config": shape, "vocab_size": 10, "pad_token_id": 9}
            shape["initializer_range"] = 0.3
        elif architecture.endswith("ForCTC"):
            tokens = ["<pad>", "<s>", "</s>", "<unk>", "|", *"UOIEA"]
            (place / "vocab.json").write_text(json.dumps({t: n for n, t in enumerate(tokens)}))
            transformers.Wav2Vec2CTCTokenizer(str(place / "vocab.json")).save_pretrained(place)
            shape["vocab_size"] = len(tokens)
        with seeded("public"):
            kind(kind.config_class(**shape | settings)).save_pretrained(place)
        return place

    return folder


@pytest.fixture
def tune(sample_data, tmp_path):
    """`tune("ctc", origin, {key: value})` is a new run of one step at the tiny size."""
    numbers = itertools.count()

    def run(method, origin=None, overrides=(), data=None):
        preset, out = f"speech/{method}", tmp_path / f"run-{next(numbers)}"
        brief = {"train.steps": 1, "validate.samples_every": None, "validate.max_examples": 2}
        brief["optim.model.schedule"] = {"name": "constant", "warmup": 0}
        settings = {**brief, "log.tensorboard": False, **dict(overrides)}
        place = {"data": data or sample_data(preset), "out": out}
        run_job(resolve_job(preset, size="tiny", from_model=origin, overrides=settings, **place))
        return out

    return run


@pytest.fixture(scope="session")
def hub_model():
    """`hub_model(name)` is the name. The test is skipped where the Hub does not supply it."""

    def available(name):
        try:
            download_transformers_model(name)
        except dalsegno.InputError as error:
            pytest.skip(error.summary)
        return name

    return available
