"""The gap between two convex bodies, from how far each reaches along a direction."""

from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.physics.part import Body

_ROUNDS = 24
_CORE = 0.9  # cores this much smaller stay apart when bodies overlap a little


class Placed(NamedTuple):
    """One body in many draws: `half[draw, 3]`, `centre[draw, 3]` and `matrix[draw, 3, 3]`."""

    part: Body
    half: Array
    centre: Array
    matrix: Array

    def rows(self, index: Array) -> "Placed":
        return Placed(self.part, self.half[index], self.centre[index], self.matrix[index])

    def reach(self, directions: Array) -> Array:
        """How far it reaches from its centre along each of the unit `[draw, direction, 3]`."""
        own = directions @ self.matrix
        return np.sum(own * self.part._farthest(self.half[:, None], own), axis=-1)

    def nearest(self, point: Array, scale: float) -> Array:
        own = np.einsum("da,dab->db", point - self.centre, self.matrix)
        inside = self.part._nearest(scale * self.half, own)
        return self.centre + np.einsum("dab,db->da", self.matrix, inside)


def separation(a: Placed, b: Placed) -> tuple[Array, Array]:
    """The gap, negative in an overlap, and the normal towards `a`.

    The gap along any direction is a lower bound, so this is the best of a few likely directions.
    It is exact for two boxes that overlap, and close for any two bodies that nearly touch.
    """
    span = a.centre - b.centre
    gap, normal = _best(a, b, span[:, None])
    size = np.minimum(a.half, b.half).min(axis=1)
    for likely, doubtful in ((_faces_and_edges, 0.1), (_closest, -1e-3)):
        if len(rows := np.flatnonzero(gap < doubtful * size)):
            pair = a.rows(rows), b.rows(rows)
            directions = np.concatenate([normal[rows, None], likely(*pair)], axis=1)
            gap[rows], normal[rows] = _best(*pair, directions)
    return gap, normal


def _faces_and_edges(a: Placed, b: Placed) -> Array:
    own, other = a.matrix.mT, b.matrix.mT
    edges = np.cross(own[:, :, None], other[:, None]).reshape(-1, 9, 3)
    return np.concatenate([own, other, edges], axis=1)


def _closest(a: Placed, b: Placed) -> Array:
    return np.stack([_between_closest(a, b, scale) for scale in (1.0, _CORE)], axis=1)


def _between_closest(a: Placed, b: Placed, scale: float) -> Array:
    """Projecting onto each in turn converges to their closest points."""
    on_a = a.centre
    for _ in range(_ROUNDS):
        on_b = b.nearest(on_a, scale)
        on_a = a.nearest(on_b, scale)
    return on_a - on_b


def _best(a: Placed, b: Placed, directions: Array) -> tuple[Array, Array]:
    size = np.linalg.norm(directions, axis=-1, keepdims=True)
    directions = np.where(size > 0, directions / np.maximum(size, 1e-300), (1.0, 0.0, 0.0))
    along = np.einsum("dka,da->dk", directions, a.centre - b.centre)
    gaps = np.abs(along) - a.reach(directions) - b.reach(directions)
    best = np.arange(len(gaps)), gaps.argmax(axis=1)
    return gaps[best], directions[best] * np.copysign(1.0, along[best])[:, None]
