import logging
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from dalsegno import messages
from dalsegno.data.audio import AUDIO, Recording
from dalsegno.driver import Driver
from dalsegno.driver.batching import batches_by_length
from dalsegno.driver.stems import _inside
from dalsegno.errors import InputError
from dalsegno.outputs import Outputs


def write_clips(folder, *names, samples=800):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / name, np.full(samples, 0.1), 8000)
    return folder


def driver_of(places, out, shard=None, model="a", suffix=".txt", **options):
    outputs = Outputs("measure", {"model": model}, **options)
    return Driver(places, AUDIO, lambda stem: [out / f"{stem}{suffix}"], outputs, shard=shard)


def measure(task):
    task.outputs[0].write_text(str(len(Recording(task.item).read(8000))))
    return task.stem


def test_outputs_mirror_the_inputs_and_never_collide(tmp_path):
    data = write_clips(tmp_path / "data", "a.wav", "a.flac", "take@2.1.wav", "test/b.wav")
    expected = ["a.flac", "a.wav", "take@2.1", "test/b"]
    assert sorted(driver_of([data], tmp_path / "out").run(measure)) == expected
    assert (tmp_path / "out/test/b.txt").read_text() == "800"
    other = write_clips(tmp_path / "other", "c.wav")
    places = [data / "test", other / "c.wav", other]
    assert driver_of(places, tmp_path / "out").run(measure) == ["data/test/b", "other/c"]


def test_each_segment_of_a_list_has_its_own_output(tmp_path):
    write_clips(tmp_path, "a.wav")
    (tmp_path / "list.csv").write_text("path,start,end\na.wav,0,0.05\na.wav,0.05,0.075\n")
    driver = driver_of([tmp_path / "list.csv"], tmp_path / "out")
    assert driver.run(measure) == ["a@0.000-0.050", "a@0.050-0.075"]
    assert [Path(each).read_text() for each in driver.written] == ["400", "200"]


@pytest.mark.parametrize("name", ["../x", "/etc/x", "a/../../x", "", "./"])
def test_no_name_leads_out_of_the_folder(name, tmp_path):
    assert tmp_path in (tmp_path / _inside(name)).resolve().parents


def test_shards_share_out_the_items_and_a_second_job_skips_them(tmp_path):
    data = write_clips(tmp_path / "data", *(f"{number}.wav" for number in range(7)))
    shares = [driver_of([data], tmp_path / "out", shard=f"{i}/3").run(measure) for i in range(3)]
    assert shares == [["0", "1"], ["2", "3"], ["4", "5", "6"]]
    (tmp_path / "out/3.txt").unlink()
    again = driver_of([data], tmp_path / "out", skip_existing=True, shard="1/3")
    assert (again.run(measure), again.skipped) == (["3"], 1)
    assert driver_of([data], tmp_path / "out", shard="0/9").run(measure) == []


@pytest.mark.parametrize("shard", ["3/3", "1", "-1/2", "0/0", "a/b", ""])
def test_a_shard_that_cannot_be_is_refused(shard, tmp_path):
    with pytest.raises(InputError, match="from 0 to N - 1"):
        driver_of([tmp_path], tmp_path, shard=shard)


def test_every_bad_file_is_listed_after_the_good_ones_are_written(tmp_path):
    data = write_clips(tmp_path / "data", "good.wav", "vanishes.wav", "zz.wav")
    for number in range(12):
        (data / f"bad{number}.wav").write_text("not audio")
    driver = driver_of([data, tmp_path / "missing.wav"], tmp_path / "out")
    (data / "vanishes.wav").unlink()
    done = driver.run_in_batches(lambda tasks: map(measure, tasks), length=lambda _: 1, budget=8)
    assert done == ["good", "zz"]
    with pytest.raises(InputError, match=r"(?s)14 audio files.*The other 2 were") as failure:
        driver.finish()
    for name in ("bad0.wav", "bad11.wav", "vanishes.wav", "missing.wav"):
        assert name in str(failure.value)


def test_batches_hold_similar_lengths_within_the_budget(tmp_path, monkeypatch, caplog):
    for name, samples in zip("abcde", (100, 900, 110, 400, 380), strict=True):
        write_clips(tmp_path / "data", f"{name}.wav", samples=samples)
    batches = []

    def work(tasks):
        batches.append("".join(task.stem for task in tasks))
        return batches[-1]

    monkeypatch.setattr(messages, "_SECONDS_BETWEEN_LINES", 0)
    with caplog.at_level(logging.INFO):
        results = driver_of([tmp_path / "data"], tmp_path / "out").run_in_batches(
            work, length=lambda task: Recording(task.item).info.frames, budget=800
        )
    assert batches == ["b", "de", "ca"] and results == list("abcde")
    assert "Done with 3 of 5 audio files" in caplog.text


def test_an_output_never_replaces_an_input(tmp_path):
    write_clips(tmp_path, "a.wav")
    with pytest.raises(InputError, match="it is an input"):
        driver_of([tmp_path], tmp_path, suffix=".wav", overwrite=True)


def test_a_list_that_was_found_in_the_folder_is_an_input_too(tmp_path):
    write_clips(tmp_path, "metadata.wav")
    (tmp_path / "metadata.csv").write_text("path\nmetadata.wav\n")
    with pytest.raises(InputError, match=r"metadata\.csv: it is an input"):
        driver_of([tmp_path], tmp_path, suffix=".csv", overwrite=True)


def test_the_shards_of_a_job_have_one_model_even_if_they_start_together(tmp_path):
    data = write_clips(tmp_path / "data", "a.wav", "b.wav")
    first = driver_of([data], tmp_path / "out", shard="0/2")
    second = driver_of([data], tmp_path / "out", shard="1/2", model="b")
    first.run(measure)
    with pytest.raises(InputError, match="with another model"):
        driver_of([data], tmp_path / "out", shard="1/2", model="b")
    with pytest.raises(InputError, match="with another model"):
        second.run(measure)


def test_an_output_of_another_recording_with_the_same_name_is_not_skipped(tmp_path):
    driver_of([write_clips(tmp_path / "data", "a.wav")], tmp_path / "out").run(measure)
    other = write_clips(tmp_path / "other", "a.wav", samples=900)
    with pytest.raises(InputError, match="from another input"):
        driver_of([other], tmp_path / "out", skip_existing=True)


@given(
    lengths=st.lists(st.integers(1, 9), max_size=20),
    shortest_padded=st.integers(0, 10),
    keep_order=st.booleans(),
)
def test_batches_hold_each_item_once_within_the_budget(lengths, shortest_padded, keep_order):
    options = {"shortest_padded": shortest_padded, "keep_order": keep_order}
    batches = list(batches_by_length(lengths, int, 8, **options))
    in_order = lengths if keep_order else sorted(lengths, reverse=True)
    assert [each for batch in batches for each in batch] == in_order
    for batch in batches:
        assert len(batch) == 1 or len(batch) * max(batch) <= 8
        assert min(batch) == max(batch) or min(batch) >= shortest_padded
