"""The additive angular margin head (Deng et al., 2019)."""

import math

import torch
from torch import Tensor, nn


class ArcFace(nn.Module):
    def __init__(self, width: int, speakers: int, margin_degrees: float, scale: float) -> None:
        super().__init__()
        self.centres = nn.Parameter(nn.init.xavier_uniform_(torch.empty(speakers, width)))
        self.margin = math.radians(margin_degrees)
        self.scale = scale

    def forward(self, embeddings: Tensor, speakers: Tensor) -> tuple[Tensor, Tensor]:
        """Each example's loss, and whether its own speaker's centre is the nearest."""
        with torch.autocast(embeddings.device.type, enabled=False):
            normalize = nn.functional.normalize
            cosines = normalize(embeddings.float()) @ normalize(self.centres.float()).T
            is_own = speakers[:, None] == torch.arange(len(self.centres), device=speakers.device)
            own = (cosines * is_own).sum(-1)
            sine = (1 - own.square()).clamp(min=1e-12).sqrt()
            # Past 180 degrees the cosine would rise again.
            penalised = torch.where(
                own >= -math.cos(self.margin),
                own * math.cos(self.margin) - sine * math.sin(self.margin),
                own - self.margin * math.sin(self.margin),
            )
            logits = self.scale * torch.where(is_own, penalised[:, None], cosines)
            return logits.logsumexp(-1) - self.scale * penalised, cosines.argmax(-1) == speakers
