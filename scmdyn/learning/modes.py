"""Where one Gaussian will not do for the pooled unknowns: other modes, and curved ridges."""

import numpy as np

from scmdyn._arrays import Array
from scmdyn.learning.descent import Descent
from scmdyn.learning.least_squares import Linearisation
from scmdyn.learning.posterior import Mode

_HOPS = np.array([-2.0, -0.7, 0.7, 2.0])  # where one variable is tried, with the others held
_DRAWS = 16  # of all variables at once
_RESTARTS, _STEPS = 3, 10
#: A difference in cost that parts two valleys, or makes one the better.
HILL = 1.0
_APART = 3.0  # sds between two modes
_NEGLIGIBLE = 8.0  # what costs this much more than the best has no share of the posterior
_PIECE, _MOST_PIECES = 0.5, 10  # of a ridge: their length in sds, and their number to each side
_NEWTON_STEPS = 3


def hops(point: Array, count: int) -> Array:
    """`[variable, place, :]`: `point` with one of its first `count` variables somewhere else."""
    found = np.tile(point, (count, len(_HOPS), 1))
    found[np.arange(count), :, np.arange(count)] = _HOPS
    return found


def modes_from(descent: Descent, rng: np.random.Generator) -> list[Mode]:
    """The best first, with costs that are zero at the descent's own. No weight may be free.

    A restart is made from where the cost is lower, or a hill lies between (Ursem 1999).
    """
    near, best = descent.pooled_at(descent.estimate), descent.estimate.shared
    modes, lowest, precision = [near.mode()], near.cost(near.estimate), np.ones(len(best))
    starts = np.vstack([*hops(best, len(best)), rng.standard_normal((_DRAWS, len(best)))])
    here, *others = near.screened(np.vstack([best, starts, (starts + best) / 2]))
    costs, midway = np.split(np.array(others) - here, 2)
    promising = (midway > costs + HILL) | (costs < -HILL)
    for start in starts[promising][np.argsort(costs[promising])[:_RESTARTS]]:
        estimate, cost, reach = near.estimate._replace(shared=start), np.inf, 1.0
        for left in reversed(range(_STEPS)):
            there = descent.pooled_at(estimate)
            estimate, _, reach = there.stepped(precision, descent.penalty, reach, 2)
            before, cost = cost, near.cost(estimate) - lowest
            hopeless = cost - max(left, 1) * (before - cost) > _NEGLIGIBLE
            if hopeless or before - cost < HILL / 10 or _among(estimate.shared, cost, modes):
                break
        if cost < _NEGLIGIBLE and not _among(estimate.shared, cost, modes):
            modes.append(descent.pooled_at(estimate).mode()._replace(cost=cost))
    if len(modes) == 1 and modes[0].ridge is not None:
        return _pieces(descent, near, modes[0].ridge)
    return sorted(modes, key=lambda mode: mode.cost)


def _pieces(descent: Descent, near: Linearisation, ridge: Array) -> list[Mode]:
    """A Gaussian sum along a ridge (Alspach and Sorenson 1972), from its top to both ends.

    Each term is the posterior times one of a row of Gaussians that add up to a constant.
    """
    step, lowest = _PIECE * ridge, near.cost(near.estimate)
    held = np.outer(step, step) / (step @ step / 2) ** 2  # an sd of half a step
    pieces = [near.mode(held)]
    for direction in (-step, step):
        there = near
        for count in range(1, 1 + _MOST_PIECES):
            place = near.estimate.shared + count * direction
            for _ in range(_NEWTON_STEPS):
                there = descent.pooled_at(there.towards(held, place))
            off = there.estimate.shared - place
            cost = near.cost(there.estimate) + float(off @ held @ off) / 2 - lowest
            if not cost < _NEGLIGIBLE:
                break
            pieces.append(there.mode(held)._replace(cost=cost))
    return pieces


def _among(point: Array, cost: float, modes: list[Mode]) -> bool:
    """Whether the point lies within a mode, and is no better than that."""
    return any(
        (point - mode.mean) @ np.linalg.solve(mode.covariance, point - mode.mean) < _APART**2
        for mode in modes
        if cost > mode.cost - HILL
    )
