import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dalsegno.data.order.shards import Pieces, in_pieces
from dalsegno.stores.blob import Blob, Member, blob_table


def tar_rows(shards, items, size=20_000, folder="/data"):
    step = size + 1024
    return blob_table(
        [
            Blob(f"{folder}/{shard}.tar", 0, Member("", None, 512 + item * step, size, 0, size, 0))
            for shard in range(shards)
            for item in range(items)
        ]
    )


@pytest.fixture(scope="module")
def one_speaker_each():
    return in_pieces(tar_rows(100, 256))


def members(table):
    return [Member(**each) for each in table["member"].to_pylist()]


@given(
    counts=st.lists(st.integers(0, 5), min_size=1, max_size=300).filter(any),
    batch_size=st.sampled_from([1, 2, 3, 8, 12, 64]),
    seed=st.integers(0, 2**63),
)
def test_an_epoch_has_every_example_once_and_any_position_is_reached_directly(
    counts, batch_size, seed
):
    pieces = Pieces(in_pieces(tar_rows(1, len(counts))), np.array(counts))
    whole = pieces.shuffled(seed, batch_size)(np.arange(sum(counts)))
    assert sorted(whole) == list(range(sum(counts)))
    last = np.array([sum(counts) - 1])
    assert pieces.shuffled(seed, batch_size)(last) == whole[last]


def test_pieces_keep_each_item_where_it_lies(one_speaker_each):
    joined = members(one_speaker_each)
    assert [m.piece + m.offset for m in joined] == [m.piece for m in members(tar_rows(100, 256))]
    assert all(m.offset >= 0 and m.offset + m.size <= m.piece_size for m in joined)
    assert np.median([m.piece_size // m.size for m in joined]) > 8


def test_scattered_rows_are_fetched_alone(monkeypatch):
    monkeypatch.setattr("dalsegno.data.order.shards._PIECES_IN_A_SMALL_CORPUS", 2)
    held_out = in_pieces(tar_rows(2, 2000).take(pa.array(range(0, 4000, 20))))
    assert {member.piece_size for member in members(held_out)} == {20_000}


@pytest.mark.parametrize("told_batch_size", [1, 32])
def test_shards_of_one_speaker_are_well_shuffled(one_speaker_each, told_batch_size):
    positions = np.arange(len(one_speaker_each))
    pieces = Pieces(one_speaker_each)
    order, next_epoch = (pieces.shuffled(seed, told_batch_size)(positions) for seed in (0, 1))

    def speakers_in_a_batch(examples):
        return np.mean([len(set(batch)) for batch in (examples // 256).reshape(-1, 32)])

    ideal = speakers_in_a_batch(np.random.default_rng(0).permutation(positions))
    assert speakers_in_a_batch(order) > 0.85 * ideal
    assert abs(np.corrcoef(order, positions)[0, 1]) < 0.08
    assert abs(np.corrcoef(np.argsort(order), np.argsort(next_epoch))[0, 1]) < 0.08
    assert len(set(order[: len(order) // 4] // 256)) >= 98  # nobody waits long for a turn


@pytest.mark.parametrize("processes", [2, 4, 8])
def test_each_process_needs_its_own_share_of_the_pieces(one_speaker_each, processes):
    pieces = Pieces(one_speaker_each)
    order = pieces.shuffled(0, 32)(np.arange(len(one_speaker_each)))
    piece_of = np.repeat(np.arange(len(pieces.counts)), pieces.counts)
    shares = piece_of[order].reshape(-1, processes, 32 // processes).swapaxes(0, 1)
    assert sum(len(np.unique(share)) for share in shares) < 1.01 * len(pieces.counts)


def test_the_order_depends_neither_on_the_place_nor_the_cache(monkeypatch, caplog):
    here = Pieces(in_pieces(tar_rows(8, 600)))
    monkeypatch.setenv("DALSEGNO_CACHE_GB", "0.001")
    there = Pieces(in_pieces(tar_rows(8, 600, folder="s3://bucket")))
    assert "DALSEGNO_CACHE_GB" in caplog.text
    positions = np.arange(4800)
    np.testing.assert_array_equal(here.shuffled(3)(positions), there.shuffled(3)(positions))
