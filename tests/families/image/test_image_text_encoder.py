import shutil

import pytest
import torch
from tokenizers.processors import TemplateProcessing

import dalsegno
from dalsegno.errors import InputError
from dalsegno.families.image.data.text import CaptionTokens, train_tokenizer
from dalsegno.pretrained.text import (
    TextEncoder,
    read_encoder_tokenizer,
    read_layout,
)
from tests.helpers import assert_same_result, interrupted_after

transformers = pytest.importorskip("transformers")

PRESET = "image/dalle"


def write_encoder(folder, kind="bert", seed=0):
    words = train_tokenizer(["red green blue orange circle square triangle a in"], 300)
    words.add_special_tokens(["<start>", "<end>"])
    marks = [(mark, words.token_to_id(mark)) for mark in ("<start>", "<end>")]
    words.post_processor = TemplateProcessing("<start> $A <end>", special_tokens=marks)
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
    torch.manual_seed(seed)
    if kind == "t5":
        shape = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
        model = transformers.T5ForConditionalGeneration(
            transformers.T5Config(vocab_size=310, **shape)
        )
    else:
        shape = {"hidden_size": 8, "intermediate_size": 8, "max_position_embeddings": 12}
        config = transformers.BertConfig(
            vocab_size=310, num_hidden_layers=1, num_attention_heads=1, **shape
        )
        model = transformers.BertForMaskedLM(config)
    model.save_pretrained(folder)
    return folder


@pytest.fixture
def encoder(tmp_path):
    return write_encoder(tmp_path / "encoder")


@pytest.fixture
def train(sample_data, tmp_path):
    def run(name, encoder, settings=None, **arguments):
        settings = {"train.steps": 4, "log.tensorboard": False, **(settings or {})}
        settings["text.encoder"] = encoder and str(encoder)
        out, data = tmp_path / name, sample_data(PRESET)
        dalsegno.train(PRESET, size="tiny", out=out, data=data, overrides=settings, **arguments)
        return out

    return run


@pytest.mark.parametrize("kind", ["bert", "t5", "clip"])
@pytest.mark.parametrize("caption", ["red", "a red circle in a blue square"])
def test_features_are_the_librarys_own(tmp_path, clip_folder, kind, caption):
    folder = str(clip_folder if kind == "clip" else write_encoder(tmp_path, kind))
    tokens = CaptionTokens(read_encoder_tokenizer(folder), 400, 6, for_encoder=True)
    rebuilt = TextEncoder(read_layout(folder)["layout"]).eval()
    rebuilt.load_state_dict(TextEncoder.named(folder).state_dict())
    padded = tokens.padded(caption)
    features = rebuilt(padded[padded < 400], 6).float()

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(caption, truncation=True, max_length=6, return_tensors="pt").input_ids
    whole = transformers.AutoModel.from_pretrained(folder)
    part = {"bert": "base_model", "t5": "encoder", "clip": "text_model"}[kind]
    states = getattr(whole, part)(input_ids=ids).last_hidden_state[0]
    expected = (states - states.mean(1, True)) / states.std(1, correction=0, keepdim=True)
    torch.testing.assert_close(features[: len(states)], expected, atol=2e-3, rtol=0)
    assert not features[len(states) :].any()


@pytest.mark.slow
def test_it_learns_from_captions_and_the_model_folder_stands_alone(
    train, encoder, sample_data, tmp_path
):
    run = train("run", encoder, {"train.steps": 60, "optim.model.schedule.name": "constant"})
    expected = dalsegno.load(run).generate("red circle", count=1)[0][0]
    model = shutil.move(run / "model", tmp_path / "model")
    shutil.rmtree(encoder)
    shutil.rmtree(run)

    dalle = dalsegno.load(model)
    assert (dalle.generate("red circle", count=1)[0][0].codes == expected.codes).all()
    assert dalsegno.evaluate(model, data=sample_data(PRESET))["caption_gain"] > 0.02
    (empty,), (ignored,) = dalle.generate("", count=1) + dalle.generate("red", count=1, guidance=0)
    assert (empty.codes == ignored.codes).all()
    with pytest.raises(InputError, match="Leave out --complete"):
        dalle.generate("red", complete=True)

    tuned = dalsegno.load(train("tuned", None, from_model=model))
    assert tuned.text_encoder.fingerprint == dalle.text_encoder.fingerprint


@pytest.mark.slow
def test_features_are_computed_once_and_resume_is_exact(train, encoder, monkeypatch, tmp_path):
    monkeypatch.setenv("DALSEGNO_CACHE", str(tmp_path / "cache"))
    seen, forward = [], TextEncoder.forward

    def counted(self, ids, length):
        seen.append(tuple(ids.tolist()))
        return forward(self, ids, length)

    monkeypatch.setattr(TextEncoder, "forward", counted)
    quiet = {"validate.samples_every": None}
    whole = train("whole", encoder, quiet)
    with interrupted_after(2):
        train("resumed", encoder, quiet)
    assert_same_result(whole, train("resumed", encoder, quiet))
    assert 12 < len(seen) == len(set(seen))
    assert_same_result(whole, train("off", encoder, {**quiet, "data.cache_gigabytes": 0}))


def test_a_run_keeps_the_encoder_that_it_started_with(train, encoder):
    train("with", encoder)
    with pytest.raises(InputError, match=r"the weights of model\.text_encoder"):
        train("with", write_encoder(encoder, seed=1), {"train.steps": 5})
    train("without", None)
    with pytest.raises(InputError, match=r"cannot change once a run has started"):
        train("without", encoder, {"train.steps": 5})


def test_what_cannot_read_captions_is_refused(train, encoder, resnet_folder):
    with pytest.raises(InputError, match="a resnet model does not read text"):
        train("run", resnet_folder)
    with pytest.raises(InputError, match="reads at most 12 tokens"):
        train("run", encoder, {"model.text_length": 13})
    with pytest.raises(InputError, match="brings its own tokenizer"):
        train("run", encoder, {"text.tokenizer": encoder})
    for file in encoder.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(InputError, match="cannot be loaded"):
        train("run", encoder)
