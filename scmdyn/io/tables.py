"""Observations from tidy tables: a row for each body in each frame."""

import csv
import re
from collections.abc import Hashable, Mapping, Sequence
from io import StringIO
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from scmdyn._errors import InputError, not_among
from scmdyn.graph.domains import POSITIVE
from scmdyn.graph.flatten import checked_number
from scmdyn.graph.scene import AXIS_NAMES
from scmdyn.io.arrays import trajectory

_LAYOUT = "time,body,x[,y[,z]][,angle]"
_NAMES = ("time", "frame", "body", *AXIS_NAMES, "angle")
_GAPS = ("", "nan", "na", "n/a", "#n/a", "null", "none")
_MOST_BYTES, _MOST_CELLS = 2 * 10**9, 10**8


def read_tracks(
    path: str | PathLike[str],
    *,
    fps: float | None = None,
    scale: float | None = None,
    axes: Sequence[str] | None = None,
    bodies: Sequence[Hashable] | Mapping[Hashable, Hashable] | None = None,
    encoding: str = "utf-8-sig",
) -> xr.Dataset:
    """A run from a text table with the columns `time,body,x[,y[,z]][,angle]`.

    A `frame` column can stand for `time` if `fps` gives the rate. `scale` is the length of one of
    the file's units. `axes` picks the columns to use, such as `("x", "z")`. `bodies` picks bodies,
    or as a dict also renames them. An empty cell or a missing row means not seen.
    """
    table = _table(Path(path), encoding)
    clock = "frame" if "frame" in table and (fps is not None or "time" not in table) else "time"
    if (clock == "frame") != (fps is not None):
        raise InputError(
            f"{path} has frame numbers and no times. Pass fps=, the frames in a unit of time."
            if fps is None
            else f"{path} has times and no frame column, so fps= would do nothing. Leave it out."
        )
    chosen = [name for name in AXIS_NAMES if name in table] if axes is None else list(axes)
    for name in (clock, "body", *(chosen or ["x"])):
        if name not in table:
            raise InputError(f"{path} has no column {name!r}. It needs the columns {_LAYOUT}.")
    fields = chosen + ["angle"] * ("angle" in table and len(chosen) == 2)
    numbers = pd.DataFrame({name: _numbers(table[name], path) for name in (clock, *fields)})
    for name, empty in ((clock, numbers[clock].isna()), ("body", table["body"] == "")):
        if empty.any():
            raise InputError(
                f"Row {empty.idxmax()} of {path} has no {name}. Fill it in or delete it."
            )
    frame, time = pd.factorize(numbers[clock], sort=True)
    body, labels = pd.factorize(_labels(table["body"]), sort=True)
    repeated = pd.Series(frame * len(labels) + body, table.index).duplicated()
    if repeated.any():
        row = repeated.idxmax()
        raise InputError(
            f"Row {row} of {path} repeats body {table['body'][row]} at {clock} {table[clock][row]}. "
            "Keep one row for each body and frame, and one run in each file."
        )
    if len(time) * len(labels) > _MOST_CELLS:
        raise InputError(
            f"{path} has {len(labels)} bodies in {len(time)} frames, too many. Split it."
        )
    grid = np.full((len(time), len(labels), len(fields)), np.nan)
    grid[frame, body] = numbers[fields]
    kept = _kept(labels.tolist(), bodies)
    length = 1.0 if scale is None else checked_number(scale, POSITIVE, "scale")
    return trajectory(
        grid[:, list(kept), : len(chosen)] * length,
        time.to_numpy() / (1.0 if fps is None else checked_number(fps, POSITIVE, "fps")),
        angle=grid[:, list(kept), -1] if "angle" in fields else None,
        bodies=list(kept.values()),
    )


def _table(path: Path, encoding: str) -> pd.DataFrame:
    """The cells as text, by row number, under the columns that are read."""
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"{path} is larger than {_MOST_BYTES / 1e9:g} GB. Split it.")
        text = path.read_text(encoding)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f'{path} is not {encoding} text. Pass its encoding, such as encoding="utf-16" or '
            'encoding="cp1252", or save it as CSV UTF-8.'
        ) from error
    header = re.search(r"""^(?:.*[,;\t ])?"?body"? *(?:[,;\t ].*)?$(?<![.:])""", text, re.I | re.M)
    if header is None:
        raise InputError(f"{path} has no header row with a column 'body'. It needs {_LAYOUT}.")
    skipped = text.count("\n", 0, header.start())
    try:
        cells = pd.read_csv(
            StringIO(text),
            sep=next((mark for mark in "\t;," if mark in header[0]), r"\s+"),
            header=None,
            skiprows=skipped,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except (pd.errors.ParserError, csv.Error) as error:
        raise InputError(
            f"{path} has a row that does not fit its header: {str(error).strip()}. If numbers have "
            "decimal commas, separate the columns with semicolons."
        ) from error
    cells = cells.fillna("").apply(lambda column: column.str.strip())
    cells.index += skipped + 1
    names = cells.iloc[0].str.replace(r"\s*[(\[].*[)\]]$", "", regex=True).str.lower()
    for name, written in zip(names, cells.iloc[0], strict=True):
        if name in _NAMES and (names == name).sum() > 1:
            raise InputError(f"{path} has two columns for {name}. Delete or rename one.")
        if name == "angle" and re.search("deg|°", written, re.I):
            raise InputError(f"The column {written!r} of {path} is in degrees. Give it in radians.")
    cells = cells.iloc[1:].set_axis(names, axis=1)
    cells = cells.loc[(cells != "").any(axis=1), names.isin(_NAMES).to_numpy()]
    if not len(cells):
        raise InputError(f"{path} has a header and no rows. Export the tracks again.")
    return cells


def _numbers(cells: pd.Series, path: object) -> pd.Series:
    pointed = cells if cells.str.contains(".", regex=False).any() else cells.str.replace(",", ".")
    numbers = pd.to_numeric(pointed, errors="coerce").astype(float)
    doubtful = cells[~np.isfinite(numbers)]
    wrong = doubtful[~doubtful.str.lower().isin(_GAPS)]
    if len(wrong):
        raise InputError(
            f"Row {wrong.index[0]} of {path} has {wrong.iloc[0]!r} in the column {cells.name!r}, "
            "which needs a finite number. Correct it, or leave the cell empty."
        )
    return numbers


def _labels(cells: pd.Series) -> pd.Series:
    """Whole numbers if all are, as a graph's keys usually are."""
    whole = pd.Series(cells.unique()).str.fullmatch(r"-?(0|[1-9]\d{0,15})([.,]0*)?").all()
    return cells.str.replace(r"[.,]0*$", "", regex=True).astype(int) if whole else cells


def _kept(
    labels: list[Hashable], bodies: Sequence[Hashable] | Mapping[Hashable, Hashable] | None
) -> dict[int, Hashable]:
    """The new label of each body to keep, by its place in `labels`."""
    if not isinstance(bodies, Mapping):
        bodies = {body: body for body in (labels if bodies is None else bodies)}
    places = {str(label): index for index, label in enumerate(labels)}
    for body in bodies:
        if str(body) not in places:
            raise not_among("body", body, labels)
    return {places[str(old)]: new for old, new in bodies.items()}
