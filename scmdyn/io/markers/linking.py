"""Gives each unlabelled marker one column, where a capture system moves them between columns."""

from itertools import permutations

import numpy as np
from scipy.optimize import linear_sum_assignment

from scmdyn._arrays import Array

_NEIGHBOURS = 3  # the nearest markers, which are likely to be on the same body
_DRIFT_WEIGHT = 0.2  # of a returning marker's distance from its forecast, beside its neighbours'
_LEAP = 0.5  # of the way to the nearest marker: a bend in a track that may be a change of marker
_RIGID = 0.08  # the most that a distance varies on one body, as its sd over its mean
_CLEARLY = 0.5  # of the misfit of the names as they stand, which other names must beat
_MOST_FRAMES = 200  # in which that way is measured


def may_be_mixed(markers: Array) -> bool:
    """Whether some column has a gap or a leap, after which it could hold another marker."""
    if markers.shape[1] < 2 or len(markers) < 3:
        return False
    if np.isnan(markers).any():
        return True
    some = markers[:: -(-len(markers) // _MOST_FRAMES)]
    nearest = np.median([np.sort(_distances(frame, frame), axis=1)[:, 1].min() for frame in some])
    return bool(np.linalg.norm(np.diff(markers, 2, axis=0), axis=-1).max() > _LEAP * nearest)


def linked(markers: Array, time: Array) -> tuple[Array, Array]:
    """The same points in as many columns as are ever seen at once, and each one's first column.

    Points go to the markers whose forecasts they fit best (the Hungarian method), from the first
    of the fullest frames to both ends.
    """
    seen = np.isfinite(markers[..., 0])
    first = int(seen.sum(axis=1).argmax())
    earlier = _followed(markers[first::-1], -time[first::-1])
    later = _followed(markers[first:], time[first:])
    return np.concatenate([earlier[:0:-1], later]), np.flatnonzero(seen[first])


class _Spacing:
    """The running mean and variance of the distance between each two markers (Welford 1962)."""

    def __init__(self, place: Array) -> None:
        self._mean = _distances(place, place)
        self._count, self._squares = np.ones_like(self._mean), np.zeros_like(self._mean)

    def update(self, place: Array, known: Array) -> None:
        both = np.outer(known, known)
        departure = np.where(both, _distances(place, place) - self._mean, 0)
        self._count += both
        self._mean += departure / self._count
        self._squares += departure**2 * (1 - 1 / self._count)

    def rigid(self) -> Array:
        """The distances that have been kept so far. The others are infinite."""
        kept = self._squares <= self._count * np.square(_RIGID * self._mean)
        return np.where(kept, self._mean, np.inf)


def _followed(markers: Array, time: Array) -> Array:
    seen = np.isfinite(markers[..., 0])
    place = markers[0, seen[0]]
    found = np.full((len(markers), *place.shape), np.nan)
    found[0], velocity, spacing = place, np.zeros_like(place), _Spacing(place)
    shown = np.ones(len(place), bool)
    returned = np.zeros(len(place), int)  # the frame from which its name is a guess, or 0
    for frame in range(1, len(markers)):
        points, step = markers[frame, seen[frame]], time[frame] - time[frame - 1]
        forecast = place + velocity * step
        costs, apart = _distances(forecast, points), spacing.rigid()
        for hidden in np.flatnonzero(~shown).tolist():
            costs[hidden] = _returning(hidden, costs[hidden], points, forecast, apart, shown)
        own, taken = linear_sum_assignment(np.sqrt(costs))  # the root spares the pairs that fit
        found[frame, own] = points[taken]
        was_shown, shown = shown, np.isfinite(found[frame, :, 0])
        steady = shown & was_shown
        velocity[steady] = (found[frame, steady] - place[steady]) / step
        place = np.where(shown[:, None], found[frame], forecast)
        if not shown.all() and steady.any():  # a hidden marker goes along with a near neighbour
            for hidden in np.flatnonzero(~shown).tolist():
                near = _neighbours(hidden, apart, steady)
                velocity[hidden] = velocity[near[0]] if len(near) else velocity[hidden]
        returned[shown & ~was_shown] = frame
        for marker in np.flatnonzero(returned).tolist():
            group = np.append(marker, _neighbours(marker, apart, np.ones_like(shown)))
            if returned[marker] and shown[group].all():
                guessed = group[returned[group] > 0]
                names = _best_names(guessed, group, place, apart)
                _rename(found[: frame + 1], guessed, names, returned[guessed])
                place[names], velocity[names] = place[guessed], velocity[guessed]
                returned[guessed] = 0
        spacing.update(place, shown & (returned == 0))
    return found


def _best_names(guessed: Array, group: Array, place: Array, apart: Array) -> Array:
    """The order of the `guessed` markers that gives their `group` the distances that it had."""

    def misfit(names: Array) -> float:
        renamed = place.copy()
        renamed[names] = place[guessed]
        misfits = _distances(renamed[group], renamed[group]) - apart[np.ix_(group, group)]
        return np.abs(misfits[np.isfinite(misfits)]).sum()

    best = min(map(np.array, permutations(guessed)), key=misfit)
    return best if misfit(best) < _CLEARLY * misfit(guessed) else guessed


def _rename(found: Array, old: Array, new: Array, since: Array) -> None:
    """Moves the points that the markers `old` have had `since` they returned to the `new` ones."""
    moved = [found[first:, marker].copy() for marker, first in zip(old, since, strict=True)]
    for marker, first in zip(old, since, strict=True):
        found[first:, marker] = np.nan
    for marker, first, points in zip(new, since, moved, strict=True):
        found[first:, marker] = points


def _returning(
    marker: int, drift: Array, points: Array, forecast: Array, apart: Array, shown: Array
) -> Array:
    """How ill each point fits a hidden marker, by the distances that it had from its neighbours."""
    near = _neighbours(marker, apart, shown)
    if not len(near):
        return drift
    misfit = np.abs(_distances(forecast[near], points) - apart[marker, near, None])
    return np.sort(misfit, axis=0)[:2].mean(axis=0) + _DRIFT_WEIGHT * drift


def _neighbours(marker: int, apart: Array, among: Array) -> Array:
    """Those `among` its nearest, leaving out any that is over twice as far as the nearest."""
    nearest = np.argsort(apart[marker])[1 : _NEIGHBOURS + 1]
    nearest = nearest[np.isfinite(apart[marker, nearest])]
    return nearest[among[nearest] & (apart[marker, nearest] <= 2 * apart[marker, nearest[:1]])]


def _distances(first: Array, second: Array) -> Array:
    return np.sqrt(np.square(first[:, None] - second).sum(axis=-1))
