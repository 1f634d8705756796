"""A narrow prior for the velocity of a ball that lies all but still on the ground.

Friction soon stops a slow ball, so near rest the likelihood is flat and then steep. A broad prior
would leave the smoother no slope to follow there.
"""

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.prior import Prior
from scmdyn.graph.scene import Placement
from scmdyn.model.run import Run

_AWAY, _CREEPING = 5.0, 4.0  # sd of noise: a position that has left, and a slope that is real
_LEAST = 3  # frames
_PLAUSIBLE = 2.0  # prior sd of the ground's friction


def creeping_speeds(run: Run, frame: int) -> Array:
    """For each body, the speed that its track cannot tell from rest, from `frame` or its entry on.

    It is zero where friction would end such a motion before it showed, and infinite for a body
    that moves or is not on the ground.
    """
    speeds, noise = np.full(len(run.scene.bodies), np.inf), run.noise_guess("position")
    for ground in run.scene.grounds:
        body = ground.ends[0]
        track = run.seen[frame:, body, run.scene.position]
        seen = np.asarray(np.isfinite(track).all(axis=1))
        # A ball that is first seen late may have been anywhere before.
        if seen.sum() >= _LEAST and seen[run.present[frame:, body]][:_LEAST].any():
            speed = noise * _hidden_speed(run.time[frame:][seen], track[seen] / noise)
            speeds[body] = speed if speed**2 > 2 * _least_braking(run, ground) * noise else 0.0
    return speeds


def _least_braking(run: Run, ground: Placement) -> float:
    prior = Prior(run.scene)
    values = prior.values(np.full(len(prior), -_PLAUSIBLE))
    friction = values[ground.roles.get("rolling", ground.roles["sliding"])]
    return float((friction * values[ground.roles["pressing"]]).item())


def _hidden_speed(time: Array, track: Array) -> float:
    """`track[time, axis]` is in sd of noise."""
    away = np.linalg.norm(track - np.median(track[:_LEAST], axis=0), axis=1) > _AWAY
    left = np.flatnonzero(away[:-1] & away[1:])  # one stray point is no motion
    count = max(left[0] - 1, 0) if len(left) else len(time)
    own = np.flatnonzero(~away[:count])
    if len(own) < _LEAST:
        return np.inf
    if len(left):
        # Left alone a ball slows, so one that goes on far faster than it began was struck.
        first, last = left[0], min(left[0] + 2 * _LEAST, len(time) - 1)
        speed = np.linalg.norm(track[last] - track[first]) / (time[last] - time[first])
        if speed * (time[first] - time[0]) < 3 * _AWAY:
            return np.inf
        own = own[: max(len(own) - int(_AWAY / speed / np.median(np.diff(time))), _LEAST)]
    since = time[own] - time[0] - np.mean(time[own] - time[0])
    hidden = _CREEPING / np.linalg.norm(since)
    slope = np.linalg.norm(since @ (track[own] - track[0])) / (since @ since)
    return float(hidden) if slope < hidden else np.inf
