"""A teacher's forward pass over one clip."""

import torch
from torch import Tensor, nn

from dalsegno.errors import InputError
from dalsegno.pretrained.teachers import SpeechStates, Teacher, WhisperTeacher

_FILL_NOISE = 0.1


def run_teacher(teacher: Teacher, waveform: Tensor) -> SpeechStates:
    """(1, samples), padded so that every hop begun, however short the clip, gets a frame."""
    padding = -waveform.shape[1] % teacher.hop
    if not isinstance(teacher, WhisperTeacher):  # its frames are centred
        padding += max(teacher.window - teacher.hop, 0)
    return teacher(nn.functional.pad(waveform, (0, padding)))


def stretched_states(teacher: Teacher, waveform: Tensor, height: int) -> list[Tensor]:
    """Whisper's states with the mel axis resized, as if by another vocal tract."""
    whisper = require_whisper(teacher)
    return whisper.encode(stretch_mel(whisper.log_mel(waveform), height))


def require_whisper(teacher: Teacher) -> WhisperTeacher:
    if not isinstance(teacher, WhisperTeacher):
        raise InputError(
            "augment.mel_stretch works only with a Whisper teacher",
            remedy="Pass augment.mel_stretch=0.",
        )
    return teacher


def stretch_mel(log_mel: Tensor, height: int) -> Tensor:
    """Resize (batch, frames, bands) to `height` bands, then cut it or fill it up to `bands`."""
    bands = log_mel.shape[-1]
    resized = nn.functional.interpolate(log_mel, height, mode="linear")[..., :bands]
    top = resized[..., -1:].expand(-1, -1, bands - resized.shape[-1])
    return torch.cat([resized, top + _FILL_NOISE * torch.randn_like(top)], dim=-1)
