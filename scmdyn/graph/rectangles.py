"""The gap between two rectangles in the plane. Points of the plane are complex numbers here.

A ball's centre is a rectangle with no sides, and a segment's line is one with no height.
"""

from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.physics.splines import Spline, dot

_CORNERS = np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j])
_TILT = 0.2  # radians by which a curve's normal may lean out of a box that lies on it


class Rectangle(NamedTuple):
    """In many draws, each `[draw, 1]`: its centre, its own x axis, and half of its diagonal."""

    centre: Array
    turn: Array
    half: Array

    def corners(self) -> Array:
        own = self.half.real * _CORNERS.real + 1j * self.half.imag * _CORNERS.imag
        return self.centre + self.turn * own

    def reach(self, directions: Array) -> Array:
        """How far it reaches from its centre along some unit directions."""
        own = directions * self.turn.conj()
        return np.abs(own.real) * self.half.real + np.abs(own.imag) * self.half.imag

    def offsets(self, points: Array) -> Array:
        """The spans to some points from the nearest points of it."""
        own, x, y = (points - self.centre) * self.turn.conj(), self.half.real, self.half.imag
        return (own - np.clip(own.real, -x, x) - 1j * np.clip(own.imag, -y, y)) * self.turn


def separation(a: Rectangle, b: Rectangle) -> tuple[Array, Array]:
    """The gap, negative in an overlap, and the normal towards `a`, by separating axes."""
    rows, span = np.arange(len(a.centre)), a.centre - b.centre
    spans = np.hstack([b.offsets(a.corners()), -a.offsets(b.corners())])
    shortest = spans[rows, np.abs(spans).argmin(axis=1), None]
    axes = np.hstack([b.turn, 1j * b.turn, a.turn, 1j * a.turn, np.exp(1j * np.angle(shortest))])
    gaps = np.abs(dot(axes, span)) - a.reach(axes) - b.reach(axes)
    best = rows, gaps.argmax(axis=1)
    return gaps[best], axes[best] * np.copysign(1.0, dot(axes, span)[best])


def off_spline(box: Rectangle, spline: Spline) -> tuple[Array, Array]:
    """The same from a curve, by the box's corners and by points along the curve."""
    corners, rows = box.corners(), np.arange(len(box.centre))
    spans = spline.offsets(corners.ravel(), np.zeros(corners.size)).reshape(corners.shape)
    feet, line = corners - spans, spline.outline() @ np.array([1, 1j])
    # A corner has gone through if the curve's side lies in the box, between it and the centre.
    slack = _TILT * np.abs(spans)
    through = (np.abs(box.offsets(feet)) <= slack) & (dot(spans, box.centre - feet) < 0)
    if not spline.closed:
        through &= np.minimum(np.abs(feet - line[0]), np.abs(feet - line[-1])) > slack
    sides = np.where(through, -1.0, 1.0)
    own = (line - box.centre) * box.turn.conj()
    x, y = np.abs(own.real) - box.half.real, np.abs(own.imag) - box.half.imag
    heights = np.where((x > 0) & (y > 0), np.hypot(x, y), np.maximum(x, y))
    faces = np.where(x > y, np.sign(own.real), 1j * np.sign(own.imag)) * box.turn
    gaps = np.hstack([sides * np.abs(spans), heights])
    normals = np.hstack([sides * np.exp(1j * np.angle(spans)), -faces])
    best = rows, np.nan_to_num(gaps).argmin(axis=1)
    return gaps[best], normals[best]
