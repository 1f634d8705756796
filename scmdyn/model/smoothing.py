"""The states behind a run, from parabolas that stop short of impacts."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from scmdyn._arrays import Array
from scmdyn.graph.rotations import turned, unwound
from scmdyn.model.run import Run

_WINDOWS = (5, 8, 13, 21, 34)  # frames
_STRAIGHT = 13  # frames that are enough to tell a straight path
_HOLE = 2  # frames: a longer gap may hide an impact, so no window spans it
_CAUTION = 1.25  # a parabola that passes the test may still be off by about its own error
_TORN = 4.0  # sd by which two rates must differ to be of different motions
_TIE = 1e-4  # the share of an sd that a poor fit adds
_JUMP = 10.0  # sd by which a velocity must change between two frames to be an impact
_NEIGHBOUR = 1.25  # of the distance at which two bodies touch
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
    first = _smoothed(run, noise, np.zeros_like(run.present))
    if "velocity" in run.fields or not (struck := _struck(run, first)).any():
        return first
    return _smoothed(run, noise, struck)


def smoothed_series(time: Array, series: Array, noise: float) -> Smoothed:
    """That of one number, at the times at which it was measured."""
    fit = _fitted(time, series[:, None], noise)
    assert fit is not None
    return Smoothed(*np.where(np.isnan(series), np.nan, [fit.estimate[:, 0, 0], fit.sd[:, 0]]))


def _struck(run: Run, path: Smoothed) -> Array:
    """`[time, body]`: whether a neighbour's velocity has jumped since the frame before.

    A heavy body's own kink can be lost in the noise, and would bend every parabola across it.
    """
    scene, around = run.scene, {"size": (7, 1), "mode": "mirror"}
    change = np.diff(path.mean[..., scene.velocity], axis=0, prepend=np.nan)
    change = np.nan_to_num(np.linalg.norm(change, axis=-1))
    doubt = np.nan_to_num(path.sd[..., scene.velocity.start], nan=np.inf)
    jumps = change > 3 * median_filter(change, **around) + _JUMP * median_filter(doubt, **around)
    reach, struck = scene.halves(run.typical_values).max(axis=-1), np.zeros_like(jumps)
    for frame, body in np.argwhere(jumps & run.present):
        position = path.mean[frame - 1 : frame + 1, :, scene.position]
        apart = np.linalg.norm(position - position[:, [body]], axis=-1).min(axis=0)
        struck[frame] |= (apart < _NEIGHBOUR * (reach + reach[body])) & ~jumps[frame]
    return struck


def _smoothed(run: Run, noise: dict[str, float], struck: Array) -> Smoothed:
    scene, radii = run.scene, run.scene.radii(run.typical_values)
    mean, sd = np.full((2, *run.seen.shape), np.nan)
    mean[:, scene.variable_rows], sd[:, scene.variable_rows] = 0.0, 0.0
    for body in range(len(scene.tangible)):
        frames = np.flatnonzero(run.present[:, body])
        if not len(frames):
            mean[:, body], sd[:, body] = 0.0, 0.0
            continue
        time, seen = run.taken(run.time[frames]), run.seen[frames, body]
        visits = run.visits[frames, body]
        legs = struck[frames, body].cumsum() + visits
        own, error = np.full((2, *seen.shape), np.nan)
        for pose, rate in (("position", "velocity"), ("orientation", "angular_velocity")):
            place, pace = getattr(scene, pose), getattr(scene, rate)
            track = seen[:, place]
            track = unwound(track) if pose == "orientation" and scene.rigid else track
            relative = run.relative_noise[frames, body, place]
            if pose in run.fields and (fit := _fitted(time, track, noise[pose] * relative, legs)):
                vague = fit.sd[:, 0] > _VAGUE * (radii[body] if pose == "position" else 1.0)
                vague &= np.isnan(track).any(axis=1) & (time > time[0])
                fit.estimate[vague], fit.sd[vague] = np.nan, np.nan
                own[:, place], own[:, pace] = np.moveaxis(fit.estimate, 1, 0)
                error[:, place], error[:, pace] = fit.sd.T[..., None]
                if pose == "orientation":
                    near = _nearest(time, track)
                    own[:, place] = turned(seen[near, place], own[:, place] - track[near])
            if rate in run.fields and (fit := _fitted(time, seen[:, pace], noise[rate], visits)):
                better = np.isfinite(seen[:, pace]).all(axis=1)
                better &= ~(error[:, pace.start] < fit.sd[:, 0])
                own[better, pace], error[better, pace] = fit.estimate[better, 0], fit.sd[better, :1]
        if not scene.spinning[body]:
            for entries in (scene.angle, scene.angular_velocity):
                own[:, entries], error[:, entries] = 0.0, 0.0
        held = np.minimum(np.searchsorted(frames, np.arange(len(run.time))), len(frames) - 1)
        mean[:, body], sd[:, body] = own[held], error[held]
    return Smoothed(mean, sd)


def _nearest(time: Array, track: Array) -> Array:
    """For each frame, the nearest that was measured."""
    known = np.flatnonzero(np.isfinite(track).all(axis=1))
    return known[np.searchsorted((time[known[1:]] + time[known[:-1]]) / 2, time)]


def _fitted(
    time: Array, track: Array, noise: Array | float, legs: Array | None = None
) -> _Fit | None:
    """At each frame, of the windows that fit within the noise, the one with the surest rate.

    A window must lie within one of the `legs[frame]`.
    """
    known = np.flatnonzero(np.isfinite(track).all(axis=1))
    if not len(known):
        return None
    near, least = np.searchsorted(known, _nearest(time, track)), min(len(known), 3)
    noises = np.broadcast_to(noise, track.shape)
    scale = noises.min()
    weight = 1 / np.sqrt(np.square(noises / scale).mean(axis=1, keepdims=True))  # of each frame

    def parabolas(size: int, before: int) -> tuple[_Fit, Array]:
        window = known[np.clip(near - before, 0, len(known) - size)[:, None] + np.arange(size)]
        lag = time[window] - time[:, None]
        unit = np.abs(lag).max(axis=1, keepdims=True) + (size == 1)
        design = (lag / unit)[..., None] ** np.arange(least)
        weighted = design * weight[window]
        inverse = np.linalg.inv(weighted.mT @ weighted)
        terms = inverse @ (weighted.mT @ (track[window] * weight[window]))
        squares = np.square((design @ terms - track[window]) / noises[window]).sum(axis=(1, 2))
        freedoms, units = (size - least) * track.shape[1], np.hstack([unit**0, unit])
        if size >= _STRAIGHT:  # a curvature that could be none is taken to be none
            lever = inverse[..., 2:] / inverse[:, 2:, 2:]
            bend = np.square(terms[:, 2:] / scale).sum(axis=2, keepdims=True) / inverse[:, 2:, 2:]
            straight = bend < 2 + 2 * track.shape[1]
            terms = terms - straight * lever * terms[:, 2:]
            inverse = inverse - straight * lever * inverse[:, 2:]
        estimate, sd = np.zeros((len(time), 2, track.shape[1])), np.zeros((len(time), 2))
        estimate[:, :least] = terms[:, :2]
        sd[:, :least] = scale * np.sqrt(np.einsum("fii->fi", inverse)[:, :2])
        fits = squares < freedoms + 2.5 * np.sqrt(2 * freedoms)
        fits &= (lag[:, 0] <= 0) & (lag[:, -1] >= 0) | (np.arange(len(time)) < known[0])
        fits &= np.diff(window).max(axis=1, initial=1) <= _HOLE + 1
        if legs is not None:
            fits &= legs[window[:, 0]] == legs[window[:, -1]]
        # A window that ends at a frame is exactly as sure as the one that begins there. Beside an
        # impact they disagree, so the closer fit must break the tie, and not the rounding.
        sd *= 1 + _TIE * np.minimum(squares / max(freedoms, 1), 10.0)[:, None]
        return _Fit(estimate / units[..., None], sd / units), fits

    # Where nothing longer fits, the shortest windows err by about as much as they disagree.
    short = [parabolas(least, before)[0] for before in (1, 0, 2)]
    estimate = short[0].estimate
    disagreement = np.std([fit.estimate for fit in short], axis=0).max(axis=-1)
    if len(known) > least:  # at the first frame they are all one window, so the next one judges
        later = parabolas(least, -1)[0].estimate[0, 1]
        disagreement[0, 1] = np.abs(later - estimate[0, 1]).max()
    sd = np.hypot(short[0].sd, disagreement)
    # The equations must fill a gap that no window spans.
    sd[np.isnan(track).any(axis=1) & (time > time[0])] = np.inf
    sizes = [size for size in _WINDOWS if size <= len(known)]
    longer = [parabolas(size, before) for size in sizes for before in (0, size // 2, size - 1)]
    for fit, fits in longer:
        better = fits & (_CAUTION * fit.sd[:, 1] < sd[:, 1] * (1 - _TIE**2))
        estimate[better], sd[better] = fit.estimate[better], _CAUTION * fit.sd[better]
    # At an impact, the windows on either side both fit, and give different rates.
    for fit, fits in longer:
        apart = np.abs(fit.estimate[:, 1] - estimate[:, 1]).max(axis=1)
        torn = fits & (apart > _TORN * np.hypot(fit.sd[:, 1], sd[:, 1]))
        sd[torn, 1] = apart[torn]
    return _Fit(estimate, sd)
