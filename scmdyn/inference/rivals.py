"""Other explanations of a run: a near miss that was a touch, impacts in another order, or another
story for the first frames. Descent finds none of these by itself.
"""

from collections.abc import Iterator

import numpy as np

from scmdyn.inference.descent import Fit, descend
from scmdyn.inference.misses import Miss, near_misses
from scmdyn.inference.paths import travel
from scmdyn.inference.policy import Point, Policy, linearise_stage, moments, solve
from scmdyn.inference.rewinding import rewound
from scmdyn.inference.stages import Chain, Start, Stretch

_DEPTHS = (0.003, 0.03)  # of the reach: touches that turn a path by about 5 and 15 degrees
_FARTHEST = 30.0  # sd. A fit that lacks a touch is often bent well away from it.
_WORTH_TRYING = 8.0  # the most that an explanation may be forecast to add to the cost
_REWOUND = 96


def rivals(chain: Chain, fit: Fit, rng: np.random.Generator, most: int) -> list[Fit]:
    """Up to `most` modes that have other impacts than `fit` has, cheapest first."""
    misses = near_misses(chain, fit.stages, fit.policy)
    tried = [
        min((_closed(chain, fit, miss, depth) for depth in _DEPTHS), key=_forecast)
        for miss in misses[: 2 * most]
        if miss.mean < _FARTHEST * miss.sd
    ]
    tried += _reopened(chain, fit, rng, most)
    found = [
        descend(chain, Fit(fit.stages, policy, np.full(len(fit.stages), np.inf)), steps=6)
        for policy in sorted(tried, key=_forecast)[:most]
        if _forecast(policy) < fit.cost + _WORTH_TRYING
    ]
    distinct = [
        rival
        for rival in found
        if rival.cost < fit.cost - 1 or not np.array_equal(rival.contacts, fit.contacts)
    ]
    return sorted(distinct, key=lambda rival: rival.cost)


def improved(chain: Chain, fit: Fit, rng: np.random.Generator, most: int) -> list[Fit]:
    """The mode that cheaper and cheaper rivals lead to, and then its own rivals."""
    found = rivals(chain, fit, rng, most)
    for _ in range(2 * most):
        if not found or found[0].cost > fit.cost - 1:
            break
        beaten, fit = fit, found[0]
        found = sorted([beaten, *rivals(chain, fit, rng, most)], key=lambda rival: rival.cost)
    return [fit, *found]


def _forecast(policy: Policy) -> float:
    return float(policy.least_cost[0])


def _closed(chain: Chain, fit: Fit, miss: Miss, depth: float) -> Policy:
    """The policy when one stage is moved to where the margin has closed."""
    old = fit.policy.linear[miss.stage].point
    change = -(miss.margin.width + depth * miss.margin.size) * miss.lever
    by_control, by_vector = np.split(change, [len(old.control)])
    return _spliced(
        chain, fit, miss.stage, [Point(old.vector + by_vector, old.control + by_control)]
    )


def _reopened(chain: Chain, fit: Fit, rng: np.random.Generator, most: int) -> Iterator[Policy]:
    """Policies whose first stretch is rewound from its end, and has other impacts."""
    start, first, *later = [*fit.stages, None]
    if not (isinstance(start, Start) and isinstance(first, Stretch) and len(later) > 1):
        return
    point, known = fit.policy.linear[2].point, len(chain.coordinates)
    _, _, (_, covariance), *_ = moments(fit.policy)
    covariance = covariance[len(point.control) :, len(point.control) :]
    strengths, directions = np.linalg.eigh(covariance / np.outer(chain.sizes, chain.sizes))
    normals = np.linspace(0, 3, _REWOUND)[:, None] * rng.normal(size=(_REWOUND, len(strengths)))
    vectors = point.vector + (normals * np.sqrt(np.abs(strengths))) @ directions.T * chain.sizes
    state = vectors[:, known:].reshape(_REWOUND, *start.course.run.seen.shape[1:])
    controls = rewound(start, first.last, vectors[:, :known], state)
    controls = np.pad(controls, ((0, 0), (0, len(first.groups))))
    paths = travel(chain, [start, first], fit.policy._replace(linear=[]), controls)
    hits = fit.policy.linear[1].hits
    for draw in paths.promising(0.0, most + 1):
        if np.isfinite(paths.cost[draw]) and (paths.contacts()[draw] != hits).any():
            yield _spliced(chain, fit, 0, paths.path(draw))


def _spliced(chain: Chain, fit: Fit, first: int, points: list[Point]) -> Policy:
    """The policy around the fit's path, with `points` in place of its own from a stage on."""
    linear, path = list(fit.policy.linear), fit.path
    if first:
        transition = linear[first - 1].transition.copy()
        transition[:-1, -1] += path[first].vector - points[0].vector
        linear[first - 1] = linear[first - 1]._replace(transition=transition)
    path[first : first + len(points)] = points
    for index in range(first, first + len(points)):
        following = path[index + 1].vector if index + 1 < len(path) else None
        linear[index] = linearise_stage(chain, fit.stages[index], path[index], following, fit.sds)
    return solve(linear, fit.policy.sds)
