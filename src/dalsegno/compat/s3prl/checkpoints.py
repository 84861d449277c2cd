"""The arguments and configs inside a `states-N.ckpt`, which s3prl obeys when it resumes."""

import logging
from pathlib import Path

from dalsegno.compat.foreign import Foreign
from dalsegno.importing.stated import Stated
from dalsegno.importing.torch_files import open_weights_file

logger = logging.getLogger(__name__)

# For the flag that names each config: the sections that show it, wherever it is stored.
_SECTIONS = {
    "args.config": ("runner",),
    "args.upstream_config": ("transformer", "model", "distiller"),
}
_PLACES = ("Upstream_Config", "Runner", "Config", "config")


def lay_checkpoint(foreign: Foreign, path: Path) -> set[str]:
    """Returns the flags whose values it gave. The distiller's file has no runner config."""
    with open_weights_file(path) as content:
        stated = Stated(content, path)
    given = set()
    for flag, sections in _SECTIONS.items():
        places = (stated[place] for place in _PLACES)
        if config := next((at for at in places if any(name in at for name in sections)), None):
            foreign.lay(config.values, path)
            given.add(flag)
    arguments = stated["Args"]
    # Its overrides are part of its runner config already.
    for name in ("upstream", "seed", *(() if "args.config" in given else ("override",))):
        if name in arguments:
            key, value = f"args.{name}", arguments.values[name]
            if (typed := foreign.entries.get(key)) and str(typed.value) != str(value):
                logger.warning("As in s3prl, the checkpoint's %s is used: %s.", name, value)
            foreign.lay({key: value}, path)
            given.add(key)
    return given
