"""The rows under a header, gathered by frame and body."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.io import limits
from scmdyn.io.cells import GAPS, decimal_mark, decoded, labels_of, numbers
from scmdyn.io.header import Column, Header
from scmdyn.io.sources import overlong


@dataclass(frozen=True)
class Rows:
    """`values[row, group, field]`. A group is one body's columns, or the only ones if `body[row]`
    says whose they are, as a place in `labels`. `number[row]` is for messages."""

    number: Array
    clock: Array
    values: Array
    body: Array | None
    labels: list[Hashable]


def rows_of(
    header: Header, clock: Column | None, groups: Sequence[Sequence[Column]], decimal: str | None
) -> Rows:
    """Without a `clock`, the rows are counted."""
    table, body = header.table, header.column("body")
    used = [column for group in groups for column in group] + ([clock] if clock else [])
    cure = "Pick fewer columns with axes= or bodies=, or split it."
    limits.within(table.rows * len(used), limits.MOST_NUMBERS, "values", table.name, cure)
    sample = [row[c.place] for row in table.top[header.skip :] for c in used if c.place < len(row)]
    decimal = decimal or decimal_mark(sample, table.separator == ";", table.name)
    blocks, indices, codes, count = [], [], [], 0
    written: dict[str, int] = {}
    for chunk in table.chunks(header.skip, header.width, body.place if body else None, decimal):
        for column in chunk.columns[header.width :]:
            if (filled := chunk[column].dropna().astype(str).str.strip() != "").any():
                raise overlong(filled.idxmax(), table.name)
        block = np.stack([numbers(chunk[c.place], decimal, c.written, table.name) for c in used], 1)
        kept = ~np.isnan(block).all(axis=1)
        if body:
            code = _codes(chunk[body.place], written, header)
            kept = code >= 0 if header.layout.strays else kept
            _require(code[kept] >= 0, chunk.index[kept], "body", table.name)
            codes.append(code[kept])
        if clock:
            _require(~np.isnan(block[kept, -1]), chunk.index[kept], clock.field, table.name)
        else:  # a frame in which nothing was seen still counts
            kept |= True
        count += int(kept.sum())
        limits.within(count * len(used), limits.MOST_NUMBERS, "values or more", table.name, cure)
        blocks.append(block[kept])
        indices.append(chunk.index.to_numpy()[kept])
    if not count:
        raise InputError(f"{table.name} has a header and no rows. Export the tracks again.")
    values, number = np.concatenate(blocks), np.concatenate(indices)
    if clock:
        time, values = values[:, -1], values[:, :-1]
    else:
        kept = _counted(header, ~np.isnan(values).all(axis=1))
        values, number, time = values[kept], number[kept], np.arange(kept.sum(), dtype=float)
    values = values.reshape(len(time), len(groups), -1)
    if not body:
        return Rows(number, time, values, None, [])
    code, found = pd.factorize(np.concatenate(codes))  # a name in an empty row is no body
    names = np.array(list(written), object)[found].tolist()
    places, labels = pd.factorize(pd.Series(labels_of(names)), sort=True)
    return Rows(number, time, values, places[code], labels.tolist())


def gridded(
    rows: Rows, bodies: Sequence[int], repeats: str | None, clock: str, name: str
) -> tuple[Array, Array]:
    """The sorted clock and `values[frame, body, field]`, for some places in `rows.labels`."""
    time, frame = np.unique(rows.clock, return_inverse=True)
    limits.grid_within(len(time), len(bodies), rows.values.shape[2], name)
    slots, taken = 1, np.arange(len(frame))
    if rows.body is not None:
        slot = pd.Index(bodies).get_indexer(range(len(rows.labels)))[rows.body]
        slots, taken, frame = len(bodies), taken[slot >= 0], frame * len(bodies) + slot
    cell = frame[taken]
    if np.bincount(cell).max(initial=0) > 1:
        again = pd.Series(cell).duplicated(repeats or "first").to_numpy()
        if repeats is None:
            row = taken[again.argmax()]
            first = rows.number[taken[np.argmax(cell == frame[row])]]
            whose = "" if rows.body is None else f"body {rows.labels[rows.body[row]]} at "
            raise InputError(
                f"Row {rows.number[row]} of {name} repeats {whose}{clock} {rows.clock[row]:g}, "
                f'from row {first}. Pass repeats="first" or "last" to keep one, and keep one run '
                "in each file."
                + ' If a column tells the bodies apart, name it with columns={"body": ...}.'
                * (rows.body is None)
            )
        taken, cell = taken[~again], cell[~again]
    grid = np.full((len(time) * slots, *rows.values.shape[1:]), np.nan)
    grid[cell] = rows.values if len(taken) == len(frame) else rows.values[taken]
    return time, grid.reshape(len(time), len(bodies), rows.values.shape[2])


def _codes(cells: pd.Series, written: dict[str, int], header: Header) -> Array:
    """Each cell's place in `written`, which grows, or -1 for an empty one."""
    local, found = pd.factorize(cells)
    empty = GAPS if header.layout.strays else ("",)
    texts = [decoded(str(cell).strip(), header.table.name) for cell in found]
    places = [-1 if t.lower() in empty else written.setdefault(t, len(written)) for t in texts]
    return np.array([*places, -1])[local]


def _require(filled: Array, number: pd.Index, field: str, name: str) -> None:
    if not filled.all():
        raise InputError(
            f"Row {number[filled.argmin()]} of {name} has no {field}. Fill it in or delete it."
        )


def _counted(header: Header, filled: Array) -> Array:
    """Which rows are frames. Only the stated count tells an empty row from an unseen frame."""
    stated = int(header.stated(header.layout.count) or filled.sum())
    if filled.sum() == stated:
        return filled
    if len(filled) >= stated and not filled[stated:].any():
        return np.arange(len(filled)) < stated
    raise InputError(
        f"{header.table.name} states {stated} frames and has {filled.sum()}, with no time or frame "
        "column to show which. Export it with times, or correct the count if you cut its ends."
    )
