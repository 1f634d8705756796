"""A body that follows a given path."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

from scmdyn._errors import InputError
from scmdyn._plain import number_in
from scmdyn.parameters.declared import AXES, Declared, Value, Vector
from scmdyn.parameters.domains import LENGTH, PLACE, POSITIVE, REAL
from scmdyn.physics.part import Fixture
from scmdyn.physics.routes import Route


@dataclass(frozen=True, eq=False)
class Driven(Fixture):
    """A round hand or pusher that follows `path`. It pushes balls, and is not pushed back.

    `path` is a DataArray over `(time, axis)`, such as `run.position.sel(body="hand")`, or a pair
    `(times, positions)`. The body goes straight from each position to the next, and stands still
    before the first and after the last. Give the `noise` (sd) of a measured path to have it
    smoothed, since noise in positions is much larger noise in the speed of a push.

    The whole path is moved by `offset`, begun later by `delay`, and run `pace` times as fast.
    These may be unknown. `do` sets them, and takes a new `driven_path` or `remove=[...]`.

    >>> Driven(([0.0, 0.5], [(0.0, 0.2), (0.4, 0.2)]), radius=0.02)
    """

    path: Any
    radius: Value
    _: KW_ONLY
    noise: float = 0.0
    offset: Vector | None = None
    delay: Value = 0.0
    pace: Value = 1.0
    _node_dimension = "driven"

    def __post_init__(self) -> None:
        noise = number_in(self.noise)
        if noise is None or not 0 <= noise < float("inf"):
            raise InputError(f"noise must be a number, zero or more, not {self.noise!r}.")
        object.__setattr__(self, "noise", noise)
        route = Route.of(self.path, "The path of a Driven")
        object.__setattr__(self, "path", (route.time, route.position))

    def _declared(self) -> Iterator[Declared]:
        offset = (0.0,) * self.path[1].shape[1] if self.offset is None else self.offset
        yield Declared("driven_offset", offset, PLACE, AXES, "place")
        yield Declared("driven_radius", self.radius, LENGTH, role="radius")
        yield Declared("driven_delay", self.delay, REAL, role="delay")
        yield Declared("driven_pace", self.pace, POSITIVE, role="pace")

    def _route(self, other: Route | None = None) -> Route:
        return (other or Route(*self.path)).smoothed(self.noise)
