"""Laplace's approximation over the unknowns and the networks' weights, in a few modes.

It is that of the equations linearised in the weights, so forecasts must use those too (Immer,
Korzepa and Bauer 2021). Draws of the weights themselves would not fit the data.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.learning.equations.descent import Descent
from scmdyn.learning.equations.shooting import Noise, Quadratic, curvature_of
from scmdyn.learning.equations.windows import Window

DRAWS = 2000
_MODES = 16  # besides those that make up for a change of the unknowns
_TIGHTENINGS = np.append(0.0, 10.0 ** np.arange(1, 9))  # precisions that are tried on the unknowns
_TRIED, _TRIED_WINDOWS = 4, 8  # draws at each of those, and windows
_SPREAD = 0.5  # the most variance of the draws' paths in the windows, over that of the errors
_STRAINED = 3.0  # the most that such draws may cost, over what the approximation expects
_LEAST_LEFT = 0.25  # the least share of the errors' variance that a fit is taken to leave


class Doubt(NamedTuple):
    """Joint draws of the `unknowns[draw, :]` as coordinates, and of standard normal
    `scores[draw, mode]` along the `deviations[mode, weight]`.

    The errors of a new run are `optimism` times those that the fit has left.
    """

    unknowns: Array
    scores: Array
    deviations: Array
    optimism: float


def doubt_of(descent: Descent, windows: Sequence[Window], rng: np.random.Generator) -> Doubt:
    vectors, strengths = descent.in_doubt(windows)
    descent.aim(vectors, linear=bool(len(vectors)))
    shooting, shared = descent.shooting, descent.shared
    noise = shooting.noise(windows, shared)
    quadratics = [shooting.quadratic(window, shared, noise) for window in windows]
    curvature, count = curvature_of(quadratics, len(shared)), shooting.count
    precision = descent.precision
    numbers = sum(len(window.measurement) for window in windows) / noise.alike
    optimism = _optimism(_determined(curvature, precision), numbers / _overlap(windows))
    # Errors that are alike count as few, and a network has more weights than that. But the draws
    # are to follow the fitted runs about as well as the best weights do.
    discount = _overdispersion(quadratics, curvature, precision)
    most = _SPREAD * numbers / _determined(curvature / discount, precision)
    discount = max(min(discount, most), 1 / noise.alike)
    curvature /= discount
    expected = discount * _determined(curvature, precision) / 2
    of_unknowns = np.arange(len(shared)) < count
    factors = [
        _factor(curvature + np.diag(precision + extra * of_unknowns)) for extra in _TIGHTENINGS
    ]
    factor = factors[_loosest(descent, windows, quadratics, noise, factors, expected, rng)]
    changes = _whitened(rng.standard_normal((DRAWS, len(shared)))) @ factor.T

    # Keep the modes that change the fit to the data most, and then the output in a wider region.
    of_weights = factor[count:]
    far = strengths[:, None] * of_weights
    gram = of_weights.T @ curvature[count:, count:] @ of_weights
    gram += far.T @ far * (_STRAINED * len(vectors) / max(np.square(far).sum(), 1e-300))
    kept = min(shooting.places.shape[1] + _MODES, len(vectors))
    largest_first = np.linalg.eigh(gram)[1][:, ::-1]
    modes = largest_first[:, :kept]
    scores = np.linalg.solve(factor, changes.T).T @ modes
    deviations = (of_weights @ modes).T @ vectors * descent.sds
    return Doubt(descent.unknowns + changes[:, :count], scores, deviations, optimism)


def _determined(curvature: Array, precision: Array) -> float:
    """The effective number of parameters (MacKay 1992), and at least one."""
    return max(float(np.trace(np.linalg.solve(curvature + np.diag(precision), curvature))), 1.0)


def _overlap(windows: Sequence[Window]) -> float:
    """How many of the windows hold a frame, on average."""
    frames = [(each.episode, at) for each in windows for at in range(each.first, each.last + 1)]
    return len(frames) / len(set(frames))


def _optimism(parameters: float, independent: float) -> float:
    """The correction of an sd for degrees of freedom: a fit of p `parameters` to n `independent`
    errors leaves (n − p) / n of their variance.

    Errors that build up over a long window are alike, so n may be small however long the runs are.
    """
    return float(max(1 - parameters / independent, _LEAST_LEFT) ** -0.5)


def _overdispersion(quadratics: Sequence[Quadratic], curvature: Array, precision: Array) -> float:
    """How much more the windows disagree than their noise explains, by the jackknife.

    What a network cannot fit pulls its other weights aside, and by more than noise would.
    """
    whole, found, expected = curvature + np.diag(precision), 0.0, 0.0
    slopes = np.zeros((len(quadratics), len(whole)))
    for slope, each in zip(slopes, quadratics, strict=True):
        slope[each.places] = each.to_slope @ each.residuals
    best = np.linalg.solve(whole, slopes.sum(axis=0))
    for slope, each in zip(slopes, quadratics, strict=True):
        own = curvature_of([each], len(whole))
        pull = slope - own @ best
        found += pull @ np.linalg.solve(whole - own, pull)
        expected += np.trace(np.linalg.solve(whole, own))
    return max(found / max(expected, 1.0), 1.0)


def _loosest(
    descent: Descent,
    windows: Sequence[Window],
    quadratics: Sequence[Quadratic],
    noise: Noise,
    factors: Sequence[Array],
    expected: float,
    rng: np.random.Generator,
) -> int:
    """The first of the factors whose draws still fit the data: they cost about what is `expected`.

    A network can make up for a change of the unknowns, but along a ridge that curves. So a Gaussian
    holds only the straight part of it.
    """
    normals = rng.standard_normal((_TRIED, len(factors[0])))
    changes = np.vstack([normals @ factor.T for factor in factors] + [np.zeros(len(factors[0]))])
    chosen, costs = rng.permutation(len(windows))[:_TRIED_WINDOWS], np.zeros(len(changes))
    for window, quadratic in ((windows[index], quadratics[index]) for index in chosen):
        scores = window.scores + changes[:, quadratic.places] @ quadratic.response.T
        costs += descent.shooting.costs(window, descent.shared + changes, scores, noise)
    excess = np.median((costs[:-1] - costs[-1]).reshape(-1, _TRIED), axis=1)
    allowed = _STRAINED * expected * len(chosen) / len(windows)
    return int(np.argmax(excess <= max(allowed, 2 * excess[-1])))


def _factor(precision: Array) -> Array:
    """A square root of the covariance."""
    sizes = np.sqrt(precision.diagonal())
    strengths, axes = np.linalg.eigh(precision / np.outer(sizes, sizes))
    return axes / np.sqrt(np.maximum(strengths, 1e-15)) / sizes[:, None]


def _whitened(normals: Array) -> Array:
    """With a mean of exactly zero, and the identity for a covariance."""
    centred = normals - normals.mean(axis=0)
    return (
        np.linalg.qr(centred)[0] * np.sqrt(len(normals))
        if len(normals) > normals.shape[1]
        else centred
    )
