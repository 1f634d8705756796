"""A Gaussian approximation to the posterior, as feedback around one path.

Each stage is linearised, and a Riccati recursion gives the mean and spread of its controls given
the vector that reaches it. This is the Kalman smoother in its iLQR form (Li and Todorov 2004). Run
through the true equations, that feedback keeps a draw near the data, where an open loop would be
thrown off by the first few events.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.abduction import kernels, wide_stages
from scmdyn.abduction.jacobians import Jacobian, nudged
from scmdyn.model.errors import KNEE, cost
from scmdyn.model.stage import Point, Stage, Step
from scmdyn.model.transition import Transition

_FORETOLD = 0.2  # the squared miss of a linear model, in sd, up to which its slopes are kept


@dataclass(frozen=True, eq=False)
class Linear:
    """A stage near a point: its `residuals`, with their `groups`, and the next vector.

    The point has those `hits[event]` and `states`. `found` keeps what was worked out from it. The
    slopes may be those of an `origin` nearby.
    """

    stage: Stage
    point: Point
    residuals: Jacobian
    groups: Array
    transition: Jacobian
    hits: Array
    states: Array
    found: dict[Any, Any] = field(default_factory=dict)
    origin: "Linear | None" = None

    @cached_property
    def events(self) -> Array:
        assert isinstance(self.stage, Transition)
        return self.stage.events(self.point)

    def scores(self, sds: Array) -> Array:
        """The stage's own residuals at the point, in sd."""
        groups = self.stage.residuals.groups
        return self.residuals.values[: len(groups)] / sds[groups]

    def costs(self, sds: Array) -> Array:
        squares = self.scores(sds) ** 2
        return np.where(self.stage.residuals.groups, cost(squares), squares / 2)


class Policy(NamedTuple):
    """For each set of scales `sds[atom, group]`, a stage's change of controls is
    `matrices[stage][atom] @ (change of vector, 1, standard normals)`.

    By the linear model, a full step lowers the cost to `least_cost`. `log_volume` is the log
    determinant of the map from the normals to the controls. `stiffness[stage]` is the first atom's
    curvature of the cost-to-go, along each entry of the vector that reaches that stage.
    """

    linear: Sequence[Linear]
    sds: Array
    matrices: list[Array]
    stiffness: list[Array]
    least_cost: Array
    log_volume: Array

    @property
    def log_norm(self) -> Array:
        """The terms of the log joint density that depend on the scales alone, or on nothing."""
        stages = [each.stage for each in self.linear]
        groups = np.concatenate([stage.residuals.groups for stage in stages])
        counts = np.bincount(groups, minlength=self.sds.shape[1])
        return sum(stage.log_norm for stage in stages) - np.log(self.sds) @ counts

    @property
    def log_evidence(self) -> Array:
        """Laplace's approximation to the likelihood of each atom's scales."""
        return self.log_volume + self.log_norm - self.least_cost


def linearised(stage: Stage, point: Point) -> Linear:
    around, layout, rows = nudged(stage, point), stage.layout, stage.residuals
    step = around.step
    residuals = around.jacobian(step.residuals, rows.sizes, rows.owners)
    transition = around.jacobian(step.vector, layout.sizes, layout.owners)
    hits, states = step.hits[-1].copy(), step.states[-1].copy()
    return Linear(stage, point, residuals, rows.groups, transition, hits, states)


def relinearised(policy: Policy, index: int, point: Point, step: Step, draw: int) -> Linear:
    """A stage of the policy at another point, which is that draw of a `step`.

    It keeps its slopes for as long as they foretell the step, as in iSAM2 (Kaess et al. 2012).
    """
    origin = policy.linear[index].origin or policy.linear[index]
    hits, residuals, vector = step.hits[draw], step.residuals[draw], step.vector[draw]
    change = np.concatenate([point.control, point.vector])
    change -= np.concatenate([origin.point.control, origin.point.vector])
    precision = policy.sds[0, origin.groups] ** -2.0
    missed = kernels.missed(tuple(origin.residuals), change, residuals, precision)
    for stiffness in policy.stiffness[index + 1 : index + 2]:
        missed += kernels.missed(tuple(origin.transition), change, vector, stiffness)
    if not missed < _FORETOLD or hits.tobytes() != origin.hits.tobytes():
        return linearised(origin.stage, point)
    return Linear(
        origin.stage,
        point,
        Jacobian(residuals.copy(), *origin.residuals[1:]),
        origin.groups,
        Jacobian(vector.copy(), *origin.transition[1:]),
        hits.copy(),
        step.states[draw].copy(),
        origin=origin,
    )


def solve(
    linear: Sequence[Linear], sds: Array, *, weighed_at: Array | None = None, feedback: bool = True
) -> Policy:
    """The path need not be continuous: a full step of the policy closes its gaps.

    Outliers keep the weights that they have at the scales `weighed_at`, or else the first atom's.
    Without `feedback` it has no matrices, and gives the evidence alone.
    """
    size = len(linear[0].point.vector) + 1
    value, log_volume, precision = np.zeros((len(sds), size, size)), np.zeros(len(sds)), sds**-2.0
    weighed_at = np.broadcast_to(sds[0] if weighed_at is None else weighed_at, sds.shape).copy()
    matrices, stiffness, target = [], [], linear[-1].transition.values
    for each in reversed(linear):
        width, (ends, *rows) = each.stage.width, each.transition
        matrix = np.empty((len(sds) * feedback, width, size + width))
        own = tuple(each.residuals), each.groups, (ends - target, *rows)
        step = wide_stages.riccati_step if width > wide_stages.WIDE else kernels.riccati_step
        step(*own, precision, weighed_at, KNEE, value, log_volume, matrix)
        matrices.append(matrix)
        stiffness.append(value[0].diagonal()[:-1].copy())
        target = each.point.vector
    return Policy(linear, sds, matrices[::-1], stiffness[::-1], value[:, -1, -1] / 2, log_volume)


class Moments(NamedTuple):
    """A Gaussian over a stage's change of (controls, vector), and over the vector that it gives."""

    mean: Array
    covariance: Array
    next_mean: Array
    next_covariance: Array


def moments(policy: Policy) -> Iterator[Moments]:
    """The first atom's smoothed moments at each stage."""
    after = policy.linear[0].point.vector
    size = len(after)
    spread = np.zeros((size, size))
    for each, (matrix, *_) in zip(policy.linear, policy.matrices, strict=True):
        width, change = each.stage.width, after - each.point.vector
        gain, noise = matrix[:, :size], matrix[:, size + 1 :]
        mean = np.concatenate([gain @ change + matrix[:, size], change])
        covariance = np.empty((width + size, width + size))
        covariance[:width, width:] = cross = gain @ spread
        covariance[width:, :width], covariance[width:, width:] = cross.T, spread
        covariance[:width, :width] = cross @ gain.T + noise @ noise.T
        slopes = each.transition.matrix(width + size)
        after, spread = each.transition.values + slopes @ mean, slopes @ (slopes @ covariance).T
        yield Moments(mean, covariance, after, spread)


def filtered(linear: Sequence[Linear], sds: Array) -> tuple[Array, Array]:
    """The mean and covariance of the vector that some stages give, given their data alone."""
    *_, last = moments(solve(linear, sds[None]))
    return last.next_mean, last.next_covariance


def square_root(covariance: Array, sizes: Array) -> Array:
    """A factor of a covariance that may be singular, whose entries have those typical sizes."""
    variances, directions = np.linalg.eigh(np.nan_to_num(covariance / np.outer(sizes, sizes)))
    return sizes[:, None] * directions * np.sqrt(np.abs(variances))
