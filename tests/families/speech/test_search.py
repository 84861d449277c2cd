"""Hotwords, n-gram models, and the search through CTC's frames."""

import gzip
import math
from itertools import groupby

import numpy as np
import pytest
from scipy.special import log_softmax

from dalsegno import InputError
from dalsegno.families.speech.models.transcribing.ctc_search import PathSearch, Weights
from dalsegno.families.speech.models.transcribing.hotwords import Hotwords, read_hotwords
from dalsegno.families.speech.models.transcribing.ngrams import BEGIN, END, NgramModel

TEXTS = ["_", " ", "a", "b", "c"]
SENTENCES = [each.split() for each in ("a cab", "ab ba a cab", "cab a", "ba ab c", "a cab abb")]
ARPA = """\\data\\
ngram 1=5
ngram 2=2

\\1-grams:
-99\t<s>\t-0.5
-1\t</s>
-2\t<UNK>
-0.5\tONE\t-0.25
-0.75\tTWO

\\2-grams:
-0.1\t<s> ONE
-0.2\tONE TWO

\\end\\
"""


def tokens_of(text):
    return [TEXTS.index(each) for each in text]


def text_on(path):
    return " ".join("".join(TEXTS[token] for token, _ in groupby(path) if token).split())


@pytest.mark.parametrize(
    ("text", "tokens_paid"),
    [(" ab", 3), (" ab c", 3), (" ab cc", 6), (" abb", 0), (" a", 0), (" cab", 0), (" a ab ab", 6)],
)
def test_only_whole_terms_keep_their_bonus(text, tokens_paid):
    hotwords = Hotwords([tokens_of(" ab cc"), tokens_of(" ab")], TEXTS.__getitem__, 1.0)
    match, total = hotwords.start, 0
    for token in tokens_of(text):
        match, bonus = hotwords.advance(match, token)
        total += bonus
    assert total + hotwords.finish(match) == tokens_paid


def test_an_estimated_model_is_a_distribution_after_any_past():
    lm = NgramModel.estimate(SENTENCES)
    for past in [(BEGIN,), (BEGIN, "a"), ("a", "cab"), ("c", "c"), ("<unk>",)]:
        chances = [math.exp(lm.score(past, word)[1]) for word in [*lm.words, END, "unheard"]]
        assert sum(chances) == pytest.approx(1)


@pytest.mark.parametrize("name", ["lm.arpa", "lm.arpa.gz"])
def test_an_arpa_file_backs_off(tmp_path, name):
    path = tmp_path / name
    path.write_bytes(gzip.compress(ARPA.encode()) if name.endswith("gz") else ARPA.encode())
    lm, past, scores = NgramModel.read(path), (BEGIN,), []
    for word in ["one", "two", "one", "three", END]:
        past, score = lm.score(past, word)
        scores.append(score / math.log(10))
    assert scores == pytest.approx([-0.1, -0.2, -0.5, -2.25, -1])


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (NgramModel.read, ARPA[:-8], "cut short"),
        (NgramModel.read, ARPA.replace("-0.2\tONE TWO", "-0.2\tONE"), "14.*no 2-gram"),
        (NgramModel.read, "...", "no words"),
        (read_hotwords, "Ann\nBell, Newport", "2.*no single term"),
        (read_hotwords, "\n", "no terms"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, read, content, message):
    (tmp_path / "file").write_text(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "file")


def test_the_search_agrees_with_flashlights():
    decoding = pytest.importorskip("flashlight.lib.text.decoder")
    lm = NgramModel.estimate(SENTENCES)
    words = sorted(lm.words)

    class Bridge(decoding.LM):
        def start(self, _start_with_nothing):
            state = decoding.LMState()
            self.pasts = {state: (BEGIN,)}
            return state

        def score(self, state, number):
            following = state.child(number)
            self.pasts[following], score = lm.score(self.pasts[state], words[number])
            return following, score

        def finish(self, state):
            return state.child(-1), lm.score(self.pasts[state], END)[1]

    trie, bridge = decoding.Trie(len(TEXTS), 1), Bridge()
    for number, word in enumerate(words):
        trie.insert(tokens_of(f"{word} "), number, 0)
    criterion = decoding.CriterionType.CTC
    options = decoding.LexiconDecoderOptions(3000, 5, 1e3, 0.7, 0.4, -math.inf, 0, False, criterion)
    theirs = decoding.LexiconDecoder(options, trie, bridge, 1, 0, -1, [], False)
    nothing = Hotwords([], TEXTS.__getitem__, 0)
    ours = PathSearch(TEXTS, 0, 500, nothing, lm, Weights(0.7, 0.4, unknown=-1e4, reach=1e3))
    rng = np.random.default_rng(0)
    for _ in range(20):
        logits = rng.normal(0, 3, (14, len(TEXTS)))
        logits[-1, 1] = 100  # its words end in a space
        frames = log_softmax(logits, axis=1).astype(np.float32)
        expected = theirs.decode(frames.ctypes.data, *frames.shape)[0]
        path, score = ours(frames, nothing.start)
        assert text_on(path).split() == [words[each] for each in expected.words if each >= 0]
        assert score == pytest.approx(expected.score, abs=1e-3)
