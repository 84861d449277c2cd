"""Languages, from whatever name or code people give them."""

from collections.abc import Iterable
from functools import cache

import langcodes
from langcodes.data_dicts import MACROLANGUAGES

_WITHOUT_TWO_LETTERS = ("fil", "yue", "haw")


@cache
def language_code(stated: str) -> str | None:
    """The BCP 47 language of a code, a locale or a name, or None.

    >>> [language_code(each) for each in ("pt_BR", "deu", "Mandarin Chinese", "français")]
    ['pt', 'de', 'zh', 'fr']
    """
    plain = stated.strip("<|> ")
    for tag in (plain, plain.replace("_", "-").partition("-")[0]):
        if tag.isascii() and langcodes.tag_is_valid(tag):
            return _shortest(tag)
    try:
        return _shortest(langcodes.find(plain).to_tag())
    except LookupError:
        return None


def find_language(stated: str, known: Iterable[str]) -> str | None:
    """The one of a model's `known` codes that means `stated`, or else a group that includes it.

    >>> find_language("fil", ["fi", "tl"]), find_language("nb-NO", ["nn", "no"])
    ('tl', 'no')
    """
    if (code := language_code(stated)) is None:
        return None
    by_code = {language_code(each): each for each in known}
    return by_code.get(code) or by_code.get(MACROLANGUAGES.get(code, code))


def language_in_name(tags: Iterable[str]) -> str | None:
    """From the dotted parts of a name such as `talk.fr.forced.vtt`.

    Most words of three letters, such as `raw` and `old`, are the code of some rare language.
    """
    for tag in tags:
        code = language_code(tag) or ""
        if len(code) == 2 or code in _WITHOUT_TWO_LETTERS:
            is_code = len(tag.replace("_", "-").partition("-")[0]) <= 3
            if is_code or tag.casefold() in _names(code):
                return code
    return None


def _names(code: str) -> set[str]:
    language = langcodes.get(code)
    return {language.display_name().casefold(), language.autonym().casefold()}


def _shortest(tag: str) -> str | None:
    return langcodes.get(tag).prefer_macrolanguage().language
