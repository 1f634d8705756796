"""A batch of runs with their gaps filled and their sizes measured. Time is counted in frames."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from scmdyn._arrays import Array
from scmdyn.encoders.views import as_balls, relaxed
from scmdyn.graph.prior import Prior
from scmdyn.graph.scene import Scene
from scmdyn.model.run import Run

_MAD = 0.6745  # the median size of a standard normal
_STRAY = 7.0  # times the noise, beyond what an impact explains
_QUIETEST = 1e-4  # of a radius: less noise than this counts as this much


@dataclass(frozen=True, eq=False)
class Tracks:
    """Runs on the same frames: `seen[run, time, body, :]` and `present[run, time, body]`."""

    scene: Scene
    time: Array
    seen: Array
    present: Array

    @classmethod
    def of(cls, runs: Sequence[Run]) -> "Tracks":
        seen, present = np.stack([r.seen for r in runs]), np.stack([r.present for r in runs])
        scene, seen = as_balls(relaxed(runs[0].scene), seen)
        return cls(scene, runs[0].time, seen, present)

    @cached_property
    def prior(self) -> Prior:
        return Prior(self.scene)

    @cached_property
    def typical(self) -> Array:
        """The row of parameter values with each unknown at its prior median."""
        return self.prior.values(np.zeros(len(self.prior)))

    @cached_property
    def radii(self) -> Array:
        return self.typical[self.scene.of_bodies("radius")]

    @cached_property
    def radius(self) -> float:
        return float(np.median(self.radii))

    @cached_property
    def step(self) -> float:
        return float(np.median(np.diff(self.time)))

    @cached_property
    def clock(self) -> Array:
        """The time of each frame, in typical frames."""
        return (self.time - self.time[0]) / self.step

    @cached_property
    def located(self) -> Array:
        return np.isfinite(self.seen[..., self.scene.position].sum(axis=-1))

    @cached_property
    def position(self) -> Array:
        return _filled(self.clock, self.seen[..., self.scene.position])

    @cached_property
    def blind(self) -> Array:
        """How long it is, at each `[run, time, body]`, to the nearest measured position."""
        before, after = (self.clock[frames] for frames in _neighbours(self.located))
        return np.minimum(np.abs(self.clock[:, None] - before), np.abs(after - self.clock[:, None]))

    @cached_property
    def turned(self) -> Array:
        """Whether the turning of each `[run, body]` was measured."""
        spin = self.seen[..., self.scene.angle], self.seen[..., self.scene.angular_velocity]
        return np.isfinite(np.concatenate(spin, axis=-1)).any(axis=(1, 3))

    @cached_property
    def rim(self) -> Array:
        """How far each body's rim has turned, `[run, time, body, spin]`, as a length."""
        angle = self.seen[..., self.scene.angle]
        known = np.isfinite(angle)
        if not self.scene.spins:
            return angle
        held = np.take_along_axis(angle, _neighbours(known)[0], axis=1)
        angle = np.where(known, np.unwrap(np.nan_to_num(held), axis=1), np.nan)
        rate = _filled(self.clock, self.seen[..., self.scene.angular_velocity])
        summed = np.cumsum(rate * np.gradient(self.time)[:, None, None], axis=1)
        angle = np.where(known.any(axis=1, keepdims=True), _filled(self.clock, angle), summed)
        return angle * self.radii[:, None]

    @cached_property
    def noise(self) -> Array:
        """Each run's position noise."""
        return np.maximum(self._roughness(self.position), _QUIETEST * self.radius)

    @cached_property
    def rim_noise(self) -> Array:
        rim = np.where(self.turned[:, None, :, None], self.rim, np.nan)
        return np.maximum(self._roughness(rim), _QUIETEST * self.radius)

    @cached_property
    def speed(self) -> Array:
        """Each run's root mean square of a velocity component, as a length for each frame."""
        lag = int(np.clip(len(self.clock) // 20, 1, 5))
        moved = self.position[:, lag:] - self.position[:, :-lag]
        rates = np.einsum("rtba,rtba->rtb", moved, moved)
        rates /= (self.clock[lag:] - self.clock[:-lag])[:, None] ** 2
        counted = self.present[:, lag:] & self.present[:, :-lag]
        mean = (rates * counted).sum(axis=(1, 2)) / np.maximum(counted.sum(axis=(1, 2)), 1)
        jitter = 2 * (self.noise / lag) ** 2  # what noise alone would give
        speed = np.sqrt(np.maximum(mean / self.scene.axes - jitter, 0.1 * jitter))
        return np.maximum(speed, 0.1 * self.radius / self.clock[-1])

    def without_strays(self) -> "Tracks":
        """The same runs, less each lone position that lies far from between its neighbours."""
        clock, position = self.clock[:, None, None], self.position
        share = (clock[1:-1] - clock[:-2]) / (clock[2:] - clock[:-2])
        off = position[:, 1:-1] - (1 - share) * position[:, :-2] - share * position[:, 2:]
        size = np.pad(np.einsum("rtba,rtba->rtb", off, off), ((0, 0), (2, 2), (0, 0)))
        span = np.gradient(self.clock)[:, None]
        allowed = _STRAY * self.noise[:, None, None] + 2 * self.speed[:, None, None] * span
        own = size[:, 1:-1]
        stray = (own > allowed**2) & (own > size[:, :-2]) & (own > size[:, 2:])
        if not stray.any():
            return self
        seen = self.seen.copy()
        seen[stray, self.scene.position] = np.nan
        return replace(self, seen=seen)

    def _roughness(self, track: Array) -> Array:
        """The noise that third divided differences of the measured frames show."""
        if len(self.clock) < 4 or not track.size:
            return np.full(len(track), 0.01 * self.radius)
        order = np.argsort(~self.located, axis=1, kind="stable")
        time = np.where(np.take_along_axis(self.located, order, 1), self.clock[order], np.nan)
        track = np.take_along_axis(track, order[..., None], 1)
        four = [slice(i, len(self.clock) - 3 + i) for i in range(4)]
        weights = [
            1 / np.prod([time[:, own] - time[:, far] for far in four if far != own], axis=0)
            for own in four
        ]
        size = np.sqrt(sum(weight**2 for weight in weights))
        terms = [(w / size)[..., None] * track[:, at] for w, at in zip(weights, four, strict=True)]
        ordered = np.sort(np.abs(np.sum(terms, axis=0)).reshape(len(track), -1), axis=1)
        middle = ordered[np.arange(len(track)), np.isfinite(ordered).sum(axis=1) // 2]
        return np.nan_to_num(middle / _MAD, nan=0.01 * self.radius)


def _neighbours(known: Array) -> tuple[Array, Array]:
    """The nearest known frames on either side along axis 1, or the one side that has any."""
    count = known.shape[1]
    frames = np.arange(count).reshape(-1, *[1] * (known.ndim - 2))
    before = np.maximum.accumulate(np.where(known, frames, -1), axis=1)
    after = np.minimum.accumulate(np.where(known, frames, count)[:, ::-1], axis=1)[:, ::-1]
    before, after = np.where(before < 0, after, before), np.where(after == count, before, after)
    return before.clip(0, count - 1), after.clip(0, count - 1)


def _filled(clock: Array, track: Array) -> Array:
    """`track[run, time, body, :]` with straight lines across gaps, and zero if it is all gap."""
    known = np.isfinite(track.sum(axis=-1))
    filled = track.copy()
    run, frame, body = np.nonzero(~known)
    if len(run):
        before, after = (frames[run, frame, body] for frames in _neighbours(known))
        span = np.where(after > before, clock[after] - clock[before], np.inf)
        share = ((clock[frame] - clock[before]) / span)[:, None]
        between = (1 - share) * track[run, before, body] + share * track[run, after, body]
        filled[run, frame, body] = np.nan_to_num(between)
    return filled
