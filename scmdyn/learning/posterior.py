"""Draws from the posterior of the unknowns, given Laplace's approximation at each of its modes."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import logit, logsumexp, softmax

from scmdyn._arrays import Array
from scmdyn.learning.heterogeneity import Heterogeneity
from scmdyn.learning.unknowns import Unknowns
from scmdyn.model.slabs import GatePrior

DRAWS = 4000
_LEAST = 1e-12  # a variance, or a share of the prior's that is gone, which counts as none
_TINY = np.finfo(float).tiny


class Mode(NamedTuple):
    """The pooled variables' Gaussian, under their standard normal prior. `cost` is at its top.

    If it lies on a ridge that curves, `ridge` is a step of one sd along that.
    """

    mean: Array
    covariance: Array
    cost: float = 0.0
    ridge: Array | None = None


def inverse_of(curvature: Array) -> Array:
    """Rounding can leave an axis that only the prior holds with less curvature than that gives."""
    strengths, axes = np.linalg.eigh(curvature)
    least = min(1e-14 * strengths.max(initial=0.0), 1.0)
    return (axes / np.maximum(strengths, least)) @ axes.T


def posterior_draws(
    unknowns: Unknowns,
    modes: Sequence[Mode],
    heterogeneity: Heterogeneity,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """`[draw, component]`: the coordinates that the runs have on average, and a new run's.

    Each mode's likelihood meets each class of the unknowns' belief.
    """
    belief, offsets = unknowns.belief, np.zeros((DRAWS, len(unknowns.names)))
    offsets[:, unknowns.compared] = heterogeneity.offsets(DRAWS, rng)
    # The average of runs that differ need not be one of the listed values.
    averaged = unknowns.pooled & offsets.any(axis=0)
    levels = {i: own.coordinates for i, own in unknowns.levels.items() if not averaged[i]}
    levels = {i: levels[i] for i in _weakest_slab_last(unknowns, modes[0]) if i in levels}
    normals = _balanced_normals(len(unknowns.names), rng)
    draws, evidence = [], []
    for mode, index in product(modes, range(len(belief.weights))):
        likelihood, height = _likelihood(unknowns, mode)
        own, mass = _updated(unknowns, index, likelihood, levels, normals, rng)
        draws.append(own)
        evidence.append(height + mass + np.log(belief.weights[index]))
    chosen = rng.permutation(_resampled(softmax(evidence), rng))
    means = np.array(draws)[chosen, np.arange(DRAWS)]
    return means, unknowns.snapped(means + offsets)


def _weakest_slab_last(unknowns: Unknowns, mode: Mode) -> list[int]:
    """The discrete components. They are drawn from the last on, and each absent edge tells more
    about the strengths of the others.
    """
    loading = unknowns.by_pooled
    variances = np.sum(loading @ mode.covariance * loading, axis=1) + _LEAST
    strengths = (unknowns.mean + loading @ mode.mean) ** 2 / variances
    return sorted(unknowns.levels, key=lambda i: -strengths[i] if i in unknowns.slabs else 0.0)


def _likelihood(unknowns: Unknowns, mode: Mode) -> tuple[Array, float]:
    """The mode without its prior, as `[A, b]` and h in h − ‖A coordinates − b‖² / 2."""
    variances, axes = np.linalg.eigh(mode.covariance)
    variances = variances.clip(_LEAST**2, 1 - _LEAST)
    rows = np.sqrt((1 - variances) / variances)[:, None] * axes.T
    target = mode.mean @ axes / np.sqrt(variances * (1 - variances))
    height = (np.sum((rows @ mode.mean - target) ** 2) + mode.mean @ mode.mean) / 2 - mode.cost
    matrix = np.zeros((len(rows), len(unknowns.names)))
    matrix[:, unknowns.pooled] = np.linalg.solve(unknowns.by_pooled[unknowns.pooled].T, rows.T).T
    return np.column_stack([matrix, target + matrix @ unknowns.mean]), float(height)


def _updated(
    unknowns: Unknowns,
    index: int,
    likelihood: Array,
    levels: dict[int, Array],
    normals: Array,
    rng: np.random.Generator,
) -> tuple[Array, float]:
    """Draws from one class times the likelihood, and the log of that product's mass.

    A square-root information filter (Bierman 1977) gives a triangular system. It is solved from
    the last row up, where the discrete components are, by sequential importance resampling.
    """
    belief, count, smooth = unknowns.belief, normals.shape[1], normals.shape[1] - len(levels)
    order = [*(component for component in range(count) if component not in levels), *levels]
    whitener = np.linalg.inv(belief.factors[index])
    prior = np.column_stack([whitener, whitener @ belief.means[index]])
    stacked = np.vstack([prior, likelihood, np.zeros(count + 1)])[:, [*order, count]]
    system = np.asarray(np.linalg.qr(stacked, mode="r"))
    system *= np.where(system.diagonal() < 0, -1.0, 1.0)[:, None]
    factor, target = system[:-1, :-1], system[:-1, -1]
    mass = np.log(whitener.diagonal()).sum() - np.log(factor.diagonal()[:smooth]).sum()
    mass -= system[-1, -1] ** 2 / 2
    draws, strengths = np.zeros(normals.shape), np.full(normals.shape, np.nan)
    for row in range(count - 1, smooth - 1, -1):
        places, chances = levels[order[row]], belief.chances[order[row]][index]
        miss, slope = draws @ factor[row] - target[row], factor[row, row]
        # The true prior takes the place of the relaxed unknown's standard normal one.
        if slab := unknowns.slabs.get(order[row]):
            own = slab.strength
            variance = belief.covariances[index, own, own]
            before = GatePrior(logit(chances[1]), belief.means[index, own], np.sqrt(variance))
            drawn = slab.drawn(-miss * slope, slope**2 - 1, before, rng.standard_normal((DRAWS, 2)))
            strengths[:, own] = np.where(drawn.product != 0, drawn.score, np.nan)
            weights, chosen = drawn.log_mass - miss**2 / 2, drawn.product
        else:
            heights = (places**2 - (miss[:, None] + slope * places) ** 2) / 2
            heights += np.log(np.maximum(chances, _TINY))
            weights = logsumexp(heights, axis=1)
        mass += logsumexp(weights) - np.log(len(draws))
        kept = rng.permutation(_resampled(softmax(weights), rng))
        draws, strengths = draws[kept], strengths[kept]
        if slab:
            draws[:, row] = chosen[kept]
        else:
            gumbels = rng.gumbel(size=heights.shape)
            draws[:, row] = places[np.argmax(heights[kept] + gumbels, axis=1)]
    rest = target[:smooth] + normals[:, :smooth] - draws @ factor[:smooth].T
    draws[:, :smooth] = solve_triangular(factor[:smooth, :smooth], rest.T).T
    return np.where(np.isnan(strengths), draws[:, np.argsort(order)], strengths), float(mass)


def _resampled(weights: Array, rng: np.random.Generator) -> Array:
    """`DRAWS` indices, by systematic resampling."""
    return np.searchsorted(weights.cumsum()[:-1], (np.arange(DRAWS) + rng.random()) / DRAWS)


def _balanced_normals(count: int, rng: np.random.Generator) -> Array:
    """Antithetic draws with exactly the identity for a covariance, so a Gaussian stays itself."""
    half = rng.standard_normal((DRAWS // 2, count))
    if count < len(half):
        half = np.linalg.qr(half)[0] * np.sqrt(len(half))
    return np.concatenate([half, -half])
