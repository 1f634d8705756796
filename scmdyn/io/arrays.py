"""Observations from arrays."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from scmdyn._arrays import Array
from scmdyn._errors import InputError, not_among
from scmdyn.graph.labels import key_array
from scmdyn.graph.rotations import QUATERNION_NAMES, matrix_of, vector_of
from scmdyn.graph.scene import AXIS_NAMES
from scmdyn.graph.tracks import checked_time, quaternions_in


def trajectory(
    position: ArrayLike,
    time: ArrayLike,
    *,
    velocity: ArrayLike | None = None,
    angle: ArrayLike | None = None,
    orientation: ArrayLike | None = None,
    angular_velocity: ArrayLike | None = None,
    angular_frame: str = "world",
    present: ArrayLike | None = None,
    bodies: Sequence[Hashable] | None = None,
) -> xr.Dataset:
    """A run for `abduct`, from `position[time, body, axis]` or `[episode, time, body, axis]`.

    NaN means not seen, and `present[..., time, body]` is false where a body is not in the scene.
    In two axes, `angle` and `angular_velocity` are `[..., time, body]`, in radians, anticlockwise.
    In three, `orientation` is `[..., time, body, 4]`: unit quaternions, w first, from body axes to
    world axes. `angular_frame="body"` says that `angular_velocity` is in the body's own axes.
    `bodies` are the graph's node keys, and by default `0 … n-1`.
    """
    places, frames = _numbers("position", position), checked_time(time, 1)
    if places.ndim not in (3, 4) or places.shape[-1] not in (1, 2, 3):
        raise InputError(
            f"position has the shape {places.shape}, but needs (time, body, axis) with one to "
            "three axes, or episodes before those. For one body use position[:, None], and for one "
            "axis position[..., None]."
        )
    if places.shape[-3] != len(frames):
        raise InputError(
            f"time has {len(frames)} frames and position, of shape {places.shape}, has "
            f"{places.shape[-3]}. Order position as (time, body, axis)."
        )
    labels = list(range(places.shape[-2]) if bodies is None else bodies)
    if not len(set(labels)) == len(labels) == places.shape[-2]:
        raise InputError(f"bodies needs {places.shape[-2]} different labels, not {labels}.")
    if angular_frame not in ("world", "body"):
        raise not_among("angular_frame", angular_frame, ("world", "body"))
    dims, axes = ("episode", "time", "body", "axis")[-places.ndim :], places.shape[-1]
    if angle is not None and axes != 2:
        raise InputError(f"angle is for two axes, and position has {axes}. Leave it out.")
    if orientation is not None and axes != 3:
        raise InputError(f"orientation is for three axes, and position has {axes}. Use angle.")
    own_axes = angular_velocity is not None and angular_frame == "body" and axes == 3
    if own_axes and orientation is None:
        raise InputError('angular_frame="body" needs the orientation. Give it, or use world axes.')
    data = xr.Dataset(
        {"position": (dims, places)},
        {"time": frames, "body": key_array(labels), "axis": list(AXIS_NAMES[:axes])},
    )
    for name, given, own in (
        ("velocity", velocity, dims),
        ("angle", angle, dims[:-1]),
        ("orientation", orientation, (*dims[:-1], "quaternion")),
        ("angular_velocity", angular_velocity, dims if axes == 3 else dims[:-1]),
        ("present", present, dims[:-1]),
    ):
        if given is not None:
            values, shape = _numbers(name, given), tuple(data.sizes.get(dim, 4) for dim in own)
            if values.shape != shape:
                raise InputError(f"{name} has the shape {values.shape}, but needs {shape}: {own}.")
            data[name] = own, values > 0 if name == "present" else values
    if orientation is not None:
        quaternions = quaternions_in(data)
        data["orientation"][...] = quaternions / np.linalg.norm(quaternions, axis=-1, keepdims=True)
        data.coords["quaternion"] = list(QUATERNION_NAMES)
        if own_axes:
            spin = data["angular_velocity"].values
            spin[...] = np.einsum("...ab,...b->...a", matrix_of(vector_of(quaternions)), spin)
    return data.assign_coords(episode=np.arange(len(places))) if "episode" in dims else data


def _numbers(name: str, values: Any) -> Array:
    try:
        return np.ma.filled(np.ma.array(values, dtype=float, copy=True), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} must be an array of numbers, with NaN for gaps: {error}"
        ) from error
