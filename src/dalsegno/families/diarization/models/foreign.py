"""Speaker embeddings that stay in their own form: an ONNX file, or a transformers model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import torch
from pydantic import PositiveInt
from torch import Tensor

from dalsegno.config import Section
from dalsegno.errors import InputError, import_extra
from dalsegno.families.diarization import RATE
from dalsegno.families.diarization.models.embedder import ENCODERS, BaseEmbedder
from dalsegno.media.opening import opened
from dalsegno.pretrained.holder import HuggingFaceModel
from dalsegno.pretrained.networks import HuggingFaceConfig

OnnxEncoder = Literal["kaldi", "kaldi_povey", "waveform"]

_GRAPH_FILE = "embedding.onnx"
_ONNX_REMEDY = (
    "Name a speaker model with one input: Kaldi's filterbank at 16 kHz, as (batch, frames, bands) "
    "or (batch, bands, frames), or a waveform (batch, samples)."
)


class OnnxConfig(Section):
    encoder: OnnxEncoder
    """What the graph takes: WeSpeaker's filterbank, 3D-Speaker's, or the samples."""
    bands: PositiveInt = 80
    """The filterbank's bands."""
    bands_first: bool = False
    """Whether the input is (batch, bands, frames)."""
    embedding_width: PositiveInt
    """The length of an embedding."""


class OnnxEmbedder(BaseEmbedder):
    """Run by ONNX Runtime, on the CPU."""

    config: OnnxConfig

    def __init__(self, config: OnnxConfig, graph: bytes) -> None:
        super().__init__(config)
        self.width = config.embedding_width
        self._graph, self._session = graph, _open_session(graph, _GRAPH_FILE)
        is_waveform = config.encoder == "waveform"
        self.encoder = None if is_waveform else ENCODERS[config.encoder](bands=config.bands)

    @classmethod
    def read(cls, path: Path, encoder: str | None = None) -> Self:
        """The filterbank is told from the file's metadata or its input's name, unless given."""
        with opened(path) as file:
            graph = file.read()
        settings = _input_settings(_open_session(graph, path), path)
        if encoder is not None and settings["encoder"] != "waveform":
            settings["encoder"] = encoder
        model = cls(OnnxConfig(**settings, embedding_width=1), graph)
        noise = torch.randn(1, 2 * RATE, generator=torch.Generator().manual_seed(0)) / 10
        try:
            widths = {model(noise[:, :length]).shape[1] for length in (RATE // 2, 2 * RATE)}
        except Exception as error:  # ONNX Runtime's errors have no base class of their own
            cause = f"it does not run on audio of any length: {str(error)[:200]}"
            raise InputError(cause, path=path, remedy=_ONNX_REMEDY) from error
        if len(widths) > 1:
            cause = "it gives a vector for each frame, and not one for a voice"
            raise InputError(cause, path=path, remedy=_ONNX_REMEDY)
        return cls(OnnxConfig(**settings, embedding_width=widths.pop()), graph).eval()

    @classmethod
    def rebuild(cls, config: Any, files: Mapping[str, bytes]) -> Self:
        return cls(config, files[_GRAPH_FILE])

    def extra_files(self) -> Mapping[str, bytes]:
        return {_GRAPH_FILE: self._graph}

    @property
    def device(self) -> torch.device:
        return next(self.buffers(), torch.zeros(0)).device

    def forward(self, waveforms: Tensor) -> Tensor:
        """(batch, samples) -> (batch, width). One at a time, as many graphs fix the batch at 1."""
        inputs = waveforms
        if self.encoder is not None:
            inputs = self.encoder(waveforms)
            inputs = inputs if self.config.bands_first else inputs.mT
        name = self._session.get_inputs()[0].name
        outputs = [each.name for each in self._session.get_outputs()]
        wanted = next((each for each in outputs if "emb" in each.lower()), outputs[0])
        vectors = [
            self._session.run([wanted], {name: one.contiguous().numpy()})[0]
            for one in inputs.cpu().split(1)
        ]
        return torch.stack([torch.from_numpy(each).flatten() for each in vectors]).to(waveforms)


class PretrainedEmbedder(HuggingFaceModel, BaseEmbedder):
    """One of transformers' `...ForXVector` models."""

    may_lack = rf"{HuggingFaceModel.may_lack}|objective\.weight"

    def __init__(self, config: HuggingFaceConfig, network: Any = None) -> None:
        super().__init__(config, network)
        self.width = self.network.config.xvector_output_dim
        preprocessing = config.preprocessing
        self._normalizes = preprocessing.get("do_normalize", True)
        if (rate := preprocessing.get("sampling_rate", RATE)) != RATE:
            raise InputError(
                f"the embedding takes audio at {rate} Hz", remedy=f"Name one for {RATE} Hz."
            )

    def forward(self, waveforms: Tensor) -> Tensor:
        """(batch, samples) -> (batch, width)"""
        if self._normalizes:
            waveforms = torch.nn.functional.layer_norm(waveforms, waveforms.shape[1:], eps=1e-7)
        return self.network(waveforms).embeddings


def _open_session(graph: bytes, path: Path | str) -> Any:
    runtime = import_extra("onnxruntime", extra="onnx", purpose="An ONNX embedding")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # its errors are raised as well
    try:
        return runtime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise InputError(
            f"ONNX Runtime cannot open it: {str(error)[:200]}",
            path=path,
            remedy="Name a whole ONNX model, with its weights inside the one file.",
        ) from error


def _input_settings(session: Any, path: Path) -> dict[str, Any]:
    first, *others = session.get_inputs()
    metadata = session.get_modelmeta().custom_metadata_map
    if (rate := metadata.get("sample_rate", str(RATE))) != str(RATE):
        raise InputError(f"it takes audio at {rate} Hz", path=path, remedy=_ONNX_REMEDY)
    fixed = [axis for axis, size in enumerate(first.shape) if axis and isinstance(size, int)]
    if others or len(first.shape) not in (2, 3) or len(fixed) == len(first.shape) - 1:
        taken = ", ".join(f"{each.name} {each.shape}" for each in session.get_inputs())
        raise InputError(f"it takes {taken}", path=path, remedy=_ONNX_REMEDY)
    if len(first.shape) == 2:
        return {"encoder": "waveform"}
    is_3d_speakers = metadata.get("framework") == "3d-speaker" or first.name == "feature"
    return {
        "encoder": "kaldi_povey" if is_3d_speakers else "kaldi",
        "bands": first.shape[fixed[0]] if fixed else 80,
        "bands_first": fixed == [1],
    }
