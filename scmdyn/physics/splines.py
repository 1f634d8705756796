"""A cubic spline in the plane, as short arcs. Points of the plane are complex numbers here."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline

from scmdyn._arguments import check_limit
from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn._plain import plain

_MOST_POINTS = 2_000
_TURN = 0.2  # radians in an arc, so that a point nearby has one nearest point on it
_SAMPLES = 9  # in each piece, to measure how it turns
_SAME = 1e-9  # of the curve's size: points that differ by rounding alone
_MEETS = 1e-3  # of the curve's size: branches that come this near touch
#: Newton's steps to the nearest point of an arc. Three reach rounding from the chord's estimate.
NEWTON_STEPS = 3


def checked_points(points: Any) -> Array:
    """A copy, without the points that repeat the one before, as where two pieces were joined."""
    try:
        found = np.array(plain(points), float)
    except (TypeError, ValueError):
        found = np.zeros(0)
    if found.ndim != 2 or found.shape[1] != 2 or not np.isfinite(found).all():
        raise InputError(
            "A Curve takes rows of two finite numbers, such as [(0, 1), (0.5, 0.2), (1, 0)]. From "
            "two lists, make them with np.column_stack([x, y])."
        )
    check_limit(len(found), _MOST_POINTS, "points in a Curve", "Give fewer: it is smooth between.")
    steps = np.linalg.norm(np.diff(found, axis=0), axis=1)
    found = found[np.append(True, steps > _SAME * steps.sum())[: len(found)]]
    if len(found) < 2:
        raise InputError("A Curve needs at least two points that differ. Give more.")
    found.flags.writeable = False
    return found


def dot(a: Any, b: Any) -> Any:
    return a.real * b.real + a.imag * b.imag


class Spline:
    """The natural cubic spline through some points, by chord length, or the periodic one.

    `arcs[arc, power]` are cubics over 0 to 1, counted from `home`. A last row has the end and its
    direction.
    """

    def __init__(self, points: Array) -> None:
        through = points @ np.array([1, 1j])
        self.home, through = through[0], through - through[0]
        along = np.append(0.0, np.abs(np.diff(through)).cumsum())
        self.closed = len(through) > 3 and bool(abs(through[-1]) <= _SAME * along[-1])
        if self.closed:
            through[-1] = 0.0
        xy = np.column_stack([through.real, through.imag])
        spline = CubicSpline(along, xy, bc_type="periodic" if self.closed else "natural")

        def derivative(order: int, at: Array) -> Array:
            return spline(at, order) @ np.array([1, 1j])

        samples = np.linspace(along[:-1], along[1:], _SAMPLES, axis=1)
        heading, bend = derivative(1, samples), derivative(2, samples)
        turns = np.abs(np.angle(heading[:, 1:] * heading[:, :-1].conj())).sum(axis=1)
        counts = 1 + (turns // _TURN).astype(int)
        pieces = zip(along[:-1], along[1:], counts, strict=True)
        starts = np.concatenate([np.linspace(a, b, n, endpoint=False) for a, b, n in pieces])
        knots = np.append(starts, along[-1])
        lengths = np.append(np.diff(knots), along[-1] - starts[-1])
        taylor = enumerate((1, 1, 2, 6))
        self.arcs = np.column_stack([derivative(k, knots) * lengths**k / n for k, n in taylor])
        speeds = np.maximum(np.abs(heading), _SAME)
        #: The highest curvature.
        self.curvature = float((np.abs(dot(1j * heading, bend)) / speeds**3).max())

    def outline(self) -> Array:
        """`[point, 2]`, close enough to draw."""
        shares = np.linspace(0, 1, 4, endpoint=False)
        points = np.append(self.arcs[:-1] @ shares ** np.arange(4)[:, None], self.arcs[-1, 0])
        return np.column_stack([(points + self.home).real, (points + self.home).imag])

    @cached_property
    def crosses(self) -> bool:
        """Whether it crosses or touches itself, after turning by more than half a turn."""
        starts, chords = self.arcs[:-1, 0], np.diff(self.arcs[:, 0])
        heading, near = np.unwrap(np.angle(chords)), _MEETS * np.abs(chords).sum()
        for i, (start, chord) in enumerate(zip(starts, chords, strict=True)):
            turned = np.abs(heading - heading[i])
            apart = turned > np.pi
            if self.closed:  # the other way round is short
                apart &= np.abs(np.abs(heading[-1] - heading[0]) - turned) > np.pi / 2
            first = (starts[apart] - start) / chord  # in the chord's own frame
            last = first + chords[apart] / chord
            ends = np.append(first, last)
            beside = np.abs(ends - np.clip(ends.real, 0, 1)) * abs(chord)
            over = first.imag * last.imag < 0
            at = (first.real * last.imag - last.real * first.imag)[over] / (last - first).imag[over]
            if (beside < near).any() or ((at >= 0) & (at <= 1)).any():
                return True
        return False

    def offsets(self, points: Array, radius: Array) -> Array:
        """Each of `points[draw]`, as the span from the nearest point of the curve.

        Where the curve crosses itself, it is the branch that a ball of that `radius` best fits.
        """
        points = points - self.home
        ahead = dot(points[:, None] - self.arcs[:, 0], self.arcs[:, 1]) >= 0
        if not self.closed:
            ahead[:, 0], ahead[:, -1] = True, False
        draws, arcs = np.nonzero(ahead[:, :-1] & ~ahead[:, 1:])
        spans = _off_arcs(points[draws], *self.arcs[arcs].T)
        misfits = np.abs(np.abs(spans) - radius[draws] * self.crosses)
        order = np.argsort(-misfits)  # so that the best of each draw is written last
        found = points - self.arcs[0, 0]  # stays for NaN, and for the centre of a circle
        found[draws[order]] = spans[order]
        return found


def _off_arcs(point: Array, c0: Array, c1: Array, c2: Array, c3: Array) -> Array:
    chord = c1 + c2 + c3
    share = np.clip(dot(point - c0, chord) / dot(chord, chord), 0, 1)
    for _ in range(NEWTON_STEPS):
        span = point - (c0 + share * (c1 + share * (c2 + share * c3)))
        heading, bend = c1 + share * (2 * c2 + 3 * share * c3), 2 * c2 + 6 * share * c3
        slope = np.maximum(dot(heading, heading) - dot(span, bend), 0.01 * dot(heading, heading))
        share = np.clip(share + dot(span, heading) / slope, 0, 1)
    return point - (c0 + share * (c1 + share * (c2 + share * c3)))
