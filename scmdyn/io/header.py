"""Finds a table's header and layout, and says what each column holds."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from scmdyn._errors import InputError, not_among
from scmdyn.graph.scene import AXIS_NAMES
from scmdyn.io import limits
from scmdyn.io.cells import FRAMES, UNITS, decoded, without_unit
from scmdyn.io.layouts import LAYOUTS, Layout
from scmdyn.io.sources import Table

CLOCKS = ("time", "frame")
FIELDS = (*CLOCKS, "body", *AXIS_NAMES, "angle", "confidence")
_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,:eE+−-]*")
_MOST_SUBHEADS = 3  # TrackMate has two more rows of names, then one of units


@dataclass(frozen=True)
class Column:
    place: int
    written: str
    field: str
    unit: str
    body: str = ""
    run: str = ""


@dataclass(frozen=True)
class Header:
    """The `columns` that can be read, of `width` in all. The data follow the first `skip` rows."""

    table: Table
    layout: Layout
    columns: list[Column]
    width: int
    skip: int

    def stated(self, pattern: str | None) -> str:
        """What `pattern` captures above the data, or nothing."""
        found = pattern and _search(pattern, self.table.top[: self.skip])
        return found[1] if found else ""

    def column(self, field: str, body: str = "") -> Column | None:
        found = [c for c in self.columns if (c.field, c.body) == (field, body)]
        if len(found) > 1:
            a, b = found[:2]
            cure = f"Pick one with columns={{{field!r}: {a.written!r}}}."
            raise InputError(
                f"{self.table.name} has two columns for {field}{body and f' of {body!r}'}: "
                f"{a.written!r} (column {a.place + 1}) and {b.written!r} (column {b.place + 1}). "
                + (cure if a.written != b.written else "Delete one, or name each one's body.")
            )
        return found[0] if found else None


def header_of(
    tables: Sequence[Table], name: str, chosen: Mapping[str, str], run: str | None
) -> Header:
    """`chosen` gives the column for a field, where the user has picked one."""
    found = [header for table in tables if (header := _header(table, chosen))]
    if not found:
        rows = [row for table in tables for row in table.top if any(row)]
        first = decoded(" | ".join(rows[0] if rows else []), name)
        widest = max((row for row in rows if not _has_number(row)), key=len, default=[])
        raise InputError(
            f"{name} has no header row with a time or a frame, and a position 'x'"
            + (f", that has the columns {list(chosen.values())}" if chosen else "")
            + f". The likeliest row is {(' | '.join(widest) or first)[:200]!r}. Name them, as in "
            'columns={"time": "Zeit", "body": "Nr", "x": "u", "y": "v"}, or save it as CSV with '
            "the columns time,body,x[,y[,z]][,angle]."
        )
    if len(sheets := {header.table.sheet: None for header in found}) > 1:
        raise InputError(f"{name} has tracks on the sheets {list(sheets)}. Pick one with sheet=.")
    header = found[0]
    limits.within(header.width, limits.MOST_COLUMNS, "columns or more", name)
    runs = list({c.run: None for c in header.columns if c.run and c.field in AXIS_NAMES})
    if run is None and len(runs) > 1:
        raise InputError(f"{name} holds the runs {runs}. Pick one with run={runs[0]!r}.")
    if run is not None and run not in runs:
        raise not_among("run", run, runs)
    kept = ("", run or next(iter(runs), ""))
    return replace(header, columns=[c for c in header.columns if c.run in kept])


def _header(table: Table, chosen: Mapping[str, str]) -> Header | None:
    marked = [layout for layout in LAYOUTS.values() if _search(layout.mark, table.top)]
    for row, cells in enumerate(table.top):
        if sum(map(bool, cells)) < 2 or all(_NUMBER.fullmatch(c) for c in cells if c):
            continue
        names = [without_unit(" ".join(cell.split())) for cell in cells]
        for layout in marked:
            columns = _matched(layout, cells, names, chosen)
            fields = {column.field for column in columns}
            counted = layout.count and columns and columns[0].place == 0
            if (
                fields.intersection(AXIS_NAMES)
                and (fields.intersection(CLOCKS) or counted)
                and ("body" in fields) == ("body" in layout.columns)
                and fields.issuperset(chosen)
            ):
                return _described(Header(table, layout, columns, len(cells), row + 1))
    return None


def _matched(
    layout: Layout, cells: list[str], names: list[tuple[str, str]], chosen: Mapping[str, str]
) -> list[Column]:
    picked, columns = {written.casefold(): field for field, written in chosen.items()}, []
    for place, (written, (name, unit)) in enumerate(zip(cells, names, strict=True)):
        parts = {}
        for kind, pattern in layout.columns.items():
            if found := re.fullmatch(pattern, name, re.I):
                parts = {key: text for key, text in found.groupdict().items() if text}
                parts["field"] = parts.pop("axis", "x").lower() if kind == "axis" else kind
                break
        if field := picked.get(written.casefold()) or picked.get(name.casefold()):
            parts = {"field": field}
        elif not parts or parts["field"] in chosen:
            continue
        columns.append(Column(place, written, unit=unit, **parts))
    return columns


def _described(header: Header) -> Header:
    """With what the rows above and below the column names add."""
    top, layout = header.table.top, header.layout
    above = [_padded(row, header.width) for row in top[: header.skip - 1] if any(row)]
    units, skip = [""] * header.width, header.skip
    below = [(end, row) for end, row in enumerate(top, 1) if end > skip and any(row)]
    for end, row in below[:_MOST_SUBHEADS]:
        if any(re.match(r"[-+−]?[.,]?\d", cell) for cell in row):
            break
        bare = [cell.strip("()[] ").casefold() for cell in _padded(row, header.width)]
        if UNITS.intersection(bare):
            units, skip = bare, end
    usual = header.stated(layout.unit).casefold() or layout.usual_unit
    columns = []
    for column in header.columns:
        unit, field = column.unit or units[column.place], column.field
        if field == "time" and unit in FRAMES:
            if any(other.field == "frame" for other in header.columns):
                continue
            field = "frame"
        if field in AXIS_NAMES:
            if not re.search(layout.under, "\t".join(row[column.place] for row in above), re.I):
                continue
            unit = unit or usual
        columns.append(replace(column, field=field, unit=unit))
    return replace(header, columns=_named(columns, above, layout), skip=skip)


def _named(columns: list[Column], above: list[list[str]], layout: Layout) -> list[Column]:
    """With each column's body, from its own name or from the rows above."""
    owned = [column for column in columns if column.field not in (*CLOCKS, "body")]
    if "body" in layout.columns or not owned:
        return columns
    if any(column.body for column in owned):  # beside "X 2", a bare "X" is the first
        return [replace(c, body=c.body or "1") if c in owned else c for c in columns]
    if layout.names:
        rows = [
            row for row in above if re.fullmatch(layout.names, next(filter(None, row), ""), re.I)
        ]
    elif layout.names is None:
        return columns
    else:
        # Text in the first cell alone is a title, except that Tracker names its one mass there.
        several = len({column.field for column in owned}) < len(owned)
        tracker = not several and without_unit(columns[0].written)[0].lower() == "t"
        rows = [row for row in above if (several or not row[0] if any(row[1:]) else tracker)]
        rows = [list(accumulate(row, _carried)) for row in rows[-1:]]
    if layout.joiner and rows:
        rows = [[cell.rpartition(layout.joiner)[part] for cell in rows[0]] for part in (0, 2)]
    telling = [row for row in rows if len({row[column.place] for column in owned}) > 1]
    rows = telling or [row for row in rows if row[owned[0].place]][-1:]
    names = {c.place: "/".join(row[c.place] for row in rows if row[c.place]) for c in owned}
    return [replace(column, body=names.get(column.place, "")) for column in columns]


def _carried(left: str, cell: str) -> str:
    """A name stands over the first of its columns only."""
    return cell or left


def _search(pattern: str, rows: list[list[str]]) -> re.Match[str] | None:
    return re.search(pattern, "\n".join(map("\t".join, rows)), re.I | re.M)


def _has_number(row: list[str]) -> bool:
    return any(map(_NUMBER.fullmatch, row))


def _padded(row: list[str], width: int) -> list[str]:
    return (row + [""] * width)[:width]
