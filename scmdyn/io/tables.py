"""Observations from the tables that tracking programs export."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from scmdyn._arrays import Array
from scmdyn._errors import InputError, not_among
from scmdyn.io import limits
from scmdyn.io.arrays import trajectory
from scmdyn.io.cells import labels_of
from scmdyn.io.header import FIELDS, header_of
from scmdyn.io.reading import Reading, Tracks
from scmdyn.io.sources import tables_in

Source: TypeAlias = str | PathLike[str] | pd.DataFrame | xr.Dataset
_KINDS = (str, PathLike, pd.DataFrame, xr.Dataset)
_ROUNDING = 0.25  # of a frame: what times printed to 1 ms can be off by at 240 Hz


def read_tracks(
    path: Source | Iterable[Source] | Mapping[Any, Source],
    *,
    fps: float | None = None,
    scale: float | None = None,
    axes: Sequence[str] | None = None,
    bodies: Sequence[Hashable] | Mapping[Any, Hashable] | None = None,
    encoding: str = "utf-8-sig",
    origin: Sequence[float] | None = None,
    from_zero: bool | None = None,
    confidence: float | None = None,
    columns: Mapping[str, str] | None = None,
    sheet: str | None = None,
    run: str | None = None,
    decimal: str | None = None,
    repeats: str | None = None,
) -> xr.Dataset:
    """A run from a tracking program's export, or a table of `time,body,x[,y[,z]][,angle]`.

    `path` is a text file, a workbook, a DataFrame or a dataset of the `movement` package. A list
    of those joins their bodies, and so does a dict `{body: file}` of files with one body each.
    An empty cell or a missing row means not seen. Stated units become metres, seconds and radians.

    `fps` turns frame numbers into times. `scale` is the length of one of the file's units, in
    place of a stated one. `axes` picks the file's axes, such as `("x", "-z")`; by default it is
    all of them, with y turned up in an image. `origin` is the scene's zero along those axes, in
    the file's own numbers. `bodies` picks bodies, or as a dict also renames them. `from_zero`
    counts time from the first frame; it is the default except for plain tables, Tracker and
    `movement`. A point with a likelihood below `confidence` is not seen.

    The rest settle what a file leaves open, and the error says which is needed: `columns`, such as
    `{"x": "X smoothed"}`; a workbook's `sheet`; one `run` of several; the `decimal` mark; and
    `repeats`, to keep the "first" or "last" row of a repeated time.
    """
    for name, value, valid in (
        ("decimal", decimal, (".", ",")),
        ("repeats", repeats, ("first", "last")),
    ):
        if value is not None and value not in valid:
            raise not_among(f"{name} value", value, valid)
    renamed = _renaming(bodies)
    reading = Reading(
        _positive(fps, "fps"),
        _positive(scale, "scale"),
        _signed(axes),
        origin,
        _positive(confidence, "confidence"),
        None if renamed is None else set(renamed),
        decimal,
        repeats,
    )
    parts = []
    for source, label, unnamed in _sources(path):
        with tables_in(source, encoding, sheet) as tables:
            name = str(source) if isinstance(source, Path) else tables[0].name
            header = header_of(tables, name, _checked_columns(columns), run)
            parts.append(reading.tracks(header, label, unnamed))
    return _joined(parts, renamed, reading.fps, from_zero)


def _joined(
    parts: list[Tracks],
    renamed: dict[str, Hashable] | None,
    fps: float | None,
    from_zero: bool | None,
) -> xr.Dataset:
    first, labels = parts[0], [label for part in parts for label in part.labels]
    names = [str(label) for part in parts for label in part.kept]
    for part in parts:
        if part.fields != first.fields:
            raise InputError(
                f"{first.name} has {first.fields} and {part.name} has {part.fields}. Pick the same "
                "in each with axes=."
            )
    for name in pd.Index(names)[pd.Index(names).duplicated()]:
        raise InputError(
            f"Body {name!r} is there twice. Name each file's body, as in "
            'read_tracks({"cue": "a.txt", "red": "b.txt"}), and read separate runs separately.'
        )
    renamed = renamed or {str(label): label for label in labels}
    for name in set(renamed).difference(names):
        raise not_among("body", labels_of([name])[0], labels)
    start = min(part.time[0] for part in parts)
    times = [_evened(part, start, fps) if part.rounded and fps else part.time for part in parts]
    time, values = times[0], first.values
    if len(parts) > 1:
        time = np.unique(np.concatenate(times))
        limits.grid_within(len(time), len(names), len(first.fields), "The list of files")
        values, done = np.full((len(time), len(names), len(first.fields)), np.nan), 0
        for part, own in zip(parts, times, strict=True):
            values[np.searchsorted(time, own), done : done + len(part.kept)] = part.values
            done += len(part.kept)
    if list(renamed) != names:
        values = values[:, pd.Index(names).get_indexer(list(renamed))]
    axes = len(first.fields) - ("angle" in first.fields)
    seen: Any = ~np.isnan(values[..., :axes]).all(axis=0)
    if not seen.any():
        raise InputError(f"{first.name} has no positions in its rows. Export the tracks again.")
    for body, axis in np.argwhere(seen.any(axis=1, keepdims=True) & ~seen):
        raise InputError(
            f"Body {list(renamed)[body]} has no number on axis {axis + 1} of {axes} in any row. "
            "Export that column, or leave it out with axes=."
        )
    return trajectory(
        values[..., :axes],
        time - start if (first.from_zero if from_zero is None else from_zero) else time,
        angle=values[..., -1] if "angle" in first.fields else None,
        bodies=list(renamed.values()),
    )


def _evened(part: Tracks, start: float, fps: float) -> Array:
    """Times that were rounded in print, back on their frames."""
    frames = (part.time - start) * fps
    whole = np.rint(frames)
    if np.abs(frames - whole).max() > _ROUNDING or np.diff(whole).min(initial=2) != 1:
        raise InputError(
            f"{part.name} has times and no frame column, and they are not those of fps={fps:g}. "
            "Leave fps= out."
        )
    return start + whole / fps


def _sources(given: Any) -> list[tuple[Any, Hashable | None, Hashable]]:
    """Each source, with the label that it was given and one for a body that has no name."""
    single = isinstance(given, (*_KINDS, bytes)) or not isinstance(given, Iterable)
    labels = list(given) if isinstance(given, Mapping) and not single else None
    sources = [given] if single else list(given.values() if labels else given)
    if not sources or not all(isinstance(source, _KINDS) for source in sources):
        raise InputError(
            "read_tracks takes a path, a DataFrame or a movement Dataset, or a list or dict of one "
            f"or more, not this {type(given).__name__}. For arrays, use sd.trajectory."
        )
    paths = [Path(s).expanduser() if isinstance(s, str | PathLike) else s for s in sources]
    return [
        (
            path,
            labels[i] if labels else None,
            path.stem if isinstance(path, Path) and len(paths) > 1 else i,
        )
        for i, path in enumerate(paths)
    ]


def _renaming(bodies: Any) -> dict[str, Hashable] | None:
    """The new label of each body to keep, by its name in the file."""
    if bodies is None:
        return None
    listed = [] if isinstance(bodies, str) or not isinstance(bodies, Iterable) else list(bodies)
    if not listed:
        raise InputError(f'bodies must be a list or a dict, such as ["cue"], not {bodies!r}.')
    return {str(old): bodies[old] if isinstance(bodies, Mapping) else old for old in listed}


def _signed(axes: Any) -> dict[str, int] | None:
    if axes is None:
        return None
    listed = list(axes) if isinstance(axes, Iterable) else []
    found = [re.fullmatch(r"([+-]?)([xyz])", str(axis).lower()) for axis in listed]
    signs = {each[2]: -1 if each[1] == "-" else 1 for each in found if each}
    if not 0 < len(signs) == len(listed):
        raise InputError(f'axes must be different axes, such as ("x", "-z"), not {axes!r}.')
    return signs


def _positive(value: Any, name: str) -> float | None:
    if value is not None and not (
        hasattr(value, "__float__") and np.ndim(value) == 0 and 0 < float(value) < np.inf
    ):
        raise InputError(f"{name} must be a number above zero, not {value!r}.")
    return None if value is None else float(value)


def _checked_columns(columns: Any) -> dict[str, str]:
    if not isinstance(columns, Mapping | None):
        raise InputError(f'columns must be a dict such as {{"x": "u"}}, not {columns!r}.')
    for field in set(columns or ()).difference(FIELDS):
        raise not_among("field", field, FIELDS)
    return {field: str(written) for field, written in (columns or {}).items()}
