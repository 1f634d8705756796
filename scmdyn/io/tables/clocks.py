"""When each row was seen: by a column of times, by one of frames, or by counting the rows."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from scmdyn._arrays import Array
from scmdyn._errors import InferenceWarning, InputError
from scmdyn.graph.scene import AXIS_NAMES
from scmdyn.io.tables.cells import DATE, TIME_OF_DAY, decoded, time_format
from scmdyn.io.tables.header import Header
from scmdyn.io.tables.names import STAMP, Column, best
from scmdyn.io.tables.units import FRAMES, PER_SECOND

_DAY = 86400.0
_ROUNDING = 0.25  # of a frame: what times printed to 1 ms can be off by at 240 Hz
_SAME_TIME = 1e-6  # seconds, which is as fine as a float holds a Unix time


def clocks_of(header: Header, fps: float | None, long: bool, name: str) -> list[Column]:
    """The columns of times, or else of frames, with their units. None, if rows are counted.

    In a `long` table a column says whose each row is, so rows cannot be counted as frames.
    """
    stated = header.stated.get("time_unit", "")
    times = [
        replace(column, unit=time_format(header.cells(column)) or column.unit or stated)
        for column in header.all("time")
    ]
    frames = best(header.all("frame"))
    counts = [time for time in times if _counts_frames(header, time, frames)]
    times = best([time for time in times if time not in counts])
    if times and (fps is None or not frames):
        for time in times:
            _check_unit(header, time, name)
        return times
    frames = [replace(column, field="frame", unit=FRAMES) for column in frames or best(counts)]
    if not frames and long:
        raise InputError(
            f"{name} has a column of bodies, and none of times or frames. Name it, as in "
            'columns={"time": "Zeit"} or columns={"frame": 0}.'
        )
    if not rate_of(header, fps) > 0:
        raise InputError(
            f"{name} has frame numbers and no times. Pass fps=, the frames in a unit of time."
            if frames
            else f"{name} has no column that is called a time or a frame. Name it, as in "
            'columns={"time": "Zeit"}, or if each row is one frame, pass fps=.'
        )
    return frames


def rate_of(header: Header, fps: float | None) -> float:
    return fps or pd.to_numeric(header.stated.get("rate", "").replace(",", "."), errors="coerce")


def in_seconds(values: Array, clock: Column, rate: float) -> Array:
    return values / (rate if clock.unit == FRAMES else PER_SECOND.get(clock.unit, 1.0))


def past_midnight(values: Array, clock: Column) -> Array:
    """A time of day starts again at midnight, and the run goes on."""
    if clock.unit != TIME_OF_DAY:
        return values
    return values + _DAY * np.rint((np.unwrap(values, period=_DAY) - values) / _DAY)


def clock_for(column: Column, clocks: Sequence[Column], positions: Sequence[Column]) -> Column:
    """Of the clocks of tables side by side, the one of the same name, or else the nearest on the
    side where the first stands."""
    for clock in clocks:
        if clock.body and clock.body == column.body:
            return clock
    left = [clock for clock in clocks if clock.place < column.place]
    right = [clock for clock in clocks if clock.place > column.place]
    clocks_lead = clocks[0].place < positions[0].place
    return left[-1] if clocks_lead or not right else right[0]


def check_equal(clocks: tuple[Column, Column], times: tuple[Array, Array], name: str) -> None:
    """A clock that times no body of its own must repeat one that does."""
    if (np.abs(times[0] - times[1]) > _SAME_TIME).any():
        raise clocks[0].clash(clocks[1], name)


def possible_clocks(header: Header) -> list[Column]:
    """Columns of no known name that stand before the positions and never fall."""
    known = {column.place for column in header.columns}
    before = range(header.all(*AXIS_NAMES)[0].place)
    unknown = [Column(place, str(place)) for place in before if place not in known]
    steps = {column: np.diff(_sample(header, column)) for column in unknown}
    return [column for column in unknown if steps[column].any() and steps[column].min() >= 0]


def counted(header: Header, filled: Array, others: Mapping[Column, Array], name: str) -> Array:
    """Which rows are frames, where they have no clock. A row of gaps between others is one.

    `others` are the `possible_clocks`, which must agree with counting.
    """
    stated, rows = int(header.stated.get("count", 0)), np.arange(len(filled))
    end = rows[filled].max(initial=-1) + 1
    if filled.sum() == stated:
        return filled
    kept = rows < (stated if end <= stated <= len(filled) else end)
    if stated and kept.sum() != stated:
        warnings.warn(
            f"{name} states {stated} frames and has {kept.sum()}, with no time or frame column. "
            "They are read as consecutive, which is right if only the ends were cut.",
            InferenceWarning,
            stacklevel=4,
        )
    for column, values in others.items():
        steps = np.diff(values[kept])
        if len(steps) and not np.ptp(steps) < 2 * _ROUNDING * np.median(steps):
            raise InputError(
                f"{name} has no column that is called a time or a frame, and one that rises in "
                "uneven steps, so its rows may not be consecutive frames. Name the clock, as in "
                f'columns={{"frame": {column.place}}}, and any column of bodies too.'
            )
    return kept


def evened(time: Array, start: float, fps: float, name: str) -> Array:
    """Times that were rounded in print, back on their frames."""
    frames = (time - start) * fps
    whole = np.rint(frames)
    consecutive = len(time) == 1 or np.diff(whole).min() == 1
    if np.abs(frames - whole).max() > _ROUNDING or not consecutive:
        raise InputError(
            f"{name} has times and no frame column, and they are not those of fps={fps:g}. Leave "
            'fps= out, or if that column counts frames, say so, as in columns={"frame": "t"}.'
        )
    return start + whole / fps


def _counts_frames(header: Header, time: Column, frames: Sequence[Column]) -> bool:
    """It says so, or it has no unit and keeps step with the frames, as uncalibrated times do."""
    if time.unit or not frames:
        return time.unit == FRAMES
    steps, own = np.diff(_sample(header, frames[0])), np.diff(_sample(header, time))
    return np.array_equal(steps, own) and bool(steps.any())


def _check_unit(header: Header, time: Column, name: str) -> None:
    cure = (
        f'Write its unit, as in "{time.field} (ms)", or pass columns={{"frame": {time.written!r}}} '
        "with the counts in a second as fps=."
    )
    if decoded(time.unit, name) not in ("", DATE, TIME_OF_DAY, *PER_SECOND):
        raise InputError(
            f"The times in {name} have the unit {time.unit!r}, which is unknown. {cure}"
        )
    steps = np.diff(_sample(header, time))
    if time.rank == STAMP and not time.unit and steps.any() and not (steps % 1).any():
        raise InputError(
            f"The column {time.written!r} of {name} counts in whole numbers, and does not say of "
            f"what. {cure}"
        )


def _sample(header: Header, column: Column) -> Array:
    cells = pd.Series([cell.replace(",", ".") for cell in header.cells(column) if cell], dtype=str)
    return pd.to_numeric(cells, errors="coerce").dropna().to_numpy(float)
