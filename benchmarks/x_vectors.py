"""Clustering alone, on the x-vectors of the AMI meeting ES2005a that VBx's authors published.

    python -m benchmarks.x_vectors FOLDER

FOLDER holds ES2005a_xvectors.npz and ES2005a.reference.rttm. The DER has a collar of 0.25 s and
skips overlap, as theirs does.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dalsegno.families.diarization.config.thresholds import Thresholds
from dalsegno.families.diarization.models.clustering.agglomerative import SpeakerCount
from dalsegno.families.diarization.models.clustering.counting import Voices
from dalsegno.families.diarization.models.clustering.plda import Plda
from dalsegno.media.problems import Problems
from dalsegno.media.turns.annotations import Turn, read_rttm
from dalsegno.media.turns.der import count_errors


def scores(folder: Path, count: SpeakerCount) -> Iterator[tuple[str, int, float]]:
    """What was clustered, the speakers that were found, and the DER."""
    stored = np.load(folder / "ES2005a_xvectors.npz")
    reference = read_rttm(folder / "ES2005a.reference.rttm", Problems())["ES2005a"].turns
    starts, ends = stored["times"].T
    middles = (starts[1:] + ends[:-1]) / 2  # the windows overlap
    starts, ends = np.maximum(starts, [0, *middles]), np.minimum(ends, [*middles, np.inf])
    width = stored["lda"].shape[1]
    # Their PLDA takes unit vectors, and ours those of length sqrt(width).
    plda = Plda.of(
        centre=np.zeros(width),
        projection=np.eye(width),
        projected_centre=np.zeros(width),
        mean=stored["plda_mean"] * np.sqrt(width),
        rotation=stored["plda_transform"].T / np.sqrt(width),
        between=stored["plda_psi"],
    )
    for name, key, model in (("no PLDA", "raw", None), ("their PLDA", "lda", plda)):
        labels = Voices(stored[key], ends - starts).cluster(Thresholds(), count, model)
        found = [Turn(a, b, str(label)) for a, b, label in zip(starts, ends, labels, strict=True)]
        errors = count_errors(reference, found, collar=0.25, skip_overlap=True)
        yield name, labels.max() + 1, errors.der


if __name__ == "__main__":
    for name, speakers, der in scores(Path(sys.argv[1]), SpeakerCount()):
        print(f"{name}: {speakers} speakers, DER {der:.2%}")
