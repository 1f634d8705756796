"""Text files, workbooks, DataFrames and `movement` datasets, all as tables of cells."""

import csv
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TextIO
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd
import xarray as xr

from scmdyn._errors import InputError, not_among
from scmdyn.io import limits
from scmdyn.io.cells import GAPS

_TOP_ROWS, _TOP_CHARACTERS = 300, 4 * 10**6
_CHUNK_CELLS = 10**6
_SEPARATORS = ("\t", ";", ",", "|", " ")


@dataclass(frozen=True)
class Table:
    """`top` holds the first rows as text.

    `chunks(skip, width, text, decimal)` yields the rows after the first `skip`, by row number.
    They have at least the columns `0 … width-1`, of which `text` is not taken for numbers.
    """

    name: str
    top: list[list[str]]
    rows: int  # about as many, or 0 where that is not known in advance
    chunks: Callable[[int, int, int | None, str], Iterator[pd.DataFrame]]
    sheet: str | None = None
    separator: str | None = None


@contextmanager
def tables_in(source: Any, encoding: str, sheet: str | None) -> Iterator[list[Table]]:
    """Each table that `source` might be: one for each separator, or for each sheet."""
    workbook = isinstance(source, Path) and source.suffix.lower() in (".xlsx", ".xlsm")
    if sheet is not None and not workbook:
        raise InputError("sheet= is for .xlsx workbooks. Leave it out.")
    if isinstance(source, pd.DataFrame):
        yield [_frame(source, "The DataFrame")]
    elif isinstance(source, xr.Dataset):
        yield [_movement(source)]
    else:
        try:
            limits.within(source.stat().st_size, limits.MOST_BYTES, "bytes", str(source))
            if not source.is_file():
                raise InputError(f"{source} is not a file. Pass one file, or a list of files.")
            with _workbook(source, sheet) if workbook else _text(source, encoding) as tables:
                yield tables
        except OSError as error:
            raise InputError(
                f"{source} cannot be read: {error.strerror}. Check the path."
            ) from error


@contextmanager
def _text(path: Path, encoding: str) -> Iterator[list[Table]]:
    try:
        # Bytes of another encoding matter only in the cells that are used, and are refused there.
        with path.open(encoding=encoding, errors="replace") as file:
            lines = file.read(_TOP_CHARACTERS).removeprefix("\ufeff").split("\n")[:_TOP_ROWS]
            with path.open("rb") as raw:
                rows = sum(part.count(b"\n") for part in iter(partial(raw.read, 2**20), b""))
            yield [
                Table(
                    str(path),
                    [_split(line, separator) for line in lines],
                    rows,
                    partial(_text_chunks, file, str(path), separator),
                    separator=separator,
                )
                for separator in _SEPARATORS
                if any(separator in line for line in lines)
            ]
    except (UnicodeError, LookupError) as error:
        if isinstance(error, KeyError | IndexError):
            raise
        raise InputError(
            f'{path} cannot be read with encoding="{encoding}": {error}. Pass its encoding, such '
            'as encoding="utf-16" or encoding="cp1252", or save it as CSV UTF-8.'
        ) from error


def _split(line: str, separator: str) -> list[str]:
    line = re.sub(r"^#+ *", "", line)  # as numpy writes a header
    line = line.strip() if separator == " " else line
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # a cell of enormous length, so not a row of this table
        return []
    return [cell.strip() for cell in cells[: limits.MOST_COLUMNS + 1]]


def _text_chunks(
    file: TextIO, name: str, separator: str, skip: int, width: int, text: int | None, decimal: str
) -> Iterator[pd.DataFrame]:
    file.seek(0)
    for _ in range(skip):
        file.readline()
    spaced, columns = separator == " ", range(width + 8)  # spare ones show a row that is too long
    gaps = [""] if spaced else [form for gap in GAPS for form in (gap, gap.upper(), "NaN")]
    try:
        reader = pd.read_csv(
            file,
            sep=r"\s+" if spaced else separator,
            decimal=decimal,
            names=columns,
            dtype={text: "category"},
            na_values={column: [""] if column == text else gaps for column in columns},
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
            chunksize=_CHUNK_CELLS // width,
        )
        for chunk in reader:
            if not isinstance(chunk.index, pd.RangeIndex):  # pandas made an index of the excess
                raise pd.errors.ParserError("line 1 is too long")
            chunk.index += skip + 1
            if spaced and (short := chunk[0].notna() & chunk[width - 1].isna()).any():
                raise InputError(
                    f"Row {short.idxmax()} of {name} has fewer cells than its header, and spaces "
                    "do not show which is missing. Write NaN there, or separate them with commas."
                )
            yield chunk
    except pd.errors.ParserError as error:
        found = re.search(r"line (\d+)", str(error))
        raise (
            overlong(int(found[1]) + skip, name)
            if found
            else InputError(f"{name} is damaged or has an unclosed quote: {error}. Correct it.")
        ) from error


def overlong(row: int, name: str) -> InputError:
    return InputError(
        f"Row {row} of {name} has more cells than its header. Name every column, and if numbers "
        "have decimal commas, separate the columns with semicolons."
    )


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
            yield [_sheet(sheets[each], path) for each in sheets if sheet in (None, each)]
    except (BadZipFile, KeyError, SyntaxError) as error:
        raise InputError(
            f"{path} is not a workbook that can be read: {error}. Save it again, or as CSV."
        ) from error


def _sheet(sheet: Any, path: Path) -> Table:
    sheet.reset_dimensions()  # some writers state too few rows, and the rest would be lost

    def chunks(skip: int, width: int, text: int | None, decimal: str) -> Iterator[pd.DataFrame]:
        rows = sheet.iter_rows(min_row=skip + 1, max_col=width, values_only=True)
        while block := list(islice(rows, _CHUNK_CELLS // width)):
            yield pd.DataFrame(block, range(skip + 1, skip + 1 + len(block)), dtype=object)
            skip += len(block)

    top = [_written(row) for row in islice(sheet.values, _TOP_ROWS)]
    return Table(f"{path} (sheet {sheet.title!r})", top, 0, chunks, sheet.title)


def _frame(frame: pd.DataFrame, name: str) -> Table:
    """As `to_csv` would write it, except that rows are numbered as `iloc` does."""
    limits.within(frame.shape[1], limits.MOST_COLUMNS, "columns", name)
    levels = frame.columns.nlevels
    index = frame.index.set_names([None] * frame.index.nlevels).to_frame(index=False)
    header = [
        [label, *[""] * (index.shape[1] - 1), *frame.columns.get_level_values(level)]
        for level, label in enumerate(frame.columns.names)
    ]
    for place, label in enumerate(frame.index.names):
        if label is not None:
            header[-1][place] = "" if label in header[-1][index.shape[1] :] else label
    cells = pd.concat([index, frame.reset_index(drop=True)], axis=1, ignore_index=True)
    top = [_written(row) for row in header + cells.head(_TOP_ROWS).to_numpy(object).tolist()]
    return Table(name, top, len(cells), lambda skip, *_: iter([cells.iloc[skip - levels :]]))


def _movement(data: xr.Dataset) -> Table:
    data = data.rename({d: f"{d}s" for d in ("individual", "keypoint") if d in data.dims})
    dims = ("time", "individuals", "keypoints", "space")
    if "position" not in data or not {"time", "space"} <= set(data["position"].dims) <= set(dims):
        raise InputError(
            "A Dataset must be one of the movement package, with position(time, space, keypoints, "
            "individuals). One with position(time, body, axis) can go to abduct as it is."
        )
    limits.within(data["position"].size, limits.MOST_NUMBERS, "values", "The Dataset")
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
            [data["individuals"].values, data["keypoints"].values, list(fields)], names=dims[1:]
        ),
    )
    return _frame(frame, "The Dataset")


def _written(row: Any) -> list[str]:
    return ["" if cell is None else str(cell).strip() for cell in row[: limits.MOST_COLUMNS + 1]]
