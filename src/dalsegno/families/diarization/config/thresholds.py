"""A pipeline's settings, which `tune` fits and `thresholds.*` overrides."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from dalsegno.config import Section
from dalsegno.families.diarization.config.recipes import ChunkSeconds

Linkage = Literal["centroid", "average"]


class Thresholds(Section):
    window_seconds: ChunkSeconds | None = None
    """The sliding window's length. By default the chunk that the segmenter was trained on."""
    window_hops: int = Field(default=4, ge=1, le=50)
    """The steps in which the window moves on by its own length."""
    segmentation: float = Field(default=0.5, gt=0, lt=1)
    """The score above which a speaker is active. A powerset needs none."""
    embed: Literal["windows", "pieces"] = "pieces"
    """What gets a vector: each speaker in each window, or each few seconds of one voice, once."""
    method: Literal["agglomerative", "vbx"] = "vbx"
    """How vectors are clustered. VBx starts from agglomerative clusters."""
    linkage: Linkage = "average"
    """Whether clusters are as far apart as their centroids, or as their members on average."""
    clustering: float = Field(default=1.0, ge=0, le=2)
    """The distance between unit vectors up to which clusters merge."""
    min_cluster_size: PositiveInt = 12
    """agglomerative: clusters of fewer embeddings join the nearest larger one."""
    fa: PositiveFloat = 0.25
    """vbx: how much a second of speech counts. More finds more speakers."""
    fb: PositiveFloat = 0.5
    """vbx: the cost of each speaker. More finds fewer."""
    loop: float = Field(default=0.9, ge=0, lt=1)
    """vbx: the probability that a speaker is kept for another second."""
    by_duration: bool = True
    """vbx: if false, `fa` and `loop` are for each vector and not each second, as in pyannote."""
    same_speaker: NonNegativeFloat | None = 0.57
    """vbx: clusters whose cosine, corrected for noise, reaches this are joined. null: plain VBx."""
    min_speaker_seconds: NonNegativeFloat = 2.2
    """vbx, with `same_speaker`: a speaker must once say this much within 15 s of speech."""
    min_speaker_share: float = Field(default=0.02, ge=0, le=1)
    """vbx, with `same_speaker`: a speaker must have this share of the speech, or else 15 s."""
    known_speaker: float = Field(default=0.55, ge=-1, le=1)
    """The cosine with a known voice from which a speaker gets its name."""
    one_to_one: bool = False
    """windows: keep speakers that a window tells apart in different clusters."""
    min_gap_seconds: NonNegativeFloat = 0.0
    """A speaker's shorter pauses are filled."""

    def changed(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)
