"""Widens the drift until simulations of the training runs hold them in their band.

Abduction sizes the drift by what the equations miss over a stretch. A missing law errs in the same
way whenever a state recurs, so over a long simulation it adds up faster than such a drift does.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import NormalDist

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.scene import Errors
from scmdyn.model.draws import Draws
from scmdyn.model.dynamics import persistence

_STARTS, _DRAWS, _RUNS = 8, 24, 8
_LEVEL = 0.9
_MOST = 30.0  # beyond this factor the simulations say more about the equations than about a drift


def calibrated_errors(found: Sequence[Draws], rng: np.random.Generator) -> Errors | None:
    """The errors of the first of these runs, with each drift widened by the same factor."""
    errors, usable = found[0].errors, [d for d in found[:_RUNS] if d.disturbance is not None]
    if errors is None or not usable:
        return errors
    scores = np.concatenate([_free_scores(draws, rng) for draws in usable])
    if not len(scores := scores[np.isfinite(scores)]):
        return errors
    factor = np.quantile(np.abs(scores), _LEVEL) / NormalDist().inv_cdf((1 + _LEVEL) / 2)
    factor = float(np.clip(factor, 1.0, _MOST))
    scales = {
        name: (median * factor if name.endswith("_drift") else median, spread)
        for name, (median, spread) in errors.scales.items()
    }
    return replace(errors, scales=scales)


def _free_scores(draws: Draws, rng: np.random.Generator) -> Array:
    """The measurements' errors, in sds of simulations with fresh drift from earlier knots."""
    run, draws = draws.run, draws.take(rng.integers(len(draws), size=_DRAWS))
    dynamics, found = draws.dynamics, [np.zeros(0)]
    starts = np.linspace(0, len(run.knots) - 1, _STARTS, endpoint=False).astype(int)
    sds, state = dynamics.process_sds(draws.scales), draws.states[:0, 0]
    scores = np.zeros((0, *dynamics.shape))
    for stretch, (first, last) in enumerate(pairwise(run.knots)):
        if stretch in starts:
            state = np.concatenate([state, draws.states[:, stretch]])
            scores = np.concatenate([scores, rng.standard_normal((_DRAWS, *dynamics.shape))])
        time, count = run.time[first : last + 1], len(state) // _DRAWS
        span = float(np.ptp(time))
        kept = np.array([persistence(span, draws.drift_time), 0.0])[:, None, None]  # not kicks
        scores = kept * scores + np.sqrt(1 - kept**2) * rng.standard_normal(scores.shape)
        forcing = dynamics.forcing(scores * np.tile(sds, (count, 1, 1, 1)), span, draws.drift_time)
        scene, values = dynamics.cast(run.scene, first), np.tile(draws.values, (count, 1))
        state = dynamics.advance(scene, values, state, time, forcing).states[:, -1]
        found += _scores(draws, state.reshape(count, _DRAWS, *state.shape[1:]), run.seen[last])
    return np.concatenate(found)


def _scores(draws: Draws, states: Array, seen: Array) -> list[Array]:
    """For each measured variable, from `states[start, draw, body, :]`."""
    found = []
    for name, noise, rows, entries, relative in draws.run.channels:
        if name in draws.run.scene.variables:
            with np.errstate(all="ignore"):
                own, measured = states[..., rows, entries], seen[rows, entries]
                misses = np.log(own / measured) if relative else own - measured
                spread = np.hypot(misses.std(axis=1, ddof=1), draws.scales[noise].mean())
                found.append((misses.mean(axis=1) / spread).ravel())
    return found
