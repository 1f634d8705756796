"""Runs draws through the stages under a policy, and prices them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.abduction import kernels
from scmdyn.abduction.jacobians import Point
from scmdyn.abduction.riccati import Policy
from scmdyn.model.state_space import Chain, Stage, Start


class Paths(NamedTuple):
    """For each stage, the `vectors[draw, :]` that reach it, its `controls` and its `hits`.

    `costs[stage, draw]` sum to minus the log joint density of the scores and the data, less the
    terms that depend on the scales alone. A draw that cannot be integrated costs infinity.
    """

    vectors: list[Array]
    controls: list[Array]
    hits: list[Array | None]
    costs: Array

    @property
    def cost(self) -> Array:
        return self.costs.sum(axis=0)

    def path(self, draw: int) -> list[Point]:
        return [Point(v[draw], c[draw]) for v, c in zip(self.vectors, self.controls, strict=False)]

    def contacts(self) -> Array:
        """`[draw, contact]`: the number of impacts in all."""
        counted = [hits for hits in self.hits if hits is not None]
        return np.sum(counted, axis=0) if counted else np.zeros((self.costs.shape[1], 0))

    def promising(self, expected: Array | float, count: int) -> Array:
        """The draw that most beats its `expected` cost, for each of a few sets of impacts."""
        order = np.argsort(self.cost - expected)
        keys = [impacts.tobytes() for impacts in self.contacts()[order]]
        chosen = order[[keys.index(key) for key in list(dict.fromkeys(keys))[:count]]]
        return chosen[np.isfinite(self.cost[chosen]) | (chosen == order[0])]


def travel(
    chain: Chain,
    stages: Sequence[Stage],
    policy: Policy,
    normals: Array,
    *,
    atoms: Array | None = None,
    strides: Array | float = 1.0,
    limit: float = np.inf,
) -> Paths:
    """`normals[draw, control]` drive the policy, and `strides` scale its step.

    Stages beyond the policy's draw their controls from the prior. A draw whose cost passes
    `limit` is given up.
    """
    draws, size = len(normals), len(chain.sizes)
    atoms = np.zeros(draws, np.intp) if atoms is None else atoms
    sds, vector, values = policy.sds[atoms], np.zeros((draws, size)), np.empty((draws, 0))
    precision, paths = sds**-2, Paths([], [], [], np.zeros((len(stages), draws)))
    change, behind, first = np.zeros((draws, size + 1)), np.zeros((), np.int64), 0
    change[:, -1], spent = strides, np.zeros(draws)
    for index, stage in enumerate(stages):
        own, first = normals[:, first : first + len(stage.groups)], first + len(stage.groups)
        if index < len(policy.linear):
            linear = policy.linear[index]
            inputs = np.concatenate([change, own], axis=1)
            moved = kernels.steered(policy.matrices[index], atoms, inputs, stage.groups, sds)
            control = linear.point.control + moved
        else:
            control = np.multiply(own, sds[:, stage.groups], order="C")
        step = stage.step(vector, values, control)
        kernels.add_costs(paths.costs[index], step.strays, stage.groups, precision, np.inf)
        if (seen := stage.measurement) is not None and step.states is not None:
            errors = seen.innovations(step.states)
            kernels.add_costs(paths.costs[index], errors, seen.group, precision, kernels.KNEE)
        paths.vectors.append(vector)
        paths.controls.append(control)
        paths.hits.append(step.hits)
        vector, values = step.vector, step.values
        if index + 1 < len(policy.linear):
            actual = vector - policy.linear[index + 1].point.vector
            ahead = None if step.hits is None else step.hits - linear.hits
            if ahead is not None and (behind.any() or ahead.any()):
                # An impact that falls on the other side of the stage's end makes a jump in
                # velocity that no linear feedback should answer. Such bodies use the linear model.
                straddling = (ahead != 0) & (ahead != -behind)
                behind, rows = ahead * straddling, np.flatnonzero(straddling.any(axis=1))
                if len(rows):
                    inputs = np.concatenate([moved[rows], change[rows]], axis=1)
                    jolted = straddling[rows].astype(np.float32) @ chain.jolts > 0
                    actual[rows] = np.where(jolted, inputs @ linear.transition[:-1].T, actual[rows])
            change[:, :-1] = actual
            spent += paths.costs[index]
            if not spent.max() < limit:  # feedback would fling them about, which is slow
                lost = ~(spent < limit)
                paths.costs[index, lost], change[lost, :-1] = np.inf, 0.0
                vector[lost] = policy.linear[index + 1].point.vector
    paths.vectors.append(vector)
    paths.costs[np.isnan(paths.costs)] = np.inf
    return paths


def log_density(stages: Sequence[Stage], policy: Policy, paths: Paths, atoms: Array) -> Array:
    """The log joint density of the controls and the data given the scales, up to a constant."""
    density = policy.log_norm[atoms] - paths.cost
    for stage, vector in zip(stages, paths.vectors[1:], strict=True):
        if isinstance(stage, Start):
            density -= stage.log_volume(vector)
    return density


def width_of(stages: Sequence[Stage]) -> int:
    return sum(len(stage.groups) for stage in stages)
