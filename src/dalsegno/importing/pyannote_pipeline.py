"""A pyannote.audio diarization pipeline: its `config.yaml`, both models and its PLDA."""

import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dalsegno import hub
from dalsegno.config.layers import Layer, build_config
from dalsegno.engine.contract.model import Model
from dalsegno.engine.load.loading import require_kind
from dalsegno.errors import InputError
from dalsegno.families.diarization.config.thresholds import Thresholds
from dalsegno.families.diarization.models.clustering.plda import Plda
from dalsegno.families.diarization.models.embedder import BaseEmbedder
from dalsegno.families.diarization.models.pipeline import Pipeline
from dalsegno.families.diarization.models.segmenter import Segmenter
from dalsegno.importing.stated import Stated

CONFIG_FILE = "config.yaml"

_OWN_FOLDER = "$model/"
# Theirs counts every vector alike, ignores their order, and joins no clusters afterwards.
_PLAIN_VBX = {
    "method": "vbx",
    "by_duration": False,
    "loop": 0,
    "same_speaker": None,
    "one_to_one": True,
}
_PLDA_REMEDY = "Name the folder that holds VBx's xvec_transform.npz and plda.npz."


class _Part(NamedTuple):
    """Where the config says that a model or the PLDA is."""

    name: Path
    subfolder: str
    revision: str | None


def recognizes(file: Path) -> bool:
    is_yaml = file.suffix.lower() in (".yaml", ".yml") and file.is_file()
    # Other tools' configs may not be plain YAML, so they are not parsed.
    return is_yaml and b"pyannote.audio.pipelines" in file.read_bytes()


def convert(
    file: Path, home: Path, open_model: Callable[[Path, str, str | None], Model]
) -> tuple[Pipeline, list[str]]:
    """The pipeline, and notes on what differs. `home` is the folder or Hub name of `file`."""
    config = Stated.from_yaml(file)
    if not config["pipeline"].get("name", str).endswith(".SpeakerDiarization"):
        raise config["pipeline"].unsupported("name", "is not SpeakerDiarization")
    options = config["pipeline"]["params"]
    thresholds = build_config(Thresholds, [Layer(_thresholds(options, config["params"]), file)])

    def model(key: str) -> Model:
        part = _part(options, key, home)
        if part.name / part.subfolder in (home, file):
            raise options.unsupported(key, "names the pipeline itself")
        return open_model(*part)

    segmenter = require_kind(model("segmentation"), Segmenter)
    embedder = require_kind(model("embedding"), BaseEmbedder, "speaker embedding")
    pipeline = Pipeline.of(segmenter, embedder, thresholds)
    if thresholds.method == "vbx":
        pipeline.set_plda(_read_plda(_part(options, "plda", home), embedder.width))
    if options.get("embedding_exclude_overlap", bool, False):
        return pipeline, []
    return pipeline, ["Unlike the original, it leaves overlapped speech out of its embeddings."]


def _thresholds(options: Stated, fitted: Stated) -> dict[str, Any]:
    step = options.get("segmentation_step", float, 0.1)
    if not 0 < step <= 1 or abs(round(1 / step) * step - 1) > 0.02:
        raise options.unsupported("segmentation_step", "does not divide a window evenly")
    clustering = fitted["clustering"]
    thresholds = {
        "window_hops": round(1 / step),
        "embed": "windows",
        "method": "agglomerative",
        "linkage": "centroid",
        "segmentation": fitted["segmentation"].get("threshold", float, 0.5),
        "min_gap_seconds": fitted["segmentation"].get("min_duration_off", float, 0.0),
        "clustering": clustering.get("threshold", float),
    }
    usual = "VBxClustering" if "Fa" in clustering else "AgglomerativeClustering"
    if (
        options.choice("clustering", ["AgglomerativeClustering", "VBxClustering"], usual)
        == "VBxClustering"
    ):
        scales = {name.lower(): clustering.get(name, float) for name in ("Fa", "Fb")}
        return {**thresholds, **scales, **_PLAIN_VBX}
    clustering.choice("method", ["centroid"], "centroid")
    return {**thresholds, "min_cluster_size": clustering.get("min_cluster_size", int)}


def _part(options: Stated, key: str, home: Path) -> _Part:
    if options[key].names():
        text, subfolder = (
            options[key].get("checkpoint", str),
            options[key].get("subfolder", str, ""),
        )
        revision = options[key].get("revision", str, "")
    else:
        text, subfolder, revision = options.get(key, str), "", ""
    if text.startswith(_OWN_FOLDER):
        subfolder, _, revision = text.removeprefix(_OWN_FOLDER).partition("@")
        return _Part(home, subfolder, revision or None)
    for path in (options.path.parent / text, Path(text).expanduser()):
        if path.exists():
            return _Part(path, subfolder, None)
    name, _, pinned = text.partition("@")
    return _Part(Path(name), subfolder, revision or pinned or None)


def _read_plda(part: _Part, width: int) -> Plda:
    folder = part.name / part.subfolder
    if hub.is_hub_name(part.name):
        files = [str(Path(part.subfolder, "*.npz"))]
        folder = hub.download_files(str(part.name), files, revision=part.revision) / part.subfolder
    centre, projection, centre_after = _arrays(
        folder / "xvec_transform.npz", ("mean1", "lda", "mean2")
    )
    mean, rotation, between = _arrays(folder / "plda.npz", ("mu", "tr", "psi"))
    size = len(mean) if mean.ndim else 0
    shapes = [each.shape for each in (centre, projection, centre_after, mean, rotation, between)]
    if (
        shapes != [(width,), (width, size), (size,), (size,), (size, size), (size,)]
        or min(between) <= 0
    ):
        cause = f"it is not a PLDA for the embedding's {width} dimensions"
        raise InputError(cause, path=folder, remedy="A PLDA belongs to one embedding model.")
    return Plda.of(
        centre=centre,
        projection=projection,
        projected_centre=centre_after,
        mean=mean,
        rotation=rotation.T,
        between=between,
    )


def _arrays(file: Path, names: Sequence[str]) -> list[np.ndarray]:
    try:
        with np.load(file, allow_pickle=False) as archive:
            return [np.asarray_chkfinite(archive[name], float) for name in names]
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"it cannot be read: {error}", path=file, remedy=_PLDA_REMEDY) from error
