"""Pairs of a factual and a counterfactual run, in which the confounders matter."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from tqdm.auto import tqdm

from scmdyn._arguments import check_room
from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.engines.choice import engine_for
from scmdyn.engines.simulation import first_states, labelled_runs
from scmdyn.graph.changes import Drawing
from scmdyn.graph.clashes import resolved
from scmdyn.graph.geometry import Geometry
from scmdyn.graph.interventions import Intervention, parse
from scmdyn.graph.prior import Prior
from scmdyn.graph.scene import Scene
from scmdyn.graph.sinking import vanished
from scmdyn.physics.rod import Rod

_BATCH = 256
_RIVALS = 4  # other settings of the confounders that each candidate is tried with
_REMOVING = 0.3  # the share of changes that remove a body, where there are over two
_SHIFT = (1.0, 3.0)  # the longest shift along an axis, in radii, at rest and on the move
_NEAR = 0.01  # of a contact's reach: a gap or an overlap that counts as touching
_LEAST_KEPT = 0.002  # the share of candidates below which the search gives up


class _Candidates(NamedTuple):
    """`values[pair, 2, :]`, `start[pair, 2, body, :]`, and the bodies `gone[pair, body]`."""

    values: Array
    start: Array
    gone: Array
    rivals: Array  # [pair, rival, :], the counterfactual's values under other confounders

    def rows(self, index: Array) -> "_Candidates":
        return _Candidates(*(field[index] for field in self))


def simulate_pairs(
    scene: Scene,
    time: Array,
    episodes: int,
    change: Mapping[str, Any] | None,
    apart: float,
    noise: float,
    rng: np.random.Generator,
    arguments: Mapping[str, Any],
) -> tuple[xr.Dataset, xr.Dataset]:
    check_room(
        4 * episodes * len(time) * len(scene.bodies) * scene.freedoms, "Ask for fewer pairs."
    )
    if not isinstance(change, Mapping | None) or "at" in {**arguments, **(change or {})}:
        raise InputError('change takes what do does, but for at=, such as {"remove": [2]}.')
    if apart and not scene.unknowns:
        raise InputError(
            "The SCM has no unknowns, so no pair can depend on them. Give some parameter a "
            "distribution, or keep every pair with apart=0."
        )
    given, wanted = parse(scene, arguments), None if change is None else parse(scene, change)
    found, kept, tried = [], 0, 0
    with tqdm(total=episodes, desc="Simulating pairs", delay=2, disable=None, leave=False) as bar:
        while kept < episodes:
            count = int(np.clip((episodes - kept) * (tried + 2) / (kept + 1), 8, _BATCH))
            pairs = _candidates(scene, given, wanted, count, time[0], rng)
            found.append(_judged(given.masked(scene), wanted, pairs, time, apart))
            kept, tried = kept + len(found[-1][0]), tried + count
            bar.update(len(found[-1][0]))
            if kept + 1 < _LEAST_KEPT * tried:
                raise InputError(
                    f"In only {kept} of {tried} pairs do the unknowns move a body by apart="
                    f"{apart:g} radii. Give longer runs or starts that lead to contacts, or lower "
                    "apart."
                )
    values, states, spread = (np.concatenate(each)[:episodes] for each in zip(*found, strict=True))
    factual, counterfactual = (
        labelled_runs(scene, values[:, i], states[:, i], time, noise, rng) for i in range(2)
    )
    counterfactual["spread"] = "episode", spread
    counterfactual.attrs["kept"] = kept / tried
    return factual, counterfactual


def _candidates(
    scene: Scene,
    given: Intervention,
    wanted: Intervention | None,
    count: int,
    time: float,
    rng: np.random.Generator,
) -> _Candidates:
    cast, seeds = given.masked(scene), rng.integers(2**63, size=2)

    def drawn() -> tuple[Array, Array]:
        """Only the unknowns differ from call to call."""
        own, detached = Drawing(np.random.default_rng(seeds[0])), set[int]()
        values = given.new_values(scene, Prior(scene).sample(count, rng), own, detached)
        return values, values if wanted is None else wanted.new_values(cast, values, own, detached)

    (values, changed), drawing = drawn(), Drawing(np.random.default_rng(seeds[1]))
    start = first_states(cast, values, given, drawing, time)
    gone = np.zeros(start.shape[:2], bool)
    if wanted is None:
        moved, gone, possible = _random_change(cast, values, start, time, rng)
    else:
        moved = resolved(
            wanted.masked(cast), changed, wanted.new_state(start, drawing), warn=False, time=time
        )
        gone[:, wanted.removed], possible = True, np.ones(count, bool)
    rivals = np.stack([drawn()[1] for _ in range(_RIVALS)], axis=1)
    pairs = _Candidates(np.stack([values, changed], 1), np.stack([start, moved], 1), gone, rivals)
    return pairs.rows(possible)


def _random_change(
    scene: Scene, values: Array, start: Array, time: float, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Shift one body or remove it: the new start, the bodies gone, and where that is possible.

    A body that lies on something keeps its height, and one that carries another is not removed.
    """
    geometry, rows, state = Geometry(scene), np.arange(len(start)), start.copy()
    there = sorted(set(range(len(scene.bodies))) - scene.removed)
    body, near = rng.choice(there, len(start)), _NEAR * geometry.reaches(values)
    gaps, normals = geometry.gaps(
        values, start[..., scene.position], start[..., scene.orientation], time
    )
    ends = np.array([contact.ends for contact in geometry.contacts], np.intp).reshape(-1, 2)
    sides = (ends[:, 0] == body[:, None]) * 1.0 - (ends[:, 1] == body[:, None])
    towards = normals * (sides * (gaps < near))[..., None]  # from what it touches, towards it
    gravity = values[:, None, scene.parameters["gravity"].columns[None]]
    carries = (np.sum(towards * gravity, axis=-1) > 0).any(axis=1)
    removing = (rng.random(len(start)) < _REMOVING) & ~carries & (len(there) > 2)
    gone = removing[:, None] & (np.arange(len(scene.bodies)) == body[:, None])

    longest = np.where(start[rows, body, scene.velocity].any(axis=1), _SHIFT[1], _SHIFT[0])
    shift = rng.uniform(-1, 1, (len(start), scene.axes)) * ~removing[:, None]
    shift *= (longest * scene.radii(values)[rows, body])[:, None]
    for normal in np.moveaxis(towards, 1, 0):
        shift -= normal * np.sum(shift * normal, axis=1, keepdims=True)
    state[rows, body, scene.position] += shift
    if scene.placed(Rod):
        state = geometry.settle(values, state)
    after, _ = geometry.gaps(
        values, state[..., scene.position], state[..., scene.orientation], time
    )
    possible = (after > -near) & ((after < near) | (gaps >= near))
    return state, gone, np.asarray(possible.all(axis=1))


def _judged(
    scene: Scene, wanted: Intervention | None, pairs: _Candidates, time: Array, apart: float
) -> tuple[Array, Array, Array]:
    """The values, the states `[pair, 2, time, body, :]` and the spread of the pairs to keep."""
    changed = scene if wanted is None else wanted.masked(scene)
    future = _moved(changed, pairs.values[:, 1], pairs.start[:, 1], pairs.gone, time)
    spread, radii = np.zeros(len(future)), scene.radii(pairs.values[:, 1])
    for rival in np.moveaxis(pairs.rivals, 1, 0):
        rows = np.flatnonzero(spread < apart)
        other = _moved(changed, rival[rows], pairs.start[rows, 1], pairs.gone[rows], time)
        misses = np.linalg.norm((other - future[rows])[..., scene.position], axis=-1).mean(axis=1)
        spread[rows] = np.fmax(spread[rows], np.nan_to_num(misses / radii[rows]).max(axis=1))
    rows = np.flatnonzero(spread >= apart)
    pairs = pairs.rows(rows)
    past = _moved(scene, pairs.values[:, 0], pairs.start[:, 0], pairs.gone & False, time)
    states = np.stack([past, future[rows]], axis=1)
    sound = (np.isnan(states[:, :, -1]) == np.isnan(states[:, :, 0])).all(axis=(1, 2, 3))
    for side, cast in enumerate((scene, changed)):
        states[:, side] = vanished(cast, pairs.values[:, side], states[:, side])
    return pairs.values[sound], states[sound], spread[rows][sound]


def _moved(scene: Scene, values: Array, start: Array, gone: Array, time: Array) -> Array:
    states = np.empty((len(start), len(time), *start.shape[1:]))
    for mask in np.unique(gone, axis=0):
        rows, cast = (gone == mask).all(axis=1), scene.without(bodies=np.flatnonzero(mask).tolist())
        own = engine_for(cast).advance(values[rows], start[rows], time).states
        own[:, :, sorted(cast.removed)] = np.nan
        states[rows] = own
    return states
