"""Which of the outlines around a point is the body.

One picture cannot tell a puck with a mark on it from a ball on a plate. Their motion can: a mark
goes where its body goes, and a body moves over whatever lies behind it.
"""

from collections.abc import Iterable, Sequence
from math import hypot

from scmdyn.io.tracking.appearance import Sighting
from scmdyn.io.tracking.detection import has_changed, is_whole
from scmdyn.io.tracking.following import Follower
from scmdyn.io.tracking.motion import Motion
from scmdyn.io.tracking.pointing import Found
from scmdyn.io.tracking.pyramid import Pyramid

_FIRST_STEPS = 4  # pictures that are followed even where nothing moves
_LOST = 2  # pictures in a row in which an outline does not show
_CARRIED = 2.0  # of its radii: how far a body takes its marks along before it is believed
_SLID = 2.0  # of its radii: how far a thing slides over another before it is no mark on that
_STILL = 0.25  # of the smaller's travel. A ball that rolls has at least half of any mark's.


class _Trial:
    """One outline, followed as if it were the body."""

    def __init__(self, start: Pyramid, found: Found) -> None:
        self.found, self.last = found, found.seen
        self.missed, self.support = 0, 0.0
        self._follower = Follower(start, [(found.look, Motion(found.seen.centre, 0.0))])

    @property
    def radius(self) -> float:
        return self.found.look.radius

    @property
    def travel(self) -> float:
        return _distance(self.last, self.found.seen)

    def step(self, picture: Pyramid, must_be_whole: bool) -> None:
        (seen,), _ = self._follower.step(picture, 1.0)
        if seen is None or (must_be_whole and not is_whole(seen)):
            self.missed += 1
        else:
            self.last, self.missed, self.support = seen, 0, self.support + seen.support

    def is_free_of(self, larger: "_Trial") -> bool:
        """Whether it has moved as no mark on the larger could."""
        if self.missed or 0 < larger.missed < _LOST:
            return False
        apart = _distance(self.last, larger.last)
        if apart > larger.radius and self.support > larger.support:
            return True
        slid = abs(apart - _distance(self.found.seen, larger.found.seen))
        return slid > _SLID * self.radius and larger.travel < _STILL * self.travel


class _Contest:
    """The outlines around one point that could still be the body, from the smallest up."""

    def __init__(self, start: Pyramid, outlines: Sequence[Found]) -> None:
        self.trials = [_Trial(start, found) for found in outlines]
        self._previous, self._steps = start, 0

    def step(self, picture: Pyramid) -> None:
        if self._steps >= _FIRST_STEPS and not any(
            has_changed(self._previous, picture, trial.found.look, trial.last.centre[None])[0]
            for trial in self.trials
        ):
            return
        self._previous, self._steps = picture, self._steps + 1
        *smaller, largest = self.trials
        for trial in self.trials:
            trial.step(picture, must_be_whole=trial is not largest)
        smaller = [trial for trial in smaller if trial.missed < _LOST]
        is_unsteady = self._steps == _FIRST_STEPS and largest.missed >= _LOST
        if any(
            trial.is_free_of(largest) or (is_unsteady and not trial.missed) for trial in smaller
        ):
            self.trials = smaller
        elif self._steps >= _FIRST_STEPS and largest.travel > _CARRIED * largest.radius:
            self.trials = [largest]
        else:
            self.trials = [*smaller, largest]


def narrowed(
    start: Pyramid, outlines: Sequence[Sequence[Found]], pictures: Iterable[Pyramid]
) -> list[list[Found]]:
    """Of each point's `outlines` in `start`, those that the `pictures` next to it leave possible.

    It reads no more of them than it needs.
    """
    contests, remaining = [_Contest(start, own) for own in outlines], iter(pictures)
    while unsettled := [contest for contest in contests if len(contest.trials) > 1]:
        if (picture := next(remaining, None)) is None:
            break
        for contest in unsettled:
            contest.step(picture)
    return [[trial.found for trial in contest.trials] for contest in contests]


def _distance(first: Sighting, second: Sighting) -> float:
    return hypot(*(first.centre - second.centre))
