"""A rigid link between two centres."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

from scmdyn.parameters.declared import Declared, Value
from scmdyn.parameters.domains import LENGTH, NOT_NEGATIVE, POSITIVE, REAL
from scmdyn.physics.algebra import Number, Vec, dot, law, maximum, norm, sqrt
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


@law
def rod_masses(mass: Number, centre: Number, inertia: Number) -> tuple[Number, Number, Number]:
    """What a rod adds to the mass matrix: at its first end, at its second, and between them.

    Gravity pulls at each end with the sum of that end's row.
    """
    first, second = (1 - centre) ** 2 + inertia, centre**2 + inertia
    return mass * first, mass * second, mass * (centre * (1 - centre) - inertia)


@law
def stretch(span: Vec, length: Number) -> Number:
    """What a rod holds at zero. Its gradient, along which the rod pulls, is `span`."""
    return (dot(span, span) - length**2) / 2


@law
def stretch_rate(span: Vec, velocity: Vec) -> Number:
    return dot(span, velocity)


@law
def stretch_acceleration(span: Vec, velocity: Vec, acceleration: Vec) -> Number:
    return dot(span, acceleration) + dot(velocity, velocity)


@law
def rod_rate(
    velocity: Vec, acceleration: Vec, mobility: Number, length: Number, tension: Number
) -> Number:
    """How fast it turns, or would swing under the `acceleration` or its `tension` per length."""
    squared = maximum(dot(velocity, velocity) / length**2, norm(acceleration) / length)
    return sqrt(maximum(squared, abs(tension) * mobility))
