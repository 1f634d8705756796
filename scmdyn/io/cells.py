"""What the text in a cell means: a number, a gap, a unit or a body's label."""

import re
from collections.abc import Hashable, Sequence
from math import pi

import numpy as np
import pandas as pd

from scmdyn._arrays import Array
from scmdyn._errors import InputError

GAPS = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-", "--")


def _sizes(spellings: dict[str, float]) -> dict[str, float]:
    return {word: size for words, size in spellings.items() for word in words.split()}


def _metric(prefix: str) -> str:
    return " ".join(prefix + word for word in ("meter", "meters", "metre", "metres"))


LENGTHS = _sizes(
    {
        f"m {_metric('')}": 1.0,
        f"km {_metric('kilo')}": 1e3,
        f"dm {_metric('deci')}": 0.1,
        f"cm {_metric('centi')}": 0.01,
        f"mm {_metric('milli')}": 1e-3,
        f"um μm micron microns {_metric('micro')}": 1e-6,
        f"nm {_metric('nano')}": 1e-9,
        "in inch inches": 0.0254,
        "ft foot feet": 0.3048,
    }
)
TIMES = _sizes(
    {
        "s sec secs second seconds": 1.0,
        "ms msec millisecond milliseconds": 1e-3,
        "us μs microsecond microseconds": 1e-6,
        "ns": 1e-9,
        "min minute minutes": 60.0,
        "h hour hours": 3600.0,
    }
)
ANGLES = _sizes({"rad radian radians": 1.0, "deg degree degrees ° º": pi / 180})
FRAMES = ("frame", "frames")
UNITS = {*LENGTHS, *TIMES, *ANGLES, *FRAMES, "px", "pixel", "pixels"}


def without_unit(written: str) -> tuple[str, str]:
    """The name and the unit in "x (mm)", "x [mm] Run #1", "x_mm" or "x / mm"."""
    for found in re.finditer(r"\s*[(\[]([^()\[\]]*)[)\]]", written):
        unit = found[1].strip().casefold().removeprefix("in ")
        if unit in UNITS or found.end() == len(written):
            return written[: found.start()] + written[found.end() :], unit
    suffix = re.search(r"(?: in |, | ?/ ?|[ _])([^ _/]+)$", written)
    if suffix and (unit := suffix[1].casefold()) in UNITS:
        name = written[: suffix.start()]
        if (unit in TIMES or unit in FRAMES) == bool(re.fullmatch("t|time.*", name, re.I)):
            return name, unit  # and the h of "x_h" is a body
    return written, ""


def decoded(text: str, name: str) -> str:
    if "\ufffd" in text or "\0" in text:
        raise InputError(
            f"{name} is in another encoding, or is not text: it reads as {text[:40]!r}. Pass its "
            'encoding, such as encoding="cp1252" or encoding="utf-16", or save it as CSV UTF-8.'
        )
    return text


def decimal_mark(sample: Sequence[str], semicolons: bool, name: str) -> str:
    """The mark that a table's first numbers use. Semicolons go with decimal commas."""
    commas = [cell for cell in sample if re.fullmatch(r"[^.,]*\d,\d[^.,]*", cell)]
    if len(commas) <= sum("." in cell for cell in sample):
        return "."
    if not semicolons and all(re.fullmatch(r"[-+−]?[1-9]\d{0,2},\d{3}", cell) for cell in commas):
        raise InputError(
            f"{name} has numbers such as {commas[0]!r}, where the comma could mark decimals or "
            'thousands. Pass decimal=",", or save it without thousands separators.'
        )
    return ","


def numbers(cells: pd.Series, decimal: str, column: str, name: str) -> Array:
    """Floats, with NaN for a gap. Anything else is an error."""
    if cells.dtype.kind in "iuf":
        values = cells.to_numpy(float, na_value=np.nan)
        wrong = np.isinf(values)
    else:
        typed = cells.astype(object).where(cells.notna(), "")
        swap = str.maketrans({"−": "-"} | ({",": ".", ".": ","} if decimal == "," else {}))
        plain = [c.strip().translate(swap) if isinstance(c, str) else str(c) for c in typed]
        values = pd.to_numeric(pd.Series(plain, dtype=object), errors="coerce").to_numpy(float)
        wrong = ~np.isfinite(values)
        wrong[wrong] = [plain[i].lower() not in GAPS for i in np.flatnonzero(wrong)]
    if wrong.any():
        cell = decoded(str(cells.iloc[wrong.argmax()]), name)
        marks = re.fullmatch(r"[-+−]?[\d.,' \u00a0\u202f]+", cell)
        raise InputError(
            f"Row {cells.index[wrong.argmax()]} of {name} has {cell[:40]!r} in the column "
            f"{column!r}, which needs a finite number. "
            + (
                f"The decimal mark is taken to be {decimal!r}. Pass decimal= if it is not, and "
                "use no thousands separators."
                if marks
                else "Correct it, or leave the cell empty."
            )
        )
    return values


def labels_of(written: Sequence[str]) -> list[Hashable]:
    """Whole numbers if all are, as a graph's keys usually are."""
    whole = [re.fullmatch(r"(-?(?:0|[1-9]\d{0,15}))(?:[.,]0*)?", text) for text in written]
    return [int(found[1]) for found in whole if found] if all(whole) else list(written)
