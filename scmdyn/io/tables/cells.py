"""What the text in a cell or a row means: a number, a time, a gap, a label or a remark."""

import re
from collections.abc import Hashable, Sequence
from typing import TypeAlias
from unicodedata import normalize

import numpy as np
import pandas as pd

from scmdyn._arrays import Array
from scmdyn._errors import InputError

Row: TypeAlias = list[str]

GAPS = ("", "nan", "-nan", "na", "<na>", "nat", "n/a", "#n/a", "null", "none", "-", "--")
GAPS_AND_INFINITIES = (*GAPS, "inf", "+inf", "-inf", "infinity", "-infinity", "∞", "-∞")
#: How a number or a date starts. "8 ball" is a name.
FIGURE = r"[-+−]?[.,]?\d(?!\d* ?[A-Za-z]{4})"
COMMENT = r"[#%]+ "
DATE, TIME_OF_DAY = "date", "h:m:s"
_THOUSANDS = r"[-+−]?[1-9]\d{0,2}(?:[., ']\d{3})+"
_CLOCK_FACE = r"^(?:(\d+) days?,? )?(?:(\d+):)?(\d+):(\d\d?(?:\.\d*)?)$"
_LOCAL_DATE = r"^(\d\d?[ ./-](?:\d\d?|[A-Za-z]{3})[ ./-]\d{2,4}),? "
_SECONDS_IN = (86400, 3600, 60, 1)


def filled(row: Row) -> Row:
    return [cell for cell in row if cell.lower() not in GAPS_AND_INFINITIES]


def figures_in(row: Row) -> int:
    """How many cells hold numbers. Those in a comment do not count."""
    if row and re.match(COMMENT, row[0]):
        return 0
    return sum(map(bool, map(re.compile(FIGURE).match, row)))


def is_worded(row: Row) -> bool:
    """Whether it has words and no numbers, as a header or a title does."""
    return not figures_in(row) and bool(filled(row))


def is_remark(row: Row) -> bool:
    """Whether it is a title or a comment, and so says nothing of single columns."""
    return is_worded(row) and (len(filled(row)) == 1 or row[0].startswith(("#", "% ")))


def title_in(remark: Row) -> str:
    """Its text, unless it is a rule of dashes or the line that tells Excel the separator."""
    text = " ".join(filled(remark)).lstrip("#% ")
    return text if re.search(r"\w", text) and not text.startswith("sep=") else ""


def decoded(text: str, name: str) -> str:
    if "\ufffd" in text or "\0" in text:
        raise InputError(
            f"{name} is in another encoding, or is not text: it reads as {text[:40]!r}. Pass its "
            'encoding, such as encoding="cp1252", or save it as CSV UTF-8.'
        )
    return text


def decimal_mark(sample: Sequence[str], semicolons: bool, name: str) -> str:
    """The mark that a table's first numbers use. Semicolons go with decimal commas."""
    commas = [cell for cell in sample if "," in cell and re.fullmatch(r"[^,]*\d,\d[^.,]*", cell)]
    if not commas or len(commas) <= sum("." in cell for cell in sample) - sum(
        "." in cell for cell in commas
    ):
        return "."
    if not semicolons and all(re.fullmatch(_THOUSANDS, cell) for cell in commas):
        raise InputError(
            f"{name} has numbers such as {commas[0]!r}, where the comma could mark decimals or "
            'thousands. Pass decimal=",", or save it without thousands separators.'
        )
    return ","


def numbers(cells: pd.Series, decimal: str, column: str, name: str) -> Array:
    """Floats, with NaN for a gap or an infinity. Anything else is an error."""
    if cells.dtype.kind in "iuf":
        values = cells.to_numpy(float, na_value=np.nan)
    else:
        typed = cells.astype(object).where(cells.notna(), "")
        swap = str.maketrans({"−": "-"} | ({",": ".", ".": ","} if decimal == "," else {}))
        plain = [c.strip().translate(swap) if isinstance(c, str) else str(c) for c in typed]
        parsed = pd.to_numeric(pd.Series(plain, dtype=object), errors="coerce")
        values = parsed.to_numpy(float, copy=True)
        for place in np.flatnonzero(np.isnan(values)).tolist():
            if plain[place].lower() not in GAPS_AND_INFINITIES:
                try:
                    values[place] = _unusual_number(plain[place])
                except ValueError:
                    raise _not_a_number(cells, place, decimal, column, name) from None
    infinite = np.isinf(values)
    return np.where(infinite, np.nan, values) if infinite.any() else values


def _unusual_number(text: str) -> float:
    """One whose marks can mean one thing only: 0,25 among decimal points, or 1,234.5."""
    text = normalize("NFKC", text)
    if grouped := re.fullmatch(rf"({_THOUSANDS})(\.\d+)", text):
        return float(re.sub("[, ']", "", grouped[1]) + grouped[2])
    if re.fullmatch(_THOUSANDS, text) or "_" in text:
        raise ValueError(text)
    return float(text.replace(",", "."))


def _not_a_number(cells: pd.Series, place: int, decimal: str, column: str, name: str) -> InputError:
    cell = decoded(str(cells.iloc[place]), name)
    cure = "Correct it, or leave the cell empty."
    if re.fullmatch(r"[-+−]?[\d.,' \u00a0\u202f]+", cell):
        cure = (
            f"The decimal mark is taken to be {decimal!r}. Pass decimal= if it is not, and use no "
            "thousands separators."
        )
    return InputError(
        f"Row {cells.index[place]} of {name} has {cell[:40]!r} in the column {column!r}, which "
        f"needs a number. {cure}"
    )


def time_format(sample: Sequence[str]) -> str:
    """`DATE` or `TIME_OF_DAY`, or nothing where the times are numbers."""
    first = next(iter(filled(list(sample))), "")
    if re.match(rf"\d{{4}}[-/]\d|{_LOCAL_DATE}", first):
        return DATE
    return TIME_OF_DAY if ":" in first else ""


def seconds(cells: pd.Series, form: str, column: str, name: str) -> Array:
    """Dates as seconds since 1970, in UTC unless they name a zone, or times since 0:00:00."""
    text = cells.astype(str).where(cells.notna(), "").str.strip()
    text = text.str.replace(r"(?<=\d),(?=\d)", ".", regex=True)
    if form == DATE:
        # 5/6/2031 may be in May or in June, so within one such day times count from its start.
        if text.str.extract(_LOCAL_DATE)[0].nunique() == 1:
            text = text.str.replace(_LOCAL_DATE, "1970-01-01 ", regex=True)
        dates = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
        values = ((dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(seconds=1)).to_numpy(float)
    else:
        parts = text.str.extract(_CLOCK_FACE).astype(float)
        values = parts.fillna(0).to_numpy() @ _SECONDS_IN
        # With no hours and no fraction, 9:15 could be hours and minutes.
        needed = parts.iloc[:, -1 if text.str.contains(".", regex=False).any() else 1]
        values[needed.isna()] = np.nan
    for row in text.index[np.isnan(values) & ~text.str.lower().isin(GAPS)][:1]:
        raise InputError(
            f"Row {row} of {name} has {decoded(text[row], name)[:40]!r} in the column {column!r}, "
            "which needs a time. Write seconds, 9:15:20.04 or 2031-05-06 09:15:20.04."
        )
    return values


def labels_of(written: Sequence[str]) -> list[Hashable]:
    """Whole numbers if all are, as a graph's keys usually are."""
    whole = [re.fullmatch(r"(-?(?:0|[1-9]\d{0,15}))(?:[.,]0*)?", text) for text in written]
    return [int(found[1]) for found in whole if found] if all(whole) else list(written)


def folded(label: str) -> str:
    """What the ways of typing one name have in common."""
    return " ".join(normalize("NFKC", label).casefold().split()).rstrip(".")
