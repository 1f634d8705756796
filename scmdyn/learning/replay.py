"""Causal replay: runs that the remembered ones could have been, by the model as it stands.

Each takes a remembered run's abducted values, starts it from another state, perhaps with other
unknowns, and predicts. Only those count on which the networks' ensemble agrees to within the
noise. So they spread over all that the model knows, and teach none of its guesses.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from scmdyn._arrays import Array
from scmdyn.dynamics.choice import engine_for
from scmdyn.graph.geometry import Geometry
from scmdyn.graph.neural import DEVIATION_NAME, MODES
from scmdyn.graph.prior import Prior
from scmdyn.graph.scene import Scene
from scmdyn.inference.encoder.amortized import Encoder
from scmdyn.inference.encoder.training import Map, train_encoder
from scmdyn.inference.run import Run
from scmdyn.learning.memory import Memory, Remembered, with_known
from scmdyn.learning.windows import Stretch, rough_path, stretches_of

_TRIES = 12  # for each counterfactual that is wanted
_MEMBERS = 4  # of the ensemble, beside the best network
_SHIFT = 1.5  # the largest sd of a change of state, in spreads of the remembered states
_SURE = 1.0  # the ensemble's spread, in units of the noise
_INSIDE = 0.3  # an overlap, as a share of the radii, that is not worth mending


def rehearsed(
    scene: Scene, memory: Memory, pooled: Array, rehearsals: int, rng: np.random.Generator
) -> list[Stretch]:
    """The remembered runs and their counterfactuals, under a `scene` that is already trained.

    Their pooled unknowns are fixed, because the priors hold what they said about those.
    """
    prior, found = Prior(scene), list[Stretch]()
    own = np.isin(prior.source, np.flatnonzero(~pooled))
    for each in memory.kept:
        runs = _counterfactuals(scene, memory, each, own, rehearsals, rng)
        if not each.outdated:
            runs.append(with_known(each.run, scene, np.where(own, np.nan, each.values)))
        for run in runs:
            group, exact = found[-1].group + 1 if found else 0, run.seen is not each.run.seen
            stretches = stretches_of([run], 0.0, rng)
            found += [s._replace(group=group, replayed=True, exact=exact) for s in stretches]
    return found


def amortized(
    earlier: Encoder | None,
    memory: Memory,
    like: Sequence[Run],
    *,
    kind: str,
    simulations: int | None,
    seed: np.random.SeedSequence,
    simulate_map: Map,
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
    )


def _counterfactuals(
    scene: Scene, memory: Memory, each: Remembered, own: Array, most: int, rng: np.random.Generator
) -> list[Run]:
    # Any more would make the model surer than the runs that it learned from did.
    wanted = min(most, int(np.ceil(memory.stands_for(each))) - (not each.outdated))
    if wanted < 1:
        return []
    run, count = each.run, _TRIES * wanted
    there = run.present[np.argmax(run.present.sum(axis=1))]
    acting = scene.without(bodies=np.flatnonzero(~there).tolist())
    redrawn = own & (rng.random((count, 1)) < 0.5) | np.isnan(each.values)
    values = np.where(redrawn, Prior(scene).sample(count, rng), each.values)
    peers = [other.run for other in memory.kept if other.condition == each.condition]
    start, fits = _starts(acting, run, peers, values, rng)

    members = np.repeat(values[None], 1 + _MEMBERS, axis=0)
    deviation = rng.standard_normal((*members.shape[:2], MODES))
    deviation[0] = 0.0
    members[..., scene.parameters[DEVIATION_NAME].columns[None]] = deviation
    starts = np.tile(start, (len(members), 1, 1))
    states = engine_for(acting).advance(members.reshape(len(starts), -1), starts, run.time).states
    states = states.reshape(len(members), count, *states.shape[1:])
    apart = (states[1:] - states[0])[..., there, scene.position]
    doubt = np.sqrt(np.mean(apart**2, axis=(0, 2, 3, 4))) / run.noise_guess("position")
    chosen = np.flatnonzero(fits & (doubt < _SURE))[:wanted]

    measured = np.isfinite(run.seen).any(axis=0) & there[:, None]
    present = np.broadcast_to(there, run.present.shape)
    return [
        with_known(
            Run(scene, run.time, np.where(measured, states[0, i], np.nan), present),
            scene,
            members[0, i],
        )
        for i in chosen
    ]


def _starts(
    scene: Scene, run: Run, peers: Sequence[Run], values: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """States that the run passed through, shifted at random, and whether each is possible."""
    count, geometry = len(values), Geometry(scene)
    paths = [rough_path(Stretch(each, slice(None), 0, False)) for each in (run, *peers)]
    met = np.concatenate([p[each.present] for p, each in zip(paths[1:], peers, strict=True)])
    spread = np.zeros(met.shape[1])
    spread[scene.position] = np.sqrt(met[:, scene.position].var(axis=0).mean())
    for rates in (scene.velocity, scene.angular_velocity):
        spread[rates] = np.sqrt(np.mean(met[:, rates] ** 2)) if met[:, rates].size else 0.0
    frames = np.flatnonzero(run.present.sum(axis=1) == run.present.sum(axis=1).max())
    start = paths[0][frames[(len(frames) * rng.random(count) ** 2).astype(int)]]
    start += _SHIFT * rng.random((count, 1, 1)) * spread * rng.standard_normal(start.shape)
    start[:, ~scene.spinning, scene.angular_velocity] = 0.0
    gaps = geometry.gaps(values, start[..., scene.position])[0]
    fits = (gaps > -_INSIDE * geometry.reaches(values)).all(axis=1)
    return geometry.settle(values, start), fits
