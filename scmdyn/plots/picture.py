"""What a plot of a forecast shows, as plain arrays in the chosen view."""

from collections.abc import Hashable, Iterable, Mapping, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn._formats import percent
from scmdyn._plain import index_among, listed
from scmdyn.graph.maybe import EXISTS
from scmdyn.graph.rotations import vector_of
from scmdyn.graph.scene import AXIS_NAMES, Placement, Scene
from scmdyn.model.run import Run
from scmdyn.physics.routes import Route

_DRAWN = 40  # draws in a picture in three axes


class Poses(NamedTuple):
    """Positions and rotation vectors: `seen[time, body, 6]`, and `draws[draw, time, body, 6]`.

    The draws are some of those nearest to the median, and the first is the nearest of all.
    """

    seen: Array
    draws: Array


@dataclass(frozen=True, eq=False)
class Picture:
    """Paths are `[time, body, 2]` in the `view`, and `band` is `[bound, time, body, 2]`.

    `values[0]` are the factual parameters and `values[1]` those of the forecast.
    """

    scene: Scene
    values: Array
    view: tuple[str, str]
    shown: list[int]
    seen_time: Array
    seen: Array
    time: Array
    median: Array
    band: Array
    level: float
    title: str
    poses: Poses | None = None
    solid: bool = False  # whether it is drawn in three axes
    routes: Mapping[int, Route] = field(default_factory=dict)  # in place of the scene's own
    sunk: Array | None = None  # for each body, the share of the draws in which it ends so
    lost: bool = False  # whether most draws could not be integrated to the end
    later_cuts: Mapping[int, float] = field(default_factory=dict)  # each edge's time

    def joins(self, link: Placement, time: float) -> bool:
        """Whether a rod or a spring is still there, in most draws."""
        if EXISTS in link.columns and self.values[1, link.columns[EXISTS][0]] < 0.5:
            return False
        return link.edge is None or time < self.later_cuts.get(link.edge, np.inf)

    def fate(self, body: int, there: bool) -> str:
        """What to write after a body's name. `there` says whether it is shown at the end."""
        share = 0.0 if self.sunk is None else self.sunk[body]
        if share:
            return f" (sunk in {percent(share)})"
        return "" if there or self.lost else " (removed)"

    @property
    def spatial(self) -> bool:
        return "time" not in self.view

    @property
    def radii(self) -> Array:
        """`[factual or not, body]`."""
        return self.scene.radii(self.values)


def picture_of(
    run: Run,
    values: Array,
    cut: frozenset[int],
    median: xr.DataArray,
    band: xr.DataArray,
    level: float,
    title: str,
    view: Any,
    bodies: Iterable[Hashable] | None,
    draws: xr.Dataset | None = None,
) -> Picture:
    scene, time = run.scene, median["time"].values
    names = ["time", *AXIS_NAMES[: scene.axes]]
    if view is not None:
        ordered = np.iterable(view) and not isinstance(view, Set | Mapping)
        view = tuple(view) if ordered else (view,)
    solid = scene.rigid if view is None else view == AXIS_NAMES
    solid &= scene.axes == 3 and draws is not None
    if view is None or solid:
        falls_in_z = scene.axes == 3 and values[1, scene.parameters["gravity"].columns[None][2]]
        view = ("time", "x") if scene.axes == 1 else ("x", "z" if falls_in_z else "y")
    if len(view) != 2 or view[0] == view[1] or view[1] == "time":
        raise InputError(
            f'axes must name two axes, such as ("x", "y") or ("time", "x"), not {view!r}.'
        )
    columns = [index_among("axis", name, names) for name in view]
    shown = scene.bodies if bodies is None else listed("bodies", bodies, scene.bodies)
    if not shown:
        raise InputError("bodies is empty. Name some, or leave it out to show all.")

    posed = scene.axes == 3 or scene.cornered

    def viewed(times: Array, position: Array) -> Array:
        clock = np.where(np.isnan(position[..., :1]), np.nan, times[:, None, None])
        return np.concatenate([clock, position], axis=-1)[..., columns]

    return Picture(
        scene.without(edges=cut),
        values,
        (view[0], view[1]),
        [scene.body_index(body) for body in shown],
        run.time,
        viewed(run.time, run.seen[..., scene.position]),
        time,
        viewed(time, median.values),
        viewed(time, band.values),
        level,
        title,
        _poses(run, draws, median, level) if draws is not None and posed else None,
        solid,
    )


def flat_pose(position: Array, angle: Array) -> Array:
    """A pose in the plane as one in space. An angle that was not seen is zero."""
    return np.concatenate(
        [position, np.zeros((*angle.shape, 3)), np.nan_to_num(angle)[..., None]], -1
    )


def _poses(run: Run, draws: xr.Dataset, median: xr.DataArray, level: float) -> Poses:
    apart = np.square(draws["position"].values - median.values)
    failed = (np.isnan(apart) & np.isfinite(median.values)).any(axis=(1, 2, 3))
    order = np.lexsort((np.nansum(apart, axis=(1, 2, 3)), failed))
    within = order[: max(round(level * np.sum(~failed)), 1)]
    draws = draws.isel(draw=within[:: -(-len(within) // _DRAWN)])
    position = draws["position"].values
    if run.scene.axes == 2:
        seen = run.seen[..., run.scene.position], run.seen[..., run.scene.freedoms - 1]
        return Poses(flat_pose(*seen), flat_pose(position, draws["angle"].values))
    if not run.scene.rigid:
        return Poses(*(np.concatenate([x, 0 * x], -1) for x in (run.seen[..., :3], position)))
    poses = np.concatenate([position, vector_of(draws["orientation"].values)], axis=-1)
    return Poses(np.concatenate([run.seen[..., :3], np.nan_to_num(run.seen[..., 3:6])], -1), poses)
