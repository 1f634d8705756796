"""Finds the frames that a video repeats, and the places where it drops some.

Both show in all moving bodies at once, which nothing in a graph could cause. Functions take
`position[time, body, axis]` in sd of its noise, with NaN for what was not seen.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import chndtr

from scmdyn._arrays import Array

_RARE = 1e-5  # the chance that a true frame lies as near to the one before as a repeat does
_LONGEST_HOLD = 3  # frames. What stands still for longer is at rest.
_COARSEST = np.sqrt(12)  # the step of a rounding whose error has an sd of one
_QUARTILE = 0.3186  # the lower quartile of the size of a standard normal
_SIDES = (3, 6)  # the frames to each side of a gap through which a parabola is drawn
_USUAL_SQUARES = 10.0  # the squared error of such a parabola that noise seldom exceeds
_MOST_DROPPED = 3  # frames in a row
#: The sds by which a jump of the clock differs from none, when it is plain and when it is possible.
PLAIN, POSSIBLE = 7.0, 2.5


class Jump(NamedTuple):
    """Before `frame` the clock skips this many `frames`, by a margin of `score` sds."""

    frame: int
    frames: int
    score: float


def repeated_frames(position: Array) -> Array:
    """Whether each frame shows the one before it again."""
    steps = np.diff(position, axis=0)
    known = np.isfinite(steps)
    steps = np.where(known, steps, 0.0)
    padded = np.pad(steps, [(_LONGEST_HOLD, _LONGEST_HOLD), (0, 0), (0, 0)])
    means = sliding_window_view(padded, _LONGEST_HOLD, axis=0).mean(axis=-1)
    before, after = means[: len(steps)], means[_LONGEST_HOLD + 1 :]
    moving = known & (before != 0) & (after != 0)
    count = moving.sum(axis=(1, 2))
    # Half of the step that the frames around it suggest, so that a body may slow or turn back.
    expected = np.sum(before * after * moving, axis=(1, 2)).clip(0) / 4
    # Rounded positions may be equal by chance. Rounding is part of the noise, so it is no coarser.
    rounding = np.abs(steps[steps != 0]).min(initial=_COARSEST)
    squares = np.maximum(np.square(steps).sum(axis=(1, 2)), count * rounding**2 / 4)
    variance = 2 * _share_of_noise(position) ** 2
    chance = chndtr(squares / variance, np.maximum(count, 1), np.minimum(expected / variance, 1e4))
    # Where bodies rest, their tracks can be far quieter than the noise, and every step is small.
    around = sliding_window_view(np.square(padded).sum(axis=(1, 2)), 2 * _LONGEST_HOLD + 1)
    return np.append(False, (count > 0) & (chance < _RARE) & (around.mean(axis=1) > count))


def _share_of_noise(position: Array) -> float:
    """Frequent repeats make tracks seem noisy. The smoothest triples of frames hold none."""
    bends = np.abs(np.diff(position, 2, axis=0)) / np.sqrt(6)
    bends = bends[bends > 0]
    return float(np.clip(np.quantile(bends, 0.25) / _QUARTILE, 0.1, 1.0)) if len(bends) else 1.0


def clock_jumps(time: Array, position: Array, least: float) -> list[Jump]:
    """The gaps at which all bodies leap along their paths by whole frames, the plainest first."""
    frames = np.flatnonzero(np.isfinite(position).any(axis=(1, 2)))
    found: list[Jump] = []
    for side in _SIDES:
        leaps, errors = _leaps(time, position, frames, side)
        whole = np.rint(leaps)
        # The log likelihood ratio of that many frames against none, as a number of sds.
        scores = np.sqrt(np.clip(leaps**2 - 4 * (leaps - whole) ** 2, 0, None)) / errors
        for gap in np.flatnonzero((scores > least) & (whole >= 1) & (whole <= _MOST_DROPPED)):
            found.append(Jump(int(frames[gap + side]), int(whole[gap]), float(scores[gap])))
    kept: list[Jump] = []
    for jump in sorted(found, key=lambda jump: -jump.score):
        if all(abs(jump.frame - other.frame) >= _SIDES[0] for other in kept):
            kept.append(jump)
    return kept


def were_inserted(time: Array, position: Array, repeated: Array) -> bool:
    """Whether the repeats delay the frames after them, as a change of frame rate makes them do."""
    kept = ~repeated
    if kept.sum() < 2 * _SIDES[0]:
        return False
    even = np.arange(kept.sum(), dtype=float)
    return _unevenness(even, position[kept]) < _unevenness(time[kept], position[kept])


def _unevenness(time: Array, position: Array) -> float:
    """The squared error of a parabola through each few frames. An impact counts for little."""
    times = sliding_window_view(time, 2 * _SIDES[0])
    since = (times - times[:, :1]) / np.ptp(times, axis=1, keepdims=True)
    basis = np.linalg.qr(np.stack([since**0, since, since**2], axis=-1)).Q
    windows = sliding_window_view(position.reshape(len(time), -1), times.shape[1], axis=0)
    windows = windows - windows[..., :1]
    squares = np.square(windows - windows @ basis @ basis.mT).sum(axis=-1)
    return float(np.nansum(np.log1p(squares / _USUAL_SQUARES)))


def _leaps(time: Array, position: Array, frames: Array, side: int) -> tuple[Array, Array]:
    """For each gap with `side` of `frames` on both sides: the leap in frames, and its sd.

    Each track is fitted by a parabola with a step at the gap. One that such a curve does not fit,
    as at an impact, counts for little.
    """
    if len(frames) < 2 * side:
        return np.zeros(0), np.ones(0)
    times = sliding_window_view((time[frames] - time[0]) / np.median(np.diff(time)), 2 * side)
    since = times - times[:, side - 1 : side + 1].mean(axis=1, keepdims=True)
    basis = np.stack([since**0, since, since**2, since > 0], axis=-1)
    solver = np.linalg.solve(basis.mT @ basis, basis.mT)
    step_variance = np.square(solver[:, -1]).sum(axis=-1)
    along, total = np.zeros(len(times)), np.full(len(times), 1e-12)
    for track in position[frames].swapaxes(0, 1):
        windows = sliding_window_view(track, 2 * side, axis=0).mT
        windows = windows - windows[:, :1]
        fitted = solver @ windows
        _, velocity, _, step = fitted.swapaxes(0, 1)
        misfit = np.square(windows - basis @ fitted).sum(axis=1).max(axis=1) / (2 * side - 4)
        weight = 1 / (step_variance * np.maximum(misfit, 1.0))
        along += np.nan_to_num(weight * np.sum(step * velocity, axis=1))
        total += np.nan_to_num(weight * np.sum(velocity**2, axis=1))
    return along / total, total**-0.5
