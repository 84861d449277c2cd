import math

import pytest
import torch
from torch import nn

from dalsegno.nn.transformer import TransformerLayer, attend, length_mask, sinusoids

TORCH_NAMES = {
    "attention.query_key_value.": "self_attn.in_proj_",
    "attention.output.": "self_attn.out_proj.",
    "attention_norm.": "norm1.",
    "feed_forward.expand.": "linear1.",
    "feed_forward.contract.": "linear2.",
    "feed_forward_norm.": "norm2.",
}


@pytest.mark.parametrize("pre_norm", [False, True])
def test_the_layer_equals_torchs_own(pre_norm):
    torch.manual_seed(0)
    ours = TransformerLayer(16, 4, 24, pre_norm=pre_norm)
    for parameter in ours.parameters():
        nn.init.normal_(parameter, std=0.3)
    theirs = nn.TransformerEncoderLayer(16, 4, 24, 0, "gelu", batch_first=True, norm_first=pre_norm)
    theirs.load_state_dict(
        {
            their_name + kind: ours.state_dict()[name + kind]
            for name, their_name in TORCH_NAMES.items()
            for kind in ("weight", "bias")
        }
    )
    x, valid = torch.randn(3, 9, 16), length_mask(torch.tensor([9, 4, 1]), 9)
    torch.testing.assert_close(ours(x, valid), theirs(x, src_key_padding_mask=~valid))
    torch.testing.assert_close(ours(x), theirs(x))


@pytest.mark.parametrize("pre_norm", [False, True])
def test_the_first_positions_alone_equal_those_of_the_whole(pre_norm):
    torch.manual_seed(0)
    layer = TransformerLayer(16, 4, 24, pre_norm=pre_norm)
    x, valid = torch.randn(3, 9, 16, requires_grad=True), length_mask(torch.tensor([9, 4, 2]), 9)
    results = [
        [output, *torch.autograd.grad(output.sin().sum(), [x, *layer.parameters()])]
        for output in (layer(x, valid, first=2), layer(x, valid)[:, :2])
    ]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("scores_in_cache", [1, 4 * 49, 1000])
@pytest.mark.parametrize(
    "allowed", [length_mask(torch.tensor([7, 3]), 7)[:, None, None], torch.arange(7.0)[None]]
)
def test_the_path_for_dropout_equals_the_fused_kernel(scores_in_cache, allowed, monkeypatch):
    monkeypatch.setattr("dalsegno.nn.transformer._SCORES_IN_CACHE", scores_in_cache)
    torch.manual_seed(0)
    inputs = [torch.randn(2, 3, 7, 8, requires_grad=True) for _ in range(3)]
    # This probability takes the other path, and is too small to drop anything.
    fused, plain = (attend(*inputs, allowed, probability) for probability in (0, 1e-9))
    torch.testing.assert_close(plain, fused)
    gradients = [torch.autograd.grad(each.square().sum(), inputs) for each in (plain, fused)]
    torch.testing.assert_close(*gradients)


def test_the_path_for_bf16_equals_the_fused_kernel(monkeypatch):
    monkeypatch.setattr("dalsegno.nn.transformer._outruns_fused_kernel", lambda _: True)
    torch.manual_seed(0)
    inputs = [torch.randn(2, 3, 500, 8) for _ in range(3)]
    exact = nn.functional.scaled_dot_product_attention(*inputs, scale=0.5)
    ours = attend(*(each.bfloat16() for each in inputs), None, 0, scale=0.5)
    assert (ours - exact).norm() < 0.02 * exact.norm()


def test_attention_dropout_drops_probabilities():
    torch.manual_seed(0)
    same = torch.zeros(1, 1, 200, 4)
    weights = attend(same, same, torch.eye(200)[None, None], None, 0.25)
    assert (weights == 0).float().mean() == pytest.approx(0.25, abs=0.01)
    assert weights.sum(-1).mean() == pytest.approx(1, abs=0.02)


def test_dropout_acts_only_in_training():
    layer = TransformerLayer(8, 2, 16, dropout=0.5, attention_dropout=0.5, inner_dropout=0.5)
    x = torch.randn(1, 5, 8)
    assert not torch.equal(layer(x), layer(x))
    assert torch.equal(layer.eval()(x), layer(x))


@pytest.mark.parametrize("width", [6, 7])
def test_sinusoids_follow_the_formula(width):
    def code(position, column):
        angle = position / 10_000 ** (2 * (column // 2) / width)
        return math.cos(angle) if column % 2 else math.sin(angle)

    expected = [[code(position, column) for column in range(width)] for position in range(50)]
    torch.testing.assert_close(sinusoids(50, width), torch.tensor(expected))
