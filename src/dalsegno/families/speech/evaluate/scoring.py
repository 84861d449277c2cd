"""Word and character error, counted by jiwer."""

import unicodedata
from collections.abc import Sequence

from dalsegno.engine.contract.loss import Tally
from dalsegno.errors import import_extra


def normalized(text: str) -> str:
    """NFKC, lower case, and a space for each punctuation mark but an apostrophe inside a word."""
    text = unicodedata.normalize("NFKC", text).lower().replace("’", "'")
    spaced = "".join(
        " " if unicodedata.category(each).startswith("P") and each != "'" else each for each in text
    )
    return " ".join(filter(None, (word.strip("'") for word in spaced.split())))


def add_errors(tally: Tally, references: Sequence[str], hypotheses: Sequence[str]) -> None:
    """Edits over reference lengths, summed over the corpus, as `wer` and `cer`."""
    jiwer = import_extra("jiwer", extra="pretrained", purpose="Scoring transcripts")
    said, heard = list(map(normalized, references)), list(map(normalized, hypotheses))
    for name, align in {"wer": jiwer.process_words, "cer": jiwer.process_characters}.items():
        counts = align(said, heard)
        missed = counts.substitutions + counts.deletions
        tally.add_mean(name, missed + counts.insertions, missed + counts.hits)
