"""Large arrays, written in pieces."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from dalsegno.storage import replacing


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
