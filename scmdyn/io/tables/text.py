"""Delimited text as a table that is read once, from top to bottom, a piece at a time."""

import csv
import re
from collections.abc import Iterable, Iterator
from io import BytesIO, IncrementalNewlineDecoder
from itertools import chain

import pandas as pd

from scmdyn._errors import InputError
from scmdyn.io.tables import limits
from scmdyn.io.tables.cells import COMMENT, FIGURE, GAPS, Row, is_worded

_SEPARATORS = ("\t", ";", "|", ",", " ")
_CHUNK_CELLS = 10**6
_SAMPLED_LINES = 50
_NUMBER = re.compile(r"[-+−]?(?:\d+(?:\.\d*|,\d+)?|[.,]\d+)(?:[eE][-+−]?\d+)?")
#: Where spaces separate the cells, a unit and a comment's mark stay with their word.
_SPACED_CELL = re.compile(r'(?:[#%]+ *)?(?:"[^"]*"|\S+)(?: *[(\[][^)\]]*[)\]])?')


class TextTable:
    """A `sources.Table`. Cells beyond the header are an error, except on a workbook's `sheet`."""

    def __init__(self, name: str, text: Iterable[str], rows: int, sheet: str | None = None) -> None:
        self.name, self.rows, self.sheet = name, rows, sheet
        self.passed = 0
        self._pieces = _whole_lines(text, name)
        # The rows to come are those after the line end at `_at`.
        self._text, self._at = "\n", 0
        self._top: tuple[int, list[Row]] | None = None
        self.separator = "\t" if sheet else _separator(self._top_lines())
        gap = r"[ \t]" if self.separator == " " else re.escape(self.separator)
        figures = rf'(?:[^\n]*?{gap})??[ "]*{FIGURE}'
        # The first test only saves time, on the rows that plainly start with a number.
        self._no_figures = re.compile(
            rf"\n(?!-?[0-9]+[.,;\t])(?:(?!{figures})|(?={COMMENT}))([^\n]+)"
        )

    def top(self) -> list[Row]:
        if self._top is None or self._top[0] != self.passed:
            self._top = self.passed, [self._cells(line) for line in self._top_lines()]
        return self._top[1]

    def place(self, number: int) -> int:
        return number

    def skip(self, rows: int) -> None:
        for _ in range(rows):
            self._at = self._text.index("\n", self._at + 1)
        self.passed += rows

    def skip_data(self) -> None:
        for _ in self._data():
            pass

    def chunks(self, width: int, text: int | None, decimal: str) -> Iterator[pd.DataFrame]:
        # Spare columns show a row that is too long.
        lines = [] if self.separator == " " else self._top_lines()
        widest = max((line.count(self.separator) + 1 for line in lines), default=0)
        columns = max(width, min(widest, limits.MOST_COLUMNS)) + 1
        for passed, block in self._data():
            if self.sheet:
                columns = max(columns, *(line.count("\t") + 1 for line in block.split("\n")))
            for chunk in self._parsed(block, passed, columns, text, decimal):
                if not self.sheet:
                    self._check_width(chunk, width)
                yield chunk

    def _top_lines(self) -> list[str]:
        lines = re.compile(rf"(?:\n.*(?=\n)){{0,{limits.TOP_ROWS}}}")
        while True:
            found = lines.match(self._text, self._at, self._at + limits.MOST_TOP_CHARACTERS)
            top = found[0].split("\n")[1:] if found else []
            ahead = len(self._text) - self._at
            enough = len(top) == limits.TOP_ROWS or ahead >= limits.MOST_TOP_CHARACTERS
            if enough or not self._read_on():
                return top

    def _read_on(self) -> bool:
        piece = next(self._pieces, "")
        self._text, self._at = self._text[self._at :] + piece, 0
        return bool(piece)

    def _cells(self, line: str) -> Row:
        if self.separator == " ":
            cells = [cell.strip('"') for cell in _SPACED_CELL.findall(line)]
        else:
            try:
                cells = next(csv.reader([line], delimiter=self.separator, skipinitialspace=True))
            except csv.Error:  # a cell of enormous length, so not a row of this table
                return []
        return [" ".join(cell.split()) for cell in cells[: limits.MOST_COLUMNS + 1]]

    def _data(self) -> Iterator[tuple[int, str]]:
        """The lines up to the next row of words, in blocks, each with the rows before it."""
        while self._at + 1 < len(self._text) or self._read_on():
            words = self._next_words()
            end = len(self._text) - 1 if words is None else words
            passed, block = self.passed, self._text[self._at + 1 : end + 1]
            self.passed, self._at = passed + block.count("\n"), end
            if block:
                yield passed, block
            if words is not None:
                return

    def _next_words(self) -> int | None:
        start, quotes = self._at, 0
        for line in self._no_figures.finditer(self._text, self._at):
            start, quotes = line.start(), quotes + self._text.count('"', start, line.start())
            inside_a_cell = quotes % 2 and '"' in line[1]
            if not inside_a_cell and is_worded(self._cells(line[1])):
                return start
        return None

    def _parsed(
        self, block: str, passed: int, columns: int, text: int | None, decimal: str
    ) -> Iterator[pd.DataFrame]:
        spaced, blank = self.separator == " ", None
        gaps = [""] if spaced else [*GAPS, *map(str.upper, GAPS), "NaN"]
        try:
            for chunk in pd.read_csv(
                BytesIO(block.encode()),
                sep=r"\s+" if spaced else self.separator,
                decimal=decimal,
                names=range(columns),
                dtype=None if text is None else {text: "category"},
                na_values=gaps
                if text is None
                else dict.fromkeys(range(columns), gaps) | {text: [""]},
                keep_default_na=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
                chunksize=max(_CHUNK_CELLS // columns, 1),
            ):
                if not isinstance(chunk.index, pd.RangeIndex):  # pandas made an index of the excess
                    raise self._overlong(passed + 1)
                if chunk[0].isna().any():  # a blank line is no row, unlike a row of gaps
                    blank = blank or [not line.strip(" ") for line in block.split("\n")]
                    is_blank = blank[chunk.index[0] : chunk.index[-1] + 1]
                    chunk = chunk[~(chunk.isna().all(axis=1) & pd.Series(is_blank, chunk.index))]
                chunk.index += passed + 1
                yield chunk
        except pd.errors.ParserError as error:
            if found := re.search(r"line (\d+)", str(error)):
                raise self._overlong(passed + int(found[1])) from error
            raise InputError(
                f"{self.name} is damaged or has an unclosed quote: {error}. Correct it."
            ) from error

    def _check_width(self, chunk: pd.DataFrame, width: int) -> None:
        for column in chunk.columns[width:]:
            if (extra := chunk[column].dropna().astype(str).str.strip() != "").any():
                raise self._overlong(extra.idxmax())
        if self.separator == " " and (short := chunk[0].notna() & chunk[width - 1].isna()).any():
            raise InputError(
                f"Row {short.idxmax()} of {self.name} has fewer cells than its header, and spaces "
                "do not show which is missing. Write NaN there, or separate them with commas."
            )

    def _overlong(self, row: int) -> InputError:
        return InputError(
            f"Row {row} of {self.name} has more cells than its header. Name every column, and if "
            "numbers have decimal commas, separate the columns with semicolons."
        )


def _whole_lines(text: Iterable[str], name: str) -> Iterator[str]:
    """The same text, in pieces that each end a line, and with one kind of line end."""
    line_ends, rest = IncrementalNewlineDecoder(None, translate=True), ""
    for piece in chain(text, [""]):
        rest += line_ends.decode(piece, final=not piece)
        end = rest.rfind("\n") + 1
        what, cure = "characters or more in one line", "Check that it is a table."
        limits.within(len(rest) - end, limits.MOST_TOP_CHARACTERS, what, name, cure)
        if end:
            yield rest[:end]
        rest = rest[end:]
    if rest:
        yield rest + "\n"


def _separator(lines: list[str]) -> str:
    """The one that parts the most numbers, and then leaves the fewest other cells beside them."""

    lines = [line for line in lines if line.strip()]
    sample = lines[:: 1 + len(lines) // _SAMPLED_LINES]

    def score(separator: str) -> tuple[int, int]:
        numbers, others = 0, 0
        for line in sample:
            cells = [cell.strip('" \t') for cell in line.split(separator, limits.MOST_COLUMNS)]
            found = [bool(_NUMBER.fullmatch(cell)) for cell in cells if cell]
            numbers += sum(found)
            others += found.count(False) if any(found) else 0
        return numbers, -others

    used = [separator for separator in _SEPARATORS if any(separator in line for line in lines)]
    return max(used, key=score, default=",")
