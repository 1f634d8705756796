"""Checks a user's Dataset against a scene, and lays it out as the scene's states are."""

import warnings
from operator import length_hint
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from scmdyn._arguments import MOST_FRAMES, check_limit
from scmdyn._arrays import Array
from scmdyn._errors import InferenceWarning, InputError
from scmdyn._formats import moment
from scmdyn._plain import plain
from scmdyn.graph.records import along_runs, check_recorded, fill_variables
from scmdyn.graph.rotations import QUATERNION_NAMES, not_unit, vector_of
from scmdyn.graph.scene import AXIS_NAMES, Scene

STATE_FIELDS = ("position", "angle", "orientation", "velocity", "angular_velocity", "roll")
#: An attribute on a variable that holds a simulated truth, which inference must not read.
UNMEASURED = "unmeasured"
_OFF_ROUTE = 0.05  # of a route's extent: a track this far off, and half a radius, is another motion


def field_slices(scene: Scene) -> dict[str, slice]:
    """Where each field that data can hold of a body lies in its state."""
    if not scene.tangible:
        return {}
    if scene.rolls:
        angle, end = scene.freedoms, 2 * scene.freedoms
        return {
            "position": scene.position,
            "angle": slice(angle - 1, angle),
            "velocity": scene.velocity,
            "angular_velocity": slice(end - 1, end),
            "roll": slice(end - 3, end - 1),
        }
    has = (True, scene.spins == 1, scene.rigid, True, scene.spins > 0, False)
    return {
        name: getattr(scene, name) for name, kept in zip(STATE_FIELDS, has, strict=True) if kept
    }


def checked_time(time: Any, least: int) -> Array:
    """`time` as floats that increase."""
    check_limit(length_hint(time), MOST_FRAMES, "frames", "Take a shorter time, or fewer of them.")
    if isinstance(time, xr.Dataset | pd.DataFrame):
        raise InputError('time takes the times alone, not a whole run. Pass run["time"].')
    try:
        time = np.asarray(time if isinstance(time, pd.Series) else plain(time))
    except ValueError:  # rows of different lengths
        time = np.array(time, object)
    if time.dtype.kind in "mM":
        raise InputError(
            "time holds dates or durations, so the unit of time in the equations is unclear. "
            'Give numbers in that unit: for days, (time - time.min()) / np.timedelta64(1, "D").'
        )
    if time.dtype.kind not in "iuf" or time.ndim != 1:
        raise InputError(
            f"time must be a list of numbers, such as np.linspace(0, 1, 101), but has the type "
            f"{time.dtype} and the shape {time.shape}."
        )
    if len(time) < least:
        raise InputError(f"time has {len(time)} frames, too few. Give at least {least}.")
    time = time.astype(float)
    wrong = ~np.isfinite(time) | np.append(False, ~(time[1:] > time[:-1]))
    if wrong.any():
        frame = int(np.argmax(wrong))
        after = f" after {moment(time[frame - 1])}" if frame else ""
        raise InputError(
            f"time must increase, but frame {frame} is at {moment(time[frame])}{after}. "
            "Sort the frames, and drop those that repeat a time or have none."
        )
    return time


def asked_times(time: Any) -> Array:
    """One time or several, for a forecast."""
    return checked_time(time if np.iterable(time) else [time], 1)


def axes_of(data: Any) -> int:
    """How many axes a trajectory has, after checking that it is one."""
    if not isinstance(data, xr.Dataset) or "position" not in data:
        raise InputError(
            "A run must be an xarray Dataset with position(time, body, axis), not "
            f"this {type(data).__name__}. Make one with sd.trajectory or sd.read_tracks."
        )
    dims = set(data["position"].dims) - {"episode"}
    if dims != {"time", "body", "axis"}:
        raise InputError(
            f"position has the dimensions {data['position'].dims}, but needs (time, body, axis), "
            "with or without episode. sd.trajectory makes them."
        )
    if data.sizes["axis"] not in (1, 2, 3):
        raise InputError(f"position has {data.sizes['axis']} axes. Give one, two or three.")
    return data.sizes["axis"]


def check_run(scene: Scene, data: Any) -> None:
    """That `data` is a run of that kind of scene."""
    if scene.tangible:
        axes_of(data)
    else:
        check_recorded(scene, data)


def align(scene: Scene, data: xr.Dataset, *, partial: bool = False) -> tuple[Array, Array]:
    """`seen[..., time, body, :]`, NaN where nothing was measured, and `present[..., time, body]`.

    With `partial`, a body that the data lack counts as not present.
    """
    check_run(scene, data)
    shape = (*(data.sizes[dim] for dim in along_runs(data)), len(scene.bodies))
    seen, present = np.full((*shape, 2 * scene.freedoms), np.nan), np.zeros(shape, bool)
    if scene.tangible:
        _fill_bodies(scene, data, partial, seen, present)
    fill_variables(scene, data, seen)
    present[..., scene.variable_rows] = True
    return seen, present


def _fill_bodies(
    scene: Scene, data: xr.Dataset, partial: bool, seen: Array, present: Array
) -> None:
    if axes_of(data) != scene.axes:
        raise InputError(
            f"The data have {data.sizes['axis']} axes and the graph has {scene.axes}. Declare the "
            'graph in the same axes, or drop some from the data: data.sel(axis=["x", "y"]).'
        )
    names = list(AXIS_NAMES[: scene.axes])
    if set(data["axis"].values.tolist()) == set(names):
        data = data.sel(axis=names)
    data = without_routed(scene, data, check=not partial)
    index = _body_indices(scene, data, partial)
    template = data["position"].isel(axis=0, drop=True).transpose(*along_runs(data), "body")
    for name, entries in field_slices(scene).items():
        if name == "orientation" and name in data:
            seen[..., index, entries] = vector_of(quaternions_in(data))
        elif name in data:
            seen[..., index, entries] = _field(data, name, template, entries.stop - entries.start)
    _drop_idle_spin(scene, data, index, seen)
    if "present" in data and data["present"].dtype.kind in "US":
        raise InputError("present holds text. Give true or false for each body and frame.")
    flags = data["present"].fillna(0) if "present" in data else xr.DataArray(True)
    present[..., index] = flags.broadcast_like(template).transpose(*template.dims).astype(bool)
    seen[~present] = np.nan


def without_routed(scene: Scene, data: xr.Dataset, *, check: bool = False) -> xr.Dataset:
    """`data` less the tracks of the nodes that follow a route, which must agree with it."""
    routes = {str(scene.nodes[node]): node for node in scene.routes}
    labels = data["body"].values.tolist() if routes else []
    own = [index for index, label in enumerate(labels) if str(label) in routes]
    for index in own if check else ():
        node, time = routes[str(labels[index])], data["time"].values
        route, radius = scene.routes[node], scene.known[scene.fixture(node).roles.get("radius", [])]
        track = data["position"].isel(body=index).transpose(..., "time", "axis").values
        declared = np.stack([np.interp(time, route.time, x) for x in route.position.T], axis=-1)
        off = np.linalg.norm(track - declared, axis=-1)
        off, extent = off[np.isfinite(off)], np.linalg.norm(np.ptp(route.position, axis=0))
        if len(off) and np.quantile(off, 0.9) > _OFF_ROUTE * extent + np.nansum(radius) / 2:
            raise InputError(
                f"The track of {labels[index]!r} lies up to {off.max():.3g} from the path that the "
                "graph gives it. Declare this track as its path, or drop the track with "
                f"data.drop_sel(body=[{labels[index]!r}])."
            )
    return data.drop_isel(body=own) if own else data


def facing(scene: Scene, states: Array, seen: Array) -> Array:
    """`states`, with each orientation as that one of its rotation vectors which is nearest to
    what was seen, so that the two can be subtracted.
    """
    if not scene.rigid:
        return states
    own, seen, states = states[..., scene.angle], seen[..., scene.angle], states.copy()
    other = own * (1 - 2 * np.pi / np.maximum(np.linalg.norm(own, axis=-1, keepdims=True), 1e-9))
    nearer = np.linalg.norm(other - seen, axis=-1) < np.linalg.norm(own - seen, axis=-1)
    states[..., scene.angle] = np.where(nearer[..., None], other, own)
    return states


def quaternions_in(data: xr.Dataset) -> Array:
    """The orientations as `[..., time, body, 4]`, checked. They are NaN where a body is absent."""
    field, dims = data["orientation"], [d for d in ("episode", "time", "body") if d in data.dims]
    own = [dim for dim in field.dims if dim not in dims]
    if len(own) != 1 or field.sizes[own[0]] != 4 or field.dtype.kind not in "iuf":
        raise InputError("orientation needs a quaternion (w, x, y, z) for each body and frame.")
    if set(field[own[0]].values.tolist()) == set(QUATERNION_NAMES):
        field = field.sel({own[0]: list(QUATERNION_NAMES)})
    field = field.where(data["present"].fillna(0)) if "present" in data else field
    field = field.broadcast_like(data["position"].isel(axis=0, drop=True)).transpose(*dims, ...)
    if (wrong := not_unit(field.values)).any():
        place = tuple(np.argwhere(wrong)[0])
        label = {dim: data[dim].values.tolist()[i] for dim, i in zip(dims, place, strict=True)}
        episode = f" of episode {label['episode']!r}" if "episode" in label else ""
        raise InputError(
            f"The orientation of body {label['body']!r} in frame {place[-2]}{episode} has the "
            f"length {np.linalg.norm(field.values[place]):.3g}. Give a unit quaternion "
            "(w, x, y, z), or NaN for what was not seen."
        )
    return field.values.astype(float)


def _body_indices(scene: Scene, data: xr.Dataset, partial: bool) -> list[int]:
    known = {str(body): i for i, body in enumerate(scene.tangible)}  # files turn 1 into "1"
    bodies = data["body"].values.tolist()
    index = [
        scene.bodies.index(b) if b in scene.tangible else known.get(str(b), -1) for b in bodies
    ]
    for body, i in zip(bodies, index, strict=True):
        if i < 0:
            raise InputError(
                f"Body {body!r} is in the data but not in the graph, whose bodies are "
                f"{list(scene.tangible)}. Add a node for it, rename it, or drop it with "
                f"data.drop_sel(body=[{body!r}])."
            )
        if index.count(i) > 1:
            raise InputError(f"Body {body!r} is in the data twice. Give each body its own label.")
    for i, body in enumerate(scene.tangible):
        if i not in index and not partial:
            raise InputError(
                f"Body {body!r} is in the graph but not in the data, whose bodies are {bodies}. "
                "Add its track, or remove its node."
            )
    return index


def _field(data: xr.Dataset, name: str, template: xr.DataArray, count: int) -> Array:
    field = data[name]
    if field.dtype.kind not in "iuf" or set(field.dims) - {*template.dims, "axis"}:
        raise InputError(f"{name} must hold numbers over {template.dims}, as position does.")
    if field.sizes.get("axis", 1) != count:
        raise InputError(f"{name} needs {count} components for each body and frame.")
    values = field.broadcast_like(template).transpose(*template.dims, ...).values.astype(float)
    if np.isinf(values).any():
        place = np.argwhere(np.isinf(values))[0][template.ndim - 2 :]
        raise InputError(
            f"The {name} of body {data['body'].values.tolist()[place[1]]!r} is infinite in frame "
            f"{place[0]}. Use NaN for what was not seen."
        )
    return values.reshape(*template.shape, count)


def _drop_idle_spin(scene: Scene, data: xr.Dataset, index: list[int], seen: Array) -> None:
    for name in ("angle", "angular_velocity"):
        if name in data:
            given = data[name].notnull().any([d for d in data[name].dims if d != "body"]).values
            idle = [scene.bodies[i] for i in np.array(index)[given & ~scene.spinning[index]]]
            if idle:
                warnings.warn(
                    f"The {name} of the bodies {idle} is ignored, because they do not spin. "
                    "To use it, give each Ball an inertia, such as 0.5 for a disc.",
                    InferenceWarning,
                    stacklevel=2,
                )
    seen[..., ~scene.spinning, scene.angle] = np.nan
    seen[..., scene.angular_velocity][..., ~scene.free_spins] = np.nan
