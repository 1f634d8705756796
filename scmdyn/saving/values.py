"""Python values as JSON and arrays, and back. A value that JSON lacks is `{"type": ..., ...}`."""

import datetime
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd
import torch
import xarray as xr

from scmdyn._arguments import MOST_NUMBERS
from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.parameters.callbacks import Callback
from scmdyn.parameters.computed import Computed
from scmdyn.physics.part import Part
from scmdyn.saving.recipes import recipes

Record = dict[str, Any]

_INLINE = 8  # an array of at most this many numbers is written out in the description
_DTYPES = re.compile(r"bool|u?int\d+|float(16|32|64)|str|object|(datetime|timedelta)64\[\w+\]")
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}
_DATES = {"datetime": datetime.datetime, "date": datetime.date}


class Unsavable(InputError):
    """A value that the format has no place for."""


class Unheard(InputError):
    """Something in a file that a later release must have written."""


class Unfitting(InputError):
    """A function that a file needs is missing, or is not the one that was saved."""


class Writer:
    """Calling it describes a value. What the description refers to gathers in its attributes.

    An object that is met twice is listed once, so that what was shared comes back shared.
    """

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.objects: list[dict[str, Any]] = []
        self.functions: dict[str, Callable[..., Any]] = {}
        self._recipes = {recipe.kind: (name, recipe) for name, recipe in recipes().items()}
        self._met: dict[int, tuple[Any, int]] = {}  # holding an object keeps its id its own

    def __call__(self, value: Any, where: str) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"type": "float", "value": str(value)}
        if kind in self._recipes:
            return {"type": "object", "index": self._object(value, where)}
        if kind in (list, range):
            return [self(item, f"{where}/{index}") for index, item in enumerate(value)]
        for name, collection in _COLLECTIONS.items():
            if isinstance(value, collection):
                return {"type": name, "items": self(list(value), where)}
        name, entries = self._entries(value, where)
        return {"type": name, **entries} if name else entries

    def _entries(self, value: Any, where: str) -> tuple[str, dict[str, Any]]:
        if isinstance(value, np.ndarray | np.generic):
            name = "scalar" if isinstance(value, np.generic) else "array"
            return name, self._array(np.asarray(value), where)
        if isinstance(value, torch.Tensor):
            return "tensor", self._array(value.detach().cpu().numpy(), where)
        if isinstance(value, xr.Variable):
            attrs = {k: v for k, v in value.attrs.items() if savable(v)}
            labels = {"dims": list(value.dims)} | ({"attrs": attrs} if attrs else {})
            return "labelled", self(labels, where) | self._array(value.values, where)
        if isinstance(value, xr.DataArray):
            own = {"name": value.name, "data": value.variable, "coords": _coordinates(value)}
            return "DataArray", self(own, where)
        if isinstance(value, xr.Dataset):
            own = {"data": dict(value.data_vars.variables), "coords": _coordinates(value)}
            own["attrs"] = {k: v for k, v in value.attrs.items() if savable(v)}
            return "Dataset", self(own, where)
        if isinstance(value, pd.Series):
            return "Series", self({"data": value.to_numpy(), "index": list(value.index)}, where)
        if isinstance(value, pd.Index):
            return "array", self._array(value.to_numpy(), where)
        if isinstance(value, Mapping):
            if "type" not in value and all(type(key) is str for key in value):
                return "", {key: self(item, f"{where}/{key}") for key, item in value.items()}
            return "dict", {"items": self([list(pair) for pair in value.items()], where)}
        if isinstance(value, bytes):
            return "bytes", {"value": value.hex()}
        if isinstance(value, datetime.date):
            name = "datetime" if isinstance(value, datetime.datetime) else "date"
            return name, {"value": value.isoformat()}
        raise _unsavable(f"a {type(value).__name__}", where)

    def _array(self, array: Array, where: str) -> dict[str, Any]:
        dtype = "str" if array.dtype.kind == "U" else array.dtype.name
        if not _DTYPES.fullmatch(dtype):
            raise _unsavable(f"an array of {dtype}", where)
        entries: dict[str, Any] = {"dtype": dtype, "shape": list(array.shape)}
        array = array.astype(np.int64) if array.dtype.kind in "mM" else array
        if array.size <= _INLINE or dtype in ("str", "object"):
            return entries | {"values": self(array.ravel().tolist(), where)}
        name = re.sub(r"[^\w/.-]", "_", where, flags=re.ASCII)
        name += f"#{len(self.arrays)}" * (name in self.arrays)
        self.arrays[name] = np.ascontiguousarray(array, array.dtype.name)
        return entries | {"name": name}

    def _object(self, thing: Any, where: str) -> int:
        if id(thing) not in self._met:
            name, recipe = self._recipes[type(thing)]
            arguments = {
                key: {"type": "function", "name": self._function(value)}
                if isinstance(thing, Part | Callback | Computed) and _is_function(value)
                else self(value, f"{where}/{name}/{key}")
                for key, value in recipe.arguments(thing).items()
            }
            self._met[id(thing)] = thing, len(self.objects)
            self.objects.append({"class": name, "arguments": arguments})
        return self._met[id(thing)][1]

    def _function(self, function: Callable[..., Any]) -> str:
        named = getattr(function, "func", function)  # a partial goes by what it wraps
        stem = str(getattr(named, "__name__", type(named).__name__)).strip("<>")
        name, count = stem, 1
        while self.functions.setdefault(name, function) is not function:
            count += 1
            name = f"{stem}_{count}"
        return name


class Reader:
    """Calling it gives the value that a `Writer` described. It makes only what `recipes` lists."""

    def __init__(
        self,
        arrays: dict[str, Array],
        objects: Sequence[Mapping[str, Any]],
        functions: Mapping[str, Callable[..., Any]],
    ) -> None:
        self._arrays, self._functions, self._objects = arrays, functions, list[Any]()
        known = recipes()
        for entry in objects:  # each refers to earlier ones only
            name, arguments = entry["class"], {k: self(v) for k, v in entry["arguments"].items()}
            if name not in known:
                raise Unheard(f"a {name!r}")
            try:
                self._objects.append(known[name].make(**arguments))
            except TypeError as error:
                raise Unheard(f"a {name!r} with the arguments {list(arguments)}") from error

    def __call__(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "type" not in node:
            return {key: self(item) for key, item in node.items()}
        match kind := node["type"]:
            case "object":
                return self._objects[node["index"]]
            case "function":
                return self._functions[node["name"]]
            case "float":
                return float(node["value"])
            case "tuple" | "set" | "frozenset":
                return _COLLECTIONS[kind](self(node["items"]))
            case "dict":
                return dict(self(node["items"]))
            case "array":
                return self._array(node)
            case "scalar":
                return self._array(node)[()]
            case "tensor":
                return torch.tensor(self._array(node))
            case "labelled":
                return xr.Variable(self(node["dims"]), self._array(node), self(node.get("attrs")))
            case "DataArray":
                data, coords, name = (self(node[key]) for key in ("data", "coords", "name"))
                return xr.DataArray(data, coords, name=name)
            case "Dataset":
                return xr.Dataset(self(node["data"]), self(node["coords"]), self(node["attrs"]))
            case "Series":
                return pd.Series(self(node["data"]), self(node["index"]))
            case "bytes":
                return bytes.fromhex(node["value"])
            case "datetime" | "date":
                return _DATES[kind].fromisoformat(node["value"])
        raise Unheard(f"a value of the type {kind!r}")

    def _array(self, node: Mapping[str, Any]) -> Array:
        """Each array is used once and never grows, so the file's size bounds the memory."""
        dtype, shape = node["dtype"], node["shape"]
        if not _DTYPES.fullmatch(dtype):
            raise Unheard(f"an array of {dtype!r}")
        if "name" in node:
            array = self._arrays.pop(node["name"])
        else:
            values = self(node["values"])
            array = np.fromiter(values, object, len(values))
        if math.prod(shape) != array.size or max(shape, default=0) > MOST_NUMBERS:
            raise ValueError(f"an array claims the shape {shape} and has {array.size} entries")
        array = array.astype(np.int64) if "[" in dtype else array
        return array.astype(dtype, copy=False).reshape(shape)


def savable(value: Any) -> bool:
    try:
        if type(value) not in (bool, int, float, str):
            Writer()(value, "")
    except Unsavable:
        return False
    return True


def fields_of(thing: Any) -> Record:
    """A dataclass as a record."""
    return {field.name: getattr(thing, field.name) for field in fields(thing)}


def labelled(dims: str, values: Array) -> xr.Variable:
    return xr.Variable(dims.split(), values)


def unlabelled(variable: xr.Variable, dtype: type = float, /, **sizes: int | None) -> Array:
    """The values with their dimensions in the order of `sizes`, where None allows any size."""
    values = variable.transpose(*sizes).values
    if any(size not in (None, own) for size, own in zip(sizes.values(), values.shape, strict=True)):
        raise ValueError(f"an array has the sizes {dict(variable.sizes)} in place of {sizes}")
    return np.ascontiguousarray(values, dtype)


def _coordinates(data: xr.DataArray | xr.Dataset) -> dict[Any, xr.Variable]:
    return dict(data.coords.variables)


def _is_function(value: Any) -> bool:
    return callable(value) and not isinstance(value, torch.distributions.Distribution)


def _unsavable(what: str, where: str) -> Unsavable:
    return Unsavable(
        f"Nothing was saved: {where} is {what}, which a saved file cannot hold. It holds numbers, "
        "text, tuples, arrays, scmdyn's own parts, and the usual distributions of Pyro and torch "
        "with their transforms. Use one of those."
    )
