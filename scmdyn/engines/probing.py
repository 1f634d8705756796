"""Tells whether a user's function is still the same, by its values at some random states."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from scmdyn._arrays import Array
from scmdyn.engines.calling import State, called_rate
from scmdyn.graph.binding import arguments_of
from scmdyn.graph.detaching import with_function
from scmdyn.graph.maybe import EXISTS
from scmdyn.graph.prior import Prior
from scmdyn.graph.scene import Placement, Scene
from scmdyn.graph.variables import Variable
from scmdyn.parameters.casting import Casting
from scmdyn.physics.force import Force
from scmdyn.physics.part import function_of

_ROWS, _RATE_ROWS = 64, 8  # a rate takes one row at a time
_DECADES = 2  # to either side of 1, over which states are spread when no run gives their size
_SAME = 1e-4  # of a force's size: single precision, rounded as another machine rounds it


class Probe(NamedTuple):
    """The `force[row, axis]` of a scene's `number`-th function, and the arguments that gave it.

    `state` has `time`, `position`, `velocity` and `mass`, each over `[end, row, component]`. The
    ends of a rate are the bodies that it reads, and its force is the rate. That of a `Computed` is
    its value.
    """

    number: int
    state: dict[str, Array]
    parameters: dict[str, Array]
    force: Array


def probes_of(scene: Scene, time: Array | None = None, seen: Array | None = None) -> list[Probe]:
    """One for each function, around the positions `seen[time, body, axis]` if there are any.

    A function that fails there, or that draws random numbers, has none.
    """
    placed = with_function(scene)
    numbers = {(id(_function(p)), len(p.ends)): number for number, p in enumerate(placed)}
    rng, found = np.random.default_rng(0), []
    for number in numbers.values():
        placement, values = placed[number], Prior(scene).sample(_ROWS, rng)
        arguments = arguments_of(scene, placement)
        ends = _ends(scene, placement)
        state = _random_state(scene, ends, values, time, seen, rng) if ends else {}
        parameters = {
            name: np.exp(rng.standard_normal((_ROWS, 1))) if columns is None else values[:, columns]
            for name, (kind, *_, columns) in arguments.items()
            if kind != "body" and not (name == EXISTS and EXISTS in placement.columns)
        }
        force = _force(scene, placement, state, parameters)
        if force is not None and _agree(force, _force(scene, placement, state, parameters)):
            found.append(Probe(number, state, parameters, force))
    formulas = {id(f.function): (number, f) for number, f in enumerate(scene.formulas, len(placed))}
    for number, formula in formulas.values():
        values = Prior(scene).sample(_ROWS, rng)
        parents = {name: values[:, parent.columns] for name, parent in formula.parents.items()}
        found.append(Probe(number, {}, parents, formula.at(values)))
    return found


def changed_force(scene: Scene, probes: Sequence[Probe]) -> str | None:
    """Where the first function is that now gives other values, such as "node 0"."""
    placed = with_function(scene)
    for number, state, parameters, force in probes:
        if number >= len(placed):
            formula = scene.formulas[number - len(placed)]
            values = np.zeros((len(force), len(scene.known)))
            for name, parent in formula.parents.items():
                values[:, parent.columns] = parameters[name]
            if not _agree(force, formula.at(values)):
                return formula.site
            continue
        placement = placed[number]
        if not _agree(force, _force(scene, placement, state, parameters)):
            ends: tuple[Hashable, ...] = tuple(scene.nodes[end] for end in placement.ends)
            return f"node {ends[0]!r}" if len(ends) == 1 else f"edge {ends!r}"
    return None


def proportional(scene: Scene, placement: Placement) -> list[str]:
    """The single numbers among a `Force`'s parameters that it is in proportion to.

    Those for which that holds at rest come last. A stiffness beside a damping is one.
    """
    rng, found = np.random.default_rng(0), []
    values = Prior(scene).sample(_ROWS, rng)
    moving = _random_state(scene, placement.ends, values, None, None, rng)
    names = {name.removeprefix("force_"): name for name in placement.columns if name != EXISTS}
    given = {key: values[:, placement.columns[name]] for key, name in names.items()}
    for state in (moving, moving | {"velocity": 0 * moving["velocity"]}):
        force = _force(scene, placement, state, given)
        if force is None or not np.any(np.abs(force) > 0):
            continue
        for key in given:
            halved = _force(scene, placement, state, given | {key: given[key] / 2})
            if given[key].shape[1] == 1 and _agree(force / 2, halved):
                found.append(names[key])
    return found


def _random_state(
    scene: Scene,
    ends: Sequence[int],
    values: Array,
    time: Array | None,
    seen: Array | None,
    rng: np.random.Generator,
) -> dict[str, Array]:
    scalar, vector = ((len(ends), _ROWS, size) for size in (1, scene.axes))
    if time is None or seen is None:
        place, start = np.zeros(vector), 0.0
        span, extent, speed = 10 ** rng.uniform(-_DECADES, _DECADES, (3, _ROWS, 1))
    else:
        points = seen[np.isfinite(seen).all(axis=-1)]
        place, start = rng.choice(points, vector[:2]), time[0]
        span = 2 * np.ptp(time)  # a forecast may run on
        extent = max(points.std(axis=0).max(), scene.radii(values).mean())
        speed = extent / np.ptp(time) * 10 ** rng.uniform(0, _DECADES, (_ROWS, 1))
    masses = values[:, scene.of_bodies("mass")].T
    pivots = np.full((len(scene.nodes) - len(scene.bodies), _ROWS), np.inf)
    return {
        "time": np.broadcast_to(start + span * rng.random((_ROWS, 1)), scalar),
        "position": place + extent * rng.standard_normal(vector),
        "velocity": speed * rng.standard_normal(vector),
        "mass": np.vstack([masses, pivots])[list(ends), :, None],
    }


def _ends(scene: Scene, placement: Placement) -> list[int]:
    if isinstance(placement.part, Force):
        return list(placement.ends)
    read = arguments_of(scene, placement).values()
    return [scene.nodes.index(each.key) for each in read if each.kind == "body"]


def _force(
    scene: Scene, placement: Placement, state: dict[str, Array], parameters: dict[str, Array]
) -> Array | None:
    """None if the function fails. Saying why is left to the engine."""
    if isinstance(placement.part, Variable):
        return _rate(scene, placement, state, parameters)

    def tensor(rows: Array) -> torch.Tensor:
        return torch.tensor(rows[:, None])  # [draw, node or edge, component]

    ends = range(len(placement.ends))
    near, *far = ({name: tensor(each[end]) for name, each in state.items()} for end in ends)
    given = State(**near, other=State(**far[0], other=None) if far else None)
    try:
        with Casting(torch.float64):
            force = _function(placement)(given, **{k: tensor(v) for k, v in parameters.items()})
        return force.detach().double().expand_as(given.position)[:, 0].numpy().copy()
    except Exception:
        return None


def _rate(
    scene: Scene, placement: Placement, state: dict[str, Array], parameters: dict[str, Array]
) -> Array | None:
    assert isinstance(placement.part, Variable)
    bodies = [name for name, each in arguments_of(scene, placement).items() if each.kind == "body"]
    vectors = {name for name in placement.columns if scene.parameters[name].size}
    found = []
    for row in range(_RATE_ROWS):
        given: dict[str, Any] = {
            name: torch.tensor(each[[row]] if name in vectors else each[row])
            for name, each in parameters.items()
        }
        for end, body in enumerate(bodies):
            fields = {name: torch.tensor(each[end, [row]]) for name, each in state.items()}
            given[body] = State(**fields, other=None)
        try:
            found.append(called_rate(placement.part, given, "").item())
        except Exception:
            return None
    return np.array(found)


def _function(placement: Placement) -> Any:
    return function_of(placement.part)


def _agree(force: Array, other: Array | None) -> bool:
    sizes = np.abs(force[np.isfinite(force)])
    slack = _SAME * np.median(sizes) if sizes.size else 0.0
    return other is not None and np.allclose(other, force, _SAME, slack, equal_nan=True)
