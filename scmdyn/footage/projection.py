"""Between a picture's (column, row) and the plane in which the bodies move."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn._plain import plain

_FLAT = 1e-3  # the ratio of singular values at which points count as on a line
_MOST_MISS = 0.05  # of the points' spread, by which a homography may miss one of them
_EXAMPLE = (
    "plane=(pixels, points) needs four or more (column, row) pairs, and the (x, y) of each in the "
    "same order, such as the corners of a table"
)


@dataclass(frozen=True)
class Projection:
    """A homography. Its `matrix` takes (column, row, 1) to a positive multiple of (x, y, 1)."""

    matrix: Array

    @classmethod
    def scaled(cls, scale: float) -> "Projection":
        return cls(np.diag([scale, -scale, 1.0]))

    @classmethod
    def through(cls, plane: Any) -> "Projection":
        """From `(pixels, points)`, by the normalised direct linear transform (Hartley 1997)."""
        pixels, points = _checked_pairs(plane)
        from_pixels, from_points = _normaliser(pixels), _normaliser(points)
        source, target = _lifted(pixels) @ from_pixels.T, _lifted(points) @ from_points.T
        equations = np.concatenate(
            [
                np.hstack([source, 0 * source, -target[:, :1] * source]),
                np.hstack([0 * source, source, -target[:, 1:2] * source]),
            ]
        )
        _, sizes, directions = np.linalg.svd(equations)
        unit = directions[-1].reshape(3, 3)
        if sizes[7] < _FLAT * sizes[0] or np.linalg.cond(unit) > 1 / _FLAT:
            raise InputError(f"{_EXAMPLE}. Too many of these lie on one line.")
        matrix = np.linalg.solve(from_points, unit @ from_pixels)
        found = cls(matrix * np.sign(unit[2, 2]))
        miss = np.linalg.norm(found.to_scene(pixels) - points, axis=1)
        if not miss.max() * from_points[0, 0] < _MOST_MISS:
            raise InputError(f"{_EXAMPLE}. No view of a plane gives these: check their order.")
        return found

    def to_scene(self, pixels: Array) -> Array:
        """`[..., 2]`, which is NaN beyond the horizon."""
        return _mapped(self.matrix, pixels)

    def to_pixels(self, points: Array) -> Array:
        return _mapped(np.linalg.inv(self.matrix), points)

    def jacobian(self, pixels: Array) -> Array:
        """`[..., scene axis, pixel axis]`."""
        depth = _lifted(pixels) @ self.matrix[2]
        slopes = self.matrix[:2, :2] - self.to_scene(pixels)[..., None] * self.matrix[2, :2]
        return slopes / depth[..., None, None]


def _checked_pairs(plane: Any) -> tuple[Array, Array]:
    try:
        pixels, points = (np.array(plain(np.asarray(side)), float) for side in plane)
    except (TypeError, ValueError) as error:
        raise InputError(f"{_EXAMPLE}, not {plane!r}.") from error
    if pixels.shape != points.shape or pixels.shape[1:] != (2,) or len(pixels) < 4:
        raise InputError(f"{_EXAMPLE}. These have the shapes {pixels.shape} and {points.shape}.")
    for side in (pixels, points):
        if not np.isfinite(side).all() or any((a == b).all() for a, b in combinations(side, 2)):
            raise InputError(f"{_EXAMPLE}. They must be finite, and all different.")
    return pixels, points


def _normaliser(points: Array) -> Array:
    """The similarity that centres the points, at a mean distance of one."""
    middle = points.mean(axis=0)
    spread = np.linalg.norm(points - middle, axis=1).mean()
    return np.array([[1, 0, -middle[0]], [0, 1, -middle[1]], [0, 0, spread]]) / spread


def _lifted(points: Array) -> Array:
    return np.concatenate([points, np.ones_like(points[..., :1])], axis=-1)


def _mapped(matrix: Array, points: Array) -> Array:
    image = _lifted(points) @ matrix.T
    return image[..., :2] / np.where(image[..., 2:] > 0, image[..., 2:], np.nan)
