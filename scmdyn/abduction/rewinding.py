"""First states that explain impacts in a run's first frames.

Such an impact leaves too few frames before it to show the velocity. So a state is taken from
later frames, and the equations are run backwards from there.
"""

import numpy as np

from scmdyn._arrays import Array
from scmdyn.model.dynamics import Course
from scmdyn.model.state_space import Start

_LEAST_BOUNCE = 0.3  # undoing a deader impact would give absurd speeds


def rewound(start: Start, frame: int, unknowns: Array, state: Array) -> Array:
    """Controls `[draw, :]` for `start` that lead to about `state[draw, body, :]` at `frame`."""
    values = start.coordinates.values(unknowns)
    state = backwards(start.course, frame, values, start.opening.settle(values, state))[:, 0]
    return np.hstack([np.nan_to_num(start.opening.scores_of(state)), unknowns[:, start.owns]])


def backwards(course: Course, frame: int, values: Array, state: Array) -> Array:
    """The states `[draw, time, body, :]` that lead up to `state` at `frame`, but for friction."""
    run, values = course.run, values.copy()
    scene = course.cast(run.scene, 0)
    for contact in scene.contacts:
        for column in contact.columns.get("restitution", ()):
            values[:, column] = 1 / np.maximum(values[:, column], _LEAST_BOUNCE)
        values[:, contact.columns.get("friction", [])] = 0.0
    flip = np.repeat([1.0, -1.0], scene.freedoms)
    motion = course.advance(scene, values, state * flip, -run.time[frame::-1], None)
    return motion.states[:, ::-1] * flip
