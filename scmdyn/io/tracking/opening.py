"""Settles, from the first few pictures, what one alone leaves open: how fast a body is.

Each choice is tried out by following it, as in multiple hypothesis tracking (Reid 1979).
"""

from collections.abc import Sequence

import numpy as np

from scmdyn._arrays import Array
from scmdyn.io.tracking.appearance import Appearance, Sighting
from scmdyn.io.tracking.following import Follower
from scmdyn.io.tracking.motion import Motion
from scmdyn.io.tracking.pointing import Found
from scmdyn.io.tracking.pyramid import Pyramid
from scmdyn.io.tracking.search import Body, Frame, Search

PICTURES = 5
_MOST_RIVALS = 4
_RIVAL = 6.0  # the most by which a rival's cost may exceed the least
_LOST_COST = 8.0  # for each picture in which a choice is not found


def first_motion(pictures: Sequence[Pyramid], body: Found) -> Motion:
    """With a velocity, if several things in the next picture could be the body.

    The nearest need not be it. The right one goes on as it began.
    """
    look, motion = body.look, Motion(body.seen.centre, 0.0)
    if len(pictures) < 3:
        return motion
    frame, expected = Frame(pictures[0], [motion.place]), motion.expected(1.0, look.radius)
    search = Search(Body(look, motion, frame), expected, pictures[1], frame)
    rivals = search.nearby(crowded=True)
    rivals += search.farther(Frame(pictures[1], [seen.centre for seen in rivals]))
    costs = np.array([expected.cost(seen.centre) + look.oddness(seen) for seen in rivals])
    close = [i for i in np.argsort(costs)[:_MOST_RIVALS] if costs[i] < costs.min() + _RIVAL]
    if len(close) < 2:
        return motion
    totals = [costs[i] + _onward_cost(pictures[1:], look, motion.place, rivals[i]) for i in close]
    step = rivals[close[np.argmin(totals)]].centre - motion.place
    return Motion(motion.place - step, -1.0).moved(motion.place, 0.0)


def _onward_cost(
    pictures: Sequence[Pyramid], look: Appearance, start: Array, second: Sighting
) -> float:
    look, cost = look.updated(second), 0.0
    motion = Motion(start, -1.0).moved(second.centre, 0.0)
    for time, seen in enumerate(_followed(pictures, look, motion), start=1):
        if seen is None:
            cost += _LOST_COST
        else:
            cost += motion.expected(time, look.radius).cost(seen.centre) + look.oddness(seen)
            motion = motion.moved(seen.centre, time)
    return cost


def _followed(
    pictures: Sequence[Pyramid], look: Appearance, motion: Motion
) -> list[Sighting | None]:
    follower = Follower(pictures[0], [(look, motion)])
    return [follower.step(picture, 1.0)[0][0] for picture in pictures[1:]]
