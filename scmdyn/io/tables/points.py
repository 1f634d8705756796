"""Which columns of a section are read, for each of the points that it tracks."""

import re
from dataclasses import replace
from typing import TypeAlias

from scmdyn._errors import InputError, not_among
from scmdyn.graph.scene import AXIS_NAMES
from scmdyn.io.tables.cells import decoded, filled
from scmdyn.io.tables.header import Header
from scmdyn.io.tables.names import CLOCKS, Column, best

#: A point's columns, by their fields.
Point: TypeAlias = dict[str, Column]

_CORNERS = (("min", "max"), ("tl", "br"))
_NUMBERED_CORNERS = (("1", "2"), ("0", "1"))
_CENTRES = {"center", "centre", "centroid"}


def one_run(header: Header, run: str | None, name: str) -> tuple[Header, str]:
    """Only the columns of the run that is asked for, and its name, if the header has runs."""
    runs = list(dict.fromkeys(column.run for column in header.all(*AXIS_NAMES) if column.run))
    own = picked_run(runs, run, name) if runs else ""
    return replace(header, columns=[c for c in header.columns if c.run in ("", own)]), own


def picked_run(runs: list[str], run: str | None, name: str) -> str:
    if run is None and len(runs) > 1:
        raise InputError(f"{name} holds the runs {runs}. Pick one with run={runs[0]!r}.")
    if run is not None and run not in runs:
        raise not_among("run", run, runs)
    return run or next(iter(runs), "")


def points_of(header: Header, name: str) -> tuple[dict[str, Point], Column | None]:
    """The points by name, and the column that says whose each row is, if there is one."""
    candidates: dict[str, dict[str, list[Column]]] = {c.body: {} for c in header.all(*AXIS_NAMES)}
    for column in header.columns:
        owner = column.body
        if column.field == "confidence" and len(candidates) == 1:
            (owner,) = candidates
        if owner in candidates and column.field not in (*CLOCKS, "body"):
            candidates[owner].setdefault(column.field, []).append(column)
    names = list(candidates)
    if all(each.isdecimal() for each in names):
        names.sort(key=int)
    body = _body_column(header, name)
    names = _less_corners(header, names, name)
    if body and len(names) > 1 and body.rank > 1:
        body = None  # beside points that have names, an "id" or a "name" is something else
    points = {
        decoded(each, name): {field: _only(own, name) for field, own in candidates[each].items()}
        for each in names
    }
    return points, body


def _only(columns: list[Column], name: str) -> Column:
    first, *others = best(columns)
    if others and first.field != "confidence":
        raise first.clash(others[0], name)
    return first


def _body_column(header: Header, name: str) -> Column | None:
    clocks = header.all(*CLOCKS)
    stamps = filled(header.cells(clocks[0])) if clocks else []

    def tells_nothing(column: Column) -> bool:
        """With one row to a frame, a column that is empty or counts the rows names no bodies."""
        labels = set(header.cells(column)) - {""}
        one_each = len(set(stamps)) == len(stamps) > 2
        return column.rank > 0 and one_each and len(labels) in (0, len(stamps))

    columns = [column for column in header.all("body") if not tells_nothing(column)]
    return _only(columns, name) if columns else None


def _less_corners(header: Header, names: list[str], name: str) -> list[str]:
    """The corners of a box are no bodies. Its centre is read in their place, or asked for."""
    of_one_thing = header.all("body") or any(not c.body for c in header.all("confidence"))
    pairs = _CORNERS + (_NUMBERED_CORNERS if of_one_thing and not header.all("z") else ())
    ends = {each: re.sub(r"^(bb?ox|bb)[ _]", "", each.lower()) for each in names}
    found = set(ends.values()) - _CENTRES
    is_box = any(pair[0] in found and found <= set(pair) for pair in pairs)
    corners = [each for each in names if is_box and ends[each] in found]
    if not corners or any(column.rank < 0 for column in header.all("x")):
        return names
    if others := [each for each in names if each not in corners]:
        return others
    columns = [c.written for each in corners for c in header.all("x", "y") if c.body == each]
    sides = dict(zip(("left", "top", "right", "bottom"), columns, strict=False))
    sides |= {} if len(corners) > 1 else {"width": "w", "height": "h"}
    raise InputError(
        f"The columns {columns} of {name} look like the corners of a box. For its centre, pass "
        f"columns={sides}. If they are bodies, list them, as in "
        f"columns={ {'x': columns[::2], 'y': columns[1::2]} }."
    )
