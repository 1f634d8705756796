"""A rigid link between two centres."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

from scmdyn.parameters.declared import Declared, Value
from scmdyn.parameters.domains import (
    LENGTH,
    NOT_NEGATIVE,
    POSITIVE,
    REAL,
)
from scmdyn.physics.part import Part


@dataclass(frozen=True)
class Rod(Part):
    """Holds two centres `length` apart.

    It feels a torque of `damping` × its angular velocity. `centre` is its centre of mass, as a
    share of the length from the end nearer the pivot. `inertia` is I/(m length²) about that
    centre; None is a uniform rod.
    """

    length: Value
    _: KW_ONLY
    damping: Value = 0.0
    mass: Value = 0.0
    centre: Value = 0.5
    inertia: Value | None = None
    _places = ("edge",)

    def _declared(self) -> Iterator[Declared]:
        yield Declared("rod_length", self.length, LENGTH)
        yield Declared("rod_damping", self.damping, NOT_NEGATIVE)
        yield Declared("rod_mass", self.mass, NOT_NEGATIVE)
        yield Declared("rod_centre", self.centre, REAL)
        yield Declared("rod_inertia", 1 / 12 if self.inertia is None else self.inertia, POSITIVE)
