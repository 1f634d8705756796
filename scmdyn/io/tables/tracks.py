"""One section of a table as tracks: its rows, laid out by frame and body."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from scmdyn._arrays import Array
from scmdyn.graph.scene import AXIS_NAMES
from scmdyn.io.tables import clocks
from scmdyn.io.tables.cells import DATE
from scmdyn.io.tables.conversion import converted, fields_to_read
from scmdyn.io.tables.header import Header
from scmdyn.io.tables.names import Column
from scmdyn.io.tables.options import Options
from scmdyn.io.tables.points import Point, one_run, points_of
from scmdyn.io.tables.rows import Rows, bodies_in, gridded, require, rows_of
from scmdyn.io.tables.sources import Table
from scmdyn.io.tables.units import FRAMES

_ROW_COUNT = Column(-1, "", "frame", FRAMES)  # the clock of a table that has none


@dataclass(frozen=True)
class Tracks:
    """Bodies on one clock. `variables` are for `trajectory`, and `facts` for its `attrs`."""

    source: str
    time: Array
    bodies: list[str]
    variables: dict[str, Array]
    facts: dict[str, str]
    from_zero: bool
    left_out: list[str]  # bodies that were not asked for
    title: str
    run: str


def tracks_of(table: Table, header: Header, options: Options) -> list[Tracks]:
    """Reads the section under `header`. Tables side by side give a `Tracks` for each clock."""
    name = table.name
    header, run = one_run(header, options.run, name)
    every_point, body = points_of(header, name)
    points = {each: every_point[each] for each in options.kept(list(every_point))}
    fields = fields_to_read(header, points, options, name)
    timers = clocks.clocks_of(header, options.fps, body is not None, name)
    rate = clocks.rate_of(header, options.fps)

    measured = [point[field] for point in points.values() for field in fields if field in point]
    used = [*measured, *(timers or clocks.possible_clocks(header))]
    rows = rows_of(table, header, used, body, options.decimal)
    places = {column: place for place, column in enumerate(measured)}
    times = dict(zip(used[len(measured) :], rows.values[len(measured) :], strict=True))

    found = []
    for timer, own in _by_clock(header, points, timers or [_ROW_COUNT], times, rate, name).items():
        wanted = [point.get(field) for point in own.values() for field in fields]
        values = _gathered(rows.values, [places[c] if c else None for c in wanted])
        clock, frames = _frames(replace(rows, values=values), timer, times, header, name)
        if not len(clock) or not frames.labels:
            continue
        labels = options.kept(frames.labels)
        slots = pd.Index(frames.labels).get_indexer(labels).tolist()
        clock, grid = gridded(frames, clock, timer.field, slots, options.repeats, name)
        # From [(point, field), time, label] to [field, time, (label, point)].
        grid = np.moveaxis(grid.reshape(len(own), len(fields), len(clock), -1), 0, -1)
        by_field = dict(zip(fields, grid.reshape(len(fields), len(clock), -1), strict=True))
        variables, facts = converted(by_field, [*own.values()] * len(labels), header, options, name)
        several = len(every_point) > 1
        bodies = [_name(label, point, several) for label in labels for point in own]
        others = {_name(label, point, several) for label in frames.labels for point in every_point}
        found.append(
            Tracks(
                source=name,
                time=clocks.in_seconds(clock, timer, rate),
                bodies=bodies,
                variables=variables,
                facts={"layout": header.layout.name, "file_time_unit": timer.unit, **facts},
                from_zero=header.layout.from_zero or timer.unit == DATE,
                left_out=sorted(others.difference(bodies)),
                title="" if body else header.title,
                run=run,
            )
        )
    return found


def _name(label: str, point: str, several: bool) -> str:
    return f"{label}/{point}" if label and several else label or point


def _by_clock(
    header: Header,
    points: dict[str, Point],
    timers: list[Column],
    times: dict[Column, Array],
    rate: float,
    name: str,
) -> dict[Column, dict[str, Point]]:
    """The points that each clock times."""
    if len(timers) < 2:
        return {timers[0]: points}
    positions = header.all(*AXIS_NAMES)
    firsts = {column.body: column for column in reversed(positions)}
    own = {body: clocks.clock_for(column, timers, positions) for body, column in firsts.items()}
    leading = [timer for timer in timers if timer in own.values()]
    for timer in (timer for timer in timers if timer not in leading):
        pair = next((c for c in reversed(leading) if c.place < timer.place), leading[0]), timer
        first, second = (clocks.in_seconds(times[each], each, rate) for each in pair)
        clocks.check_equal(pair, (first, second), name)
    groups: dict[Column, dict[str, Point]] = {}
    for body, point in points.items():
        groups.setdefault(own[body], {})[body] = point
    return groups


def _gathered(values: Array, places: Sequence[int | None]) -> Array:
    """`values[places]`, with NaN for a field that a point lacks."""
    if list(places) == list(range(len(places))):
        return values[: len(places)]
    gaps = np.full(values.shape[1], np.nan)
    return np.stack([gaps if place is None else values[place] for place in places])


def _frames(
    rows: Rows, timer: Column, times: dict[Column, Array], header: Header, name: str
) -> tuple[Array, Rows]:
    """The rows that are frames, and their clock. One with a position needs a time and a body."""
    seen = np.asarray(~np.isnan(rows.values).all(axis=0))
    if timer is _ROW_COUNT:
        kept = clocks.counted(header, seen, times, name)
        clock = np.cumsum(kept) - 1.0
    else:
        clock = times[timer]
        kept = ~np.isnan(clock)
        if rows.body is not None and header.layout.strays:
            kept, seen = kept & (rows.body >= 0), seen & (rows.body >= 0)
        elif rows.body is not None:
            require((rows.body >= 0) | ~seen, rows.number, "body", name)
        require(kept | ~seen, rows.number, timer.field, name)
    taken: Any = slice(None) if kept.all() else kept  # a slice makes no copy
    clock = clocks.past_midnight(clock[taken], timer)
    if rows.body is None:
        return clock, Rows(rows.number[taken], rows.values[:, taken], None, [""])
    body, labels = bodies_in(rows.body[taken], rows.labels, clock)
    return clock, Rows(rows.number[taken], rows.values[:, taken], body, labels)
