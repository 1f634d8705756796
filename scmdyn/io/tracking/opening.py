"""Settles, from the pictures next to the first, what one alone leaves open: how fast a body is.

Each choice is tried out by following it, as in multiple hypothesis tracking (Reid 1979).
"""

from collections.abc import Sequence

import numpy as np

from scmdyn._arrays import Array
from scmdyn.io.tracking.appearance import Appearance
from scmdyn.io.tracking.following import Follower, miss_cost
from scmdyn.io.tracking.motion import Motion
from scmdyn.io.tracking.pointing import Found
from scmdyn.io.tracking.pyramid import Pyramid
from scmdyn.io.tracking.search import Body, Frame, Search

PICTURES = 4  # to each side
_MOST_RIVALS = 4  # from each side
_RIVAL = 6.0  # the most by which a rival's cost may exceed the least
_OF_A_MISS = 0.5  # the share of its cost that counts, since misses come in rows


def first_velocity(
    body: Found, start: Pyramid, later: Sequence[Pyramid], earlier: Sequence[Pyramid]
) -> Array | None:
    """In pixels a frame, if several things in the pictures next to `start` could be the body.

    The nearest need not be it. The right one goes on as it began, in both directions.
    """
    look, place = body.look, body.seen.centre
    rivals = [(cost, step) for picture in later[:1] for cost, step in _steps(body, start, picture)]
    for picture in earlier[:1]:
        rivals += [
            (cost, -step)
            for cost, step in _steps(body, start, picture)
            if not any(np.linalg.norm(other + step) < look.radius for _, other in rivals)
        ]
    if len(rivals) < 2:
        return None
    totals = [
        cost
        + _onward_cost(start, later, look, Motion.starting(place, velocity))
        + _onward_cost(start, earlier, look, Motion.starting(place, -velocity))
        for cost, velocity in rivals
    ]
    return rivals[np.argmin(totals)][1]


def _steps(body: Found, start: Pyramid, picture: Pyramid) -> list[tuple[float, Array]]:
    """The steps to the things in the `picture` that are likeliest to be it, each after its cost."""
    look, motion = body.look, Motion(body.seen.centre, 0.0)
    frame, expected = Frame(start, [motion.place]), motion.expected(1.0, look.radius)
    search = Search(Body(look, motion, frame), expected, picture, frame)
    things = search.nearby(crowded=True)
    things += search.farther(Frame(picture, [seen.centre for seen in things]))
    costs = np.array([expected.cost(seen.centre) + seen.oddness for seen in things])
    close = [i for i in np.argsort(costs)[:_MOST_RIVALS] if costs[i] < costs.min() + _RIVAL]
    return [(expected.cost(things[i].centre), things[i].centre - motion.place) for i in close]


def _onward_cost(
    start: Pyramid, pictures: Sequence[Pyramid], look: Appearance, motion: Motion
) -> float:
    follower, cost = Follower(start, [(look, motion)]), 0.0
    for time, picture in enumerate(pictures, start=1):
        (seen,), _ = follower.step(picture, 1.0)
        expected = motion.expected(time, look.radius)
        if seen is None:
            cost += _OF_A_MISS * miss_cost(picture, expected.place)
        else:
            cost += expected.cost(seen.centre) + seen.oddness
            motion = motion.moved(seen.centre, time)
    return cost
