"""Edges that may be there or not."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from scmdyn._errors import InputError
from scmdyn._plain import is_flag, number_in
from scmdyn.graph.choices import OneOf
from scmdyn.parameters.declared import Declared
from scmdyn.parameters.domains import FLAG
from scmdyn.physics.force import Forcing
from scmdyn.physics.part import Part
from scmdyn.physics.spring import Spring

#: The parameter that is 1 where the part is there, and 0 where it is not. It multiplies the force.
EXISTS = "exists"


@dataclass(frozen=True)
class Maybe(Part):
    """A `Spring` or a `Force` on an edge, which is there with that prior `probability`.

    Each edge has its own unknown, `exists`, which is 1 or 0. The part's own parameters may be
    unknown too, and keep their priors in the draws that lack it. A forecast averages over the
    graphs, and `do(exists={(0, 1): 1})` settles one edge.

    >>> graph.add_edge(0, 1, part=Maybe(Spring(dist.LogNormal(1.0, 0.5), length=0.3)))
    """

    part: Part
    probability: float = 0.5
    _places = ("edge",)

    def __post_init__(self) -> None:
        if not isinstance(self.part, Spring | Forcing):
            found = type(self.part).__name__ if isinstance(self.part, Part) else repr(self.part)
            raise InputError(
                f"Maybe takes one Spring or one Force, not {found}. For a rod that may be there, "
                "use a stiff Spring. For a contact, use a Force that repels at close range."
            )
        if isinstance(self.part, Forcing) and EXISTS in self.part._own_names:
            raise InputError(f"Maybe uses the name {EXISTS!r}. Give the Force's parameter another.")
        chance = None if is_flag(self.probability) else number_in(self.probability)
        if chance is None or not 0 <= chance <= 1:
            raise InputError(
                f"The probability of a Maybe is a number from 0 to 1, not {self.probability!r}."
            )
        object.__setattr__(self, "probability", chance)

    @cached_property
    def _prior(self) -> OneOf | float:
        chance = self.probability
        return OneOf([0, 1], [1 - chance, chance]) if 0 < chance < 1 else chance

    def _declared(self) -> Iterator[Declared]:
        yield from self.part._declared()
        yield Declared(EXISTS, self._prior, FLAG)


def unwrapped(part: Part) -> Part:
    """The part that acts."""
    return part.part if isinstance(part, Maybe) else part
