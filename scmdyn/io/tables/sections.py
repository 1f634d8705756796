"""A table as its sections: each a stretch of data, under a header or a title of its own."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from scmdyn._errors import InferenceWarning, InputError
from scmdyn.io.tables import limits
from scmdyn.io.tables.cells import Row, decoded, figures_in, filled, is_remark, is_worded, title_in
from scmdyn.io.tables.header import Chosen, Header, header_in, layouts_of
from scmdyn.io.tables.layouts import Layout
from scmdyn.io.tables.names import CLOCKS
from scmdyn.io.tables.sources import Table

_MOST_PASSED_OVER = 100  # tables without tracks, one after another


def sections_of(
    tables: Sequence[Table], name: str, chosen: Chosen
) -> tuple[Table, Iterator[Header]]:
    """The one of `tables` that holds tracks, and its headers.

    As each header comes, the table stands at its data, which are to be read before the next.
    """
    found, tops = [], []
    for table in tables:
        top = table.top()
        tops += top
        layouts = layouts_of(top)
        own = {table.place(key) if isinstance(key, int) else key: chosen[key] for key in chosen}
        if header := _next_header(table, layouts, own):
            found.append((table, _sections(table, header, layouts, own)))
    if not found:
        raise _no_header(tops, name, chosen)
    if len(found) > 1:
        sheets = [table.sheet for table, _ in found]
        raise InputError(f"{name} has tracks on the sheets {sheets}. Pick one with sheet=.")
    return found[0]


def _next_header(table: Table, layouts: Sequence[Layout], chosen: Chosen) -> Header | None:
    """Moves past any tables of other things, to the data of the next that has positions."""
    for _ in range(_MOST_PASSED_OVER):
        top = table.top()
        header = header_in(top, layouts, chosen)
        if header is None and _heading(top) == top:
            return None
        table.skip(header.length if header else len(_heading(top)))
        if header and header.holds_tracks:
            return header
        table.skip_data()
    return None


def _sections(
    table: Table, header: Header, layouts: Sequence[Layout], chosen: Chosen
) -> Iterator[Header]:
    for _ in range(limits.MOST_SECTIONS):
        limits.within(header.width, limits.MOST_COLUMNS, "columns or more", table.name)
        yield header
        top = table.top()
        heading, row = _heading(top), table.passed + 1
        if not any(map(figures_in, top)):
            return  # with nothing but remarks below the data
        own = header_in(top[: len(heading) + 1], layouts, chosen)
        if own and (own.all(*CLOCKS) or not header.all(*CLOCKS)):
            following = _next_header(table, layouts, chosen)
        elif all(is_remark(each) for each in heading if is_worded(each)):
            title = title_in(top[0]) if header.title_is_below else ""
            table.skip(1)
            following = replace(header, title=title, sample=table.top())
        else:
            _pass_over(table, header, top[0], row)
            following = _next_header(table, layouts, chosen)
        if following is None:
            return
        header = following
    raise InputError(f"{table.name} has over {limits.MOST_SECTIONS:,} sections. Split it.")


def _pass_over(table: Table, header: Header, first: Row, row: int) -> None:
    """A table of other things may follow the tracks, if a title sets it apart."""
    text = decoded(" | ".join(filled(first)), table.name)[:200]
    if not is_remark(first):
        raise InputError(
            f"Row {row} of {table.name} has {text!r} in place of numbers. Delete it, or if another "
            "table starts there, put a title above that."
        )
    if not header.layout.other_sections:
        warnings.warn(
            f"The table {text!r}, from row {row} of {table.name}, names no positions and is not "
            "read.",
            InferenceWarning,
            stacklevel=4,
        )


def _heading(top: list[Row]) -> list[Row]:
    """The rows before the data. A lone number may be a frame rate, or a body's name."""
    return list(takewhile(lambda row: figures_in(row) < 2, top))


def _no_header(top: list[Row], name: str, chosen: Chosen) -> InputError:
    rows = [row for row in top if any(row)]
    likeliest = max(filter(is_worded, rows), key=len, default=rows[0] if rows else [])
    decoded(" | ".join(rows[0] if rows else []), name)
    return InputError(
        f"{name} has no header row with a position 'x'"
        + (f" and the columns {list(chosen)}" if chosen else "")
        + f". The likeliest row is {' | '.join(likeliest)[:200]!r}. Pick the columns by name or "
        'by number from 0, as in columns={"time": "Zeit", "body": "Nr", "x": 2, "y": 3}, or save '
        "it as CSV with the columns time,body,x[,y[,z]][,angle]."
    )
