"""A batch of runs as rough states, and where the model's own step leads from those."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.encoders.segments import segments
from scmdyn.encoders.series import Series
from scmdyn.graph.geometry import Geometry
from scmdyn.graph.rotations import turned, unwound
from scmdyn.model.solids import difference

_QUIETEST = 1e-3  # of an entry's size: less noise than this counts as this much
_VAGUEST = 3.0  # of its size: an entry that is less sure is left to the equations
_CAUTION = 1.5  # the segments' ends were chosen on the same data, so their sds are too small
_WRONG_SIDE = 0.5  # of the jump in a rate: the sd of the rates beside it
_STILL = 4.0  # sd within which a state has not changed
_SHORTEST = 8  # frames in a window, unless velocities were measured
_SHORTER = 3  # windows to a piece, where measured velocities let one begin at any frame


class Field(IntEnum):
    """What an entry of a state is."""

    POSITION = 0
    ANGLE = 1
    VELOCITY = 2
    SPIN = 3
    VARIABLE = 4


class Rough(NamedTuple):
    """`mean[run, time, body, :]` and its `sd`, which is infinite where the data do not tell."""

    mean: Array
    sd: Array


class Misses(NamedTuple):
    """Over `[run, variant, window, body]`: the rough `states` less the model's, and its `hits`."""

    states: Array
    hits: Array


@dataclass(frozen=True, eq=False)
class States(Series):
    """Here each entry of the state that was measured is a series, angles and rates included."""

    @cached_property
    def places(self) -> tuple[Array, Array]:
        rows, entries = np.nonzero(np.isfinite(self.seen).any(axis=(0, 1)))
        return rows, entries

    @cached_property
    def fields(self) -> Array:
        """`[body, :]`: the `Field` of each entry."""
        scene = self.scene
        of_a_body = np.repeat(range(Field.VARIABLE), [scene.axes, scene.spins] * 2)
        fields = np.tile(of_a_body, (len(scene.bodies), 1))
        fields[scene.variable_rows] = Field.VARIABLE
        return fields

    @cached_property
    def tracks(self) -> Array:
        """Angles add up their turns."""
        seen = self.seen.copy()
        angles = seen[:, :, : len(self.scene.tangible), self.scene.angle].swapaxes(0, 1)
        if self.scene.rigid:
            angles[...] = unwound(angles)
        else:
            held = np.nan_to_num(_held(angles, np.isfinite(angles)))
            np.copyto(angles, np.unwrap(held, axis=0), where=np.isfinite(angles))
        return self._read(seen)

    @cached_property
    def lattices(self) -> list[Array]:
        """Sets of knots. Beside an impact a track's slope is not known, so a second set lies
        between the first, and each impact is well inside some window.
        """
        steps, pieces = len(self.time) - 1, len(self.knots) - 1
        if Field.VELOCITY in self.fields[self.places]:
            return [_evenly(steps, _SHORTER * pieces)]
        halves = _evenly(steps, 2 * max(min(pieces, steps // _SHORTEST), 1))
        return [np.union1d(halves[offset::2], [0, steps]) for offset in (0, 1)]

    @cached_property
    def windows(self) -> Array:
        """`[2, window]`: the first and last frames."""
        return np.array([pair for knots in self.lattices for pair in pairwise(knots)]).T

    @cached_property
    def sizes(self) -> Array:
        """`[run, body, :]`: a radius, a radian, those in a piece's time, or a variable's spread."""
        scene, span = self.scene, np.diff(self.time[self.knots]).mean()
        radii = scene.radii(self.prior.values(np.zeros(len(self.prior))))
        radius = np.median(radii[: len(scene.tangible)])
        of_fields = np.array([radius, 1.0, radius / span, 1.0 / span, 1.0])
        sizes = np.tile(of_fields[self.fields], (len(self.seen), 1, 1))
        own = self.fields[self.places] == Field.VARIABLE
        sizes[:, self.places[0][own], self.places[1][own]] = self.spread[:, own]
        return sizes

    @property
    def least_noise(self) -> Array:
        return _QUIETEST * self.sizes[:, *self.places]

    @cached_property
    def noise(self) -> Array:
        """`[run, series]`. The bodies' series of one field share theirs."""
        fields, noise = self.fields[self.places], self.roughness.copy()
        for field in np.setdiff1d(fields, Field.VARIABLE):
            own = np.ma.array(self.roughness, mask=~self.measured.any(axis=-1) | (fields != field))
            noise[:, fields == field] = np.ma.median(own, axis=1).filled(1.0)[:, None]
        return noise

    @cached_property
    def rough(self) -> Rough:
        """A rate is the measured one or the slope of its pose, whichever is surer."""
        scene, (rows, entries) = self.scene, self.places
        longest = 3 * max(int(np.diff(self.knots).max()), _SHORTEST)
        fit = segments(self.time, self.tracks, self.noise, longest)
        value, rate, value_sd, rate_sd = (each.swapaxes(1, 2) for each in fit)
        mean, sd = np.zeros(self.seen.shape), np.full(self.seen.shape, np.inf)
        mean[..., rows, entries], sd[..., rows, entries] = value, value_sd
        jumps = np.pad(np.diff(rate, 2, axis=1), [(0, 0), (1, 1), (0, 0)])
        poses = self.fields[self.places] <= Field.ANGLE
        rate, rate_sd = rate[..., poses], np.hypot(rate_sd, _WRONG_SIDE * jumps)[..., poses]
        rates = ..., rows[poses], entries[poses] + scene.freedoms
        mean[rates] = np.where(rate_sd < sd[rates], rate, mean[rates])
        sd[rates] = np.minimum(sd[rates], rate_sd)
        if scene.rigid:  # a sum of turns is no orientation, but its error is that of the latest
            seen = self.seen[..., scene.angle].swapaxes(0, 1)
            pose, total = (
                _held(x, np.isfinite(seen)).swapaxes(0, 1) for x in (seen, unwound(seen))
            )
            mean[..., scene.angle] = np.nan_to_num(turned(pose, mean[..., scene.angle] - total))
        relative = ..., scene.relative, scene.value
        mean[relative] = np.exp(mean[relative])
        vaguest = _VAGUEST * self.sizes[:, None]
        known = sd < vaguest
        known[:, 0] |= self.fields == Field.POSITION  # nothing earlier could tell it
        return Rough(mean * known, np.where(known, _CAUTION * np.minimum(sd, vaguest), np.inf))

    def misses(self, scores: Array, errors: Array) -> Misses:
        """Under `scores[run, variant, :]`, and NaN in a window that repeats the one before.

        Each window starts `errors[variant, body, :]` sd off the rough state. What that does not
        tell carries on from the window before.
        """
        scene, (mean, sd), hidden = self.scene, self.rough, len(self.first)
        values = self.prior.values(scores[..., hidden:])
        unseen_spins = errors[..., scene.angular_velocity] * scene.free_spins
        opening = np.zeros((*scores.shape[:2], *mean.shape[2:]))
        opening[..., scene.angular_velocity] = unseen_spins
        opening *= self.sizes[:, None]
        self.first.fill(_flat(opening), _flat(scores[..., :hidden]))
        shape = *scores.shape[:2], self.windows.shape[1], *mean.shape[2:]
        ends, hits, state = np.full(shape, np.nan), np.zeros(shape[:-1]), opening
        for window, (first, last) in enumerate(self.windows.T):
            known, centre = np.isfinite(sd[:, None, first]), mean[:, None, first]
            off = np.where(known, sd[:, None, first], 0.0) * errors
            start = centre + off * np.where(scene.relative[:, None], centre, 1.0)
            known[..., scene.variable_rows, :] &= first > 0  # first values have scores
            state = np.where(known, start, np.nan_to_num(state) if first else opening)
            if (runs := self._fresh[:, window]).any():
                own, start = _flat(values[runs]), _flat(state[runs])
                if self._geometry.rods:
                    start = self._geometry.settle(own, start, self.time[first])
                motion = self._engine.advance(own, start, self.time[first : last + 1])
                state[runs] = ends[runs, :, window] = motion.states[:, -1].reshape(
                    state[runs].shape
                )
                hits[runs, :, window] = (motion.hits @ self._touched).reshape(state[runs].shape[:3])
        return Misses(self.apart(mean[:, None, self.windows[1]], ends), hits)

    def apart(self, state: Array, origin: Array) -> Array:
        """`state` less `origin`, in the units of `rough.sd`."""
        change = difference(self.scene, state, origin)
        relative = ..., self.scene.relative, self.scene.value
        change[relative] = np.log(state[relative] / origin[relative])
        return change

    @cached_property
    def _fresh(self) -> Array:
        """`[run, window]`: whether anything has changed since the window before began."""
        (mean, sd), (first, last) = self.rough, self.windows
        before = np.roll(first, 1)
        changes = np.abs(self.apart(mean[:, last], mean[:, before]))
        moved = changes > _STILL * np.hypot(sd[:, last], sd[:, before])
        return moved.any(axis=(2, 3)) | (first == 0)

    @cached_property
    def _geometry(self) -> Geometry:
        return Geometry(self.scene)

    @cached_property
    def _touched(self) -> Array:
        """`[contact, body]`."""
        ends = np.reshape([contact.ends for contact in self.scene.contacts], (-1, 2, 1))
        return 1.0 * (ends == np.arange(len(self.scene.bodies))).any(axis=1)


def _evenly(steps: int, count: int) -> Array:
    return np.unique(np.linspace(0, steps, count + 1).round().astype(int))


def _held(track: Array, known: Array) -> Array:
    """`track[time, ...]` at the latest frame that is `known`, or else at the first."""
    frames = np.arange(len(known)).reshape(-1, *[1] * (known.ndim - 1))
    latest = np.maximum.accumulate(np.where(known, frames, known.argmax(axis=0)), axis=0)
    return np.take_along_axis(track, latest, axis=0)


def _flat(array: Array) -> Array:
    """With runs and variants on one axis."""
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])
