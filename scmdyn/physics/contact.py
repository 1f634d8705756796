"""Impacts and friction between two things that touch."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

from scmdyn._errors import InputError
from scmdyn._plain import is_flag
from scmdyn.parameters.declared import Declared, Value
from scmdyn.parameters.domains import (
    FLAG,
    NOT_NEGATIVE,
    SHARE,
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
