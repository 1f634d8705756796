"""Levenberg–Marquardt steps for the unknowns, the weights and each window's first state.

Each step is corrected once with the same Jacobian, so that it follows the curved valleys of a
network's cost, as geodesic acceleration does (Transtrum and Sethna 2012).
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from itertools import compress

import numpy as np
import torch

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.engines.equations.code import code_of
from scmdyn.engines.equations.function import Equations
from scmdyn.graph.scene import Scene
from scmdyn.learning.equations.sensitivity import (
    Directions,
    jacobian,
    kinds_of_weights,
    leading,
    output_sizes,
    prior_sds,
)
from scmdyn.learning.equations.shooting import Noise, Quadratic, Shooting, curvature_of
from scmdyn.learning.equations.windows import Window
from scmdyn.model.run import Run
from scmdyn.physics.neural import Weights

DIRECTIONS = 32
# The directions are found at this many states, of which each step renews some.
_SAMPLES, _RENEWED = 128, 40
_SETTLING = 3  # steps
_DAMPINGS = 10.0 ** np.array([-2, -1, 0, 1, 3])  # that are tried together, times the last one
_STUCK = 1e7  # a damping at which a step that fails shows a minimum
_STRIDES = np.array([1.0, 0.2, 0.0])  # of a window's own step
_OVERSHOT = 1.0  # a rise in cost
# A prior sd changes by at most this factor in a step, and keeps within these of its first value.
_MOST_RESCALING, _PRIOR_RANGE = 2.0, (0.01, 30.0)
_STEADYING = 0.1  # of a weight of the present size, which keeps a prior while the data say little
_ASTRAY = 1e4  # times the squared errors before a step
_BOLDER = 4.0  # the prior sds for that doubt, over those of the descent
_REACH = 5.0  # the most that the doubt may change a rate or a force, in typical ones
_WIDER = 1.5  # the region in which doubt matters, over that of the data


class Descent:
    """`unknowns` are coordinates, and `weights` are in prior sds from their first values."""

    def __init__(
        self,
        scene: Scene,
        runs: Sequence[Run],
        pooled: Array,
        rng: np.random.Generator,
        tick: Callable[[], object],
    ) -> None:
        """The `scene` has weights, and no deviations of them."""
        assert scene.weights is not None
        self.equations, self.shooting = Equations(scene), Shooting(scene, runs, pooled)
        self._first, self.units = scene.weights.best, scene.weights.units
        self.sds, self._sizes = prior_sds(self.equations), output_sizes(self.equations, list(runs))
        self.unknowns, self.weights = np.zeros(self.shooting.count), np.zeros(len(self.sds))
        self._rng, self._tick, self._damping, self.steps = rng, tick, 1.0, 0
        self._kinds, self._first_sds = kinds_of_weights(self.equations), self.sds
        self._jacobian = np.zeros((0, len(self.sds)))
        self.aim(self._jacobian)

    @property
    def best(self) -> Array:
        return self._first + self.sds * self.weights

    @property
    def shared(self) -> Array:
        return np.append(self.unknowns, np.zeros(self.shooting.directions))

    @property
    def ridge(self) -> float:
        """The weights' prior precision. It gives way if the data need them larger (MacKay 1992)."""
        return min(DIRECTIONS / float(self.weights @ self.weights + 1e-9), 1.0)

    @property
    def reach(self) -> Array:
        return _REACH * self._sizes

    def aim(self, directions: Array, linear: bool = False) -> None:
        self._directions = directions
        reach = self.reach if linear else None
        self.shooting.aim(Weights(self.best, directions * self.sds, self.units, reach))

    def snapshot(self) -> "Descent":
        """A copy that further steps leave as it is."""
        other = copy(self)
        other.shooting = copy(self.shooting)
        return other

    def on(self, scene: Scene, runs: Sequence[Run]) -> "Descent":
        """A copy that goes on from here with other inputs."""
        other = self.snapshot()
        other.shooting = Shooting(scene, runs, self.shooting.pooled)
        other.shooting.offset_sds = self.shooting.offset_sds
        other.aim(self._directions)
        return other

    def path(self, window: Window) -> Array:
        return self.shooting.states(window, self.shared[None], window.scores[None])[0]

    def noise(self, windows: Sequence[Window]) -> Noise:
        """Each error counts in full. To discount misfit as correlated noise would keep it."""
        return self.shooting.noise(windows, self.shared)._replace(alike=1.0)

    def standardise(self, windows: Sequence[Window]) -> None:
        """Give each perceptron the units of the states in these windows."""
        equations, each = self.equations, [list[Array]() for _ in self.equations.perceptrons]
        for row in self._samples(windows, _SAMPLES):
            for number, features in equations.features(torch.tensor(row)):
                each[number].append(features.numpy())
        units, scene, rows = [], equations.scene, equations.layout.rows
        for perceptron, own in zip(equations.perceptrons, each, strict=True):
            centre, spread = np.mean(own, axis=0), np.std(own, axis=0)
            for vector in perceptron.vectors:  # across a straight path, the spread is all noise
                spread[vector] = spread[vector].max()
            spread = np.where(
                spread > 1e-9 * np.abs(centre), spread, np.abs(centre) + (centre == 0)
            )
            if latent := int(perceptron.part.latent):
                centre[-latent:], spread[-latent:] = 0.0, 1.0
            size = np.median([self._sizes[rows.index(p.ends[0])] for p in perceptron.placements])
            units.append(np.concatenate([centre, spread, [size]]))
        self.units = tuple(units)
        self.equations = Equations(
            replace(scene, weights=Weights(self.best, np.zeros((0, 0)), self.units))
        )
        self.aim(self._directions)

    def in_doubt(self, windows: Sequence[Window]) -> Directions:
        """The directions of the weights that matter in a wider region than the data's.

        What these data did not need may be needed there, and a law may bend where the units
        cannot. So the priors are widened, which adds doubt only where the data say little.
        """
        self._rescale(_BOLDER * np.maximum(self.sds, self._first_sds))
        if not len(self.weights):
            return Directions(np.zeros((0, 0)), np.zeros(0))
        inputs, layout = self._samples(windows, _SAMPLES), self.equations.layout
        varied = inputs[::2, layout.variables.start : layout.drive.stop]
        varied[...] = self._rng.permuted(varied, axis=0)  # a run visits few of their combinations
        varied += (_WIDER - 1) * (varied - varied.mean(axis=0))
        return leading(self._jacobian_at(inputs), 2 * DIRECTIONS)

    def settle(self, windows: Sequence[Window]) -> None:
        """Fit the windows' first states alone."""
        self._damping = 1.0
        for _ in range(_SETTLING):
            noise, still = self.noise(windows), np.zeros((1, len(self.shared)))
            for window in windows:
                quadratic = self.shooting.quadratic(window, self.shared, noise, alone=True)
                steps = quadratic.steps(still, quadratic.residuals)
                costs, scores = self._tried(window, still, steps, noise)
                window.scores = scores.reshape(costs.size, -1)[costs.argmin()]

    def step(self, windows: Sequence[Window], neural: bool) -> float:
        """Gives the fall in cost for each number, or infinity if more damping may yet give one.

        Held-out windows only move their states.
        """
        if neural and len(self.weights):
            fresh = self._samples(windows, max(_SAMPLES - len(self._jacobian), _RENEWED))
            self._jacobian = np.vstack([self._jacobian_at(fresh), self._jacobian])[:_SAMPLES]
            self.aim(leading(self._jacobian, DIRECTIONS).vectors)
        shooting, shared, noise = self.shooting, self.shared, self.noise(windows)
        quadratics = [shooting.quadratic(window, shared, noise) for window in windows]
        fitted, precision = np.array([not window.held_out for window in windows]), self.precision
        scores = np.append(self.unknowns, self._directions @ self.weights)
        dampings = np.outer(self._damping * _DAMPINGS, precision)
        curvature = curvature_of(list(compress(quadratics, fitted)), len(shared))
        damped = curvature + (precision + dampings)[..., None] * np.eye(len(shared))
        changes, steps = np.zeros(dampings.shape), [np.zeros(len(w.scores)) for w in windows]
        residuals = [quadratic.residuals[None] for quadratic in quadratics]
        for last in (False, True):
            slope = precision * (scores + changes) + dampings * changes
            for quadratic, own in compress(zip(quadratics, residuals, strict=True), fitted):
                slope[:, quadratic.places] += own @ quadratic.to_slope.T
            more = -np.linalg.solve(damped, slope[..., None])[..., 0]
            changes += more
            for index, (window, quadratic) in enumerate(zip(windows, quadratics, strict=True)):
                steps[index] = steps[index] + quadratic.steps(more, residuals[index])
                if not last:
                    moved = window.scores + steps[index]
                    errors = shooting.errors(window, shared + changes, moved) * quadratic.weights
                    residuals[index] = np.hstack([_tamed(errors, quadratic), moved])
        changes, trials = np.vstack([np.zeros(len(shared)), changes]), []
        for window, quadratic, own in zip(windows, quadratics, steps, strict=True):
            alone = quadratic.steps(changes[:1], quadratic.residuals)
            trials.append(self._tried(window, changes, np.vstack([alone, own]), noise))
        costs = np.array([own for own, _ in trials])[fitted]
        before = costs[:, 0, -1].sum() + np.square(scores) @ precision / 2
        totals = costs.min(axis=2).sum(axis=0) + np.square(scores + changes) @ precision / 2
        best = int(np.nanargmin(totals))
        for window, (own, tried) in zip(windows, trials, strict=True):
            window.scores = tried[best, own[best].argmin()]
        self.unknowns = self.unknowns + changes[best][: shooting.count]
        self.weights = self.weights + changes[best][shooting.count :] @ self._directions
        self._damping = float(np.clip(self._damping * _DAMPINGS[best - 1], 1e-2, 1e12))
        if neural:
            self._weigh_priors(curvature, precision)
        self.aim(self._directions[:0])
        self.steps += 1
        self._tick()
        counted = sum(len(window.measurement) for window in windows if not window.held_out)
        if best == 0 and self._damping < _STUCK:
            return np.inf
        return float(before - totals[best]) / counted

    @property
    def precision(self) -> Array:
        """The prior's, for each shared variable."""
        return np.repeat([1.0, self.ridge], [self.shooting.count, self.shooting.directions])

    def _weigh_priors(self, curvature: Array, precision: Array) -> None:
        """Automatic relevance determination (MacKay 1994), for each kind of weight and of offset.

        A network then keeps to the features that the data ask for, and holds for other drives.
        """
        shooting, count = self.shooting, self.shooting.count
        told = np.linalg.solve(curvature + np.diag(precision), curvature)
        determined = np.sum(self._directions * (told[count:, count:] @ self._directions), axis=0)
        factors = np.ones(len(self.weights))
        for kind in self._kinds:
            factors[kind] = _rescaling(self.ridge * self.weights[kind] ** 2, determined[kind])
        self._rescale(np.clip(self.sds * factors, *np.outer(_PRIOR_RANGE, self._first_sds)))
        offsets = shooting.offsets
        factors = _rescaling(self.unknowns[offsets] ** 2, told.diagonal()[offsets])
        self.unknowns[offsets] /= factors
        shooting.offset_sds = shooting.offset_sds * factors

    def _rescale(self, sds: Array) -> None:
        self._jacobian = self._jacobian * (sds / self.sds)
        self.weights, self.sds = self.weights * self.sds / sds, sds

    def _tried(
        self, window: Window, changes: Array, steps: Array, noise: Noise
    ) -> tuple[Array, Array]:
        """The costs `[change, stride]`, and their scores. The first change is none.

        Shorter strides are for a window whose own step overshoots, as it may at an impact.
        """
        scores = window.scores + _STRIDES[:, None] * steps[:, None]
        costs, tried = np.full(scores.shape[:2], np.inf), np.zeros(scores.shape[:2], bool)
        tried[0] = tried[:, 0] = True
        for _ in range(2):
            if tried.any():
                shared = self.shared + changes[np.nonzero(tried)[0]]
                costs[tried] = self.shooting.costs(window, shared, scores[tried], noise)
            tried = ~tried & (costs[0, 0] > costs[0, -1] + _OVERSHOT)
        return costs, scores

    def _jacobian_at(self, inputs: Array) -> Array:
        self.equations.load(self.best)
        sizes = self._sizes.repeat(self.equations.layout.widths)
        return jacobian(self.equations, inputs, sizes, self._rng) * self.sds

    def _samples(self, windows: Sequence[Window], count: int) -> Array:
        """Inputs of the equations, at random frames of the fitted motion."""
        found, counts = [], np.bincount(self._rng.integers(len(windows), size=count))
        for index in np.flatnonzero(counts).tolist():
            window = windows[index]
            run, path = self.shooting.dynamics[window.episode].run, self.path(window)
            values = self.shooting.values(window.episode, self.shared[None])
            for frame in self._rng.integers(len(path), size=counts[index]):
                at = values, path[None, frame], run.time[window.first + frame]
                if np.isfinite(path[frame]).all():
                    found.append(code_of(run.scene).inputs(run.scene, *at))
        if not found:
            raise InputError(
                "The motion could not be integrated near these data. Check the units of the "
                "parameters, and of each module's output."
            )
        return np.concatenate(found)[:, : self.equations.layout.size]


def _rescaling(squares: Array, determined: Array) -> Array:
    """MacKay's factor for a prior sd, from scores' `squares` and how far the data fix each."""
    ratio = (squares.sum(axis=0) + _STEADYING) / (np.abs(determined).sum(axis=0) + _STEADYING)
    return np.clip(np.sqrt(ratio), 1 / _MOST_RESCALING, _MOST_RESCALING)


def _tamed(errors: Array, quadratic: Quadratic) -> Array:
    """Where a step has sent a window astray, its errors tell nothing, and are left out."""
    before = quadratic.residuals[: errors.shape[1]]
    astray = np.square(errors).sum(axis=1) > _ASTRAY * (before @ before + len(before))
    return np.where(astray[:, None], 0.0, errors)
