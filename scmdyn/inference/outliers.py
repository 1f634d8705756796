"""Finds the stretches in which a unit's process noise is no noise, but an event that the fit lacks.

The test is on the auxiliary residuals of Harvey and Koopman (1992): each smoothed disturbance, over
the sd that it would have if the model were right.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.stats import chi2

from scmdyn._arrays import Array
from scmdyn.abduction.evidence import Mode
from scmdyn.abduction.impact_clusters import TANGLED, impact_clusters, tangled_units
from scmdyn.abduction.islands import CROWD, islands_of
from scmdyn.abduction.multiple_shooting import untrusted
from scmdyn.abduction.riccati import Linear, Moments, moments
from scmdyn.inference.misfit import leaning
from scmdyn.model.initial_state import state_on_line
from scmdyn.model.transition import Transition

_RARE = 1e-3  # the chance that a right model shows a plain outlier anywhere
# An outlier blows up its own scale. So the largest is tried if it is this rare, and is a push.
_SUSPECT = 0.3
_LEAST_PUSH, _PUSH, _HARD_PUSH = 0.02, 0.1, 1.0  # changes of velocity, in typical speeds
_GENTLE = 0.25  # the most, of those, that is taken back as drift
_ABRUPT, _AROUND = 3.0, 5  # a push is this many times the drift, in so many stretches to each side
_SHADOW = 3  # stretches to each side, in which one outlier makes others seem to be
_TWIN = 0.8  # a neighbour with this share of an outlier's statistic goes with it


class Release(NamedTuple):
    """A unit to be left out of a stage, because it is `tangled` with others or was pushed."""

    stage: Transition
    unit: int
    tangled: bool


def outliers(mode: Mode) -> tuple[list[Release], int]:
    """The releases that they call for, and the number of outliers that are plain."""
    fit, layout = mode.fit, mode.model.layout
    if mode.model.scales.exact or not layout.releasable:
        return [], 0
    smoothed, clusters = list(moments(fit.policy)), tangled_units(fit)
    each = [_statistics(stage, own, smoothed[i], fit.sds) for i, stage, own in fit.transitions]
    drifts, kicks, pushes = np.swapaxes(each, 0, 1)
    units = np.arange(layout.units)
    tangled = np.array([np.isin(units, list(clusters[i])) for i, _, _ in fit.transitions])
    pushes = pushes * (pushes > _ABRUPT * _usual_pushes(mode)) / mode.model.runs[0].speed
    if fit.in_pieces and len(layout.event_owners):  # of many impacts, the oddest can be spared
        statistics = np.maximum(drifts * (pushes > _LEAST_PUSH), kicks * tangled)
    else:  # what comes with an impact is that impact's error, which later ones will have too
        struck = np.array(
            [np.isin(units, layout.event_owners[own.hits > 0]) for *_, own in fit.transitions]
        )
        struck[1:] |= struck[:-1].copy()
        statistics = drifts * (pushes > np.where(struck, _HARD_PUSH, _PUSH))
    statistics *= ~np.array([_within_soft_impact(stage) for _, stage, _ in fit.transitions])
    plain, suspect = chi2.isf(
        np.array([_RARE, _SUSPECT]) / drifts.size, mode.model.runs[0].scene.axes
    )
    peaks = list(_peaks(statistics, suspect))
    count = sum(statistics[peak] > plain for peak in peaks)
    found = _misread(mode)
    if found and not fit.in_pieces:  # which may be the cause of all the others
        return found, len(found)
    misread = len(found)
    # To leave a unit out of a run's only stretch always raises the evidence, which is then no test.
    suspects = int(not found and len(statistics) > 1)
    for place, unit in peaks[: max(count, suspects)]:
        for near in range(max(place - 1, 0), min(place + 2, len(statistics))):
            if statistics[near, unit] >= _TWIN * statistics[place, unit]:
                _, stage, linear = fit.transitions[near]
                found += _with_partners(stage, linear, unit, tangled[near, unit])
    return list(dict.fromkeys(found)), count + misread


def gentle_spells(mode: Mode) -> list[Array]:
    """For each run, the `[stretch, body]` that were given up, but that drift explains."""
    found = {run: np.zeros(run.outside.shape, bool) for run in mode.model.runs}
    if not any(run.mask("unexplained").any() for run in found) or mode.model.scales.exact:
        return list(found.values())
    for (_, stage, linear), usual in zip(mode.fit.transitions, _usual_pushes(mode), strict=True):
        run = stage.run
        if (given_up := run.mask("unexplained")[stage.stretch]).any():
            gentle = _pushes(stage, linear) < np.minimum(_ABRUPT * usual, _GENTLE * run.speed)
            found[run][stage.stretch] = given_up & gentle[run.scene.units]
    return list(found.values())


def _pushes(stage: Transition, linear: Linear) -> Array:
    """For each unit, the change of velocity that the outside causes of a stage stand for."""
    run, scene, layout = stage.run, stage.run.scene, stage.layout
    vector, plain = linear.point.vector.copy(), replace(stage, run=run.changed(unexplained=None))
    values = stage.coordinates.values(vector[None, layout.unknowns])
    if not stage.stretch:  # no frame has told the first velocity
        own = vector[layout.state].reshape(run.seen.shape[1:])
        line = stage.dynamics.initial_state().coded(values, state_on_line(run, 0)[0][None])
        own[stage.outside] = line[0, stage.outside]
    foretold = plain.step(vector[None], values, np.zeros((1, plain.width))).states[0, -1]
    gaps = linear.states[-1] - foretold
    turned = gaps[:, scene.angular_velocity] * run.radius * ("angle" in run.fields)
    rates = gaps[:, scene.position] / np.ptp(stage.time), gaps[:, scene.velocity], turned
    return _by_unit(stage, np.max([np.linalg.norm(each, axis=1) for each in rates], axis=0))


def _usual_pushes(mode: Mode) -> Array:
    """`[transition, unit]`: the median change of velocity that its drift makes around then.

    A table pulls harder on some bodies, and in some places. An outside cause stands out from that.
    """
    pushes = []
    for _, stage, linear in mode.fit.transitions:
        sizes = np.linalg.norm(stage.pushes(linear.point), axis=1)
        pushes.append(_by_unit(stage, np.where(stage.outside, np.nan, sizes)))
    padded = np.pad(pushes, [(_AROUND, _AROUND), (0, 0)], constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, 2 * _AROUND + 1, axis=0)
    return np.ma.filled(np.ma.median(np.ma.masked_invalid(windows), axis=-1), 0.0)


def _by_unit(stage: Transition, sizes: Array) -> Array:
    """The largest among each unit's bodies."""
    found = np.zeros(stage.layout.units)
    np.maximum.at(found, stage.run.scene.units, sizes)
    return found


def _within_soft_impact(stage: Transition) -> Array:
    """For each unit. Such an impact's frames are skipped, so any push may seem to lie there."""
    run, soft = stage.run, np.zeros(stage.layout.units, bool)
    if run.skipped is not None:
        soft[run.scene.units[run.skipped[stage.first : stage.last + 1].any(axis=0)]] = True
    return soft


def _misread(mode: Mode) -> list[Release]:
    """Clusters of impacts at which the linear model fails, or which alone strain the fit.

    Such a cluster can bias the unknowns, and so show in the residuals anywhere.
    """
    fit = mode.fit
    clusters = [cluster for cluster in impact_clusters(fit) if cluster.size >= TANGLED]
    if not clusters or not leaning(mode):
        return []
    if fit.in_pieces:
        failing = untrusted(fit.policy)
        clusters = [each for each in clusters if failing[each.stage][min(each.units)]]
    elif leaning(mode, {cluster.stage for cluster in clusters}):
        return []
    else:
        costs = fit.process_costs
        clusters = [max(clusters, key=lambda cluster: costs[cluster.stage])]
    stages = {index: (stage, linear) for index, stage, linear in fit.transitions}
    each = [_with_partners(*stages[own.stage], min(own.units), True) for own in clusters]
    return list(dict.fromkeys(release for own in each for release in own))


def _with_partners(stage: Transition, linear: Linear, unit: int, tangled: bool) -> list[Release]:
    """What a unit strikes in that stretch must go with it."""
    islands, tangled = (
        islands_of(stage.layout, linear.hits > 0),
        tangled or _in_a_throng(stage, unit),
    )
    partners = np.flatnonzero(islands == islands[unit]).tolist()
    return [Release(stage, other, tangled or other != unit) for other in partners]


def _in_a_throng(stage: Transition, unit: int) -> bool:
    """In a crowd, a push beside another unit is far likelier a touch that the search missed."""
    near = stage.layout.event_owners[stage.possible_events(stage.last)]
    return stage.layout.units >= CROWD and bool((near == unit).any())


def _statistics(stage: Transition, linear: Linear, smoothed: Moments, sds: Array) -> Array:
    """`[3, unit]`: χ² for the drift and for the kicks, and the push that the drift suggests."""
    own, found = slice(stage.disturbed), np.zeros((3, stage.layout.units))
    groups, owners = stage.residuals.groups[own], stage.residuals.owners[own]
    mean = linear.point.control[own] + smoothed.mean[own]
    # The share of each disturbance's prior variance that the data take away.
    resolved = np.maximum(1 - smoothed.covariance.diagonal()[own] / sds[groups] ** 2, 1e-6)
    squares = np.square(mean / sds[groups]) / resolved
    # One that they hardly resolve, or that the tails excuse, is at least as large as it looks.
    squares = np.where(resolved > 1e-6, squares, np.square(mean / sds[groups]))
    drifting = groups == stage.scales.drift
    np.add.at(found, (np.where(drifting, 0, 1), owners), squares)
    unshrunk = (mean / np.where(resolved > 1e-6, resolved, 1.0))[drifting]
    pushes = unshrunk.reshape(stage.dynamics.shape[1:]) * stage.drift_unit * np.ptp(stage.time)
    found[2] = _by_unit(stage, np.linalg.norm(pushes[:, stage.run.scene.position], axis=1))
    return found


def _peaks(statistics: Array, least: float) -> Iterator[tuple[int, int]]:
    """The `(stretch, unit)` of each one above `least`, largest first, with none in its shadow."""
    left = np.nan_to_num(statistics)
    while left.max() > least:
        place, unit = np.unravel_index(left.argmax(), left.shape)
        yield int(place), int(unit)
        left[max(place - _SHADOW, 0) : place + _SHADOW + 1, unit] = 0.0
