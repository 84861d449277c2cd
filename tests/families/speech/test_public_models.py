"""transformers models come in and go out, checked against transformers itself."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch.nn.utils.rnn import pad_sequence

import dalsegno
from dalsegno import InputError
from tests.helpers import model_weights

transformers = pytest.importorskip("transformers")

LARGE = {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "conv_bias": True}


def library_inputs(folder, clip):
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    return extractor(clip, sampling_rate=16_000, return_tensors="pt")


def exported(run, file_format="transformers"):
    return dalsegno.export(run, out=run.with_name(f"{run.name}-{file_format}"), format=file_format)


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("Wav2Vec2ForCTC", {}),
        ("Wav2Vec2ForPreTraining", LARGE),
        ("HubertModel", {}),
        ("HubertForCTC", LARGE),
        ("WavLMModel", {}),
        ("WavLMForSequenceClassification", LARGE),
        ("WhisperForConditionalGeneration", {}),
        ("ParakeetEncoder", {}),
    ],
)
@torch.no_grad()
def test_a_padded_batch_has_the_states_of_each_clip_alone(public, clips, architecture, settings):
    folder = public(architecture, **settings)
    reference = transformers.AutoModel.from_pretrained(folder)
    reference = reference.encoder if "Whisper" in architecture else reference
    waveforms = [torch.from_numpy(clip) for clip in clips.values()]
    lengths = torch.tensor([len(each) for each in waveforms])
    model = dalsegno.load(folder)
    states, frames = model(pad_sequence(waveforms, True, 0.5), lengths)
    assert frames.tolist() == [-(-len(each) // model.hop) for each in waveforms]
    for row, clip in enumerate(clips.values()):
        expected = reference(**library_inputs(folder, clip), output_hidden_states=True)
        shared = min(model.frames(len(clip)), expected.last_hidden_state.shape[1])
        torch.testing.assert_close(
            torch.stack(states)[:, row, :shared],
            torch.cat(expected.hidden_states)[:, :shared],
            atol=2e-4,
            rtol=1e-4,
        )


@pytest.mark.parametrize("architecture", ["HubertModel", "ParakeetForCTC"])
def test_a_clip_shorter_than_one_frame_has_a_frame(public, architecture):
    features = dalsegno.load(public(architecture)).features(np.ones(10))
    assert features.shape == (3, 1, 16) and np.isfinite(features).all()


def test_a_configs_own_way_of_running_is_ignored(public, tmp_path):
    folder = shutil.copytree(public("HubertModel"), tmp_path / "model")
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"gradient_checkpointing": True}))
    assert not dalsegno.load(folder).network.encoder.layers[0].gradient_checkpointing


def test_a_model_of_many_languages_needs_one_to_be_chosen(public, clips, tmp_path):
    folder = shutil.copytree(public("Wav2Vec2ForCTC", adapter_attn_dim=4, **LARGE), tmp_path / "m")
    english = json.loads((folder / "vocab.json").read_text())
    greek = {token: number for number, token in enumerate(["<pad>", "<unk>", "|", *"βγδλ"])}
    (folder / "vocab.json").write_text(json.dumps({"eng": english, "ell": greek}))
    transformers.AutoTokenizer.from_pretrained(folder, target_lang="eng").save_pretrained(folder)
    other = public("Wav2Vec2ForCTC", adapter_attn_dim=4, vocab_size=len(greek), **LARGE)
    weights = safetensors.torch.load_file(other / "model.safetensors")
    adapter = {name: -weights[name] for name in weights if "adapter" in name or "lm_head" in name}
    safetensors.torch.save_file(adapter, folder / "adapter.ell.safetensors")
    with pytest.raises(InputError, match=r"2 languages(.|\n)*m#"):
        dalsegno.load(folder)
    with pytest.raises(InputError, match="no adapter for 'fra'"):
        dalsegno.load(f"{folder}#fra")
    model, clip = dalsegno.load(f"{folder}#ell"), next(iter(clips.values()))
    reference = transformers.Wav2Vec2ForCTC.from_pretrained(
        folder, target_lang="ell", ignore_mismatched_sizes=True
    )
    expected = reference(**library_inputs(folder, clip)).logits
    torch.testing.assert_close(
        model.logits(torch.from_numpy(clip)[None]), expected, atol=1e-3, rtol=0
    )
    assert model.config.vocabulary.token_ids == greek


@pytest.mark.slow
def test_frozen_weights_from_the_hub_are_in_no_file_of_the_checkpoints(
    hub_model, tune, monkeypatch
):
    name = hub_model("openai/whisper-tiny")
    run = tune("whisper", Path(name), {"lora.rank": 1})
    assert sum(path.stat().st_size for path in (run / "checkpoints").rglob("*")) < 40e6  # of 151e6
    last = max((run / "checkpoints").glob("step-*"))
    torch.testing.assert_close(dalsegno.load(last).state_dict(), dalsegno.load(run).state_dict())
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(run.with_name("empty")))
    with pytest.raises(InputError, match=rf"those of {name}@[0-9a-f]{{40}}, which neither"):
        dalsegno.load(last)


def test_an_old_transformers_is_refused(public, monkeypatch):
    folder = public("HubertModel")
    monkeypatch.setattr("transformers.__version__", "5.17.0")
    with pytest.raises(InputError, match=r"5\.17\.0 is installed.*5\.27 or later"):
        dalsegno.load(folder)


def test_parakeet_keeps_its_subwords_and_its_batch_statistics(public, tune, clips):
    folder = public("ParakeetForCTC")
    run = tune("ctc", folder)
    model, out = dalsegno.load(run), exported(run)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert model.config.vocabulary.encode("AEI  ou") == tokenizer("aei ou").input_ids
    before, after = (safetensors.torch.load_file(x / "model.safetensors") for x in (folder, out))
    unchanged = {name for name in before if torch.equal(before[name], after[name])}
    assert {name for name in before if "running_" in name} <= unchanged
    assert "ctc_head.weight" not in unchanged
    pipeline = transformers.pipeline("automatic-speech-recognition", str(out))
    heard = [model.transcribe(path).text.split() for path in clips]
    assert heard == [pipeline(clip)["text"].split() for clip in clips.values()] and any(heard)


@pytest.mark.slow
def test_parakeet_goes_out_to_onnx(public, clips, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    folder, clip = public("ParakeetForCTC"), next(iter(clips.values()))
    out = dalsegno.export(folder, out=tmp_path / "onnx", format="onnx")
    (found,) = onnxruntime.InferenceSession(out / "model.onnx").run(None, {"waveforms": clip[None]})
    reference = transformers.AutoModelForCTC.from_pretrained(folder).requires_grad_(False)
    expected = reference(**library_inputs(folder, clip)).logits
    np.testing.assert_allclose(found, expected[:, : found.shape[1]], atol=2e-3)


@pytest.mark.parametrize(
    "architecture", ["Wav2Vec2ForCTC", "WavLMForCTC", "ParakeetForCTC", "WhisperModel"]
)
def test_lora_and_the_top_layers_train_alone_in_any_architecture(public, tune, clips, architecture):
    pytest.importorskip("peft")
    folder, path = public(architecture), next(iter(clips))
    start = dalsegno.load(folder)
    run = tune(
        "ctc", folder, {"lora.rank": 2, "encoder.frozen_share": 0.5, "encoder.layer_drop": 0}
    )
    model, before = dalsegno.load(run), start.bare_encoder().state_dict()
    merged = model.bare_encoder()
    changed = [name for name, x in merged.state_dict().items() if not torch.equal(x, before[name])]
    assert changed and all("layers.1." in name and name.endswith("weight") for name in changed)
    np.testing.assert_allclose(merged.features(path), model.features(path), atol=1e-4)
    assert not np.allclose(model.features(path), start.features(path), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "bert", "architectures": ["BertModel"]}, "another kind: a bert model"),
        ({"auto_map": {"AutoModel": "mine.Model"}}, "code of its own"),
        ({"num_hidden_layers": 3}, "lacks 16 of the weights"),
        ({"intermediate_size": 8}, "another shape"),
        ({"architectures": "HubertModel"}, "no list of class names"),
        ({"hidden_size": "wide"}, "cannot be loaded"),
        ({"num_attention_heads": 0}, "cannot be loaded"),
        ({"conv_stride": None}, "cannot be loaded"),
        ({"hidden_act": "none"}, "cannot be loaded"),
    ],
)
def test_a_folder_that_is_not_what_it_should_be_is_refused(public, tmp_path, settings, message):
    folder = shutil.copytree(public("HubertModel"), tmp_path / "model")
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    with pytest.raises(InputError, match=message):
        dalsegno.load(folder)


def test_an_encoder_with_no_head_cannot_transcribe(cli, public, clips, tmp_path):
    result = cli("speech", "transcribe", public("HubertModel"), *clips, "--out", tmp_path)
    assert (result.status, "needs a CTC or Whisper model" in result.err) == (2, True)


def test_a_covering_vocabulary_and_every_weight_come_back_out(public, tune):
    folder = public("Wav2Vec2ForCTC")
    out = exported(tune("ctc", folder, {"train.steps": 0}))
    assert json.loads((out / "vocab.json").read_text()) == json.loads(
        (folder / "vocab.json").read_text()
    )
    before, after = (safetensors.torch.load_file(x / "model.safetensors") for x in (folder, out))
    torch.testing.assert_close(after, before, rtol=0, atol=0)


@pytest.mark.parametrize("architecture", ["HubertForCTC", "WavLMModel", "ParakeetForCTC"])
def test_the_pipeline_hears_what_we_hear_in_a_new_script(
    public, tune, clips, tmp_path, architecture
):
    rows = [f"{path},aя|語 e" for path in clips]
    (tmp_path / "list.csv").write_text("\n".join(["path,sentence", *rows]), "utf-8")
    run = tune("ctc", public(architecture), data=tmp_path / "list.csv")
    model = dalsegno.load(run)
    assert model.config.vocabulary.tokens == ["<pad>", "<unk>", "|", *"aeя語"]
    pipeline = transformers.pipeline("automatic-speech-recognition", str(exported(run)))
    heard = [model.transcribe(path).text.split() for path in clips]
    assert heard == [pipeline(clip)["text"].split() for clip in clips.values()]
    assert any(heard)


def test_a_new_vocabulary_keeps_the_rows_of_the_characters_it_shares(public, tune, clips, tmp_path):
    (tmp_path / "list.csv").write_text(
        "path,text\n" + "".join(f"{p},aя uя\n" for p in clips), "utf-8"
    )
    origin = public("Wav2Vec2ForCTC")
    weights = model_weights(tune("ctc", origin, {"train.steps": 0}, tmp_path / "list.csv"))
    theirs = safetensors.torch.load_file(origin / "model.safetensors")["lm_head.weight"]
    assert torch.equal(
        weights["head.weight"][[0, 2, 3, 4]], theirs[[0, 4, 9, 5]]
    )  # blank, space, a, u


@pytest.mark.parametrize("architecture", ["Wav2Vec2ForCTC", "WhisperForConditionalGeneration"])
def test_the_pipeline_gives_our_classes_the_same_scores(public, tune, clips, architecture):
    run = tune("classify", public(architecture))
    out = exported(run)
    pipeline = transformers.pipeline("audio-classification", str(out))
    path, clip = next(iter(clips.items()))
    theirs = {each["label"]: each["score"] for each in pipeline(clip)}
    assert dalsegno.load(run).classify(path) == pytest.approx(theirs, abs=1e-4)
    assert dalsegno.load(out).classify(path) == pytest.approx(theirs, abs=1e-4)


@pytest.mark.slow
def test_lora_moves_only_adapters_and_is_merged_on_export(tiny_run, tune, clips):
    pytest.importorskip("peft")
    origin = tiny_run("speech/whisper")
    run = tune("whisper", origin, {"lora.rank": 2, "task.language": "French"})
    before, out = model_weights(origin), exported(run)
    reopened = dalsegno.load(out)
    changed = [
        name for name, each in reopened.state_dict().items() if not torch.equal(each, before[name])
    ]
    assert {name.split(".", 5)[-1].split(".", 1)[1] for name in changed} == {
        "q_proj.weight",
        "v_proj.weight",
    }
    (path, clip), model = next(iter(clips.items())), dalsegno.load(run)
    np.testing.assert_allclose(reopened.features(path), model.features(path), atol=1e-4)
    assert reopened.language == "fr"
    pipeline = transformers.pipeline("automatic-speech-recognition", str(out))
    ours, theirs = model.transcribe(path).text, pipeline(clip)["text"].strip()
    assert ours
    assert theirs.startswith(ours)  # we cut a loop short


def test_continued_pre_training_exports_the_bare_encoder(public, tune, clips):
    origin = public("WavLMModel")
    run = tune("hubert", origin)
    out, (path, clip) = exported(run), next(iter(clips.items()))
    reference = transformers.WavLMModel.from_pretrained(out).requires_grad_(False)
    expected = reference(**library_inputs(out, clip))[0][0]
    features = dalsegno.load(run).features(path)[-1, : len(expected)]
    np.testing.assert_allclose(features, expected, atol=1e-4)
    assert not np.allclose(features, dalsegno.load(origin).features(path)[-1, : len(expected)])


@pytest.mark.slow
def test_a_head_on_our_own_encoder_names_the_format_that_it_has(tiny_run, tune):
    origin = tiny_run("speech/apc")
    run = tune("ctc", origin, {"train.steps": 0})
    weights = model_weights(run)
    assert all(torch.equal(weights[f"encoder.{k}"], v) for k, v in model_weights(origin).items())
    with pytest.raises(InputError, match="--format onnx"):
        exported(run)
