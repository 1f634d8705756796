"""The likelihood: each stretch starts from the measured state, and is judged by where it ends.

No error is carried from one stretch to the next, so tumbling does not make a needle of it.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.engines.interface import TOUCH, Disturbance
from scmdyn.graph.parts import Ball, Rod
from scmdyn.graph.rotations import turned
from scmdyn.inference.anchored.rewinding import rewind
from scmdyn.inference.anchored.smoothing import smoothed
from scmdyn.inference.anchored.states import (
    OFF_CENTRE,
    at_the_rim,
    bridled,
    difference,
    drifted,
    moved,
    traced,
)
from scmdyn.model.dynamics import Dynamics
from scmdyn.model.run import Run

_TRAVEL = 2.0  # radii that the fastest body covers in a stretch
_TAILS = 3.0  # degrees of freedom of the Student t errors
# A body's errors of position, velocity, turn and spin mostly repeat each other. They count as
# half as many independent numbers, and at most this many.
_INDEPENDENT = 2.0
_NEIGHBOURS = 0.01  # the share of the hardest jolt in a stretch by which any body may be off
_TRIALS = 32  # starts from which each stretch's sensitivity is judged
_BESIDE = (0.1, 0.3, 0.0, 0.3, 0.1)  # the shares of a frame's doubt that fall on its neighbours
_STILL = 0.1  # radii of travel
_SETTLING = 0.05  # radii, or radians
_STEPS = 2e-3  # radii by which the rigid engine's own steps may be off


class Shot(NamedTuple):
    """`misses[draw, stretch, body, 4]` at the rim, whether each `[draw, contact]` acted, and
    whether each `[draw, stretch]` held an impact.
    """

    misses: Array
    acted: Array
    struck: Array


class Shots:
    """One run's stretches. `hidden` counts the scores of first states that the data lack."""

    def __init__(self, run: Run, noise: dict[str, float]) -> None:
        scene = self.scene = run.scene
        self.radii, self.path = scene.radii(run.typical_values), smoothed(run, noise)
        self._errors = np.nan_to_num(at_the_rim(scene, self.path.sd, self.radii))
        self._speeds = np.nan_to_num(at_the_rim(scene, self.path.mean, self.radii))[..., 2:].sum(-1)
        self._speeds = np.maximum(self._speeds - 2 * self._errors[..., 2:].sum(-1), 0) * run.present
        self.run = replace(run, splits=self._knots(run))
        self.dynamics = Dynamics(self.run)
        turns = np.isnan(self.path.mean[0, :, scene.angle]).any(axis=1)
        self._unturned = np.flatnonzero(
            turns & np.array([type(p) is not Ball for p, _ in scene.shapes])
        )
        self._unspun = np.flatnonzero(np.isnan(self.path.mean[0, :, -1]))
        self.hidden = 3 * len(self._unturned) + scene.spins * len(self._unspun)
        self._weigh()
        if not scene.rigid:
            self._allow_for_scatter()

    @property
    def still(self) -> bool:
        """Whether no body gets anywhere in the run."""
        return self._rests(0, len(self.run.time) - 1)

    def fire(self, values: Array, hidden: Array) -> Shot:
        run, state = self.run, self._opening(hidden)
        misses, struck, acted = [], [], np.zeros((len(values), len(self.scene.contacts)), bool)
        for first, last in pairwise(run.knots):
            scene, state = (
                self.dynamics.cast(self.scene, first),
                self._anchored(first, values, state),
            )
            motion, touched = traced(self.dynamics, scene, values, state, run.time[[first, last]])
            acted |= motion.hits > 0 if touched is None else np.isfinite(touched)
            struck.append(motion.hits.any(axis=1))
            state, end = motion.states[:, -1], self.path.mean[last]
            if touched is None:  # resting contacts are no hits
                geometry = self.dynamics.geometry(scene)
                gaps, _ = geometry.gaps(values, state[..., scene.position])
                acted[:, geometry.indices] |= gaps < 10 * TOUCH * geometry.reaches(values)
            miss = difference(scene, state, end)
            if scene.rigid and self._rests(first, last):
                self._forgive_settling(values, state, miss)
            misses.append(at_the_rim(scene, miss, self.radii))
        found = np.where(self._counts > 0, np.stack(misses, axis=1), 0.0)
        return Shot(np.nan_to_num(found, nan=1e6 * self.radii.max()), acted, np.stack(struck, 1))

    def variances(self, drift: Array, kick: Array) -> Array:
        """`[stretch, body, 4, scale]`, of each component of a miss."""
        variance = self._noise[..., None] + np.multiply.outer(self._drift, drift**2)
        return variance + np.multiply.outer(self._kick, kick**2)

    def scores(self, misses: Array, drift: Array, kick: Array) -> tuple[Array, Array]:
        """The mean squared miss in sds `[draw, stretch, body, scale]`, and the sds' mean log."""
        variance = self.variances(drift, kick)
        total = np.maximum(self._counts.sum(axis=-1, keepdims=True), 1)
        squares = np.moveaxis(misses**2, 0, 2) @ (1 / variance / total[..., None])
        log_sd = (np.log(variance) * self._counts[..., None]).sum(axis=2) / total / 2
        return np.moveaxis(squares, 2, 0), log_sd

    def log_likelihood(
        self, misses: Array, drift: Array, kick: Array, counted: Array | None = None
    ) -> Array:
        """`[draw, scale]`, up to a constant, for pairs of the sds of drifts and kicks.

        With `counted[draw, stretch]`, it is that of those stretches alone.
        """
        squares, log_sd = self.scores(misses, drift, kick)
        count = np.minimum(self._counts.sum(axis=-1, keepdims=True) / 2, _INDEPENDENT)
        cost = np.log1p((squares * (count / (_TAILS - 2))).astype(np.float32))
        weights = (_TAILS + count[..., 0]) / 2
        each = np.einsum("dsbg,sb->dsg", cost, weights) + (count * log_sd).sum(axis=1)
        return -(each if counted is None else each * counted[..., None]).sum(axis=1)

    def paths(self, values: Array, hidden: Array, kick: Array, rng: np.random.Generator) -> Array:
        """Draws of the true states `[draw, time, body, :]`.

        The equations fill the gaps, with kicks of the sd `kick[draw]` for a body that is not seen.
        """
        scene, run, (mean, sd) = self.scene, self.run, self.path
        errors = sd * rng.standard_normal((len(values), 1, *mean.shape[1:]))
        paths = moved(scene, np.broadcast_to(mean, errors.shape), errors)
        paths[:, 0] = np.where(np.isnan(paths[:, 0]), self._opening(hidden), paths[:, 0])
        for first, last in pairwise(run.knots):
            cast, own = self.dynamics.cast(scene, first), paths[:, first : last + 1]
            if not first or scene.placed(Rod):
                own[:, 0] = self.dynamics.geometry(cast).settle(values, own[:, 0])
            if np.isnan(own).any():
                unseen = np.asarray(np.isnan(mean[first : last + 1, :, 0]).any(axis=0))
                kicks = rng.standard_normal((len(values), len(unseen), scene.freedoms))
                kicks *= np.outer(kick, unseen)[..., None]
                start = cast, values, own[:, 0], run.time[first : last + 1]
                forcing = Disturbance(np.zeros_like(kicks), kicks)
                if scene.rigid:
                    states = self.dynamics.advance(*start, forcing).states
                else:
                    states = bridled(self.dynamics, *start, forcing, False).states
                own[...] = np.where(np.isnan(own), states, own)
        if not scene.rigid and "velocity" not in run.fields:
            rewind(self.dynamics, self.path, values, kick, paths, rng)
        return paths

    def _rests(self, first: int, last: int) -> bool:
        span = self.run.time[last] - self.run.time[first]
        travel = self._speeds[first : last + 1].mean(axis=0) * span
        return bool((travel < _STILL * self.radii).all())

    def _forgive_settling(self, values: Array, state: Array, miss: Array) -> None:
        """Take from `miss` what a pile may rock and shift before the engine puts it to sleep.

        That comes from the points of contact that MuJoCo picks, and says nothing of the masses.
        Heights still count, since they tell the sizes.
        """
        scene = self.scene
        asleep = ~state[..., scene.freedoms :].any(axis=(1, 2), keepdims=True)
        down = values[:, None, scene.parameters["gravity"].columns[None]]
        down = down / np.maximum(np.linalg.norm(down, axis=-1, keepdims=True), 1e-300)
        shift, turn = miss[..., scene.position], miss[..., scene.orientation]
        level = shift - down * np.sum(shift * down, axis=-1, keepdims=True)
        for whole, part, unit in ((shift, level, self.radii[:, None]), (turn, turn.copy(), 1.0)):
            length = np.maximum(np.linalg.norm(part, axis=-1, keepdims=True) / unit, _SETTLING)
            whole -= asleep * part * _SETTLING / length

    def _opening(self, hidden: Array) -> Array:
        """A body at rest has one of its axes upright. One that moves may be turned any way."""
        scene, count = self.scene, len(hidden)
        state = np.tile(np.nan_to_num(self.path.mean[0]), (count, 1, 1))
        turns, spins = np.hsplit(hidden, [3 * len(self._unturned)])
        for body, own in zip(self._unturned, turns.reshape(count, -1, 3).swapaxes(0, 1)):  # noqa: B905
            tipped = np.pi / 2 * np.eye(3)[np.digitize(own[:, 0], [-0.43, 0.43])]
            upright = turned(tipped, np.pi * own[:, 1:2] * np.eye(3)[2])
            resting = self._speeds[0, body] < 0.1 * self.run.speed
            state[:, body, scene.angle] = upright if resting else turned(np.zeros(3), 2 * own)
        rates = (self._speeds[0] / self.radii)[self._unspun, None]
        spins = spins.reshape(count, len(rates), scene.spins)
        state[:, self._unspun, scene.angular_velocity] = rates * spins
        return state

    def _anchored(self, frame: int, values: Array, carried: Array) -> Array:
        state = np.where(np.isnan(self.path.mean[frame]), carried, self.path.mean[frame])
        if self.scene.rigid and not self.scene.placed(Rod):
            return state  # that engine undoes overlaps by itself
        return self.dynamics.geometry(self.dynamics.cast(self.scene, frame)).settle(values, state)

    def _knots(self, run: Run) -> Array:
        """Each stretch ends after some travel, at a frame whose velocities are well known."""
        pace = (self._speeds / self.radii).max(axis=1)
        travel = np.append(0.0, np.cumsum((pace[1:] + pace[:-1]) / 2 * np.diff(run.time)))
        jolts = np.pad(self._jolts(run, slice(None, -1), slice(1, None)).max(axis=1), 1)
        doubt = self._errors[..., 2:].max(axis=(1, 2)) + 0.3 * np.maximum(jolts[1:], jolts[:-1])
        # Beside an impact a rate may be that of the wrong side, which wastes the whole stretch.
        doubt += np.convolve(doubt, _BESIDE)[len(_BESIDE) // 2 :][: len(doubt)]
        doubt[np.isnan(self.path.mean[..., 0]).any(axis=1)] = np.inf
        changes = np.flatnonzero((run.present[1:] != run.present[:-1]).any(axis=1)) + 1
        knots, longest = [0], max(len(run.time) // 6, 5)
        for stop in np.union1d(changes, [len(run.time) - 1]).tolist():
            while (first := knots[-1]) < stop:
                frames = int(
                    np.clip(np.searchsorted(travel, travel[first] + _TRAVEL) - first, 1, longest)
                )
                near = first + frames + np.arange(-(frames // 3), (frames + 1) // 3 + 1)
                knots.append(stop if near[-1] >= stop else _surest(near, doubt))
        return np.array(knots)

    def _weigh(self) -> None:
        """Each miss's variance `[stretch, body, 4]`: from noise, and for a unit drift and kick."""
        scene, run, mean = self.scene, self.run, self.path.mean
        first, last = run.knots[:-1], run.knots[1:]
        span = (run.time[last] - run.time[first])[:, None]
        along = np.add.reduceat(self._jolts(run, slice(None, -1), slice(1, None)), first)
        jolt = np.maximum(along, self._jolts(run, first, last))
        speed = np.add.reduceat(self._speeds[1:] + self._speeds[:-1], first)
        speed /= 2 * (last - first)[:, None]
        sizes = np.array([scene.axes, scene.spins] * 2)
        errors = self._errors**2 / np.maximum(sizes, 1)
        # An error of velocity, made in the middle of a stretch, moves and turns the body too.
        effect = np.stack([span**2 / 3, span**2, span**0, 3 * span**0], axis=-1)
        # An error at the start changes where a contact acts, and so what it does.
        begun = errors[first, :, :2].sum(-1) * (jolt / self.radii) ** 2
        begun += errors[first, :, 2:].sum(-1)
        begun += ((_STEPS if scene.rigid else TOUCH) * self.radii / span) ** 2
        begun += (_NEIGHBOURS * jolt.max(axis=1, keepdims=True)) ** 2
        self._noise = (
            errors[first]
            + errors[last]
            + np.stack([span**2, span**2, span**0, span**0], axis=-1) * begun[..., None]
        )
        self._kick = effect * jolt[..., None] ** 2
        # However gentle a contact is, an error in where it acts displaces the body.
        displaced = np.minimum(OFF_CENTRE * self.radii, 2 * jolt * span)
        self._kick[..., :2] += displaced[..., None] ** 2
        self._drift = effect * drifted(speed, span, self.radii)[..., None] ** 2
        known = np.isfinite(at_the_rim(scene, mean[last], self.radii)) & run.present[first, :, None]
        known[..., 1::2] &= scene.spinning[:, None]
        self._counts = known * sizes * (run.present[first] & run.present[last])[..., None]

    def _allow_for_scatter(self) -> None:
        """Raise each miss's variance to what doubt about the start gives to the end.

        Among round bodies a slightly other start makes quite another impact, or none.
        """
        scene, run, rng = self.scene, self.run, np.random.default_rng(0)
        values, found = np.tile(run.typical_values, (_TRIALS, 1)), []
        state = self._opening(np.zeros((_TRIALS, self.hidden)))
        for first, last in pairwise(run.knots):
            errors = np.nan_to_num(self.path.sd[first]) * rng.standard_normal(state.shape)
            cast = self.dynamics.cast(scene, first)
            state = self._anchored(first, values, state) + errors
            state = self.dynamics.geometry(cast).settle(values, state)
            motion, _ = traced(self.dynamics, cast, values, state, run.time[[first, last]])
            state = motion.states[:, -1]
            found.append(np.mean(at_the_rim(scene, state - state.mean(0), self.radii) ** 2, axis=0))
        scatter = np.nan_to_num(found) / np.maximum([scene.axes, scene.spins] * 2, 1)
        self._noise = np.maximum(self._noise, scatter)

    def _jolts(self, run: Run, first: Array | slice, last: Array | slice) -> Array:
        """The changes of velocity, beyond noise, that neither free flight nor rest explains."""
        scene, time, mean = self.scene, run.time, self.path.mean
        change = np.nan_to_num(mean[last] - mean[first])
        gravity = run.typical_values[scene.parameters["gravity"].columns[None]]
        fallen = change[..., scene.velocity] - gravity * (time[last] - time[first])[:, None, None]
        _, _, plain, spin = np.moveaxis(at_the_rim(scene, change, self.radii), -1, 0)
        doubt = (self._errors[first] + self._errors[last])[..., 2:].sum(axis=-1)
        jolt = np.minimum(plain, np.linalg.norm(fallen, axis=-1)) + spin / 2
        return np.maximum(jolt - doubt, 0) * (run.present[first] & run.present[last])


def _surest(frames: Array, doubt: Array) -> int:
    """Of those whose doubt is about the least, the middle one. Rounding must not decide."""
    best = frames[doubt[frames] <= 1.01 * doubt[frames].min()]
    return int(best[len(best) // 2])
