"""The arguments of `read_tracks`, checked."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from scmdyn._arguments import is_whole
from scmdyn._arrays import Array
from scmdyn._errors import InputError, not_among
from scmdyn._plain import components, number_in
from scmdyn.graph.scene import AXIS_NAMES
from scmdyn.io.arrays import checked_labels
from scmdyn.io.tables.header import Chosen

_BOX = ("left", "top", "right", "bottom", "width", "height")
_FIELDS = ("time", "frame", "body", *AXIS_NAMES, "angle", "confidence", *_BOX)


@dataclass(frozen=True)
class Options:
    fps: float | None
    scale: float | None
    axes: dict[str, int] | None  # the sign of each
    bodies: dict[str, Hashable] | None  # the new label of each, by its name in the file
    origin: Any
    from_zero: bool | None
    confidence: float | None
    run: str | None
    decimal: str | None
    repeats: str | None

    def kept(self, names: list[str]) -> list[str]:
        """Those that `bodies` may ask for, alone or as a part of a name such as "cue/top"."""
        if self.bodies is None:
            return names
        paths = [f"/{body}/" for body in self.bodies if "/" in body]
        asked = [n for n in names if n in self.bodies or any(f"/{n}/" in path for path in paths)]
        return asked or names[:1]  # which may yet be named by its title or its file

    def origin_along(self, axes: Sequence[str]) -> Array:
        given = components(self.origin, axes, "origin")
        point = np.array([number_in(x) for x in (given if np.iterable(given) else [given])], float)
        if len(point) != len(axes) or not np.isfinite(point).all():
            raise InputError(
                f"origin needs {len(axes)} numbers, one for each axis, not {self.origin!r}."
            )
        return point


def positive(name: str, value: Any) -> float | None:
    if value is None:
        return None
    number = number_in(value)
    if number is None or not 0 < number < np.inf:
        raise InputError(f"{name} must be a number above zero, not {value!r}.")
    return number


def one_of(name: str, value: Any, valid: Sequence[str]) -> str | None:
    if value is not None and not (isinstance(value, str) and value in valid):
        raise not_among(f"{name} value", value, valid)
    return value


def checked_encoding(encoding: Any) -> str:
    try:
        "".encode(encoding)
    except (LookupError, TypeError):
        raise InputError(
            f'encoding={encoding!r} is unknown. Pass one such as "cp1252" or "utf-16".'
        ) from None
    return encoding


def renaming(bodies: Any) -> dict[str, Hashable] | None:
    if bodies is None:
        return None
    if isinstance(bodies, pd.Series) and not isinstance(bodies.index, pd.RangeIndex):
        if bodies.index.dtype.kind in "iu":
            raise InputError(
                "bodies is a Series whose index could be old names or row numbers. Pass "
                ".to_dict() to rename bodies, or .tolist() to pick them."
            )
        bodies = bodies.to_dict()
    if isinstance(bodies, set | frozenset):
        bodies = sorted(bodies, key=str)
    old = checked_labels(bodies)
    if not old:
        raise InputError('bodies is empty. Name some, as in ["cue"], or leave it out.')
    new = checked_labels(list(bodies.values())) if isinstance(bodies, Mapping) else old
    return dict(zip(map(str, old), new, strict=True))


def signed(axes: Any) -> dict[str, int] | None:
    if axes is None:
        return None
    ordered = isinstance(axes, Iterable) and not isinstance(axes, Set | Mapping)
    listed = list(getattr(axes, "values", axes)) if ordered else []
    found = [re.fullmatch(r"([+-]?)([xyz])", str(axis).lower()) for axis in listed]
    signs = {each[2]: -1 if each[1] == "-" else 1 for each in found if each}
    if not 0 < len(signs) == len(listed):
        raise InputError(f'axes must list different axes, such as ("x", "-z"), not {axes!r}.')
    return signs


def chosen_columns(columns: Any) -> Chosen:
    columns = columns.to_dict() if isinstance(columns, pd.Series) else columns
    if not isinstance(columns, Mapping | None):
        raise InputError(f'columns must be a dict such as {{"x": "u"}}, not {columns!r}.')
    chosen: dict[str | int, tuple[str, str]] = {}
    for field, given in (columns or {}).items():
        if field not in _FIELDS:
            raise not_among("field", field, _FIELDS)
        if isinstance(given, Mapping | pd.Series):
            by_body = dict(given.items())
        elif isinstance(given, list | tuple | range | np.ndarray | pd.Index):
            by_body = dict(enumerate(given))
        else:
            by_body = {"": given}
        for body, key in by_body.items():
            is_place = is_whole(key)
            if not (is_place or isinstance(key, str)) or key in chosen:
                raise InputError(
                    f"columns gives {key!r} for {field!r}. Give each field a column of its own, by "
                    "its name or by its number from 0."
                )
            own = {"left": "x", "top": "y"}.get(field, str(field))
            chosen[int(key) if is_place else key] = own, str(body)
    return chosen
