"""The iterated extended Kalman smoother: Gauss–Newton steps to the nearest mode (Bell 1994)."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.abduction.guards import truncated
from scmdyn.abduction.guided_rollout import Paths, guided_rollout, width_of
from scmdyn.abduction.multiple_shooting import stepped
from scmdyn.abduction.riccati import Linear, Policy, linearised, relinearised, solve
from scmdyn.model.stage import Point, Stage
from scmdyn.model.state_space import Estimate, StateSpaceModel
from scmdyn.model.transition import Transition

_STRIDES = np.array([1.0, 0.6, 0.3, 0.1, 0.03, 0.005, 0.0])
# Past this many latent variables, a path is kept in pieces.
_MOST_LATENT = 900
_MOST_STEPS_IN_PIECES = 2
_MOST_UNPAID_STEPS = 3  # once the budget is spent


class Fit(NamedTuple):
    """A path through `stages`, the policy around it, and its `cost`: infinite if it has gaps.

    A path `in_pieces` always has small gaps, and has the linear model's cost of closing them.
    """

    stages: Sequence[Stage]
    policy: Policy
    cost: float = np.inf
    in_pieces: bool = False

    @property
    def linear(self) -> Sequence[Linear]:
        return self.policy.linear

    @property
    def transitions(self) -> list[tuple[int, Transition, Linear]]:
        """Each transition, with its place among the stages and its linear model."""
        pairs = enumerate(zip(self.stages, self.linear, strict=True))
        return [(i, stage, linear) for i, (stage, linear) in pairs if isinstance(stage, Transition)]

    @property
    def path(self) -> list[Point]:
        return [each.point for each in self.linear]

    @property
    def hits(self) -> Array:
        """The number of events of each kind."""
        return np.sum([each.hits for each in self.linear], axis=0)

    @property
    def sds(self) -> Array:
        return self.policy.sds[0]

    @property
    def gain(self) -> float:
        """What a full step would lower the cost by, in the linear model."""
        return float(self.cost - self.policy.least_cost[0])

    @property
    def process_costs(self) -> Array:
        """What each stage's disturbances cost. A wrong explanation shows here, clear of noise."""
        costs = np.zeros(len(self.stages))
        for index, stage, linear in self.transitions:
            costs[index] = linear.costs(self.sds)[: stage.disturbed].sum()
        return costs

    @property
    def process_cost(self) -> float:
        return float(self.process_costs.sum())

    def estimates(self, model: StateSpaceModel) -> list[Estimate]:
        return list(model.estimates(self.path, [each.states for each in self.linear]))

    def rescaled(self, sds: Array) -> "Fit":
        """The same path at other scales."""
        policy = solve(self.linear, sds[None], weighed_at=np.maximum(sds, self.sds))
        if self.in_pieces or self.cost == np.inf:
            return self._replace(policy=policy, cost=np.inf)
        return Fit(self.stages, policy, sum(each.costs(sds).sum() for each in self.linear))


def is_large(stages: Sequence[Stage]) -> bool:
    latent = (max(stage.width, len(stage.layout.sizes) // 2) for stage in stages)
    return sum(latent) > _MOST_LATENT


def around(stages: Sequence[Stage], path: Sequence[Point], sds: Array) -> Fit:
    """The fit at a path that may have gaps."""
    linear = [linearised(stage, point) for stage, point in zip(stages, path, strict=True)]
    return Fit(stages, solve(linear, sds[None]))


def whole(model: StateSpaceModel, estimates: Sequence[Estimate], sds: Array) -> Fit:
    """The fit of a whole model, at an estimate for each run."""
    fit = around(model.stages, model.path(estimates), sds)
    return fit._replace(in_pieces=is_large(model.stages))


def at(stages: Sequence[Stage], paths: Paths, draw: int, near: Policy) -> Fit:
    """The fit at one of `paths`, with the scales of a policy, and its slopes where they serve."""
    linear = []
    for index, (stage, point) in enumerate(zip(stages, paths.path(draw), strict=True)):
        if index < len(near.linear) and near.linear[index].stage is stage:
            linear.append(relinearised(near, index, point, paths.steps[index], draw))
        else:
            linear.append(linearised(stage, point))
    return Fit(stages, solve(linear, near.sds), float(paths.cost[draw]))


def smoothed(fit: Fit, *, enough: float = 0.5, steps: int = 12) -> Fit:
    """Take steps until one would lower the cost by less than `enough`."""
    if fit.in_pieces:
        return _smoothed_in_pieces(fit, enough, min(steps, _MOST_STEPS_IN_PIECES))
    still, slides = np.zeros((len(_STRIDES), width_of(fit.stages))), max(steps // 3, 1)
    budget = fit.stages[0].layout.budget

    def tried(policy: Policy) -> Paths:
        return guided_rollout(fit.stages, policy, still, strides=_STRIDES, limit=fit.cost)

    for step in range(steps):
        if fit.gain < enough or (budget.spent and step >= _MOST_UNPAID_STEPS):
            break
        paths = tried(fit.policy)
        if slides and fit.gain > max(2, 4 * (fit.cost - paths.cost.min())):
            # A new event may be in the way, so try sliding along its guard.
            policy, slides = budget.attempt(partial(truncated, fit.policy)), slides - 1
            if policy is not None and policy is not fit.policy:
                paths = min(paths, tried(policy), key=lambda each: each.cost.min())
        best = int(np.argmin(paths.cost))
        gained = fit.cost - paths.cost[best]
        if not gained > 1e-9:
            break
        fit = at(fit.stages, paths, best, fit.policy)
        if gained < enough / 5:
            break
    return fit


def _smoothed_in_pieces(fit: Fit, enough: float, steps: int) -> Fit:
    policy = fit.policy
    for _ in range(steps):
        before, policy = policy, stepped(policy)
        if not np.isfinite(policy.least_cost[0]):
            policy = before
        if abs(policy.least_cost[0] - before.least_cost[0]) < enough * np.sqrt(len(fit.stages)) + 1:
            break
    return fit._replace(policy=policy, cost=float(policy.least_cost[0]))
