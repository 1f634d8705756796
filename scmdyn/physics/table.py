"""The resistance of a table that is seen from above."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

from scmdyn.parameters.declared import Declared, Value
from scmdyn.parameters.domains import NOT_NEGATIVE, POSITIVE
from scmdyn.physics.part import Part


@dataclass(frozen=True)
class Table(Part):
    """The table under a ball or a box, seen from above. It goes beside the body, on the same node.

    While the ball slips, friction of `sliding` × `gravity` opposes the slip and spins the ball up.
    Once it rolls, it slows by `rolling` × `gravity`, until it stops. A ball that rolls needs an
    `inertia`. With `rolling=None` it is a puck, which slides until it stops. A box slides and
    turns until it stops.

    `gravity` presses the ball on the table, and is in the units of the data. The graph's own
    `gravity` lies along the table, as on a slope.

    >>> cloth = Table(sliding=0.2, rolling=Shared("cloth", dist.LogNormal(-4.5, 0.5)))
    >>> graph.add_node("cue", part=(Ball(0.028, 0.17, inertia=0.4), cloth))
    """

    sliding: Value
    rolling: Value | None = None
    _: KW_ONLY
    gravity: Value = 9.81

    def _declared(self) -> Iterator[Declared]:
        yield Declared("table_sliding", self.sliding, NOT_NEGATIVE, role="sliding")
        if self.rolling is not None:
            yield Declared("table_rolling", self.rolling, NOT_NEGATIVE, role="rolling")
        yield Declared("table_gravity", self.gravity, POSITIVE, role="pressing")
