"""Which balls lie in an absorbing fixture, and so are out of play."""

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.scene import Placement, Scene
from scmdyn.physics.algebra import norm
from scmdyn.physics.sink import is_sunk

_LOST_EARLY = 2.0  # radii before a rim at which a tracker may lose a ball


def sunk(scene: Scene, values: Array, position: Array) -> Array:
    """`[draw, time, body]`, for `values[draw, column]` and `position[draw, time, body, axis]`."""
    found = np.zeros(position.shape[:-1], bool)
    for contact in (c for c in scene.contacts if c.ends[1] in scene.sinks and scene.acts(c)):
        found[:, :, contact.ends[0]] |= sunk_in(scene, contact, values, position)
    return found


def sunk_in(scene: Scene, contact: Placement, values: Array, states: Array) -> Array:
    """`[draw, time]`: whether the ball of one contact lies in its sink."""
    roles = scene.fixture(contact.ends[1]).roles
    span = states[:, :, contact.ends[0], scene.position] - values[:, None, roles["place"]]
    radius = values[:, roles["radius"]]
    return is_sunk(norm(span) - radius, radius)


def left_by_sinking(scene: Scene, values: Array, time: Array, seen: Array, present: Array) -> Array:
    """`[time, body]`: the absence of each ball of a run that was last seen about to sink."""
    left, found = np.logical_or.accumulate(present) & ~present, np.zeros_like(present)
    for contact in (c for c in scene.contacts if c.ends[1] in scene.sinks):
        body, roles = contact.ends[0], scene.fixture(contact.ends[1]).roles
        frames = np.flatnonzero(np.isfinite(seen[:, body, scene.position]).all(axis=1))[-3:]
        if len(frames) and left[-1, body]:
            track, unseen = (
                seen[frames, body, scene.position],
                time[left[:, body]][0] - time[frames[-1]],
            )
            speed = np.linalg.norm(track[-1] - track[0]) / (np.ptp(time[frames]) or np.inf)
            near = values[roles["radius"][0]] + _LOST_EARLY * scene.radii(values)[body]
            if np.linalg.norm(track[-1] - values[roles["place"]]) < near + 2 * speed * unseen:
                found[:, body] = left[:, body]
    return found


def sinking_times(scene: Scene, impacts: Array | None, draws: int) -> Array:
    """`[draw, body]`: when an engine's `impacts` say that each was sunk, or infinity."""
    times = np.full((draws, len(scene.bodies)), np.inf)
    if scene.sinks and impacts is not None:
        ends = np.array([contact.ends for contact in scene.contacts], np.intp).reshape(-1, 2)
        own = impacts[np.isin(ends[impacts["contact"], 1], list(scene.sinks))]
        times[own["draw"], ends[own["contact"], 0]] = own["time"]
    return times


def vanished(scene: Scene, values: Array, states: Array) -> Array:
    """An engine's `states[draw, time, body, :]`, with NaN for the balls that are sunk."""
    if not scene.sinks:
        return states
    return np.where(sunk(scene, values, states[..., scene.position])[..., None], np.nan, states)
