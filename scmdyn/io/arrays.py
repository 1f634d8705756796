"""Observations from arrays."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from scmdyn._arrays import Array
from scmdyn._errors import InputError, not_among
from scmdyn._plain import listed, plain
from scmdyn.graph.labels import key_array
from scmdyn.graph.rotations import QUATERNION_NAMES, matrix_of, vector_of
from scmdyn.graph.scene import AXIS_NAMES
from scmdyn.graph.tracks import checked_time, quaternions_in

_DIMS = ("episode", "time", "body", "axis")
_ROUNDINGS = 4  # of a float, that reading two times and subtracting them can add up to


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
    `bodies` are the graph's node keys, and by default `0 … n-1`. A DataArray or a DataFrame is read
    by its labels, and those of `position` name the bodies unless `bodies` does.
    """
    frames = checked_time(time, 1)
    labels = None if bodies is None else checked_labels(bodies)
    order: dict[str, Any] = {"time": frames, "body": labels or (), "quaternion": QUATERNION_NAMES}
    own_order = {}
    if isinstance(position, xr.DataArray):
        order["axis"] = AXIS_NAMES[: position.sizes.get("axis", 0)]
        position = _by_label(position, _DIMS[-position.ndim :], order)
        own_order = {str(dim): index.tolist() for dim, index in position.indexes.items()}
    places = _numbers("position", position)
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
    if labels is None:
        labels = own_order.get("body", list(range(places.shape[-2])))
    if not len(set(labels)) == len(labels) == places.shape[-2]:
        raise InputError(f"bodies needs {places.shape[-2]} different labels, not {labels}.")
    if angular_frame not in ("world", "body"):
        raise not_among("angular_frame", angular_frame, ("world", "body"))
    dims, axes = _DIMS[-places.ndim :], places.shape[-1]
    order |= {"body": labels, "axis": AXIS_NAMES[:axes]}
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
            values = _numbers(name, _by_label(given, own, order, own_order))
            shape = tuple(data.sizes.get(dim, len(QUATERNION_NAMES)) for dim in own)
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


def elapsed(time: Array, start: float) -> Array:
    """The time since `start`, less the digits that are only the rounding of a large clock."""
    if not start:
        return time
    blur = _ROUNDINGS * np.spacing(max(abs(start), np.abs(time).max()))
    return np.round(time - start, -int(np.ceil(np.log10(blur))))


def checked_labels(bodies: Any) -> list[Hashable]:
    """The labels in a list of bodies, which keeps its order."""
    ordered = np.iterable(bodies) and not isinstance(bodies, str | bytes | set | frozenset)
    labels = listed("bodies", iter(bodies)) if ordered else []
    if not ordered or not all(isinstance(label, Hashable) for label in labels):
        raise InputError(f'bodies must be a list of labels, such as ["cue"], not {bodies!r}.')
    return labels


def _by_label(values: Any, dims: Sequence[str], *labellings: Mapping[str, Sequence[Any]]) -> Any:
    """A DataArray or DataFrame in the order of `dims`, and of the first labels that are its own."""
    if isinstance(values, pd.DataFrame) and len(dims) == 2:
        values = xr.DataArray(values.to_numpy(), [values.index, values.columns], dims)
    if not isinstance(values, xr.DataArray):
        return values
    if set(values.dims) == set(dims):
        values = values.transpose(*dims)
    for dim, own in values.indexes.items():
        for labels in (labelling.get(str(dim), ()) for labelling in labellings):
            if len(labels) == len(own) and own.is_unique and set(labels) == set(own):
                values = values.isel({dim: own.get_indexer(key_array(list(labels)))})
                break
    return values


def _numbers(name: str, values: Any) -> Array:
    try:
        is_table = isinstance(values, xr.DataArray | pd.DataFrame | pd.Series)
        given = np.ma.asarray(values.to_numpy() if is_table else plain(values))
        if given.dtype.kind in "cmM" or (given.dtype.kind == "b" and name != "present"):
            raise TypeError(f"it has the type {given.dtype}")
        found = np.ma.filled(given.astype(float, order="C"), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} must be an array of numbers, with NaN for gaps: {error}"
        ) from error
    if name == "present" and not np.isin(np.nan_to_num(found), (0, 1)).all():
        raise InputError("present must be true or false. Compare a score with its threshold.")
    return found
