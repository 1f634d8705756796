"""A parameter as a part declares it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import xarray as xr
from torch.distributions import Distribution

from scmdyn._errors import InputError
from scmdyn.parameters.computed import Computed
from scmdyn.parameters.domains import Domain


@dataclass(frozen=True)
class Shared:
    """One unknown that is used in many places, and has its own name in the posterior.

    >>> bounce = Shared("bounce", dist.Uniform(0.5, 1.0))
    >>> Contact(restitution=bounce)
    """

    name: str
    distribution: Distribution

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise InputError(
                f'A Shared takes its name first, as in Shared("bounce", ...), not {self.name!r}.'
            )


Value = float | Distribution | Shared | Computed
Vector = Sequence[Value] | Distribution | Shared

AXES = -1  # the size of a parameter that has one component for each axis


class Declared(NamedTuple):
    """A parameter as its part declares it. `name` is its name in `do` and the posterior.

    `role` is what engines, geometry and plots take it for, whatever the part. `Fixture` lists those
    of fixtures. A part beside a ball rests it on the ground with "sliding" and "pressing", and lets
    it roll there with "rolling".
    """

    name: str
    value: Any
    domain: Domain
    size: int | None = None  # None for a scalar, AXES, or a number of components
    role: str | None = None


def check_parameters(parameters: Any) -> None:
    if not isinstance(parameters, Mapping | None) or {*map(type, parameters or ())} - {str}:
        raise InputError(f'parameters must be a dict such as {{"k": 2.0}}, not {parameters!r}.')


def over_episodes(value: Any) -> bool:
    """Whether `value` is a DataArray with one number for each episode."""
    return isinstance(value, xr.DataArray) and value.dims == ("episode",)


def size_of(value: Any) -> int | None:
    """How many components a declared value has, or None if it is a scalar."""
    if isinstance(value, Shared):
        value = value.distribution
    if isinstance(value, Distribution):
        shape = value.batch_shape + value.event_shape
        return shape.numel() if shape else None
    if getattr(value, "ndim", None) == 0 or isinstance(value, str) or over_episodes(value):
        return None
    return len(value) if hasattr(value, "__len__") else None
