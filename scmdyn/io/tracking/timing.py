"""When each frame of a clip was filmed."""

import numpy as np
from scipy.ndimage import median_filter

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.footage.clips import Clip
from scmdyn.io.arrays import elapsed
from scmdyn.model.clock import were_inserted

_ROUNDING = 1.1e-3  # seconds: some containers round their times to milliseconds
_NEIGHBOURS = 9  # steps, whose median is the usual one there
_WHOLE = 0.15  # of a step: how near to a multiple a gap of dropped frames is
_STILL = 0.15  # of the step before and the step after, for a frame that is a repeat
_MOVING = 0.5  # pixels in a step, from which a body is plainly not at rest


def frame_times(clip: Clip, fps: float | None) -> Array:
    """From the first frame. `fps` replaces the file's rate, but dropped frames still count."""
    stamps = np.array(clip.stamps)
    steps, frames = np.diff(stamps), np.arange(len(stamps))
    stamped = len(steps) > 0 and bool((steps > 0).all())
    if fps is not None and stamped:
        ratios = steps / median_filter(steps, _NEIGHBOURS, mode="mirror")
        counts = np.where(np.abs(ratios - np.rint(ratios)) < _WHOLE, np.rint(ratios), 1)
        return np.append(0, np.cumsum(counts.clip(1))) / fps
    even = frames / (fps or clip.rate)
    if stamped and not np.allclose(stamps - stamps[0], even, atol=_ROUNDING, rtol=0):
        return elapsed(stamps, stamps[0])
    if not np.isfinite(even).all():
        raise InputError(f"{clip.path} does not say when its frames were filmed. Pass fps=.")
    return even


def repeats_among(suspects: Array, pixels: Array) -> Array:
    """Of the frames that look like the one before, those in which moving bodies stand still.

    A body that bounces between two frames may be at one place in both. So frames at which the
    bodies turn back count only in a clip that has other repeats.
    """
    repeated, fresh = np.zeros(len(suspects), bool), np.flatnonzero(~suspects)
    steps, is_proven = np.diff(pixels[fresh], axis=0), False
    for frame in np.flatnonzero(suspects):
        shown = np.searchsorted(fresh, frame) - 1
        around = steps[max(shown - 1, 0) : shown + 1]  # [step, body, axis]
        usual = np.linalg.norm(around, axis=-1).min(axis=0, initial=np.inf)
        own = np.linalg.norm(pixels[frame] - pixels[fresh[shown]], axis=-1)
        moving = (usual > _MOVING) & np.isfinite(own + usual)
        if moving.any() and (own < _STILL * usual)[moving].all():
            repeated[frame] = True
            is_proven |= (np.sum(around[0] * around[-1], axis=-1) > 0)[moving].any()
    return repeated & is_proven


def mended(time: Array, scores: Array, repeated: Array, fps: float | None) -> Array:
    """The times of filming, if the repeats were put in to raise the frame rate.

    `scores[time, body, axis]` are the positions in sds of their errors.
    """
    if not repeated.any() or not were_inserted(time, scores, repeated):
        return time
    fresh = np.flatnonzero(~repeated)
    counts = np.arange(len(fresh))
    step = 1 / fps if fps else np.polyfit(counts, time[fresh], 1)[0]
    # Repeats at the very end come before the frame that would have been next.
    return step * np.interp(np.arange(len(time)), [*fresh, len(time)], [*counts, len(fresh)])
