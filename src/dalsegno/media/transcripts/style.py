"""Whether a transcript says anything about letter case and punctuation."""

MARKS = ".,?!;:，。？！、；：،؟।"
"""Those of sentences and clauses. Quotes and dashes are a matter of house style."""


def has_case(text: str) -> bool:
    return text not in (text.lower(), text.upper())


def has_punctuation(text: str) -> bool:
    return any(mark in text for mark in MARKS)
