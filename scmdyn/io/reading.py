"""One table as tracks, in the units and directions that the user asked for."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from scmdyn._arrays import Array
from scmdyn._errors import InputError, not_among
from scmdyn.graph.scene import AXIS_NAMES
from scmdyn.io.cells import ANGLES, LENGTHS, TIMES, decoded, labels_of
from scmdyn.io.header import CLOCKS, Column, Header
from scmdyn.io.rows import gridded, rows_of


@dataclass(frozen=True)
class Tracks:
    """One table's `values[time, body, field]`, for the bodies `kept` of all its `labels`."""

    name: str
    time: Array
    values: Array
    fields: list[str]
    kept: list[Hashable]
    labels: list[Hashable]
    from_zero: bool
    rounded: bool  # its times are still to be put on the grid of fps


@dataclass(frozen=True)
class Reading:
    fps: float | None
    scale: float | None
    axes: dict[str, int] | None
    origin: Sequence[float] | None
    confidence: float | None
    wanted: set[str] | None
    decimal: str | None
    repeats: str | None

    def tracks(self, header: Header, label: Hashable | None, unnamed: Hashable) -> Tracks:
        """`label` replaces the name of the table's only body, and `unnamed` stands in for none."""
        name, layout = header.table.name, header.layout
        (clock, step), (axes, fields) = self._clock(header), self._fields(header)
        owners = list({c.body: None for c in header.columns if c.field in AXIS_NAMES})
        if all(owner.isdecimal() for owner in owners):
            owners.sort(key=int)
        labels = labels_of([decoded(each, name) for each in owners]) if any(owners) else [unnamed]
        tidy = header.column("body") is not None
        if not tidy:
            labels, kept = self._kept(labels, label, name)
            owners = [owners[place] for place in kept] or owners[:1]
        groups = [[_needed(header, field, owner) for field in fields] for owner in owners]
        rows = rows_of(header, clock, groups, self.decimal)
        if tidy:
            labels, kept = self._kept(rows.labels, label, name)
        slots = kept if tidy else range(len(groups))
        time, values = gridded(rows, slots, self.repeats, clock.field if clock else "frame", name)
        values, groups = values[:, : len(kept)], groups[: max(len(kept), 1)]
        if self.confidence is not None:
            values[values[..., -1] < self.confidence] = np.nan
        if layout.zero_is_gap:
            values[~values[..., [f in AXIS_NAMES for f in fields]].any(axis=2)] = np.nan
        if layout.image and not self.axes and "z" in axes:
            flat = not np.nan_to_num(rows.values[..., fields.index("z")]).any()
            axes = {axis: sign for axis, sign in axes.items() if axis != "z" or not flat}
        values, fields = self._converted(values, groups, axes, name)
        rounded = self.fps is not None and clock is not None and clock.field == "time"
        own = [labels[place] for place in kept]
        return Tracks(name, step(time), values, fields, own, labels, layout.from_zero, rounded)

    def _clock(self, header: Header) -> tuple[Column | None, Callable[[Array], Array]]:
        """The column that times the rows, and the function that turns it into seconds."""
        fields, name = {column.field for column in header.columns}, header.table.name
        if "time" in fields and (self.fps is None or "frame" not in fields):
            column = _needed(header, "time")
            return column, lambda time: time * TIMES.get(decoded(column.unit, name), 1.0)
        rate = self.fps or pd.to_numeric(
            header.stated(header.layout.rate).replace(",", "."), errors="coerce"
        )
        if not rate > 0:
            raise InputError(
                f"{name} has frame numbers and no times. Pass fps=, the frames in a unit of time."
            )
        return header.column("frame"), lambda frame: frame / rate

    def _fields(self, header: Header) -> tuple[dict[str, int], list[str]]:
        """The sign of each axis to keep, and the fields to read, with those axes first."""
        has, layout = {column.field for column in header.columns}, header.layout
        usual = {a: -1 if layout.image and a == "y" else 1 for a in AXIS_NAMES if a in has}
        axes = self.axes or usual
        fields = list(axes | usual if layout.zero_is_gap else axes) or ["x"]
        fields += ["angle"] * ("angle" in has and len(axes) == 2)
        return axes, fields + ["confidence"] * (self.confidence is not None)

    def _kept(
        self, labels: list[Hashable], label: Hashable | None, name: str
    ) -> tuple[list[Hashable], list[int]]:
        if label is not None and len(labels) > 1:
            raise InputError(
                f"{name} has {len(labels)} bodies, and a dict of files names one in each. Pass a "
                "list of files, and rename their bodies with bodies=."
            )
        labels = labels if label is None else [label]
        wanted = [self.wanted is None or str(each) in self.wanted for each in labels]
        return labels, np.flatnonzero(wanted).tolist()

    def _converted(
        self, values: Array, groups: list[list[Column]], axes: dict[str, int], name: str
    ) -> tuple[Array, list[str]]:
        """The axes and the angle, in the scene's units and directions."""
        fields = [column.field for column in groups[0]]
        kept = [*axes, *["angle"] * ("angle" in fields)]
        places = [fields.index(field) for field in kept]
        values = values if kept == fields else values[..., places]
        units = [[decoded(group[place].unit, name) for place in places] for group in groups]
        lengths = {unit for own in units for unit in own[: len(axes)]}
        converted = self.scale is None and lengths <= set(LENGTHS)
        doubted = lengths - {""} if self.scale else lengths
        if not converted and len({LENGTHS.get(unit, unit) for unit in doubted}) > 1:
            raise InputError(
                f"The positions in {name} have the units {sorted(lengths)}. Give them all one "
                "unit, or where only some state it, pass its length as scale=."
            )
        sizes = np.full((len(groups), len(kept)), self.scale or 1.0)
        for own, size in zip(units, sizes, strict=True):
            if converted:
                size[: len(axes)] = [LENGTHS[unit] for unit in own[: len(axes)]]
            size[: len(axes)] *= list(axes.values())
            if "angle" in kept:
                if own[-1] not in ("", *ANGLES):
                    raise not_among("unit of angle", own[-1], ("rad", "deg"))
                mirror = np.prod(list(axes.values())) * (1 if kept[0] < kept[1] else -1)
                size[-1] = ANGLES.get(own[-1], 1.0) * mirror
        if self.origin is not None:
            values[..., : len(axes)] -= _checked_origin(self.origin, len(axes))
        values *= sizes
        return values, [*AXIS_NAMES[: len(axes)], *kept[len(axes) :]]


def _needed(header: Header, field: str, body: str = "") -> Column:
    column = header.column(field, body)
    if column is None:
        has = [c.written for c in header.columns if c.body == body or c.field in CLOCKS]
        raise InputError(
            f"{header.table.name} has no column {field!r}{body and f' for {body!r}'}, only {has}. "
            f"Name it with columns={{{field!r}: ...}}, or ask for less with axes=, bodies= or "
            "confidence=."
        )
    return column


def _checked_origin(origin: Any, axes: int) -> Array:
    point = pd.to_numeric(np.array(origin, object).ravel(), errors="coerce").astype(float)
    if len(point) != axes or not np.isfinite(point).all():
        raise InputError(f"origin needs {axes} numbers, one for each axis, not {origin!r}.")
    return point
