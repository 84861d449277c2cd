"""The speech encoders of transformers as teachers."""

from collections.abc import Sequence

from torch import Tensor, nn

from dalsegno.errors import InputError
from dalsegno.pretrained import networks
from dalsegno.pretrained.library import reading
from dalsegno.pretrained.networks import HuggingFaceConfig
from dalsegno.pretrained.speech import KINDS, base, encoder_settings
from dalsegno.pretrained.speech.whisper import Whisper
from dalsegno.pretrained.teachers.base import Layout, SpeechStates, Teacher, lengths_or_full

_REMEDY = (
    "Name a wav2vec 2.0, HuBERT, WavLM, Parakeet or Whisper model on Hugging Face, a folder that "
    "holds one, or a speech run."
)
# Then the network has no weights for masks, which the recipe owns.
_UNMASKED = {"mask_time_prob": 0.0, "mask_feature_prob": 0.0}


class PublicTeacher(Teacher):
    """`teacher_weights` gives its weights. Padding never changes a clip's states.

    >>> teacher = PublicTeacher(describe_teacher("facebook/wav2vec2-base-960h", last_state=1))
    >>> teacher(torch.randn(1, 16_000)).states[-1].shape
    torch.Size([1, 49, 768])
    """

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        encoder, layers = KINDS[layout["kind"]].encoder, max(layout["last_state"], 1)
        architecture = base.architecture_class(encoder)
        settings = {**layout["config"], **_UNMASKED, architecture.depth_key: layers}
        self.encoder = networks.build_network(
            HuggingFaceConfig(architecture=encoder, settings=settings)
        )
        preprocessing = {"do_normalize": layout.get("standardizes"), **layout.get("front_end", {})}
        self.architecture = architecture(self.encoder, preprocessing)
        self.front_end = self.architecture.front_end
        if layers < layout["layers"]:
            self.architecture.drop_closing_norm()
        self.state_widths = self.architecture.state_widths[: layout["last_state"] + 1]
        self.sample_rate = layout.get("sample_rate", self.sample_rate)
        self.hop, self.window = self.architecture.framing
        self.head = None
        if layout["logits"]:
            self.classes = layout.get("classes") or self.encoder.config.vocab_size
            self.head = nn.Linear(self.state_widths[-1], self.classes)

    def forward(self, waveforms: Tensor, lengths: Tensor | None = None) -> SpeechStates:
        counts = None if lengths is None else lengths.tolist()
        encoded = self.architecture.run(waveforms, counts, None, base.PassOptions())
        states = [*encoded.states[:-1], encoded.output][: len(self.state_widths)]
        if lengths is not None:  # rows may all be shorter than the batch
            missing = self.architecture.framing.frames(waveforms.shape[1]) - states[0].shape[1]
            states = [nn.functional.pad(state, (0, 0, 0, missing)) for state in states]
        frames = (lengths_or_full(waveforms, lengths) - self.window).clamp(min=0) // self.hop + 1
        return SpeechStates(states, frames, None if self.head is None else self.head(states[-1]))

    def blocks(self) -> Sequence[nn.Module]:
        return self.architecture.layers()


class WhisperTeacher(PublicTeacher):
    """It has a frame for every whole hop, and can be given a spectrogram that was altered.

    >>> teacher = WhisperTeacher(describe_teacher("openai/whisper-tiny", last_state=1))
    >>> teacher(torch.randn(1, 16_000)).states[-1].shape
    torch.Size([1, 50, 384])
    """

    architecture: Whisper

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self.window = Teacher.window

    def forward(self, waveforms: Tensor, lengths: Tensor | None = None) -> SpeechStates:
        frames = waveforms.shape[1] // self.hop
        states = [state[:, :frames] for state in super().forward(waveforms, lengths).states]
        return SpeechStates(states, lengths_or_full(waveforms, lengths) // self.hop)

    def log_mel(self, waveforms: Tensor) -> Tensor:
        """At most 30 s -> (batch, 3000, bands)."""
        return self.front_end(waveforms)

    def encode(self, log_mel: Tensor) -> list[Tensor]:
        """The states of all 1500 frames."""
        return self.architecture.transform(log_mel, base.PassOptions())[: len(self.state_widths)]


def describe(name: str) -> Layout:
    folder, settings = networks.locate(name, _REMEDY)
    kind = encoder_settings(settings).get("model_type")
    if kind not in KINDS:
        raise InputError(f"{name} is a {settings['model_type']} model", remedy=_REMEDY)
    config = base.describe_encoder(folder, settings, name)
    with reading(name, _REMEDY):
        depth_key = base.architecture_class(config.architecture).depth_key
        return {
            "kind": kind,
            "config": config.settings,
            "layers": getattr(networks.network_settings(config), depth_key),
            "front_end": config.preprocessing,
            "standardizes": config.preprocessing.get("do_normalize", True),
            "has_ctc_head": KINDS[kind].ctc in (settings.get("architectures") or ()),
            "classes": settings.get("vocab_size"),
        }


def read_weights(name: str, layout: Layout) -> dict[str, Tensor]:
    """What the files hold, under a teacher's names: `encoder.*` and `head.*`."""
    folder, settings = networks.locate(name, _REMEDY, weights=True)
    inside = KINDS[layout["kind"]].ctc if layout["logits"] else None
    config, encoder, whole = base.read_encoder(folder, settings, name, inside=inside)
    head = base.read_ctc_head(whole, config).state_dict(prefix="head.") if inside else {}
    return {**encoder.state_dict(prefix="encoder."), **head}
