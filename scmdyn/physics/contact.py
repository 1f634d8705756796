"""Impacts and friction between two things that touch."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

from scmdyn._errors import InputError
from scmdyn._plain import is_flag
from scmdyn.parameters.declared import Declared, Value
from scmdyn.parameters.domains import FLAG, NOT_NEGATIVE, SHARE
from scmdyn.physics.algebra import (
    Number,
    Vec,
    components,
    law,
    maximum,
    norm,
    plus,
    times,
    vector,
    where,
)
from scmdyn.physics.part import Part


@dataclass(frozen=True)
class Contact(Part):
    """Lets a body touch a body or a fixture, with restitution and Coulomb friction.

    With `stick=True` the two stay joined where they first touch, and `do(stick=False)` asks what
    would have happened had they not.
    """

    restitution: Value
    friction: Value = 0.0
    _: KW_ONLY
    stick: bool = False
    _places = ("edge",)
    _touches = True

    def __post_init__(self) -> None:
        if not is_flag(self.stick):
            raise InputError(
                f"stick must be True or False, not {self.stick!r}. It cannot be unknown: the "
                "tracks show whether the two part."
            )

    def _declared(self) -> Iterator[Declared]:
        yield Declared("restitution", self.restitution, SHARE)
        yield Declared("friction", self.friction, NOT_NEGATIVE)
        if self.stick:
            yield Declared("stick", 1.0, FLAG)


@law
def rebound(compression: Number, restitution: Number) -> Number:
    """Poisson's rule: the least impulse that follows the one which ended the approach."""
    return restitution * compression


@law
def gripped(wanted: Vec, pressed: Number, friction: Number) -> Vec:
    """Coulomb's law: what is left of a tangential impulse, under the normal impulse `pressed`."""
    size, most = norm(wanted), friction * maximum(pressed, 0.0)
    slides = size > most
    return times(where(slides, most / where(slides, size, 1.0), 1.0), wanted)


@law
def admissible(trial: Vec, least: Number, friction: Number, convex: Any) -> Vec:
    """An impulse, with its normal part first, brought into the cone of friction above `least`.

    By Alart and Curnier's (1991) map, sliding adds nothing to the normal part. The `convex`
    relaxation (Anitescu 2006) takes the nearest point of the cone instead.
    """
    normal, across, along = components(trial)
    sideways = vector(0.0, across, along)
    on_cone = (normal + friction * norm(sideways)) / (1 + friction**2)
    pressed = maximum(least, where(convex, maximum(normal, on_cone), normal))
    return plus(gripped(sideways, pressed, friction), pressed, (1.0, 0.0, 0.0))
