"""Sizes the drift by the errors of free simulations, which is how a fitted model is used.

Abduction sizes it by what the equations miss over a stretch. But a missing law errs in the same
way whenever a state recurs, so over a long simulation its effect may add up, or cancel. Here the
runs are simulated from several starts, and each variable's drift and their correlation time are
chosen by the log score of those forecasts. Their variance is that of the linearised equations.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from scmdyn._arrays import Array
from scmdyn.engines.interface import Disturbance
from scmdyn.graph.scene import Errors
from scmdyn.model.draws import Draws
from scmdyn.model.dynamics import persistence
from scmdyn.model.errors import cost
from scmdyn.model.run import Channel

_STARTS, _RUNS = 8, 8
_NUDGE = 1e-4  # of a typical size
_DRIFT_TIMES = (0.0, 2.0, 8.0, 32.0, 128.0)  # in stretches
_WORTH = 16.0  # the independent errors that all simulations together count as
_LEEWAY = 2.0  # the prior sd of the log of a drift, about the size that abduction found
_LOST = 2.0  # the variance of a forecast that has lost track, over that of its variable
_OVERFLOW = 1e100  # a variance beyond which a chaotic system's is cut off


class Simulations(NamedTuple):
    """Of one run: `misses[start, stretch, channel]`, which are NaN where nothing was seen.

    They are at the last measurement in each stretch, and the simulations begin at the stretches
    `starts`. `moves[stretch, state, :]` and `shows[stretch, channel, :]` are the slopes of the next
    state and of those measurements, along the state and then along each variable's drift.
    """

    draws: Draws
    starts: Array
    misses: Array
    moves: Array
    shows: Array

    @property
    def horizons(self) -> Array:
        return (np.arange(len(self.moves)) + 1 - self.starts[:, None])[..., None]

    @property
    def noises(self) -> Array:
        return np.array([self.draws.scales[each.noise].mean() for each in _channels(self.draws)])

    @property
    def spreads(self) -> Array:
        return np.array([self.draws.run.sizes[each.name] for each in _channels(self.draws)])


def simulations_of(found: Sequence[Draws]) -> list[Simulations]:
    """The forecast is the mean over the draws, so a few are enough."""
    usable = [each for each in found[:_RUNS] if each.disturbance is not None and _channels(each)]
    with np.errstate(all="ignore"):
        return [_simulated(draws) for draws in usable]


def error_of(simulations: Sequence[Simulations]) -> float:
    """The root mean square of the misses, in sds of the noise."""
    scores = [(each.misses / each.noises).ravel() for each in simulations]
    return float(np.sqrt(np.nanmean(np.square(np.concatenate([[1.0], *scores])))))


def calibrated(errors: Errors, simulations: Sequence[Simulations], optimism: float) -> Errors:
    """Short and long horizons count alike. A fit takes up some of the errors, so the sizes are
    multiplied by its `optimism`. Doubt about the unknowns is not counted, since new runs add that.
    """
    counted = [np.isfinite(each.misses) for each in simulations]
    if not any(each.any() for each in counted):
        return errors

    def flat(arrays: Sequence[Array]) -> Array:
        pairs = zip(arrays, counted, strict=True)
        return np.concatenate([np.broadcast_to(own, at.shape)[at] for own, at in pairs])

    noises = flat([each.noises for each in simulations]) ** 2
    most = _LOST * flat([each.spreads for each in simulations]) ** 2
    horizons = flat([each.horizons for each in simulations])
    weights = _WORTH / 2 * (1 / len(horizons) + 1 / horizons / np.sum(1 / horizons))
    names = [f"{name}_drift" for name in simulations[0].draws.run.scene.variables]
    sizes = np.array([errors.scales.get(name, (0.0, 0.0))[0] for name in names])

    def score(logs: Array, squares: Array, variances: Array) -> float:
        drifted = np.square(sizes * np.exp(logs)) @ variances
        variance = noises + most * drifted / (most + drifted)
        each = cost(squares / variance) + np.log(variance) / 2
        return float(weights @ each + logs @ logs / (2 * _LEEWAY**2))

    tried = []
    for drift_time in dict.fromkeys([errors.drift_time, *errors.stretch * np.array(_DRIFT_TIMES)]):
        misses, by_run = zip(*(_moments(each, drift_time) for each in simulations), strict=True)
        squares = np.minimum(flat(misses) ** 2, _LOST * most)
        variances = np.array([flat(own) for own in zip(*by_run, strict=True)])
        bounds = [(-4 * _LEEWAY, 4 * _LEEWAY)] * len(names)
        found = minimize(score, np.zeros(len(names)), (squares, variances), bounds=bounds)
        tried.append((found.fun, float(drift_time), sizes * np.exp(found.x)))
    _, drift_time, sizes = min(tried, key=lambda each: each[0])
    new = dict(zip(names, (optimism * sizes).tolist(), strict=True))
    scales = {k: (new.get(k, median), spread) for k, (median, spread) in errors.scales.items()}
    return replace(errors, scales=scales, drift_time=drift_time)


def _channels(draws: Draws) -> list[Channel]:
    return [each for each in draws.run.channels if each.name in draws.run.scene.variables]


def _simulated(draws: Draws) -> Simulations:
    run, dynamics, count = draws.run, draws.dynamics, len(draws)
    starts = np.unique(np.linspace(0, len(run.knots) - 1, _STARTS, endpoint=False).astype(int))
    misses = np.full((len(starts), len(run.knots) - 1, len(_channels(draws))), np.nan)
    sizes = [run.sizes[each.name] for each in _channels(draws)]
    state, slopes = draws.states[:0, 0], []
    for stretch, (first, last) in enumerate(pairwise(run.knots)):
        if stretch in starts:
            state = np.concatenate([state, draws.states[:, stretch]])
        begun, scene = len(state) // count, dynamics.cast(run.scene, first)
        values, time = np.tile(draws.values, (begun, 1)), run.time[first : last + 1]
        states = dynamics.advance(scene, values, state, time, None).states
        found = _misses(draws, stretch, states).reshape(begun, count, -1)
        seen = np.isfinite(_misses(draws, stretch, run.seen[None, first : last + 1]))
        mean = np.where(np.isfinite(found), found, np.sqrt(_LOST) * np.array(sizes)).mean(axis=1)
        misses[:begun, stretch], state = np.where(seen, mean, np.nan), states[:, -1]
        slopes.append(_slopes(draws, stretch))
    moves, shows = (np.nan_to_num(own, posinf=0, neginf=0) for own in zip(*slopes, strict=True))
    return Simulations(draws, starts, misses, moves, shows)


def _misses(draws: Draws, stretch: int, states: Array) -> Array:
    """`[draw, channel]`, for `states[draw, frame, body, :]` through a stretch."""
    (first, last), found = draws.run.knots[stretch : stretch + 2], []
    for _, _, rows, entries, relative in _channels(draws):
        seen = draws.run.seen[first + 1 : last + 1, rows.start, entries.start]
        frame = len(seen) - 1 - np.isfinite(seen)[::-1].argmax()
        own = states[:, frame + 1, rows.start, entries.start]
        found.append(np.log(own / seen[frame]) if relative else own - seen[frame])
    return np.transpose(found)


def _slopes(draws: Draws, stretch: int) -> tuple[Array, Array]:
    """Those of `Simulations` for one stretch, by finite differences about the first draw."""
    run, dynamics, scene = draws.run, draws.dynamics, draws.run.scene
    first, last = run.knots[stretch : stretch + 2]
    moving = np.ones(run.entry_sizes.shape, bool)
    moving[scene.variable_rows] = np.arange(run.entry_sizes.shape[1]) == scene.value
    rates = run.magnitudes.drift / np.sqrt(run.magnitudes.period)
    nudges = _NUDGE * np.append(run.entry_sizes[moving], rates)
    steps, count = np.vstack([np.diag(nudges), np.zeros(len(nudges))]), moving.sum()
    state = np.tile(draws.states[0, stretch], (len(steps), 1, 1))
    state[:, moving] += steps[:, :count]
    drift = np.zeros((len(steps), *dynamics.shape[1:]))
    drift[:, scene.variable_rows, 0] = steps[:, count:]
    values, time = draws.values[[0] * len(steps)], run.time[first : last + 1]
    forcing = Disturbance(drift, np.zeros(drift.shape))
    states = dynamics.advance(dynamics.cast(scene, first), values, state, time, forcing).states
    moved, shown = states[:, -1, moving], _misses(draws, stretch, states)
    return (moved[:-1] - moved[-1]).T / nudges, (shown[:-1] - shown[-1]).T / nudges


def _moments(simulations: Simulations, drift_time: float) -> tuple[Array, Array]:
    """The misses, and their variances `[variable, ...]` for a unit drift of each variable.

    As in a forecast, the drift goes on from the value that it had before the start.
    """
    draws, starts, misses, moves, shows = simulations
    run, (_, count, size) = draws.run, moves.shape
    own, rows = np.arange(size - count), run.scene.variable_rows
    fresh = np.zeros((len(own), 1, size, size))
    fresh[own, 0, count + own, count + own] = 1.0
    mean, covariance = np.zeros((len(starts), size)), np.zeros((len(own), len(starts), size, size))
    assert draws.disturbance is not None
    abducted, before = draws.disturbance[:, :, 0, rows, 0].mean(axis=0), np.zeros(len(own))
    shifts, variances = [], []
    for stretch, span in enumerate(np.diff(run.time[run.knots])):
        kept, starting = persistence(span, drift_time) if stretch else 0.0, starts == stretch
        unit = draws.dynamics.drift_unit(span, drift_time)[rows, 0]
        mean[starting] = np.append(np.zeros(count), kept * before)
        covariance[:, starting] = 0.0
        covariance += (1 - kept**2) * fresh * np.outer(*[np.append(np.zeros(count), unit)] * 2)
        shifts.append(mean @ shows[stretch].T)
        variances.append(np.sum(shows[stretch] @ covariance * shows[stretch], axis=-1))
        step = np.vstack([moves[stretch], persistence(span, drift_time) * np.eye(size)[count:]])
        mean, covariance = np.clip(mean @ step.T, -_OVERFLOW, _OVERFLOW), step @ covariance @ step.T
        covariance /= np.maximum(np.abs(covariance).max(axis=(2, 3), keepdims=True) / _OVERFLOW, 1)
        before = abducted[stretch] * draws.dynamics.drift_unit(span, draws.drift_time)[rows, 0]
    return misses + np.stack(shifts, axis=1), np.maximum(np.stack(variances, axis=2), 0.0)
