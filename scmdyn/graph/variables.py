"""The parts of a system of equations: nodes that hold one number, and what drives them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution

from scmdyn._errors import InputError
from scmdyn._plain import index_among
from scmdyn.parameters.declared import Declared, Value, Vector, check_parameters, size_of
from scmdyn.parameters.domains import NOT_NEGATIVE, REAL, Domain
from scmdyn.physics.neural import checked_hidden, checked_latent
from scmdyn.physics.part import Part


@dataclass(frozen=True, eq=False)
class Variable(Part):
    """A node that holds one number, whose time derivative is `rate`.

    >>> Variable(lambda hare, lynx, alpha, beta: (alpha - beta * lynx) * hare,
    ...          initial=dist.LogNormal(3, 1), parameters={"alpha": 0.5, "beta": 0.03})

    `rate` is a torch function or an `nn.Module`, or None for no known change. Its arguments are
    bound by name: the node itself, a node with an edge into it, `time`, or a key of `parameters`.
    Each is a tensor with one number for each draw. A body comes as the `state` that a `Force` sees.

    `initial` is the value at the first time, or its prior. With `error="relative"` the errors of
    measurement are log-normal, and the disturbance is in proportion to the value.
    """

    rate: Callable[..., Tensor] | None = None
    _: KW_ONLY
    initial: float | Distribution
    parameters: Mapping[str, Value | Vector] | None = None
    error: str = "absolute"
    _function = "rate"

    def __post_init__(self) -> None:
        if self.rate is not None and (not callable(self.rate) or isinstance(self.rate, type)):
            raise InputError(
                f"A Variable's rate is a function, or a module that has been made, not "
                f"{self.rate!r}. For a constant rate, give lambda: 1.0."
            )
        index_among("kind of error", self.error, ("absolute", "relative"))
        check_parameters(self.parameters)

    @property
    def _relative(self) -> bool:
        return self.error == "relative"

    @property
    def _domain(self) -> Domain:
        return NOT_NEGATIVE if self._relative else REAL

    def _declared(self) -> Iterator[Declared]:
        for name, value in (self.parameters or {}).items():
            yield Declared(name, value, REAL, size_of(value))


@dataclass(frozen=True)
class Input(Part):
    """A node whose values are recorded, and not modelled.

    Between two records it follows a line, or with `interpolation="previous"` keeps the earlier.
    With "cubic" it follows a spline, as a smooth signal that was sampled does, but for a line
    between records that are more than `gap` apart.
    """

    interpolation: str = "linear"
    _: KW_ONLY
    gap: float | None = None

    def __post_init__(self) -> None:
        index_among("interpolation", self.interpolation, ("linear", "previous", "cubic"))
        if self.gap is not None and not (self.interpolation == "cubic" and _is_time(self.gap)):
            raise InputError(
                f'gap is a positive time, and goes with interpolation="cubic". It is {self.gap!r}.'
            )


def _is_time(gap: object) -> bool:
    return isinstance(gap, int | float) and gap > 0


@dataclass(frozen=True, eq=False, kw_only=True)
class NeuralRate(Part):
    """A term of a `Variable`'s rate that `SCM.fit` learns. It reads the node and its parents.

    >>> part = Variable(lambda force: force, initial=0.0), NeuralRate(hidden=(32,))

    `hidden` lists the widths of its layers. With `latent=k` it also reads k unknowns, such as
    `speed_latent` for the node "speed", which stand for whatever makes episodes differ.
    """

    hidden: Sequence[int] = (32,)
    latent: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden", checked_hidden(self.hidden))
        checked_latent(self.latent)

    def _latents(self, node: str) -> Iterator[Declared]:
        if self.latent:
            prior = dist.Normal(torch.zeros(int(self.latent), dtype=torch.float64), 1.0)
            yield Declared(f"{node}_latent", prior, REAL, int(self.latent))
