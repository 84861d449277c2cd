"""The keys of the codecs that give audio back: DAC, FAcodec and the public ones."""

import math
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from dalsegno.augmentation import AugmentConfig
from dalsegno.config.duration import Duration
from dalsegno.config.networks import TeacherName
from dalsegno.config.retain import RetainConfig
from dalsegno.config.schema import RunConfig
from dalsegno.config.section import FREE, BelowOne, Section, Share
from dalsegno.families.codec.config.common import ClipDataConfig, CodebookConfig

Window = Annotated[int, Field(ge=32, multiple_of=32)]
StageCount = Annotated[int, Field(ge=1, le=64)]


class WaveformModelConfig(CodebookConfig):
    sample_rate: int = Field(default=24_000, ge=8_000, le=192_000)
    """The rate at which the codec works. Audio is resampled to it."""
    strides: list[PositiveInt] = Field(default=[2, 4, 5, 8], min_length=1)
    """The encoder's downsampling factors. Their product is the samples in one frame."""
    width: PositiveInt = 1024
    """The width of the frames that are quantized."""
    backbone: Literal["waveform", "spectral"] = "waveform"
    """Convolutions over samples, as published, or far cheaper ConvNeXt blocks over spectra."""
    encoder_width: PositiveInt = 64
    """waveform: the channels of the encoder's first layer. Each stride doubles them."""
    decoder_width: PositiveInt = 1536
    """waveform: the channels of the decoder's first layer. Each stride halves them."""
    lstm_layers: NonNegativeInt = 0
    """waveform: recurrent layers on each side of the quantizer."""
    layers: PositiveInt = 4
    """spectral: the blocks in the encoder, and in the decoder."""
    inner_width: PositiveInt = 512
    """spectral: the width inside a block."""

    @property
    def hop(self) -> int:
        return math.prod(self.strides)

    @model_validator(mode="after")
    def _check_decoder(self) -> Self:
        if self.backbone == "waveform" and self.decoder_width < 2 ** len(self.strides):
            raise ValueError("decoder_width is too small to be halved at every stride")
        if self.hop > self.sample_rate:
            raise ValueError("the strides make a frame longer than a second")
        return self


class DacModelConfig(WaveformModelConfig):
    stages: StageCount = 32
    """The codebooks of the residual quantizer."""


class FaCodecModelConfig(WaveformModelConfig):
    prosody_stages: StageCount = 1
    """The codebooks for pitch and energy."""
    content_stages: StageCount = 2
    """The codebooks for what is said."""
    residual_stages: StageCount = 3
    """The codebooks for what the others leave out."""
    mel_fft_size: Window = 2048
    """The FFT size of the 80-band mel spectrogram that prosody and timbre are taken from."""
    mel_window: PositiveInt = 1200
    """The samples in that spectrogram's window."""
    prosody_width: PositiveInt = 256
    """The width of the prosody encoder."""
    prosody_layers: PositiveInt = 8
    """The WaveNet layers of the prosody encoder."""
    prosody_dropout: BelowOne = 0.2
    """Dropout in the prosody encoder."""
    timbre_width: int = Field(default=512, ge=2, multiple_of=2)
    """The width of the timbre encoder, which has two attention heads."""
    timbre_dropout: BelowOne = 0.1
    """Dropout in the timbre encoder."""

    @model_validator(mode="after")
    def _check_mel(self) -> Self:
        if self.mel_window > self.mel_fft_size:
            raise ValueError("mel_window must not exceed mel_fft_size")
        return self


class DiscriminatorConfig(Section):
    start: Duration = 0
    """When the discriminators begin to learn."""
    warmup: Duration = 0
    """How long they learn from then on, before the generator has to fool them."""
    periods: list[PositiveInt] = [2, 3, 5, 7, 11]
    """One discriminator looks at the waveform folded by each of these."""
    period_width: PositiveInt = 32
    """The channels of their first layer. Later layers have 4, 16 and 32 times as many."""
    windows: list[Window] = [2048, 1024, 512]
    """One discriminator looks at the spectrum with each of these windows."""
    band_width: PositiveInt = 32
    """Their channels in each frequency band."""

    @model_validator(mode="after")
    def _check_any(self) -> Self:
        if not self.periods and not self.windows:
            raise ValueError("give periods or windows; to do without, set start to 100%")
        return self


class AudioTaskConfig(Section):
    mel_weight: NonNegativeFloat = 15.0
    """The weight of the log-mel distance."""
    mel_windows: list[Window] = Field(default=[32, 64, 128, 256, 512, 1024, 2048], min_length=1)
    """The windows over which that distance is summed."""
    spectrum_weight: NonNegativeFloat = 0.0
    """The weight of the compressed complex spectrum's error, which teaches phase without a GAN."""
    magnitude_weight: NonNegativeFloat = 0.0
    """The weight of each bin's log10 magnitude error, against whistles within wide mel bands."""
    adversarial_weight: NonNegativeFloat = 1.0
    """The weight of fooling the discriminators."""
    feature_weight: NonNegativeFloat = 1.0
    """The weight of matching the discriminators' hidden maps."""
    commitment_weight: NonNegativeFloat = 0.25
    """The weight that pulls the encoder towards its codes."""
    quantizer_dropout: Share = 0.5
    """The share of examples that keep only some stages, which trains the lower bitrates."""


class WaveformTaskConfig(AudioTaskConfig):
    codebook_weight: NonNegativeFloat = 1.0
    """The weight that pulls the codes towards the encoder."""


class PublicTaskConfig(AudioTaskConfig):
    stages: PositiveInt | None = None
    """Tune for this many codebooks, and score with them. The model keeps all of its own."""


class FaCodecTaskConfig(WaveformTaskConfig):
    residual_share: Share = 0.25
    """The share of examples that are decoded with their residual codes."""
    timbre_seconds: PositiveFloat | None = None
    """The length of the random piece that timbre is taken from. By default the whole clip."""
    pitch_weight: NonNegativeFloat = 1.0
    """The weight of predicting pitch."""
    energy_weight: NonNegativeFloat = 1.0
    """The weight of predicting energy."""
    phone_weight: NonNegativeFloat = 5.0
    """The weight of predicting the teacher's phones."""
    speaker_weight: NonNegativeFloat = 5.0
    """The weight of predicting the speaker."""
    reversal: NonNegativeFloat = 1.0
    """The scale of the reversed gradients, which remove each attribute from the other codes."""
    reverse_pitch_in_content: bool = False
    """Remove pitch and energy from the content codes too, not only from the residual."""
    reverse_phones_in_prosody: bool = False
    """Remove phones from the prosody codes too, not only from the residual."""
    predictor_layers: NonNegativeInt = 3
    """The residual units in each predictor."""
    phone_classes: PositiveInt = 1
    """The least number of outputs of a phone predictor. It grows to fit the teacher."""
    speaker_classes: PositiveInt = 1
    """The least number of outputs of a speaker predictor. It grows to fit the data."""


class PhoneTeacherConfig(Section):
    name: Annotated[TeacherName, FREE]
    """A CTC recogniser on Hugging Face or in a folder, or `untrained`."""
    labelled_share: Share = 1.0
    """The share of clips that it labels. The others train without the phone loss."""


class CropDataConfig(ClipDataConfig):
    crop_seconds: PositiveFloat = Field(default=1.0, le=600)
    """The length of the random piece that an example takes from its clip."""
    in_memory: bool = False
    """Keep decoded audio: 230 MB an hour at 16 kHz, in each worker."""

    def crop_frames(self, rate: int, hop: int) -> int:
        return max(round(self.crop_seconds * rate / hop), 1)


class WaveformEvaluateConfig(Section):
    bitrate: Annotated[PositiveFloat | None, FREE] = None
    """Evaluate with at most this many bits a second. By default with all stages."""
    recognizer: Annotated[str | None, FREE] = None
    """A speech recogniser, whose `wer` on the decoded audio is given too."""
    embedding: Annotated[str | None, FREE] = None
    """A speaker embedding, for the `speaker_similarity` of the decoded audio to the original."""


class AudioRunConfig(RunConfig):
    data: CropDataConfig = CropDataConfig()
    task: AudioTaskConfig = AudioTaskConfig()
    augment: AugmentConfig = AugmentConfig()
    discriminator: DiscriminatorConfig = DiscriminatorConfig()
    evaluate: WaveformEvaluateConfig = WaveformEvaluateConfig()
    retain: RetainConfig = RetainConfig()


class PublicConfig(AudioRunConfig):
    task: PublicTaskConfig = PublicTaskConfig()


class WaveformRunConfig(AudioRunConfig):
    model: WaveformModelConfig = WaveformModelConfig()
    task: WaveformTaskConfig = WaveformTaskConfig()

    @property
    def crop_frames(self) -> int:
        return self.data.crop_frames(self.model.sample_rate, self.model.hop)


class DacConfig(WaveformRunConfig):
    model: DacModelConfig = DacModelConfig()


class FaCodecConfig(WaveformRunConfig):
    model: FaCodecModelConfig = FaCodecModelConfig()
    task: FaCodecTaskConfig = FaCodecTaskConfig()
    teacher: PhoneTeacherConfig

    @model_validator(mode="after")
    def _check_transforms(self) -> Self:
        if moving := sorted(self.augment.names() & {"mix", "reverse", "shift", "splice_out"}):
            raise ValueError(
                f"FAcodec's phones are labelled on the original clip, and would not fit it after "
                f"{' or '.join(moving)}; take that out of augment.transforms"
            )
        return self
