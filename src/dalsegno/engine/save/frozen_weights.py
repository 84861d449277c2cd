"""Weights that do not train are stored once, in a file that a run's checkpoints share.

Nothing is taken on trust. A frozen parameter may still be changed by hand, as a moving average is,
so each save checks every tensor, and the checkpoint itself holds those that differ from the file.
"""

import hashlib
import zlib
from collections.abc import Collection, Mapping

from torch import Tensor, nn

from dalsegno.engine.save.tensor_files import safetensors_chunks, tensor_bytes
from dalsegno.runs.checkpoint import Checkpoint, FrozenFile
from dalsegno.runs.folder import RunFolder
from dalsegno.storage import partial_path, sync_file, sync_folder

_FEWEST_BYTES = 1 << 20


class FrozenWeights:
    def __init__(self, folder: RunFolder, resumed: Checkpoint | None) -> None:
        self._folder = folder.checkpoints
        self._file: FrozenFile | None = None
        self._checksums: dict[str, str] = {}
        if resumed is not None and resumed.state.frozen is not None:
            self._file = resumed.state.frozen
            self._checksums = _checksums(resumed.frozen_tensors())

    def store(
        self, weights: Mapping[str, Tensor], trained: Collection[Tensor]
    ) -> FrozenFile | None:
        """Which of these live weights the next checkpoint can leave to the shared file."""
        trained_bytes = {id(each): each.nbytes for each in trained}
        frozen: dict[str, Tensor] = {
            name: each
            for name, each in weights.items()
            if isinstance(each, nn.Parameter) and id(each) not in trained_bytes
        }
        if self._file is None or not (self._folder / self._file.name).is_file():
            size = sum({id(each): each.nbytes for each in frozen.values()}.values())
            # A checkpoint that stands alone is worth more than a small saving.
            if size < max(sum(trained_bytes.values()), _FEWEST_BYTES):
                return None
            self._file, self._checksums = self._write(frozen), _checksums(frozen)
            return self._file
        now = _checksums({name: frozen[name] for name in self._checksums if name in frozen})
        keys = {name: self._file.keys[name] for name in now if now[name] == self._checksums[name]}
        return FrozenFile(sha256=self._file.sha256, keys=keys) if keys else None

    def _write(self, frozen: Mapping[str, Tensor]) -> FrozenFile:
        """Straight from the live tensors, so that memory never holds a second copy."""
        first_names: dict[int, str] = {}  # tied weights are stored once
        keys = {name: first_names.setdefault(id(each), name) for name, each in frozen.items()}
        self._folder.mkdir(parents=True, exist_ok=True)
        partial, digest = partial_path(self._folder / "frozen"), hashlib.sha256()
        try:
            with partial.open("wb") as stream:
                for chunk in safetensors_chunks({key: frozen[key] for key in keys.values()}):
                    stream.write(chunk)
                    digest.update(chunk)
            sync_file(partial)
            file = FrozenFile(sha256=digest.hexdigest(), keys=keys)
            partial.replace(self._folder / file.name)
        finally:
            partial.unlink(missing_ok=True)
        sync_folder(self._folder)
        return file


def _checksums(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    return {
        name: f"{each.dtype} {tuple(each.shape)} {zlib.crc32(tensor_bytes(each))}"
        for name, each in tensors.items()
    }
