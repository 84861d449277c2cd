"""The checkpoint format: safetensors files, `state.json`, and a checksum of each.

    state.json             the progress, the run's record and the names of the other files
    weights.safetensors    the recipe's state, without its frozen networks
    training.safetensors   optimizer moments and the moving average
    metrics.jsonl.gz       the log up to this step
    checksums.sha256       in the format of `sha256sum`

A sharded run has one `weights-RANK` and one `training-RANK` file for each process. A tensor that
is in several of them is split along its first dimension, in rank order.

Where most weights do not train, they lie beside the checkpoints in `frozen-DIGEST.safetensors`. It
counts among the files of each checkpoint that uses it, as `../frozen-DIGEST.safetensors`. Where
they are those of a model on the Hugging Face Hub, `state.json` names its commit instead.
"""

import gzip
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from dalsegno import hub
from dalsegno.errors import InputError
from dalsegno.runs.migrate import FORMAT_VERSION, RunStep, migrate_weights
from dalsegno.runs.progress import Progress
from dalsegno.runs.record import Metrics, RunRecord, Stored
from dalsegno.storage import digest_file, read_patiently, read_versioned_json

if TYPE_CHECKING:
    from torch import Tensor

STATE_FILE = "state.json"
METRICS_FILE = "metrics.jsonl.gz"
CHECKSUMS_FILE = "checksums.sha256"
FROZEN_FILE = re.compile(r"frozen-[0-9a-f]{16}\.safetensors")

Part = Literal["weights", "training"]


class DamagedCheckpoint(InputError):
    pass


class FrozenFile(Stored):
    sha256: str
    keys: dict[str, str]
    """For each weight that the checkpoint takes from the file, its name there."""
    source: str | None = None
    """`owner/name@COMMIT`, if the file is that model's own and the run has no copy."""

    @property
    def name(self) -> str:
        return f"frozen-{self.sha256[:16]}.safetensors"

    @property
    def relative_path(self) -> str:
        return f"../{self.name}"


class CheckpointState(Stored):
    progress: Progress
    record: RunRecord
    files: list[str]
    frozen: FrozenFile | None = None


def checkpoint_name(step: int) -> str:
    return f"step-{step:09d}"


def step_of(path: Path) -> int | None:
    match = re.fullmatch(r"step-([0-9]{9,})", path.name)
    return int(match[1]) if match else None


def is_checkpoint(path: Path) -> bool:
    return (path / CHECKSUMS_FILE).is_file() or (step_of(path) is not None and path.is_dir())


def checksum_listing(digests: Mapping[str, str]) -> bytes:
    return "".join(f"{digests[name]}  {name}\n" for name in sorted(digests)).encode()


def frozen_files_in(listings: Iterable[bytes]) -> set[str]:
    """The shared files that these checksum listings name."""
    return {name for each in listings for name in FROZEN_FILE.findall(each.decode("latin-1"))}


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    state: CheckpointState

    @classmethod
    def peek(cls, path: Path) -> "Checkpoint":
        """Read and verify the state alone."""
        _verify(path, [STATE_FILE])
        content = read_versioned_json(path / STATE_FILE, FORMAT_VERSION)
        content["record"]["format_version"] = content["format_version"]
        return cls(path, CheckpointState.model_validate(content))

    @classmethod
    def open(cls, path: Path) -> "Checkpoint":
        """Verify every file."""
        checkpoint = cls.peek(path)
        _verify(path, checkpoint.state.files)
        return checkpoint

    @property
    def step(self) -> int:
        return self.state.progress.step

    def metrics_in(self, record: RunRecord) -> Metrics:
        """The scores of these weights on the run's present validation data, if it has any."""
        if record.outcome is not None and record.outcome.step == self.step:
            return record.outcome.metrics
        if not self.state.record.has_validation_data_of(record):
            return {}
        return self.state.progress.current_metrics or {}

    def metrics_log(self) -> bytes:
        return gzip.decompress(read_patiently(Path.read_bytes, self.path / METRICS_FILE))

    def tensors(self, part: Part, prefix: str = "") -> dict[str, "Tensor"]:
        """Whole tensors on the CPU, however many processes saved them."""
        import safetensors.torch
        import torch

        pieces: dict[str, list[Tensor]] = {}
        for file in sorted(name for name in self.state.files if name.startswith(part)):
            stored = read_patiently(safetensors.torch.load_file, self.path / file)
            for name, piece in self._migrated(stored).items():
                if name.startswith(prefix):
                    pieces.setdefault(name, []).append(piece)
        # The clone lets go of the mapped file, which retention will delete.
        own = {
            name: torch.cat(found) if len(found) > 1 else found[0].clone()
            for name, found in pieces.items()
        }
        frozen = self.frozen_tensors() if part == "weights" else {}
        return {**{name: each for name, each in frozen.items() if name.startswith(prefix)}, **own}

    def frozen_tensors(self) -> dict[str, "Tensor"]:
        """Mapped from the shared file, so that a large model is not in memory twice."""
        import safetensors.torch

        if (frozen := self.state.frozen) is None:
            return {}
        if frozen.source is None:
            stored = read_patiently(safetensors.torch.load_file, self.path / frozen.relative_path)
        else:
            mapped = safetensors.torch.load_file(self._hub_file(frozen.source, frozen.sha256))
            stored = {key: widened(mapped[key]) for key in frozen.keys.values()}
        return self._migrated({name: stored[key] for name, key in frozen.keys.items()})

    def _hub_file(self, source: str, sha256: str) -> Path:
        needs = f"its frozen weights are those of {source}"
        try:
            path = hub.download_file(source, hub.WEIGHTS_FILE)
        except InputError as error:
            raise InputError(
                f"{needs}, which neither the Hugging Face cache nor the Hub supplies",
                path=self.path,
                remedy="Check the network, or copy that model's folder into the cache.",
            ) from error
        if digest_file(path) != sha256:
            raise InputError(
                f"{needs}, whose cached file does not match its checksum",
                path=self.path,
                remedy=f"Delete {path.resolve()}, and it is fetched again.",
            )
        return path

    def _migrated(self, tensors: dict[str, "Tensor"]) -> dict[str, "Tensor"]:
        record = self.state.record
        return migrate_weights(tensors, record.format_version, RunStep, record.config["recipe"])


def widened(tensor: "Tensor") -> "Tensor":
    """A public model's tensor as it is loaded: in fp32, if it was published in 16 bits."""
    return tensor.float() if tensor.is_floating_point() else tensor


def _verify(folder: Path, names: list[str]) -> None:
    remedy = "Use another checkpoint, or restore this one from a copy."
    try:
        listing = read_patiently(Path.read_bytes, folder / CHECKSUMS_FILE)
        listed = set(listing.splitlines(keepends=True))
        for name in names:
            if checksum_listing({name: read_patiently(digest_file, folder / name)}) not in listed:
                raise DamagedCheckpoint(
                    f"{name} does not match its checksum", path=folder, remedy=remedy
                )
    except PermissionError as error:
        raise InputError(
            f"it cannot be read: {error.strerror}",
            path=error.filename or folder,
            remedy="Check its permissions. Nothing was changed.",
        ) from error
    except OSError as error:
        name = Path(error.filename or "a file").name
        if FROZEN_FILE.fullmatch(name):
            remedy = "A run's checkpoints share that file. Copy it into the folder above this one."
        raise DamagedCheckpoint(
            f"{name} cannot be read: {error.strerror}", path=folder, remedy=remedy
        ) from error
