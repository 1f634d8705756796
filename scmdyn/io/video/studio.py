"""Runs of a scene, set before a lens and ready to be painted frame by frame."""

from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.graph.prior import Prior
from scmdyn.graph.rotations import matrix_of
from scmdyn.graph.scene import Scene
from scmdyn.graph.tracks import align
from scmdyn.io.video.lens import Lens, in_space
from scmdyn.io.video.rays import BALL, BOX, CYLINDER, paint
from scmdyn.physics.solids import Box, Cylinder
from scmdyn.physics.wall import Wall

#: From red, green and blue to brightness and two differences of colour, as video is coded.
TO_LUMA_CHROMA = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]])
_BRIGHTNESS, _SATURATION = 140.0, 62.0
_SKY, _BEYOND, _TILES = 235, 110, (215, 200)
_TILE = 8  # across the view


def hues(count: int) -> Array:
    """Each body's angle in the plane of chroma, evenly spaced from red."""
    return 1.9 + 2 * np.pi * np.arange(count) / count


class Cast:
    """`position[run, time, body, 3]` is NaN where a body is not to be drawn.

    Sizes that the data do not hold, and walls, stand at their prior medians.
    """

    def __init__(self, scene: Scene, data: xr.Dataset) -> None:
        data = data if "episode" in data.dims else data.expand_dims("episode")
        states = align(scene, data, partial=True)[0]
        self.scene, self.position = scene, in_space(states[..., scene.position])
        self.drawn: Any = np.isfinite(self.position).all(axis=-1)
        if not self.drawn.any():
            raise InputError("The run holds no position, so there is nothing to draw.")
        self.turns = states[..., scene.orientation] if scene.rigid else 0 * self.position
        parts = [part for part, _ in scene.shapes]
        self.shapes = np.array(
            [
                BOX if isinstance(p, Box) else CYLINDER if isinstance(p, Cylinder) else BALL
                for p in parts
            ]
        )
        for body in np.argwhere(self.drawn & np.isnan(self.turns[..., 0]) & (self.shapes != BALL))[
            :1, 2
        ]:
            raise InputError(
                f"Body {scene.bodies[body]!r} cannot be drawn without its orientation. Add it."
            )
        prior = Prior(scene)
        self.typical = prior.values(np.zeros(len(prior)))
        values = np.tile(self.typical, (len(states), 1))
        for name in {"radius", "box_size", "cylinder_radius", "cylinder_length"}.intersection(
            data, scene.parameters
        ):
            for body, columns in scene.parameters[name].columns.items():
                if body in data["body"].values.tolist():
                    own = data[name].sel(body=body).transpose("episode", ..., missing_dims="ignore")
                    values[:, columns] = own.values.reshape(-1, len(columns))
        self.halves = scene.halves(values)
        #: `[run, body]`: the radius of a ball that holds each body.
        self.reach = np.where(
            self.shapes == BALL, self.halves[..., 0], np.linalg.norm(self.halves, axis=-1)
        )
        # The ray caster's cylinder lies along its last axis.
        self.order = np.array([np.roll(range(3), 2 - getattr(p, "_long_axis", 2)) for p in parts])


class Studio:
    def __init__(self, cast: Cast, lens: Lens) -> None:
        self.cast, self.lens = cast, lens
        angles = hues(len(cast.shapes))
        coded = [
            np.full(len(angles), _BRIGHTNESS),
            *(_SATURATION * f(angles) for f in (np.cos, np.sin)),
        ]
        self._colours = np.linalg.solve(TO_LUMA_CHROMA, coded).T.copy()
        light = np.array([0.0, 0.0, 0.8]) - 0.4 * lens.forward - 0.45 * lens.right
        self._light, self._backdrop = light / np.linalg.norm(light), self._scenery()

    def frame(self, run: int, time: int, drawn: Array | bool = True) -> tuple[Array, Array]:
        """`[row, column, 3]` with the bodies `drawn`, and how many pixels show each."""
        cast, lens = self.cast, self.lens
        position, drawn = np.nan_to_num(cast.position[run, time]), cast.drawn[run, time] & drawn
        axes = np.take_along_axis(
            matrix_of(np.nan_to_num(cast.turns[run, time])).mT, cast.order[..., None], 1
        )
        to_unit = axes / np.take_along_axis(cast.halves[run], cast.order, 1)[..., None]
        places, scale = lens.project(position)
        reach = (1.1 * cast.reach[run] * scale + 1.5)[:, None]
        boxes = np.stack([places - reach, places + reach], axis=1).clip(0, lens.pixels)
        frame, eyes = self._backdrop.copy(), np.einsum("bij,bj->bi", to_unit, lens.eye - position)
        boxes = boxes.astype(np.intp) * drawn[:, None, None]
        lights = np.ascontiguousarray(axes @ self._light)
        rays, eyes = np.ascontiguousarray(to_unit @ lens.rays), np.ascontiguousarray(eyes)
        return frame, paint(frame, cast.shapes, self._colours, boxes, eyes, rays, lights)

    def _scenery(self) -> Array:
        """Tiled walls, seen through those that face away. A flat scene has a tiled table."""
        lens, scene = self.lens, self.cast.scene
        own = [wall.own(self.cast.typical) for wall in scene.placed(Wall)]
        walls = [(in_space(each["wall_point"]), in_space(each["wall_normal"])) for each in own]
        planes = walls if scene.axes == 3 else [(np.zeros(3), np.eye(3)[2])]
        tile = np.linalg.norm(lens.eye - lens.centre) * lens.pixels / lens.focal / _TILE
        grey, grid = np.zeros((lens.pixels,) * 2), np.indices((lens.pixels,) * 2).T
        for offset in product((0.25, 0.75), repeat=2):
            rays = lens.through(grid + offset)
            nearest, shade = np.full(grey.shape, np.inf), np.full(grey.shape, _SKY)
            for point, normal in planes:
                far = (point - lens.eye) @ normal / np.minimum(rays @ normal, -1e-12)
                met = (rays @ normal < 0) & (far > 0) & (far < nearest)
                spot = lens.eye + rays[met] * far[met, None]
                tiles = np.floor((spot - point) / tile + 1e-6).sum(axis=-1) % 2
                beyond = np.any([(spot - p) @ n < -1e-6 * tile for p, n in walls], axis=0)
                nearest[met], shade[met] = (
                    far[met],
                    np.where(beyond, _BEYOND, np.where(tiles, *_TILES)),
                )
            grey += shade / 4
        return grey.round().astype(np.uint8)[..., None].repeat(3, axis=-1)
