"""Unconfoundedness and counterfactual generativeness (Reddy, Godfrey and Balasubramanian).

Both compare a set of runs with its twins, in which one true factor differs and all else is equal.
`latents[episode, body, dimension]` is what a model reads off each.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from scmdyn._arrays import Array
from scmdyn.graph.prior import Prior, pooled_components
from scmdyn.graph.scene import Scene
from scmdyn.learning.descent import Descent
from scmdyn.learning.misfit import Problem
from scmdyn.learning.unknowns import Unknowns
from scmdyn.learning.windows import stretches_of
from scmdyn.model.run import Run

_MOVED = 0.5  # a dimension responds if it moves this share as far as the one that moves most


def responding(moves: Array) -> Array:
    """Which dimensions respond, from how far each moves, `[..., dimension]`."""
    return np.abs(moves) >= _MOVED * np.abs(moves).max(axis=-1, keepdims=True)


def unconfoundedness(moves: Array) -> Array:
    """For each factor, one less the mean Jaccard overlap of its dimensions with another's.

    `moves[factor, case, dimension]` is each twin's latents less the run's own.
    """
    sets, overlap = responding(moves), np.full((len(moves), len(moves)), np.nan)
    if len(moves) < 2:
        return overlap[0]
    for a, b in combinations(range(len(moves)), 2):
        both, either = (sets[a] & sets[b]).sum(axis=-1), (sets[a] | sets[b]).sum(axis=-1)
        overlap[a, b] = overlap[b, a] = np.mean(both / either)
    return 1 - np.nanmean(overlap, axis=1)


def share_made(made: Array, true: Array) -> float:
    """The share of a `true` change of paths `[episode, ...]` that the change `made` gets right."""
    missed, whole = (np.sqrt(np.nansum(x.reshape(len(x), -1) ** 2, 1)) for x in (made - true, true))
    missed = np.where(
        (np.isnan(made) > np.isnan(true)).reshape(len(true), -1).any(1), whole, missed
    )
    return float(1 - np.minimum(missed, whole).sum() / whole.sum())


def likeliest_values(scene: Scene, runs: Sequence[Run], rng: np.random.Generator) -> Array:
    """`[run, column]`: each run's own most probable unknowns, under the best networks."""
    pooled, stretches = pooled_components(scene, False), stretches_of(runs, 0.0, rng)
    problem = Problem(Unknowns(scene, pooled), runs, scene.networks)
    with threadpool_limits(1, "blas"), tqdm(disable=True) as progress:
        descent = Descent(problem, stretches, rng, progress)
        descent.lengthen(max(run.duration for run in runs))
    found, typical = descent.values(), Prior(scene).values(np.zeros(len(pooled)))
    return np.array([found.get(id(run), typical) for run in runs])
