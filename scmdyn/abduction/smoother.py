"""Gauss-Newton descent to the nearest mode."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.abduction.guards import fenced
from scmdyn.abduction.guided_rollout import Paths, travel, width_of
from scmdyn.abduction.jacobians import Point
from scmdyn.abduction.riccati import Policy, linearise, solve
from scmdyn.model.state_space import Chain, Stage

_STRIDES = np.array([1.0, 0.6, 0.3, 0.1, 0.03, 0.005, 0.0])


class Fit(NamedTuple):
    """A path through `stages`, its `costs[stage]`, and the policy around it."""

    stages: Sequence[Stage]
    policy: Policy
    costs: Array

    @property
    def cost(self) -> float:
        return float(self.costs.sum())

    @property
    def path(self) -> list[Point]:
        return [stage.point for stage in self.policy.linear]

    @property
    def contacts(self) -> Array:
        """The number of impacts at each contact."""
        return np.sum([stage.hits for stage in self.policy.linear if stage.hits is not None], 0)

    @property
    def strains(self) -> Array:
        """What each stage's disturbances cost. A wrong explanation shows here, clear of noise."""
        squares = np.array([stage.gram[-2:, -1, -1] for stage in self.policy.linear])
        return squares @ self.sds[-2:] ** -2 / 2

    @property
    def strain(self) -> float:
        return float(self.strains.sum())

    @property
    def sds(self) -> Array:
        return self.policy.sds[0]


def around(chain: Chain, stages: Sequence[Stage], path: Sequence[Point], sds: Array) -> Fit:
    """The fit at a path that is not yet priced."""
    policy = solve(linearise(chain, stages, path, sds), sds[None])
    return Fit(stages, policy, np.full(len(stages), np.inf))


def at(chain: Chain, stages: Sequence[Stage], paths: Paths, draw: int, sds: Array) -> Fit:
    return around(chain, stages, paths.path(draw), sds)._replace(costs=paths.costs[:, draw])


def descend(chain: Chain, fit: Fit, *, enough: float = 0.5, steps: int = 12) -> Fit:
    """Take steps until one would lower the cost by less than `enough`."""
    still, slides = np.zeros((len(_STRIDES), width_of(fit.stages))), max(steps // 3, 1)
    for _ in range(steps):
        if fit.policy.gain[0] < enough and np.isfinite(fit.cost):
            break
        paths = travel(chain, fit.stages, fit.policy, still, strides=_STRIDES, limit=fit.cost)
        best = int(np.argmin(paths.cost))
        if slides and fit.policy.gain[0] > max(2, 4 * (fit.cost - paths.cost[best])):
            # A new contact may be in the way, so try sliding along it.
            policy, slides = fenced(chain, fit.stages, fit.policy), slides - 1
            if policy is not fit.policy:
                slid = travel(chain, fit.stages, policy, still, strides=_STRIDES, limit=fit.cost)
                if slid.cost.min() < paths.cost[best]:
                    paths, best = slid, int(np.argmin(slid.cost))
        gained = fit.cost - paths.cost[best]
        if not gained > 1e-9:
            break
        fit = at(chain, fit.stages, paths, best, fit.sds)
        if gained < enough / 5:
            break
    return fit
