"""Where each body is expected in the next frame. Times count frames, and need not be whole."""

from dataclasses import dataclass, replace
from itertools import combinations
from math import hypot, log, log1p

import numpy as np

from scmdyn._arrays import Array

_JITTER = 0.5  # radii: the sd of a forecast for a body at rest
_SWERVE = 0.25  # and what each unit of its travel adds
_UNKNOWN_SPEED = 3.0  # radii a frame: the sd before a body has been seen twice
_GATE = 3.0  # sds of a forecast. A sighting beyond them is a surprise.
_CONFIRMING = 3  # sightings in a row, which a body needs that turns up far from its forecast
_TAILS = 3  # the degrees of freedom of a forecast's error
_BOUNCE_COST = 3.0  # minus the log of the chance of a bounce in a frame
_APART = 0.85  # of the sum of the radii. Nearer bodies are passing one before the other.


@dataclass(frozen=True)
class Motion:
    """A body's last place, and its velocity on the way there."""

    place: Array
    time: float
    velocity: Array | None = None
    top_speed: float = 0.0

    @classmethod
    def starting(cls, place: Array, velocity: Array | None) -> "Motion":
        return cls(place, 0.0, velocity, 0.0 if velocity is None else hypot(*velocity))

    def moved(self, place: Array, time: float) -> "Motion":
        velocity = (place - self.place) / (time - self.time)
        return Motion(place, time, velocity, max(self.top_speed, hypot(*velocity)))

    def expected(self, time: float, radius: float) -> "Expectation":
        if self.velocity is None:
            return Expectation(self.place, self.place, _UNKNOWN_SPEED * radius, 0.0, radius)
        step = self.velocity * (time - self.time)
        travel = hypot(*step)
        sd = _JITTER * radius + _SWERVE * travel
        return Expectation(self.place, self.place + step, sd, travel, radius)


@dataclass(frozen=True)
class Expectation:
    """A body goes straight on from `last` to `place`, or else bounces in any direction."""

    last: Array
    place: Array
    sd: float
    travel: float
    radius: float

    @property
    def gate(self) -> float:
        return _GATE * self.sd

    def admits(self, place: Array) -> bool:
        return hypot(*(place - self.place)) < self.gate

    def cost(self, place: Array) -> float:
        """Minus the log density of the likelier of the two, with lengths in radii."""
        straight = _student(hypot(*(place - self.place)) / self.radius, self.sd / self.radius)
        bounced = _student(hypot(*(place - self.last)) / self.radius, self.travel / self.radius + 1)
        return min(straight, bounced + _BOUNCE_COST)


def unconfirmed(path: Array, start: Motion, radius: float) -> Array:
    """Which of the places `path[frame, 2]` after `start` may be glimpses of another thing."""
    doubtful, motion = np.zeros(len(path), bool), start
    bounds = np.flatnonzero(np.diff(np.isfinite(path[:, 0]), prepend=False, append=False))
    for first, stop in bounds.reshape(-1, 2):
        is_glimpse = first > 0 and stop - first < _CONFIRMING
        if is_glimpse and not motion.expected(first + 1, radius).admits(path[first]):
            doubtful[first:stop] = True
            continue
        for frame in range(max(first, stop - 2), stop):
            motion = motion.moved(path[frame], frame + 1)
    return doubtful


def kept_apart(expected: dict[int, Expectation]) -> dict[int, Expectation]:
    """The same, but that bodies which would meet go on side by side.

    Fast bodies that look alike would otherwise be taken to pass through each other.
    """
    expected = dict(expected)
    for _ in range(len(expected)):  # a push may pass along a row of bodies
        pushed = False
        for first, second in combinations(expected, 2):
            push = _push(expected[first], expected[second])
            if push is None:
                continue
            pushed = True
            for body, own in ((first, -push), (second, push)):
                was = expected[body]
                expected[body] = replace(was, place=was.place + own, sd=hypot(was.sd, *own))
        if not pushed:
            break
    return expected


def _push(first: Expectation, second: Expectation) -> Array | None:
    """What an inelastic impact of equal masses adds to the second's step, if there is one."""
    gap, touching = second.last - first.last, first.radius + second.radius
    closing = second.place - first.place - gap
    distance, approach, speed_squared = hypot(*gap), gap @ closing, closing @ closing
    discriminant = approach**2 - speed_squared * (distance**2 - touching**2)
    if distance < _APART * touching or approach >= 0 or discriminant <= 0:
        return None
    when = max((-approach - np.sqrt(discriminant)) / speed_squared, 0)
    normal = (gap + when * closing) / hypot(*(gap + when * closing))
    depth = -(1 - when) * (closing @ normal)
    return normal * depth / 2 if depth > _JITTER * first.radius / 2 else None


def _student(distance: float, sd: float) -> float:
    return 2 * log(sd) + (_TAILS + 2) / 2 * log1p((distance / sd) ** 2 / _TAILS)
