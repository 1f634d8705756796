"""A smooth wall through given points."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

from scmdyn.parameters.declared import AXES, Declared, Vector
from scmdyn.parameters.domains import PLACE
from scmdyn.physics.part import Fixture
from scmdyn.physics.splines import Spline, checked_points


@dataclass(frozen=True, eq=False)
class Curve(Fixture):
    """A fixed, smooth wall through `points[point, 2]`: a ramp, a bowl or a loop.

    It is a cubic spline with no thickness, and bodies touch both of its sides and its ends. A ball
    with an `inertia` rolls along it if their `Contact` has friction, and leaves it where nothing
    presses the two together. If the last point is the first, the curve is closed. Where it crosses
    itself, as a loop does, a ball keeps to the branch that it is on.

    The whole curve is moved by `offset`, which may be unknown. `do(remove=[...])` takes it away.

    >>> x = np.linspace(-1, 1, 21)
    >>> graph.add_node("bowl", part=Curve(np.column_stack([x, x**2])))
    """

    points: Any
    _: KW_ONLY
    offset: Vector = (0.0, 0.0)
    _node_dimension = "curve"

    def __post_init__(self) -> None:
        object.__setattr__(self, "points", checked_points(self.points))

    def _declared(self) -> Iterator[Declared]:
        yield Declared("curve_offset", self.offset, PLACE, AXES, "place")

    @cached_property
    def _through_points(self) -> Spline:
        return Spline(self.points)

    def _spline(self) -> Spline:
        return self._through_points
