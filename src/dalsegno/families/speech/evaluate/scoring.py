"""Errors in words, characters, case and punctuation, from jiwer's alignments."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from dalsegno.engine.contract.loss import Tally
from dalsegno.errors import import_extra
from dalsegno.media.transcripts.normalization import (
    is_turkish,
    normalized,
    scored_characters,
    scored_words,
)
from dalsegno.media.transcripts.style import MARKS, has_case
from dalsegno.runs.record import Metrics

_EDITS = ("substitutions", "deletions", "insertions")
_CONFUSIONS_SHOWN = 10
_WORD = re.compile(rf"([^\s{MARKS}]+(?:[,.:](?=\d)\d+)*)([\s{MARKS}]*)")


class _Word(NamedTuple):
    scored: str
    written: str
    mark: str
    """The first that follows it."""


def add_errors(tally: Tally, references: Sequence[str], hypotheses: Sequence[str]) -> None:
    """`wer` and `cer` are edits over reference lengths, and ignore case and punctuation.

    Those two are scored apart, on the clips whose references have them.
    """
    pairs = list(map(_normalized_pair, references, hypotheses))
    words = [_jiwer().process_words(*(" ".join(scored_words(x)) for x in pair)) for pair in pairs]
    characters = [_jiwer().process_characters(*map(scored_characters, pair)) for pair in pairs]
    for name, counts in {"wer": words, "cer": characters}.items():
        edits = [sum(getattr(each, kind) for kind in _EDITS) for each in counts]
        lengths = [each.hits + each.substitutions + each.deletions for each in counts]
        tally.add_scores(name, edits, lengths)
    case, punctuation = zip(*map(_style_errors, references, hypotheses), strict=True)
    tally.add_scores("case_error", *zip(*case, strict=True))
    tally.add_scores("punctuation_error", *zip(*punctuation, strict=True))
    tally.add_column("reference", references, is_target=True)
    tally.add_column("hypothesis", hypotheses)
    for kind in _EDITS:
        tally.add_column(kind, [getattr(each, kind) for each in words])


def explain_errors(columns: Mapping[str, Sequence[Any]]) -> Metrics:
    """The word edits by kind, and the commonest of them, from the columns of `add_errors`."""
    confusions: Counter[str] = Counter()
    for reference, hypothesis in zip(columns["reference"], columns["hypothesis"], strict=True):
        expected, found = map(scored_words, _normalized_pair(reference, hypothesis))
        for one, other in _aligned(expected, found):
            before, after = (
                "*" if one is None else expected[one],
                "*" if other is None else found[other],
            )
            if before != after:
                confusions[f"{before} -> {after}"] += 1
    totals = {kind: sum(columns[kind]) for kind in _EDITS}
    return {**totals, "confusions": dict(confusions.most_common(_CONFUSIONS_SHOWN))}


def _normalized_pair(reference: str, hypothesis: str) -> tuple[str, str]:
    """Either text may be the one that shows the language to be Turkish."""
    turkish = is_turkish([reference, hypothesis])
    return normalized(reference, turkish=turkish), normalized(hypothesis, turkish=turkish)


def _style_errors(reference: str, hypothesis: str) -> tuple[tuple[int, int], tuple[int, int]]:
    """Errors and chances: of case in the right words, and of marks wherever either text has one."""
    expected, found = _words(reference), _words(hypothesis)
    is_cased = has_case(reference)
    if not is_cased and not any(word.mark for word in expected):
        return (0, 0), (0, 0)
    cases, marks = [], []
    for one, other in _aligned([word.scored for word in expected], [word.scored for word in found]):
        if one is None or other is None:  # a word error, whatever it carries
            continue
        if is_cased and expected[one].scored == found[other].scored:
            cases.append(_capitals(expected[one].written) != _capitals(found[other].written))
        if expected[one].mark or found[other].mark:
            marks.append(expected[one].mark != found[other].mark)
    return (sum(cases), len(cases)), (sum(marks), len(marks))


def _words(text: str) -> list[_Word]:
    words: list[_Word] = []
    for written, after in _WORD.findall(text):
        mark = "".join(after.split())[:1]
        if scored := "".join(normalized(written).split()):
            words.append(_Word(scored, written, mark))
        elif words and not words[-1].mark:  # a closing quote stood between the word and its mark
            words[-1] = words[-1]._replace(mark=mark)
    return words


def _capitals(word: str) -> list[bool]:
    return [each.isupper() for each in word if each.isalpha()]


def _aligned(expected: Sequence[str], found: Sequence[str]) -> list[tuple[int | None, int | None]]:
    """Positions in both, with None for the side that lacks the word."""
    (chunks,) = _jiwer().process_words(" ".join(expected), " ".join(found)).alignments
    return [
        pair
        for chunk in chunks
        for pair in zip_longest(
            range(chunk.ref_start_idx, chunk.ref_end_idx),
            range(chunk.hyp_start_idx, chunk.hyp_end_idx),
        )
    ]


def _jiwer() -> Any:
    return import_extra("jiwer", extra="pretrained", purpose="Scoring transcripts")
