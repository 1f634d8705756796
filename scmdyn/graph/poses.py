"""The variables of a mechanism's free bodies and ball joints, as the vectors that users see."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from scmdyn._errors import InputError, not_among
from scmdyn._plain import components, number_in
from scmdyn.graph.changes import Relative
from scmdyn.graph.mechanism import mechanism_in
from scmdyn.graph.rotations import QUATERNION_NAMES, not_unit, with_steady_signs
from scmdyn.graph.scene import AXIS_NAMES, Scene
from scmdyn.parameters.declared import size_of

_ALONG = {"axis": list(AXIS_NAMES), "quaternion": list(QUATERNION_NAMES)}


def fields_of(scene: Scene) -> dict[str, dict[str, list[str]]]:
    """For `position` and its like, the variables that hold each body's components."""
    mechanism, found = mechanism_in(scene.graph), dict[str, dict[str, list[str]]]()
    for body, joint in mechanism.poses.items() if mechanism else ():
        assert mechanism is not None
        coordinates, velocities = map(list, mechanism.joints[joint])
        own = {"position": coordinates[:-4], "velocity": velocities[:-3]}
        own |= {"orientation": coordinates[-4:], "angular_velocity": velocities[-3:]}
        for field in filter(own.get, own):
            found.setdefault(field, {})[body] = own[field]
    return found


def field_of_variables(scene: Scene) -> dict[Any, str]:
    """For each of those variables, the vector that it is a component of."""
    fields = fields_of(scene)
    return {name: field for field in fields for own in fields[field].values() for name in own}


def by_variable(scene: Scene, given: Mapping[Any, Any]) -> dict[Any, Any]:
    """`given`, with what it has for a vector under each of that vector's variables."""
    fields = field_of_variables(scene)
    found = {name: given[field] for name, field in fields.items() if field in given}
    return found | {name: own for name, own in given.items() if name not in fields.values()}


def with_poses(scene: Scene, data: xr.Dataset, prefix: str = "") -> xr.Dataset:
    """`data` with those vectors, where it has their variables. A body that lacks one has NaN."""
    fields, vectors = fields_of(scene), xr.Dataset()
    for field, bodies in fields.items():
        dim = _dimension(field)
        present = {b: [prefix + n for n in names] for b, names in bodies.items()}
        present = {b: names for b, names in present.items() if all(n in data for n in names)}
        if present:
            each = [data[names].to_dataarray(dim).drop_vars(dim) for names in present.values()]
            vector = xr.concat(each, "body").transpose(..., "body", dim)
            vector = vector.assign_coords({"body": list(present), dim: _ALONG[dim]})
            vector = vector.reindex(body=list(fields["orientation"]))
            vectors[prefix + field] = _as_rotations(vector) if dim == "quaternion" else vector
    return data.assign(vectors.data_vars) if fields else data


def as_measured(scene: Scene, run: xr.Dataset) -> xr.Dataset:
    """A simulated run with those vectors in place of their variables."""
    names = field_of_variables(scene)
    run = with_poses(scene, with_poses(scene, run), "true_")
    return run.drop_vars([*names, *(f"true_{name}" for name in names)], errors="ignore")


def without_poses(scene: Scene, data: xr.Dataset) -> xr.Dataset:
    """`data` with the variables of each vector in its place."""
    found, fields = {}, fields_of(scene)
    given = [field for field in fields if field in data]
    for field in given:
        vector = _checked(data[field], field)
        for label in vector["body"].values.tolist():
            own = vector.sel(body=label, drop=True)
            if str(label) in fields[field]:
                own = _as_rotations(own) if field == "orientation" else own
                for index, name in enumerate(fields[field][str(label)]):
                    found[name] = own.isel({own.dims[-1]: index}, drop=True)
            elif own.notnull().any():
                raise not_among(f"body whose {field} is read, and is called", label, fields[field])
    return data.drop_vars(given).assign(found) if given else data


def as_values(scene: Scene, field: str, value: Any) -> dict[str, Any]:
    """What `do(position=...)` or its like asks for, as `do(value=...)` takes it."""
    bodies, found = fields_of(scene)[field], dict[str, Any]()
    for body, new in (
        value if isinstance(value, Mapping) else dict.fromkeys(bodies, value)
    ).items():
        if body not in bodies:
            raise not_among("free body", body, bodies)
        what, names = f"The {field} of body {body!r}", _ALONG[_dimension(field)]
        amount = new.amount if isinstance(new, Relative) else new
        if isinstance(new, Relative) and size_of(amount) is None:
            amount = [amount] * len(names)
        if not np.iterable(amount) or size_of(amount) != len(names):
            raise InputError(f"{what} needs one value for each of {names}, not {new!r}.")
        each = list(components(amount, names, what))
        if isinstance(new, Relative):
            each = [Relative(new.verb, own) for own in each]
        numbers = [number_in(own) for own in each]
        if field == "orientation" and (None in numbers or not_unit(np.array(numbers))):
            raise InputError(f"{what} needs a unit quaternion (w, x, y, z), not {new!r}.")
        found |= dict(zip(bodies[body], each, strict=True))
    return found


def _dimension(field: str) -> str:
    return "quaternion" if field == "orientation" else "axis"


def _checked(vector: xr.DataArray, field: str) -> xr.DataArray:
    """With its components last, and in order."""
    names, own = _ALONG[_dimension(field)], set(vector.dims) - {"episode", "time", "body"}
    sized = [vector.sizes[dim] for dim in own] == [len(names)]
    if not sized or "body" not in vector.indexes or vector.dtype.kind not in "iuf":
        raise InputError(
            f"{field} needs the numbers {names} for each body and time, with the bodies named as "
            f"in the model's file, but is {vector.dtype} over {dict(vector.sizes)}."
        )
    if vector.indexes["body"].has_duplicates:
        raise InputError(f"{field} has a body twice. Give each body its own label.")
    (dim,) = own
    vector = vector.sel({dim: names}) if set(vector[dim].values.tolist()) == set(names) else vector
    vector = vector.transpose(..., dim).astype(float)
    if field == "orientation" and not_unit(vector.values).any():
        raise InputError(
            "orientation needs unit quaternions (w, x, y, z), or NaN for what was not seen."
        )
    return vector


def _as_rotations(quaternion: xr.DataArray) -> xr.DataArray:
    """Of unit length, and with signs that do not leap, even over frames that were not seen."""
    dims, values = quaternion.dims, quaternion.values
    values = values / np.linalg.norm(values, axis=-1, keepdims=True).clip(np.finfo(float).tiny)
    draw, time = (dims.index(dim) if dim in dims else None for dim in ("draw", "time"))
    known = np.isfinite(values).all(axis=-1, keepdims=True)
    if time is not None:
        frames = np.expand_dims(np.arange(values.shape[time]), [*range(1, values.ndim - time)])
        latest = np.maximum.accumulate(known * frames, axis=time)
        values = np.take_along_axis(values, latest, axis=time)
    return quaternion.copy(data=np.where(known, with_steady_signs(values, draw, time), np.nan))
