"""A pinhole's geometry. Scenes with fewer than three axes lie in the plane z = 0."""

import numpy as np

from scmdyn._arrays import Array

_DISTANCE = 2.5  # from the eye to the centre of the view, in widths of the view
_STEEP = 20.0  # degrees of elevation from which every ray meets a level plane


class Lens:
    """A place in a frame is (column, row), in pixels from its top left corner."""

    def __init__(
        self, centre: Array, width: float, azimuth: float, elevation: float, pixels: int
    ) -> None:
        turn, tilt = np.radians([azimuth, elevation])
        self.forward = -np.array(
            [np.cos(tilt) * np.cos(turn), np.cos(tilt) * np.sin(turn), np.sin(tilt)]
        )
        self.right = np.array([-np.sin(turn), np.cos(turn), 0.0])
        self.down = np.cross(self.forward, self.right)
        self.centre, self.pixels, self.focal = centre, pixels, _DISTANCE * pixels
        self.eye = centre - _DISTANCE * width * self.forward
        corner = self.forward - (self.right + self.down) * pixels / 2 / self.focal
        #: Times (column, row, 1), the direction of a ray.
        self.rays = np.column_stack([self.right / self.focal, self.down / self.focal, corner])
        #: With its place, a point's level along this direction fixes it. Heights are the easier to
        #: tell, since bodies lie on the floor or on each other.
        self.gauge = np.array([0.0, 0.0, 1.0]) if abs(elevation) >= _STEEP else self.forward

    def project(self, points: Array) -> tuple[Array, Array]:
        """The places of `points[..., 3]`, and the pixels that a unit of length spans at each."""
        away = points - self.eye
        scale = self.focal / np.maximum(away @ self.forward, 1e-12)
        across = np.stack([away @ self.right, away @ self.down], axis=-1)
        return self.pixels / 2 + across * scale[..., None], scale

    def through(self, places: Array) -> Array:
        return places @ self.rays[:, :2].T + self.rays[:, 2]

    def level(self, points: Array) -> Array:
        return (points - self.centre) @ self.gauge

    def locate(self, places: Array, level: Array) -> Array:
        rays = self.through(places)
        return self.eye + rays * ((level - self.level(self.eye)) / (rays @ self.gauge))[..., None]


def in_space(vectors: Array) -> Array:
    return np.pad(vectors, [(0, 0)] * (vectors.ndim - 1) + [(0, 3 - vectors.shape[-1])])
