"""Pictures of features and their predictions, for a run's samples."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from torch import Tensor

from dalsegno.media.samples import Picture, heat_map

_UTTERANCES_SHOWN = 2
_MOST_FRAMES_SHOWN = 500
_DEVIATIONS_SHOWN = 2.5


def feature_pictures(panels: Mapping[str, Tensor], lengths: Sequence[int]) -> Iterator[Picture]:
    """Pictures of (batch, frames, features) tensors, all on the colour scale of the first."""
    for number, length in enumerate(lengths[:_UTTERANCES_SHOWN]):
        shown = {
            name: panel[number, : min(length, _MOST_FRAMES_SHOWN)].float().cpu().numpy().T
            for name, panel in panels.items()
        }
        first = next(iter(shown.values()))
        centre, reach = float(first.mean()), _DEVIATIONS_SHOWN * float(first.std()) or 1.0
        for name, values in shown.items():
            pixels = heat_map(np.nan_to_num(values), centre - reach, centre + reach)
            yield Picture(f"utterance {number + 1}: {name}", pixels.repeat(2, 0).repeat(2, 1))
