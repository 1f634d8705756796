"""Follows several bodies from picture to picture, and keeps their identities.

Each frame's sightings are shared out by the assignment of least cost, in motion and in colour: the
global nearest neighbour rule, as in SORT (Bewley et al. 2016).
"""

from collections.abc import Sequence
from dataclasses import replace
from math import hypot

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment

from scmdyn._arrays import Array
from scmdyn.io.tracking.appearance import Appearance, Sighting
from scmdyn.io.tracking.detection import is_whole
from scmdyn.io.tracking.motion import Expectation, Motion, kept_apart
from scmdyn.io.tracking.pyramid import Pyramid
from scmdyn.io.tracking.search import Body, Frame, Search, look_alikes

_DOUBTFUL = 7.0  # the cost of a sighting from which a better one is sought farther off
_RETURN_COST = 3.0  # minus the log of the chance that a hidden body shows again in a frame
_MISS_COST = 16.0  # of not finding a body
_LOOK_ALIKE_MISS_COST = 15.0  # in a tie, the named body wins
_LEAVING_COST = 6.0  # of not finding one that is expected outside the picture
_SAME_PLACE, _SAME_SIZE = 0.5, 1.5  # in radii, and as a ratio: two sightings are of one thing
_REPEAT_CHANGE = 0.25  # of the change before it: what compression leaves in a repeated picture
_REPEAT_LEVELS = 24  # and the most that this can be, of 255
_LONGEST_HOLD = 4  # repeats of one picture


class Follower:
    """Starts from the bodies in one picture, and takes the others in turn, in either direction."""

    def __init__(self, picture: Pyramid, bodies: Sequence[tuple[Appearance, Motion]]) -> None:
        self._previous = Frame(picture, [motion.place for _, motion in bodies])
        self._bodies = [Body(look, motion, self._previous) for look, motion in bodies]
        self._named = len(bodies)
        self._time, self._change, self._held = 0.0, np.inf, 0

    def step(self, picture: Pyramid, elapsed: float) -> tuple[list[Sighting | None], bool]:
        """Each body's sighting, `elapsed` frames on, and whether the picture may be a repeat."""
        self._watch_look_alikes()
        repeated = self._is_repeat(picture)
        self._time += 0.0 if repeated else elapsed
        searches = [
            Search(body, expected, picture, self._previous)
            for body, expected in zip(self._bodies, self._expectations(), strict=True)
        ]
        options = [search.nearby(_is_crowded(search, searches)) for search in searches]
        chosen = _assigned(searches, options)
        if doubts := [i for i in range(self._named) if _is_in_doubt(searches[i], chosen[i])]:
            taken = _frame(picture, chosen)
            for body in doubts:
                options[body] += searches[body].farther(taken)
            chosen = _assigned(searches, options)
        self._previous = _frame(picture, chosen)
        self._bodies = [self._updated(*pair) for pair in zip(self._bodies, chosen, strict=True)]
        return chosen[: self._named], repeated

    def _watch_look_alikes(self) -> None:
        """Follows those that are near a named body, for as long as they are."""
        named, others = self._bodies[: self._named], self._bodies[self._named :]
        others = [other for other in others if not other.missed and _matters(other, named)]
        for body in (body for body in named if not body.missed):
            for seen in look_alikes(body, self._previous):
                self._previous.places.append(seen.centre)
                motion = Motion(seen.centre, self._time)
                others.append(Body(body.look.updated(seen), motion, self._previous, named=False))
        self._bodies = named + others

    def _is_repeat(self, picture: Pyramid) -> bool:
        smallest = min(body.look.radius for body in self._bodies)
        before, now = (each.level(smallest, 2)[0] for each in (self._previous.picture, picture))
        change = cv2.norm(before, now, cv2.NORM_INF)
        is_slight = change < min(_REPEAT_CHANGE * self._change, _REPEAT_LEVELS)
        self._held = self._held + 1 if is_slight and self._held < _LONGEST_HOLD else 0
        if not self._held or np.isinf(self._change):
            self._change = change
        return self._held > 0

    def _expectations(self) -> list[Expectation]:
        free = [body.motion.expected(self._time, body.look.radius) for body in self._bodies]
        seen = kept_apart({i: free[i] for i, body in enumerate(self._bodies) if not body.missed})
        return [seen.get(index, own) for index, own in enumerate(free)]

    def _updated(self, body: Body, seen: Sighting | None) -> Body:
        if seen is None:
            return replace(body, missed=body.missed + 1)
        if self._time > body.motion.time:
            motion = body.motion.moved(seen.centre, self._time)
        else:
            motion = replace(body.motion, place=seen.centre)
        look = body.look.updated(seen) if is_whole(seen) else body.look
        return Body(look, motion, self._previous, named=body.named)


def _frame(picture: Pyramid, chosen: list[Sighting | None]) -> Frame:
    return Frame(picture, [seen.centre for seen in chosen if seen is not None])


def _matters(other: Body, named: list[Body]) -> bool:
    return any(
        body.missed or hypot(*(other.motion.place - body.motion.place)) < 2 * body.neighbourhood
        for body in named
    )


def _is_in_doubt(search: Search, seen: Sighting | None) -> bool:
    return seen is None or _cost(search, seen) > _DOUBTFUL


def _is_crowded(search: Search, searches: list[Search]) -> bool:
    """Whether another body could be where this one is expected."""
    own = search.expected
    return any(
        hypot(*(other.expected.place - own.place)) < own.radius + 2 * other.expected.travel
        for other in searches
        if other is not search and not other.body.missed
    )


def _assigned(searches: list[Search], options: list[list[Sighting]]) -> list[Sighting | None]:
    """At most one of each body's options, so that no thing is given to two bodies."""
    things: list[Sighting] = []
    offers: dict[tuple[int, int], tuple[float, Sighting]] = {}
    for body, (search, own) in enumerate(zip(searches, options, strict=True)):
        for seen in own:
            thing = next((i for i, other in enumerate(things) if _same(seen, other)), len(things))
            if thing == len(things):
                things.append(seen)
            cost = _cost(search, seen)
            if cost < offers.get((body, thing), (np.inf,))[0]:
                offers[body, thing] = cost, seen
    gains = np.zeros((len(searches), len(things)))
    for (body, thing), (cost, _) in offers.items():
        search = searches[body]
        missing = miss_cost(search.picture, search.expected.place, search.body.named)
        gains[body, thing] = np.logaddexp(missing - cost, 0)
    chosen: list[Sighting | None] = [None] * len(searches)
    for body, thing in zip(*linear_sum_assignment(gains, maximize=True), strict=True):
        if (body, thing) in offers:
            chosen[body] = offers[body, thing][1]
    return chosen


def _same(first: Sighting, second: Sighting) -> bool:
    small, large = sorted((first.shape[0], second.shape[0]))
    is_near = hypot(*(first.centre - second.centre)) < _SAME_PLACE * small
    return bool(is_near and large < _SAME_SIZE * small)


def miss_cost(picture: Pyramid, expected: Array, named: bool = True) -> float:
    """Minus the log of the chance that a body which is `expected` there is not found."""
    if picture.margin(expected) < 0:
        return _LEAVING_COST
    return _MISS_COST if named else _LOOK_ALIKE_MISS_COST


def _cost(search: Search, seen: Sighting) -> float:
    returning = _RETURN_COST * (search.body.missed > 0)
    return search.expected.cost(seen.centre) + seen.oddness + returning
