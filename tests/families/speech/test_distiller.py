import huggingface_hub
import pytest
import torch
import transformers

import dalsegno
from dalsegno.errors import InputError
from dalsegno.media.audio.files import read_audio

REAL_TEACHER = "facebook/wav2vec2-base-960h"
PERFECT_LOSS = 0.3133  # -log sigmoid(1)


def save_teacher(folder, kind="wav2vec2", **changes):
    """A teacher with the tiny student's dimensions."""
    torch.manual_seed(0)
    settings = {
        "conv_dim": [16] * 7,
        "hidden_size": 32,
        "num_hidden_layers": 4,
        "num_attention_heads": 2,
        "intermediate_size": 64,
        "num_conv_pos_embeddings": 8,
        "num_conv_pos_embedding_groups": 4,
    }
    config = transformers.AutoConfig.for_model(kind, **{**settings, **changes})
    model = transformers.AutoModel.from_config(config)
    for parameter in model.parameters():  # or norms and biases would match without being copied
        parameter.data += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor(do_normalize=False).save_pretrained(folder)
    return f"teacher.name={folder}"


def mean_loss(distiller, batch):
    terms = distiller(batch, "model", None).values()
    return sum(term.weight * term.total for term in terms) / distiller.counts(batch)["frames"]


def test_a_perfect_student_still_has_a_loss(recipe, batch_of, monkeypatch):
    distiller = recipe("distiller")
    monkeypatch.setattr(distiller, "predictions", distiller.targets)
    loss = mean_loss(distiller, batch_of(distiller, [8000, 3000]))
    assert loss == pytest.approx(PERFECT_LOSS, abs=1e-4)


def test_the_teacher_is_steady_and_gets_no_gradient(recipe, batch_of, tmp_path):
    distiller = recipe("distiller", save_teacher(tmp_path)).train()
    batch = batch_of(distiller, [8000, 3000])
    targets = distiller.targets(batch)
    assert torch.equal(targets, distiller.targets(batch))
    alone = distiller.teacher(batch.inputs[1:, :3000]).states
    assert torch.equal(targets[1, :9], torch.stack([alone[2][0], alone[4][0]], dim=1))
    mean_loss(distiller, batch).backward()
    assert all(parameter.grad is None for parameter in distiller.teacher.parameters())
    assert all(parameter.grad is not None for parameter in distiller.model.parameters())


def test_gradients_into_the_convolutions_are_scaled(recipe, batch_of):
    def gradient(*settings):
        distiller = recipe("distiller", *settings)
        mean_loss(distiller, batch_of(distiller, [4000])).backward()
        return distiller.model.encoder.convolutions.layers[3].weight.grad

    torch.testing.assert_close(10 * gradient(), gradient("model.channel_gradient=1"))


@pytest.mark.parametrize("kind", ["wav2vec2", "hubert"])
@torch.no_grad()
def test_with_both_norms_the_student_starts_as_its_teachers_first_layers(recipe, tmp_path, kind):
    distiller = recipe("distiller", save_teacher(tmp_path, kind), "model.channel_norm=true")
    distiller.initialize(None)
    waveforms = 0.1 * torch.randn(2, 8000)
    states = distiller.model.encoder(waveforms, None)
    torch.testing.assert_close(states[1:], distiller.teacher(waveforms).states[1:3])


@torch.no_grad()
def test_the_published_student_copies_all_but_the_norm_before_its_layers(recipe, tmp_path):
    distiller = recipe("distiller", save_teacher(tmp_path))
    before = {name: each.clone() for name, each in distiller.model.encoder.state_dict().items()}
    distiller.initialize(None)
    after = distiller.model.encoder.state_dict()
    kept = {name for name in before if torch.equal(before[name], after[name])}
    assert kept == {"embedding_norm.weight", "embedding_norm.bias"}


def test_a_wider_teacher_with_another_layout_works(recipe, batch_of, tmp_path):
    large = {"hidden_size": 48, "do_stable_layer_norm": True, "feat_extract_norm": "layer"}
    distiller = recipe("distiller", save_teacher(tmp_path, "wavlm", **large))
    distiller.initialize(None)
    assert mean_loss(distiller, batch_of(distiller, [8000, 3000])).isfinite()
    assert distiller.model.state_widths == [32] * 3


@pytest.mark.parametrize(("method", "frames"), [("tera", [1, 3, 5]), ("best-rq", [0, 0, 1])])
def test_a_run_of_ours_teaches_at_the_students_frame_rate(
    recipe, batch_of, tiny_run, method, frames
):
    run = tiny_run(f"speech/{method}")
    distiller = recipe("distiller", f"teacher.name={run}", "teacher.layers=[2]")
    batch = batch_of(distiller, [8000])
    targets = distiller.targets(batch)
    assert targets.shape == distiller.predictions(batch).shape
    expected = dalsegno.load(run)(batch.inputs).states[2][0, frames]
    torch.testing.assert_close(targets[0, :3, 0], expected)


def test_a_layer_that_the_teacher_lacks_is_refused(recipe):
    with pytest.raises(InputError, match="no state 12"):
        recipe("distiller", "teacher.layers=[4, 12]")


@pytest.mark.slow
@torch.no_grad()
def test_the_real_teacher_is_copied_and_predicted(recipe, batch_of, real_data):
    try:
        huggingface_hub.hf_hub_download(REAL_TEACHER, "config.json")
    except OSError as error:
        pytest.skip(f"{REAL_TEACHER} cannot be downloaded: {error}")
    distiller = recipe("distiller", size="small")
    assert distiller.config.teacher.name == REAL_TEACHER
    distiller.initialize(None)
    speech = read_audio(real_data("read-speech") / "test/1688/1688-142285-0002.flac", 16_000)
    waveform = torch.from_numpy(speech[None, 8000:24_000])
    waveform = (waveform - waveform.mean()) / waveform.std()  # as the teacher does itself
    expected = distiller.teacher(waveform).states[2]
    actual = distiller.model.encoder(waveform, None)[2]
    torch.testing.assert_close(actual, expected, atol=2e-3, rtol=0)
    assert distiller.model.state_widths == [768] * 7
    assert PERFECT_LOSS < mean_loss(distiller, batch_of(distiller, [4000])) < 2
