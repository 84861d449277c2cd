import csv
import io
import random
import re

import numpy as np
import soundfile

from dalsegno.data.audio import AUDIO
from dalsegno.data.corpus import read_corpus
from dalsegno.outputs import format_csv
from dalsegno.outputs.spreadsheet import ESCAPED, unescape_cell


def test_any_text_stays_one_harmless_cell_and_reads_back():
    generator = random.Random(0)
    alphabet = "=+-@'\",; \t\r\n\x00\x10\x1b␍␠␡a1.é"
    texts = ["".join(generator.choices(alphabet, k=generator.randint(1, 5))) for _ in range(5000)]
    written = format_csv(["text", "number"], [[text, -1.5] for text in texts]).decode()
    assert len(written.splitlines()) == len(texts) + 1
    _, *rows = csv.reader(io.StringIO(written))
    for text, (cell, number) in zip(texts, rows, strict=True):
        assert number == "-1.5" and cell.isprintable() and cell == cell.strip()
        assert cell[0] not in "=+-@" or float(cell) <= 0
        assert (unescape_cell(cell) if re.search(ESCAPED, cell) else cell) == text


def test_data_reads_the_same_names_and_labels(tmp_path):
    names = ["=SUM(1+1).wav", "a\rb.wav", "c\nd.wav", '-e, "f".wav', "'@g.wav", " h.wav"]
    for name in names:
        soundfile.write(tmp_path / name, np.full(800, 0.1), 8000)
    rows = [[name, name.removesuffix(".wav")] for name in names]
    (tmp_path / "list.csv").write_bytes(format_csv(["path", "label"], rows))
    corpus = read_corpus(tmp_path / "list.csv", AUDIO)
    items = [corpus[number] for number in range(len(corpus))]
    found = [[item.blob.file.removeprefix(f"{tmp_path}/"), item.labels["label"]] for item in items]
    assert sorted(found) == sorted(rows)
