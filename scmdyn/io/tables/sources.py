"""Text files, workbooks, C3D files, DataFrames and `movement` datasets, all as tables of cells."""

import codecs
import csv
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import Any, Protocol
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd
import webencodings
import xarray as xr

from scmdyn._errors import InputError, not_among
from scmdyn.io.tables import limits
from scmdyn.io.tables.c3d_files import markers_in
from scmdyn.io.tables.cells import Row
from scmdyn.io.tables.text import TextTable

_PIECE_BYTES = 2**22
_PIECE_ROWS = 1000  # of a sheet


class Table(Protocol):
    """Rows of cells, which are read once, from top to bottom."""

    name: str
    rows: int  # about as many in all, or 0 where that is not known in advance
    passed: int  # the rows that were read or skipped so far
    sheet: str | None
    separator: str

    def top(self) -> list[Row]:
        """A look at the next few hundred rows, as text."""

    def place(self, number: int) -> int:
        """The place in a row of the column that a user calls by this number."""

    def skip(self, rows: int) -> None: ...

    def skip_data(self) -> None:
        """Move on to the next row that has words and no numbers."""

    def chunks(self, width: int, text: int | None, decimal: str) -> Iterator[pd.DataFrame]:
        """The rows up to the next that has words and no numbers, by row number.

        They have at least the columns `0 … width-1`, of which `text` is not taken for numbers.
        """


@contextmanager
def tables_in(source: Any, encoding: str, sheet: str | None) -> Iterator[list[Table]]:
    """The table that `source` holds, or one for each sheet of a workbook."""
    workbook = isinstance(source, Path) and source.suffix.lower() in (".xlsx", ".xlsm")
    if sheet is not None and not workbook:
        raise InputError("sheet= is for .xlsx workbooks. Leave it out.")
    if isinstance(source, pd.DataFrame):
        yield [_FrameTable(source, "The DataFrame")]
    elif isinstance(source, xr.Dataset):
        yield [_movement(source)]
    else:
        try:
            limits.within(source.stat().st_size, limits.MOST_BYTES, "bytes", str(source))
            if not source.is_file():
                raise InputError(f"{source} is not a file. Pass one file, or a list of files.")
            if source.suffix.lower() == ".c3d":
                yield [_movement(markers_in(source), str(source), "markers")]
                return
            with _workbook(source, sheet) if workbook else _text(source, encoding) as tables:
                yield tables
        except OSError as error:
            raise InputError(
                f"{source} cannot be read: {error.strerror}. Check the path."
            ) from error


@contextmanager
def _text(path: Path, encoding: str) -> Iterator[list[Table]]:
    with path.open("rb") as file:
        read = partial(file.read, _PIECE_BYTES)
        rows = sum(piece.count(b"\n") for piece in iter(read, b""))
        file.seek(0)
        codec = webencodings.Encoding(encoding, codecs.lookup(encoding))
        try:
            # Bytes of another encoding matter only in the cells that are used, and fail there.
            text, _ = webencodings.iter_decode(iter(read, b""), codec, errors="replace")
            yield [TextTable(str(path), text, rows)]
        except UnicodeError as error:
            raise InputError(
                f'{path} cannot be read with encoding="{encoding}": {error}. Pass its encoding, '
                'such as encoding="cp1252", or save it as CSV UTF-8.'
            ) from error


@contextmanager
def _workbook(path: Path, sheet: str | None) -> Iterator[list[Table]]:
    from openpyxl import load_workbook

    try:
        with ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        cure = "Save the sheet as CSV."
        limits.within(size, limits.MOST_WORKBOOK_BYTES, "bytes unpacked", str(path), cure)
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and charts
            sheets = {
                each.title: each
                for each in load_workbook(file, read_only=True, data_only=True).worksheets
            }
            if sheet is not None and sheet not in list(sheets):
                raise not_among("sheet", sheet, sheets)
            yield [
                TextTable(f"{path} (sheet {title!r})", _as_text(each), 0, title)
                for title, each in sheets.items()
                if sheet in (None, title)
            ]
    except (BadZipFile, KeyError, SyntaxError) as error:
        raise InputError(
            f"{path} is not a workbook that can be read: {error}. Save it again, or as CSV."
        ) from error


def _as_text(sheet: Any) -> Iterator[str]:
    sheet.reset_dimensions()  # some writers state too few rows, and the rest would be lost
    rows = iter(sheet.values)
    while piece := list(islice(rows, _PIECE_ROWS)):
        text = StringIO()
        csv.writer(text, "excel-tab").writerows(map(_written, piece))
        yield text.getvalue()


def _written(row: Any) -> Row:
    def text(cell: Any) -> str:
        if isinstance(cell, float) and round(cell, 3) == cell != round(cell, 2):
            return f"{cell:.4f}"  # beside text with decimal commas, 1.234 could be thousands
        return "" if cell is None else " ".join(str(cell).split())

    return [text(cell) for cell in row[: limits.MOST_COLUMNS + 1]]


class _FrameTable:
    """A DataFrame as `to_csv` would write it, except that rows are numbered as `iloc` does."""

    def __init__(self, frame: pd.DataFrame, name: str) -> None:
        limits.within(frame.shape[1], limits.MOST_COLUMNS, "columns", name)
        self.name, self.rows, self.passed = name, len(frame), 0
        self.sheet: str | None = None
        self.separator = ","
        self._labels = frame.columns
        index = frame.index.set_names([None] * frame.index.nlevels).to_frame(index=False)
        self._header = [
            [label, *[""] * (index.shape[1] - 1), *frame.columns.get_level_values(level)]
            for level, label in enumerate(frame.columns.names)
        ]
        for place, label in enumerate(frame.index.names):
            if label is not None:
                self._header[-1][place] = "" if label in frame.columns.tolist() else label
        self._cells = pd.concat([index, frame.reset_index(drop=True)], axis=1, ignore_index=True)

    def top(self) -> list[Row]:
        rows = self._header[self.passed :] + self._rest[: limits.TOP_ROWS].to_numpy(object).tolist()
        return [_written(row) for row in rows]

    def place(self, number: int) -> int:
        labels = self._labels.tolist()
        own = labels.index(number) if number in labels else number
        return self._cells.shape[1] - len(labels) + own

    def skip(self, rows: int) -> None:
        self.passed += rows

    def skip_data(self) -> None:
        self.passed = len(self._header) + self.rows

    def chunks(self, width: int, text: int | None, decimal: str) -> Iterator[pd.DataFrame]:
        rest = self._rest
        self.skip_data()
        return iter([rest])

    @property
    def _rest(self) -> pd.DataFrame:
        return self._cells.iloc[max(self.passed - len(self._header), 0) :]


def _movement(data: xr.Dataset, name: str = "The Dataset", points: str = "keypoints") -> Table:
    """`points` heads the row of the points' names, and so marks the table's layout."""
    data = data.rename({d: f"{d}s" for d in ("individual", "keypoint") if d in data.dims})
    dims = ("time", "individuals", "keypoints", "space")
    if "position" not in data or not {"time", "space"} <= set(data["position"].dims) <= set(dims):
        raise InputError(
            "A Dataset must be one of the movement package, with position(time, space, keypoints, "
            "individuals). One with position(time, body, axis) can go to abduct as it is."
        )
    limits.within(data["position"].size, limits.MOST_NUMBERS, "values", name)
    for dim in {"individuals", "keypoints"}.difference(map(str, data["position"].dims)):
        data = data.expand_dims(dim if dim in data.coords else {dim: [""]})
    unit = data["position"].attrs.get("space_unit", "")
    fields = {f"{a} ({unit})": data["position"].sel(space=a) for a in data["space"].values}
    fields |= {"confidence": data["confidence"]} if "confidence" in data else {}
    values = [field.broadcast_like(data["position"].isel(space=0)) for field in fields.values()]
    block = np.stack([each.transpose(*dims[:3]).values for each in values], axis=-1)
    counted = "frames" if data["time"].dtype.kind in "iu" else "seconds"
    frame = pd.DataFrame(
        block.reshape(len(block), np.prod(block.shape[1:])),
        pd.Index(data["time"].values, name=f"time ({data.attrs.get('time_unit', counted)})"),
        pd.MultiIndex.from_product(
            [data["individuals"].values, data["keypoints"].values, list(fields)],
            names=("individuals", points, "space"),
        ),
    )
    return _FrameTable(frame, name)
