"""Arithmetic on states whose angles may be orientations."""

import numpy as np

from scmdyn._arrays import Array
from scmdyn.dynamics.interface import Disturbance, Motion
from scmdyn.graph.rotations import turn_between, turned
from scmdyn.graph.scene import Scene
from scmdyn.inference.course import Course

#: With kicks of sd s, contacts act about s × this share of a radius from where they should.
OFF_CENTRE = 0.5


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
    course: Course,
    scene: Scene,
    values: Array,
    state: Array,
    time: Array,
    forcing: Disturbance | None = None,
    record: bool = False,
    off_centre: Array | None = None,
) -> tuple[Motion, Array | None]:
    """The plain equations, and when each contact first `touched` if the engine tells that."""
    trace = getattr(course.engine(scene), "trace", None)
    if trace is None:
        return Course.advance(course, scene, values, state, time, forcing, record=record), None
    motion, touched = trace(values, state, time, forcing, record=record, off_centre=off_centre)
    waiting = sorted(scene.removed)
    motion.states[:, :, waiting] = state[:, None, waiting]
    return motion, touched
