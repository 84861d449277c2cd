"""Release 0.2 read some command lines wrongly. A run that it began goes on as it was begun."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from dalsegno.compat.origins import run_folder
from dalsegno.compat.translation import Options, Translation
from dalsegno.engine.prepare.job import resolve_settings
from dalsegno.errors import InputError
from dalsegno.runs.changes import config_changes
from dalsegno.runs.folder import RunFolder

Translate = Callable[[Options], list[Translation]]


def translate_as_begun(translate: Translate, options: Options) -> list[Translation]:
    """Today's translation, unless the earlier one is a better fit for a run that is there."""
    legacy, legacy_changes = None, math.inf
    with suppress(InputError):
        legacy, *others = translate(replace(options, legacy=True))
        legacy_changes = math.inf if others else _count_changes(legacy)
    if legacy is None or legacy_changes == math.inf:
        return translate(options)

    with suppress(InputError):
        (current,) = translate(options)
        if current.out != legacy.out:
            is_finished = RunFolder(run_folder(legacy.out)).read_record().outcome is not None
            if legacy_changes or is_finished:
                return [current]
        elif (changes := _count_changes(current)) <= legacy_changes or (
            options.amend and changes < math.inf
        ):
            return [current]
    legacy.notes.append(
        f"The run in {run_folder(legacy.out)} goes on as it was begun, by a release that read this "
        "command differently. To start one as it is read now, pass another --out."
    )
    return [legacy]


def _count_changes(translation: Translation) -> float:
    """The keys in which it differs from the run in its folder; infinite if it cannot continue."""
    folder = RunFolder(run_folder(translation.out))
    if not folder.is_run():
        return math.inf
    record = folder.read_record()
    try:
        config = resolve_settings(translation.native()[0], previous=record).config
        return len(config_changes(record.config, config, resolved_too=True))
    except InputError:
        return math.inf
