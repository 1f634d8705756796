"""Where a path nearly has other events. The linear model is blind to these: they have no gradient.

There are two kinds: a guard that nearly reaches zero, and two events of one unit that nearly change
places.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from scmdyn._arrays import Array
from scmdyn.abduction.jacobians import nudged
from scmdyn.abduction.riccati import Linear, Policy, moments, solve
from scmdyn.model.transition import Transition

_NEAR, _NEAR_NOISE = 0.25, 1.5  # a guard, and the sds of its noise beyond that
_RESTING = 1e-5  # a guard below this is a lasting contact
_SOON = 1.5  # frames
_TRUNCATED = 2.0  # sd: a margin that is wider than this cuts little from the Gaussian


class Margin(NamedTuple):
    """A guard, or a delay in frames: `width + slope @ (change of controls, change of vector)`."""

    width: float
    slope: Array


class NearMiss(NamedTuple):
    """A margin with its `mean` and `sd` under the policy.

    `lever` is the change of the stage's inputs that most easily widens it by one.
    """

    stage: int
    margin: Margin
    mean: float
    sd: float
    lever: Array


def near_misses(policy: Policy) -> list[NearMiss]:
    """In order of how easily each margin would close."""
    margins, found = [_margins(linear) for linear in policy.linear], []
    for index, (mean, covariance, *_) in enumerate(moments(policy) if any(margins) else ()):
        for margin in margins[index]:
            pull = covariance @ margin.slope
            if (variance := margin.slope @ pull) > 0:
                expected = margin.width + margin.slope @ mean
                found.append(NearMiss(index, margin, expected, np.sqrt(variance), pull / variance))
    return sorted(found, key=lambda miss: miss.mean / miss.sd)


def truncated(policy: Policy) -> Policy:
    """`policy` kept to the side of each near miss that its path is on.

    A made-up measurement of the margin gives the Gaussian the mean and variance that cutting it
    off at zero would, as in expectation propagation (Minka 2001).
    """
    linear = list(policy.linear)
    close = [miss for miss in near_misses(policy) if miss.mean < _TRUNCATED * miss.sd]
    for miss in close:
        score = max(miss.mean / miss.sd, -30.0)
        hazard = np.exp(-(score**2) / 2 - np.log(2 * np.pi) / 2 - log_ndtr(score))
        kept = 1 - hazard * (hazard + score)  # the share of the variance
        target = miss.mean + (miss.sd * (score + hazard) - miss.mean) / (1 - kept)
        weight, own = np.sqrt(1 / kept - 1) / miss.sd, linear[miss.stage]
        row = weight * (miss.margin.width - target), weight * miss.margin.slope
        residuals, groups = own.residuals.with_row(*row), np.append(own.groups, 0)
        linear[miss.stage] = replace(own, residuals=residuals, groups=groups)
    return solve(linear, policy.sds) if close else policy


def _margins(linear: Linear) -> list[Margin]:
    stage = linear.stage
    if not isinstance(stage, Transition) or not len(linear.hits):
        return []
    if Margin not in linear.found:
        linear.found[Margin] = [*_closest_approaches(stage, linear), *_delays(stage, linear)]
    return linear.found[Margin]


def _closest_approaches(stage: Transition, linear: Linear) -> Iterator[Margin]:
    values = stage.coordinates.values(linear.point.vector[stage.layout.unknowns])
    guards, near = stage.guards(values, linear.states), _NEAR + _NEAR_NOISE * stage.guard_noise
    least, around = guards.min(axis=0), None
    for event in np.flatnonzero((linear.hits == 0) & (least > _RESTING) & (least < near)):
        if lowest := _lowest_point(stage, guards[:, event]):
            around = around or nudged(stage, linear.point, near)
            frames, weights = lowest
            guard = stage.guard(around.step, frames, int(event)) @ weights
            # Another event can bend the path, so that the parabola dips far too low.
            width = max(guard[-1], least[event] / 10)
            yield Margin(width, around.slope(guard, stage.layout.event_owners[event, 0]))


def _lowest_point(stage: Transition, guard: Array) -> tuple[Array, Array] | None:
    """Frames, and weights that give the guard at its lowest, if that falls within the stage."""
    frame = int(guard.argmin())
    if not stage.continuous or len(guard) < 3:
        return (np.array([frame]), np.ones(1)) if 0 < frame < stage.frames else None
    frames = min(max(frame, 1), stage.frames - 1) + np.arange(-1, 2)
    before, middle, after = guard[frames]
    bend = before - 2 * middle + after
    if not bend > 0 or abs(before - after) > 2 * bend:
        return None
    vertex = (before - after) / (2 * bend)
    return frames, np.array([vertex * (vertex - 1) / 2, 1 - vertex**2, vertex * (vertex + 1) / 2])


def _delays(stage: Transition, linear: Linear) -> Iterator[Margin]:
    owners, frame = stage.layout.event_owners, stage.run.frame_time
    involved = owners[linear.hits > 0]
    if not stage.continuous or np.bincount(involved[involved >= 0]).max(initial=0) < 2:
        return
    kinds, times, around = linear.events["kind"], linear.events["time"], None
    latest: dict[int, int] = {}  # each unit's last event so far
    for second, kind in enumerate(kinds):
        own = [unit for unit in owners[kind].tolist() if unit >= 0]
        for first in {latest[unit] for unit in own if unit in latest}:
            if kinds[first] != kind and 0 < times[second] - times[first] < _SOON * frame:
                around = around or nudged(stage, linear.point, record=True)
                if (around.step.hits == linear.hits).all() and around.step.impacts is not None:
                    when = around.step.impacts["time"].reshape(-1, len(kinds))
                    delay = (when[:, second] - when[:, first]) / frame
                    yield Margin(delay[-1], around.slope(delay, own[0]))
        latest |= dict.fromkeys(own, second)
