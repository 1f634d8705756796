"""A run as multiple shooting sees it: smoothed states, knots, and the sizes of jumps."""

from dataclasses import replace

import numpy as np

from scmdyn._arrays import Array
from scmdyn.model.overlaps import gaps_in
from scmdyn.model.run import Channel, Run
from scmdyn.model.scales import Scales
from scmdyn.model.smoothing import smoothed
from scmdyn.model.solids import OFF_CENTRE, POSE, RATES, at_the_rim, radii_of
from scmdyn.model.variable_tracks import VariableTracks

_TRAVEL = 2.0  # radii that the fastest body covers in a stretch
_NEIGHBOURS = 0.01  # the share of the hardest jolt in a stretch by which any body may be off
_BESIDE = (0.1, 0.3, 0.0, 0.3, 0.1)  # the shares of a frame's doubt that fall on its neighbours
_STEPS = 2e-3  # radii by which the engine's own steps may be off
_SAME_STEPS = 0.01  # the share of those two that is left when the engine takes the data's steps
#: The radii of travel within which a body counts as at rest.
STILL = 0.1


class Track:
    """The states `mean[time, body, :]` and their `sd`, which are NaN where the data do not tell.

    `run` has knots that are clear of impacts. `noise` is the sd of each measured variable, as the
    smoothing took it. A jump is four lengths, as `at_the_rim` gives them, and `counts[stretch,
    body, 4]` says how many measured components each has. They are none for the `variables`.
    """

    def __init__(self, run: Run, scales: Scales) -> None:
        scene = run.scene
        self.noise = {channel.name: _noise(scales, run, channel) for channel in run.channels}
        self.mean, self.sd = smoothed(run, self.noise)
        self.radii, self._time = radii_of(run), run.taken(run.time)
        self.gravity = run.typical_values[scene.parameters["gravity"].columns[None]]
        self._errors = np.nan_to_num(at_the_rim(scene, self.sd, self.radii))
        rates = np.nan_to_num(at_the_rim(scene, self.mean, self.radii)) - 2 * self._errors
        #: `[time, body]`, less what noise could give.
        self.speeds = np.maximum(rates[..., RATES].sum(axis=-1), 0) * run.present
        self.run = replace(run, splits=self._knots(run))
        self._size_jumps()
        self.variables, rows = VariableTracks(run, self.noise), scene.variable_rows
        self.mean[:, rows, scene.value] = self.variables.mean
        self.sd[:, rows, scene.value], self.counts[:, rows] = self.variables.sd, 0

    def rests(self, first: int = 0, last: int = -1) -> bool:
        """Whether no body gets anywhere between two frames."""
        speeds = self.speeds[first : last % len(self._time) + 1].mean(axis=0)
        return bool((speeds * (self._time[last] - self._time[first]) < STILL * self.radii).all())

    def variances(self, stretch: int | slice, drift: Array, kick: Array) -> Array:
        """`[..., body, 4]`, of each component of a jump, for sds `drift[...]` and `kick[...]`."""
        variance = self._noise[stretch] + np.multiply.outer(drift**2, self._drift[stretch])
        return variance + np.multiply.outer(kick**2, self._kick[stretch])

    def _knots(self, run: Run) -> Array:
        """Each stretch ends after some travel, at a frame whose velocities are well known."""
        pace = (self.speeds / self.radii).max(axis=1)
        travel = np.append(0.0, np.cumsum((pace[1:] + pace[:-1]) / 2 * np.diff(self._time)))
        jolts = np.pad(self._jolts(run, slice(None, -1), slice(1, None)).max(axis=1), 1)
        doubt = self._errors[..., RATES].max(axis=(1, 2)) + 0.3 * np.maximum(jolts[1:], jolts[:-1])
        # Beside an impact a rate may be that of the wrong side, which wastes the whole stretch.
        doubt += np.convolve(doubt, _BESIDE)[len(_BESIDE) // 2 :][: len(doubt)]
        doubt[np.isnan(self.mean[..., 0]).any(axis=1)] = np.inf
        changes = np.flatnonzero((run.present[1:] != run.present[:-1]).any(axis=1)) + 1
        if run.scene.timing == "step":  # each impact ends a stretch, so none disturbs the next
            touching = gaps_in(run)[0] < 0
            struck = (touching[1:] & ~touching[:-1]).any(axis=1) & np.isfinite(doubt[1:])
            changes = np.union1d(changes, np.flatnonzero(struck) + 1)
        knots, longest = [0], max(len(run.time) // 6, 5)
        for stop in np.union1d(changes, [len(run.time) - 1]).tolist():
            while (first := knots[-1]) < stop:
                frames = int(
                    np.clip(np.searchsorted(travel, travel[first] + _TRAVEL) - first, 1, longest)
                )
                near = first + frames + np.arange(-(frames // 3), (frames + 1) // 3 + 1)
                knots.append(stop if near[-1] >= stop else _surest(near, doubt))
        return np.array(knots)

    def _size_jumps(self) -> None:
        """Each jump's variance `[stretch, body, 4]`: from noise, and for a unit drift and kick."""
        run, scene = self.run, self.run.scene
        first, last = run.knots[:-1], run.knots[1:]
        span = (self._time[last] - self._time[first])[:, None]
        along = np.add.reduceat(self._jolts(run, slice(None, -1), slice(1, None)), first)
        jolt = np.maximum(along, self._jolts(run, first, last))
        speed = np.add.reduceat(self.speeds[1:] + self.speeds[:-1], first)
        speed /= 2 * (last - first)[:, None]
        if not scene.rigid:  # the drift of balls is in the units of `Dynamics`
            speed[...] = run.speed * np.sqrt(span / run.duration)
        errors = self._errors**2 / scene.axes
        # An error at the start changes where a contact acts, and so what it does.
        begun = errors[first, :, POSE].sum(axis=-1) * (jolt / self.radii) ** 2
        own = _SAME_STEPS if scene.timing == "step" else 1.0
        begun += errors[first, :, RATES].sum(axis=-1) + (own * _STEPS * self.radii / span) ** 2
        begun += (own * _NEIGHBOURS * jolt.max(axis=1, keepdims=True)) ** 2
        carried = np.stack([span**2, span**2, span**0, span**0], axis=-1) * begun[..., None]
        self._noise = errors[first] + errors[last] + carried
        # An error of velocity, made in the middle of a stretch, moves and turns the body too.
        effect = np.stack([span**2 / 3, span**2, span**0, 3 * span**0], axis=-1)
        self._drift, self._kick = effect * speed[..., None] ** 2, effect * jolt[..., None] ** 2
        # However gentle a contact is, an error in where it acts displaces the body.
        displaced = np.minimum(OFF_CENTRE * self.radii, 2 * jolt * span)
        self._kick[..., POSE] += displaced[..., None] ** 2
        struck = [
            scene.units[end] for c in scene.contacts for end in c.ends if end < len(scene.units)
        ]
        self._kick[:, ~np.isin(scene.units, struck)] = 0.0  # their jolts are those of forces
        known = np.isfinite(at_the_rim(scene, self.mean[last], self.radii))
        known[..., 1::2] &= scene.spinning[:, None]
        self.counts = scene.axes * (known & (run.present[first] & run.present[last])[..., None])

    def _jolts(self, run: Run, first: Array | slice, last: Array | slice) -> Array:
        """The changes of velocity, beyond noise, that neither free flight nor rest explains."""
        scene, span = run.scene, self._time[last] - self._time[first]
        change = np.nan_to_num(self.mean[last] - self.mean[first])
        fallen = change[..., scene.velocity] - self.gravity * span[:, None, None]
        _, _, plain, spin = np.moveaxis(at_the_rim(scene, change, self.radii), -1, 0)
        doubt = (self._errors[first] + self._errors[last])[..., RATES].sum(axis=-1)
        jolt = np.minimum(plain, np.linalg.norm(fallen, axis=-1)) + spin / 2
        return np.maximum(jolt - doubt, 0) * (run.present[first] & run.present[last])


def _noise(scales: Scales, run: Run, channel: Channel) -> float:
    prior = scales.priors[channel.noise]
    if isinstance(prior, float):
        return prior
    return float(np.clip(run.noise_guess(channel.name), *scales.bounds(channel.noise)))


def _surest(frames: Array, doubt: Array) -> int:
    """Of those whose doubt is about the least, the middle one. Rounding must not decide."""
    best = frames[doubt[frames] <= 1.01 * doubt[frames].min()]
    return int(best[len(best) // 2])
