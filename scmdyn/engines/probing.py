"""Tells whether a `Force`'s function is still the same, by its values at some random states."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from scmdyn._arrays import Array
from scmdyn.engines.calling import Casting, State
from scmdyn.graph.parts import Force
from scmdyn.graph.prior import Prior
from scmdyn.graph.scene import Placement, Scene

_ROWS = 64
_DECADES = 2  # to either side of 1, over which states are spread when no run gives their size
_SAME = 1e-4  # of a force's size: single precision, rounded as another machine rounds it


class Probe(NamedTuple):
    """The `force[row, axis]` of a scene's `number`-th Force, and the arguments that gave it.

    `state` has `time`, `position`, `velocity` and `mass`, each over `[end, row, component]`.
    """

    number: int
    state: dict[str, Array]
    parameters: dict[str, Array]
    force: Array


def probes_of(scene: Scene, time: Array | None = None, seen: Array | None = None) -> list[Probe]:
    """One for each function, around the positions `seen[time, body, axis]` if there are any.

    A function that fails there, or that draws random numbers, has none.
    """
    placed = scene.placed(Force, masked=True)
    numbers = {(id(_function(p)), len(p.ends)): number for number, p in enumerate(placed)}
    rng, found = np.random.default_rng(0), []
    for number in numbers.values():
        placement, values = placed[number], Prior(scene).sample(_ROWS, rng)
        state = _random_state(scene, placement, values, time, seen, rng)
        parameters = {k.removeprefix("force_"): own for k, own in placement.own(values).items()}
        force = _force(placement, state, parameters)
        if force is not None and _agree(force, _force(placement, state, parameters)):
            found.append(Probe(number, state, parameters, force))
    return found


def changed_force(scene: Scene, probes: Sequence[Probe]) -> str | None:
    """Where the first Force is whose function now gives other values, such as "node 0"."""
    for number, state, parameters, force in probes:
        placement = scene.placed(Force, masked=True)[number]
        if not _agree(force, _force(placement, state, parameters)):
            ends: tuple[Hashable, ...] = tuple(scene.nodes[end] for end in placement.ends)
            return f"node {ends[0]!r}" if len(ends) == 1 else f"edge {ends!r}"
    return None


def _random_state(
    scene: Scene,
    placement: Placement,
    values: Array,
    time: Array | None,
    seen: Array | None,
    rng: np.random.Generator,
) -> dict[str, Array]:
    scalar, vector = ((len(placement.ends), _ROWS, size) for size in (1, scene.axes))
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
        "mass": np.vstack([masses, pivots])[list(placement.ends), :, None],
    }


def _force(
    placement: Placement, state: dict[str, Array], parameters: dict[str, Array]
) -> Array | None:
    """None if the function fails. Saying why is left to the engine."""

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


def _function(placement: Placement) -> Any:
    assert isinstance(placement.part, Force)
    return placement.part.function


def _agree(force: Array, other: Array | None) -> bool:
    sizes = np.abs(force[np.isfinite(force)])
    slack = _SAME * np.median(sizes) if sizes.size else 0.0
    return other is not None and np.allclose(other, force, _SAME, slack, equal_nan=True)
