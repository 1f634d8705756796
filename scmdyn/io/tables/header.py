"""Finds the header among some rows, and says what each column holds."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, takewhile
from typing import TypeAlias
from unicodedata import normalize

from scmdyn.graph.scene import AXIS_NAMES
from scmdyn.io.tables.bodies import repeats, with_bodies
from scmdyn.io.tables.cells import Row, figures_in, filled, is_remark, is_worded, title_in
from scmdyn.io.tables.layouts import LAYOUTS, PLAIN, Layout
from scmdyn.io.tables.names import CLOCKS, Column, meanings
from scmdyn.io.tables.units import FRAMES, UNITS, unit_of, without_unit

#: The field and the body of each column that the user picked, by its name or its place.
Chosen: TypeAlias = Mapping[str | int, tuple[str, str]]


@dataclass(frozen=True)
class Header:
    """The `columns` that can be read, of `width` in all, over the data that `sample` starts."""

    layout: Layout
    columns: list[Column]
    width: int
    length: int  # the rows before the data
    sample: list[Row]
    stated: Mapping[str, str]  # see `Layout.states`
    title: str = ""
    title_is_below: bool = False  # so that more titles may follow, with no header of their own
    holds_tracks: bool = True

    def all(self, *fields: str) -> list[Column]:
        return [column for column in self.columns if column.field in fields]

    def cells(self, column: Column) -> Row:
        return [row[column.place] if column.place < len(row) else "" for row in self.sample]


def layouts_of(top: Sequence[Row]) -> list[Layout]:
    """Those whose marks are in the rows, and last the plain table.

    A program that writes other tables beside its tracks is left to tell them apart by itself.
    """
    # Marks are in the first row or in rows with words, and most rows need no search.
    rows = [row for row in top if any(row)]
    worded = [row for row in rows[1:] if re.search("[a-df-z]", "".join(row), re.I)]
    text = normalize("NFKC", _text(rows[:1] + worded))
    marked = [layout for layout in LAYOUTS if re.search(layout.mark, text, re.I | re.M)]
    return marked[:1] if marked[0].other_sections else marked


def header_in(top: list[Row], layouts: Sequence[Layout], chosen: Chosen) -> Header | None:
    """The first header in the rows, by the first layout that finds one."""
    for layout in layouts:
        if header := _written(top, layout, chosen) or _unwritten(top, layout, chosen):
            return header
    return None


def _written(top: list[Row], layout: Layout, chosen: Chosen) -> Header | None:
    """The best of the rows that name a position, up to the data under the first of them."""
    candidates: dict[int, list[Column]] = {}
    data: Row = []
    for row, cells in enumerate(top):
        figures = figures_in(cells)
        if candidates and figures >= min(2, max(len(filled(cells)), 1)):
            data = cells
            break
        if not 2 * figures < len(filled(cells)):
            continue
        columns = _columns(cells, top[:row], layout, chosen)
        if _has(columns, AXIS_NAMES) and not _has(columns, CLOCKS):
            columns = _columns(_completed(top, row), top[:row], layout, chosen)
        if _complete(columns, chosen) and (not figures or _named_clock(columns, chosen)):
            candidates[row] = columns

    def merit(row: int) -> tuple[bool, int, int]:
        axes = {column.field for column in candidates[row]}.intersection(AXIS_NAMES)
        return _has(candidates[row], CLOCKS), len(axes), -abs(_extent(top[row]) - _extent(data))

    # One cell over several columns is a title, whatever its words.
    rows = [row for row in candidates if _extent(top[row]) > 1 or _extent(data) < 2]
    if not rows:
        return None
    best = max(rows, key=merit)
    return _described(top[:best], top[best], top[best + 1 :], candidates[best], layout)


def _unwritten(top: list[Row], layout: Layout, chosen: Chosen) -> Header | None:
    """For data with no names over them, which the layout or the user knows by their places."""
    if not layout.unwritten and not any(isinstance(key, int) for key in chosen):
        return None

    def is_data(row: Row) -> bool:
        """A program's rows start with a number, and a user's may start with a body's name."""
        return figures_in(row) >= 2 and (not layout.unwritten or bool(figures_in(row[:1])))

    above = list(takewhile(lambda row: not is_data(row), top))
    data, stated = top[len(above) :], _stated(above, layout)
    names = list(layout.unwritten)
    if "markers" in layout.states:  # whose columns may follow the clocks, or stand alone
        markers = filter(None, stated.get("markers", "").split("\t"))
        clocked = max(map(_extent, data), default=0) % len(AXIS_NAMES) == len(names)
        names = names * clocked + [f"{marker} {axis}" for marker in markers for axis in AXIS_NAMES]
    else:
        names = _padded(names, max([len(names), *map(len, data)]))
    columns = _columns(names, above, layout, chosen)
    if not data or not _complete(columns, chosen):
        return None
    return Header(layout, columns, len(names), len(above), data, stated)


def _columns(cells: Row, above: list[Row], layout: Layout, chosen: Chosen) -> list[Column]:
    """What a row would say of the columns, if it were the header."""
    names, picked = [], []
    by_name = {key.casefold(): own for key, own in chosen.items() if isinstance(key, str)}
    for place, written in enumerate(cells):
        name = normalize("NFKC", written.replace("º", "°"))
        run = re.search(layout.run, name, re.I)
        name, unit = without_unit(name.replace(run[0], "") if run else name)
        column = Column(place, written or str(place), unit=unit, run=run[1] if run else "")
        own = chosen.get(place) or by_name.get(written.casefold()) or by_name.get(name.casefold())
        if own:
            picked.append(_picked(name, column, *own))
        elif layout.stacked:
            stack = [row[place] if place < len(row) else "" for row in above if any(row)]
            names.append(("\t".join(["", *stack, name]), column))
        elif name:
            names.append((name, column))
    found = _matched(names, layout.columns) if layout.columns else meanings(names)
    if _has(picked, AXIS_NAMES):
        found = [column for column in found if not column.body]
    fields = {column.field for column in picked}
    found = [column for column in found if column.field not in fields]
    return sorted(picked + found, key=lambda column: column.place)


def _picked(name: str, column: Column, field: str, body: str) -> Column:
    """A column of the user's choice. Its name may still give its unit, or say it counts frames."""
    own = next(iter(meanings([(name, column)])), column)
    *words, last = re.split("[ _/]", name)
    suffix = unit_of(last) if words and field == "time" and unit_of(last) in UNITS else ""
    unit = FRAMES if own.field == "frame" and field == "time" else own.unit or suffix
    return replace(column, field=field, body=body, unit=unit, rank=-1)


def _matched(names: Sequence[tuple[str, Column]], patterns: Mapping[str, str]) -> list[Column]:
    columns = []
    for name, column in names:
        for field, pattern in patterns.items():
            if found := re.fullmatch(pattern, name, re.I):
                parts = found.groupdict("")
                field = field.format(parts.get("part", "").lower())
                columns.append(replace(column, field=field, body=parts.get("body", "")))
                break
    return columns


def _completed(top: list[Row], row: int) -> Row:
    """The row, with a clock's name from just above or below it in place of an empty cell."""
    cells = list(top[row])
    above, below = [r for r in top[:row] if any(r)], [r for r in top[row + 1 :] if any(r)]
    for near in above[-1:] + below[:2]:
        for place, written in enumerate(near[: len(cells)]):
            if not cells[place] and _has(_plainly(written), CLOCKS):
                cells[place] = written
    return cells


def _described(
    before: list[Row], names: Row, after: list[Row], columns: list[Column], layout: Layout
) -> Header:
    """With what the rows above and below the column names add: units, bodies, runs and a title."""
    width, above = len(names), [row for row in before if any(row)]
    length, titles_below, units, name_rows = _below(names, after)
    units = _padded(units, width)
    columns = [replace(c, unit=c.unit or unit_of(units[c.place])) for c in columns]

    lead = next(place for place, cell in enumerate(names) if cell)
    titles = [row for row in above[-2:] if is_remark(row) and any(row[: lead + 1])]
    title = next(filter(None, map(title_in, reversed(titles + titles_below))), "")
    # Tracker names its one mass just above the header, and Kinovea each track below it.
    tracker = names[0] == "t" and bool(titles) and before[-1] in titles
    if layout.name_rows:
        name_rows = [
            r for r in above if re.fullmatch(layout.name_rows, next(filter(None, r)), re.I)
        ]
    elif not name_rows and above and above[-1] not in titles and any(above[-1][lead + 1 :]):
        # The row could be a key and its value, unless there are bodies to tell apart.
        name_rows = above[-1:] if repeats(columns) or not above[-1][lead] else []
    elif not name_rows and (tracker or (titles_below and layout is not PLAIN)):
        name_rows = [[title]]
    name_rows = [list(accumulate(_padded(row, width), _carried)) for row in name_rows]

    other = layout.other_sections and re.search(layout.other_sections, _text(above), re.I | re.M)
    return Header(
        layout,
        with_bodies(columns, name_rows, layout),
        width,
        len(before) + 1 + length,
        after[length:],
        _stated(above, layout),
        title,
        title_is_below=bool(titles_below),
        holds_tracks=not other,
    )


def _below(names: Row, after: list[Row]) -> tuple[int, list[Row], Row, list[Row]]:
    """How many rows lie between the header and its data; and their titles, units and names."""
    length, titles, units, name_rows = 0, [], [], []
    for count, row in enumerate(after, 1):
        if not any(row):
            continue
        # Under an empty corner pandas labels the rows that name the bodies, and then the index.
        label = "" if names[0] else row[0]
        if label and (is_worded(row) or _plainly(label)):
            name_rows += [row] if any(row[1:]) else []
        elif not is_worded(row):
            break
        elif is_remark(row) and unit_of(filled(row)[0]) not in UNITS:
            titles.append(row)
        else:
            units = row  # the last, since TrackMate has two more rows of names before it
        length = count
    return length, titles, units, name_rows


def _stated(above: Sequence[Row], layout: Layout) -> dict[str, str]:
    text = _text(above)
    found = {fact: re.search(pattern, text, re.I | re.M) for fact, pattern in layout.states.items()}
    return {**layout.assumes, **{fact: match[1] for fact, match in found.items() if match}}


def _plainly(written: str) -> list[Column]:
    name, unit = without_unit(written)
    return meanings([(name, Column(0, written, unit=unit))])


def _has(columns: Sequence[Column], fields: Sequence[str]) -> bool:
    return any(column.field in fields for column in columns)


def _complete(columns: Sequence[Column], chosen: Chosen) -> bool:
    found = {(column.field, column.body) for column in columns}
    return _has(columns, AXIS_NAMES) and found.issuperset(chosen.values())


def _named_clock(columns: Sequence[Column], chosen: Chosen) -> bool:
    return any(column.field in CLOCKS and column.place not in chosen for column in columns)


def _carried(left: str, cell: str) -> str:
    """A name stands over the first of its columns only."""
    return cell or left


def _text(rows: Sequence[Row]) -> str:
    return "\n".join("\t".join(row) for row in rows if any(row))


def _extent(row: Row) -> int:
    return max((place for place, cell in enumerate(row, 1) if cell), default=0)


def _padded(row: Row, width: int) -> Row:
    return (row + [""] * width)[:width]
