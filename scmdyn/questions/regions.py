"""Whether a path is in a region, at its frames and between them."""

import numpy as np
import xarray as xr

from scmdyn._arrays import Array

# A flight is straight if the velocity at each end leads to the other end, to this share of the way.
_STRAIGHT = 0.25


def visits(
    path: xr.DataArray,
    velocity: xr.DataArray | None,
    bounds: dict[int, tuple[float, float]],
    ball: tuple[Array, float] | None,
) -> xr.DataArray:
    """For each frame, whether the path is in the region then, or flew through it since the last.

    The region lies within the `bounds` on each of those axes, and in the `ball` (centre, radius).
    """
    path = path.transpose(..., "time", "axis")
    here = path.values
    back = np.zeros_like(here)  # the chord to the frame before, where the flight was straight
    if velocity is not None:
        chord = np.diff(here, axis=-2)
        rate, lapse = velocity.transpose(*path.dims).values, np.diff(path["time"].values)[:, None]
        misses = [_length(chord - end * lapse) for end in (rate[..., :-1, :], rate[..., 1:, :])]
        straight = np.maximum(*misses) <= _STRAIGHT * _length(chord)
        back[..., 1:, :] = np.where(straight[..., None], -chord, 0.0)

    # Each condition holds on an interval of shares of the chord (Liang and Barsky 1984).
    intervals = [_within(here[..., axis], back[..., axis], *pair) for axis, pair in bounds.items()]
    if ball is not None:
        intervals.append(_within_ball(here - ball[0], back, ball[1]))
    first, last = np.stack(intervals, axis=1)
    inside = first.max(axis=0, initial=0.0) <= last.min(axis=0, initial=1.0)
    return path.isel(axis=0, drop=True).copy(data=inside & np.isfinite(here[..., 0]))


def _within(start: Array, step: Array, low: Array | float, high: Array | float) -> Array:
    """The least and the greatest s for which low <= start + s step <= high."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ends = np.sort([(low - start) / step, (high - start) / step], axis=0)
    always = np.where((low <= start) & (start <= high), np.inf, -np.inf)
    return np.where(step == 0, [-always, always], ends)


def _within_ball(start: Array, step: Array, radius: float) -> Array:
    """The same for |start + s step| <= radius. It is NaN for a line that misses the ball."""
    length = _length(step)
    with np.errstate(divide="ignore", invalid="ignore"):
        along = np.where(length == 0, 0.0, (start * step).sum(axis=-1) / length)
        half_chord = np.sqrt(radius**2 - (start**2).sum(axis=-1) + along**2)
    return _within(along, length, -half_chord, half_chord)


def _length(vectors: Array) -> Array:
    return np.linalg.norm(vectors, axis=-1)
