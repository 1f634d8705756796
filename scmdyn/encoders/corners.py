"""Fits two straight lines that meet to the path around each closest approach."""

from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.encoders.approaches import Approaches
from scmdyn.encoders.tracks import Tracks

_WINDOW = 20  # frames on either side
_CLOSE = 5.5  # frames: a second fit this short shows whether something spoils the long one
_TIE = 1e-6  # of a frame, so that rounding does not decide which side a frame is on
# The height and slope of the line on each side, from (place, before, after, jump).
_SIDES = np.array([[[1, 0, 0, -0.5], [0, 1, 0, 0]], [[1, 0, 0, 0.5], [0, 0, 1, 0]]])
_WEAK_PRIOR = np.diag([0.01, 1, 1, 0.1])  # precisions, against that of a velocity


class Corner(NamedTuple):
    """`fit[row, (place, velocity before, velocity after), freedom]`."""

    fit: Array
    covariance: Array  # for a noise of one
    misfit: Array  # [side, row], the root mean square residual over the noise
    counts: Array  # [side, row]


class Corners(NamedTuple):
    time: Array
    room: Array  # [side, row], the time to the next corner
    long: Corner
    short: Corner
    velocity_variance: Array  # [side, row], for a noise of one


def corners(tracks: Tracks, found: Approaches, bend: Array | None) -> Corners:
    run, frame, body, axes = found.run, found.frame, found.body, tracks.scene.axes
    windows, start = _Windows(tracks, found, bend), tracks.clock[frame]

    # Lines that are free to miss each other show where in time they cross.
    rough = windows.fitted(np.zeros(len(run)), _room(tracks, found, start), terms=4)
    turn, jump = (rough.fit[:, 2] - rough.fit[:, 1])[:, :axes], rough.fit[:, 3, :axes]
    precision = 1 / (rough.covariance[:, 3, 3] * tracks.noise[run] ** 2)
    sums = np.stack([-(turn * jump).sum(axis=1), (turn * turn).sum(axis=1)]) * precision
    sums += sums[:, found.twin] * (found.twin != np.arange(len(run)))
    blind = tracks.blind[run, frame, body]
    limit = 4 + 2 * np.maximum(blind, blind[found.twin])
    shift = limit * np.tanh(sums[0] / (sums[1] + (2 / limit) ** 2) / limit)

    room = _room(tracks, found, start + shift)
    long, short = windows.fitted(shift, room), windows.fitted(shift, np.minimum(room, _CLOSE))
    # The instant came from the same frames, so each velocity is only as sure as a free line's.
    free = windows.fitted(shift, room, terms=4).covariance
    for corner in (long, short):
        corner.fit[:, 0] += windows.origin
        corner.fit[:, 1:, :axes] += (windows.pull * shift[:, None])[:, None]
    return Corners(start + shift, room, long, short, np.stack([free[:, 1, 1], free[:, 2, 2]]))


class _Windows:
    """Running sums over the frames around each approach, from which any part can be fitted."""

    def __init__(self, tracks: Tracks, found: Approaches, bend: Array | None) -> None:
        clock, self._axes = tracks.clock, tracks.scene.axes
        wanted = found.frame + np.arange(-_WINDOW, _WINDOW + 1)[:, None]
        frames = wanted.clip(0, len(clock) - 1)
        index = (found.run * len(clock) + frames) * len(tracks.scene.bodies) + found.body

        def window(*arrays: Array) -> Array:
            """`[freedom, frame, row]`."""
            return np.array([a[..., i].take(index) for a in arrays for i in range(a.shape[-1])])

        path, self._lag = window(tracks.position, tracks.rim), clock[frames] - clock[found.frame]
        self.origin = path[:, _WINDOW].T.copy()
        self.pull = np.zeros((len(found.run), self._axes))  # the acceleration of free flight
        path -= self.origin.T[:, None]
        if bend is not None:
            free, lag = window(bend), self._lag
            free = free - free[:, _WINDOW, None]
            back, ahead = (free[:, i] / lag[i] for i in (_WINDOW - 1, _WINDOW + 1))
            pull = 2 * (ahead - back) / (lag[_WINDOW + 1] - lag[_WINDOW - 1])
            path[: self._axes] -= free - (ahead - pull * lag[_WINDOW + 1] / 2)[:, None] * lag
            self.pull = pull.T
        weight = tracks.located.take(index) & (frames == wanted)
        path *= weight
        squares = (path[: self._axes] ** 2).sum(axis=0)
        terms = [weight, weight * self._lag, weight * self._lag**2, squares]
        terms += [*path, *(path * self._lag)]
        self._sums = np.zeros((len(frames) + 1, len(terms), len(found.run)))
        np.stack(terms, axis=1, out=self._sums[1:])
        for done in range(1, len(frames)):  # several times quicker than cumsum
            self._sums[done + 1] += self._sums[done]
        self._noise = tracks.noise[found.run]
        self._ridge = (self._noise / (3 * tracks.speed[found.run])) ** 2

    def fitted(self, shift: Array, room: Array, terms: int = 3) -> Corner:
        """The corner at `shift`, from frames within `room`. A fourth term lets the path jump."""
        bounds = np.stack([shift - room[0] + _TIE, shift + _TIE, shift + room[1] - _TIE])
        ends = (self._lag < np.sort(bounds, axis=0)[:, None]).sum(axis=1, dtype=np.int8)
        sums = np.diff(self._sums[ends, :, np.arange(len(shift))], axis=0)
        counts, first, second, squares = sums[..., :4].transpose(2, 0, 1)
        first, second = first - counts * shift, second - 2 * first * shift + counts * shift**2
        level, slant = np.split(sums[..., 4:], 2, axis=2)
        pulls = np.stack([level, slant - shift[:, None] * level], axis=1)
        grams = np.array([[counts, first], [first, second]])
        sides = _SIDES[..., :terms]
        gram = np.tensordot(grams, np.einsum("sak,sbl->abskl", sides, sides), ((0, 1, 2),) * 2)
        gram += self._ridge[:, None, None] * _WEAK_PRIOR[:terms, :terms]
        covariance = np.linalg.inv(gram)
        fit = covariance @ np.tensordot(sides, pulls, ((0, 1),) * 2).transpose(1, 0, 2)

        lines = np.tensordot(sides, fit[..., : self._axes], (2, 1))
        explained = np.einsum("absn,sbnf->sanf", grams, lines) - 2 * pulls[..., : self._axes]
        left = np.maximum(squares + np.einsum("sanf,sanf->sn", explained, lines), 0)
        misfit = np.sqrt(left / self._axes / (counts + 0.1)) / self._noise
        return Corner(fit, covariance, misfit, counts)


def _room(tracks: Tracks, found: Approaches, time: Array) -> Array:
    """The time back to, and on to, the next impact on the same body or on one rods join it to."""
    group = found.run * len(tracks.scene.bodies) + tracks.scene.linkages[found.body]
    key = group * 4 * (np.ceil(tracks.clock[-1]) + 4 * _WINDOW) + time
    others = np.concatenate([[-np.inf], np.sort(key[~found.resting]), [np.inf]])
    back = key - others[np.searchsorted(others, key, "left") - 1]
    ahead = others[np.searchsorted(others, key, "right")] - key
    return np.minimum(np.stack([back, ahead]), 2 * _WINDOW)
