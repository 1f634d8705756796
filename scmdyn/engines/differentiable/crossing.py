"""Finds where in a step a gap first closes, from the values and slopes at the step's ends."""

import numpy as np

from scmdyn._arrays import Array
from scmdyn._compiling import cached


@cached(error_model="numpy")
def first_crossings(ends: Array, watched: Array) -> tuple[Array, Array]:
    """For each draw, the share of the step at which a contact closes, or inf, and that contact.

    `ends[draw, contact]` holds a measure of the gap and its slope, at the start and at the end.
    """
    shares, contacts = np.full(len(ends), np.inf), np.zeros(len(ends), np.int64)
    for draw in range(len(ends)):
        for contact in range(ends.shape[1]):
            if watched[draw, contact]:
                share = _crossing(ends[draw, contact])
                if share < shares[draw]:
                    shares[draw], contacts[draw] = share, contact
    return shares, contacts


@cached(error_model="numpy")
def _crossing(ends: Array) -> float:
    """The first point in [0, 1] where Hermite's cubic is falling and not above zero."""
    start, slope, end, last_slope = ends[0], ends[1], ends[2], ends[3]
    # The curve stays within the hull of its Bézier points.
    if min(start + slope / 3, end - last_slope / 3, start, end) > 0:
        return np.inf
    square = 3 * (end - start) - 2 * slope - last_slope
    cube = 2 * (start - end) + slope + last_slope
    first = second = 0.0
    spread = square**2 - 3 * cube * slope
    if spread > 0:
        stable = -(square + np.copysign(np.sqrt(spread), square))
        first, second = min(max(stable / (3 * cube), 0.0), 1.0), min(max(slope / stable, 0.0), 1.0)
    low, above = 0.0, start
    for high in (min(first, second), max(first, second), 1.0):
        below = start + high * (slope + high * (square + high * cube))
        if below < min(above, 0.0):
            for _ in range(60 if above > 0 else 0):
                middle = (low + high) / 2
                if start + middle * (slope + middle * (square + middle * cube)) > 0:
                    low = middle
                else:
                    high = middle
            return low
        low, above = high, below
    return np.inf
