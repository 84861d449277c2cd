"""Gives each listed clip its action, and leaves out the files beside them that hold no motion."""

import os
import posixpath
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from dalsegno.data.columns import LABEL_COLUMNS, SPEAKER_COLUMNS
from dalsegno.data.item import Item
from dalsegno.data.split_names import split_of_word
from dalsegno.errors import InputError
from dalsegno.families.motion.config.actor import MotionDataConfig

ACTION_COLUMNS = ("action", *LABEL_COLUMNS)
LAYOUT = "Lay the clips out as ACTION/CLIP.bvh, or list them in a CSV with columns path,action."

_GROUP_COLUMNS = ("group", "take", *SPEAKER_COLUMNS)
_SHAPE_FILE = re.compile(r"(.*shape|.*_stagei|(male|female|neutral)_stageii)\.npz", re.IGNORECASE)
_AMASS_COLLECTIONS = re.compile(
    r"accad|bml(handball|movi|rub)|biomotionlab_ntroje|cmu|cnrs|dancedb|dfaust(_67)?|ekut"
    r"|eyes_?japan(_?dataset)?|grab|(mpi_)?(hdm05|mosh|limits)|human4d|humaneva|kit|moyo"
    r"|poseprior|sfu|soma|ssm(_synced)?|tcd_?hand(s|mocap)|totalcapture|transitions(_mocap)?|weizmann",
    re.IGNORECASE,
)


def with_actions(items: list[Item], data: MotionDataConfig) -> Iterator[Item]:
    """Each item with the label `action`, or else with a problem or a reason to pass it over."""
    files = {item.blob.file for item in items}
    labelled_lists = {item.listing for item in items if item.label(*ACTION_COLUMNS)}
    by_folder = []
    for item in items:
        if item.problem or item.skip_reason:
            yield item
        elif item.listing is None and (reason := _why_no_clip(item, files, data)):
            yield replace(item, skip_reason=reason)
        elif action := item.label(*ACTION_COLUMNS):
            yield _labelled(item, action)
        elif item.listing is not None and item.listing in labelled_lists:
            yield item.refused("the action is empty", "Give every clip one.")
        elif action := _folder_action(item):
            by_folder.append(_labelled(item, action))
            yield by_folder[-1]
        else:
            cause = "it has no action: it is in no action's folder, and no column gives one"
            yield item.refused(cause, LAYOUT)
    _refuse_unsorted_amass(by_folder)


def plain_action(action: str) -> str:
    """The same for spellings that differ only in case, spaces, hyphens and underscores."""
    return " ".join(action.casefold().replace("_", " ").replace("-", " ").split())


def alike_actions(actions: Sequence[str]) -> list[list[str]]:
    spellings = defaultdict(list)
    for action in actions:
        spellings[plain_action(action)].append(action)
    return [each for each in spellings.values() if len(each) > 1]


def _labelled(item: Item, action: str) -> Item:
    """The holdout hashes the group, or with few groups the name. Neither is the action alone."""
    name, group = item.name, ""
    if item.listing is not None:
        name, group = f"{action}/{posixpath.basename(name)}", item.label(*_GROUP_COLUMNS)
    return replace(item, name=name, group=group or name, labels={**item.labels, "action": action})


def _folder_action(item: Item) -> str:
    if item.listing is None:
        folder, slash, _ = item.name.partition("/")
        # Without a folder below the split's, it is the one above, as in walk/train/1.bvh.
        return folder if slash else "" if item.label(*SPEAKER_COLUMNS) else item.speaker or ""
    folder = posixpath.dirname(item.blob.file)
    name = posixpath.basename(folder)
    return "" if folder == posixpath.dirname(item.listing) or split_of_word(name) else name


def _why_no_clip(item: Item, files: set[str], data: MotionDataConfig) -> str | None:
    file = item.blob.file
    is_loose = "/" not in item.name
    if data.skeleton and is_loose and os.path.realpath(file) == os.path.realpath(data.skeleton):
        return "the file that data.skeleton names"
    if not file.lower().endswith(".npz"):
        return None
    if file[: -len("npz")] + "bvh" in files:
        return "copies of a BVH file beside them"
    if _SHAPE_FILE.fullmatch(posixpath.basename(file)) or (not data.lazy and _is_only_shape(file)):
        return "body shapes without motion"
    return None


def _is_only_shape(file: str) -> bool:
    with suppress(OSError, zipfile.BadZipFile):
        if os.path.isfile(file):  # noqa: PTH113 - it may be a URL
            with zipfile.ZipFile(file) as archive:
                names = archive.namelist()
            return "betas.npy" in names and not {"poses.npy", "trans.npy"} & set(names)
    return False


def _refuse_unsorted_amass(items: list[Item]) -> None:
    """AMASS comes as COLLECTION/SUBJECT/TAKE.npz, and neither folder is an action."""
    actions = {item.labels["action"] for item in items}
    for item in items:
        collection, subject, name = ["", "", *item.blob.file.split("/")][-3:]
        action = item.labels["action"]
        if not name.lower().endswith(".npz") or not _AMASS_COLLECTIONS.fullmatch(collection):
            continue
        if action == subject:  # unless the clips were sorted inside a collection's folder
            is_unsorted = any(map(str.isdigit, subject))
        else:
            is_unsorted = action == collection or len(actions) == 1
        if is_unsorted:
            raise InputError(
                f"it is AMASS as it is downloaded, which has no action labels: {action!r} is only "
                "the name of a folder",
                path=item.blob.file,
                remedy="List the clips in a CSV with the columns path and action, and start and "
                "end for parts of takes; BABEL has such labels. Or sort them into ACTION/CLIP.npz.",
            )
