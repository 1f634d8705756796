"""Runs draws through the true equations under a policy's feedback, and prices them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.abduction import kernels, wide_stages
from scmdyn.abduction.discrete import Enumeration
from scmdyn.abduction.riccati import Policy
from scmdyn.model.errors import KNEE
from scmdyn.model.stage import Point, Stage, Step

_LOST = 25.0  # a unit is off its mode once leaving the linear model costs it this much


class Paths(NamedTuple):
    """For each stage, the `vectors[draw, :]` that reach it and its `controls`; and the last vector.

    `costs[stage, draw]` sum to minus the log joint density, less `Policy.log_norm` and the stages'
    `log_factor`. A draw that cannot be integrated costs infinity. `hits[draw, event]` counts the
    events, and `repairs[draw]` the times that a unit was put back.

    Where levels were enumerated, `log_factors[stage, draw]` is given, and `log_proposal` is the log
    density of the controls under the policy, up to a constant. Otherwise the `steps` are kept.
    """

    vectors: list[Array]
    controls: list[Array]
    costs: Array
    hits: Array
    repairs: Array
    log_factors: Array
    log_proposal: Array
    steps: list[Step]

    @property
    def cost(self) -> Array:
        return self.costs.sum(axis=0)

    def path(self, draw: int) -> list[Point]:
        return [Point(v[draw], c[draw]) for v, c in zip(self.vectors, self.controls, strict=False)]

    def promising(self, expected: Array | float, count: int) -> Array:
        """The draw that most beats its `expected` cost, for each of a few sets of events."""
        order = np.argsort(self.cost - expected)
        firsts = {self.hits[draw].tobytes(): draw for draw in order[::-1]}
        chosen = order[np.isin(order, list(firsts.values()))][:count]
        return chosen[np.isfinite(self.cost[chosen]) | (chosen == order[0])]


def guided_rollout(
    stages: Sequence[Stage],
    policy: Policy,
    normals: Array,
    *,
    atoms: Array | None = None,
    strides: Array | float = 1.0,
    limit: float = np.inf,
    repair: bool = False,
    levels: Mapping[int, Enumeration] | None = None,
) -> Paths:
    """`normals[draw, control]` drive the policy, and `strides` scale its step.

    Stages beyond the policy's draw their controls from the prior. A draw whose cost passes `limit`
    is given up. With `repair`, a unit that has left the mode is put where the linear model has it,
    so that one wrong event does not spoil all that follows. With `levels`, by stage,
    discrete unknowns take their listed values, and are not relaxed.
    """
    draws, layout, normals = len(normals), stages[0].layout, np.ascontiguousarray(normals)
    atoms = np.zeros(draws, np.intp) if atoms is None else atoms
    sds, feedback = policy.sds[atoms], _Feedback(policy, atoms, strides)
    costs, repairs = np.zeros((len(stages), draws)), np.zeros(draws, np.intp)
    hits, log_factors = np.zeros((draws, len(layout.event_owners)), np.int64), np.zeros(costs.shape)
    log_proposal = -np.einsum("dc,dc->d", normals, normals) / 2 - policy.log_volume[atoms]
    vector, values = np.zeros((draws, len(layout.sizes))), np.empty((draws, 0))
    vectors, controls, steps = [], [], []
    spent, first, precision = np.zeros(draws), 0, sds**-2.0
    for index, stage in enumerate(stages):
        own = slice(first, first + stage.width)
        if index >= len(policy.linear):
            control = normals[:, own] * sds[:, stage.residuals.groups[: stage.width]]
        elif levels and index in levels:
            control, correction = feedback.enumerated(index, normals[:, own], levels[index])
            log_proposal += correction
        else:
            control = feedback.control(index, normals, first)
        step, first = stage.step(vector, values, control), own.stop
        costs[index] = kernels.costs_of(step.residuals, stage.residuals.groups, precision, KNEE)
        if levels is not None:
            log_factors[index] = stage.log_factor(step)
        else:
            steps.append(step)
        vectors.append(vector)
        controls.append(control)
        hits += step.hits
        vector, values = step.vector, step.values
        if index + 1 < len(policy.linear):
            if repair:
                repairs += feedback.repair(index, vector, control)
                continue
            feedback.observe(index, step, control)
            spent += costs[index]
            if not spent.max() < limit:  # feedback would fling them about, which is slow
                lost = ~(spent < limit)
                costs[index, lost], feedback.change[lost, :-1] = np.inf, 0.0
                vector[lost] = policy.linear[index + 1].point.vector
    vectors.append(vector)
    return Paths(vectors, controls, costs, hits, repairs, log_factors, log_proposal, steps)


class _Feedback:
    """`change[draw, :]` is how far each draw's vector is from the policy's path, and its stride."""

    def __init__(self, policy: Policy, atoms: Array, strides: Array | float) -> None:
        self._policy, self._atoms, self._sds = policy, atoms, policy.sds[atoms]
        if policy.linear:
            self._layout = layout = policy.linear[0].stage.layout
            self.change = np.zeros((len(atoms), len(layout.sizes) + 1))
            self.change[:, -1] = strides
            self._behind = np.zeros((len(atoms), len(layout.event_owners)), np.int8)
            self._movers = layout.owners.copy()
            self._movers[layout.unknowns] = -1

    def control(self, index: int, normals: Array, first: int = 0) -> Array:
        """From the `normals` that begin at the column `first`."""
        linear, matrices = self._policy.linear[index], self._policy.matrices[index]
        inputs = self.change, normals, first, linear.point.control
        steered = wide_stages.steered if linear.stage.width > wide_stages.WIDE else kernels.steered
        return steered(matrices, self._atoms, *inputs, linear.groups, self._sds)

    def enumerated(self, index: int, normals: Array, levels: Enumeration) -> tuple[Array, Array]:
        """Controls whose last ones are at their levels, and what that adds to the log density.

        The policy's spread is triangular, so those last controls follow the last normals alone.
        """
        own = slice(-len(levels), None)
        means = self.control(index, np.zeros(normals.shape))[:, own]
        chosen, log_chance = levels.chosen(means, normals[:, own], self._atoms)
        spread = self._policy.matrices[index][:, own, own][self._atoms]
        needed = normals.copy()
        needed[:, own] = np.linalg.solve(spread, (chosen - means)[..., None])[..., 0]
        control = self.control(index, needed)
        control[:, own] = chosen
        log_volume = np.log(spread.diagonal(axis1=1, axis2=2)).sum(axis=1)
        return control, log_chance + log_volume + np.square(normals[:, own]).sum(axis=1) / 2

    def observe(self, index: int, step: Step, control: Array) -> None:
        """Take in a stage's outcome.

        An event that falls on the other side of the stage's end makes a jump that no linear
        feedback should answer. For its owners, the feedback reads the linear model.
        """
        linear, following = self._policy.linear[index : index + 2]
        outcome = control, step.hits, self._straightened(step.vector, following.point.vector)
        expected = linear.point.control, linear.hits, following.point.vector
        owners = self._layout.event_owners, self._movers
        kernels.observe(
            self.change, self._behind, outcome, expected, tuple(linear.transition), *owners
        )

    def _straightened(self, vector: Array, centre: Array) -> Array:
        """With each positive entry as far from the `centre` as its logarithm has it.

        The data often fix only a product, as that of a rate and a hidden population. That ridge
        is straight in logarithms, and feedback that saw it bend would push draws off it.
        """
        if not len(at := self._layout.positive):
            return vector
        vector = vector.copy()
        with np.errstate(all="ignore"):
            logged = centre[at] * (1 + np.log(vector[:, at] / centre[at]))
        vector[:, at] = np.where(np.isfinite(logged), logged, vector[:, at])
        return vector

    def repair(self, index: int, vector: Array, control: Array) -> Array:
        """Put lost units back, in place, and take in the outcome. Counts them in each draw."""
        linear, stiffness = self._policy.linear[index], self._policy.stiffness[index + 1]
        expected = linear.transition.at(control - linear.point.control, self.change)
        costs = np.fmin(np.square(vector - expected) * stiffness / 2, 2 * _LOST)
        lost = costs @ (self._movers[:, None] == np.arange(self._layout.units + 1)) > _LOST
        np.copyto(vector, expected, where=lost[:, self._movers])
        np.subtract(vector, self._policy.linear[index + 1].point.vector, out=self.change[:, :-1])
        return lost.sum(axis=1)


def width_of(stages: Sequence[Stage]) -> int:
    return sum(stage.width for stage in stages)
