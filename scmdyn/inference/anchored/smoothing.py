"""The states behind a run's measurements, from parabolas that stop short of impacts."""

from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.rotations import turned, unwound
from scmdyn.inference.run import Run

_WINDOWS = (5, 8, 13, 21, 34)  # frames
_CAUTION = 1.5  # a parabola that passes the test may still be off by about its own error
_VAGUE = 0.3  # of a radius, or radians: a pose that is less sure than this is not known


class Smoothed(NamedTuple):
    """`mean[time, body, :]` and its `sd`. Both are NaN where the data do not tell."""

    mean: Array
    sd: Array


class _Fit(NamedTuple):
    """A value and its rate as `[frame, 2, component]`, and their sds as `[frame, 2]`."""

    estimate: Array
    sd: Array


def smoothed(run: Run, noise: dict[str, float]) -> Smoothed:
    """`noise` is the sd of each measured variable. An absent body waits where it is next seen."""
    scene, radii = run.scene, run.scene.radii(run.typical_values)
    mean, sd = np.full((2, *run.seen.shape), np.nan)
    turning = "orientation" if scene.rigid else "angle"
    for body in range(len(scene.bodies)):
        frames = np.flatnonzero(run.present[:, body])
        if not len(frames):
            mean[:, body], sd[:, body] = 0.0, 0.0
            continue
        time, seen = run.time[frames], run.seen[frames, body]
        own, error = np.full((2, *seen.shape), np.nan)
        for pose, rate in (("position", "velocity"), (turning, "angular_velocity")):
            place, pace = getattr(scene, pose), getattr(scene, rate)
            track = _continuous(pose, seen[:, place])
            if pose in run.fields and (fit := _fitted(time, track, noise[pose])):
                vague = fit.sd[:, 0] > _VAGUE * (radii[body] if pose == "position" else 1.0)
                vague &= np.isnan(track).any(axis=1) & (time > time[0])
                fit.estimate[vague], fit.sd[vague] = np.nan, np.nan
                own[:, place], own[:, pace] = np.moveaxis(fit.estimate, 1, 0)
                error[:, place], error[:, pace] = fit.sd.T[..., None]
                if pose == "orientation":
                    near = _nearest(time, track)
                    own[:, place] = turned(seen[near, place], own[:, place] - track[near])
            if rate in run.fields and (fit := _fitted(time, seen[:, pace], noise[rate])):
                better = np.isfinite(seen[:, pace]).all(axis=1)
                better &= ~(error[:, pace.start] < fit.sd[:, 0])
                own[better, pace], error[better, pace] = fit.estimate[better, 0], fit.sd[better, :1]
        if not scene.spinning[body]:
            for entries in (scene.angle, scene.angular_velocity):
                own[:, entries], error[:, entries] = 0.0, 0.0
        held = np.clip(np.arange(len(run.time)) - frames[0], 0, len(frames) - 1)
        mean[:, body], sd[:, body] = own[held], error[held]
    return Smoothed(mean, sd)


def _continuous(name: str, track: Array) -> Array:
    if name == "orientation":
        return unwound(track)
    track = track.copy()
    if name == "angle":
        known = np.isfinite(track).all(axis=1)
        track[known] = np.unwrap(track[known], axis=0)
    return track


def _nearest(time: Array, track: Array) -> Array:
    """For each frame, the nearest that was measured."""
    known = np.flatnonzero(np.isfinite(track).all(axis=1))
    return known[np.searchsorted((time[known[1:]] + time[known[:-1]]) / 2, time)]


def _fitted(time: Array, track: Array, noise: float) -> _Fit | None:
    """At each frame, of the windows that fit within the noise, the one with the surest rate."""
    known = np.flatnonzero(np.isfinite(track).all(axis=1))
    if not len(known):
        return None
    near, least = np.searchsorted(known, _nearest(time, track)), min(len(known), 3)

    def parabolas(size: int, before: int) -> tuple[_Fit, Array]:
        window = known[np.clip(near - before, 0, len(known) - size)[:, None] + np.arange(size)]
        lag = time[window] - time[:, None]
        unit = np.abs(lag).max(axis=1, keepdims=True) + (size == 1)
        design = (lag / unit)[..., None] ** np.arange(least)
        inverse = np.linalg.inv(design.mT @ design)
        terms = inverse @ (design.mT @ track[window])
        squares = np.square((design @ terms - track[window]) / noise).sum(axis=(1, 2))
        freedoms, units = (size - least) * track.shape[1], np.hstack([unit**0, unit])
        estimate, sd = np.zeros((len(time), 2, track.shape[1])), np.zeros((len(time), 2))
        estimate[:, :least] = terms[:, :2]
        sd[:, :least] = noise * np.sqrt(np.einsum("fii->fi", inverse))[:, :2]
        fits = squares < freedoms + 2.5 * np.sqrt(2 * freedoms)
        return _Fit(estimate / units[..., None], sd / units), fits

    # Where nothing longer fits, the shortest windows err by about as much as they disagree.
    short = [parabolas(least, before)[0] for before in (1, 0, 2)]
    estimate = short[0].estimate
    disagreement = np.std([fit.estimate for fit in short], axis=0).max(axis=-1)
    sd = np.hypot(short[0].sd, disagreement)
    for size in (size for size in _WINDOWS if size <= len(known)):
        for before in (0, size // 2, size - 1):
            fit, fits = parabolas(size, before)
            better = fits & (_CAUTION * fit.sd[:, 1] < sd[:, 1])
            estimate[better], sd[better] = fit.estimate[better], _CAUTION * fit.sd[better]
    return _Fit(estimate, sd)
