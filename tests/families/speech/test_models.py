import copy

import pytest
import torch
from torch import nn

import dalsegno
from dalsegno.errors import InputError
from dalsegno.families.speech.config.networks import EncoderConfig
from dalsegno.families.speech.networks import build_networks
from dalsegno.families.speech.networks.blind_spot import HollowConvolution, MaskedBatchNorm
from dalsegno.families.speech.networks.conformer import RotaryAttention
from dalsegno.families.speech.networks.quantizer import GumbelQuantizer
from dalsegno.families.speech.networks.recurrent import run_gru
from dalsegno.nn.transformer import length_mask


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize(
    ("method", "target_width", "total", "without_head", "states"),
    [
        ("mockingjay", 240, 22_226_928, 21_450_240, 4),
        ("mockingjay-large", 201, 85_864_905, 85_118_208, 13),
        ("tera", 80, 21_981_008, 21_327_360, 4),
        ("audio-albert", 80, 7_805_264, 7_151_616, 4),
        ("spec-augment", 80, 21_981_008, 21_327_360, 4),
        ("apc", 80, 4_105_296, 4_064_256, 3),
        ("vq-apc", 80, 4_630_096, 4_064_256, 3),
        ("npc", 80, 19_380_560, 19_273_728, 9),
    ],
)
def test_full_models_have_s3prls_size(settings, method, target_width, total, without_head, states):
    resolved = settings(method, size="full")
    with torch.device("meta"):
        model = resolved.recipe_class(resolved.config, {}).model
    assert (count(model), count(model.encoder)) == (total, without_head)
    assert (model.config.target_width, len(model.state_widths)) == (target_width, states)
    assert model.hop == 160


def test_full_best_rq_has_the_documented_size(settings):
    resolved = settings("best-rq", size="full")
    with torch.device("meta"):
        model = resolved.recipe_class(resolved.config, {}).model
    assert (count(model), len(model.state_widths), model.hop) == (90_770_432, 13, 640)


def test_the_full_student_has_distilhuberts_size(settings):
    config = settings("distiller", size="full").config
    stored = EncoderConfig(
        network=config.model,
        target_width=768,
        target_count=len(config.teacher.layers),
        crop_seconds=config.data.crop_seconds,
    )
    with torch.device("meta"):
        encoder, head = build_networks(stored)
    assert (count(encoder) + count(head), count(encoder)) == (25_853_568, 23_491_200)
    assert config.data.crop_seconds * 16_000 == 250_000


def test_states_are_the_same_alone_and_in_a_padded_batch(recipe, method):
    model = recipe(method).model
    for parameter in model.parameters():  # norms start with no bias, which would hide padding
        parameter.data += 0.05 * torch.randn_like(parameter)
    lengths = torch.tensor([40_001, 20_000, 5555, 300])
    waveforms = 0.1 * torch.randn(4, 41_000)  # the padding is noise too
    together = model(waveforms, lengths)
    assert together.lengths.tolist() == [-(-length // model.hop) for length in lengths.tolist()]
    assert [state.shape for state in together.states] == [
        (4, -(-41_000 // model.hop), width) for width in model.state_widths
    ]
    for row, (length, frames) in enumerate(zip(lengths, together.lengths, strict=True)):
        alone = model(waveforms[row : row + 1, :length])
        for state, expected in zip(together.states, alone.states, strict=True):
            torch.testing.assert_close(state[row, :frames], expected[0], atol=1e-4, rtol=1e-4)
            assert not state[row, frames:].any()


def test_a_transformer_attends_within_near_equal_chunks(recipe):
    model = recipe("tera").model  # its crop is 101 frames
    features = torch.randn(250, 80)
    pieces = model.encode(list(features.split([84, 83, 83])))
    torch.testing.assert_close(model.encode([features])[0], torch.cat(pieces))


def test_pre_norm_normalises_every_state(recipe):
    for state in recipe("tera", "model.pre_norm=true").model(torch.randn(1, 8000)).states:
        torch.testing.assert_close(state.var(-1, correction=0), torch.ones(1, 50))


def dependence(encoder, frame):
    """The input frames that the last state depends on at `frame`, as offsets."""
    features = torch.randn(1, 60, 80, requires_grad=True)
    (gradient,) = torch.autograd.grad(encoder(features, None)[-1][0, frame].sum(), features)
    return {index - frame for index in gradient[0].any(-1).nonzero().flatten().tolist()}


@pytest.mark.parametrize("steps", [1, 9])
def test_the_fast_gru_equals_torchs(steps):
    gru, x = nn.GRU(5, 6), torch.randn(steps, 3, 5, requires_grad=True)
    fast, plain = run_gru(gru, x), gru(x)[0]
    torch.testing.assert_close(fast, plain)
    direction, leaves = torch.randn_like(plain), [x, *gru.parameters()]
    gradients = [torch.autograd.grad(each, leaves, direction) for each in (fast, plain)]
    torch.testing.assert_close(*gradients)


def test_heads_can_start_aimed_at_offsets(recipe, monkeypatch):
    encoder = recipe("tera", size="small").model.encoder
    scores = []

    def record(query, key, value, *_):
        scores.append(query @ key.mT)
        return value

    monkeypatch.setattr("dalsegno.nn.transformer.attend", record)
    encoder(torch.randn(1, 200, 80), None)
    offsets = (scores[0][0].argmax(-1) - torch.arange(200)).median(-1).values
    assert offsets.tolist() == [-4, 4, -8, 8]


def test_apc_sees_only_the_past(recipe):
    assert dependence(recipe("apc").model.encoder, 12) == set(range(-12, 1))


@pytest.mark.parametrize("all_branches", [True, False])
def test_npc_sees_offsets_3_to_11_also_after_training(recipe, batch_of, all_branches):
    npc = recipe("npc", "model.layers=4", f"model.all_branches={all_branches}")
    expected = {sign * offset for offset in range(3, 12) for sign in (1, -1)}
    assert dependence(npc.model.encoder, 30) == expected
    optimizer = torch.optim.AdamW(npc.train().parameters(), lr=0.01)
    for _ in range(3):
        npc(batch_of(npc, [8000, 5000]), "model", None)["prediction"].total.backward()
        optimizer.step()
    assert dependence(npc.eval().model.encoder, 30) == expected


def test_the_hollow_convolution_equals_one_with_zeroed_taps():
    hollow, x = HollowConvolution(6, 15, 9), torch.randn(2, 6, 5)
    weight = hollow.weight.clone()
    weight[..., 3:12] = 0
    torch.testing.assert_close(hollow(x), nn.functional.conv1d(x, weight, hollow.bias, padding=7))


def test_masked_batch_norm_equals_torchs_on_the_frames_that_count():
    ours, theirs = MaskedBatchNorm(4), nn.BatchNorm1d(4)
    x, valid = 3 + 2 * torch.randn(3, 4, 10), length_mask(torch.tensor([10, 6, 2]), 10)
    output = ours(x, valid[:, None].float())
    torch.testing.assert_close(output.transpose(1, 2)[valid], theirs(x.transpose(1, 2)[valid]))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_the_quantizer_emits_one_code_and_passes_gradients():
    quantizer, x = GumbelQuantizer(8, 5, 0.5), torch.randn(3, 40, 8)
    vectors, codes = quantizer(x)
    assert torch.equal(vectors, quantizer.codebook.weight.T[codes])
    assert not torch.equal(quantizer(x)[1], codes)
    vectors.square().sum().backward()
    assert quantizer.scores.weight.grad.all()
    vectors, codes = quantizer.eval()(x)
    assert torch.equal(codes, quantizer.scores(x).argmax(-1))
    assert torch.equal(vectors, quantizer.codebook.weight.T[codes])


def test_the_quantizer_draws_codes_by_their_softmax():
    quantizer, x = GumbelQuantizer(8, 5, 0.5), 2 * torch.randn(8)
    shares = quantizer(x.expand(20_000, 8))[1].bincount(minlength=5) / 20_000
    torch.testing.assert_close(shares, quantizer.scores(x).softmax(0), atol=0.012, rtol=0)


def test_npc_has_one_code_for_each_group(recipe):
    assert recipe("npc").model.head(torch.randn(2, 7, 32))[1].shape == (2, 7, 4)


def test_rotary_attention_knows_distances_and_not_places():
    attention, x = RotaryAttention(16, 2), torch.randn(1, 12, 16)
    later = attention(x, torch.arange(12)[None] >= 5)[:, 5:]
    torch.testing.assert_close(later, attention(x[:, 5:]))
    assert not torch.allclose(attention(x.flip(1)).flip(1), attention(x), atol=1e-3)


def test_best_rq_targets_are_the_nearest_codes(recipe):
    head, features = recipe("best-rq").model.head, torch.randn(2, 40, 80)
    projected = nn.functional.normalize(features.reshape(2, 10, 320) @ head.projection, dim=-1)
    assert torch.equal(head.codes(features), torch.cdist(projected, head.codebook).argmin(-1))
    assert {"projection", "codebook"} <= set(head.state_dict()) - set(dict(head.named_parameters()))


def test_the_loaded_model_trains_inside_another_network(tiny_run):
    encoder = dalsegno.load(tiny_run("speech/tera"))
    before = copy.deepcopy(encoder.encoder)
    network = nn.ModuleDict({"encoder": encoder, "output": nn.Linear(32, 2)}).train()
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
    waveforms, labels = torch.randn(2, 4000), torch.tensor([0, 1])
    for _ in range(15):
        states, lengths = encoder(waveforms, torch.tensor([4000, 3000]))
        scores = network.output(states[-1].sum(1) / lengths[:, None])
        loss = nn.functional.cross_entropy(scores, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert loss < 0.1
    assert not torch.equal(before.embedding.weight, encoder.encoder.embedding.weight)


@pytest.mark.parametrize(
    ("waveforms", "lengths"),
    [
        (torch.zeros(800), None),
        (torch.zeros(1, 800, dtype=torch.int16), None),
        (torch.zeros(2, 800), torch.tensor([800])),
        (torch.zeros(1, 800), torch.tensor([801])),
        (torch.zeros(1, 800), torch.tensor([0.5])),
    ],
)
def test_misshapen_inputs_are_explained(recipe, waveforms, lengths):
    with pytest.raises(InputError, match="shape"):
        recipe("apc").model(waveforms, lengths)
