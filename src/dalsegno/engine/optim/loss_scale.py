"""The dynamic loss scale that keeps fp16 gradients from underflowing."""

from dalsegno.runs.progress import GroupProgress

_GROW_AFTER_UPDATES = 2000
_LARGEST_SCALE = 2.0**24


def lower_scale(progress: GroupProgress) -> bool:
    """React to an overflow. False means that the scale is at its floor and cannot be the cause."""
    if progress.loss_scale <= 1:
        return False
    progress.loss_scale /= 2
    progress.updates_at_this_scale = 0
    return True


def note_finite_update(progress: GroupProgress) -> None:
    progress.updates_at_this_scale += 1
    if progress.updates_at_this_scale >= _GROW_AFTER_UPDATES:
        progress.loss_scale = min(progress.loss_scale * 2, _LARGEST_SCALE)
        progress.updates_at_this_scale = 0
