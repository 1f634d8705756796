"""Learns neural parts and pooled unknowns from runs, on windows that grow as the fit improves."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits
from torch.distributions import Distribution
from tqdm.auto import tqdm

from scmdyn._arguments import checked_count
from scmdyn._arrays import Array
from scmdyn._errors import InferenceWarning, InputError
from scmdyn.graph.domains import POSITIVE, Domain
from scmdyn.graph.flatten import checked_number
from scmdyn.graph.learned import with_priors, with_training
from scmdyn.graph.neural import MODES
from scmdyn.graph.prior import Prior, pooled_components
from scmdyn.graph.scene import Scene
from scmdyn.learning.descent import Descent
from scmdyn.learning.memory import Memory
from scmdyn.learning.misfit import Problem
from scmdyn.learning.networks import first_training, regrown
from scmdyn.learning.posterior import ensemble, narrowed
from scmdyn.learning.replay import rehearsed
from scmdyn.learning.rollouts import Rollouts
from scmdyn.learning.windows import Stretch, sizes_and_noise, stretches_of
from scmdyn.model.run import Run

_VALIDATION = Domain("between 0 and 0.5", "", 0.0, 0.5)
_BROKEN = 0.03  # a miss of a causal prior, as `Penalty.misses` measures it
_STRAINED = 1.5  # times the noise
_FINE = 1e-3  # an error, as a share of the scene, that a network leaves even on exact data


@dataclass(frozen=True)
class Fitted:
    """What `SCM.fit` found.

    `priors` holds the new distribution of each pooled unknown. `error` is the root mean square
    error of a coordinate in the median window, which lasts about `window`. `validation_error` is
    the same on held-out data at the step that early stopping chose, or None if none was held out.
    `effects` holds the least and the greatest slope of each effect that has a `CausalPrior`.
    """

    priors: Mapping[str, Distribution]
    error: float
    validation_error: float | None
    window: float
    steps: int
    effects: Mapping[str, tuple[float, float]] = field(default_factory=dict)


def fit(
    scene: Scene,
    runs: Sequence[Run],
    *,
    pool: bool | Iterable[str],
    seed: np.random.SeedSequence,
    window: float | None = None,
    steps: int = 30,
    validation: float = 0.2,
    solver: str | None = None,
    device: Any = None,
    memory: Memory = Memory(),  # noqa: B008
    rehearsals: int = 0,
) -> tuple[Scene, Fitted, Memory]:
    """The scene with trained weights and new priors. `SCM.fit` describes the arguments."""
    window, steps, validation = checked_options(window, steps, validation)
    rng, earlier = np.random.default_rng(seed), scene
    if memory.size and not scene.networks:
        raise InputError(
            "memory= is for neural parts, and the graph has none. The fitted priors already keep "
            "what earlier runs taught, so leave it out."
        )
    if scene.networks:
        scene = with_training(scene, first_training(scene, runs, rng))
    pooled = pooled_components(scene, pool)
    if not scene.networks and not pooled.any():
        raise InputError(
            "There is nothing to fit: the graph has no neural part and no pooled unknown. Add a "
            "NeuralForce, give a parameter a distribution, or name some unknowns in pool=."
        )
    # Without networks the priors leave nothing to overfit.
    stretches = stretches_of(runs, validation if scene.networks else 0.0, rng)
    if memory.kept and stretches:
        first, shared = stretches[-1].group + 1, pooled_components(earlier, pool)
        again = rehearsed(earlier, memory, shared, rehearsals, rng)
        stretches += [stretch._replace(group=first + stretch.group) for stretch in again]
        if again:
            scene = with_training(scene, regrown(scene, runs, [each.run for each in again], rng))
    every = [*runs, *(each.run for each in memory.kept)]
    problem = Problem(Rollouts(scene, solver, device), pooled, *sizes_and_noise(every))
    scene, fitted, values = solved(problem, stretches, rng, window, steps)
    if memory.size:
        used = [run for run in runs if id(run) in values]
        memory = memory.after(used, [values[id(run)] for run in used], rng)
    return scene, fitted, memory


def solved(
    problem: Problem,
    stretches: Sequence[Stretch],
    rng: np.random.Generator,
    window: float | None,
    steps: int,
) -> tuple[Scene, Fitted, dict[int, Array]]:
    """Also gives the values that each run is found to have, by its `id`."""
    if all(stretch.held_out or stretch.replayed for stretch in stretches):
        raise InputError("No bodies stay present for three frames on end. Give longer runs.")
    with threadpool_limits(1, "blas"), tqdm(desc="fit", unit="step", disable=None) as progress:
        descent = Descent(problem, stretches, rng, progress)
        descent.lengthen(window)
        validation_error = descent.train(steps)
        scene, priors = _conclude(problem, descent, rng)
    if descent.lost() > 0.5:
        warnings.warn(
            "The fitted model does not follow most of the data, even over windows of "
            f"{descent.windows.duration:.3g}. Check the units, the radii and the walls, widen the "
            "priors, or pass a shorter window=.",
            InferenceWarning,
            stacklevel=4,
        )
    error, effects = descent.error(~descent.windows.replayed), _effects(problem, descent)
    duration = descent.windows.duration
    fitted = Fitted(priors, error, validation_error, duration, descent.steps, effects)
    return scene, fitted, descent.values()


def checked_options(window: Any, steps: Any, validation: Any) -> tuple[float | None, int, float]:
    return (
        None if window is None else checked_number(window, POSITIVE, "window"),
        checked_count("steps", steps),
        checked_number(validation, _VALIDATION, "validation"),
    )


def new_priors(scene: Scene, pooled: Array, found: Array, level: int) -> dict[str, Distribution]:
    """`found[:, pooled score]` holds the mean, the sd, and the sd if all else were known."""
    prior = Prior(scene)
    mean, sd, alone = every = np.zeros((3, len(prior)))
    every[:, pooled] = found
    sites = {site: at for site, at in prior.sites.items() if pooled[at].any()}
    priors = {
        u.site: narrowed(u, mean[sites[u.site]], sd[sites[u.site]])
        for u in scene.unknowns
        if u.site in sites
    }
    if tangled := [
        site for site, at in sites.items() if (sd > np.maximum(0.2, 10 * alone))[at].any()
    ]:
        warnings.warn(
            f"The data fix {tangled} only in combination with other things that were learned. "
            "Their new priors are independent, so forecasts from them will be wider than they "
            "need be. If you know one of them, such as a mass, state it and fit again.",
            InferenceWarning,
            stacklevel=level,
        )
    return priors


def _effects(problem: Problem, descent: Descent) -> dict[str, tuple[float, float]]:
    """The slopes that the causal priors are about. Warns of one that is in doubt."""
    penalty, best = descent.penalty, descent.estimate.shared
    if not penalty:
        return {}
    worst = penalty.effects[penalty.misses(best).argmax()].name
    strain = descent.error(~descent.windows.replayed) / problem.noise[0]
    if penalty.misses(best).max() > _BROKEN:
        doubt = f"The prior on the {worst} could not be held: see scm.fitted.effects."
    elif strain > _STRAINED and strain * problem.noise[0] > _FINE * problem.size[0]:
        doubt = (
            f"Held to its causal priors, the model misses the runs by {strain:.3g} × their noise."
        )
    else:
        return penalty.ranges(best)
    warnings.warn(
        f"{doubt} The priors may contradict the runs or one another. Check their signs and units, "
        "or give them a tolerance=.",
        InferenceWarning,
        stacklevel=5,
    )
    return penalty.ranges(best)


def _conclude(
    problem: Problem, descent: Descent, rng: np.random.Generator
) -> tuple[Scene, dict[str, Distribution]]:
    """Laplace's approximation about the best estimate, put into the scene."""
    scene, count, best = problem.scene, problem.pooled_count, descent.estimate.shared
    curvature = descent.curvature()
    sd, alone = np.sqrt(np.diag(_inverse(curvature))), np.diag(curvature) ** -0.5
    priors = new_priors(scene, problem.pooled, np.array([best, sd, alone])[:, :count], 6)
    scene = with_priors(scene, priors)
    if scene.training is None or not problem.spread.any():
        return scene, priors
    # Outputs are linear in the last layer, so only that varies. It takes on the hidden layer's
    # share of the uncertainty, which goes by the number of weights that the data determined.
    covariance = _inverse(curvature[np.ix_(descent.linear, descent.linear)])[count:, count:]
    by_all = np.sum(1 - descent.precision[count:] * sd[count:] ** 2)
    by_last = np.sum(1 - descent.precision[descent.linear[count:]] * np.diag(covariance))
    covariance *= max((by_all + 1) / (by_last + 1), 1.0)
    members = np.tile(best, (MODES, 1))
    members[:, descent.linear[count:]] += ensemble(covariance, rng)
    weights = problem.weights(best)
    deviations = problem.weights(members) - weights
    training = replace(scene.training, weights=weights, deviations=deviations)
    return with_training(scene, training), priors


def _inverse(curvature: Array) -> Array:
    """Rounding can leave an axis that only the prior holds with less curvature than that gives."""
    strengths, axes = np.linalg.eigh(curvature)
    least = 1e-14 * strengths[-1]
    return (axes / np.maximum(strengths, min(least, 1.0))) @ axes.T
