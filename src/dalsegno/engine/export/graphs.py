"""Traces a model's functions to ONNX, and checks the files with onnxruntime on other inputs."""

import logging
import statistics
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor, nn

from dalsegno.engine.export.recurrence import onnx_recurrences
from dalsegno.engine.randomness import seeded
from dalsegno.errors import DalsegnoError, import_extra

logger = logging.getLogger(__name__)

_OPSET = 20
# Tracing fixes a dimension of size 1, so only the checks have one.
_TRACED_BATCH = 2
_CHECKED_BATCHES = (1, 3)
_MOST_FLIPS = 0.02
"""The share of integer outputs that may differ, as rounding can tip the choice of a code."""
_USUAL_RATE = 16_000
_QUIET_GAIN = 0.01
_NUDGE = 1e-9
_REMEDY = "Nothing was written. Please report this, with the model's config."


@dataclass(frozen=True)
class OnnxGraph:
    """One `.onnx` file."""

    function: Callable[..., Tensor | Sequence[Tensor]]
    """Tensors -> tensors, using no weights but the model's."""
    inputs: Mapping[str, Sequence[str | None]]
    """Each argument's name, and a name for each of its axes that may vary, or else None."""
    outputs: Sequence[str]
    example: Callable[[int, int], Sequence[Tensor]]
    """(batch size, length) -> the arguments. Torch's generator is seeded for it."""
    lengths: Sequence[int]
    """The length to trace at, then those to check at: a shorter and a longer one."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """What a user of the file must know, such as the sample rate. It is stored as text."""
    tolerance: float = 1e-3
    """The largest error allowed in an output, as a share of its largest value."""
    reference: Callable[..., Tensor | Sequence[Tensor]] | None = None
    """What the file must agree with, if `function` is a rewrite for the sake of tracing."""
    quiet_example: Callable[[int], Sequence[Tensor]] | None = None
    """length -> the arguments for `quiet_audio`. An input of (batch, `samples`) needs none."""


@runtime_checkable
class ExportsOnnx(Protocol):
    def onnx_graphs(self) -> Mapping[str, OnnxGraph]:
        """By file name, without `.onnx`."""


class _Traced(nn.Module):
    def __init__(self, model: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model = model
        self._call = lambda *inputs: function(*inputs)  # keeps a module from being held twice

    def forward(self, *inputs: Tensor) -> Any:
        return self._call(*inputs)


def write_graph(model: nn.Module, graph: OnnxGraph, path: Path) -> None:
    """Weights over 2 GB go into a second file, `NAME.onnx.data`."""
    for package in ("onnx", "onnxscript", "onnxruntime"):
        import_extra(package, extra="onnx", purpose="An ONNX export")
    traced_length, *checked_lengths = graph.lengths
    with torch.no_grad(), seeded("export"):
        program = _trace(model, graph, graph.example(_TRACED_BATCH, traced_length), path.name)
        with _quietly():
            _simplify(program.model)
        program.model.metadata_props.update({k: str(v) for k, v in graph.metadata.items()})
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # stack traces, with the paths of this installation
        program.save(path)
        _check(graph, path)
    lengths = " and ".join(f"{length:,}" for length in checked_lengths)
    logger.info("%s agrees with the model under onnxruntime at lengths %s.", path.name, lengths)


def quiet_audio(samples: int, rate: int) -> Tensor:
    """(2, samples): faint speech with a pause, and silence. Noise never reaches a log's floor."""
    from dalsegno.media.audio import synthetic_speech  # scipy.signal is slow to import

    rng = np.random.default_rng(0)
    speech = synthetic_speech.speak("aeiou", synthetic_speech.Voice.draw(rng), rate, rng)
    audio = np.zeros((2, samples), np.float32)
    audio[0] = _QUIET_GAIN * np.resize(speech, samples)
    audio[0, samples // 3 : samples // 2] = 0
    return torch.from_numpy(audio)


def _trace(model: nn.Module, graph: OnnxGraph, inputs: Sequence[Tensor], name: str) -> Any:
    varying = tuple(
        {axis: label for axis, label in enumerate(labels) if label is not None}
        for labels in graph.inputs.values()
    )
    try:
        with _quietly(), onnx_recurrences(model):
            return torch.onnx.export(
                _Traced(model, graph.function).eval(),
                tuple(inputs),
                input_names=list(graph.inputs),
                output_names=list(graph.outputs),
                dynamic_shapes=(varying,),
                opset_version=_OPSET,
                dynamo=True,
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise DalsegnoError(f"{name} cannot be traced: {reason}", remedy=_REMEDY) from error


def _simplify(model: Any) -> None:
    """Only in exact ways. onnxscript's full optimizer takes `x + 1e-8` for `x`, and drops it."""
    from onnxscript import optimizer

    optimizer.inline(model)
    optimizer.fold_constants(model, onnx_shape_inference=True)
    optimizer.remove_unused_nodes(model)


def _cases(graph: OnnxGraph) -> Iterator[tuple[str, Sequence[Tensor]]]:
    for batch, length in zip(cycle(_CHECKED_BATCHES), graph.lengths[1:]):
        yield f"at batch size {batch} and length {length:,}", graph.example(batch, length)
    case, length = "on silence and quiet speech", statistics.median_low(graph.lengths)
    if graph.quiet_example is not None:
        yield case, graph.quiet_example(length)
    elif [tuple(axes) for axes in graph.inputs.values()] == [("batch", "samples")]:
        yield case, [quiet_audio(length, int(graph.metadata.get("sample_rate", _USUAL_RATE)))]


def _check(graph: OnnxGraph, path: Path) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # its errors are raised too
    for condition, inputs in _cases(graph):
        feed = {name: each.numpy() for name, each in zip(graph.inputs, inputs, strict=True)}
        case = f"{path.name} {condition}"
        try:
            session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
            found = session.run(list(graph.outputs), feed)
        except Exception as error:  # onnxruntime's errors have no base class of their own
            raise DalsegnoError(f"onnxruntime fails on {case}: {error}", remedy=_REMEDY) from error
        expected = _expected(graph, inputs)
        for number, (name, values) in enumerate(zip(graph.outputs, found, strict=True)):
            wanted = expected[number]
            fault = _difference(values, wanted, graph.tolerance)
            if fault and values.shape == wanted.shape:
                is_excused = _is_within_rounding(graph, inputs, number, values, wanted)
                fault = _difference(np.where(is_excused, wanted, values), wanted, graph.tolerance)
            if fault:
                raise DalsegnoError(f"the output {name} of {case} {fault}", remedy=_REMEDY)


def _expected(graph: OnnxGraph, inputs: Sequence[Tensor]) -> list[np.ndarray]:
    outputs = (graph.reference or graph.function)(*inputs)
    return [each.numpy() for each in ([outputs] if isinstance(outputs, Tensor) else outputs)]


def _is_within_rounding(
    graph: OnnxGraph, inputs: Sequence[Tensor], output: int, found: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """Where the model itself moves as far for a change of its input that no one could hear.

    Silence can be as near to every code, and a normalization blows its rounding errors up.
    """
    noise = [_NUDGE * torch.randn_like(x) if x.is_floating_point() else 0 for x in inputs]
    above, below = (
        _expected(graph, [x + sign * each for x, each in zip(inputs, noise, strict=True)])[output]
        for sign in (1, -1)
    )
    if wanted.dtype.kind != "f":
        return above != below
    within_example = tuple(range(1, wanted.ndim))
    return np.abs(found - wanted) <= np.abs(above - wanted).max(within_example, keepdims=True)


def _difference(found: np.ndarray, expected: np.ndarray, tolerance: float) -> str | None:
    if found.shape != expected.shape:
        return f"has shape {found.shape}, where the model gives {expected.shape}"
    if expected.dtype.kind != "f":
        flips = np.mean(found != expected)
        return f"differs from the model's in {flips:.0%} of values" if flips > _MOST_FLIPS else None
    error, largest = np.abs(found - expected).max(), np.abs(expected).max()
    if error <= tolerance * largest:  # false for NaN too
        return None
    return f"is off by {error:.3g}, among values of up to {largest:.3g}"


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own internals, and of packages that it does not need."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [each.level for each in loggers]
    try:
        for each in loggers:
            each.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for each, level in zip(loggers, levels, strict=True):
            each.setLevel(level)
