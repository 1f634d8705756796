"""Arithmetic on states whose angles may be orientations."""

import numpy as np

from scmdyn._arrays import Array
from scmdyn.engines.interface import Disturbance, Motion
from scmdyn.graph.rotations import turn_between, turned
from scmdyn.graph.scene import Scene
from scmdyn.model.dynamics import Dynamics

#: With kicks of sd s, contacts act about s × this share of a radius from where they should.
OFF_CENTRE = 0.5
_RUNAWAY = 2.0  # the most that kicks may multiply the kinetic energy by, within one stretch
_RATTLE = 100  # the same for the number of impacts, as a runaway may burn out between two frames


def difference(scene: Scene, state: Array, origin: Array) -> Array:
    change = state - origin
    if scene.rigid:
        at = scene.orientation
        change[..., at] = turn_between(origin[..., at], state[..., at])
    return change


def moved(scene: Scene, state: Array, change: Array) -> Array:
    result = state + change
    if scene.rigid:
        at = scene.orientation
        result[..., at] = turned(state[..., at], change[..., at])
    return result


def at_the_rim(scene: Scene, entries: Array, radii: Array) -> Array:
    """`[..., body, 4]`: the lengths of position, angle, velocity and spin, each times its lever."""
    fields = (scene.position, scene.angle, scene.velocity, scene.angular_velocity)
    lengths = [np.sqrt(np.einsum("...a,...a->...", *[entries[..., at]] * 2)) for at in fields]
    return np.stack(lengths, axis=-1) * radii[..., None] ** np.array([0, 1, 0, 1])


def drifted(speed: Array, span: Array | float, radii: Array) -> Array:
    """The change of velocity by a unit drift: the speed itself, over a radius or more of travel."""
    return speed * np.sqrt(np.minimum(speed * span / radii, 1.0))


def traced(
    dynamics: Dynamics,
    scene: Scene,
    values: Array,
    state: Array,
    time: Array,
    forcing: Disturbance | None = None,
    record: bool = False,
    off_centre: Array | None = None,
) -> tuple[Motion, Array | None]:
    """The plain equations, and when each contact first `touched` if the engine tells that."""
    trace = getattr(dynamics.engine(scene), "trace", None)
    if trace is None:
        return Dynamics.advance(dynamics, scene, values, state, time, forcing, record=record), None
    own_time = dynamics.engine_time(time)
    motion, touched = trace(values, state, own_time, forcing, record=record, off_centre=off_centre)
    motion.impacts["time"] = dynamics.run.shown(motion.impacts["time"] + dynamics.origin)
    touched = touched + dynamics.origin
    waiting = sorted(scene.removed)
    motion.states[:, :, waiting] = state[:, None, waiting]
    return motion, touched


def bridled(
    dynamics: Dynamics,
    scene: Scene,
    values: Array,
    state: Array,
    time: Array,
    forcing: Disturbance,
    record: bool,
) -> Motion:
    """The motion of balls under `forcing`. A draw whose kicks run away goes without them.

    A kick is the same all through a stretch. One that livens a rebound brings the next impact
    sooner, so the speeds can grow without bound in a finite time.
    """
    struck = [end for contact in scene.contacts if scene.acts(contact) for end in contact.ends]
    mass = values[:, scene.of_bodies("mass")] * np.isin(np.arange(len(scene.bodies)), struck)

    def peak(states: Array, rows: Array | slice = slice(None)) -> Array:
        """Twice the most kinetic energy in `states[draw, time, body, :]`."""
        velocity = states[..., scene.velocity]
        return np.einsum("db,dtba,dtba->dt", mass[rows], velocity, velocity).max(axis=1)

    motion = traced(dynamics, scene, values, state, time, forcing, record)[0]
    most = peak(motion.states)
    hits = motion.hits.sum(axis=1)
    rows = np.flatnonzero(~(most <= _RUNAWAY * peak(state[:, None])) | (hits > _RATTLE))
    if not len(rows):
        return motion
    unkicked = Disturbance(forcing.drift[rows], np.zeros_like(forcing.kick[rows]))
    calm = traced(dynamics, scene, values[rows], state[rows], time, unkicked, record)[0]
    wild = ~(most[rows] <= _RUNAWAY * peak(calm.states, rows))  # gravity and springs add some too
    wild |= hits[rows] > _RATTLE * (1 + calm.hits.sum(axis=1))
    motion.states[rows[wild]], motion.hits[rows[wild]] = calm.states[wild], calm.hits[wild]
    own = calm.impacts[wild[calm.impacts["draw"]]]
    own["draw"] = rows[own["draw"]]
    others = motion.impacts[~np.isin(motion.impacts["draw"], rows[wild])]
    return motion._replace(impacts=np.sort(np.append(others, own), order=["draw", "time"]))
