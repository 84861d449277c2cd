"""Names for the results of commands that convert files, and large arrays written in pieces."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import numpy as np

from dalsegno.storage import replacing


def output_stems(names: Iterable[str]) -> dict[str, str]:
    """Each name without its extension, unless that tells it apart, as in `a.wav` and `a.flac`."""
    stems = {name: str(PurePosixPath(name).with_suffix("")) for name in names}
    uses = Counter(text.casefold() for name, stem in stems.items() for text in {name, stem})
    return {name: stem if uses[stem.casefold()] == 1 else name for name, stem in stems.items()}


def write_frames(path: Path, shape: tuple[int, ...], pieces: Iterable[np.ndarray]) -> None:
    """A float32 `.npy` file of (..., frames, width), from pieces that hold consecutive frames."""
    *_, frames, width = shape
    dtype = np.dtype("<f4")
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial, partial.open("wb") as file:
        header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        origin, written = file.tell(), 0
        for piece in pieces:
            for plane, index in enumerate(np.ndindex(piece.shape[:-2])):
                file.seek(origin + (plane * frames + written) * width * dtype.itemsize)
                file.write(np.ascontiguousarray(piece[index], dtype).data)
            written += piece.shape[-2]
