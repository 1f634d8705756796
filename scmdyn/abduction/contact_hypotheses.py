"""Other explanations of a run: a near miss that was a touch, a touch that was a miss, events in
another order, or another story for the first frames. The smoother finds none of these by itself.

Each is tried by moving one stage to a point where it holds. The linear model then closes the gaps
that this leaves, and forecasts the cost.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from scmdyn._arrays import Array
from scmdyn.abduction.guards import NearMiss, near_misses
from scmdyn.abduction.guided_rollout import guided_rollout
from scmdyn.abduction.impact_clusters import impact_clusters
from scmdyn.abduction.riccati import Policy, linearised, moments, solve, square_root
from scmdyn.abduction.smoother import Fit, smoothed
from scmdyn.model.stage import Point
from scmdyn.model.start import Start
from scmdyn.model.transition import Transition

_DEPTHS = (0.003, 0.03)  # of a guard: touches that turn a path by about 5 and 15 degrees
_FARTHEST = 30.0  # sd. A fit that lacks a touch is often bent well away from it.
_WORTH_TRYING = 8.0  # the most that an explanation may be forecast to add to the cost
_REWOUND, _SHAKEN = 96, 256  # draws
_REWOUND_SDS, _SHAKEN_SDS = 3.0, 5.0
_SOFT = 0.25  # the greatest strength of a doubtful event


def improved(fit: Fit, rng: np.random.Generator, most: int) -> list[Fit]:
    """The mode that cheaper and cheaper hypotheses lead to, and then its own hypotheses."""
    found = contact_hypotheses(fit, rng, most)
    for _ in range(2 * most):
        if not found or found[0].cost > fit.cost - 1:
            break
        beaten, fit = fit, found[0]
        found = sorted([beaten, *contact_hypotheses(fit, rng, most)], key=lambda each: each.cost)
    return [fit, *found]


def contact_hypotheses(fit: Fit, rng: np.random.Generator, most: int) -> list[Fit]:
    """A few more than `most` modes that have other events than `fit` has, cheapest first."""
    if not len(fit.hits) or not np.isfinite(fit.cost):
        return []
    tried = [
        min((_closed(fit, miss, depth) for depth in _DEPTHS), key=_forecast)
        for miss in near_misses(fit.policy)[: 2 * most]
        if miss.mean < _FARTHEST * miss.sd
    ]
    spreads = [each.next_covariance for each in moments(fit.policy)]
    tried += [*_reopened(fit, spreads, rng, most), *_shaken(fit, spreads, rng, most)]
    tried += _untouched(fit, most)
    found = [
        smoothed(Fit(fit.stages, policy), steps=6)
        for policy in sorted(tried, key=_forecast)[: most + 1]
        if _forecast(policy) < fit.cost + _WORTH_TRYING
    ]
    distinct = [
        each
        for each in found
        if each.cost < fit.cost - 1 or not np.array_equal(each.hits, fit.hits)
    ]
    return sorted(distinct, key=lambda each: each.cost)


def _forecast(policy: Policy) -> float:
    return float(policy.least_cost[0])


def _closed(fit: Fit, miss: NearMiss, depth: float) -> Policy:
    """The policy when one stage is moved to where the margin has closed."""
    old = fit.linear[miss.stage].point
    change = -(miss.margin.width + depth) * miss.lever
    by_control, by_vector = np.split(change, [len(old.control)])
    return _spliced(fit, miss.stage, [Point(old.vector + by_vector, old.control + by_control)])


def _untouched(fit: Fit, most: int) -> Iterator[Policy]:
    """Policies in which one of the softest events does not happen."""
    softest = [
        (strength, index, kind, stage)
        for index, stage, linear in fit.transitions
        for _, kind, strength in (linear.events if linear.hits.any() else ())
        if linear.hits[kind] == 1 and strength < _SOFT
    ]
    for _, index, kind, stage in sorted(softest, key=lambda each: each[:3])[:most]:
        stages = [*fit.stages[:index], replace(stage, cut=kind), *fit.stages[index + 1 :]]
        yield _spliced(fit._replace(stages=stages), index, [fit.linear[index].point])


def _shaken(
    fit: Fit, spreads: list[Array], rng: np.random.Generator, most: int
) -> Iterator[Policy]:
    """Policies in which a cluster of events goes another way, found by moving its units about."""
    for cluster in impact_clusters(fit)[:most]:
        stage, linear, count = fit.stages[cluster.stage], fit.linear[cluster.stage], _SHAKEN * most
        layout = stage.layout
        moved = np.isin(layout.owners, list(cluster.units))
        moved[layout.unknowns] = True
        changes = _scattered(spreads[cluster.stage - 1], layout.sizes, count, _SHAKEN_SDS, rng)
        vectors = linear.point.vector + moved * changes
        controls = np.tile(linear.point.control * (linear.groups[: stage.width] == 0), (count, 1))
        step = stage.step(vectors, stage.coordinates.values(vectors[:, layout.unknowns]), controls)
        squares = np.square(step.residuals / fit.sds[stage.residuals.groups]).sum(axis=1)
        seen = {linear.hits.tobytes()}
        for draw in np.argsort(squares)[: count // 4]:
            if len(seen) <= 1 + most and step.hits[draw].tobytes() not in seen:
                seen.add(step.hits[draw].tobytes())
                yield _spliced(fit, cluster.stage, [Point(vectors[draw], controls[draw])])


def _reopened(
    fit: Fit, spreads: list[Array], rng: np.random.Generator, most: int
) -> Iterator[Policy]:
    """Policies whose first stretch is rewound from its end, and has other events."""
    start, first, *later = [*fit.stages, None]
    if not (isinstance(start, Start) and isinstance(first, Transition) and len(later) > 1):
        return
    changes = _scattered(spreads[1], start.layout.sizes, _REWOUND, _REWOUND_SDS, rng)
    controls = start.rewound(first.last, fit.linear[2].point.vector + changes)
    controls = np.pad(controls, ((0, 0), (0, first.width)))
    paths = guided_rollout([start, first], fit.policy._replace(linear=[]), controls)
    for draw in paths.promising(0.0, most + 1):
        if np.isfinite(paths.cost[draw]) and (paths.hits[draw] != fit.linear[1].hits).any():
            yield _spliced(fit, 0, paths.path(draw))


def _scattered(
    covariance: Array, sizes: Array, count: int, widest: float, rng: np.random.Generator
) -> Array:
    """Draws of a Gaussian, widened by factors that rise from 0 to `widest`."""
    normals = np.linspace(0, widest, count)[:, None] * rng.standard_normal((count, len(sizes)))
    return normals @ square_root(covariance, sizes).T


def _spliced(fit: Fit, first: int, points: list[Point]) -> Policy:
    """The policy around the fit's path, with `points` in place of its own from a stage on."""
    linear = list(fit.linear)
    for index, point in enumerate(points, first):
        linear[index] = linearised(fit.stages[index], point)
    return solve(linear, fit.policy.sds)
