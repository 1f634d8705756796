"""The cost of some windows, and its quadratic model, for unknowns and weights that they share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from scmdyn._arrays import Array
from scmdyn.engines.interface import Disturbance
from scmdyn.graph.perceptrons import with_weights
from scmdyn.graph.scene import Scene
from scmdyn.learning.equations.sensitivity import typical_rates
from scmdyn.learning.equations.windows import Window
from scmdyn.model.coordinates import Coordinates
from scmdyn.model.dynamics import Dynamics
from scmdyn.model.errors import KNEE, cost
from scmdyn.model.run import LEAST_NOISE, MAD, Run
from scmdyn.model.solids import difference
from scmdyn.physics.neural import Weights

_NUDGE, _STATE_NUDGE = 1e-5, 1e-6  # in prior sd
_STRAY = 8.0  # sd. A window that took an impact wrongly must not pass for noise.
_OFFSET = 0.01  # the first prior sd of a run's offsets, in typical rates
_LOST = 100.0  # the error that a motion which fails is given, in typical sizes


class Noise(NamedTuple):
    """The `sds[group, horizon]` of the errors, of which about `alike` in a row count as one.

    Where the equations are not exact they grow with the horizon. So a window's first frames fix its
    first state, as they would for a forecast, and that cannot make up for later errors.
    """

    sds: Array
    alike: float


class Quadratic(NamedTuple):
    """A window's cost for a change of the shared variables at `places`, at its own best state.

    Its `residuals` are the errors times their `weights`, and then the state's scores. Those give
    the cost's slope through `to_slope`, and the best change of the scores through `to_scores`. That
    has `response @ change` added.
    """

    places: Array
    weights: Array
    residuals: Array
    curvature: Array
    to_slope: Array
    to_scores: Array
    response: Array

    def steps(self, changes: Array, residuals: Array) -> Array:
        """The scores' change, for `changes[draw, variable]` of all the shared variables."""
        return residuals @ self.to_scores.T + changes[:, self.places] @ self.response.T


class Shooting:
    """The shared variables are the unknowns' coordinates, and then steps along some directions of
    the weights. `places[episode, component]` says where each run's coordinates are.

    Sensors are zeroed and cables lie anew for each run, which a network must not learn as a law. So
    several runs each add a constant to each variable's rate. Its score, at `offsets[episode,
    variable]`, counts among the unknowns, and its prior sd is in `offset_sds`.
    """

    def __init__(self, scene: Scene, runs: Sequence[Run], pooled: Array) -> None:
        self.scene, self.runs, self.coordinates = scene, runs, Coordinates(scene)
        own = np.arange(len(runs))[:, None] * np.sum(~pooled) + np.cumsum(~pooled) - 1
        self.places = np.where(pooled, np.cumsum(pooled) - 1, pooled.sum() + own)
        self.count = int(pooled.sum() + len(runs) * np.sum(~pooled))
        each = len(scene.variables) * (len(runs) > 1)
        self.offsets = self.count + np.arange(len(runs) * each).reshape(len(runs), each)
        self.offset_sds = _OFFSET * typical_rates(runs)[:each]
        self.count, self.pooled = self.count + self.offsets.size, pooled
        self._traces: dict = {}
        self.dynamics: list[Dynamics] = []
        self.directions = 0

    def aim(self, weights: Weights) -> None:
        """From now on, steps go from the best of these weights along their deviations."""
        old = self.dynamics[0].run.scene.weights if self.dynamics else None
        if old is not None and (old.units is not weights.units or weights.reach is not None):
            self._traces = {}
        aimed, self.directions = with_weights(self.scene, weights), len(weights.deviations)
        self.dynamics = []
        for run in self.runs:
            known = np.append(run.scene.known[: len(self.scene.known)], np.zeros(self.directions))
            scene = replace(aimed, known=known, signals=run.scene.signals, traces=self._traces)
            self.dynamics.append(Dynamics(run.changed(scene=scene)))

    def values(self, episode: int, shared: Array) -> Array:
        """`[draw, column]`, for `shared[draw, variable]`."""
        known = self.dynamics[episode].run.scene.known[: len(self.scene.known)]
        drawn = self.coordinates.values(shared[:, self.places[episode]])
        return np.hstack([np.where(np.isnan(known), drawn, known), shared[:, self.count :]])

    def states(self, window: Window, shared: Array, scores: Array) -> Array:
        values, dynamics = self.values(window.episode, shared), self.dynamics[window.episode]
        forcing = None
        if self.offsets.size:
            drift, kick = np.zeros((2, len(shared), *dynamics.shape[1:]))
            offsets = shared[:, self.offsets[window.episode]] * self.offset_sds
            drift[:, self.scene.variable_rows, 0] = offsets
            forcing = Disturbance(drift, kick)
        return window.states(dynamics, values, scores, forcing)

    def errors(self, window: Window, shared: Array, scores: Array) -> Array:
        """`[draw, number]`."""
        most = _LOST * window.measurement.residuals.sizes
        with np.errstate(all="ignore"):
            states = self.states(window, shared, scores)
            if self.scene.rigid:  # the difference of two rotation vectors is no turn
                seen = np.nan_to_num(self.runs[window.episode].seen[window.first : window.last + 1])
                states = seen + difference(self.scene, states, seen)
            errors = window.errors(states)
        return np.where(np.abs(errors) < most, errors, most)

    def costs(self, window: Window, shared: Array, scores: Array, noise: Noise) -> Array:
        """`[draw]`."""
        squares = np.square(self.errors(window, shared, scores) / _sds(window, noise))
        return cost(squares).sum(axis=1) / noise.alike + np.square(scores).sum(axis=1) / 2

    def quadratic(
        self, window: Window, shared: Array, noise: Noise, alone: bool = False
    ) -> Quadratic:
        """By finite differences. The window's own state is eliminated by a Schur complement.

        With `alone`, nothing else is varied.
        """
        own = len(window.scores)
        places = np.append(self.places[window.episode], self.offsets[window.episode])
        places = np.append(places, self.count + np.arange(self.directions))
        places = places[:0] if alone else places
        nudges = np.repeat([_STATE_NUDGE, _NUDGE], [own, len(places)])
        steps = np.vstack([np.diag(nudges), np.zeros(len(nudges))])
        nudged = np.tile(shared, (len(steps), 1))
        nudged[:, places] += steps[:, own:]
        errors = self.errors(window, nudged, window.scores + steps[:, :own]) / _sds(window, noise)
        weights = np.sqrt(1 / np.maximum(np.square(errors[-1] / KNEE), 1) / noise.alike)
        changes = errors[:-1] - errors[-1]
        changes[np.abs(changes * _sds(window, noise)) > window.measurement.residuals.sizes] = 0.0
        slopes = (changes / nudges[:, None] * weights).T
        basis, square = np.linalg.qr(np.vstack([slopes, np.eye(own, len(nudges))]))
        of_state, shared_part = square[:own, :own], square[own:, own:]
        return Quadratic(
            places,
            weights / _sds(window, noise),
            np.append(errors[-1] * weights, window.scores),
            shared_part.T @ shared_part,
            shared_part.T @ basis[:, own:].T,
            -np.linalg.solve(of_state, basis[:, :own].T),
            -np.linalg.solve(of_state, square[:own, own:]),
        )

    def noise(self, windows: Sequence[Window], shared: Array) -> Noise:
        """As the errors of these windows show it. Their correlation is taken for an AR(1)'s."""
        errors = [self.errors(each, shared[None], each.scores[None])[0] for each in windows]
        groups = np.concatenate([each.measurement.group for each in windows])
        sizes = np.concatenate([each.measurement.residuals.sizes for each in windows])
        horizons, flat = np.concatenate([each.horizons for each in windows]), np.concatenate(errors)
        sds = np.ones((groups.max() + 1, horizons.max() + 1))
        for group in np.unique(groups):
            own = groups == group
            rising = _rising(flat[own], horizons[own], sds.shape[1])
            sds[group] = np.maximum(rising, LEAST_NOISE * sizes[own].mean())
        pairs = [
            _neighbours(each, own / sds[each.measurement.group, each.horizons])
            for each, own in zip(windows, errors, strict=True)
        ]
        now, before = np.clip(np.hstack(pairs), -KNEE, KNEE)
        correlation = np.clip(now @ before / max(now @ now, before @ before, 1.0), 0.0, 1 - 1e-9)
        frames = np.median([each.last - each.first + 1 for each in windows])
        return Noise(sds, float(min((1 + correlation) / (1 - correlation), max(frames / 4, 1))))


def curvature_of(quadratics: Sequence[Quadratic], size: int) -> Array:
    curvature = np.zeros((size, size))
    for each in quadratics:
        curvature[np.ix_(each.places, each.places)] += each.curvature
    return curvature


def _sds(window: Window, noise: Noise) -> Array:
    places = window.measurement.group, window.horizons
    return (
        noise.sds.flat[np.ravel_multi_index(places, noise.sds.shape, "clip")]
        * window.measurement.relative
    )


def _rising(errors: Array, horizons: Array, count: int) -> Array:
    """The sd of the errors at each of `count` horizons, by isotonic regression of their squares."""
    seen, counts = np.unique(horizons, return_counts=True)
    sizes = [np.abs(errors[horizons == horizon]) for horizon in seen]
    squares = [np.mean(np.minimum(own, _STRAY * np.median(own) / MAD) ** 2) for own in sizes]
    rising = isotonic_regression(squares, weights=counts).x
    return np.sqrt(np.interp(np.arange(count), seen, rising))


def _neighbours(window: Window, errors: Array) -> Array:
    """`[2, pair]`: each error, and the last one before it of the same number."""
    seen = window.measurement
    order = np.lexsort((seen.frame, seen.entry, seen.body))
    same = (np.diff(seen.entry[order]) == 0) & (np.diff(seen.body[order]) == 0)
    return np.array([errors[order][1:][same], errors[order][:-1][same]])
