import math

import numpy as np
import pytest
import torch
from scipy import fft, signal
from scipy.optimize import linear_sum_assignment
from torch.nn import functional

import dalsegno
from dalsegno.engine.building import rebuild_recipe
from dalsegno.families.diarization.config.recipes import EmbedderNetwork, SegmenterNetwork
from dalsegno.families.diarization.data.chunks import Chunks
from dalsegno.families.diarization.models.embedder import Embedder
from dalsegno.families.diarization.models.segmenter import Outputs, Segmenter, SegmenterConfig
from dalsegno.families.diarization.networks import encoders
from dalsegno.families.diarization.networks.arcface import ArcFace
from dalsegno.families.diarization.networks.frames import Frames
from dalsegno.families.diarization.networks.powerset import Powerset, SpeakerMatching
from dalsegno.families.diarization.networks.trunks import ResNet, pool_statistics
from dalsegno.media.turns.annotations import Turn
from dalsegno.nn.spectral import mel_filters

SINCNET_FRAMES = Frames(270, 991)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def parameters(module):
    return sum(each.numel() for each in module.parameters())


def segmenter(layout=None, **network):
    outputs = Outputs(target="speakers", labels=list("abc"), speakers_per_frame=2)
    network = SegmenterNetwork(**network)
    return Segmenter(
        SegmenterConfig(network=network, outputs=outputs, chunk_seconds=10, ssl_layout=layout)
    )


def test_pyannet_has_the_published_shape():
    assert parameters(encoders.SincNet()) == 42_602
    assert parameters(segmenter()) == 682_737
    model = segmenter(**dalsegno.presets("diarization/segmentation")["model"])
    assert parameters(model) == 1_473_265
    assert model.encoder.frames == SINCNET_FRAMES
    assert [SINCNET_FRAMES.count(16_000 * seconds) for seconds in (2, 5, 10)] == [115, 293, 589]
    logits = model(torch.randn(1, 32_000))
    assert logits.shape == (1, 115, 7)
    logits.square().sum().backward()
    assert all(each.grad.abs().sum() > 0 for each in model.encoder.convolutions[0].parameters())


def test_sseriouss_has_the_published_shape():
    pytest.importorskip("transformers")
    layout = {"kind": "wavlm", "config": {"model_type": "wavlm"}, "layers": 12, "last_state": 12}
    layout |= {"logits": False, "sample_rate": 16_000, "standardizes": False}
    with torch.device("meta"):
        model = segmenter(layout, **dalsegno.presets("diarization/segmentation-ssl")["model"])
    assert (parameters(model), parameters(model.encoder.network)) == (96_536_835, 94_381_168)
    assert [model.encoder.frames.count(16_000 * seconds) for seconds in (2, 5, 10)] == [
        99,
        249,
        499,
    ]


@pytest.mark.parametrize(
    ("preset", "changes", "count", "frames"),
    [
        ("embedding", {}, 4_252_564, [147, 387, 787]),
        ("embedding", {"encoder": "sincnet"}, 4_346_366, [101, 279, 575]),
        ("embedding-resnet", {}, 6_634_336, [25, 63, 125]),
    ],
)
def test_embedders_have_the_published_shapes(preset, changes, count, frames):
    network = EmbedderNetwork(**dalsegno.presets(f"diarization/{preset}")["model"] | changes)
    model = Embedder(network).eval()
    assert parameters(model) == count
    with torch.no_grad():
        features = [model.encoder(torch.randn(1, 16_000 * seconds)) for seconds in (2, 5, 10)]
        assert [model.trunk(each).shape[-1] for each in features] == frames


def test_the_sinc_filters_start_on_the_mel_scale():
    filters = encoders.SincFilters().filters().detach()
    assert filters.abs().sum().item() == pytest.approx(4136.28, abs=0.02)
    assert filters[40, 126].item() == pytest.approx(0.0503, abs=1e-4)


def test_sincnet_equals_normalising_the_waveform_first_with_the_same_gradients():
    network = encoders.SincNet().double()
    network.waveform_norm.load_state_dict({"weight": torch.tensor([1.7]), "bias": torch.ones(1)})
    waveforms = torch.randn(2, 4000, dtype=torch.float64)
    sinc, *later = network.convolutions

    def first(x):
        return functional.conv1d(x, sinc.filters()[:, None], stride=10).abs()

    plain = network.waveform_norm(waveforms[:, None])
    for layer, norm in zip([first, *later], network.norms, strict=True):
        plain = functional.leaky_relu(norm(functional.max_pool1d(layer(plain), 3)))
    results = [
        [output, *torch.autograd.grad(output.sin().sum(), list(network.parameters()))]
        for output in (network(waveforms), plain)
    ]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("width", [4, 16])
def test_a_resnet_in_use_equals_its_convolutions_and_norms_one_by_one(width):
    network, features = ResNet(20, width, [1, 2, 1]), torch.randn(3, 20, 31)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            for values in (module.weight, module.bias, module.running_mean, module.running_var):
                values.data.uniform_(0.5, 1.5)
    plain = network.eval()(features)
    with torch.no_grad():
        torch.testing.assert_close(network(features), plain, atol=1e-4, rtol=1e-4)


def test_mfccs_equal_a_plain_implementation():
    waveform = 0.1 * torch.randn(8000)
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(waveform, 200, "reflect"), 400)[::200]
    power = np.abs(np.fft.rfft(frames * signal.get_window("hann", 400))) ** 2
    filters = mel_filters(16_000, 400, 128).numpy().T
    decibels = 10 * np.log10(np.maximum(filters @ power.T, 1e-10))
    expected = fft.dct(np.maximum(decibels, decibels.max() - 80), axis=0, norm="ortho")[:40]
    np.testing.assert_allclose(encoders.Mfcc()(waveform[None])[0], expected, atol=2e-3)


def test_turns_activate_the_nearest_frames():
    def active(start, end):
        return np.flatnonzero(SINCNET_FRAMES.activity([Turn(start, end, "a")], ["a"], 589)).tolist()

    assert active(1, 2) == list(range(57, 118))
    assert active(0, 0.005) == []


def test_powerset_classes():
    powerset = Powerset(3, 2)
    assert powerset.encode(torch.tensor([[1.0, 1, 1], [0, 1, 1], [0, 0, 0]])).tolist() == [4, 6, 0]
    assert powerset.encode(powerset.decode(torch.eye(7))).tolist() == list(range(7))


def test_matching_equals_the_hungarian_method():
    target, predicted = (torch.rand(6, 50, 4) < 0.4).float(), torch.rand(6, 50, 4)
    matched = SpeakerMatching(4)(target, predicted, torch.ones(6, 50, 1))
    for ours, truth, scores in zip(matched, target, predicted, strict=True):
        cost = (scores[:, :, None] - truth[:, None, :]).square().mean(0)
        assert torch.equal(ours, truth[:, linear_sum_assignment(cost)[1]])


@pytest.mark.parametrize(("per_frame", "untrained"), [(2, math.log(7)), (None, math.log(2))])
def test_the_segmentation_loss_ignores_the_order_of_speakers(per_frame, untrained):
    config = dalsegno.presets("diarization/segmentation", size="tiny")
    config["task"]["speakers_per_frame"] = per_frame
    recipe = rebuild_recipe(config, {"speakers_per_chunk": 3}, trust_code=False)
    waveforms = torch.randn(2, 160_000)
    logits = recipe.model(waveforms).detach()
    targets = (torch.rand(*logits.shape[:2], 3) < 0.4).float()
    targets[targets.sum(-1) == 3] = 0

    def loss(logits, targets):
        batch = Chunks(waveforms, targets, torch.ones_like(targets), targets.sum(-1))
        return (
            recipe.loss(logits, batch)["segmentation"].total.item() / recipe.counts(batch)["frames"]
        )

    assert loss(logits, targets) == pytest.approx(untrained, abs=0.1)
    powerset = recipe.model.powerset
    ideal = torch.eye(7)[powerset.encode(targets)] if powerset else targets - 0.5
    informed = 3 * ideal + torch.randn_like(ideal)
    assert loss(informed, targets[..., [2, 0, 1]]) == loss(informed, targets) < untrained / 2


def test_weighted_pooling_is_pooling_over_the_chosen_frames():
    x = torch.randn(2, 5, 40) + 10
    masks = torch.rand(2, 3, 20) < 0.5
    pooled = pool_statistics(x, masks)
    for row, speaker in np.ndindex(2, 3):
        chosen = x[row][:, masks[row, speaker].repeat_interleave(2)]
        torch.testing.assert_close(pooled[row, speaker], torch.cat([chosen.mean(1), chosen.std(1)]))
    torch.testing.assert_close(pool_statistics(x), torch.cat([x.mean(2), x.std(2)], 1))


def test_one_trunk_pass_serves_every_speaker():
    model = Embedder(
        EmbedderNetwork(encoder="kaldi", trunk="resnet", width=4, stage_blocks=[1, 1])
    ).eval()
    waveforms, masks = torch.randn(2, 16_000), torch.rand(2, 3, 30) < 0.5
    masks[:, 2] = False
    together = model(waveforms, masks)
    for speaker in range(3):
        torch.testing.assert_close(together[:, [speaker]], model(waveforms, masks[:, [speaker]]))
    torch.testing.assert_close(together[0, 2], model.embedding[1].bias, atol=1e-3, rtol=0)


def test_arcface_adds_its_margin_in_degrees():
    head = ArcFace(2, 2, margin_degrees=30, scale=5)
    head.centres.data = 3 * torch.eye(2)
    angles = torch.deg2rad(torch.tensor([20.0, 170.0]))
    losses, is_right = head(2 * torch.stack([angles.cos(), angles.sin()], 1), torch.tensor([0, 0]))
    own = torch.tensor([math.cos(math.radians(50)), angles[1].cos() - math.pi / 6 * 0.5])
    expected = -(5 * torch.stack([own, angles.sin()], 1)).log_softmax(1)[:, 0]
    torch.testing.assert_close(losses, expected)
    assert is_right.tolist() == [True, False]
