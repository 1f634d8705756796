"""Parameters that are functions of others."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.parameters.callbacks import signature_of
from scmdyn.parameters.casting import Casting
from scmdyn.parameters.domains import Domain


class Computed:
    """A parameter that is a torch `function` of its parents, which it is given by name.

    >>> steel = Shared("steel", dist.Normal(7800.0, 100.0))
    >>> Ball(0.01, mass=Computed(lambda density, volume: density * volume,
    ...                          density=steel, volume=4.2e-6))

    A parent is anything that a parameter may be, another `Computed` included. It comes as a tensor
    with one number for each draw, or one row if it is a vector. The function returns one number for
    each draw.

    The parent `volume` of a `mass` is called `mass_volume` in `do` and the posterior. Those of a
    `Variable`'s parameter go by their own names. `do` on a parent reaches this parameter, and `do`
    on this parameter cuts it from its parents.
    """

    def __init__(self, function: Callable[..., Tensor], **values: Any) -> None:
        if not callable(function) or isinstance(function, type):
            raise InputError(
                "A Computed takes a function and then its arguments, as in "
                f"Computed(lambda z: torch.exp(z), z=dist.Normal(0, 1)), not {function!r}."
            )
        if not values:
            raise InputError("This Computed has no parent. Give it one, or use a plain number.")
        signature = signature_of(function)
        for name in (name for name in signature.needs if name not in values):
            raise InputError(f"The function of a Computed reads {name!r}. Give it {name}=... too.")
        for name in values.keys() - set(signature.names) if not signature.takes_any else ():
            raise InputError(
                f"A Computed is given {name}=, but its function takes only {list(signature.names)}."
            )
        self.function, self.values = function, values

    def __repr__(self) -> str:
        name = getattr(self.function, "__name__", type(self.function).__name__)
        return f"Computed({name}, {', '.join(f'{k}={v!r}' for k, v in self.values.items())})"


class Parent(NamedTuple):
    """Its `site`, such as "mass_z[2]", and its columns."""

    site: str
    columns: Array
    is_vector: bool


@dataclass(frozen=True, eq=False)
class Formula:
    """A `Computed` in its place. It fills one `column` of the values, and is `what` in messages."""

    site: str
    what: str
    function: Callable[..., Tensor]
    parents: Mapping[str, Parent]
    column: int
    domain: Domain

    @cached_property
    def read(self) -> Array:
        return np.concatenate([parent.columns for parent in self.parents.values()])

    def __call__(self, values: Tensor) -> Tensor:
        """`[...]`, from `values[..., column]`. It may lie outside the domain."""
        rows = values.reshape(-1, values.shape[-1])
        given = {
            name: rows[:, columns] if is_vector else rows[:, columns][:, 0]
            for name, (_, columns, is_vector) in self.parents.items()
        }
        with Casting(torch.float64):
            found = self.function(**given)
        if isinstance(found, Tensor) and found.shape in ((len(rows),), (len(rows), 1)):
            return found.double().reshape(values.shape[:-1])
        kind = f"the shape {tuple(found.shape)}" if isinstance(found, Tensor) else type(found)
        raise InputError(
            f"{self.what} is computed by a function that returned {kind} for {len(rows)} draws. "
            "Return a torch tensor with one number for each draw. Give a vector as a tuple, with a "
            "Computed for each component."
        )

    def at(self, values: Array) -> Array:
        with torch.no_grad():
            return self(torch.from_numpy(values)).numpy()

    def checked(self, values: Array, cause: str, cure: str) -> Array:
        found = self.at(values)
        for wrong in found[~self.domain.holds(found)][:1]:
            raise InputError(
                f"{self.what} is computed as {wrong:.3g} {cause}, but must be "
                f"{self.domain.words}. {cure}"
            )
        return found

    @property
    def bounds(self) -> tuple[float, float]:
        """What a prior's far tails are held within, as those of any other parameter are."""
        low = self.domain.low
        return float(
            np.nextafter(low, np.inf)
        ) if self.domain.excludes_low else low, self.domain.high

    def moved(self, column: Array) -> "Formula":
        """In a scene where each old column has that new place."""
        parents = {k: own._replace(columns=column[own.columns]) for k, own in self.parents.items()}
        return replace(self, parents=parents, column=int(column[self.column]))


def with_formulas(
    formulas: Iterable[Formula],
    values: Tensor,
    site: Callable[[str, Tensor], Tensor] = lambda _, value: value,
) -> Tensor:
    """`values[..., column]` with those columns computed, each by way of its `site`."""
    for formula in formulas:
        own = torch.as_tensor(site(formula.site, formula(values).clamp(*formula.bounds)))
        is_own = torch.arange(values.shape[-1]) == formula.column
        values = torch.where(is_own, own[..., None], values)
    return values
