"""Observations from the tables that tracking programs export."""

from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import xarray as xr

from scmdyn._arguments import checked_flag
from scmdyn._errors import InputError
from scmdyn.io.tables import options as check
from scmdyn.io.tables.joining import joined, named
from scmdyn.io.tables.sections import sections_of
from scmdyn.io.tables.sources import tables_in
from scmdyn.io.tables.tracks import tracks_of

Source: TypeAlias = str | PathLike[str] | pd.DataFrame | xr.Dataset
Key: TypeAlias = str | int
_KINDS = (str, PathLike, pd.DataFrame, xr.Dataset)


def read_tracks(
    path: Source | Iterable[Source] | Mapping[Any, Source],
    *,
    fps: float | None = None,
    scale: float | None = None,
    axes: Sequence[str] | None = None,
    bodies: Sequence[Hashable] | Mapping[Any, Hashable] | None = None,
    encoding: str = "utf-8",
    origin: Sequence[float] | Mapping[str, float] | None = None,
    from_zero: bool | None = None,
    confidence: float | None = None,
    columns: Mapping[str, Key | Sequence[Key] | Mapping[Any, Key]] | None = None,
    sheet: str | None = None,
    run: str | None = None,
    decimal: str | None = None,
    repeats: str | None = None,
) -> xr.Dataset:
    """A run from a tracking program's export, or a table of `time,body,x[,y[,z]][,angle]`.

    `path` is a text file, a workbook, a C3D file, a DataFrame or a `movement` dataset. A list
    of those joins their bodies, and so does a dict `{body: file}` of files with one body each.
    An empty cell or a missing row means not seen. Stated units become metres, seconds and radians.
    The result's `attrs` say what was read: the layout, the file's units and axes, and any flip.

    `fps` turns frame numbers, or rows with no clock, into times. `scale` is the length of one of
    the file's units, in place of a stated one. `axes` picks the file's axes, such as `("x", "-z")`;
    by default it is all of them, with y turned up in an image. `origin` is the scene's zero along
    those axes, in the file's own numbers. `bodies` picks bodies, or as a dict also renames them.
    `from_zero` counts time from the first frame; it is the default for dates, and for all but plain
    tables, Tracker, Kinovea and `movement`. A point with a likelihood below `confidence` is not
    seen.

    The rest settle what a file leaves open, and the error says which is needed: `columns`, by name
    or by number from 0, such as `{"time": 0, "x": "X smoothed"}`; a workbook's `sheet`; one `run`
    of several; the `decimal` mark; `repeats`, to keep the "first" or "last" row of a repeated time;
    and the `encoding` of a file that has no byte-order mark.
    """
    options = check.Options(
        fps=check.positive("fps", fps),
        scale=check.positive("scale", scale),
        axes=check.signed(axes),
        bodies=check.renaming(bodies),
        origin=origin,
        from_zero=None if from_zero is None else checked_flag("from_zero", from_zero),
        confidence=check.positive("confidence", confidence),
        run=run,
        decimal=check.one_of("decimal", decimal, (".", ",")),
        repeats=check.one_of("repeats", repeats, ("first", "last")),
    )
    chosen, encoding = check.chosen_columns(columns), check.checked_encoding(encoding)
    parts, labels = [], []
    for source, label, unnamed in _sources(path):
        with tables_in(source, encoding, sheet) as tables:
            name = str(source) if isinstance(source, Path) else tables[0].name
            table, headers = sections_of(tables, name, chosen)
            own = []
            for header in headers:
                own += tracks_of(table, header, options)
        own, own_labels = named(own, label, unnamed, run, table.name)
        parts += own
        labels += own_labels
    return joined(parts, labels, options)


def _sources(given: Any) -> list[tuple[Any, Hashable | None, Hashable]]:
    """Each source, with the label that it was given and one for a body that has no name."""
    if isinstance(given, pd.Series):
        given = given.tolist() if isinstance(given.index, pd.RangeIndex) else given.to_dict()
    single = isinstance(given, (*_KINDS, bytes)) or not isinstance(given, Iterable)
    labels = list(given) if isinstance(given, Mapping) and not single else None
    sources = [given] if single else list(given.values() if labels else given)
    if isinstance(given, Set):
        sources.sort(key=str)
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
