"""Any convex body as faces, edges and outlines, from the points at which it reaches farthest."""

import numpy as np
from scipy.spatial import ConvexHull

from scmdyn._arrays import Array
from scmdyn.graph.rotations import matrix_of
from scmdyn.graph.scene import AXIS_NAMES, Scene
from scmdyn.physics.part import Body

_CREASE = 0.7  # the cosine between two faces below which their edge is drawn


def _directions(long_axis: int) -> Array:
    around, up = np.meshgrid((np.arange(20) + 0.5) * np.pi / 10, (np.arange(10) - 4.5) * np.pi / 10)
    grid = np.stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)], -1)
    return np.roll(grid, long_axis + 1, axis=-1)


class Shape:
    """Methods take a `pose`: the position and then the rotation vector."""

    def __init__(self, part: Body, half: Array) -> None:
        grid = part._farthest(half, _directions(part._long_axis))
        unit = np.unique((grid.reshape(-1, 3) / half.max()).round(9), axis=0)
        hull, self._points = ConvexHull(unit), unit * half.max()
        self._faces, self._normals = hull.simplices, hull.equations[:, :3]
        sharp = np.einsum("fa,fka->fk", self._normals, self._normals[hull.neighbors]) < _CREASE
        ends = [np.delete(self._faces[face], corner) for face, corner in np.argwhere(sharp)]
        if ends:  # its creases, and four lines up its side
            sides = grid[4:6, ::5].swapaxes(0, 1)
            self._edges = np.concatenate([self._points[np.unique(np.sort(ends), axis=0)], sides])
        else:  # a smooth body shows how it turns by two rings
            rings = grid[5], np.concatenate([grid[:, 0], grid[::-1, 10]])
            self._edges = np.concatenate([np.stack([r, np.roll(r, 1, axis=0)], 1) for r in rings])

    def faces(self, pose: Array) -> tuple[Array, Array]:
        """Triangles `[face, corner, 3]`, and their normals."""
        return _placed(self._points, pose)[self._faces], self._normals @ matrix_of(pose[3:]).T

    def edges(self, pose: Array) -> Array:
        return _placed(self._edges, pose)

    def outline(self, pose: Array, view: tuple[str, str]) -> Array:
        """The corners of its shadow on the plane of two axes."""
        flat = _placed(self._points, pose)[:, [AXIS_NAMES.index(name) for name in view]]
        return flat[ConvexHull(flat).vertices] if np.isfinite(flat).all() else flat[:3]


def shapes_of(scene: Scene, values: Array) -> list[Shape]:
    return [Shape(part, part._half(placement.own(values))) for part, placement in scene.shapes]


def _placed(points: Array, pose: Array) -> Array:
    return pose[:3] + points @ matrix_of(pose[3:]).T
