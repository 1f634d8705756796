"""The likelihood of what was seen, given the true states.

An error of z sd costs z²/2 up to `KNEE`, as a Gaussian's does, and then grows as log z, so a
point that the tracker threw far off has little pull. Errors in neighbouring frames may be
correlated, as a first-order autoregression.
"""

from math import erf, exp, log, pi, sqrt

import numpy as np
from scipy.special import ndtr, ndtri

from scmdyn._arrays import Array
from scmdyn.abduction import kernels
from scmdyn.abduction.kernels import KNEE
from scmdyn.model.run import Run
from scmdyn.model.scales import NOISE_NAMES, Scales

CORE = sqrt(2 * pi) * erf(KNEE / sqrt(2))  # the areas under exp(-cost)
TAILS = 2 * exp(-(KNEE**2) / 2) * KNEE / (KNEE**2 - 1)
LOG_AREA = log(CORE + TAILS)


def cost(squares: Array) -> Array:
    """The cost of errors whose squares, in sd, are given."""
    return (np.minimum(squares, KNEE**2) + KNEE**2 * np.log(np.maximum(squares / KNEE**2, 1))) / 2


def errors_at(shares: Array, carried: Array) -> Array:
    """Errors `[..., time, body, component]` in sd, from uniform `shares`."""
    area = np.minimum(shares, 1 - shares) * (CORE + TAILS)  # beyond the error
    core = -ndtri(ndtr(-KNEE) + np.maximum(area - TAILS / 2, 0.0) / sqrt(2 * pi))
    tail = KNEE * (np.maximum(area, 1e-30) / (TAILS / 2)) ** (-1 / (KNEE**2 - 1))
    errors = np.where(area < TAILS / 2, tail, core) * np.sign(shares - 0.5)
    for frame in np.flatnonzero(carried.any(axis=(1, 2))):
        errors[..., frame, :, :] *= np.sqrt(1 - carried[frame] ** 2)
        errors[..., frame, :, :] += carried[frame] * errors[..., frame - 1, :, :]
    return errors


def carried_shares(run: Run, first: int, last: int, correlation: float) -> Array:
    """`[frame, body, :]`: the share of the error one frame before that each error keeps."""
    frames = np.arange(first, last + 1)
    gaps = np.abs(run.time[frames] - run.time[frames - 1]) / run.frame_time
    return np.isfinite(run.seen[frames - 1]) * ((frames > 0) * correlation**gaps)[:, None, None]


class Measurement:
    """The numbers that were measured in the frames `first` to `last`, as one flat list.

    Methods take `states[draw, frame, body, :]`, whose frames begin at `max(first - 1, 0)`.
    """

    def __init__(
        self, run: Run, scales: Scales, first: int, last: int, correlation: float = 0.0
    ) -> None:
        origin = max(first - 1, 0)
        seen = run.seen[origin : last + 1]
        counted = np.isfinite(seen)
        counted[: first - origin] = False
        self._entries = np.flatnonzero(counted)
        frame, self.body, self.entry = np.nonzero(counted)
        self.frame = origin + frame
        self.seen = seen[counted]
        groups = np.zeros(seen.shape[-1], np.intp)
        for name, entries in run.fields.items():
            groups[entries] = scales.group[NOISE_NAMES[name]]
        self.group = groups[self.entry]
        angle = run.scene.angle
        self._angles = np.flatnonzero((angle.start <= self.entry) & (self.entry < angle.stop))
        self.carried = carried_shares(run, origin, last, correlation)[counted]
        relative = run.relative_noise[origin : last + 1]
        self.relative = relative[counted]
        self._earlier: Array | None = None
        if correlation:
            self._earlier = self._entries - seen[0].size * (frame > 0)
            self._seen_earlier = np.nan_to_num(seen.ravel()[self._earlier])
            self._kept = self.carried * self.relative / relative.ravel()[self._earlier]
        #: The sd of what is new in each error, over its variable's noise.
        self.shrink = np.sqrt(1 - self.carried**2) * self.relative
        self._even = run.position_sd is None

    def __len__(self) -> int:
        return len(self.seen)

    def errors(self, states: Array) -> Array:
        """`[draw, number]`: what the states say less what was seen."""
        return kernels.errors(
            states.reshape(len(states), -1), self._entries, self.seen, self._angles
        )

    def innovations(self, states: Array) -> Array:
        """The errors made independent, each with its variable's noise as its sd."""
        errors, flat = self.errors(states), states.reshape(len(states), -1)
        if self._earlier is None:
            return errors if self._even else errors / self.relative
        before = kernels.errors(flat, self._earlier, self._seen_earlier, self._angles)
        return (errors - self._kept * before) / self.shrink
