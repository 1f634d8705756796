"""Other explanations of a run: a near miss that was a touch, impacts in another order, or another
story for the first frames. Descent finds none of these by itself.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from scmdyn._arrays import Array
from scmdyn.abduction.guards import Miss, near_misses
from scmdyn.abduction.guided_rollout import travel
from scmdyn.abduction.impact_clusters import crowds, impacts_of
from scmdyn.abduction.jacobians import Point
from scmdyn.abduction.rewinding import rewound
from scmdyn.abduction.riccati import Policy, linearise_stage, moments, solve
from scmdyn.abduction.smoother import Fit, descend
from scmdyn.model.state_space import Chain, Start, Stretch

_DEPTHS = (0.003, 0.03)  # of the reach: touches that turn a path by about 5 and 15 degrees
_FARTHEST = 30.0  # sd. A fit that lacks a touch is often bent well away from it.
_WORTH_TRYING = 8.0  # the most that an explanation may be forecast to add to the cost
_REWOUND, _SHAKEN = 96, 256  # draws
_SOFT = 0.25  # of the typical speed: the most that a doubtful touch changes a velocity by


def rivals(chain: Chain, fit: Fit, rng: np.random.Generator, most: int) -> list[Fit]:
    """Up to `most` modes that have other impacts than `fit` has, cheapest first."""
    misses = near_misses(chain, fit.stages, fit.policy)
    tried = [
        min((_closed(chain, fit, miss, depth) for depth in _DEPTHS), key=_forecast)
        for miss in misses[: 2 * most]
        if miss.mean < _FARTHEST * miss.sd
    ]
    spreads = [covariance for _, covariance in moments(fit.policy)]
    tried += [*_reopened(chain, fit, spreads, rng, most), *_shaken(chain, fit, spreads, rng, most)]
    tried += _untouched(chain, fit, most)
    found = [
        descend(chain, Fit(fit.stages, policy, np.full(len(fit.stages), np.inf)), steps=6)
        for policy in sorted(tried, key=_forecast)[: most + 1]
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


def _untouched(chain: Chain, fit: Fit, most: int) -> Iterator[Policy]:
    """Policies in which one of the softest impacts does not happen."""
    softest = []
    for index, stage, values, impacts in impacts_of(chain, fit):
        masses, hits = values[stage.scene.of_bodies("mass")], np.bincount(impacts["contact"])
        for contact, impulse in zip(impacts["contact"], impacts["impulse"], strict=True):
            ends = [end for end in stage.scene.contacts[contact].ends if end < len(masses)]
            if hits[contact] == 1 and impulse < _SOFT * stage.course.run.speed * masses[ends].min():
                softest.append((impulse / masses[ends].min(), index, contact, stage))
    for _, index, contact, stage in sorted(softest, key=lambda each: each[:3])[:most]:
        stages = [*fit.stages[:index], replace(stage, cut=contact), *fit.stages[index + 1 :]]
        yield _spliced(chain, fit._replace(stages=stages), index, [fit.path[index]])


def _shaken(
    chain: Chain, fit: Fit, spreads: list[Array], rng: np.random.Generator, most: int
) -> Iterator[Policy]:
    """Policies in which a crowd of impacts goes another way, found by moving its bodies about."""
    for crowd in crowds(chain, fit)[:most]:
        stage, linear = fit.stages[crowd.stage], fit.policy.linear[crowd.stage]
        assert isinstance(stage, Stretch)
        run, width, count = stage.course.run, len(stage.groups), _SHAKEN * most
        moved = np.isin(np.arange(len(run.scene.bodies)), list(crowd.bodies))
        moved = np.append(np.ones(len(chain.coordinates)), moved.repeat(run.seen.shape[-1]))
        changes = _scattered(spreads[crowd.stage][width:, width:], chain.sizes, count, 5.0, rng)
        vectors, still = linear.point.vector + moved * changes, np.zeros((count, width))
        values = stage.coordinates.values(vectors[:, : len(chain.coordinates)])
        step = stage.step(vectors, values, still)
        assert step.hits is not None and step.states is not None
        errors = stage.measurement.innovations(step.states) / fit.sds[stage.measurement.group]
        seen, wanted = {np.asarray(linear.hits).tobytes()}, 1 + most
        for draw in np.argsort(np.square(errors).sum(axis=1))[: count // 4]:
            if len(seen) <= wanted and step.hits[draw].tobytes() not in seen:
                seen.add(step.hits[draw].tobytes())
                yield _spliced(chain, fit, crowd.stage, [Point(vectors[draw], still[draw])])


def _scattered(
    covariance: Array, sizes: Array, count: int, widest: float, rng: np.random.Generator
) -> Array:
    """Draws of a Gaussian, widened by factors that rise from 0 to `widest`."""
    strengths, directions = np.linalg.eigh(np.nan_to_num(covariance / np.outer(sizes, sizes)))
    normals = np.linspace(0, widest, count)[:, None] * rng.standard_normal((count, len(sizes)))
    return (normals * np.sqrt(np.abs(strengths))) @ directions.T * sizes


def _reopened(
    chain: Chain, fit: Fit, spreads: list[Array], rng: np.random.Generator, most: int
) -> Iterator[Policy]:
    """Policies whose first stretch is rewound from its end, and has other impacts."""
    start, first, *later = [*fit.stages, None]
    if not (isinstance(start, Start) and isinstance(first, Stretch) and len(later) > 1):
        return
    point, known = fit.policy.linear[2].point, len(chain.coordinates)
    covariance = spreads[2][len(point.control) :, len(point.control) :]
    vectors = point.vector + _scattered(covariance, chain.sizes, _REWOUND, 3.0, rng)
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
