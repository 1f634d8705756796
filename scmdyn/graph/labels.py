"""Flat values and states as labelled xarray data."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from scmdyn._arrays import Array
from scmdyn.graph.mechanism import mechanism_in
from scmdyn.graph.poses import with_poses
from scmdyn.graph.rotations import QUATERNION_NAMES, quaternion_of, with_steady_signs
from scmdyn.graph.scene import AXIS_NAMES, Scene
from scmdyn.parameters.declared import AXES


def key_array(keys: Sequence[Hashable]) -> Array:
    """Node keys as a coordinate. Mixed keys stay as they are and do not turn into text."""
    if all(isinstance(key, str) for key in keys) or all(
        isinstance(key, int | np.integer) for key in keys
    ):
        return np.array(keys)
    return np.fromiter(keys, object, len(keys))


def owners_along(scene: Scene, dimension: str) -> Sequence[Hashable]:
    """The owners that label a dimension: node keys, or indices of edges."""
    if mechanism_in(scene.graph):
        return next(list(p.columns) for p in scene.parameters.values() if p.dimension == dimension)
    if fixtures := [p for p in scene.fixtures if p.part._node_dimension == dimension]:
        return [scene.nodes[p.ends[0]] for p in fixtures]
    return {"body": scene.tangible, "node": scene.nodes, "edge": range(len(scene.edges))}[dimension]


def labelled_values(scene: Scene, values: Array, dims: tuple[str, ...]) -> xr.Dataset:
    """One variable for each parameter and each `Shared`. An owner that lacks one has NaN."""
    return labelled_by(scene, lambda at: np.where(at >= 0, values[..., at], np.nan), dims)


def labelled_by(scene: Scene, pick: Callable[[Array], Array], dims: tuple[str, ...]) -> xr.Dataset:
    """The same, where `pick(columns)` gives `values[..., columns]`, and NaN for the column -1."""
    data: dict[str, Any] = {}
    for unknown in scene.unknowns:
        if unknown.shared and unknown.site not in scene.parameters:
            drawn = pick(np.array([columns[0] for columns in unknown.columns]))
            if drawn.shape[-1] == 1:
                data[unknown.site] = dims, drawn[..., 0]
            else:
                along = "axis" if drawn.shape[-1] == scene.axes else f"{unknown.site}_component"
                data[unknown.site] = (*dims, along), drawn
    for name, parameter in scene.parameters.items():
        lacking = np.full(len(next(iter(parameter.columns.values()))), -1)
        if parameter.dimension is None:
            columns, own = parameter.columns[None], []
        else:
            owners, own = owners_along(scene, parameter.dimension), [parameter.dimension]
            columns = np.array([parameter.columns.get(owner, lacking) for owner in owners])
        if parameter.size is None:
            columns = columns[..., 0]
        else:
            own.append("axis" if parameter.size == AXES else f"{name}_component")
        data[name] = (*dims, *own), pick(columns)
    return _with_coordinates(scene, xr.Dataset(data))


def labelled_states(scene: Scene, states: Array, dims: tuple[str, ...]) -> xr.Dataset:
    """`states[..., body, :]` as each variable, position and velocity, and spin where it is."""
    rows = zip(scene.variable_rows, scene.variables, strict=True)
    variables = {name: (dims, states[..., row, scene.value]) for row, name in rows}
    if not scene.tangible:
        return with_poses(scene, xr.Dataset(variables))
    return _labelled_bodies(scene, states[..., : len(scene.tangible), :], dims).assign(variables)


def _labelled_bodies(scene: Scene, states: Array, dims: tuple[str, ...]) -> xr.Dataset:
    spinning, rolling = (each[: len(scene.tangible)] for each in (scene.spinning, scene.rolling))
    vector, scalar = (*dims, "body", "axis"), (*dims, "body")
    data = xr.Dataset(
        {
            "position": (vector, states[..., scene.position]),
            "velocity": (vector, states[..., scene.velocity]),
        }
    )
    if scene.spins and scene.axes == 2:
        data["angle"] = scalar, np.where(spinning, states[..., scene.freedoms - 1], np.nan)
        data["angular_velocity"] = scalar, np.where(spinning, states[..., -1], np.nan)
        if scene.rolls:
            data["roll"] = vector, np.where(rolling[:, None], states[..., -3:-1], np.nan)
    elif scene.spins:
        spin = np.where(spinning[:, None], states[..., scene.angular_velocity], np.nan)
        data["angular_velocity"] = vector, spin
    if scene.rigid:
        draw, time = (dims.index(dim) if dim in dims else None for dim in ("draw", "time"))
        quaternion = with_steady_signs(quaternion_of(states[..., scene.orientation]), draw, time)
        data["orientation"] = (*scalar, "quaternion"), quaternion
        data.coords["quaternion"] = list(QUATERNION_NAMES)
    return _with_coordinates(scene, data)


def with_unit_orientation(data: xr.Dataset) -> xr.Dataset:
    """An average of states, whose quaternions are scaled back into rotations."""
    if "orientation" not in data:
        return data
    length = (data["orientation"] ** 2).sum("quaternion", skipna=False) ** 0.5
    return data.assign(orientation=data["orientation"] / length)


def _with_coordinates(scene: Scene, data: xr.Dataset) -> xr.Dataset:
    if not scene.tangible:
        owned = {p.dimension for p in scene.parameters.values() if p.dimension in data.dims}
        return data.assign_coords({dim: key_array(owners_along(scene, str(dim))) for dim in owned})
    data.coords["axis"] = list(AXIS_NAMES[: scene.axes])
    of_nodes = {"body", "node", *(p.part._node_dimension for p in scene.fixtures)}
    for dimension in of_nodes.intersection(map(str, data.dims)):
        data.coords[dimension] = key_array(owners_along(scene, dimension))
    if "edge" in data.dims:
        data.coords["edge"] = scene.edge_labels
        for name, ends in zip(("edge_a", "edge_b"), zip(*scene.edges, strict=True), strict=True):
            data.coords[name] = "edge", key_array(ends)
    return data


def unknowns_only(scene: Scene, data: xr.Dataset) -> xr.Dataset:
    """`labelled_values` without what is known, and with each `Shared` once.

    A variable that keeps only part of a dimension gets its own, such as `mass_body`, unless all
    that use the dimension keep the same part.
    """
    own = np.zeros(len(scene.known))
    for unknown in scene.unknowns:
        columns = [c[0] for c in unknown.columns]
        own[columns] = not unknown.shared or unknown.site in scene.parameters
    computed = [formula.column for formula in scene.formulas]
    own[computed] = scene.uncertain[computed]
    marks, kept = labelled_values(scene, own, ()), {}
    for name, mark in marks.data_vars.items():
        variable = data[name].drop_vars(["edge_a", "edge_b"], errors="ignore")
        places = np.argwhere(mark.values == 1)
        sides = {dim: np.unique(places[:, i]) for i, dim in enumerate(mark.dims)}
        if name not in scene.parameters:
            kept[name] = variable
        elif len(places) == np.prod([len(side) for side in sides.values()]) > 0:
            kept[name] = variable.isel(sides)
        elif len(places):
            picks = {
                dim: xr.DataArray(places[:, i], dims=f"{name}_entry") for i, dim in enumerate(sides)
            }
            variable = variable.isel(picks)
            labels = [
                " ".join(map(str, each))
                for each in zip(*(variable[d].values for d in sides), strict=True)
            ]
            kept[name] = variable.drop_vars(sides, errors="ignore").assign_coords(
                {f"{name}_entry": labels}
            )
    for dim in {dim for variable in kept.values() for dim in variable.dims}:
        users = [name for name, variable in kept.items() if dim in variable.dims]
        if len({tuple(kept[name][dim].values) for name in users}) > 1:
            kept |= {name: kept[name].rename({dim: f"{name}_{dim}"}) for name in users}
    return xr.Dataset(kept)
