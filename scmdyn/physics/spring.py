"""A linear spring with a damper beside it."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

from scmdyn.parameters.declared import Declared, Value
from scmdyn.parameters.domains import NOT_NEGATIVE
from scmdyn.physics.algebra import Number, Vec, dot, law, maximum, norm, ratio, sqrt, times, where
from scmdyn.physics.part import Part


@dataclass(frozen=True)
class Spring(Part):
    """Pulls with stiffness × (distance − length) + damping × the rate of stretching."""

    stiffness: Value
    length: Value
    _: KW_ONLY
    damping: Value = 0.0
    _places = ("edge",)

    def _declared(self) -> Iterator[Declared]:
        yield Declared("spring_stiffness", self.stiffness, NOT_NEGATIVE)
        yield Declared("spring_length", self.length, NOT_NEGATIVE)
        yield Declared("spring_damping", self.damping, NOT_NEGATIVE)


@law
def spring_force(
    span: Vec, velocity: Vec, stiffness: Number, length: Number, damping: Number
) -> Vec:
    """On the end that lies `span` from the other, and moves past it at that `velocity`."""
    per_distance = ratio(1.0, norm(span))
    stretching = dot(span, velocity) * per_distance
    return times((stiffness * length - damping * stretching) * per_distance - stiffness, span)


@law
def spring_rate(
    span: Vec, velocity: Vec, mobility: Number, stiffness: Number, length: Number, damping: Number
) -> Number:
    """How fast it swings, decays or turns. `mobility` is the sum of its ends' inverse masses."""
    own = maximum(sqrt(abs(stiffness) * mobility), damping * mobility)
    turning = ratio(norm(velocity), maximum(norm(span), length))
    return maximum(own, where((length > 0) & (stiffness != 0), turning, 0.0))
