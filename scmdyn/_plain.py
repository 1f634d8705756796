"""Reads what users pass in pandas, xarray and torch as plain values, by label where it has one."""

from collections.abc import Hashable, Iterator, Mapping, MappingView, Sequence, Set
from typing import Any, SupportsFloat

import numpy as np
import pandas as pd
import torch
import xarray as xr

from scmdyn._errors import InputError, not_among


def plain(value: Any) -> Any:
    """`value` with arrays in place of tensors, and dicts in place of Series and DataFrames.

    A Series whose index is named "episode" becomes a DataArray over that dimension.
    """
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        return (value.double() if value.is_floating_point() else value).numpy()
    if isinstance(value, np.ma.MaskedArray) and value.dtype.kind in "iuf":
        return np.ma.filled(value.astype(float), np.nan)
    if isinstance(value, pd.Series | pd.DataFrame):
        return _by_label(value)
    if isinstance(value, Mapping) and not isinstance(value, xr.Dataset):
        return {plain_key(key): plain(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    if isinstance(value, list | Iterator | MappingView):
        return [plain(each) for each in value]  # type: ignore[union-attr]
    return value


def plain_key(key: Any) -> Any:
    """An array with no dimensions, as iterating over a coordinate gives, stands for its entry."""
    single = isinstance(key, np.ndarray | xr.DataArray | torch.Tensor) and key.ndim == 0
    return key.item() if single else key


def is_flag(value: Any) -> bool:
    """Whether it is true or false, or an array of those. Python would take them for 1 and 0."""
    dtype = getattr(value, "dtype", None)
    return isinstance(value, bool) or dtype is torch.bool or getattr(dtype, "kind", "") == "b"


def number_in(value: Any) -> float | None:
    """The one real number that `value` is or holds, if there is one."""
    if isinstance(value, torch.Tensor | np.ma.MaskedArray):
        value = plain(value)
    if isinstance(value, np.ndarray | np.generic | xr.DataArray | pd.Series):
        value = value.item() if value.size == 1 and value.dtype.kind in "iufO" else None
    try:
        return float(value) if isinstance(value, SupportsFloat) and not is_flag(value) else None
    except TypeError:  # an array of another library, or a quantity with a unit
        return None


def find(key: Any, keys: Sequence[Hashable]) -> int | None:
    """The place of `key` among `keys`. True is not taken for 1."""
    key, places = plain_key(key), {each: place for place, each in enumerate(keys)}
    try:
        place = places.get(key)
    except TypeError:  # such as a list, which is no key
        return None
    return place if place is not None and is_flag(key) == is_flag(keys[place]) else None


def index_among(kind: str, key: Any, keys: Sequence[Hashable]) -> int:
    """The same, or an error that says what `kind` of thing is lacking."""
    place = find(key, keys)
    if place is None:
        raise not_among(kind, plain_key(key), (each for each in keys if each is not None))
    return place


def listed(name: str, value: Any, keys: Sequence[Hashable] = ()) -> list[Any]:
    """One key or several, as a list. A tuple is one key if it is among `keys`."""
    if isinstance(value, str | bytes) or not np.iterable(value) or find(value, keys) is not None:
        found = [plain_key(value)]
    else:
        found = [plain_key(each) for each in value]
    mask = any(is_flag(each) and find(each, keys) is None for each in found)
    if mask or isinstance(value, Mapping | pd.DataFrame):
        raise InputError(
            f"{name} takes a list of names, and not true or false, a mask or a dict: {value!r}. "
            "List those that you mean."
        )
    return found


def components(value: Any, names: Sequence[Hashable], what: str) -> Any:
    """A vector whose components have labels, as a tuple in the order of `names`.

    The labels are those names, or their numbers. Anything without labels is returned as it is.
    """
    value = plain(value)
    if isinstance(value, xr.DataArray):
        along = next((dim for dim in value.dims if dim != "episode"), None)
        labels = value[along].values.tolist() if along else []
        return value.sel({along: list(names)}) if set(labels) == set(names) else value
    if not isinstance(value, Mapping | Set):
        return value
    for labels in (list(names), list(range(len(names)))):
        if isinstance(value, Mapping) and value.keys() == set(labels):
            return tuple(value[label] for label in labels)
    raise InputError(
        f"{what} cannot be {value!r}. Give a tuple in order, or the labels {list(names)}."
    )


def _by_label(table: pd.Series | pd.DataFrame) -> Any:
    if table.index.has_duplicates:
        twice = table.index[table.index.duplicated()].tolist()[0]
        raise InputError(f"The label {twice!r} has more than one value. Keep one.")
    if isinstance(table, pd.DataFrame):
        return {label: _by_label(row) for label, row in table.iterrows()}
    return table.to_xarray() if table.index.name == "episode" else plain(table.to_dict())
