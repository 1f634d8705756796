"""The equations of one run, with the process noise in their units."""

from collections.abc import Hashable, Mapping
from functools import cached_property

import numpy as np

from scmdyn._arrays import Array
from scmdyn.engines.choice import engine_for
from scmdyn.engines.interface import Disturbance, Engine, Motion
from scmdyn.graph.geometry import Geometry
from scmdyn.graph.scene import Placement, Scene
from scmdyn.model.coordinates import Coordinates
from scmdyn.model.initial_state import InitialState
from scmdyn.model.run import Run
from scmdyn.physics.force import Forcing
from scmdyn.physics.rod import Rod

_LEAST_BOUNCE = 0.3  # undoing a deader impact would give absurd speeds


class Dynamics:
    """Moves the states of one run, and keeps the engines that its masks need.

    A stretch's `disturbance[draw, 2, body, freedom]` holds its drift and its kick, both as pure
    numbers. Drifts of sd s change a velocity by about s × the run's typical speed over the whole
    run. A kick of size s adds s × the impulse at each impact.

    A variable's drift is in its own units. Drifts of sd s make it walk at random, by s √t in the
    time t, whatever the run. So one run can tell that of another.
    """

    def __init__(self, run: Run, pooled: Array | None = None) -> None:
        self.run, self._pooled = run, pooled
        scene = run.scene
        self.shape = (2, len(scene.bodies), scene.freedoms)
        self._rates = np.repeat([run.speed, run.spin], [scene.axes, scene.spins])
        #: Engines are given times from here, as a large clock would round those of impacts.
        timed = scene.routes or scene.placed(Forcing) or scene.has_equations
        self.origin = 0.0 if timed else float(run.time[0])
        #: The name of the scale of each body's drift.
        self.drift_names = ["drift"] * len(scene.tangible) + [f"{k}_drift" for k in scene.variables]
        self._engines: dict[Hashable, Engine] = {}
        self._geometries: dict[Hashable, Geometry] = {}
        self._scenes: dict[Hashable, Scene] = {}
        self._initial: dict[Hashable, InitialState] = {}

    @cached_property
    def coordinates(self) -> Coordinates:
        return Coordinates(self.run.scene, self._pooled)

    @cached_property
    def ends(self) -> Array:
        """`[contact, 2]`, of which the first is a body."""
        return np.array([c.ends for c in self.run.scene.contacts], np.intp).reshape(-1, 2)

    @cached_property
    def drift_sizes(self) -> Array:
        """A large drift for each body."""
        of_variables = self.run.magnitudes.drift if self.run.scene.variables else np.zeros(0)
        return np.append(np.ones(len(self.run.scene.tangible)), of_variables)

    def process_sds(self, scales: Mapping[str, Array]) -> Array:
        """`[draw, 2, body, 1]`: the sd of a `disturbance`, from each scale's draws."""
        drifts = np.stack([scales[name] for name in self.drift_names], axis=-1)
        return np.stack(np.broadcast_arrays(drifts, scales["model_error"][:, None]), 1)[..., None]

    def of_draws(self, rows: Array) -> "Dynamics":
        """For a call that moves those draws alone."""
        return self

    def initial_state(self, frame: int = 0, bodies: Array | None = None) -> InitialState:
        key = frame, None if bodies is None else bodies.tobytes()
        if key not in self._initial:
            self._initial[key] = InitialState(self.run, frame, bodies)
        return self._initial[key]

    def cast(self, scene: Scene, frame: int, outside: Array | bool = False) -> Scene:
        """`scene` without the bodies that are absent at a frame, or are `outside` the equations."""
        absent = np.flatnonzero(~self.run.modelled[frame] | outside).tolist()
        key = scene.variant, *absent
        if key not in self._scenes:
            self._scenes[key] = scene.without(bodies=absent)
        return self._scenes[key]

    def engine(self, scene: Scene) -> Engine:
        mask = scene.variant
        if mask not in self._engines:
            self._engines[mask] = engine_for(scene)
        return self._engines[mask]

    def geometry(self, scene: Scene, contact: int | None = None) -> Geometry:
        """That of all contacts, or of one."""
        key = scene.variant, contact
        if key not in self._geometries:
            self._geometries[key] = Geometry(scene, None if contact is None else [contact])
        return self._geometries[key]

    def guards(self, scene: Scene, values: Array, states: Array, time: Array) -> Array:
        """`[frame, contact]`: how far each impact is from happening, along one path.

        A guard is a gap over the sum of the radii. It is infinite where no impact can happen.
        """
        geometry, rows = self.geometry(scene), np.broadcast_to(values, (len(states), len(values)))
        gaps, _ = geometry.gaps(rows, states[..., scene.position], states[..., scene.angle], time)
        guards = np.full((len(states), len(self.ends)), np.inf)
        guards[:, geometry.indices] = gaps / geometry.reaches(values[None])
        return np.nan_to_num(guards, nan=np.inf, posinf=np.inf)

    def drift_unit(self, span: float, drift_time: float) -> Array:
        """The acceleration, in each freedom, of a unit drift that is held for a `span`."""
        duration, steady = self.run.duration, span
        if drift_time:  # the integral of the drift's autocorrelation, averaged over the run
            steady += (
                2 * drift_time * (1 + drift_time / duration * np.expm1(-duration / drift_time))
            )
        unit, scene = self._rates / np.sqrt(duration * steady), self.run.scene
        if scene.variables:
            unit = np.tile(unit, (len(scene.bodies), 1))
            unit[scene.variable_rows] = np.eye(scene.freedoms)[0] / np.sqrt(span + 2 * drift_time)
        return unit

    def forcing(
        self, disturbance: Array, span: float, drift_time: float, fresh: Array | None = None
    ) -> Disturbance:
        """A stretch's disturbance in the engine's units, with `fresh` kicks for new contacts."""
        drift = disturbance[:, 0] * self.drift_unit(span, drift_time)
        return Disturbance(drift, disturbance[:, 1], fresh)

    def engine_time(self, time: Array) -> Array:
        return self.run.taken(time) - self.origin

    def moved(
        self,
        scene: Scene,
        values: Array,
        state: Array,
        engine_time: Array,
        forcing: Disturbance | None,
        record: bool = False,
    ) -> Motion:
        """A masked body keeps its state, so that a late one starts where it enters."""
        if forcing is not None and self._boxes_on_tables:
            forcing = forcing._replace(drift=self._with_friction(values, forcing.drift))
        motion = self.engine(scene).advance(values, state, engine_time, forcing, record=record)
        if scene.removed:
            waiting = sorted(scene.removed)
            motion.states[:, :, waiting] = state[:, None, waiting]
        return motion

    @cached_property
    def _boxes_on_tables(self) -> list[Placement]:
        scene = self.run.scene
        return [ground for ground in scene.grounds if scene.boxes[ground.ends[0]]]

    def _with_friction(self, values: Array, drift: Array) -> Array:
        """No box presses on a table quite evenly, and in a slow push friction dwarfs inertia. So
        its drift is measured against the speed that friction would take over the whole run.
        """
        run, drift = self.run, drift.copy()
        for ground in self._boxes_on_tables:
            body, roles = ground.ends[0], ground.roles
            taken = values[:, roles["sliding"]] * values[:, roles["pressing"]] * run.duration
            levers = np.where(np.arange(len(self._rates)) < run.scene.axes, 1.0, run.radius)
            drift[:, body] *= np.hypot(1.0, taken / (levers * self._rates))
        return drift

    @cached_property
    def free(self) -> Array:
        """Whether no rod holds each body, and nothing sticks to it."""
        sticky = [contact for contact in self.run.scene.contacts if "stick" in contact.columns]
        held = [end for tie in (*self.run.scene.placed(Rod), *sticky) for end in tie.ends]
        return ~np.isin(np.arange(len(self.run.scene.bodies)), held)

    def advance(
        self,
        scene: Scene,
        values: Array,
        state: Array,
        time: Array,
        forcing: Disturbance | None,
        *,
        record: bool = False,
    ) -> Motion:
        """`moved`, with all times on the data's clock."""
        motion = self.moved(scene, values, state, self.engine_time(time), forcing, record)
        motion.impacts["time"] = self.run.shown(motion.impacts["time"] + self.origin)
        return motion

    def backwards(self, frame: int, values: Array, state: Array) -> Array:
        """The states `[draw, time, body, :]` that lead up to `state` at `frame`, but for friction.

        An impact in a run's first frames leaves too few before it to show the velocity. Running
        back from later frames finds it.
        """
        run, values = self.run, values.copy()
        variables = np.arange(len(run.scene.bodies)) >= len(run.scene.tangible)  # they stand still
        scene, flip = self.cast(run.scene, 0, variables), np.repeat([1.0, -1.0], run.scene.freedoms)
        bounces, grips = self._contact_columns
        values[:, bounces] = 1 / np.maximum(values[:, bounces], _LEAST_BOUNCE)
        values[:, grips] = 0.0
        reversed_time = -self.engine_time(run.time[frame::-1])
        return self.moved(scene, values, state * flip, reversed_time, None).states[:, ::-1] * flip

    @cached_property
    def _contact_columns(self) -> tuple[list[int], ...]:
        contacts = self.run.scene.contacts
        return tuple(
            [column for contact in contacts for column in contact.columns.get(name, ())]
            for name in ("restitution", "friction")
        )


def persistence(span: float, drift_time: float) -> float:
    """The share of the drift that a stretch keeps from the one before.

    The drift is an Ornstein–Uhlenbeck process, as in a latent force model (Álvarez, Luengo and
    Lawrence 2009). With no correlation time it is white.
    """
    return float(np.exp(-span / drift_time)) if drift_time else 0.0
