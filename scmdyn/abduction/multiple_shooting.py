"""Gauss–Newton steps for a path that is too large to be accepted or rejected whole.

Among hundreds of events some always go otherwise after a step, however short. So each stage starts
from its own point, as in multiple shooting (Bock and Plitt 1984), and keeps its events: an island
whose events would change, or for which the linear model proves wrong, stays where it was.
"""

from collections.abc import Iterator

import numpy as np

from scmdyn._arrays import Array
from scmdyn.abduction.islands import islands_of
from scmdyn.abduction.riccati import Linear, Policy, relinearised, solve
from scmdyn.model.stage import Point, Stage, Step
from scmdyn.model.transition import Transition

_TRUSTED = 0.3  # the most that the linear model may miss by, as a share of the change it foretold
_SLIGHT = 1e-3  # in typical sizes: a miss that is always allowed


def stepped(policy: Policy) -> Policy:
    """The policy around its own mean."""
    moved = [_moved(policy, index, point) for index, point in enumerate(_means(policy))]
    return solve(moved, policy.sds)


def untrusted(policy: Policy) -> list[Array]:
    """For each stage and unit, whether the linear model fails at the policy's mean."""
    pairs = zip(policy.linear, _means(policy), strict=True)
    return [_astray(linear, point, _step(linear.stage, point)) for linear, point in pairs]


def _means(policy: Policy) -> Iterator[Point]:
    vector = policy.linear[0].point.vector
    for linear, (matrix, *_) in zip(policy.linear, policy.matrices, strict=True):
        change = np.append(vector - linear.point.vector, 1.0)
        moved = matrix[:, : len(change)] @ change
        yield Point(vector, linear.point.control + moved)
        vector = linear.transition.at(moved[None], change[None])[0]


def _moved(policy: Policy, index: int, point: Point) -> Linear:
    """An island that goes astray keeps its old state, and failing that its old unknowns too."""
    old = policy.linear[index]
    stage, layout = old.stage, old.stage.layout
    owners, of_state = stage.residuals.owners[: stage.width], layout.owners.copy()
    of_state[layout.unknowns] = -1
    for of_vector in (of_state, layout.owners, None):
        step = _step(stage, point)
        stays = _astray(old, point, step)
        if not stays.any():
            return relinearised(policy, index, point, step, 0)
        if of_vector is not None:
            vector = np.where(stays[of_vector], old.point.vector, point.vector)
            point = Point(vector, np.where(stays[owners], old.point.control, point.control))
    return old


def _step(stage: Stage, point: Point) -> Step:
    vector, control = point.vector[None], point.control[None]
    return stage.step(vector, stage.coordinates.values(vector[:, stage.layout.unknowns]), control)


def _astray(old: Linear, point: Point, step: Step) -> Array:
    """For each owner, whether its island does something at `point` that `old` does not foretell."""
    stage, layout, (vector, control) = old.stage, old.stage.layout, (each[None] for each in point)
    if not isinstance(stage, Transition):
        return np.zeros(layout.units + 1, bool)
    changes = control - old.point.control, vector - old.point.vector
    (foretold,) = old.transition.at(*changes)
    islands = np.append(islands_of(layout, step.hits[0] + old.hits > 0), layout.units)
    moved, missed = (
        np.bincount(islands[layout.owners[layout.state]], squares[layout.state], layout.units + 1)
        for squares in np.square(
            (foretold - [old.transition.values, step.vector[0]]) / layout.sizes
        )
    )
    astray = ~(missed <= _TRUSTED**2 * moved + _SLIGHT**2)
    astray[islands[layout.event_owners[step.hits[0] != old.hits, 0]]] = True
    return astray[islands]
