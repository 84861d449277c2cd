import json

import numpy as np
import pytest
import torch

from dalsegno.errors import InputError
from dalsegno.media.audio.synthetic_speech import Voice, speak
from dalsegno.pretrained.teachers import build_teacher, describe_teacher, teacher_weights

VOWELS = torch.from_numpy(speak("aeiou", Voice(120, 1), 16_000, np.random.default_rng(0)))[None]


def load(name, **wanted):
    teacher = build_teacher(json.loads(json.dumps(describe_teacher(str(name), **wanted))))
    teacher.load_state_dict(teacher_weights(str(name), teacher))
    return teacher.eval().requires_grad_(False)


def downloaded(name):
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download(name, "model.safetensors")
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    return name


def test_the_untrained_teacher_ignores_padding():
    teacher = build_teacher(describe_teacher("untrained", logits=True)).eval()
    assert teacher_weights("untrained", teacher) is None
    alone = teacher(VOWELS[:, :8000])
    padded = teacher(VOWELS, torch.tensor([8000]))
    assert alone.lengths.tolist() == padded.lengths.tolist() == [24]
    assert [state.shape[-1] for state in alone.states] == teacher.state_widths
    torch.testing.assert_close(padded.logits[:, :24], alone.logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("kind", "stable"), [("hubert", True), ("wavlm", False)])
def test_a_folder_gives_the_librarys_states_even_when_cut_short(tmp_path, kind, stable):
    transformers = pytest.importorskip("transformers")
    config = transformers.AutoConfig.for_model(
        kind,
        hidden_size=16,
        num_hidden_layers=3,
        num_attention_heads=2,
        intermediate_size=16,
        conv_dim=[8] * 7,
        do_stable_layer_norm=stable,
    )
    model = transformers.AutoModel.from_config(config).eval()
    extractor = transformers.Wav2Vec2FeatureExtractor()
    model.save_pretrained(tmp_path)
    extractor.save_pretrained(tmp_path)
    inputs = extractor(VOWELS[0].numpy(), sampling_rate=16_000, return_tensors="pt")
    expected = model(inputs.input_values, output_hidden_states=True).hidden_states
    for last_state in (0, 2):
        teacher = load(tmp_path, last_state=last_state)
        result = teacher(VOWELS)
        torch.testing.assert_close(result.states, expected[: last_state + 1], atol=1e-4, rtol=0)
        assert (teacher.hop, teacher.window) == (320, 400)
        assert result.lengths.tolist() == [expected[0].shape[1]]
    with pytest.raises(InputError, match="no CTC head"):
        describe_teacher(str(tmp_path), logits=True)
    with pytest.raises(InputError, match="no state 4"):
        describe_teacher(str(tmp_path), last_state=4)


def test_parakeet_teaches_with_the_librarys_logits_whatever_the_padding(tmp_path):
    transformers = pytest.importorskip("transformers")
    shape = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    shape |= {"intermediate_size": 16, "subsampling_conv_channels": 4, "initializer_range": 0.3}
    config = transformers.ParakeetCTCConfig(encoder_config=shape, initializer_range=0.3)
    model = transformers.ParakeetForCTC(config).eval().requires_grad_(False)
    extractor = transformers.ParakeetFeatureExtractor()
    model.save_pretrained(tmp_path)
    extractor.save_pretrained(tmp_path)
    inputs = extractor(VOWELS[0, :8000].numpy(), sampling_rate=16_000, return_tensors="pt")
    result = load(tmp_path, logits=True)(VOWELS.expand(2, -1), torch.tensor([8000, 11_000]))
    assert result.lengths.tolist() == [7, 9]
    torch.testing.assert_close(result.logits[:1, :7], model(**inputs).logits, atol=1e-3, rtol=0)


def test_a_folder_without_a_speech_model_is_refused(tmp_path):
    pytest.importorskip("transformers")
    with pytest.raises(InputError, match="no such folder"):
        describe_teacher(str(tmp_path / "missing"))
    with pytest.raises(InputError, match=r"config\.json"):
        describe_teacher(str(tmp_path))
    (tmp_path / "config.json").write_text(
        '{"model_type": "mine", "auto_map": {"AutoModel": "a.B"}}'
    )
    with pytest.raises(InputError, match="code of its own"):
        describe_teacher(str(tmp_path))


@pytest.mark.slow
def test_wav2vec2_gives_the_librarys_logits():
    transformers = pytest.importorskip("transformers")
    name = downloaded("facebook/wav2vec2-base-960h")
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    inputs = extractor(VOWELS[0].numpy(), sampling_rate=16_000, return_tensors="pt")
    expected = transformers.AutoModelForCTC.from_pretrained(name)(inputs.input_values).logits
    torch.testing.assert_close(load(name, logits=True)(VOWELS).logits, expected, atol=1e-2, rtol=0)


@pytest.mark.slow
def test_whisper_gives_the_librarys_states():
    transformers = pytest.importorskip("transformers")
    name = downloaded("openai/whisper-tiny")
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    mel = extractor(VOWELS[0].numpy(), sampling_rate=16_000, return_tensors="pt").input_features
    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(name).encoder(mel).last_hidden_state
    result = load(name)(VOWELS)
    frames = VOWELS.shape[1] // 320
    torch.testing.assert_close(result.states[-1], expected[:, :frames], atol=1e-2, rtol=0)
