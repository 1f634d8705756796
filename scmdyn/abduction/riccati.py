"""A Gaussian approximation to the posterior, as feedback around one path.

Each stage is linearised by finite differences, and a Riccati recursion gives the mean and spread
of its controls given the vector that reaches it. Run through the true equations, that feedback
keeps a draw near the data, where an open loop would be thrown off by the first few impacts.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.abduction import kernels
from scmdyn.abduction.jacobians import Point, nudged
from scmdyn.model.state_space import Chain, Stage


class Linear(NamedTuple):
    """A stage near a point, in u = (change of controls, change of vector, 1).

    The next stage's (change of vector, 1) is `transition @ u`. The cost is half of the sum over
    groups of `u @ gram[group] @ u` / sd², and `counts[group]` numbers enter it.
    """

    point: Point
    transition: Array
    gram: Array
    counts: Array
    hits: Array | None
    states: Array | None


class Policy(NamedTuple):
    """For each set of scales `sds[atom, group]`, a stage's change of controls is
    `matrices[stage][atom] @ (change of vector, 1, standard normals)`.

    By the linear model, a full step lowers the cost by `gain`, to `least_cost`. `log_volume` is
    the log determinant of the map from the normals to the controls.
    """

    linear: Sequence[Linear]
    sds: Array
    matrices: list[Array]
    gain: Array
    least_cost: Array
    log_volume: Array

    @property
    def log_norm(self) -> Array:
        """The terms of the log joint density that depend on the scales alone."""
        return -np.log(self.sds) @ np.sum([stage.counts for stage in self.linear], axis=0)

    @property
    def log_evidence(self) -> Array:
        return self.log_volume + self.log_norm - self.least_cost


def linearise(
    chain: Chain, stages: Sequence[Stage], path: Sequence[Point], sds: Array
) -> list[Linear]:
    """The path need not be continuous: a full step of the policy closes its gaps."""
    following = [*(point.vector for point in path[1:]), None]
    return [
        linearise_stage(chain, *each, sds) for each in zip(stages, path, following, strict=True)
    ]


def linearise_stage(
    chain: Chain, stage: Stage, point: Point, following: Array | None, sds: Array
) -> Linear:
    """`following` is the vector at the next stage's point."""
    size, (step, nudges) = len(chain.sizes), nudged(chain, stage, point)
    gram, groups = np.zeros((len(sds), len(nudges) + 1, len(nudges) + 1)), stage.groups
    kernels.add_grams(gram, kernels.slopes(step.strays, nudges), groups, sds, np.inf)
    if (seen := stage.measurement) is not None and step.states is not None:
        errors = kernels.slopes(seen.innovations(step.states), nudges)
        kernels.add_grams(gram, errors, seen.group, sds, kernels.KNEE)
        groups = np.concatenate([groups, seen.group])
    transition = np.zeros((size + 1, len(nudges) + 1))
    transition[:-1], transition[-1, -1] = kernels.slopes(step.vector, nudges).T, 1.0
    transition[:-1, -1] -= transition[:-1, -1] if following is None else following
    hits, states = (None if a is None else a[-1].copy() for a in (step.hits, step.states))
    return Linear(point, transition, gram, np.bincount(groups, None, len(sds)), hits, states)


def solve(linear: Sequence[Linear], sds: Array) -> Policy:
    size = len(linear[0].transition)
    value, matrices = np.zeros((len(sds), size, size)), []
    gain, log_volume = np.zeros(len(sds)), np.zeros(len(sds))
    precision = sds**-2
    for stage in reversed(linear):
        step = kernels.eliminated(stage.gram, stage.transition, precision, value, gain, log_volume)
        matrices.append(step)
    return Policy(linear, sds, matrices[::-1], gain, value[:, -1, -1] / 2, log_volume)


def moments(policy: Policy) -> Iterator[tuple[Array, Array]]:
    """For each stage, the first atom's mean and covariance of u without its last entry."""
    size = len(policy.linear[0].transition) - 1
    mean, covariance = np.zeros(size), np.zeros((size, size))
    for stage, (matrix, *_) in zip(policy.linear, policy.matrices, strict=True):
        spread = np.pad(matrix[:, size + 1 :], ((0, size), (0, 0)))
        by_vector = np.vstack([matrix[:, :size], np.eye(size)])
        mean = by_vector @ mean + np.pad(matrix[:, size], (0, size))
        covariance = by_vector @ covariance @ by_vector.T + spread @ spread.T
        yield mean, covariance
        slopes = stage.transition[:-1, :-1]
        mean, covariance = slopes @ mean + stage.transition[:-1, -1], slopes @ covariance @ slopes.T


def carried_forward(policy: Policy) -> tuple[Array, Array]:
    """The first atom's Gaussian over the last change of vector, as `factor @ Normal(mean, 1)`."""
    size = len(policy.linear[0].transition) - 1
    factor, mean = np.zeros((size, 0)), np.zeros(0)
    for stage, (matrix, *_) in zip(policy.linear, policy.matrices, strict=True):
        by_control, by_vector = np.hsplit(stage.transition[:-1, :-1], [len(matrix)])
        feedback, step, spread = matrix[:, :size], matrix[:, size], matrix[:, size + 1 :]
        factor = np.hstack([(by_vector + by_control @ feedback) @ factor, by_control @ spread])
        mean = np.append(mean, np.linalg.solve(spread, step))
        turn, upper = np.linalg.qr(factor.T)
        factor, mean = upper.T, turn.T @ mean
    return factor, mean
