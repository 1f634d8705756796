"""The numbers under a header, gathered by frame and body."""

from collections.abc import Sequence
from dataclasses import dataclass
from unicodedata import normalize

import numpy as np
import pandas as pd

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn._formats import moment
from scmdyn.io.tables import limits
from scmdyn.io.tables.cells import (
    DATE,
    GAPS,
    TIME_OF_DAY,
    decimal_mark,
    decoded,
    folded,
    labels_of,
    numbers,
    seconds,
)
from scmdyn.io.tables.header import Header
from scmdyn.io.tables.names import Column
from scmdyn.io.tables.sources import Table

_NO_BODY = -1
_SUMMARIES = ("total", "sum", "mean", "average")  # as a spreadsheet labels a row below the data


@dataclass(frozen=True)
class Rows:
    """`values[column, row]`, and each row's `number`, for messages.

    Where a column says whose a row is, `body[row]` is a place in `labels`, or `_NO_BODY`.
    """

    number: Array
    values: Array
    body: Array | None
    labels: list[str]


def rows_of(
    table: Table, header: Header, used: Sequence[Column], body: Column | None, decimal: str | None
) -> Rows:
    """Reads the table on to the end of the section."""
    name, cure = table.name, "Pick fewer columns with axes= or bodies=, or split it."
    if not header.layout.other_sections:  # whose rows would count too
        to_come = (table.rows - table.passed) * len(used)
        limits.within(to_come, limits.MOST_NUMBERS, "values", name, cure)
    timed = [column for column in used if column.unit in (DATE, TIME_OF_DAY)]
    sample = [cell for column in used if column not in timed for cell in header.cells(column)]
    decimal = decimal or decimal_mark(sample, table.separator == ";", name)
    blocks, row_numbers, codes = [np.empty((len(used), 0))], [np.empty(0, int)], [np.empty(0, int)]
    count, written = 0, dict[str, int]()
    for chunk in table.chunks(header.width, body.place if body else None, decimal):
        count += len(chunk) * len(used)
        limits.within(count, limits.MOST_NUMBERS, "values or more", name, cure)
        columns = [
            seconds(chunk[column.place], column.unit, column.written, name)
            if column in timed
            else numbers(chunk[column.place], decimal, column.written, name)
            for column in used
        ]
        blocks.append(np.stack(columns))
        row_numbers.append(chunk.index.to_numpy())
        if body:
            codes.append(_codes(chunk[body.place], written, header.layout.strays, name))
    number, values = np.concatenate(row_numbers), np.concatenate(blocks, axis=1)
    rows = Rows(number, values, np.concatenate(codes) if body else None, list(written))
    for label in (label for label in written if folded(label) in _SUMMARIES):
        if len(own := number[rows.body == written[label]]) == 1:
            raise InputError(f"Row {own[0]} of {name} is a {label!r} of other rows. Delete it.")
    return rows


def _codes(cells: pd.Series, written: dict[str, int], strays: bool, name: str) -> Array:
    """Each cell's place in `written`, which grows."""
    local, found = pd.factorize(cells)
    empty = (*GAPS, "-1") if strays else ("",)
    texts = [normalize("NFC", decoded(str(cell).strip(), name)) for cell in found]
    places = [
        _NO_BODY if t.lower() in empty else written.setdefault(t, len(written)) for t in texts
    ]
    return np.array([*places, _NO_BODY])[local]


def bodies_in(body: Array, written: list[str], clock: Array) -> tuple[Array, list[str]]:
    """Each row's place in the sorted labels, where two ways of typing a name are one body.

    "a" and "A" stay apart if one frame has both.
    """
    counts = np.bincount(body - _NO_BODY, minlength=len(written) + 1)[1:]
    spellings: dict[str, list[int]] = {}
    for code in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
        spellings.setdefault(folded(written[code]), []).append(code)
    names = {code: written[code] for codes in spellings.values() for code in codes}
    for codes in (codes for codes in spellings.values() if len(codes) > 1):
        frames = np.concatenate([np.unique(clock[body == code]) for code in codes])
        if len(np.unique(frames)) == len(frames):
            names |= dict.fromkeys(codes, written[codes[0]])
    places, labels = pd.factorize(pd.Series(labels_of(list(names.values()))), sort=True)
    lookup = np.full(len(written) + 1, _NO_BODY)
    lookup[list(names)] = places
    return lookup[body], [str(label) for label in labels]


def gridded(
    rows: Rows, clock: Array, field: str, bodies: Sequence[int], repeats: str | None, name: str
) -> tuple[Array, Array]:
    """The sorted clock, and `values[column, frame, body]` for some places in `rows.labels`."""
    if rows.body is None and (clock[1:] > clock[:-1]).all():
        return clock, rows.values[..., None]
    frame, time = pd.factorize(clock, sort=True)
    limits.grid_within(len(time), len(bodies), len(rows.values), name)
    taken, cell = np.arange(len(frame)), frame
    if rows.body is not None:
        slot = np.append(pd.Index(bodies).get_indexer(range(len(rows.labels))), -1)[rows.body]
        taken = taken[slot >= 0]
        cell = (frame * len(bodies) + slot)[taken]
    if np.bincount(cell).max(initial=0) > 1:
        again = pd.Series(cell).duplicated(repeats or "first").to_numpy()
        if repeats is None:
            row, first = taken[again.argmax()], taken[np.argmax(cell == cell[again.argmax()])]
            whose = "" if rows.body is None else f"body {rows.labels[rows.body[row]]} at "
            raise InputError(
                f"Row {rows.number[row]} of {name} repeats {whose}{field} {moment(clock[row])}, "
                f'from row {rows.number[first]}. Pass repeats="first" or "last" to keep one, and '
                "keep one run in each file."
                + ' If a column tells the bodies apart, name it with columns={"body": ...}.'
                * (rows.body is None)
            )
        taken, cell = taken[~again], cell[~again]
    grid = np.full((len(rows.values), len(time) * len(bodies)), np.nan)
    grid[:, cell] = rows.values if len(taken) == len(frame) else rows.values[:, taken]
    return time, grid.reshape(len(grid), len(time), len(bodies))


def require(filled: Array, number: Array, field: str, name: str) -> None:
    if not filled.all():
        raise InputError(
            f"Row {number[filled.argmin()]} of {name} has no {field}. Fill it in or delete it."
        )
