"""What a user knows about how one input of a neural part bears on its output."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from math import inf, isfinite
from typing import Any

from scmdyn._errors import InputError, not_among
from scmdyn._plain import number_in, plain

_EFFECTS = ("controlled", "natural", "total")


@dataclass(frozen=True, eq=False)
class CausalPrior:
    """A zero, a sign or a slope for the effect of an input on a neural part's output.

    >>> NeuralForce(priors=[CausalPrior("position", slope=0), CausalPrior("speed", sign=-1)])

    Give either a `slope`, in the data's units, or a `sign` of 1 or -1. `tolerance` is by how much
    the slope may miss. `on` names one output, such as "x". Without it a zero holds for all outputs,
    and anything else for the input's own: "x" for "position[x]", or "motion" for "speed".

    `through` names the other inputs that this one causes, which sets the three kinds of `effect`
    apart. "controlled" holds them at any value, "natural" at the value that they would have with
    this input at `baseline` (by default its mean), and "total" lets them follow. How they follow
    is fitted to the runs, unless `through` is a dict that gives each one's slope.
    """

    of: str
    _: KW_ONLY
    slope: float | None = None
    sign: int | None = None
    on: str | None = None
    effect: str = "controlled"
    through: Iterable[str] | Mapping[str, float | None] = ()
    baseline: float | None = None
    tolerance: float = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.of, str) or not isinstance(self.on, str | None):
            raise InputError(
                'A CausalPrior names its input and output: CausalPrior("position", …).'
            )
        if (self.slope is None) == (self.sign is None):
            raise InputError("Give a CausalPrior either slope=, which may be 0, or sign=.")
        if self.sign is not None and number_in(self.sign) not in (1, -1):
            raise InputError(f"sign must be 1 or -1, not {self.sign!r}. For none, say slope=0.")
        if not isinstance(self.effect, str) or self.effect not in _EFFECTS:
            raise not_among("effect", self.effect, _EFFECTS)
        given = plain(self.through)
        if not isinstance(given, Mapping):
            names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
            given = {name if isinstance(name, str) else repr(name): None for name in names}
        slopes = {name: _number(f"The slope of {name!r}", each) for name, each in given.items()}
        object.__setattr__(self, "through", slopes)
        for name in ("slope", "baseline", "tolerance"):
            object.__setattr__(self, name, _number(name, getattr(self, name)))
        if self.tolerance is None or self.tolerance < 0:
            raise InputError(f"tolerance must be zero or more, not {self.tolerance!r}.")
        if self.effect != "controlled" and not slopes:
            raise InputError(
                f"A {self.effect} effect needs the inputs that {self.of!r} causes, such as "
                'through=["velocity"]. If it causes none, leave effect out.'
            )

    @property
    def _bounds(self) -> tuple[float, float]:
        """The least and the greatest slope that it allows."""
        if self.slope is not None:
            return self.slope - self.tolerance, self.slope + self.tolerance
        return (-self.tolerance, inf) if self.sign == 1 else (-inf, self.tolerance)


def checked_priors(priors: Any) -> tuple[CausalPrior, ...]:
    found = tuple(priors) if isinstance(priors, Iterable) else (priors,)
    if not all(isinstance(prior, CausalPrior) for prior in found):
        raise InputError(
            f'priors must be a list such as [sd.CausalPrior("position", slope=0)], not {priors!r}.'
        )
    return found


def _number(name: str, value: Any) -> float | None:
    number = number_in(value)
    if value is not None and (number is None or not isfinite(number)):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    return number
