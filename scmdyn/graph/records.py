"""Reads the variables and inputs of a user's data, and takes a DataFrame for a Dataset."""

import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from scmdyn._arrays import Array
from scmdyn._errors import InferenceWarning, InputError
from scmdyn._formats import moment
from scmdyn.graph.poses import fields_of, without_poses
from scmdyn.graph.scene import Scene
from scmdyn.graph.signals import Signal, samples_of

_ALONG = ("episode", "time")


def as_dataset(data: Any) -> Any:
    """A DataFrame needs `time`, and may have `episode`, as a column or in its index."""
    if not isinstance(data, pd.DataFrame):
        return data
    table = data.reset_index([k for k in _ALONG if k in data.index.names and k not in data] or [])
    if "time" not in table:
        raise InputError(
            f'The table has no column or index called "time", among {list(table.columns)}. Rename '
            'the one that holds the times, as in table.rename(columns={"year": "time"}).'
        )
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()][0]
        raise InputError(f"The table has two columns called {twice!r}. Keep one.")
    table, keys = table.dropna(how="all"), [name for name in _ALONG if name in table]
    for time in table["time"][table.duplicated(keys)][:1]:
        raise InputError(
            f"The table has several rows for the time {time!r}. Keep one, or tell runs apart with "
            'a column "episode". For the tracks of bodies, use sd.read_tracks.'
        )
    if table[keys].isna().any(axis=None):
        raise InputError(
            f"A row of the table has no {' or no '.join(keys)}. Fill it in, or drop it."
        )
    numbers = [name for name in table if name not in keys and table[name].dtype.kind in "biuf"]
    table = table.astype(dict.fromkeys(numbers, float)).set_index(keys).sort_index()
    return xr.Dataset.from_dataframe(table)


def along_runs(data: xr.Dataset) -> list[str]:
    """`time`, after `episode` if the data have several."""
    holder = data.get("position", data)
    return [dim for dim in _ALONG if dim in holder.dims]


def check_recorded(scene: Scene, data: Any) -> None:
    """For a scene of variables alone, whose data need no `position`."""
    names = [*scene.variables, *scene.inputs]
    if not isinstance(data, xr.Dataset) or "time" not in data.dims:
        raise InputError(
            f"A run must be a DataFrame or an xarray Dataset with some of {names} over time, not "
            f"this {type(data).__name__}."
        )
    if not any(name in data for name in (*scene.variables, *fields_of(scene))):
        raise InputError(
            f"The data hold {list(data.data_vars)}, and none of the graph's variables, "
            f"{list(scene.variables)}. Rename the columns or the nodes."
        )


def fill_variables(scene: Scene, data: xr.Dataset, seen: Array) -> None:
    """Write what was measured of each variable into `seen[..., time, body, :]`."""
    data = without_poses(scene, data)
    for row, name in zip(scene.variable_rows, scene.variables, strict=True):
        if name in data:
            seen[..., row, scene.value] = _numbers(data, name)


def check_positive(scene: Scene, time: Array, seen: Array) -> None:
    for frame, row in np.argwhere((seen[..., scene.value] <= 0) & scene.relative):
        raise InputError(
            f"{scene.bodies[row]!r} is {seen[frame, row, scene.value]:g} at t = "
            f'{moment(time[frame])}, but error="relative" needs values above zero. Use NaN for '
            'what was not seen, or error="absolute".'
        )


def signals_of(scene: Scene, data: xr.Dataset) -> dict[Hashable, Signal]:
    """The inputs of one run."""
    found, time = dict[Hashable, Signal](), data["time"].values.astype(float)
    for name, part in scene.inputs.items():
        if name not in data:
            raise InputError(
                f"The graph has the Input {name!r}, and the data hold only {list(data.data_vars)}. "
                "Add its record, or rename it."
            )
        found[name] = samples_of(time, _numbers(data, name), part, f"The input {name!r}")
    return found


def warn_of_unused(scene: Scene, data: xr.Dataset) -> None:
    """A misspelt column would leave its variable hidden."""
    used = {*scene.variables, *scene.inputs, *(f"true_{name}" for name in scene.variables)}
    used |= {"position_sd"} if scene.tangible else set()
    unused = [
        name
        for name, own in data.data_vars.items()
        if name not in used and "time" in own.dims and set(own.dims) <= set(_ALONG)
    ]
    if unused:
        data = without_poses(scene, data)
        hidden = [name for name in scene.variables if name not in data]
        warnings.warn(
            f"The data hold {unused}, which the graph has no node for."
            + f" They lack {hidden}, which are taken to be hidden." * bool(hidden),
            InferenceWarning,
            stacklevel=5,
        )


def _numbers(data: xr.Dataset, name: Hashable) -> Array:
    own, dims = data[name], along_runs(data)
    if own.dtype.kind not in "biuf" or set(own.dims) - set(dims):
        raise InputError(
            f"{name!r} must hold one number for each time, but is {own.dtype} over {own.dims}. Use "
            "NaN, or an empty cell, for what was not seen."
        )
    values = own.variable.set_dims({dim: data.sizes[dim] for dim in dims}).values.astype(float)
    if np.isinf(values).any():
        frame = np.argwhere(np.isinf(values))[0][-1]
        raise InputError(f"{name!r} is infinite in frame {frame}. Use NaN for what was not seen.")
    return values
