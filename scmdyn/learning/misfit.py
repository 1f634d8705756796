"""How far the windows' rollouts lie from the data, and what that costs."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.neural import Network
from scmdyn.graph.prior import Prior
from scmdyn.learning.networks import prior_spread
from scmdyn.learning.rollouts import Rollouts
from scmdyn.learning.windows import Windows, filled_in

FAR = 100.0  # a rollout that is this many sizes off, or not finite, has diverged
_FLOOR = 0.25  # no window counts as fitting better than this share of the noise's variance
_SMOOTH = 4  # a smooth error is worth about this many frames, however many a window has


class Estimate(NamedTuple):
    """Everything that is learned. All but the starts are standard normal under the prior.

    `starts[window, entry]` is in units of the state's sizes, `own[group, unknown]` holds the
    unknowns of each episode, and `shared` the pooled unknowns and then the weights.
    """

    starts: Array
    own: Array
    shared: Array


class Problem:
    """Residuals are `[window, frame × body × measured entry]`, in units of the noise.

    The `frozen` networks keep their weights.
    """

    def __init__(
        self,
        rollouts: Rollouts,
        pooled: Array,
        size: Array,
        noise: Array,
        frozen: Iterable[Network] = (),
    ) -> None:
        self.scene = scene = rollouts.scene
        self.prior, self.pooled, self.size, self.noise = Prior(scene), pooled, size, noise
        self.pooled_count = int(pooled.sum())
        self.measured = np.flatnonzero(np.isfinite(noise))
        self._rollouts = rollouts
        self._anchor = np.zeros((0, 0)) if scene.training is None else scene.training.weights
        self.spread = prior_spread(scene) if scene.networks else self._anchor
        for network in frozen:
            self.spread[network.rows] = 0.0

    def weights(self, shared: Array) -> Array:
        """`[..., row, unit]`"""
        weights = np.zeros((*shared.shape[:-1], *self.spread.shape))
        weights[..., self.spread > 0] = shared[..., self.pooled_count :]
        return self._anchor + self.spread * weights

    def values(self, windows: Windows, scores: Array) -> Array:
        """`[variant, window, column]`"""
        return filled_in(self.prior.values(scores), windows.known)

    def scores(self, variants: Estimate) -> Array:
        """`[variant, window, unknown]`. Here `own` runs over windows, not groups."""
        scores = np.empty((*variants.starts.shape[:2], len(self.prior)))
        scores[..., ~self.pooled] = variants.own
        scores[..., self.pooled] = variants.shared[:, None, : self.pooled_count]
        return scores

    def states(self, windows: Windows, variants: Estimate) -> Array:
        """`[variant, window, frame, body, :]`"""
        scores = self.scores(variants)
        starts = variants.starts.reshape(*scores.shape[:2], -1, len(self.size)) * self.size
        values, weights = self.values(windows, scores), self.weights(variants.shared)
        return self._rollouts(values, starts, weights, windows.time, windows.present)

    def residuals(self, windows: Windows, variants: Estimate) -> Array:
        """`[variant, window, residual]`, and zero where nothing was seen."""
        seen = windows.seen[..., self.measured]
        errors = self.states(windows, variants)[..., self.measured]
        errors -= seen
        if self.scene.spins and self.scene.axes == 2 and self.scene.freedoms - 1 in self.measured:
            angle = errors[..., self.scene.axes]
            angle -= 2 * np.pi * np.round(angle / (2 * np.pi))
        far = FAR * self.size[self.measured]
        np.fmax(np.fmin(errors, far, out=errors), -far, out=errors)
        errors *= np.isfinite(seen) / self.noise[self.measured]
        return errors.reshape(*errors.shape[:2], -1)

    def residuals_of(self, windows: Windows, *estimates: Estimate) -> Array:
        return self.residuals(windows, stacked(windows, *estimates))


def stacked(windows: Windows, *estimates: Estimate) -> Estimate:
    starts, own, shared = map(np.array, zip(*estimates, strict=True))
    return Estimate(starts, own[:, windows.group], shared)


class Misfit:
    """The size of each window's residuals, which sets how much that window is believed.

    Errors that persist from frame to frame come from the model or from a missed impact. They say
    less than noise of the same size does, so they add more to a window's `variance`.
    """

    def __init__(self, windows: Windows, residuals: Array) -> None:
        self.count = np.maximum(np.isfinite(windows.seen).sum(axis=(1, 2, 3)), 1)
        self._floor = _FLOOR + windows.doubt
        self.mean_square = self._mean_square(residuals)
        by_frame = residuals.reshape(len(windows), windows.time.shape[1], -1)
        lagged = (by_frame[:, 1:] * by_frame[:, :-1]).sum(axis=(1, 2)) / self.count
        self.persistent = np.maximum(lagged - self.mean_square / np.sqrt(self.count), 0.0)
        variance = self.mean_square + self.persistent * windows.frames / _SMOOTH
        # With no floor, a network could gain without end by fitting a few windows exactly.
        self.variance = np.maximum(variance, np.median(variance))

    def cost(self, residuals: Array) -> Array:
        """`[..., window]`. It has the slope of weighted least squares, but is kind to outliers."""
        worth = self.count * self.mean_square / self.variance
        return worth * np.log(self.growth(residuals)) / 2

    def growth(self, residuals: Array) -> Array:
        return self._mean_square(residuals) / self.mean_square

    def _mean_square(self, residuals: Array) -> Array:
        return np.einsum("...r,...r->...", residuals, residuals) / self.count + self._floor
