"""How far the windows' rollouts lie from the data, and what that costs."""

from collections.abc import Iterable, Sequence
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.rotations import turn_between
from scmdyn.learning.networks import prior_spread
from scmdyn.learning.rollouts import Rollouts
from scmdyn.learning.unknowns import Unknowns
from scmdyn.learning.windows import Windows, filled_in, sizes_and_noise
from scmdyn.model.run import Run
from scmdyn.physics.neural import Network

_STEP = 1e-6  # of a finite difference, near the origin
FAR = 100.0  # a rollout that is this many sizes off, or not finite, has diverged
LOST = 0.05  # a window whose persistent error is this share of the scene has lost track
_FLOOR = 0.25  # no window counts as fitting better than this share of the noise's variance
_SMOOTH = 4  # a smooth error is worth about this many frames, however many a window has


class Estimate(NamedTuple):
    """Everything that is learned. All but the starts are standard normal under the prior.

    `starts[window, entry]` is in units of the state's sizes, `own[group, variable]` holds each
    episode's own variables and then its random effects, and `shared` the pooled variables and then
    the weights. `Unknowns` says what the variables stand for.
    """

    starts: Array
    own: Array
    shared: Array


class Problem:
    """Residuals are `[window, frame × body × measured entry]`, in units of the noise.

    The `frozen` networks keep their weights. `between[compared unknown]` is the sd of a random
    effect that each episode adds to its coordinate.
    """

    def __init__(
        self,
        unknowns: Unknowns,
        runs: Sequence[Run],
        frozen: Iterable[Network] = (),
        solver: str | None = None,
        device: Any = None,
    ) -> None:
        self.unknowns, self.scene = unknowns, unknowns.scene
        self._rollouts = Rollouts(scene := self.scene, solver, device)
        self.size, self.noise = sizes_and_noise(runs)
        self.measured = np.flatnonzero(np.isfinite(self.noise))
        self.between = np.zeros(unknowns.compared.sum())
        # Far from the origin positions are rounded coarsely, and a step must stand out from that.
        furthest = max(np.nanmax(np.abs(run.seen[..., scene.position])) for run in runs)
        self.step = max(_STEP, float(np.sqrt(np.finfo(float).eps * furthest / self.size[0])))
        self.anchor = np.zeros((0, 0)) if scene.training is None else scene.training.weights
        self.spread = prior_spread(scene) if scene.networks else self.anchor
        for network in frozen:
            self.spread[network.rows] = 0.0

    def varied(self, between: Array, estimate: Estimate) -> tuple[Self, Estimate]:
        """With other random effects. The estimate keeps its offsets in those that are left."""
        own, effects = np.hsplit(estimate.own, [self.unknowns.by_own.shape[1]])
        offsets = np.zeros((len(own), len(between)))
        offsets[:, self.between > 0] = effects * self.between[self.between > 0]
        other = copy(self)
        other.between, effects = between, offsets[:, between > 0] / between[between > 0]
        return other, estimate._replace(own=np.hstack([own, effects]))

    def weights(self, shared: Array) -> Array:
        """`[..., row, unit]`"""
        weights = np.zeros((*shared.shape[:-1], *self.spread.shape))
        weights[..., self.spread > 0] = shared[..., self.unknowns.count :]
        return self.anchor + self.spread * weights

    def coordinates(self, variants: Estimate) -> Array:
        """`[variant, window, component]`. Here `own` runs over windows, not groups."""
        unknowns, varied = self.unknowns, self.between > 0
        own, effects = np.split(variants.own, [unknowns.by_own.shape[1]], axis=-1)
        pooled = variants.shared[:, None, : unknowns.count]
        found = unknowns.mean + pooled @ unknowns.by_pooled.T + own @ unknowns.by_own.T
        found[..., np.flatnonzero(unknowns.compared)[varied]] += effects * self.between[varied]
        return found

    def values(self, windows: Windows, unknowns: Array) -> Array:
        """`[variant, window, column]`, from the value of each component."""
        return filled_in(self.unknowns.prior.fill(unknowns), windows.known)

    def states(self, windows: Windows, variants: Estimate) -> Array:
        """`[variant, window, frame, body, :]`"""
        coordinates, weights = self.coordinates(variants), self.weights(variants.shared)
        starts = variants.starts.reshape(*coordinates.shape[:2], -1, len(self.size)) * self.size

        def at(coordinates: Array) -> Array:
            values = self.values(windows, self.unknowns.at(coordinates))
            return self._rollouts(values, starts, weights, windows.time, windows.present)

        # Where a value cannot be negative, the motion is continued linearly, to keep its slope.
        allowed = np.maximum(coordinates, self.unknowns.lowest)
        if np.array_equal(allowed, coordinates):
            return at(coordinates)
        return 2 * at(allowed) - at(2 * allowed - coordinates)

    def residuals(self, windows: Windows, variants: Estimate) -> Array:
        """`[variant, window, residual]`, and zero where nothing was seen."""
        seen = windows.seen[..., self.measured]
        states = self.states(windows, variants)
        errors = states[..., self.measured] - seen
        if self.scene.rigid and (turn := self.scene.orientation).start in self.measured:
            errors[..., turn] = turn_between(windows.seen[..., turn], states[..., turn])
        if self.scene.spins and self.scene.axes == 2 and self.scene.freedoms - 1 in self.measured:
            angle = errors[..., self.scene.axes]
            angle -= 2 * np.pi * np.round(angle / (2 * np.pi))
        far = FAR * self.size[self.measured]
        np.fmax(np.fmin(errors, far, out=errors), -far, out=errors)
        weights = np.isfinite(seen) / self.noise[self.measured]
        weights[..., self.scene.position] *= self.sureness(windows)
        errors *= weights
        return errors.reshape(*errors.shape[:2], -1)

    def sureness(self, windows: Windows) -> Array:
        """`[window, frame, body, axis]`: the typical noise over that of each position."""
        return np.nan_to_num(self.noise[0] / windows.position_sd, nan=1.0)

    def residuals_of(self, windows: Windows, *estimates: Estimate) -> Array:
        return self.residuals(windows, stacked(windows, *estimates))


def stacked(windows: Windows, *estimates: Estimate) -> Estimate:
    starts, own, shared = map(np.array, zip(*estimates, strict=True))
    return Estimate(starts, own[:, windows.group], shared)


class Misfit:
    """The size of each window's residuals, which sets how much that window is believed.

    Errors that persist from frame to frame come from the model or from a missed impact. They say
    less than noise of the same size does, so they add more to a window's `variance`. At worst they
    mimic a change in some unknown exactly, and the `cautious` variance allows for that.
    """

    def __init__(self, windows: Windows, residuals: Array) -> None:
        self.count = np.maximum(np.isfinite(windows.seen).sum(axis=(1, 2, 3)), 1)
        self._floor = _FLOOR + windows.doubt
        self.mean_square = self._mean_square(residuals)
        by_frame = residuals.reshape(len(windows), windows.time.shape[1], -1)
        lagged = (by_frame[:, 1:] * by_frame[:, :-1]).sum(axis=(1, 2)) / self.count
        by_chance = self.mean_square / np.sqrt(self.count)
        self.persistent = np.maximum(lagged - by_chance, 0.0)
        variance = self.mean_square + self.persistent * windows.frames / _SMOOTH
        # With no floor, a network could gain without end by fitting a few windows exactly.
        self.variance = np.maximum(variance, np.median(variance))
        beyond_doubt = np.maximum(lagged - 2 * by_chance, 0.0)
        self.cautious = np.maximum(self.variance, self.mean_square + beyond_doubt * self.count)

    def cost(self, residuals: Array) -> Array:
        """`[..., window]`. It has the slope of weighted least squares, but is kind to outliers."""
        worth = self.count * self.mean_square / self.variance
        return worth * np.log(self.growth(residuals)) / 2

    def growth(self, residuals: Array) -> Array:
        return self._mean_square(residuals) / self.mean_square

    def _mean_square(self, residuals: Array) -> Array:
        return np.einsum("...r,...r->...", residuals, residuals) / self.count + self._floor
