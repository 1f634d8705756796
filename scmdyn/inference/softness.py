"""Finds impacts that last several frames, as those of springs and rubber do.

An instantaneous impact gives the right motion before and after one, but not during it. With
precise tracks those few frames would outweigh all the rest, so the likelihood skips them. So it
does those in which a joint still rings, after two bodies have stuck together.
"""

from collections.abc import Iterator

import numpy as np

from scmdyn._arrays import Array
from scmdyn.model.run import MAD, Run

_HALVES = 1.5 ** np.arange(1, 10)  # the half-durations that are tried, in frames
_WINDOW, _SKIPPED = 2.5, 1.4  # in half-durations, to each side
_BETTER = 0.3  # the most that a rounded corner may leave of a sharp one's squared error
_VISIBLE = 3.0  # sd of noise by which the two corners must differ
_MOST_RINGING = 1 / 3  # of what is left of the run


def soft_impacts(run: Run, events: Array) -> Array | None:
    """Whether each `[time, body]` lies within such an impact, or None if there is none."""
    scene, skipped = run.scene, np.zeros(run.present.shape, bool)
    ends_of = np.array([contact.ends for contact in scene.contacts])
    ends = ends_of[events["kind"]]
    for body in range(len(scene.bodies)) if scene.timing == "event" else ():
        own = events[(ends == body).any(axis=1)]
        for time, _, strength in own:
            apart = np.abs(own["time"] - time)
            room = apart[apart > 0].min(initial=np.inf)
            tried = _corners(run, time, body, strength * run.speed, room)
            error, half = min(tried, default=(1.0, 0.0))
            if error < _BETTER:
                skipped[1:, body] |= np.abs(run.time[1:] - time) < _SKIPPED * half
    for time, kind, _ in events:
        if "stick" in scene.contacts[kind].columns and ends_of[kind].max() < len(scene.bodies):
            skipped[:, ends_of[kind]] |= _ringing(run, time, *ends_of[kind])[:, None]
    return skipped if skipped.any() else None


def _ringing(run: Run, time: float, first: int, second: int) -> Array:
    """The frames from `time` on, until the distance between two bodies has settled."""
    position = run.seen[..., run.scene.position]
    distance = np.linalg.norm(position[:, first] - position[:, second], axis=-1)
    frames = np.flatnonzero((run.time > time) & np.isfinite(distance))
    if not len(frames):
        return run.time < -np.inf
    off = np.abs(distance[frames] - np.median(distance[frames]))
    usual = max(np.median(off) / MAD, np.sqrt(2) * run.noise_guess("position"))
    early = slice(int(_MOST_RINGING * len(frames)))
    ringing = frames[early][off[early] > _VISIBLE * usual]
    return (time < run.time) & (run.time <= run.time[ringing].max(initial=time))


def _corners(
    run: Run, time: float, body: int, jolt: float, room: float
) -> Iterator[tuple[float, float]]:
    """For each half-duration, the squared error of a rounded corner over that of a sharp one."""
    noise = run.noise_guess("position")
    for half in _HALVES * run.frame_time:
        window = _WINDOW * half + 4 * run.frame_time
        if jolt * half / 4 < _VISIBLE * noise or window > room:
            continue
        since, track = (run.time - time) / half, run.seen[:, body, run.scene.position]
        near = (np.abs(since) <= window / half) & np.isfinite(track).all(axis=1)
        since, track = since[near], track[near]
        if min(np.sum(since < -1), np.sum(since > 1)) < 4:
            continue
        within = np.clip(since, -1, 1)
        sharp = _squared_error(since, track, np.abs(since), np.sign(since))
        rounded = _squared_error(
            since, track, np.abs(since) + (1 - np.abs(within)) ** 2 / 2, within
        )
        if sharp > _VISIBLE**2 * noise**2 * len(since):
            yield rounded / sharp, half


def _squared_error(since: Array, track: Array, corner: Array, slope: Array) -> float:
    """Of a parabola with a corner. The corner's `slope` lets its time move a little."""
    basis = np.column_stack([np.vander(since, 3), corner, slope])
    return float(np.square(track - basis @ np.linalg.lstsq(basis, track)[0]).sum())
