"""Causal replay: runs that the remembered ones could have been, by the model as it stands.

Each takes a remembered run's abducted values, starts it from another state, perhaps with other
unknowns, and predicts. Only those count on which the networks' ensemble agrees to about the
noise. So they spread over what the model knows, and leave out its wild guesses.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from scmdyn._arguments import check_room
from scmdyn._arrays import Array
from scmdyn.encoders.amortized import Encoder
from scmdyn.encoders.training import Map, train_encoder
from scmdyn.engines.choice import engine_for
from scmdyn.graph.geometry import Geometry
from scmdyn.graph.prior import Prior
from scmdyn.graph.scene import Scene
from scmdyn.learning.memory import Memory, Remembered, with_known
from scmdyn.learning.windows import Stretch, rough_path, stretches_of
from scmdyn.model.run import Run
from scmdyn.physics.neural import DEVIATION_NAME, MODES

_TRIES = 64  # for each counterfactual that is wanted
_MEMBERS = 4  # of the ensemble, beside the best network
_SHIFT = 2.5  # the largest sd of a change of state, in spreads of the remembered states
_SURE = 2.0  # the ensemble's spread, in units of the noise
_SUREST = 0.1  # this share counts as sure anyway, as where the data have no noise
_INSIDE = 0.3  # an overlap, as a share of the radii, that is not worth mending


def rehearsed(
    scene: Scene, memory: Memory, pooled: Array, rehearsals: int, rng: np.random.Generator
) -> list[Stretch]:
    """The remembered runs and their counterfactuals, under a `scene` that is already trained.

    Their pooled unknowns are fixed, because the priors hold what they said about those.
    """
    own = scene.with_descendants(np.isin(Prior(scene).source, np.flatnonzero(~pooled)))
    runs = [
        (with_known(each.run, scene, np.where(own, np.nan, each.values)), 0.0)
        for each in memory.kept
        if not each.outdated
    ]
    for condition in sorted({each.condition for each in memory.kept}) if rehearsals else ():
        peers = [each for each in memory.kept if each.condition == condition]
        runs += _counterfactuals(scene, peers, own, rehearsals * len(peers), rng)
    return [
        stretch._replace(group=group, replayed=True, doubt=doubt)
        for group, (run, doubt) in enumerate(runs)
        for stretch in stretches_of([run], 0.0, rng)
    ]


def amortized(
    earlier: Encoder | None,
    memory: Memory,
    like: Sequence[Run],
    *,
    kind: str,
    simulations: int | None,
    seed: np.random.SeedSequence,
    simulate_map: Map,
    device: torch.device,
) -> Encoder:
    """With a memory, `earlier` trains on, and each condition gets as many simulations as `like`.

    Simulations vary a run's start and unknowns, so they are its counterfactuals already.
    """
    runs, scene = list(like), like[0].scene
    if memory.kept:
        runs *= -(-memory.size // len(like))
        count = len(runs)
        for each in memory.kept:
            copies = max(round(count * memory.stands_for(each) / each.out_of), 1)
            runs += [replace(each.run, scene=scene)] * copies
    same = memory.kept and earlier is not None and earlier.kind == kind
    return train_encoder(
        runs,
        kind=kind,
        simulations=simulations,
        seed=seed,
        simulate_map=simulate_map,
        earlier=earlier if same else None,
        device=device,
    )


def _counterfactuals(
    scene: Scene, peers: Sequence[Remembered], own: Array, most: int, rng: np.random.Generator
) -> list[tuple[Run, float]]:
    """Those of one condition, as unlike one another as can be, each with its `Stretch.doubt`."""
    states = _states_in([each.run for each in peers])
    spread = np.zeros(states.shape[1])
    spread[scene.position] = np.sqrt(states[:, scene.position].var(axis=0).mean())
    for rates in (scene.velocity, scene.angular_velocity):
        spread[rates] = np.sqrt(np.mean(states[:, rates] ** 2)) if states[:, rates].size else 0.0
    count = _TRIES * most // len(peers)
    numbers = (1 + _MEMBERS) * count * max(each.run.seen.size for each in peers)
    check_room(numbers, "Ask for fewer rehearsals, or remember shorter runs.")
    tried = [one for each in peers for one in _tried(scene, each, own, spread, count, rng)]
    if not tried:
        return []
    sure = max(_SURE, float(np.quantile([doubt for _, doubt, _ in tried], _SUREST)))
    tried = [one for one in tried if one[1] <= sure]
    middles = np.array([middle for *_, middle in tried]) / np.where(spread > 0, spread, np.inf)
    middles, chosen = middles.reshape(len(tried), -1), list[int]()
    nearest = np.full(len(tried), np.inf)
    while len(chosen) < min(most, len(tried)):
        chosen.append(int(nearest.argmax()))
        nearest = np.minimum(nearest, np.linalg.norm(middles - middles[chosen[-1]], axis=1))
    # Together they say no more than the runs that the model learned from.
    share = max(len(chosen) / peers[0].out_of, 1.0)
    return [(tried[i][0], share * (1 + tried[i][1] ** 2)) for i in chosen]


def _tried(
    scene: Scene, each: Remembered, own: Array, spread: Array, count: int, rng: np.random.Generator
) -> Iterator[tuple[Run, float, Array]]:
    """Counterfactuals, each with the ensemble's spread over the noise, and its middle state."""
    run = each.run
    fullest = np.flatnonzero(run.present.sum(axis=1) == run.present.sum(axis=1).max())
    there = run.present[fullest[0]]
    acting = scene.without(bodies=np.flatnonzero(~there).tolist())
    redrawn = own & (rng.random((count, 1)) < 0.5) | np.isnan(each.values)
    prior = Prior(scene)
    values = prior.computed(np.where(redrawn, prior.sample(count, rng), each.values))
    start = _path(run)[fullest[(len(fullest) * rng.random(count) ** 2).astype(int)]]
    start += _SHIFT * rng.random((count, 1, 1)) * spread * rng.standard_normal(start.shape)
    start[:, ~scene.spinning, scene.angular_velocity] = 0.0
    geometry = Geometry(acting)
    gaps = geometry.gaps(values, start[..., scene.position], start[..., scene.orientation])[0]
    possible = (gaps > -_INSIDE * geometry.reaches(values)).all(axis=1)
    if not possible.any():
        return
    values, start = values[possible], geometry.settle(values[possible], start[possible])

    members = np.repeat(values[None], 1 + _MEMBERS, axis=0)
    deviation = rng.standard_normal((*members.shape[:2], MODES))
    deviation[0] = 0.0
    members[..., scene.parameters[DEVIATION_NAME].columns[None]] = deviation
    starts = np.tile(start, (len(members), 1, 1))
    states = engine_for(acting).advance(members.reshape(len(starts), -1), starts, run.time).states
    states = states.reshape(*members.shape[:2], *states.shape[1:])
    apart = (states[1:] - states[0])[..., there, scene.position]
    doubt = np.sqrt(np.mean(apart**2, axis=(0, 2, 3, 4))) / run.noise_guess("position")

    measured = np.isfinite(run.seen).any(axis=0) & there[:, None]
    present = np.broadcast_to(there, run.present.shape)
    for i in np.flatnonzero(np.isfinite(doubt)):
        imagined = Run(scene, run.time, np.where(measured, states[0, i], np.nan), present)
        middle = states[0, i, len(run.time) // 2] * there[:, None]
        yield with_known(imagined, scene, members[0, i]), float(doubt[i]), middle


def _states_in(runs: Sequence[Run]) -> Array:
    return np.concatenate([_path(run)[run.present] for run in runs])


def _path(run: Run) -> Array:
    return rough_path(Stretch(run, slice(None), 0, False))
