"""A pocket, which takes a ball out of play."""

from collections.abc import Iterator
from dataclasses import dataclass

from scmdyn.parameters.declared import AXES, Declared, Value, Vector
from scmdyn.parameters.domains import LENGTH, PLACE
from scmdyn.physics.part import Fixture

#: Engines stop a sunk ball this share of the fixture's radius inside its rim, and take a ball that
#: is half as deep to be sunk already. So a state alone tells, even after a small nudge, and a path
#: has no jump that would hide from inference how nearly a ball was sunk.
DEPTH = 1e-3


@dataclass(frozen=True)
class Sink(Fixture):
    """A pocket. A ball is sunk at the instant that its centre comes within `radius` of `position`.

    It takes only the balls that a `Contact` joins it to, whatever that contact's values. From then
    on the ball touches nothing, and is NaN in runs and draws. A forecast's summaries take it to lie
    at `position`, and `sd.outcomes.sunk` asks about it.

    >>> graph.add_node("pocket", part=Sink((1.0, 0.5), radius=0.06))
    """

    position: Vector
    radius: Value
    _node_dimension = "sink"
    _absorbs = True

    def _declared(self) -> Iterator[Declared]:
        yield Declared("sink_position", self.position, PLACE, AXES, "place")
        yield Declared("sink_radius", self.radius, LENGTH, role="radius")
