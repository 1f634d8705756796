"""Says whose each column is, from its own name and from the rows of names beside the header."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from scmdyn.graph.scene import AXIS_NAMES
from scmdyn.io.tables.cells import Row, folded
from scmdyn.io.tables.layouts import Layout
from scmdyn.io.tables.names import CLOCKS, Column, is_other_quantity
from scmdyn.io.tables.units import LENGTHS, UNITS, without_unit

#: A title that names a run, not a body.
RUN = r"(?:run|trial|take)[ _]?#? ?\d+"


def with_bodies(columns: list[Column], name_rows: Sequence[Row], layout: Layout) -> list[Column]:
    """The columns with their bodies. A table's only body may have no name."""
    for row in name_rows[-1:]:
        if len({cell for cell in row if re.fullmatch(RUN, cell, re.I)}) > 1:
            columns, name_rows = [replace(c, run=row[c.place]) for c in columns], []
    shared = [column for column in columns if column.field in (*CLOCKS, "body")]
    owned = [column for column in columns if column not in shared]
    owned = _spelled_alike(_named_once(_bracketed(owned)))
    has_labels = any(column.field == "body" for column in shared)
    owned = _beside_plain(owned, "" if has_labels else layout.siblings)
    if name_rows and (repeats(owned) or not any(column.body for column in owned)):
        owned = _named_from(name_rows, layout.name_parts, owned)
    owned = _numbered(owned)
    return sorted(shared + owned, key=lambda column: column.place)


def _bracketed(columns: list[Column]) -> list[Column]:
    """Several unknown units, as in "x (cue)" and "x (red)", are bodies."""
    unknown = {c.unit for c in columns if c.field == "x" and not c.body} - UNITS - {""}
    if len(unknown) < 2:
        return columns
    return [replace(c, body=c.unit, unit="") if c.unit in unknown else c for c in columns]


def _named_once(columns: list[Column]) -> list[Column]:
    """In "cue X, Y, Z", the name holds until the next one."""
    if {column.field for column in columns if not column.body} & {"x", "y"} != {"y"}:
        return columns
    named, body = [], ""
    for column in columns:
        body = column.body or body
        named.append(replace(column, body=body))
    return named


def _spelled_alike(columns: list[Column]) -> list[Column]:
    """The "Cue" of "Cue_x" is that of "cue_y", unless there is a "cue_x" too."""
    first = {folded(column.body): column.body for column in reversed(columns)}
    alike = [replace(column, body=first[folded(column.body)]) for column in columns]
    return alike if repeats(alike) == repeats(columns) else columns


def _named_from(name_rows: Sequence[Row], parts: str, columns: list[Column]) -> list[Column]:
    """Of a name's parts, such as an animal and its nose, those that tell the bodies apart count."""
    named: dict[Column, list[str]] = {}
    for column in columns:
        names, unit = list[str](), column.unit
        for row in name_rows:
            name, stated = without_unit(row[column.place])
            name, unit = (name, unit or stated) if stated in LENGTHS else (row[column.place], unit)
            names += next(re.finditer(parts, name, re.I)).groups("")
        if not any(map(_is_quantity, names)):
            named[replace(column, unit=unit)] = [*names, column.body]
    levels = list(zip(*named.values(), strict=True))
    telling = [level for level in levels if len(set(level)) > 1]
    telling = telling or [level for level in levels if any(level)][-1:]
    return [
        replace(column, body="/".join({level[place]: None for level in telling if level[place]}))
        for place, column in enumerate(named)
    ]


def _is_quantity(name: str) -> bool:
    """Whether a name over x and y is all of the kind "Velocity (m/s)"."""
    return all(map(is_other_quantity, without_unit(name)[0].split() or [""]))


def _beside_plain(columns: list[Column], siblings: str) -> list[Column]:
    """Beside a plain "x", only `siblings` such as "x 2" are bodies, and "x smoothed" is none."""
    bodies = {column.body for column in columns if column.field in AXIS_NAMES}
    if "" not in bodies:
        return columns
    others = {body for body in bodies if body and re.fullmatch(siblings, body)}
    if {"0", "1"} <= others:  # which leaves the plain one no number
        others = set()
    first = "" if not others else "0" if "1" in others else "1"
    return [replace(c, body=c.body or first) for c in columns if c.body in {"", *others}]


def _numbered(columns: list[Column]) -> list[Column]:
    """Columns of the very same name, as in "x, y, x, y", are those of bodies 0, 1 and so on."""
    keys = [replace(column, place=0) for column in columns]
    counts, seen = Counter(keys), Counter[Column]()
    repeated = {key.body for key in keys if counts[key] > 1 and key.field in AXIS_NAMES}
    numbered = []
    for column, key in zip(columns, keys, strict=True):
        if column.body in repeated:
            column = replace(column, body=f"{column.body}/{seen[key]}".removeprefix("/"))
        numbered.append(column)
        seen[key] += 1
    return numbered


def repeats(columns: list[Column]) -> int:
    """How many columns hold what another does already."""
    return len(columns) - len({(c.field, c.body, c.run, c.rank) for c in columns})
