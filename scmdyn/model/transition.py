"""The stage that moves a run through one stretch."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod, sqrt

import numpy as np

from scmdyn._arrays import Array
from scmdyn._compiling import cached
from scmdyn.engines.interface import Disturbance
from scmdyn.graph.scene import Scene
from scmdyn.graph.sinking import sunk
from scmdyn.model.coordinates import Coordinates
from scmdyn.model.dynamics import Dynamics, persistence
from scmdyn.model.initial_state import InitialState
from scmdyn.model.measurement import Measurement
from scmdyn.model.run import Run
from scmdyn.model.scales import Scales
from scmdyn.model.stage import Layout, Point, Residuals, Step

#: An event: its `time` on the data's clock, its `kind`, and the change of velocity that it makes,
#: in typical speeds.
EVENT = np.dtype([("time", "f8"), ("kind", "i8"), ("strength", "f8")])
# The log probabilities that a ball which left the run beside a sink was still in play then, since
# a tracker may lose it early, and that it was never sunk.
_LOST_EARLY, _NEVER_SUNK = -12.0, -25.0


@dataclass(frozen=True, eq=False)
class Transition:
    """Moves through a `stretch`, or only up to the frame `end`. The event `cut` does not happen.

    Its controls are the drift's innovations and the kicks, each over `[body, freedom]`, and then
    each body's delay. Bodies on which something outside the graph acts are masked, and further
    controls are the scores of the state in which it leaves them.
    """

    dynamics: Dynamics
    run: Run
    layout: Layout
    scales: Scales
    stretch: int
    correlation: float = 0.0
    drift_time: float = 0.0
    end: int | None = None
    cut: int | None = None

    @property
    def coordinates(self) -> Coordinates:
        return self.dynamics.coordinates

    @cached_property
    def first(self) -> int:
        return int(self.run.knots[self.stretch])

    @cached_property
    def last(self) -> int:
        return int(self.run.knots[self.stretch + 1]) if self.end is None else self.end

    @property
    def frames(self) -> int:
        return self.last - self.first

    def until(self, end: int) -> "Transition":
        """The same stage, cut short. It is made once, since that takes as long as many steps."""
        if end not in self._shortened:
            self._shortened[end] = replace(self, end=end)
        return self._shortened[end]

    @cached_property
    def _shortened(self) -> dict[int, "Transition"]:
        return {}

    @cached_property
    def outside(self) -> Array:
        """Whether each body is left to an outside cause, as one is that is put back."""
        return self.run.outside[self.stretch] | self.run.returning[self.stretch]

    @cached_property
    def released(self) -> InitialState | None:
        return self.dynamics.initial_state(self.last, self.outside) if self.outside.any() else None

    @cached_property
    def kinds(self) -> int:
        """How many of drift and kick it has controls for."""
        return 0 if self.scales.exact else 2 if len(self.layout.event_owners) else 1

    @cached_property
    def delayed(self) -> Array:
        """The bodies that have a delay: those that impacts can move one at a time."""
        units = self.run.scene.units
        return np.flatnonzero(
            (np.bincount(units)[units] == 1) & self.dynamics.free & (self.kinds == 2)
        )

    @cached_property
    def _delays(self) -> slice:
        first = self.kinds * prod(self.dynamics.shape[1:])
        return slice(first, first + len(self.delayed))

    @property
    def disturbed(self) -> int:
        """The number of controls that are process noise."""
        return self._delays.stop

    @cached_property
    def width(self) -> int:
        return self.disturbed + len(self.released or ())

    @cached_property
    def measurement(self) -> Measurement:
        return Measurement(self.run, self.scales, self.first + 1, self.last, self.correlation)

    @cached_property
    def residuals(self) -> Residuals:
        units, (_, bodies, freedoms) = self.run.scene.units, self.dynamics.shape
        drifts = [self.scales.group[name] for name in self.dynamics.drift_names]
        groups = np.repeat([drifts, [self.scales.kick] * bodies][: self.kinds], freedoms)
        sizes = np.ones(self.width)
        sizes[: bodies * freedoms if self.kinds else 0] = self.dynamics.drift_sizes.repeat(
            freedoms * bool(self.kinds)
        )
        owners = np.tile(units.repeat(freedoms), self.kinds)
        groups = np.append(groups, np.full(len(self.delayed), self.scales.kick))
        owners = np.append(owners, units[self.delayed])
        if self.released is not None:
            groups = np.append(groups, np.zeros(len(self.released)))
            owners = np.append(owners, units[self.released.bodies])
        own = Residuals(groups.astype(np.intp), owners, sizes)
        return own.joined(self.measurement.residuals)

    @property
    def log_norm(self) -> float:
        return self.measurement.log_norm

    @cached_property
    def scene(self) -> Scene:
        scene = self.run.scene
        if self.cut is not None:
            scene = scene.without(edges=[scene.contacts[self.cut].edge or 0])
        return self.dynamics.cast(scene, self.first, self.outside)

    @cached_property
    def time(self) -> Array:
        return self.run.time[self.first : self.last + 1]

    @cached_property
    def _engine_time(self) -> Array:
        return self.dynamics.engine_time(self.time)

    @cached_property
    def _span(self) -> float:
        return float(np.ptp(self.run.time[self.run.knots[self.stretch : self.stretch + 2]]))

    @cached_property
    def drift_unit(self) -> Array:
        return self.dynamics.drift_unit(self._span, self.drift_time)

    @cached_property
    def _kept(self) -> float:
        return persistence(self._span, self.drift_time) if self.stretch else 0.0

    def disturbance(self, vector: Array, control: Array) -> Array:
        """`[draw, 2, body, freedom]`: the drift and the kick."""
        return np.stack(self._drift_and_kick(vector, control), axis=1)

    def pushes(self, point: Point) -> Array:
        """`[body, axis]`: the change of velocity that one path's drift makes, where it acts."""
        (drift,), _ = self._drift_and_kick(point.vector[None], point.control[None])
        acts = self.run.modelled[self.first] & ~self.outside
        return (drift * self.drift_unit * self._span * acts[:, None])[:, self.run.scene.position]

    def _drift_and_kick(self, vector: Array, control: Array) -> tuple[Array, Array]:
        _, bodies, freedoms = self.dynamics.shape
        size = bodies * freedoms
        drift = control[:, :size] if self.kinds > 0 else np.zeros((len(control), size))
        kick = control[:, size : 2 * size] if self.kinds > 1 else np.zeros(drift.shape)
        if self._kept:
            drift = sqrt(1 - self._kept**2) * drift + self._kept * vector[:, self.layout.memory]
        kick = self._balanced(kick.reshape(-1, bodies, freedoms))
        return drift.reshape(-1, bodies, freedoms), kick

    def _balanced(self, kick: Array, power: int = 1) -> Array:
        """With the sum of two partners' kicks shrunk, as Newton's third law has it.

        A `power` of -1 undoes that.
        """
        run = self.run
        if run.partners is None or run.imbalance is None:
            return kick
        partners, linear = run.partners[self.stretch], run.scene.position
        paired, kick = partners >= 0, kick.copy()
        common = (kick[:, paired, linear] + kick[:, partners[paired], linear]) / 2
        kick[:, paired, linear] -= (1 - run.imbalance[self.stretch] ** power) * common
        return kick

    def delays(self, control: Array) -> Array:
        """`[draw, body]`."""
        delays = np.zeros((len(control), len(self.run.scene.bodies)))
        delays[:, self.delayed] = control[:, self._delays]
        return delays

    @cached_property
    def _delaying(self) -> tuple[Array, Array, Array, float, int]:
        """What `_delay` needs to know of the scene."""
        run, ends = self.run, self.dynamics.ends
        columns = np.full(len(run.scene.nodes), -1)
        columns[self.delayed] = np.arange(self._delays.start, self._delays.stop)
        sinking = np.isin(ends[:, 1], list(run.scene.sinks))
        return columns, ends, sinking, run.radius / run.speed, run.scene.axes

    def control(self, vector: Array, disturbance: Array, delays: Array, after: Array) -> Array:
        """The controls of one path with that process noise, which leaves in the state `after`."""
        drift, kick = disturbance[0].ravel(), self._balanced(disturbance[1:], -1).ravel()
        if self._kept:
            drift = (drift - self._kept * vector[self.layout.memory]) / np.sqrt(1 - self._kept**2)
        control = np.append(np.append(drift, kick)[: self._delays.start], delays[self.delayed])
        if self.released is None:
            return control
        values = self.coordinates.values(vector[None, self.layout.unknowns])
        return np.append(control, self.released.scores_of(values, after[None]))

    def step(self, vector: Array, values: Array, control: Array, record: bool = False) -> Step:
        layout, count = self.layout, len(vector)
        layout.budget.charge()
        drift, kick = self._drift_and_kick(vector, control)
        state = vector[:, layout.state].reshape(count, *self.run.seen.shape[1:])
        if not self.stretch:
            state = self.dynamics.initial_state().decoded(values, state)
        forcing = Disturbance(drift * self.drift_unit, kick)
        motion = self.dynamics.moved(self.scene, values, state, self._engine_time, forcing, record)
        if len(self.delayed):
            _delay(motion.states, motion.hits, control, *self._delaying)
        if self.released is not None:
            after = self.released.state(values, control[:, self.disturbed :])
            motion.states[:, -1, self.outside] = after[:, self.outside]
        vector = vector.copy()
        vector[:, layout.state] = motion.states[:, -1].reshape(count, -1)
        if self.drift_time:
            vector[:, layout.memory] = drift.reshape(count, -1)
        residuals = self.measurement.innovations(motion.states, self.width)
        residuals[:, : self.width] = control
        return Step(vector, values, residuals, *motion)

    def log_factor(self, step: Step) -> Array | float:
        """That a ball was sunk is data too, though it is no position."""
        run, factor = self.run, 0.0
        left = run.sunk[self.first : self.last + 1]
        if not left[-1].any():
            return factor
        in_play = ~sunk(self.scene, step.values, step.states[..., run.scene.position])
        factor = _LOST_EARLY * (in_play[:, 1:] & left[1:] & ~left[:-1]).sum(axis=(1, 2))
        if self.last == len(run.time) - 1:
            factor = factor + _NEVER_SUNK * (in_play[:, -1] & left[-1]).sum(axis=1)
        return factor

    def events(self, point: Point) -> Array:
        """An `EVENT` for each impact of one path."""
        values = self.coordinates.values(point.vector[None, self.layout.unknowns])
        impacts = self.step(point.vector[None], values, point.control[None], record=True).impacts
        assert impacts is not None
        masses = np.full(len(self.scene.nodes), np.inf)
        masses[: len(self.scene.bodies)] = values[0, self.scene.of_bodies("mass")]
        lighter = masses[self.dynamics.ends[impacts["contact"]]].min(axis=1)
        events = np.empty(len(impacts), EVENT)
        events["time"] = self.run.shown(impacts["time"] + self.dynamics.origin)
        events["kind"] = impacts["contact"]
        events["strength"] = impacts["impulse"] / (np.maximum(lighter, 1e-300) * self.run.speed)
        return events

    def guards(self, values: Array, states: Array) -> Array:
        """`Dynamics.guards`, along one path from `first` on."""
        time = self.run.time[self.first :][: len(states)]
        return self.dynamics.guards(self.scene, values, states, time)

    def guard(self, step: Step, frames: Array, event: int) -> Array:
        """`[draw, frame]`: one of `guards`, at some frames of a step."""
        geometry, values = self.dynamics.geometry(self.scene, event), step.values
        states = step.states[:, frames].reshape(-1, *step.states.shape[2:])
        pose = states[..., self.scene.position], states[..., self.scene.angle]
        time = np.tile(self.time[frames], len(values))
        gaps, _ = geometry.gaps(values.repeat(len(frames), axis=0), *pose, time)
        return gaps.reshape(len(values), -1) / geometry.reaches(values[-1:])

    def possible_events(self, end: int) -> Array:
        """Whether the data leave room for each event, between `first` and the frame `end`."""
        run = self.run
        guards = self.guards(run.typical_values, run.bridged[self.first : end + 1])
        between_frames = run.speed * run.frame_time / (2 * run.radius)
        return np.asarray((guards < 2 * self.guard_noise + between_frames).any(axis=0))

    @property
    def continuous(self) -> bool:
        """Whether an event can happen between two frames."""
        return self.scene.timing == "event"

    @property
    def guard_noise(self) -> float:
        """The sd of a guard that is read off the data."""
        return self.run.noise_guess("position") / self.run.radius


@cached(nogil=True)
def _delay(
    states: Array,
    hits: Array,
    control: Array,
    columns: Array,
    ends: Array,
    sinking: Array,
    unit: float,
    axes: int,
) -> None:
    """Move the bodies that were struck to where they would be had that happened later.

    Real contacts give way, and are not quite where the graph has them. A body's delay is in
    `columns[node]` of the controls, in the time that it takes to cover a radius at the typical
    speed. A ball that fell in at a `sinking` contact stays where it is.
    """
    struck, freedoms = np.zeros(len(columns), np.bool_), states.shape[-1] // 2
    sinks = np.flatnonzero(sinking)
    for draw in range(len(states)):
        for contact in range(len(ends)):
            if hits[draw, contact]:
                struck[ends[contact, 0]] = struck[ends[contact, 1]] = True
        for sink in sinks:
            struck[ends[sink, 0]] &= hits[draw, sink] == 0
        for body in range(states.shape[2]):
            if struck[body] and columns[body] >= 0:
                seconds = unit * control[draw, columns[body]]
                for axis in range(axes if seconds else 0):
                    first = states[draw, 0, body, freedoms + axis]
                    for frame in range(1, states.shape[1]):
                        jolt = states[draw, frame, body, freedoms + axis] - first
                        states[draw, frame, body, axis] -= seconds * jolt
            struck[body] = False
