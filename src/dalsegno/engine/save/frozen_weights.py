"""Weights that do not train are stored once, in a file that a run's checkpoints share.

Those that came unchanged from the Hub are not stored at all: its file at that commit takes
that place.

Nothing is taken on trust. A frozen parameter may still be changed by hand, as a moving average is,
so each save checks every tensor, and the checkpoint itself holds those that differ from the file.
"""

import zlib
from collections.abc import Collection, Mapping

import safetensors.torch
from torch import Tensor, nn

from dalsegno import hub
from dalsegno.engine.save.tensor_files import safetensors_chunks, tensor_bytes
from dalsegno.runs.checkpoint import Checkpoint, FrozenFile, widened
from dalsegno.runs.folder import RunFolder
from dalsegno.storage import Digesting, digest_file, partial_path, sync_folder, write_synced

_FEWEST_BYTES = 1 << 20
_FEWEST_ON_HUB = 0.95
"""Of the frozen bytes. The others are in every checkpoint."""


class FrozenWeights:
    def __init__(self, folder: RunFolder, resumed: Checkpoint | None) -> None:
        self._run, self._folder = folder, folder.checkpoints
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
        if self._file is None or not (
            self._file.source or (self._folder / self._file.name).exists()
        ):
            size = sum({id(each): each.nbytes for each in frozen.values()}.values())
            # A checkpoint that stands alone is worth more than a small saving.
            if size < max(sum(trained_bytes.values()), _FEWEST_BYTES):
                return None
            checksums = _checksums(frozen)
            self._file = self._on_hub(frozen, checksums) or self._write(frozen)
            self._checksums = {name: checksums[name] for name in self._file.keys}
            return self._file
        now = _checksums({name: frozen[name] for name in self._checksums if name in frozen})
        keys = {name: self._file.keys[name] for name in now if now[name] == self._checksums[name]}
        return self._file.model_copy(update={"keys": keys}) if keys else None

    def _on_hub(
        self, frozen: Mapping[str, Tensor], checksums: Mapping[str, str]
    ) -> FrozenFile | None:
        """The starting model's file, if it holds nearly all of these, under whatever names."""
        origin = self._run.read_record().origin
        found = origin and hub.is_hub_name(origin.path) and hub.cached_weights(origin.path)
        if not found:
            return None
        source, path = found
        wanted = set(checksums.values())
        keys: dict[str, str] = {}
        for key, stored in safetensors.torch.load_file(path).items():
            tensor = widened(stored)
            if (checksum := _checksum(tensor)) in wanted:
                alike = (name for name in frozen if checksums[name] == checksum)
                keys |= {name: key for name in alike if tensor.equal(frozen[name].cpu())}
        covered = sum(frozen[name].nbytes for name in keys)
        if covered < _FEWEST_ON_HUB * sum(each.nbytes for each in frozen.values()):
            return None
        return FrozenFile(sha256=digest_file(path), keys=keys, source=source)

    def _write(self, frozen: Mapping[str, Tensor]) -> FrozenFile:
        """Straight from the live tensors, so that memory never holds a second copy."""
        first_names: dict[int, str] = {}  # tied weights are stored once
        keys = {name: first_names.setdefault(id(each), name) for name, each in frozen.items()}
        self._folder.mkdir(parents=True, exist_ok=True)
        partial = partial_path(self._folder / "frozen")
        chunks = Digesting(safetensors_chunks({key: frozen[key] for key in keys.values()}))
        try:
            write_synced(partial, chunks)
            file = FrozenFile(sha256=chunks.hexdigest(), keys=keys)
            partial.replace(self._folder / file.name)
        finally:
            partial.unlink(missing_ok=True)
        sync_folder(self._folder)
        return file


def _checksums(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    return {name: _checksum(each) for name, each in tensors.items()}


def _checksum(tensor: Tensor) -> str:
    return f"{tensor.dtype} {tuple(tensor.shape)} {zlib.crc32(tensor_bytes(tensor))}"
