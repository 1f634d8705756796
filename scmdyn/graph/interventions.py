"""Reads the arguments of `do`, and applies them to a scene, its values and a state."""

import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from scmdyn._arrays import Array
from scmdyn._copying import captured
from scmdyn._errors import InferenceWarning, InputError, not_among
from scmdyn._plain import find, index_among, listed, number_in, plain
from scmdyn.graph.changes import Drawing, Relative
from scmdyn.graph.mechanism import mechanism_in
from scmdyn.graph.poses import as_values, fields_of
from scmdyn.graph.records import as_dataset
from scmdyn.graph.rotations import not_unit, turned, vector_of
from scmdyn.graph.scene import Scene
from scmdyn.graph.signals import changed_signal
from scmdyn.graph.tracks import STATE_FIELDS, align, field_slices
from scmdyn.parameters.callbacks import Callback
from scmdyn.parameters.declared import size_of
from scmdyn.parameters.domains import REAL, Domain
from scmdyn.physics.part import Fixture
from scmdyn.physics.rod import Rod
from scmdyn.physics.routes import Route


class Edit(NamedTuple):
    """A new value for some columns of `values`, or for some entries of one body's state."""

    name: str
    owner: Any
    what: str
    columns: Array
    domain: Domain
    value: Any


@dataclass
class Intervention:
    """One call of `do`. Its edits apply in order, at the time `at` or else at the start.

    With `when`, they wait from then on until that is true. All but states are undone at `until`.
    """

    at: float | None = None
    until: float | None = None
    when: Callback | None = None
    values: list[Edit] = field(default_factory=list)
    states: list[Edit] = field(default_factory=list)
    frame: Array | None = None  # [body, :], NaN where the abducted state is kept
    frame_sd: float = 0.0  # the largest error that the frame states for a position
    removed: list[int] = field(default_factory=list)
    cut: list[int] = field(default_factory=list)
    routes: dict[int, Route] = field(default_factory=dict)
    severed: list[int] = field(default_factory=list)
    held: list[int] = field(default_factory=list)
    inputs: dict[Hashable, Any] = field(default_factory=dict)

    def masked(self, scene: Scene) -> Scene:
        scene = scene.without(bodies=self.removed, edges=self.cut).following(self.routes)
        if not (self.severed or self.held or self.inputs):
            return scene
        signals = dict(scene.signals)
        for name, value in self.inputs.items():
            signals[name] = changed_signal(
                signals.get(name), value, scene.inputs[name], f"The input {name!r}"
            )
        severed, held = scene.severed.union(self.severed), scene.held.union(self.held)
        return replace(scene, severed=severed, held=held, signals=signals)

    def new_values(
        self, scene: Scene, values: Array, drawing: Drawing, detached: set[int]
    ) -> Array:
        """`detached` holds the columns that no longer follow their `Shared` or their parents. It
        is added to.
        """
        values = values.copy()
        for edit in self.values:
            if edit.name == "shared":
                users = [u for u in edit.columns.T if detached.isdisjoint(u)]
                if users:
                    new = drawing.changed(edit.value, values[:, users[0]], edit.domain, edit.what)
                    values[:, np.array(users)] = new[:, None]
            else:
                old = values[:, edit.columns]
                values[:, edit.columns] = drawing.changed(edit.value, old, edit.domain, edit.what)
                detached.update(edit.columns.tolist())
                if edit.name == "wall_normal" and not values[:, edit.columns].any(axis=1).all():
                    raise InputError(f"{edit.what} is zero. Point it towards the balls.")
            _recompute(scene, values, edit, detached)
        _check_masses(self.masked(scene), values)
        return values

    def new_state(self, state: Array, drawing: Drawing, gone: Array | None = None) -> Array:
        """A body that is `gone[draw, body]` is NaN, and stays so."""
        state = state.copy() if gone is None else np.where(gone[..., None], 0.0, state)
        if self.frame is not None:
            state = np.where(np.isnan(self.frame), state, self.frame)
        for edit in self.states:
            body = state[:, edit.owner]
            old = body[:, edit.columns]
            if edit.name == "orientation":
                body[:, edit.columns] = _oriented(edit, old, drawing)
            else:
                body[:, edit.columns] = drawing.changed(edit.value, old, edit.domain, edit.what)
        return state if gone is None else np.where(gone[..., None], np.nan, state)

    def rests_on_mass_scale(self, scene: Scene) -> bool:
        """Whether it gives some masses, but not all, a value in absolute units."""
        there = [body for body in range(len(scene.tangible)) if body not in scene.removed]
        masses = scene.of_bodies("mass")[there]
        absolute = {
            column
            for edit in self.values
            if not (isinstance(edit.value, Relative) and edit.value.verb == "scale")
            for column in edit.columns.flat
        }
        return 0 < len(absolute.intersection(masses)) < len(masses)


def _recompute(scene: Scene, values: Array, edit: Edit, detached: set[int]) -> None:
    """Passes an edit on to what is computed from its columns, in place."""
    changed = set(edit.columns.flat)
    for formula in scene.formulas:
        if formula.column not in detached and not changed.isdisjoint(formula.read):
            values[:, formula.column] = formula.checked(
                values, "after this change", "Give another."
            )
            changed.add(formula.column)


def _oriented(edit: Edit, old: Array, drawing: Drawing) -> Array:
    """A quaternion sets the orientation, and a shift turns it about the world's axes."""
    if isinstance(edit.value, Relative) and edit.value.verb == "shift":
        return turned(old, drawing.changed(edit.value.amount, old, REAL, f"{edit.what}'s turn"))
    cure = "Give a unit quaternion (w, x, y, z), or sd.shift(turn) with a rotation vector."
    if isinstance(edit.value, Relative):
        raise InputError(f"{edit.what} cannot be scaled. {cure}")
    new = drawing.changed(edit.value, np.zeros((len(old), 4)), REAL, edit.what)
    if len(wrong := new[not_unit(new)]):
        raise InputError(f"{edit.what} has the length {np.linalg.norm(wrong[0]):.3g}. {cure}")
    return vector_of(new)


def plain_call(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `do` as plain values. A Series of names or along a path is read in order."""
    call = {}
    for name, value in arguments.items():
        if name in ("remove", "cut") and isinstance(value, pd.Series):
            value = value.tolist()
        if name == "input":
            call[name] = _plain_inputs(value)
        elif name == "when":
            call[name] = _callback(value)
        elif name == "initial":
            call[name] = as_dataset(value)
        else:
            call[name] = value if str(name).endswith("_path") else plain(value)
    return call


def _callback(value: Any) -> Any:
    return Callback(captured(value, {})) if callable(value) else value


def _plain_inputs(inputs: Any) -> dict[Hashable, Any]:
    inputs = as_dataset(inputs)
    if not isinstance(inputs, Mapping):
        raise InputError(f'input= takes a dict such as {{"u": 2.0}}, not {inputs!r}.')
    found = {}
    for name, value in inputs.items():
        if isinstance(value, pd.Series):
            value = xr.DataArray(value.to_numpy(), {"time": value.index.to_numpy()})
        found[name] = _callback(plain(value))
    return found


def parse(scene: Scene, arguments: Mapping[str, Any]) -> Intervention:
    paths = [f"{scene.fixture(node).part._node_dimension}_path" for node in scene.routes]
    valid = [*scene.parameters, *dict.fromkeys(paths), *field_slices(scene), *fields_of(scene)]
    valid += ["initial", "shared", "remove", "cut", "at", "until", "when"]
    valid += ["value", "hold"] * bool(scene.variables) + ["input"] * bool(scene.inputs)
    result = Intervention()
    # A Shared goes first, so that an edge or body named in the same call departs from it.
    for name, value in sorted(plain_call(arguments).items(), key=lambda item: item[0] != "shared"):
        if name not in valid and (name in scene.variables or name in scene.inputs):
            cure = f"value={{{name!r}: ...}} or hold=" if name in scene.variables else "input="
            raise InputError(f"{name!r} is a node, and no parameter. Use {cure}{{{name!r}: ...}}.")
        if name in STATE_FIELDS and name not in valid and scene.tangible:
            raise InputError(f"There is no {name} to set. {_no_such_state(scene, name)}")
        if name not in valid:
            raise not_among("intervention", name, valid)
        if name in scene.parameters:
            result.values += _parameter_edits(scene, name, value)
        elif name in ("at", "until"):
            setattr(result, name, _time(name, value))
        elif name == "when":
            result.when = _condition(value)
        elif name in ("value", "hold"):
            edits = list(_value_edits(scene, name, value))
            result.states += edits
            result.held += [edit.owner for edit in edits if name == "hold"]
        elif name in fields_of(scene):
            result.states += _value_edits(scene, "value", as_values(scene, name, value))
        elif name == "input":
            for key in value:
                index_among("input", key, list(scene.inputs))
            result.inputs = value
        elif name == "remove":
            _remove(scene, value, result)
        elif name in paths:
            nodes = [node for node, own in zip(scene.routes, paths, strict=True) if own == name]
            result.routes |= _routes(scene, name, nodes, value)
        elif name == "cut":
            _cut(scene, value, result)
        elif name == "initial":
            result.frame, absent = _frame(scene, value)
            result.removed += absent
            if "position_sd" in value and value["position_sd"].dtype.kind in "iuf":
                sds = value["position_sd"].values
                result.frame_sd = float(sds[np.isfinite(sds)].max(initial=0.0))
        elif name == "shared":
            result.values += _shared_edits(scene, value)
        else:
            result.states += _state_edits(scene, name, value)
    _check_until(result)
    return result


def _check_until(change: Intervention) -> None:
    if change.until is None:
        return
    if change.at is not None and not change.until > change.at:
        raise InputError("until= must be later than at=.")
    if change.removed or change.frame is not None or len(change.states) > len(change.held):
        raise InputError(
            "until= ends a change of a parameter, a hold, an input or a cut. A state that is set "
            "or a body that is removed cannot be put back, so give that a call of its own."
        )


def _condition(value: Any) -> Callback | None:
    if not isinstance(value, Callback | None):
        raise InputError(
            f"when= takes a function such as lambda ill: ill > 100, not {value!r}. For a time, "
            "use at=."
        )
    return value


def _value_edits(scene: Scene, name: str, value: Any) -> Iterator[Edit]:
    if not isinstance(value, Mapping):
        example = f"{{{next(iter(scene.variables))!r}: 1.0}}"
        raise InputError(f"{name}= takes a dict such as {example}, not {value!r}.")
    for key, new in value.items():
        row, columns = scene.variable_index(key), np.array([scene.value])
        yield Edit(name, row, f"The value of {key!r}", columns, scene.variables[key]._domain, new)


def _cut(scene: Scene, value: Any, result: Intervention) -> None:
    """A link has a direction, and an edge that holds a part has none."""
    ends, mechanism = [*scene.variables, *scene.inputs], mechanism_in(scene.graph)
    for edge in _edges(scene, value):
        pair = tuple(edge) if isinstance(edge, tuple | list) else (edge,)
        if mechanism:
            mechanism.check_cut(pair)
        if not scene.tangible or any(find(end, ends) is not None for end in pair):
            result.severed.append(index_among("edge", pair, scene.links))
        else:
            result.cut.append(scene.edge_index(edge))


def _remove(scene: Scene, value: Any, result: Intervention) -> None:
    """A fixture acts through its edges alone, so removing it is cutting them."""
    keys, mechanism = listed("remove", value, scene.nodes), mechanism_in(scene.graph)
    for key in mechanism.removed_with(keys) if mechanism else keys:
        if find(key, scene.removable) is not None:
            result.cut += scene.edges_of(index_among("node", key, scene.nodes))
        elif scene.removable and find(key, scene.bodies) is None:
            raise not_among("body or fixture to remove", key, [*scene.bodies, *scene.removable])
        else:
            result.removed.append(scene.body_index(key))


def _routes(scene: Scene, name: str, nodes: list[int], value: Any) -> dict[int, Route]:
    keys, found = {scene.nodes[node]: node for node in nodes}, {}
    for key, path in (value if isinstance(value, Mapping) else dict.fromkeys(keys, value)).items():
        index_among(f"{name} for node", key, list(keys))
        what, placement = f"The {name} of {key!r}", scene.fixture(keys[key])
        if isinstance(path, Relative):
            raise InputError(f"{what} takes a whole path. Or set one of {list(placement.columns)}.")
        assert isinstance(placement.part, Fixture)
        route = Route.of(path, what)
        if route.position.shape[1] != scene.axes:
            raise InputError(f"{what} needs {scene.axes} axes, not {route.position.shape[1]}.")
        found[keys[key]] = placement.part._route(route) or route
    return found


def _no_such_state(scene: Scene, name: str) -> str:
    if name == "roll":
        return "Only a ball on a Table with a rolling resistance has one."
    if name == "orientation":
        return "Only a scene with a Box or a Cylinder has one."
    return "Use orientation=." if scene.rigid else "Give a ball an inertia to let it spin."


def _time(name: str, value: Any) -> float | None:
    if value is None:
        return None
    time = number_in(value)
    if time is None or not np.isfinite(time):
        raise InputError(f"{name}= must be one time on the data's clock, not {value!r}.")
    return time


def _edges(scene: Scene, value: Any) -> list[Any]:
    edges, nodes = listed("cut", value), [*scene.nodes, *scene.inputs]
    one_pair = len(edges) == 2 and all(find(end, nodes) is not None for end in edges)
    return [tuple(edges)] if one_pair else edges


def _by_owner(
    name: str, value: Any, keys: Sequence[Any], dimension: str, vector: bool
) -> Iterator[tuple[Any, Any]]:
    """Pairs of key and value, from a mapping, one value for all, or one for each in order."""
    if isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, xr.DataArray) and dimension in value.dims:
        labels = value[dimension].values.tolist() if dimension in value.coords else keys
        for i, key in enumerate(labels):
            if not value.isel({dimension: i}).isnull().all():  # NaN marks an owner that lacks it
                yield key, value.isel({dimension: i})
    elif isinstance(value, xr.DataArray) and _extent(value) > vector:
        raise InputError(
            f"{name}= is over {value.dims}, and none of those is {dimension!r}. Rename the one "
            "that labels its owners, or select from it."
        )
    elif isinstance(value, np.ndarray) and value.ndim == 2 + vector:
        labelled = xr.DataArray(value, dims=("episode", "owner", "axis")[: value.ndim])
        yield from _by_owner(name, list(labelled.transpose("owner", ...)), keys, "", False)
    elif _is_listing(value) and (not vector or size_of(value[0]) is not None):
        if len(value) != len(keys):
            raise InputError(
                f"{name}= has {len(value)} values for {len(keys)} owners. Give one for each, "
                f"or name them: {name}={{{keys[0]!r}: ...}}."
            )
        yield from zip(keys, value, strict=True)
    else:
        yield from ((key, value) for key in keys)


def _extent(value: xr.DataArray) -> int:
    """Along how many dimensions other than `episode` it has several entries."""
    return sum(size > 1 for dim, size in value.sizes.items() if dim != "episode")


def _is_listing(value: Any) -> bool:
    plain = not isinstance(value, str | xr.DataArray) and hasattr(value, "__getitem__")
    return plain and bool(size_of(value))


def _parameter_edits(scene: Scene, name: str, value: Any) -> Iterator[Edit]:
    parameter = scene.parameters[name]
    if parameter.dimension is None:
        yield Edit(name, None, f"The {name}", parameter.columns[None], parameter.domain, value)
        return
    on_edges = parameter.dimension == "edge"
    keys = [scene.edges[owner] if on_edges else owner for owner in parameter.columns]
    vector = parameter.size is not None
    for key, new in _by_owner(name, value, keys, parameter.dimension, vector):
        owner = scene.edge_index(key) if on_edges else key
        if owner not in parameter.columns or (not on_edges and find(key, keys) is None):
            raise not_among(f"{name} for {parameter.dimension}", key, keys)
        what = f"The {name} of {parameter.dimension} {key!r}"
        yield Edit(name, owner, what, parameter.columns[owner], parameter.domain, new)


def _state_edits(scene: Scene, name: str, value: Any) -> Iterator[Edit]:
    columns = np.arange(2 * scene.freedoms)[field_slices(scene)[name]]
    linear = name in ("position", "velocity")
    turning = scene.rolling if name == "roll" else scene.spinning
    keys = [body for row, body in enumerate(scene.tangible) if linear or turning[row]]
    vector = len(columns) > 1 or (linear and isinstance(value, np.ndarray) and value.ndim > 1)
    for key, new in _by_owner(name, value, keys, "body", vector):
        body = index_among("body", key, scene.tangible)
        if key not in keys and name == "roll":
            raise InputError(f"Body {key!r} does not roll. {_no_such_state(scene, name)}")
        if key not in keys:
            raise InputError(f"Body {key!r} does not spin. Give its Ball an inertia.")
        yield Edit(name, body, f"The {name} of body {key!r}", columns, REAL, new)


def _shared_edits(scene: Scene, value: Any) -> Iterator[Edit]:
    shared = {unknown.site: unknown for unknown in scene.unknowns if unknown.shared}
    if not isinstance(value, Mapping):
        raise InputError(f'shared= takes a dict such as {{"bounce": 0.5}}, not {value!r}.')
    for name, new in value.items():
        if name not in shared:
            raise not_among("Shared", name, shared)
        columns = np.array(shared[name].columns)
        domains = [
            parameter.domain
            for parameter in scene.parameters.values()
            if np.isin(list(parameter.columns.values()), columns).any()
        ]
        narrowest = max(domains, key=lambda domain: (domain.low, domain.excludes_low, -domain.high))
        yield Edit("shared", name, f"The Shared {name!r}", columns, narrowest, new)


def _frame(scene: Scene, data: Any) -> tuple[Array, list[int]]:
    """The states in one frame of data, and the bodies that it lacks."""
    if not isinstance(data, xr.Dataset) or data.sizes.get("time", 1) != 1:
        raise InputError("initial= takes one frame of a trajectory, such as run.isel(time=0).")
    if "episode" in data.dims:
        raise InputError("initial= has episodes and this run has none. Pick one with .sel().")
    data = (
        data if "time" in data.dims else data.drop_vars("time", errors="ignore").expand_dims("time")
    )
    (frame,), (present,) = align(scene, data, partial=True)
    unseen = present & np.isnan(frame[:, scene.position]).all(axis=1)
    unseen[scene.variable_rows] = False
    if unseen.any():
        names = [scene.bodies[body] for body in np.flatnonzero(unseen)]
        warnings.warn(
            f"initial= has no position for the bodies {names}, so they are removed. "
            "To keep them, pass a frame in which they are seen.",
            InferenceWarning,
            stacklevel=2,
        )
    return frame, np.flatnonzero(unseen | ~present).tolist()


def _check_masses(scene: Scene, values: Array) -> None:
    """A ball may be massless only while a rod with mass holds it."""
    carried = values[:, scene.of_bodies("mass")[: len(scene.tangible)]]
    for rod in scene.placed(Rod):
        ends = [end for end in rod.ends if end < len(scene.bodies)]
        carried[:, ends] += values[:, rod.columns["rod_mass"]]
    for body in set(np.flatnonzero((carried <= 0).any(axis=0))) - scene.removed:
        raise InputError(
            f"Body {scene.bodies[body]!r} would have no mass and no rod with mass. Give it a mass."
        )
