"""The states of solids, whose angles are orientations, and their equations with process noise."""

from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np

from scmdyn._arrays import Array
from scmdyn.engines.interface import Disturbance, Motion
from scmdyn.graph.rotations import turn_between, turned
from scmdyn.graph.scene import Scene
from scmdyn.model.coordinates import Coordinates
from scmdyn.model.dynamics import Dynamics
from scmdyn.model.run import Run
from scmdyn.physics.solids import Box

#: With kicks of sd s, contacts act about s × this share of a radius from where they should.
OFF_CENTRE = 0.5
#: The degrees of freedom of the Student t distribution of the errors of contacts.
TAILS = 3.0
# A box on another bears on some corners of their overlap, which simulators and real faces each pick
# in their own way. Its balance and its kicks are off by this many times more, as the bands of
# towers need.
_PILED_BALANCE, _PILED_KICK = 4.0, 8.0
_SURELY = 5.0  # sd of the noise, within which two things that stick are taken to be joined
#: The places of the four lengths that `at_the_rim` gives.
PLACE, TURN, POSE, RATES = 0, 1, slice(0, 2), slice(2, 4)


def difference(scene: Scene, state: Array, origin: Array) -> Array:
    change, at = state - origin, scene.orientation
    if scene.rigid:
        change[..., at] = turn_between(origin[..., at], state[..., at])
    return change


def shifted(scene: Scene, state: Array, change: Array) -> Array:
    """The inverse of `difference`."""
    result, at = state + change, scene.orientation
    if scene.rigid:
        result[..., at] = turned(state[..., at], change[..., at])
    return result


def at_the_rim(scene: Scene, entries: Array, radii: Array) -> Array:
    """`[..., body, 4]`: the lengths of position, angle, velocity and spin, each times its lever."""
    fields = (scene.position, scene.angle, scene.velocity, scene.angular_velocity)
    lengths = [np.sqrt(np.einsum("...a,...a->...", *[entries[..., at]] * 2)) for at in fields]
    return np.stack(lengths, axis=-1) * radii[..., None] ** np.array([0, 1, 0, 1])


def radii_of(run: Run) -> Array:
    """Each body's typical radius. A variable has none, and gets that of the run."""
    radii = run.scene.radii(run.typical_values)
    return np.where(np.arange(len(radii)) < len(run.scene.tangible), radii, run.radius)


class Traced(Motion):
    """A motion, with the time at which each `[draw, contact]` first `touched`, or infinity."""

    touched: Array


class SolidDynamics(Dynamics):
    """A drift of sd s changes a body's velocity by s × its own speed in a stretch.

    So what rests stays at rest, and the engine can put it to sleep.
    """

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.radii = radii_of(run)
        boxes = {body for body, (part, _) in enumerate(run.scene.shapes) if isinstance(part, Box)}
        piled = [end for c in run.scene.contacts if boxes >= set(c.ends) for end in c.ends]
        in_pile = np.isin(np.arange(len(self.radii)), piled)
        #: The factor on how far each body is off balance in a forecast.
        self.gains = np.where(in_pile, _PILED_BALANCE, 1.0)
        self._kick_gains = np.where(in_pile, _PILED_KICK, 1.0)[:, None]
        self._flaws: dict[str, Array] = {}

    @cached_property
    def coordinates(self) -> Coordinates:
        """Their sampler follows no slope, and needs each level at a fixed coordinate."""
        return Coordinates(self.run.scene, slabs=False)

    def flawed(self, **flaws: Array) -> Self:
        """With an `off_centre` or an `impact_friction` for each draw, as the engine takes them."""
        other = copy(self)
        other._flaws = self._flaws | flaws
        return other

    def of_draws(self, rows: Array) -> Self:
        return self.flawed(**{name: own[rows] for name, own in self._flaws.items()})

    def speeds(self, state: Array) -> Array:
        """`[..., body]`: that of the fastest point of the rim."""
        return at_the_rim(self.run.scene, state, self.radii)[..., RATES].sum(axis=-1)

    def drift_unit(self, span: float, drift_time: float) -> Array:
        unit, rows = np.full(self.shape[1:], 1 / span), self.run.scene.variable_rows
        if rows:
            unit[rows] = super().drift_unit(span, drift_time)[rows]
        return unit

    @cached_property
    def _doubt(self) -> tuple[float, float]:
        """How far the noise of a track can put a corner off, and its velocity."""
        run = self.run
        reach = np.linalg.norm(run.scene.halves(run.typical_values), axis=-1).max()
        gap = _SURELY * np.hypot(
            run.noise_guess("position"), reach * run.noise_guess("orientation")
        )
        return float(gap), float(2 * gap / run.frame_time)

    def forcing(
        self, disturbance: Array, span: float, drift_time: float, fresh: Array | None = None
    ) -> Disturbance:
        """Kicks have the scale of the Student t, and not its sd, which rare misses inflate.

        Ten tosses of a real cube bear that out. A new contact gets the same kick as any other.
        """
        drift, kick, *_ = super().forcing(disturbance, span, drift_time)
        return Disturbance(drift, kick * self._kick_gains * np.sqrt((TAILS - 2) / TAILS))

    def moved(
        self,
        scene: Scene,
        values: Array,
        state: Array,
        engine_time: Array,
        forcing: Disturbance | None,
        record: bool = False,
    ) -> Traced:
        if forcing is not None:
            speeds = np.nan_to_num(self.speeds(state))  # a sunk body has no state
            speeds[:, scene.variable_rows] = 1.0  # their drifts are in their own units
            drift = forcing.drift * speeds[..., None]
            drift[..., scene.angle] /= self.radii[:, None]
            forcing = forcing._replace(drift=drift)
        engine: Any = self.engine(scene)
        options = {"record": record, "doubt": self._doubt, **self._flaws}
        found, touched = engine.trace(values, state, engine_time, forcing, **options)
        motion, waiting = Traced(*found), sorted(scene.removed)
        motion.states[:, :, waiting] = state[:, None, waiting]
        motion.touched = self.run.shown(touched + self.origin)
        return motion
