"""Finds the balls that lie at rest on the ground as a run begins.

Friction stops a slow ball before it has gone any way that the data could show, so the likelihood is
flat around rest and has no slope to follow. Such a ball is given no velocity or spin to infer.
"""

import numpy as np

from scmdyn._arrays import Array
from scmdyn.model.run import Run

_AWAY, _CREEPING = 5.0, 4.0  # sd of noise: a position that has left, and a slope that is real
_LEAST = 3  # frames


def at_rest(run: Run) -> Array:
    """Whether each body is on the ground, and still when it is first seen."""
    still = np.zeros(len(run.scene.bodies), bool)
    for body in (ground.ends[0] for ground in run.scene.grounds):
        track = run.seen[:, body, run.scene.position]
        seen = np.asarray(np.isfinite(track).all(axis=1))
        # A ball that is first seen late may have been anywhere before.
        if seen.sum() >= _LEAST and seen[run.present[:, body]][:_LEAST].any():
            still[body] = _still(run.time[seen], track[seen] / run.noise_guess("position"))
    return still


def _still(time: Array, track: Array) -> bool:
    """`track[time, axis]` is in sd of noise."""
    away = np.linalg.norm(track - np.median(track[:_LEAST], axis=0), axis=1) > _AWAY
    left = np.flatnonzero(away[:-1] & away[1:])  # one stray point is no motion
    count = max(left[0] - 1, 0) if len(left) else len(time)
    own = np.flatnonzero(~away[:count])
    if len(own) < _LEAST:
        return False
    if len(left):
        # Left alone a ball slows, so one that goes on far faster than it began was struck.
        first, last = left[0], min(left[0] + 2 * _LEAST, len(time) - 1)
        speed = np.linalg.norm(track[last] - track[first]) / (time[last] - time[first])
        if speed * (time[first] - time[0]) < 3 * _AWAY:
            return False
        own = own[: max(len(own) - int(_AWAY / speed / np.median(np.diff(time))), _LEAST)]
    since = time[own] - time[own].mean()
    return bool(np.linalg.norm(since @ track[own]) < _CREEPING * np.linalg.norm(since))
