"""Where a path nearly has other impacts. The linear model is blind to these: they have no gradient.

There are two kinds: a gap that nearly closes, and two impacts on one body that nearly change
places.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from scmdyn._arrays import Array
from scmdyn.abduction.jacobians import nudged
from scmdyn.abduction.riccati import Linear, Policy, moments, solve
from scmdyn.model.state_space import Chain, Stage, Stretch

_NEAR = 0.25  # of the reach, beyond the noise
_SOON = 1.5  # frames
_FENCED = 2.0  # sd: a margin that is wider than this cuts little from the Gaussian


class Margin(NamedTuple):
    """A gap or a delay, linear in a stage's u: `width + slope @ u`. `size` is a typical one."""

    contact: int
    time: float
    size: float
    width: float
    slope: Array


class Miss(NamedTuple):
    """A margin with its `mean` and `sd` under the policy.

    `lever` is the change of u that most easily widens it by one.
    """

    stage: int
    margin: Margin
    mean: float
    sd: float
    lever: Array


def near_misses(chain: Chain, stages: Sequence[Stage], policy: Policy) -> list[Miss]:
    """In order of how easily each margin would close."""
    found, noise = [], policy.sds[0, chain.scales.group["noise"]]
    if not len(chain.jolts):
        return []
    for index, (mean, covariance) in enumerate(moments(policy)):
        stage, linear, later = stages[index], policy.linear[index], policy.linear[index + 1 :][:1]
        if not isinstance(stage, Stretch):
            continue
        for margin in (*_gaps(chain, stage, linear, later, noise), *_delays(chain, stage, linear)):
            pull = covariance @ margin.slope
            if (variance := margin.slope @ pull) > 0:
                expected = margin.width + margin.slope @ mean
                found.append(Miss(index, margin, expected, np.sqrt(variance), pull / variance))
    return sorted(found, key=lambda miss: miss.mean / miss.sd)


def fenced(chain: Chain, stages: Sequence[Stage], policy: Policy) -> Policy:
    """`policy` kept to the side of each near miss that its path is on.

    A made-up measurement of the margin gives the Gaussian the mean and variance that cutting it
    off at zero would.
    """
    linear = list(policy.linear)
    close = [miss for miss in near_misses(chain, stages, policy) if miss.mean < _FENCED * miss.sd]
    for miss in close:
        score = max(miss.mean / miss.sd, -30.0)
        hazard = np.exp(-(score**2) / 2 - np.log(2 * np.pi) / 2 - log_ndtr(score))
        kept = 1 - hazard * (hazard + score)  # the share of the variance
        target = miss.mean + (miss.sd * (score + hazard) - miss.mean) / (1 - kept)
        row = np.append(miss.margin.slope, miss.margin.width - target)
        gram = linear[miss.stage].gram.copy()
        gram[0] += (1 / kept - 1) / miss.sd**2 * np.outer(row, row)
        linear[miss.stage] = linear[miss.stage]._replace(gram=gram)
    return solve(linear, policy.sds) if close else policy


def _gaps(
    chain: Chain, stage: Stretch, linear: Linear, later: Sequence[Linear], noise: float
) -> Iterator[Margin]:
    assert linear.states is not None and linear.hits is not None
    scene, geometry = stage.scene, stage.course.geometry(stage.scene)
    acting, states, idle = np.array(geometry.indices, np.intp), linear.states, linear.hits == 0
    if later and later[0].states is not None and later[0].hits is not None:
        states = np.concatenate([states, later[0].states[1:2]])  # to see if a gap turns at the end
    values = stage.coordinates.values(linear.point.vector[None, : len(chain.coordinates)])
    times = stage.course.run.time[stage.first :][: len(states)]
    gaps, _ = geometry.gaps(values.repeat(len(states), 0), states[..., scene.position], time=times)
    reaches, frames, least = geometry.reaches(values)[0], gaps.argmin(axis=0), gaps.min(axis=0)
    near = idle[acting] & (frames > 0) & (frames < len(states) - 1)
    near &= (least > 1e-5 * reaches) & (least < _NEAR * reaches + 3 * noise)  # not at rest
    if later and later[0].hits is not None:
        near &= (frames < stage.frames) | (later[0].hits[acting] == 0)
    if near.any():
        step, nudges = nudged(chain, stage, linear.point)
        assert step.states is not None
        for own in np.flatnonzero(near):
            position = step.states[:, frames[own], :, scene.position]
            # Most nudges leave this gap alone, and each one costs the gaps at all contacts.
            ends = [end for end in geometry.contacts[own].ends if end < len(scene.bodies)]
            moved = (position[:, ends] != position[-1, ends]).any(axis=(1, 2))
            moved[len(stage.groups) :][: len(chain.coordinates)] = moved[-1] = True
            when = times[frames[own]]
            found = geometry.gaps(step.values[moved], position[moved], time=when)[0][:, own]
            gap = np.full(len(position), found[-1])
            gap[moved] = found
            time, slope = stage.course.run.time[stage.first + frames[own]], _slope(gap, nudges)
            yield Margin(acting[own], time, reaches[own], gap[-1], slope)


def _delays(chain: Chain, stage: Stretch, linear: Linear) -> Iterator[Margin]:
    assert linear.hits is not None
    if stage.scene.timing == "step" or ((linear.hits > 0) @ chain.jolts).max() < 2:
        return
    step, nudges = nudged(chain, stage, linear.point, record=True)
    assert step.impacts is not None and step.hits is not None
    if (step.hits != step.hits[-1]).any():
        return
    impacts, frame = step.impacts.reshape(len(step.hits), -1), stage.course.run.frame_time
    contacts, times = impacts["contact"][-1], impacts["time"]
    jolts = chain.jolts[contacts]
    for first, sharing in enumerate(np.triu(jolts @ jolts.T, 1)):
        second = np.argmax(sharing > 0)
        delay = times[:, second] - times[:, first]
        if second and contacts[first] != contacts[second] and 0 < delay[-1] < _SOON * frame:
            yield Margin(
                contacts[second], times[-1, second], frame, delay[-1], _slope(delay, nudges)
            )


def _slope(outputs: Array, nudges: Array) -> Array:
    return np.nan_to_num((outputs[:-1] - outputs[-1]) / nudges)
