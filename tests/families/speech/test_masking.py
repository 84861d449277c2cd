import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dalsegno.families.speech.config.pretraining import BestRqTask, MaskedTask
from dalsegno.families.speech.data.masking import mask_blocks, mask_cells

CLEAN = 1 + torch.arange(1000 * 80.0).view(1000, 80)


def draws(task, count, clean=CLEAN):
    rng = np.random.default_rng(0)
    return (mask_cells(task, clean, rng) for _ in range(count))


@pytest.mark.parametrize(
    ("method", "share"),
    [("mockingjay", 0.139), ("audio-albert", 0.139), ("tera", 0.224), ("spec-augment", 0.194)],
)
def test_the_selected_share_is_the_published_one(settings, method, share):
    task = settings(method, size="full").config.task
    shares = [selected.numpy().mean() for _, selected in draws(task, 2000)]
    assert np.mean(shares) == pytest.approx(share, abs=0.004)


def test_one_draw_treats_all_of_an_utterances_spans():
    outcomes = []
    for corrupted, selected in draws(MaskedTask(), 1000):
        spans = selected[:, 0]
        assert torch.equal(corrupted[~spans], CLEAN[~spans])
        if not corrupted[spans].any():
            outcomes.append("zeroed")
        elif torch.equal(corrupted, CLEAN):
            outcomes.append("kept")
        else:
            assert torch.equal(corrupted, CLEAN[(corrupted[:, 0] // 80).long()])
            outcomes.append("replaced")
    shares = [outcomes.count(name) / 1000 for name in ("zeroed", "replaced", "kept")]
    assert shares == pytest.approx([0.8, 0.1, 0.1], abs=0.025)


def test_spans_on_the_grid_never_overlap():
    for _, selected in draws(MaskedTask(spans_overlap=False), 50):
        assert selected.sum() == 21 * 7


def test_a_frequency_mask_is_one_zeroed_band():
    widths = set()
    for corrupted, selected in draws(MaskedTask(span_share=0, frequency_masks=1), 200, CLEAN[:9]):
        assert torch.equal(selected, corrupted == 0)
        assert selected[0].diff().sum() <= 2
        widths.add(int(selected[0].sum()))
    assert widths == set(range(17))


def test_noise_covers_the_whole_input_and_without_masks_all_is_selected():
    task = MaskedTask(span_share=0, noise_probability=0.15)
    results = list(draws(task, 1000, torch.zeros(50, 80)))
    noisy = [corrupted for corrupted, _ in results if corrupted.any()]
    assert len(noisy) / 1000 == pytest.approx(0.15, abs=0.03)
    assert torch.stack(noisy).std() == pytest.approx(0.2, abs=0.002)
    assert all(selected.all() for _, selected in results)


@given(
    frames=st.integers(2, 130),
    span=st.integers(1, 40),
    share=st.floats(0, 1),
    overlap=st.booleans(),
    seed=st.integers(0, 99),
)
def test_any_length_can_be_masked_and_the_clean_copy_stays(frames, span, share, overlap, seed):
    task = MaskedTask(
        span_share=share,
        shortest_span=1,
        longest_span=span,
        spans_overlap=overlap,
        time_masks=2,
        frequency_masks=1,
    )
    clean = CLEAN[:frames].clone()
    corrupted, selected = mask_cells(task, clean, np.random.default_rng(seed))
    assert torch.equal(corrupted[~selected], clean[~selected])
    mask_blocks(BestRqTask(mask_span=span), clean, np.random.default_rng(seed))
    assert torch.equal(clean, CLEAN[:frames])


@pytest.mark.parametrize("span", [1, 5])
def test_best_rq_replaces_aligned_blocks_with_noise(span):
    corrupted, selected = mask_blocks(BestRqTask(mask_span=span), CLEAN, np.random.default_rng(0))
    changed = (corrupted != CLEAN).any(-1)
    assert torch.equal(changed, selected[::span].repeat_interleave(4 * span))
    assert changed.float().mean() == pytest.approx(0.6)
    assert corrupted[changed].std() == pytest.approx(0.1, abs=0.002)
