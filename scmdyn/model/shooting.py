"""The state-space model in the form of multiple shooting, for contacts too rough to smooth.

Each stretch starts on the smoothed track, and its process noise is the jump from where the
equations lead to where the track goes (Zimmer and Sahle 2015). So no error is carried from one
stretch to the next, tumbling does not make a needle of the likelihood, and a sampler needs no
derivatives. Drifts, kicks and the track's errors are integrated out, and so are not controls.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.first_values import FirstValues
from scmdyn.graph.rotations import turned
from scmdyn.model.budget import Budget
from scmdyn.model.dynamics import Dynamics
from scmdyn.model.measurement import Measurement
from scmdyn.model.overlaps import rebounds_late
from scmdyn.model.run import Run
from scmdyn.model.scales import Scales
from scmdyn.model.solids import (
    PLACE,
    POSE,
    RATES,
    TAILS,
    TURN,
    SolidDynamics,
    Traced,
    at_the_rim,
    difference,
)
from scmdyn.model.stage import Step
from scmdyn.model.start import Start
from scmdyn.model.state_space import StateSpaceModel
from scmdyn.model.track import STILL, Track
from scmdyn.model.transition import Transition
from scmdyn.physics.ball import Ball
from scmdyn.physics.rod import Rod

# A body's jumps of position, velocity, turn and spin mostly repeat each other. They count as half
# as many independent numbers, and at most this many.
_INDEPENDENT = 2.0
_ROCKING = 0.02  # of gravity: the acceleration with which a pile that stands may rock
_ROUGHNESS = 1.5  # the sd of the log of a noise that is read off a track, times √ its length
_FLOWN_OFF = 1e6  # radii: the jump of a draw that cannot be integrated
_MOST_UNKNOWNS = 12  # of balls. Tempering from the prior is too slow for more.
_TERCILE = 0.43  # of a standard normal


class TrackedState:
    """The track's first state. Standard normal `scores[draw, :]` give what it does not tell.

    A body at rest has one of its axes upright. One that moves may be turned any way.
    """

    def __init__(self, track: Track) -> None:
        self._track, scene = track, track.run.scene
        unknown, cornered = np.isnan(track.mean[0]), [type(p) is not Ball for p, _ in scene.shapes]
        cornered += [False] * len(scene.variables)
        self._unturned = np.flatnonzero(unknown[:, scene.angle].any(axis=1) & cornered)
        self._unspun = np.flatnonzero(unknown[:, scene.angular_velocity].any(axis=1))
        self._first_values = FirstValues(scene) if scene.variables else None
        self._hidden = [row for row in scene.variable_rows if unknown[row, scene.value]]
        turning = np.append(self._unturned, self._unspun).repeat(scene.spins)
        #: Whose each score is.
        self.bodies = np.append(turning, self._hidden).astype(np.intp)
        self.guess, self.doubt = np.zeros(len(self)), np.ones(len(self))

    def __len__(self) -> int:
        return len(self.bodies)

    def coded(self, values: Array, state: Array) -> Array:
        """A shot follows no slope, so it takes the state as it is."""
        return state

    def state(self, values: Array, scores: Array) -> Array:
        track, scene = self._track, self._track.run.scene
        state = np.tile(np.nan_to_num(track.mean[0]), (len(scores), 1, 1))
        scores, hidden = np.hsplit(scores, [len(self) - len(self._hidden)])
        if (first := self._first_values) is not None and self._hidden:
            every, own = np.zeros((len(scores), len(first))), np.isin(first.rows, self._hidden)
            every[:, own] = hidden
            state[:, self._hidden, scene.value] = first.at(every)[:, own]
        if not scores.shape[1]:
            return state
        scores = scores.reshape(len(scores), scores.shape[1] // scene.spins, scene.spins)
        turns, spins = np.split(scores, [len(self._unturned)], axis=1)
        tipped = np.pi / 2 * np.eye(3)[np.digitize(turns[..., 0], [-_TERCILE, _TERCILE])]
        upright = turned(tipped, np.pi * turns[..., 1:2] * np.eye(3)[2])
        resting = track.speeds[0, self._unturned, None] < 0.1 * track.run.speed
        anyhow = turned(np.zeros(3), 2 * turns)
        state[:, self._unturned, scene.angle] = np.where(resting, upright, anyhow)
        rates = (track.speeds[0] / track.radii)[self._unspun, None]
        state[:, self._unspun, scene.angular_velocity] = rates * spins
        return state


@dataclass(frozen=True, eq=False)
class TrackedStart(Start):
    track: Track = field(kw_only=True)
    scales: Scales = field(kw_only=True)

    @cached_property
    def initial(self) -> TrackedState:  # type: ignore[override]
        return TrackedState(self.track)

    def log_marginal(self, step: Step, sds: Array) -> Array:
        """The roughness of the tracks tells their noise."""
        found = np.zeros(np.broadcast_shapes(sds.shape[:-1], (len(step.vector),)))
        for name, noise, rows, entries, _ in self.run.channels:
            ratio = sds[..., self.scales.group[noise]] / self.track.noise[name]
            count = np.isfinite(self.run.seen[:, rows, entries]).sum()
            found -= count * np.square(np.log(ratio) / _ROUGHNESS) / 2
        return found


@dataclass(frozen=True, eq=False)
class Shot(Transition):
    """Its `states` are those that the equations give. Its vector is put back on the track."""

    track: Track = field(kw_only=True)

    @cached_property
    def kinds(self) -> int:
        return 0

    @cached_property
    def released(self) -> None:
        """The track tells the state in which a body comes back."""

    @cached_property
    def measurement(self) -> Measurement:
        return _unmeasured(self.run, self.scales)

    def step(self, vector: Array, values: Array, control: Array, record: bool = False) -> Step:
        return self.traced(vector, values, record)[0]

    def traced(self, vector: Array, values: Array, record: bool = False) -> tuple[Step, Array]:
        """The step, and whether each `[draw, contact]` may have carried a force in it."""
        state = vector[:, self.layout.state].reshape(len(vector), *self.run.seen.shape[1:])
        if self.scene.placed(Rod) or not self.scene.rigid:  # that engine undoes overlaps itself
            state = self.dynamics.geometry(self.scene).settle(values, state)
        motion = self.dynamics.moved(self.scene, values, state, self._engine_time, None, record)
        vector, end, led = vector.copy(), self.track.mean[self.last], motion.states
        if self.scene.variables:
            self.track.variables.restore(led := led.copy(), self.first)
        end = np.where(np.isnan(end), led[:, -1], end)
        vector[:, self.layout.state] = end.reshape(len(vector), -1)
        step = Step(vector, values, np.zeros((len(vector), 0)), *motion)
        if isinstance(motion, Traced):
            return step, np.isfinite(motion.touched)
        return step, np.ones(motion.hits.shape, bool)

    def jumps(self, step: Step) -> Array:
        """`[draw, body, 4]`: the lengths, at the rim, by which the equations miss the track."""
        track = self.track
        jump = difference(self.scene, step.states[:, -1], track.mean[self.last])
        lengths = at_the_rim(self.scene, jump, track.radii)
        if self.scene.rigid and track.rests(self.first, self.last) and track.gravity.any():
            lengths = np.maximum(lengths - self._rocking(jump, lengths), 0.0)
        lengths = np.where(track.counts[self.stretch] > 0, lengths, 0.0)
        return np.nan_to_num(lengths, nan=_FLOWN_OFF * track.radii.max())

    def log_marginal(self, step: Step, sds: Array) -> Array:
        """Up to a constant. One heavy tail serves for all of a body's jump."""
        scales, counts = self.scales.named(sds), self.track.counts[self.stretch]
        variances = self.track.variances(self.stretch, scales["drift"], scales["model_error"])
        total = np.maximum(counts.sum(axis=-1, keepdims=True), 1)
        independent = np.minimum(counts.sum(axis=-1, keepdims=True) / 2, _INDEPENDENT)
        precisions = independent / (total * variances * (TAILS - 2))
        distances = np.einsum("...bi,...bi->...b", self.jumps(step) ** 2, precisions, optimize=True)
        log_volume = (np.log(variances) * counts * independent / total).sum(axis=(-2, -1))
        found = -(np.log1p(distances) @ (TAILS + independent[:, 0]) + log_volume) / 2
        return found + self._of_variables(step, scales) if self.scene.variables else found

    def _of_variables(self, step: Step, scales: Mapping[str, Array]) -> Array:
        tracks, names = self.track.variables, self.dynamics.drift_names[len(self.scene.tangible) :]
        drifts = np.stack([scales[name] for name in names], axis=-1)
        variances, measured = tracks.variances(self.first, self.last, drifts)
        distances = tracks.jumps(step.states, self.first) ** 2 / (variances * (TAILS - 2))
        distances = np.nan_to_num(distances, nan=_FLOWN_OFF**2)
        return -((TAILS + 1) * np.log1p(distances) + np.log(variances)) @ measured / 2

    def _rocking(self, jump: Array, lengths: Array) -> Array:
        """How much of `lengths` a pile that stands may show in the engine.

        MuJoCo carries a box on four of the up to eight corners of its overlap with another, and
        changes them as it tips. So a pile near its limit rocks, which says nothing of its masses.
        Heights count beyond what that explains, since they tell the sizes.
        """
        gravity, allowed = self.track.gravity, np.empty(lengths.shape)
        speed = _ROCKING * np.linalg.norm(gravity) * self._span
        allowed[..., RATES] = speed
        allowed[..., POSE] = np.minimum(speed * self._span / 2, STILL * self.track.radii)[:, None]
        level = np.cross(jump[..., self.scene.position], gravity / np.linalg.norm(gravity))
        rocked = np.linalg.norm(level, axis=-1) + np.nan_to_num(lengths[..., TURN])
        allowed[..., PLACE] = np.minimum(allowed[..., PLACE], rocked)
        return allowed


@dataclass(frozen=True, eq=False)
class ShootingModel(StateSpaceModel):
    """A `TrackedStart` and then a `Shot` for each stretch, for each run's track in turn."""

    tracks: tuple[Track, ...] = field(kw_only=True)

    @classmethod
    def of(cls, runs: Sequence[Run], scales: Scales, pooled: Array) -> "ShootingModel":
        tracks = tuple(Track(run, scales) for run in runs)
        cut = tuple(track.run for track in tracks)
        dynamics = SolidDynamics if runs[0].scene.rigid else Dynamics
        return cls(cut, tuple(map(dynamics, cut)), scales, pooled, Budget(cut), tracks=tracks)

    @cached_property
    def episodes(self) -> list[tuple[TrackedStart, list[Shot]]]:  # type: ignore[override]
        found, layout, scales = [], self.layout, self.scales
        for index, (track, dynamics) in enumerate(zip(self.tracks, self.dynamics, strict=True)):
            run, owns = track.run, self.owned(index)
            start = TrackedStart(
                dynamics, run, layout, _unmeasured(run, scales), owns, track=track, scales=scales
            )
            stretches = range(len(run.knots) - 1)
            shots = [Shot(dynamics, run, layout, scales, each, track=track) for each in stretches]
            found.append((start, shots))
        return found


def model_of(runs: Sequence[Run], scales: Scales, pooled: Array) -> StateSpaceModel:
    """Multiple shooting is for solids, and for balls whose precise tracks show other contacts."""
    few = len(pooled) <= _MOST_UNKNOWNS and not scales.exact
    rough = runs[0].scene.rigid or (few and any(map(rebounds_late, runs)))
    return (ShootingModel if rough else StateSpaceModel).of(runs, scales, pooled)


def _unmeasured(run: Run, scales: Scales) -> Measurement:
    """That of no frames. The data enter through the track."""
    return Measurement(run, scales, 1, 0)
