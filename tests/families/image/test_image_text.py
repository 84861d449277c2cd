import gzip
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dalsegno.errors import InputError
from dalsegno.families.image.data.text import CaptionTokens, id_limit, train_tokenizer
from dalsegno.families.image.data.tokenizer_files import parse_tokenizer_json, read_tokenizer

MERGES = ["o f</w>", "c a", "ca t</w>", "p h", "o t", "ph ot", "phot o</w>", "' s</w>", "# #"]
CLIP_FILE = "\n".join(['"bpe_simple_vocab_16e6.txt#version: 0.2', *MERGES, ""])

# ▁ a b A, then the merges ab, ▁ab, aa, then the unknown, pad, start and end ids.
YOUTOKENTOME_FILE = "4 3\n9601 4\n97 5\n98 6\n65 7\n5 6 8\n4 8 9\n5 5 10\n1 0 2 3\n"


def tokens_of(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    tokenizer = read_tokenizer(path)
    # As a run stores it.
    return CaptionTokens(parse_tokenizer_json(tokenizer.to_str(), path), id_limit(tokenizer), 6)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("merges.txt", CLIP_FILE),
        ("merges.txt", CLIP_FILE.replace("\n", "\r\n").encode("utf-16")),
        ("merges.txt", "\n".join(MERGES)),
        ("merges.txt.gz", gzip.compress(CLIP_FILE.encode())),
    ],
)
def test_clip_ids_follow_the_published_layout(tmp_path, name, content):
    tokens = tokens_of(tmp_path / name, content)
    assert tokens.ids("A  photo of a CAT") == [320, 512 + 6, 512, 320, 512 + 2]
    assert tokens.vocabulary_size == 512 + len(MERGES) + 2
    assert tokens.ids("cat’s &amp;amp; a") == tokens.ids("cat's & a")
    assert tokens.text(tokens.padded("a photo of é")) == "a photo of é"


def test_clips_token_0_is_not_padding(tmp_path):
    tokens = tokens_of(tmp_path / "merges.txt", CLIP_FILE)
    size = tokens.vocabulary_size
    assert tokens.padded("!!").tolist() == [0, 256, size + 2, size + 3, size + 4, size + 5]


def test_clip_tokens_match_transformers(tmp_path):
    transformers = pytest.importorskip("transformers")
    tokens = tokens_of(tmp_path / "merges.txt", CLIP_FILE)
    merges = [tuple(merge.split()) for merge in MERGES]
    reference = transformers.CLIPTokenizer(vocab=tokens.tokenizer.get_vocab(), merges=merges)
    for text in ["The cat's photo, 2024!!", "cats\tof  Köln — 猫 🐈", "### we'll photograph"]:
        assert tokens.ids(text) == reference(text, add_special_tokens=False)["input_ids"]


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("ab  aab", [9, 4, 5, 8]),  # by priority: `ab` before `aa`
        ("aaa", [4, 10, 5]),  # leftmost first
        ("Ab", [4, 7, 6]),
        ("axyzb", [4, 5, 1, 6]),  # a run of unknown characters is one token
    ],
)
def test_youtokentome_files_are_read(tmp_path, text, ids):
    tokens = tokens_of(tmp_path / "bpe.model", YOUTOKENTOME_FILE)
    assert tokens.ids(text) == ids
    assert tokens.vocabulary_size == 11


def test_a_tokenizer_json_adds_no_padding_or_dropout_of_its_own(tmp_path):
    tokenizer = train_tokenizer(["red heart"] * 3, 300)
    expected = tokenizer.encode("red heart").ids
    tokenizer.enable_padding(length=20)
    tokenizer.enable_truncation(1)
    tokenizer.model.dropout = 0.9
    assert tokens_of(tmp_path / "tokenizer.json", tokenizer.to_str()).ids("red heart") == expected


def test_the_trained_tokenizer_is_reproducible_and_reads_any_text():
    captions = [f"{a}{b} {b}{a}" for a in "abcdefgh" for b in "stuvwxyz"]  # all counts tie
    tokenizer = train_tokenizer(captions, 300)
    assert tokenizer.to_str() == train_tokenizer(reversed(captions), 300).to_str()
    tokens = CaptionTokens(tokenizer, 300, 20)
    assert tokens.text(tokens.padded("Ünseen 猫")) == "ünseen 猫"
    assert tokens.padded("as " * 30).tolist() == tokens.ids("as") * 20


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "none of its merges"),
        ("{}", "not a tokenizer"),
        ("#version\nc a\nca tt", "line 3: it is not a merge"),
        ("#version\nĠ t\nh e", "none of its merges ends in </w>"),
        (YOUTOKENTOME_FILE.replace("4 8 9", "4 80 9"), "line 7: .* defines token 80"),
        (YOUTOKENTOME_FILE[:-8], "should have 9 lines, not 8"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        tokens_of(tmp_path / "file", content)


WORDS = st.integers(-2, 12).map(str) | st.sampled_from(["55296", "9" * 30, "a", "t</w>", "", "\n"])


@pytest.mark.parametrize("original", [CLIP_FILE, YOUTOKENTOME_FILE], ids=["clip", "youtokentome"])
@given(changes=st.dictionaries(st.integers(0, 19), WORDS | st.text(max_size=3), max_size=3))
def test_any_file_gives_a_tokenizer_or_an_input_error(tmp_path, original, changes):
    words = original.replace("\n", " \n ").split(" ")
    changed = " ".join(changes.get(position, word) for position, word in enumerate(words))
    with suppress(InputError):
        tokens = tokens_of(tmp_path / "file", changed)
        assert all(each < tokens.vocabulary_size for each in tokens.ids("a cat ab 猫"))
