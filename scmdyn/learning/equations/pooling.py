"""Learns the unknowns that runs share by abducting them together, once it is clear which do."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import chi2

from scmdyn._arrays import Array
from scmdyn.graph.prior import Prior, pooled_components
from scmdyn.graph.scene import Scene
from scmdyn.inference.episodes import Abduction
from scmdyn.model.draws import Draws
from scmdyn.model.run import Run

_DRAWS, _FEW_DRAWS = 1000, 200
_LONG = 5_000  # frames in all, from which the posterior is near enough to Gaussian for few draws
_RARE = 1e-3  # the chance that runs which share everything are taken to differ
_TOLD = 0.5  # the least precision, in the prior's, with which a run counts in a comparison


class Pooled(NamedTuple):
    """`values[draw, component]` for a new run, each component's `spread` between runs in its own
    units, each run's `draws`, and the `problems` that abduction found.
    """

    values: Array
    spread: Array
    draws: list[Draws]
    problems: tuple[str, ...]


def abducted(
    runs: Sequence[Run], pool: bool | Iterable[str], draws: int, rng: np.random.Generator
) -> tuple[list[Draws], tuple[str, ...]]:
    seed = np.random.SeedSequence(rng.integers(2**62))
    found, diagnostics = Abduction(None, draws, True, None, None, pool)(runs, seed)
    flagged = diagnostics.flagged
    kept = [each for each in found if isinstance(each, Draws)]
    return sorted(kept, key=lambda each: each.run.episode in flagged), diagnostics.problems


def pooled(scene: Scene, runs: Sequence[Run], shared: Array, rng: np.random.Generator) -> Pooled:
    """`shared` marks the components that the runs are said to share."""
    prior = Prior(scene)
    mean, spread = np.zeros((2, len(prior)))
    if len(runs) > 1:
        apart, _ = abducted(runs, False, _FEW_DRAWS, rng)
        mean, spread = _random_effects(np.array([prior.scores_of(d.unknowns) for d in apart]))
        spread *= shared
    names = names_of(scene, shared & (spread == 0))
    count = _DRAWS if sum(len(run.time) for run in runs) < _LONG else _FEW_DRAWS
    draws, problems = abducted(runs, names, count, rng)
    scores = prior.scores_of(draws[0].unknowns)
    # The mean of a few runs is in doubt too, and so is their spread.
    anew = mean + spread * np.sqrt(1 + 1 / len(runs)) * rng.standard_t(len(runs), scores.shape)
    scores = np.where(pooled_components(scene, names), scores, rng.standard_normal(scores.shape))
    low, high = prior.at(np.array([mean - spread, mean + spread]))
    return Pooled(prior.at(np.where(spread > 0, anew, scores)), (high - low) / 2, draws, problems)


def names_of(scene: Scene, components: Array) -> list[str]:
    """Those for `pool=` that hold nothing but some of these components."""
    source = Prior(scene).source
    names = [unknown.site for unknown in scene.unknowns if unknown.shared]
    for name, parameter in scene.parameters.items():
        if (source[np.concatenate(list(parameter.columns.values()))] >= 0).any():
            names.append(name)
    return [name for name in names if components[pooled_components(scene, [name])].all()]


def _random_effects(scores: Array) -> tuple[Array, Array]:
    """The mean and the sd between runs of each component of `scores[run, draw, component]`.

    The sd is zero unless Cochran's Q shows a difference, and is then that of DerSimonian and Laird
    (1986).
    """
    variance = np.maximum(scores.var(axis=1), 1e-24)
    weights = np.where(1 / variance - 1 > _TOLD, 1 / variance - 1, 0.0)  # less the prior's
    means, counts = scores.mean(axis=1) / np.maximum(1 - variance, _TOLD / 2), (weights > 0).sum(0)
    total = np.maximum(weights.sum(axis=0), _TOLD)
    q = np.sum(weights * (means - (weights * means).sum(axis=0) / total) ** 2, axis=0)
    differ = (counts > 1) & (q > chi2.isf(_RARE / len(q), np.maximum(counts - 1, 1)))
    between = (q - counts + 1) / np.maximum(total - np.square(weights).sum(axis=0) / total, _TOLD)
    between = np.where(differ, between, 0.0)
    weights = weights / (1 + weights * between)
    return (weights * means).sum(axis=0) / np.maximum(weights.sum(axis=0), 1e-9), np.sqrt(between)
