"""pyannote.audio's checkpoints: PyanNet, SSeRiouSS, the x-vectors and its WeSpeaker ResNets."""

from typing import Any

from dalsegno.errors import InputError
from dalsegno.importing import pyannote_ssl
from dalsegno.importing.conversion import Conversion, Format, Request, build_recipe
from dalsegno.importing.kaldi import require_usual_filterbank
from dalsegno.importing.stated import Stated
from dalsegno.importing.weights import Made, Rules, Weights, under
from dalsegno.importing.wespeaker import EMBEDDING_FACTS, FINE_TUNING, convert_resnet

# Members of its `Problem`, which some versions of Python pickle by value and some by name.
_SIGMOID_PROBLEMS = (0, "BINARY_CLASSIFICATION", 2, "MULTI_LABEL_CLASSIFICATION")
_BINARY_PRESETS = {"speech": "diarization/vad", "overlap": "diarization/overlap"}
_TIME_DELAY_BLOCKS = 5

_SINCNET: Rules = {
    "waveform_norm": "wav_norm1d",
    "convolutions": "conv1d",
    "convolutions.0.low_hertz": "conv1d.0.filterbank.low_hz_",
    "convolutions.0.band_hertz": "conv1d.0.filterbank.band_hz_",
    "norms": "norm1d",
}
# Constants that ours computes, and what only the loss needs.
_UNUSED = [
    "sincnet.conv1d.0.filterbank.window_",
    "sincnet.conv1d.0.filterbank.n_",
    "mfcc",
    "loss_func",
    "powerset",
]


def _recognizes(content: Stated) -> bool:
    return "pyannote.audio" in content and "state_dict" in content


def _convert(content: Stated, request: Request) -> Conversion:
    convert = {
        "PyanNet": _segmenter,
        "SSeRiouSS": _segmenter,
        "XVectorMFCC": _xvector,
        "XVectorSincNet": _xvector,
        **{f"WeSpeakerResNet{depth}": _resnet for depth in (34, 152, 221, 293)},
    }
    architecture = content["pyannote.audio"]["architecture"].choice("class", list(convert))
    options = content["hyper_parameters"]
    options.require(sample_rate=16_000, num_channels=1)
    options["sincnet"].require(stride=10)
    conversion = convert[architecture](content, Weights.of(content["state_dict"]), request)
    step, epochs = (content.get(key, int, 0) for key in ("global_step", "epoch"))
    return conversion._replace(step=step, epochs=epochs)


def _resnet(content: Stated, weights: Weights, request: Request) -> Conversion:
    options = content["hyper_parameters"]
    options.require(num_mel_bins=80, window_type="hamming", fbank_centering_span=None)
    require_usual_filterbank(options)
    return convert_resnet(weights, "resnet.", request)


def _xvector(content: Stated, weights: Weights, request: Request) -> Conversion:
    mfcc = content["hyper_parameters"]["mfcc"]
    mfcc.require(n_mfcc=40, dct_type=2, norm="ortho", log_mels=False, melkwargs=None)
    embedding_width, pooled = weights.sizes("embedding.weight", 2)
    network = {
        "encoder": "sincnet" if "sincnet" in weights else "mfcc",
        "width": weights.sizes("tdnns.0.weight", 3)[0],
        "pooled_width": pooled // 2,
        "embedding_width": embedding_width,
    }
    config = request.configure("diarization/embedding", {"model": network, **FINE_TUNING})
    rules = {**under("encoder", "sincnet", _SINCNET), "embedding.1": "embedding"}
    for block in range(_TIME_DELAY_BLOCKS):
        rules[f"trunk.blocks.{block}.convolution"] = f"tdnns.{3 * block}"
        rules[f"trunk.blocks.{block}.norm"] = f"tdnns.{3 * block + 2}"
    model = build_recipe(config, dict(EMBEDDING_FACTS)).model
    weights.fill(model, rules, unused=_UNUSED)
    return Conversion(model, config, dict(EMBEDDING_FACTS))


def _segmenter(content: Stated, weights: Weights, request: Request) -> Conversion:
    options = content["hyper_parameters"]
    options["lstm"].require(bidirectional=True)
    preset, task, facts = _task(content["pyannote.audio"]["specifications"])
    layers = _lstm_layers(weights)
    network: dict[str, Any] = {
        "encoder": "sincnet",
        "width": weights.sizes(layers[0].format("weight_hh"), 2)[1],
        "layers": len(layers),
        "dropout": options["lstm"].get("dropout", float, 0.0),
        "linear_layers": weights.count("linear.*"),
    }
    if network["linear_layers"]:
        network["linear_width"] = weights.sizes("linear.0.weight", 2)[0]
    rules: dict[str, str | Made] = {"classifier": "classifier"}
    rules |= {f"linear.{2 * at}": f"linear.{at}" for at in range(network["linear_layers"])}
    for depth, layer in enumerate(layers):
        for kind in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"):
            for direction in ("", "_reverse"):
                rules[f"lstm.{depth}.lstm.{kind}_l0{direction}"] = layer.format(kind) + direction

    unused = _UNUSED
    if "wav2vec" in weights:
        encoder = pyannote_ssl.describe(options, weights)
        network |= {"encoder": "ssl", "ssl_layer": encoder.layer}
        facts |= {"ssl_layout": encoder.layout, "ssl_is_inherited": True}
        rules |= encoder.rules
        unused = [*unused, *encoder.unused]
        preset = f"{preset}-ssl" if preset == "diarization/segmentation" else preset
    else:
        rules |= under("encoder", "sincnet", _SINCNET)
    config = request.configure(preset, {"model": network, "task": task, **FINE_TUNING})
    model = build_recipe(config, facts).model
    weights.fill(model, rules, unused=unused)
    return Conversion(model, config, facts)


def _lstm_layers(weights: Weights) -> list[str]:
    """Each layer's name, with `{}` for the tensor's kind. It is one LSTM, or a list of them."""
    if count := weights.count("lstm.*"):
        return [f"lstm.{depth}.{{}}_l0" for depth in range(count)]
    count = max(weights.count("lstm.weight_hh_l*"), 1)
    return [f"lstm.{{}}_l{depth}" for depth in range(count)]


def _task(specifications: Stated) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """The preset, its `task` section and the facts."""
    classes = specifications.get("classes", list[str])
    task: dict[str, Any] = {"chunk_seconds": specifications.get("duration", float)}
    if specifications.get("permutation_invariant", bool, False):
        per_frame = specifications.get("powerset_max_classes", int, 0) or None
        task |= {"speakers_per_chunk": len(classes), "speakers_per_frame": per_frame}
        return "diarization/segmentation", task, {"speakers_per_chunk": len(classes)}
    if specifications.get("problem", object) not in _SIGMOID_PROBLEMS:
        raise InputError(
            "its task is not diarization, voice activity, overlap or multi-label detection",
            path=specifications.path,
            remedy="docs/importing.md lists what can be imported.",
        )
    if len(classes) == 1 and classes[0] in _BINARY_PRESETS:
        return _BINARY_PRESETS[classes[0]], task, {}
    return "diarization/multilabel", {**task, "classes": classes}, {"classes": classes}


FORMAT = Format(
    "pyannote", "a pyannote.audio segmentation or embedding checkpoint", _recognizes, _convert
)
