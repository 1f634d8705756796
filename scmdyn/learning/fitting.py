"""Learns neural parts and pooled unknowns from runs, on windows that grow as the fit improves."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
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
from scmdyn.inference.run import Run
from scmdyn.learning.descent import Descent
from scmdyn.learning.misfit import Problem
from scmdyn.learning.networks import first_training
from scmdyn.learning.posterior import ensemble, narrowed
from scmdyn.learning.rollouts import Rollouts
from scmdyn.learning.windows import Stretch, sizes_and_noise, stretches_of

_VALIDATION = Domain("between 0 and 0.5", "", 0.0, 0.5)


@dataclass(frozen=True)
class Fitted:
    """What `SCM.fit` found.

    `priors` holds the new distribution of each pooled unknown. `error` is the root mean square
    error of a coordinate in the median window, which lasts about `window`. `validation_error` is
    the same on held-out data at the step that early stopping chose, or None if none was held out.
    """

    priors: Mapping[str, Distribution]
    error: float
    validation_error: float | None
    window: float
    steps: int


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
) -> tuple[Scene, Fitted]:
    """The scene with trained weights and new priors. `SCM.fit` describes the arguments."""
    window, steps, validation = checked_options(window, steps, validation)
    rng = np.random.default_rng(seed)
    if scene.networks:
        scene = with_training(scene, first_training(scene, runs, rng))
    pooled = pooled_components(scene, pool)
    if not scene.networks and not pooled.any():
        raise InputError(
            "There is nothing to fit: the graph has no neural part and no pooled unknown. Add a "
            "NeuralForce, give a parameter a distribution, or name some unknowns in pool=."
        )
    problem = Problem(Rollouts(scene, solver, device), pooled, *sizes_and_noise(runs))
    # Without networks the priors leave nothing to overfit.
    stretches = stretches_of(runs, validation if scene.networks else 0.0, rng)
    return solved(problem, stretches, rng, window, steps)


def solved(
    problem: Problem,
    stretches: Sequence[Stretch],
    rng: np.random.Generator,
    window: float | None,
    steps: int,
) -> tuple[Scene, Fitted]:
    if all(stretch.held_out for stretch in stretches):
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
    error = descent.error(np.ones(len(descent.windows), bool))
    return scene, Fitted(priors, error, validation_error, descent.windows.duration, descent.steps)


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


def _conclude(
    problem: Problem, descent: Descent, rng: np.random.Generator
) -> tuple[Scene, dict[str, Distribution]]:
    """Laplace's approximation about the best estimate, put into the scene."""
    scene, count, best = problem.scene, problem.pooled_count, descent.estimate.shared
    curvature = descent.curvature()
    sd, alone = np.sqrt(np.diag(_inverse(curvature))), np.diag(curvature) ** -0.5
    priors = new_priors(scene, problem.pooled, np.array([best, sd, alone])[:, :count], 6)
    scene = with_priors(scene, priors)
    if scene.training is None:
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
