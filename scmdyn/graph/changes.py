"""The kinds of value that an intervention can give, and what each does to an old value."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from torch.distributions import Distribution

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn._formats import figure
from scmdyn._plain import components, is_flag, number_in, plain
from scmdyn.graph.prior import Quantiles
from scmdyn.graph.quantiles import quantiles
from scmdyn.graph.rotations import QUATERNION_NAMES
from scmdyn.graph.scene import AXIS_NAMES
from scmdyn.parameters.declared import size_of
from scmdyn.parameters.domains import REAL, Domain


@dataclass(frozen=True)
class Relative:
    """A change that starts from each draw's own value."""

    verb: str
    amount: Any

    def __repr__(self) -> str:
        return f"{self.verb}({self.amount!r})"


def scale(factor: Any) -> Relative:
    """Multiply the abducted value: `do(mass={2: scale(3)})`."""
    return Relative("scale", plain(factor))


def shift(offset: Any) -> Relative:
    """Add to the abducted value: `do(position={1: shift((0.1, 0))})`."""
    return Relative("shift", plain(offset))


@dataclass(frozen=True)
class Drawing:
    """What turns values into numbers: random numbers, and each row's episode label."""

    rng: np.random.Generator
    episodes: Array | None = None

    def changed(self, value: Any, old: Array, domain: Domain, what: str) -> Array:
        """The new `[row, component]` that `value` makes of `old`, checked against `domain`."""
        new = np.broadcast_to(self._numbers(value, old, domain, what), old.shape)
        wrong = ~domain.holds(new)
        if wrong.any():
            raise InputError(
                f"{what} would be {figure(new[wrong][0])}, but must be {domain.words}. "
                "Give another value."
            )
        return new

    def _numbers(self, value: Any, old: Array, domain: Domain, what: str) -> Array:
        rows, count = old.shape
        if domain.is_flag and is_flag(value):
            return np.full(old.shape, float(value))
        if isinstance(value, Relative):
            uniform = value.verb == "scale" and _size(value.amount) is None
            amount = self._numbers(value.amount, old[:, :1] if uniform else old, REAL, what)
            return old * amount if value.verb == "scale" else old + amount
        zero = isinstance(value, int | float) and value == 0
        if _size(value) == count:
            value = components(value, _component_names(count), what)
        if (_size(value) or 1) != count and not zero:
            wanted = "a single value" if count == 1 else f"{count} components"
            raise InputError(f"{what} needs {wanted}, not {value!r}.")
        if isinstance(value, xr.DataArray) and "episode" in value.dims:
            return self._of_episodes(value, what).reshape(rows, count)
        if isinstance(value, Distribution):
            table = Quantiles(quantiles(value, domain, what))
            return table.at(self.rng.standard_normal(old.shape))
        if size_of(value) is not None:
            pieces = [self._numbers(v, old[:, [i]], domain, what) for i, v in enumerate(value)]
            return np.concatenate(pieces, axis=1)
        if (number := number_in(value)) is None:
            raise InputError(
                f"{what} must be a number, a distribution, sd.scale(k) or sd.shift(d), "
                f"not {value!r}."
            )
        return np.full(old.shape, number)

    def _of_episodes(self, value: xr.DataArray, what: str) -> Array:
        if value.dtype.kind not in "iuf" or value.ndim > 2:
            raise InputError(
                f"{what} is {value.dtype} over {value.dims}. Give one value for each episode."
            )
        if "episode" not in value.coords:
            value = value.assign_coords(episode=np.arange(value.sizes["episode"]))
        if self.episodes is None or not np.isin(self.episodes, value["episode"]).all():
            raise InputError(
                f"{what} is given for the episodes {value['episode'].values.tolist()}, which are "
                "not those of the runs. Give one value for each of their episodes."
            )
        return np.asarray(value.transpose("episode", ...).sel(episode=self.episodes), float)


def _component_names(count: int) -> Sequence[Hashable]:
    if count <= len(AXIS_NAMES):
        return AXIS_NAMES[:count]
    return QUATERNION_NAMES if count == len(QUATERNION_NAMES) else range(count)


def _size(value: Any) -> int | None:
    if isinstance(value, xr.DataArray) and "episode" in value.dims:
        value = value.isel(episode=0)
    return size_of(value)
