"""Fresh runs of a scene, with the values that made them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from scmdyn._arguments import check_room
from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn._plain import index_among
from scmdyn.engines.choice import engine_for
from scmdyn.engines.equations.code import check_finite
from scmdyn.graph.arrangements import ARRANGEMENTS
from scmdyn.graph.changes import Drawing, Relative
from scmdyn.graph.clashes import resolved
from scmdyn.graph.first_values import FirstValues
from scmdyn.graph.geometry import Geometry
from scmdyn.graph.interventions import Intervention, parse
from scmdyn.graph.labels import labelled_states, labelled_values
from scmdyn.graph.mechanism import mechanism_in
from scmdyn.graph.poses import as_measured, by_variable, fields_of
from scmdyn.graph.prior import Prior
from scmdyn.graph.rotations import turned
from scmdyn.graph.scene import Scene
from scmdyn.graph.signals import Samples
from scmdyn.graph.sinking import vanished
from scmdyn.graph.starts import draw_states
from scmdyn.graph.tracks import UNMEASURED
from scmdyn.parameters.declared import size_of
from scmdyn.physics.rod import Rod


def simulate(
    scene: Scene,
    time: Array,
    episodes: int,
    noise: float | Mapping[str, float],
    rng: np.random.Generator,
    arguments: Mapping[str, Any],
) -> xr.Dataset:
    """Runs over `episode`. With `noise`, the velocities stay exact and are marked as unmeasured."""
    for name in {"at", "until", "when"}.intersection(arguments):
        raise InputError(
            f"simulate sets values from the start. For {name}=, use abduct(...).do(...)."
        )
    numbers = episodes * len(time) * len(scene.bodies) * 2 * scene.freedoms
    check_room(numbers, "Ask for fewer episodes or frames.")
    given, drawing = parse(scene, arguments), Drawing(rng, np.arange(episodes))
    values, labels = Prior(scene).sample(episodes, rng), list[Any](range(episodes))
    for column, known in scene.by_episode.items():
        labels = [*next(iter(scene.by_episode.values()))]
        if len(labels) != episodes or known.keys() != set(labels):
            raise InputError(
                f"The graph has values for the episodes {labels}. Simulate just those."
            )
        values[:, column] = [known[label] for label in labels]
    values = given.new_values(scene, Prior(scene).computed(values), drawing, set())
    scene = given.masked(scene)
    _check_inputs(scene, time)
    scene = _as_recorded(scene, time)
    start = first_states(scene, values, given, drawing, time[0])
    states = engine_for(scene).advance(values, start, time).states
    if np.isnan(states[:, -1]).any():
        if scene.has_equations:
            draw, frame = np.argwhere(np.isnan(states).any(axis=(2, 3)))[0]
            last = values[[draw]], states[[draw], frame - 1], time[frame - 1]
            check_finite(scene, *last, ahead=time[frame] - time[frame - 1])
        raise InputError(
            "The motion could not be integrated: it is too stiff or too fast for the time between "
            "frames, or grows without bound. Check the units of the parameters and the forces."
            + " A ball may also be crushed against something that cannot yield."
            * bool(scene.routes)
        )
    states = vanished(scene, values, states)
    states[:, :, sorted(scene.removed)] = np.nan
    return labelled_runs(scene, values, states, time, noise, rng).assign_coords(episode=labels)


def _check_inputs(scene: Scene, time: Array) -> None:
    for name in scene.inputs:
        if name not in scene.signals or not scene.signals[name].known(time).all():
            raise InputError(
                f"The Input {name!r} needs a value at each of these times. Pass "
                f"input={{{name!r}: ...}}, with a number, a Series over time or a function of time."
            )


def _as_recorded(scene: Scene, time: Array) -> Scene:
    """A held input that is a function changes at frames alone, so that its record is what acted."""
    held = {
        name: Samples(time, scene.signals[name].at(time[0], time - time[0]), part)
        for name, part in scene.inputs.items()
        if part.interpolation == "previous" and not isinstance(scene.signals[name], Samples)
    }
    return replace(scene, signals={**scene.signals, **held}) if held else scene


def labelled_runs(
    scene: Scene,
    values: Array,
    states: Array,
    time: Array,
    noise: float | Mapping[str, float],
    rng: np.random.Generator,
) -> xr.Dataset:
    """`states[episode, time, body, :]`, NaN for an absent body, as they would be measured."""
    names, dims = ["position"] * bool(scene.tangible) + list(scene.variables), ("episode", "time")
    sds: dict[Any, float] = (
        by_variable(scene, noise) if isinstance(noise, Mapping) else dict.fromkeys(names, noise)
    )
    for name in sds:
        index_among("measured variable", name, names)
    run = xr.Dataset()
    if scene.tangible:
        run = _measured_bodies(scene, values, states, sds.get("position", 0.0), rng)
    for row, (name, variable) in enumerate(scene.variables.items(), len(scene.tangible)):
        run[name] = true = xr.DataArray(states[:, :, row, scene.value], dims=dims)
        if sds.get(name):
            errors = sds[name] * rng.standard_normal(true.shape)
            run[name] = true * np.exp(errors) if variable._relative else true + errors
            run[f"true_{name}"] = true
    for name in scene.inputs:
        recorded = scene.signals[name].at(time[0], time - time[0])
        run[name] = dims, np.tile(recorded, (len(states), 1))
    known = labelled_values(scene, values, ("episode",))
    if fields_of(scene):  # all bodies have a mass, and few a position
        run = as_measured(scene, run).reindex(body=known["body"])
    run = run.merge(known, compat="no_conflicts", join="exact")
    return run.assign_coords(time=time, episode=np.arange(len(states)))


def _measured_bodies(
    scene: Scene, values: Array, states: Array, noise: float, rng: np.random.Generator
) -> xr.Dataset:
    bodies = states[:, :, : len(scene.tangible)]
    if noise:  # an angle is as noisy as a mark on the rim would make it
        exact = bodies[..., scene.position].copy()
        errors = noise * rng.standard_normal((*bodies.shape[:-1], scene.freedoms))
        errors[..., scene.angle] /= scene.radii(values)[:, None, : len(scene.tangible), None]
        if scene.rigid:
            turns = bodies[..., scene.orientation]
            errors[..., scene.orientation] = turned(turns, errors[..., scene.orientation]) - turns
        bodies[..., : scene.freedoms] += errors
    run = labelled_states(scene, states, ("episode", "time"))
    if noise:
        run["true_position"] = run["position"].dims, exact
        for name in {"velocity", "angular_velocity"}.intersection(run.data_vars):
            run[name].attrs[UNMEASURED] = 1
    if scene.rolls:
        run["roll"].attrs[UNMEASURED] = 1
    if np.isnan(bodies[:, 0, :, 0]).any() or scene.sinks:
        run["present"] = run["position"].notnull().all("axis")
    return run


def by_kind(scene: Scene, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """With the variables and inputs that are given by name under "value" and "input"."""
    found = dict(arguments)
    for kind, names in (("value", scene.variables), ("input", scene.inputs)):
        given = [name for name in found if name in names and not isinstance(found[name], Mapping)]
        if own := {name: found.pop(name) for name in given}:
            found[kind] = {**found.get(kind, {}), **own}
    return found


def axes_in(arguments: Mapping[str, Any]) -> int | None:
    """The number of axes that the given vectors imply, if any."""
    for name in ("initial", "position", "velocity", "gravity"):
        value = arguments.get(name)
        if isinstance(value, Mapping) and not isinstance(value, xr.Dataset):
            value = next(iter(value.values()), None)
        if isinstance(value, xr.Dataset | xr.DataArray):
            return value.sizes.get("axis")
        while isinstance(value, list | tuple | np.ndarray) and size_of(value) and size_of(value[0]):
            value = value[0]
        if size_of(value) in (1, 2, 3):
            return size_of(value)
    return None


def episodes_in(arguments: Mapping[str, Any]) -> int | None:
    """The number of episodes that the given arrays imply, if any."""
    for name, value in arguments.items():
        if isinstance(value, xr.DataArray) and "episode" in value.dims:
            return value.sizes["episode"]
        if name in ("position", "velocity") and isinstance(value, np.ndarray) and value.ndim == 3:
            return len(value)
    return None


def first_states(
    scene: Scene, values: Array, given: Intervention, drawing: Drawing, time: float | None = None
) -> Array:
    if not scene.variables:
        return _first_bodies(scene, values, given, drawing, time)
    own = [edit for edit in given.states if edit.owner in scene.variable_rows]
    state = np.zeros((len(values), len(scene.bodies), 2 * scene.freedoms))
    if scene.tangible:
        others = [edit for edit in given.states if edit.owner not in scene.variable_rows]
        state = _first_bodies(scene, values, replace(given, states=others), drawing, time)
    initial = FirstValues(scene)
    initial.fill(state, drawing.rng.standard_normal((len(values), len(initial))))
    if mechanism := mechanism_in(scene.graph):  # as in MuJoCo, it starts at rest in the file's pose
        start = dict(zip(mechanism.coordinates, mechanism.start, strict=True))
        for name in mechanism.variables:
            state[:, scene.variable_index(name), scene.value] = start.get(name, 0.0)
    frame = None if given.frame is None else np.where(initial.entries, given.frame, np.nan)
    return Intervention(states=own, frame=frame).new_state(state, drawing)


def _first_bodies(
    scene: Scene, values: Array, given: Intervention, drawing: Drawing, time: float | None
) -> Array:
    stated = given.states or given.frame is not None
    if not (stated or scene.placed(Rod) or scene.start in ARRANGEMENTS):
        return draw_states(scene, values, drawing.rng, time=time)  # which leaves nothing to mend
    poses = ("position", "orientation", *["angle"] * scene.cornered)
    placing = [e for e in given.states if e.name in poses and type(e.value) is not Relative]
    blank = np.full((len(values), len(scene.bodies), 2 * scene.freedoms), np.nan)
    placed = Intervention(states=placing, frame=given.frame).new_state(blank, drawing)
    turns = placed[..., scene.orientation] if scene.cornered else None
    state = draw_states(scene, values, drawing.rng, placed[..., scene.position], turns, time)
    if np.isnan(placed[..., scene.position]).any():  # closed loops of rods are drawn open
        settled = Geometry(scene).settle(values, state)
        state = np.where(np.isnan(placed), settled, state)
    rest = [edit for edit in given.states if not any(edit is other for other in placing)]
    state = Intervention(states=rest).new_state(np.where(np.isnan(placed), state, placed), drawing)
    # Frames of a run with step timing overlap as a matter of course.
    slack = Geometry(scene).reaches(values) / 2 if scene.timing == "step" else 0.0
    return resolved(scene, values, state, slack=slack, measured=given.frame is not None, time=time)
