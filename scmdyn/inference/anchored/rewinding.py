"""First states from the equations, for scenes of balls whose velocities were not measured.

A parabola cannot give the velocity before an impact in the first frames. So each body is taken from
the first frame at which its velocity is well known, and run backwards.
"""

import numpy as np

from scmdyn._arrays import Array
from scmdyn.inference.anchored.smoothing import Smoothed
from scmdyn.model.dynamics import Dynamics

_FRAMES = 12  # within which a well known velocity is sought
_NEARLY = 2.0  # times the least doubt in those frames
_MISS = 3.0  # sd by which the rewound positions may miss the smoothed ones, in the RMS


def rewind(
    dynamics: Dynamics,
    path: Smoothed,
    values: Array,
    kick: Array,
    paths: Array,
    rng: np.random.Generator,
) -> None:
    """Replace the start of `paths[draw, time, body, :]`, where the equations explain the data.

    Running backwards ignores friction and drag, so a start must also lead to where it came from.
    """
    run, scene = dynamics.run, dynamics.cast(dynamics.run.scene, 0)
    place, pace = scene.position, scene.velocity
    steady = np.logical_and.accumulate((run.present[:_FRAMES] == run.present[0]).all(axis=1))
    doubt = np.nan_to_num(path.sd[: steady.sum(), :, pace.start], nan=np.inf)[1:]
    if not len(doubt):
        return
    frames = 1 + (doubt <= _NEARLY * doubt.min(axis=0)).argmax(axis=0)
    frames[~run.present[0] | np.isinf(doubt).all(axis=0)] = 0
    origins = paths[:, : len(doubt) + 1].copy()
    for frame in np.unique(frames[frames > 0]).tolist():
        known = slice(frame + 1)
        end = dynamics.geometry(scene).settle(values, origins[:, frame])
        states = dynamics.backwards(frame, values, end)
        again = dynamics.advance(scene, values, states[:, 0], run.time[known], None).states[:, -1]
        misses = ((states - path.mean[known]) / path.sd[known])[..., place]
        good = np.square(np.nan_to_num(misses)).mean(axis=(1, 3)) < _MISS**2
        good &= np.abs(again - end)[..., pace].max(axis=-1) < doubt[frame - 1]
        # The impacts that were undone had errors of their own.
        jolt = np.linalg.norm((states - states[:, -1:])[..., pace], axis=-1, keepdims=True)
        errors = rng.standard_normal((len(values), 1, len(frames), scene.axes))
        states[..., pace] += kick[:, None, None, None] * jolt * errors
        chosen = (good & (frames == frame))[:, None, :, None]
        for entries in (place, pace):
            np.copyto(paths[:, known, :, entries], states[..., entries], where=chosen)
    paths[:, 0] = dynamics.geometry(scene).settle(values, paths[:, 0])
