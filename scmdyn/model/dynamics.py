"""How a run unfolds: from a start, stretch by stretch, each with its own disturbances."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.engines.choice import engine_for
from scmdyn.engines.interface import Disturbance, Engine, Motion
from scmdyn.graph.geometry import Geometry
from scmdyn.graph.scene import Scene
from scmdyn.model.run import Run


class Kicks(NamedTuple):
    """`fresh[draw, body, freedom]` kicks, for contacts where `seen[draw, contact]` is false."""

    fresh: Array
    seen: Array


class Course:
    """The equations of one run.

    A stretch's `disturbance[draw, 2, body, freedom]` holds its drift and its kick, both as pure
    numbers. Drifts of sd s change a velocity by about s × the run's typical speed over the whole
    run. A kick of size s adds s × the impulse at each impact.
    """

    def __init__(self, run: Run) -> None:
        self.run = run
        scene = run.scene
        self.shape = (2, len(scene.bodies), scene.freedoms)
        #: `[contact, 2]`, of which the first is a body.
        self.ends = np.array([contact.ends for contact in scene.contacts], np.intp).reshape(-1, 2)
        self._rates = np.repeat([run.speed, run.spin], [scene.axes, scene.spins])
        self._engines: dict[Hashable, Engine] = {}
        self._geometries: dict[Hashable, Geometry] = {}

    def cast(self, scene: Scene, frame: int) -> Scene:
        """`scene` without the bodies that are absent at a frame."""
        return scene.without(bodies=np.flatnonzero(~self.run.modelled[frame]).tolist())

    def engine(self, scene: Scene) -> Engine:
        mask = scene.variant
        if mask not in self._engines:
            self._engines[mask] = engine_for(scene)
        return self._engines[mask]

    def geometry(self, scene: Scene) -> Geometry:
        mask = scene.variant
        if mask not in self._geometries:
            self._geometries[mask] = Geometry(scene)
        return self._geometries[mask]

    def forcing(self, disturbance: Array, span: float, kicks: Kicks | None = None) -> Disturbance:
        """A stretch's disturbance in the engine's units."""
        drift = disturbance[:, 0] * (self._rates / np.sqrt(self.run.duration * span))
        return Disturbance(drift, disturbance[:, 1], *(kicks or ()))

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
        """Move through `time`. A masked body keeps its state, so a late one starts on entering."""
        motion = self.engine(scene).advance(values, state, time, forcing, record=record)
        if scene.removed:
            waiting = sorted(scene.removed)
            motion.states[:, :, waiting] = state[:, None, waiting]
        return motion
