"""Praat's TextGrid and ELAN's EAF, where some tiers hold the speech and others describe it."""

import re
from collections.abc import Mapping
from itertools import combinations
from xml.etree import ElementTree

from dalsegno.errors import InputError
from dalsegno.media.transcripts.spacing import join_words
from dalsegno.media.turns.subtitles import Cue

_SENTENCES = r"tx|text|transcri\w*|utt\w*|sentences?|phrases?|ort\w*|speech"
_WORDS = r"words?"
_DESCRIPTIONS = (
    r"phon\w*|segments?|syll\w*|tones?|ipa|gloss\w*|morph\w*|mb|ge|pos|ps|ft\w?|transla\w*|"
    r"notes?|comments?|ref|id|gestures?|noises?|events?"
)
_PAUSES = ("sil", "sp", "spn", "<eps>")
_PAUSE_SECONDS = 0.3
_LONGEST_PHRASE_SECONDS = 15


def parse_textgrid(text: str, path: str) -> list[Cue]:
    from praatio.utilities.textgrid_io import parseTextgridStr

    tiers: dict[str, list[Cue]] = {}
    for tier in parseTextgridStr(text)["tiers"]:
        if tier["class"] == "IntervalTier":
            cues = (Cue(float(start), float(end), label) for start, end, label in tier["entries"])
            tiers.setdefault(tier["name"], []).extend(cues)
    return _speech(tiers, path)


def parse_elan(text: str, path: str) -> list[Cue]:
    root = ElementTree.fromstring(text.lstrip())
    times = {slot.get("TIME_SLOT_ID"): slot.get("TIME_VALUE") for slot in root.iter("TIME_SLOT")}
    by_id = {each.get("ANNOTATION_ID"): each for each in root.iterfind("TIER/ANNOTATION/*")}
    tiers: dict[str, list[Cue]] = {}
    for tier in root.iter("TIER"):
        cues = tiers[tier.attrib["TIER_ID"]] = []
        for annotation in tier.iterfind("ANNOTATION/*"):
            timed, visited = annotation, set()
            while (parent := timed.get("ANNOTATION_REF")) and parent not in visited:
                timed = by_id[parent]
                visited.add(parent)
            start, end = (times[timed.get(f"TIME_SLOT_REF{each}")] for each in "12")
            if start and end:  # a subdivision may have no times of its own
                said, speaker = annotation.findtext("ANNOTATION_VALUE", ""), tier.get("PARTICIPANT")
                cues.append(Cue(int(start) / 1000, int(end) / 1000, said, speaker=speaker or None))
    dependent = {tier.attrib["TIER_ID"] for tier in root.iterfind("TIER[@PARENT_REF]")}
    has_roots = any(not _is_named(name, _DESCRIPTIONS) for name in tiers.keys() - dependent)
    return _speech({k: v for k, v in tiers.items() if not has_roots or k not in dependent}, path)


def _speech(tiers: Mapping[str, list[Cue]], path: str) -> list[Cue]:
    """The tiers that are named as sentences, or else as words, or else those of no known kind."""
    filled = {name: [cue for cue in cues if _is_said(cue)] for name, cues in tiers.items()}
    names = [name for name in filled if filled[name] and not _is_named(name, _DESCRIPTIONS)]
    words = [name for name in names if _is_named(name, _WORDS)]
    chosen = [name for name in names if _is_named(name, _SENTENCES)] or words or names
    doubled = [
        each for each in combinations(chosen, 2) if _coincide(*map(filled.__getitem__, each))
    ]
    if doubled or (not chosen and any(filled.values())):
        raise InputError(
            f"it is not clear which tier holds what is said: {', '.join(map(repr, tiers))}",
            path=path,
            remedy="Name that tier `transcript`, or `transcript@Ann` for each speaker.",
        )
    cues = []
    for name in chosen:
        own = _phrases(filled[name]) if name in words else filled[name]
        speaker = re.sub(_kind(f"{_SENTENCES}|{_WORDS}"), "", name).strip(" -_@") or name
        cues += [
            cue._replace(speaker=cue.speaker or (speaker if len(chosen) > 1 else None))
            for cue in own
        ]
    return sorted(cues, key=lambda cue: cue.start)


def _is_said(cue: Cue) -> bool:
    return cue.text.strip() not in ("", *_PAUSES)


def _kind(kinds: str) -> str:
    return rf"(?i)(?<![^\W_])(?:{kinds})(?![^\W\d_])"


def _is_named(name: str, kinds: str) -> bool:
    return re.search(_kind(kinds), name) is not None


def _coincide(first: list[Cue], second: list[Cue]) -> bool:
    """Speakers take turns. A tier that describes another has its boundaries."""
    shared = {round(cue.start, 1) for cue in first} & {round(cue.start, 1) for cue in second}
    return 2 * len(shared) > min(len(first), len(second))


def _phrases(words: list[Cue]) -> list[Cue]:
    phrases = words[:1]
    for word in words[1:]:
        last = phrases[-1]
        is_full = word.end - last.start > _LONGEST_PHRASE_SECONDS
        if is_full or word.start - last.end >= _PAUSE_SECONDS:
            phrases.append(word)
        else:
            phrases[-1] = last._replace(end=word.end, text=join_words([last.text, word.text]))
    return phrases
