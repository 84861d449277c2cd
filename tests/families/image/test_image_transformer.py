import math
from itertools import product

import pytest
import torch
from torch.nn import functional

import dalsegno
from dalsegno.families.image.config.dalle import DalleConfig
from dalsegno.families.image.networks.attention import attention_mask
from dalsegno.families.image.networks.sampling import (
    DRAW_LIMIT,
    NextCode,
    Sampling,
    complete_text,
    sample_codes,
)
from dalsegno.families.image.networks.transformer import Transformer

KINDS = ["full", "axial_row", "axial_col", "conv_like"]
TEXT, GRID, WORDS, CODES = 3, 5, 11, 7


def build(shape, vqgan, words):
    config = DalleConfig(transformer=shape, vqgan=vqgan, vocabulary_size=words, caption_dropout=0)
    return Transformer(config)


def small(kind="full", **shape):
    torch.manual_seed(0)
    shape = {"text_length": TEXT, "width": 12, "layers": 2, "heads": 2, "head_width": 4, **shape}
    vqgan = {"picture_size": GRID, "width_multipliers": [1], "codebook_size": CODES}
    transformer = build({**shape, "attention": [kind]}, vqgan, WORDS).requires_grad_(False)
    for parameter in transformer.parameters():
        parameter.add_(0.3 * torch.randn_like(parameter))
    return transformer, torch.randint(WORDS, (2, TEXT)), torch.randint(CODES, (2, GRID**2))


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize(
    ("preset", "parameters"), [("image/dalle", 93_604_432), ("image/dalle-clip-vocab", 135_883_600)]
)
def test_presets_have_the_published_parameter_counts(preset, parameters):
    config = dalsegno.presets(preset)
    with torch.device("meta"):
        transformer = build(config["model"], {}, config["text"]["vocabulary_size"])
    assert count(transformer) == parameters
    assert count(transformer.layers[0]) == 5_251_072 + 2048 * config["model"]["sandwich_norm"]
    initials = {"axial_row": "R", "axial_col": "C", "full": "F"}
    assert "".join(initials[each] for each in config["model"]["attention"]) == "RRCRRRCRRRCFRRCF"


def test_a_zeroed_head_gives_the_uniform_loss():
    transformer = build(
        {"width": 64, "layers": 1, "heads": 1, "attention": ["axial_row"]}, {}, 8192
    )
    assert count(transformer) == 1_273_104
    for parameter in transformer.heads.parameters():
        parameter.data.zero_()
    text, codes = torch.randint(8192, (1, 80)), torch.randint(1024, (1, 256))
    text_logits, code_logits = transformer(text, codes)
    losses = [functional.cross_entropy(text_logits[0], text[0])]
    losses += 7 * [functional.cross_entropy(code_logits[0], codes[0])]
    assert (sum(losses) / 8).item() == pytest.approx(7.1926, abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "pairs"), list(zip(KINDS, [56_616, 26_136, 26_136, 26_833], strict=True))
)
def test_masks_allow_the_published_number_of_pairs(kind, pairs):
    mask = attention_mask(kind, 80, 16)
    assert mask.shape == (336, 336)
    assert mask.sum() == pairs


@pytest.mark.parametrize(
    ("kind", "cells"),
    [
        ("axial_row", [(3, 0), (3, 1)]),
        ("axial_col", [(0, 1), (1, 1), (2, 1), (3, 1)]),
        ("conv_like", [*product((1, 2), range(4)), (3, 0), (3, 1)]),
    ],
)
def test_a_code_sees_the_text_and_its_pattern(kind, cells):
    seen = attention_mask(kind, TEXT, GRID)[TEXT + 1 + 3 * GRID + 1]
    assert seen[: TEXT + 1].all()
    assert [divmod(int(cell), GRID) for cell in seen[TEXT + 1 :].nonzero()] == cells


def test_layer_scale_starts_by_the_layers_own_depth():
    shape = {"width": 2, "layers": 26, "heads": 1, "head_width": 1, "text_length": 1}
    layers = build(shape, {"picture_size": 16}, 2).layers
    scales = [layer.feed_forward.scale[0].item() for layer in layers]
    assert scales == pytest.approx([0.1] * 18 + [1e-5] * 6 + [1e-6] * 2)


def plain_logits(transformer, kind, text, codes):
    """The published model, written out: explicit attention, and one head with a logits mask."""
    tables, heads = transformer.embedding, transformer.heads
    cells = torch.arange(GRID**2 - 1)
    words = tables.text[torch.cat([0 * text[:, :1], text], 1)] + tables.text_positions
    picture = (
        tables.codes[codes[:, :-1]] + tables.rows[cells // GRID] + tables.columns[cells % GRID]
    )
    x = torch.cat([words, picture], 1)
    for layer in transformer.layers:
        part = layer.attention
        projected = part.block.query_key_value(part.norm(x)).chunk(3, -1)
        query, key, value = (each.unflatten(-1, (2, 4)).transpose(1, 2) for each in projected)
        scores = (query @ key.mT / 2).masked_fill(~attention_mask(kind, TEXT, GRID), -math.inf)
        attended = (scores.softmax(-1) @ value).transpose(1, 2).flatten(2)
        x = x + part.scale * part.output_norm(part.block.output(attended))
        part = layer.feed_forward
        values, gates = part.block.expand(part.norm(x)).chunk(2, -1)
        x = x + part.scale * part.output_norm(part.block.contract(values * functional.gelu(gates)))
    weight = torch.cat([heads.text.weight, heads.codes.weight])
    logits = heads.norm(x) @ weight.T + torch.cat([heads.text.bias, heads.codes.bias])
    logits[:, :TEXT, -CODES:] = logits[:, TEXT:, :-CODES] = -math.inf
    return logits.log_softmax(-1)


@pytest.mark.parametrize("sandwich_norm", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_it_matches_a_plain_model_with_one_masked_head(kind, sandwich_norm):
    transformer, text, codes = small(kind, sandwich_norm=sandwich_norm)
    expected = plain_logits(transformer, kind, text, codes)
    text_logits, code_logits = transformer(text, codes)
    torch.testing.assert_close(text_logits.log_softmax(-1), expected[:, :TEXT, :-CODES])
    torch.testing.assert_close(code_logits.log_softmax(-1), expected[:, TEXT:, -CODES:])


@pytest.mark.parametrize("kind", KINDS)
def test_a_token_changes_only_later_logits(kind):
    transformer, text, codes = small(kind)

    def logits(tokens):
        text_logits, code_logits = transformer(tokens[:, :TEXT], tokens[:, TEXT:])
        return torch.cat([text_logits[..., :CODES], code_logits], 1)

    tokens = torch.cat([text, codes], 1)
    before = logits(tokens)
    for position in range(tokens.shape[1] - 1):
        changed = tokens.clone()
        changed[:, position] = (changed[:, position] + 1) % CODES
        differs = (logits(changed) != before).any(-1).any(0)
        assert differs.nonzero()[0] == position + 1


@pytest.mark.parametrize("guidance", [0, 1, 3])
@pytest.mark.parametrize("primed", [0, 7])
@pytest.mark.parametrize("kind", KINDS)
def test_cached_logits_equal_uncached_ones(kind, primed, guidance):
    transformer, text, codes = small(kind)
    captioned = transformer(text, codes)[1]
    uncaptioned = transformer(WORDS + torch.arange(TEXT).expand(2, -1), codes)[1]
    expected = uncaptioned + guidance * (captioned - uncaptioned)

    next_code = NextCode(transformer, text, guidance)
    pieces = [codes[:, :primed], *codes[:, primed:-1].split(1, dim=1)]
    cached = torch.stack([next_code.after(piece) for piece in pieces], 1)
    torch.testing.assert_close(cached, expected[:, primed:], atol=1e-4, rtol=1e-4)


def test_sampling_keeps_the_prompt_and_the_primed_codes():
    transformer, text, codes = small()
    prompt, draws = text.clone(), torch.randint(DRAW_LIMIT, codes.shape)
    sampled = sample_codes(transformer, text, codes[:, :9], draws, Sampling(guidance=3))
    assert torch.equal(text, prompt)
    assert torch.equal(sampled[:, :9], codes[:, :9])
    assert sampled.shape == codes.shape


def test_completion_continues_a_caption_as_the_text_head_says():
    transformer, text, codes = small()
    transformer.heads.text.bias[WORDS:] = -99
    text[:, 1:] = WORDS + torch.arange(1, TEXT)
    draws = torch.zeros_like(text)
    completed = complete_text(transformer, text, draws, Sampling(temperature=0))
    assert torch.equal(completed[:, 0], text[:, 0])
    assert torch.equal(completed[:, 1:], transformer(completed, codes)[0].argmax(-1)[:, 1:])
    transformer.heads.text.bias[WORDS:] = 99
    assert torch.equal(complete_text(transformer, text, draws, Sampling()), text)


@pytest.mark.parametrize(
    ("sampling", "weights"),
    [
        (Sampling(), [1, 4, 2, 3]),
        (Sampling(temperature=0.5), [1, 16, 4, 9]),
        (Sampling(temperature=0), [0, 1, 0, 0]),
        (Sampling(top_k=2), [0, 4, 0, 3]),
        (Sampling(top_k=99), [1, 4, 2, 3]),
        (Sampling(top_p=0.75), [0, 4, 2, 3]),
        (Sampling(top_p=1e-9), [0, 1, 0, 0]),
        (Sampling(top_p=0.65, temperature=0.5), [0, 16, 0, 9]),
    ],
)
def test_codes_are_drawn_with_the_filtered_probabilities(sampling, weights):
    draws = torch.linspace(0, DRAW_LIMIT - 1, 2000).long()
    logits = torch.tensor([1.0, 4, 2, 3]).log().expand(len(draws), -1)
    shares = sampling.choose(logits, draws).bincount(minlength=4) / len(draws)
    assert shares.tolist() == pytest.approx([each / sum(weights) for each in weights], abs=1e-3)
