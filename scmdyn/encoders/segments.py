"""Rough states from the tracks alone: lines and parabolas between change points.

The change points are found by optimal partitioning (Jackson et al. 2005). No equation is used, so
this serves any system.
"""

from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn._compiling import cached

# What the sum of squares must fall by, for a break or for a bend. Noise alone seldom gives that,
# even at the best of a hundred places.
_BREAK, _BEND = 12.0, 5.0
_RIDGE = 1e-9  # keeps a segment of one or two frames solvable, with a huge sd


class Segments(NamedTuple):
    """Arrays over `[..., time]`."""

    value: Array
    rate: Array
    value_sd: Array
    rate_sd: Array


def segments(time: Array, tracks: Array, noise: Array, longest: int) -> Segments:
    """Of `tracks[..., time]`, each with its `noise[...]`, in pieces of at most `longest` frames.

    A gap is NaN.
    """
    unit, scale = float(np.median(np.diff(time))) * longest, noise[..., None]
    whitened = np.ascontiguousarray(tracks / scale).reshape(-1, len(time))
    found = np.zeros((4, *whitened.shape))
    _partition((time - time[0]) / unit, whitened, longest, found)
    value, rate, *variances = found.reshape(4, *tracks.shape)
    value_sd, rate_sd = np.sqrt(np.abs(variances))
    return Segments(value * scale, rate * scale / unit, value_sd * scale, rate_sd * scale / unit)


@cached(nogil=True, error_model="numpy")
def _partition(time: Array, tracks: Array, longest: int, found: Array) -> None:
    """Fills `found[:, series, time]` with the value, the rate and their variances.

    A segment is fitted in polynomials that are orthogonal over its frames: 1, the lag less its
    mean, and the squared lag less its own line. The lag is counted from the segment's last frame.
    """
    count, frames = tracks.shape
    best, firsts, fits = np.zeros(frames + 1), np.zeros(frames, np.int64), np.zeros((frames, 9))
    for series in range(count):
        for last in range(frames):
            best[last + 1] = np.inf
            m0 = m1 = m2 = m3 = m4 = 0.0  # the sums of the lag's powers
            y0 = y1 = y2 = squares = origin = 0.0  # and of those times the height
            for first in range(last, max(last - longest, -1), -1):
                if not np.isnan(tracks[series, first]):
                    origin = origin if m0 else tracks[series, first]
                    lag, y = time[first] - time[last], tracks[series, first] - origin
                    m0, m1, m2, m3, m4 = m0 + 1, m1 + lag, m2 + lag**2, m3 + lag**3, m4 + lag**4
                    y0, y1, y2, squares = y0 + y, y1 + y * lag, y2 + y * lag**2, squares + y**2
                size = m0 + _RIDGE**3
                middle, level = m1 / size, m2 / size
                spread = m2 - middle * m1 + _RIDGE
                slope = (m3 - middle * m2) / spread
                curve = m4 - level * m2 - slope**2 * spread + _RIDGE
                along = y1 - middle * y0
                across = y2 - level * y0 - slope * along
                total = best[first] + _BREAK + squares - y0**2 / size - along**2 / spread
                if m0 > 3 and across**2 / curve > _BEND:
                    total += _BEND - across**2 / curve
                else:
                    curve = np.inf
                if total < best[last + 1]:
                    best[last + 1], firsts[last] = total, first
                    terms = origin + y0 / size, along / spread, across / curve
                    for i, number in enumerate((*terms, size, middle, spread, level, slope, curve)):
                        fits[last, i] = number
        last = frames - 1
        while last >= 0:
            mean, pace, bend, size, middle, spread, level, slope, curve = fits[last]
            for frame in range(firsts[last], last + 1):
                lag = time[frame] - time[last]
                line = lag - middle
                bow, bow_rate = lag**2 - level - slope * line, 2 * lag - slope
                found[0, series, frame] = mean + pace * line + bend * bow
                found[1, series, frame] = pace + bend * bow_rate
                found[2, series, frame] = 1 / size + line**2 / spread + bow**2 / curve
                found[3, series, frame] = 1 / spread + bow_rate**2 / curve
            last = firsts[last] - 1
