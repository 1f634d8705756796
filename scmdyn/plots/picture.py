"""What a plot of a forecast shows, as plain arrays in the chosen view."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from scmdyn._arrays import Array
from scmdyn._errors import InputError, not_among
from scmdyn.graph.scene import AXIS_NAMES, Scene
from scmdyn.inference.run import Run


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

    @property
    def spatial(self) -> bool:
        return "time" not in self.view

    @property
    def radii(self) -> Array:
        """`[factual or not, body]`."""
        return self.values[:, self.scene.of_bodies("radius")]


def picture_of(
    run: Run,
    values: Array,
    cut: frozenset[int],
    median: xr.DataArray,
    band: xr.DataArray,
    level: float,
    title: str,
    view: Sequence[str] | None,
    bodies: Iterable[Hashable] | None,
) -> Picture:
    scene, time = run.scene, median["time"].values
    names = ["time", *AXIS_NAMES[: scene.axes]]
    if view is None:
        falls_in_z = scene.axes == 3 and values[1, scene.parameters["gravity"].columns[None][2]]
        view = ("time", "x") if scene.axes == 1 else ("x", "z" if falls_in_z else "y")
    if len(view) != 2 or view[0] == view[1] or view[1] == "time":
        raise InputError(
            f'axes must name two axes, such as ("x", "y") or ("time", "x"), not {view!r}.'
        )
    for name in set(view) - set(names):
        raise not_among("axis", name, names)

    def viewed(times: Array, position: Array) -> Array:
        clock = np.where(np.isnan(position[..., :1]), np.nan, times[:, None, None])
        return np.concatenate([clock, position], axis=-1)[..., [names.index(name) for name in view]]

    return Picture(
        scene.without(edges=cut),
        values,
        (view[0], view[1]),
        [scene.body_index(body) for body in (scene.bodies if bodies is None else bodies)],
        run.time,
        viewed(run.time, run.seen[..., scene.position]),
        time,
        viewed(time, median.values),
        viewed(time, band.values),
        level,
        title,
    )
