"""The sightings in a new picture that could be a body, and not something that looks like it."""

from dataclasses import dataclass
from math import hypot

import numpy as np

from scmdyn._arrays import Array
from scmdyn.io.tracking.appearance import Appearance, Sighting
from scmdyn.io.tracking.detection import blobs, has_changed, is_clear, sighting_near
from scmdyn.io.tracking.motion import Expectation, Motion
from scmdyn.io.tracking.pyramid import Pyramid

_BLINK = 2  # frames. After a longer absence, any sighting must be clear.
_LEAP = 25.0  # radii: the farthest that a body at rest is knocked in a frame
_MOST_TRIED = 4  # blobs in one search
_NEIGHBOURHOOD, _FORESIGHT = 6.0, 3.0  # radii, and frames of travel
_ALIKE = 0.55  # the strength of a blob that is tried as a look-alike
_WEAKEST_FAR = 0.3  # the strength of a blob that is tried where the body is not expected


@dataclass(frozen=True)
class Frame:
    """A picture that has been dealt with, and the places of the bodies that were found in it."""

    picture: Pyramid
    places: list[Array]

    def is_taken(self, place: Array, radius: float) -> bool:
        return any(hypot(*(place - own)) < radius for own in self.places)


@dataclass(frozen=True)
class Body:
    look: Appearance
    motion: Motion
    last_seen: Frame
    missed: int = 0  # frames since then
    named: bool = True  # or else a look-alike, which is followed so as not to be taken for one

    @property
    def neighbourhood(self) -> float:
        """How near a look-alike must be to matter within a few frames."""
        speed = 0.0 if self.motion.velocity is None else hypot(*self.motion.velocity)
        return _NEIGHBOURHOOD * self.look.radius + _FORESIGHT * speed


def look_alikes(body: Body, frame: Frame) -> list[Sighting]:
    """Those around a body that was seen in `frame`, and that are not yet followed."""
    look, found = body.look, list[Sighting]()
    places, strengths = blobs(frame.picture, look, body.motion.place, body.neighbourhood)
    strong = (places[index] for index in np.argsort(-strengths) if strengths[index] > _ALIKE)
    free = [place for place in strong if not frame.is_taken(place, 1.5 * look.radius)]
    for place in free[:_MOST_TRIED]:
        seen = sighting_near(frame.picture, look, place)
        if seen and is_clear(seen) and not frame.is_taken(seen.centre, 1.5 * look.radius):
            found.append(seen)
            frame = Frame(frame.picture, [*frame.places, seen.centre])
    return found


@dataclass(frozen=True)
class Search:
    """For one body, in the `picture` after the `previous` frame."""

    body: Body
    expected: Expectation
    picture: Pyramid
    previous: Frame

    def nearby(self, crowded: bool) -> list[Sighting]:
        """Those about where it is expected. In a crowd, the first may be another's."""
        look, expected = self.body.look, self.expected
        found = self._tried([expected.place], [])
        if found and not crowded and is_clear(found[0]):
            return found
        if self.body.missed > _BLINK:  # it may have stopped where it was covered
            return self._tried([expected.last], found)
        reach = max(expected.gate, 2 * expected.travel + look.radius)
        places, strengths = blobs(self.picture, look, expected.place, reach)
        costs = [expected.cost(place) for place in places] - 2 * np.log(strengths)
        return self._tried(list(places[np.argsort(costs)[:_MOST_TRIED]]), found)

    def farther(self, taken: Frame) -> list[Sighting]:
        """Those wherever it could have got to, but for the places that others have `taken`."""
        body, look = self.body, self.body.look
        reach = (_LEAP * look.radius + 2 * body.motion.top_speed) * (body.missed + 1)
        places, strengths = blobs(self.picture, look, body.motion.place, reach)
        if not len(places):
            return []
        new = has_changed(body.last_seen.picture, self.picture, look, places)
        order = [index for index in np.argsort(-strengths) if new[index]]
        strong = (places[index] for index in order if strengths[index] > _WEAKEST_FAR)
        free = [place for place in strong if not taken.is_taken(place, look.radius)]
        found = self._tried(free[:_MOST_TRIED], [])
        return [seen for seen in found if not taken.is_taken(seen.centre, look.radius / 2)]

    def _tried(self, places: list[Array], known: list[Sighting]) -> list[Sighting]:
        found, radius = list(known), self.body.look.radius
        for place in places:
            if any(hypot(*(place - seen.centre)) < radius / 2 for seen in found):
                continue
            seen = sighting_near(self.picture, self.body.look, place)
            if seen is not None and self._is_credible(seen):
                found.append(seen)
        return found

    def _is_credible(self, seen: Sighting) -> bool:
        miss = hypot(*(seen.centre - self.expected.place))
        if self._stood_there(seen.centre):
            return False
        if self.expected.admits(seen.centre) and self.body.missed <= _BLINK:
            return True
        if not is_clear(seen):
            return False
        return self._could_have_returned(seen.centre) and not self._came_from_nearer(seen, miss)

    def _stood_there(self, place: Array) -> bool:
        """Whether the same thing was there while the body was elsewhere, and is not followed."""
        then, look = self.body.last_seen, self.body.look
        if then.is_taken(place, look.radius):
            return False
        if not has_changed(then.picture, self.picture, look, place[None])[0]:
            return True
        if hypot(*(place - self.expected.place)) < look.radius / 2:
            return False
        seen = sighting_near(then.picture, look, place)  # a camera that shakes changes all edges
        if seen is None or then.is_taken(seen.centre, look.radius):
            return False
        return hypot(*(seen.centre - place)) < look.radius

    def _could_have_returned(self, place: Array) -> bool:
        """A body that has gone out of the picture comes back at its border."""
        motion, radius = self.body.motion, self.body.look.radius
        if motion.velocity is None or self.body.missed <= _BLINK:
            return True
        has_left = self.picture.margin(motion.place + _BLINK * motion.velocity) < 0
        return not has_left or bool(self.picture.margin(place) < 3 * (radius + motion.top_speed))

    def _came_from_nearer(self, seen: Sighting, miss: float) -> bool:
        """Whether a look-alike that is not tracked has moved there: a forward-backward check."""
        look, before = self.body.look, self.previous
        reach = min(miss, 2 * (look.radius + self.body.motion.top_speed))
        places, strengths = blobs(before.picture, look, seen.centre, reach)
        for place in places[np.argsort(-strengths)[:_MOST_TRIED]]:
            other = sighting_near(before.picture, look, place)
            if other is None or before.is_taken(other.centre, look.radius):
                continue
            is_near = hypot(*(other.centre - seen.centre)) < 2 * look.radius
            has_gone = has_changed(before.picture, self.picture, look, other.centre[None])[0]
            if is_clear(other) and (is_near or has_gone):
                return True
        return False
