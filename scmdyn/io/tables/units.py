"""The units that files state, and the ways in which they are spelled."""

import re
from itertools import product
from math import pi

METRES = {"km": 1e3, "m": 1.0, "dm": 0.1, "cm": 0.01, "mm": 1e-3, "um": 1e-6, "nm": 1e-9}
METRES |= {"in": 0.0254, "ft": 0.3048, "yd": 0.9144}
# A division by these gives 120 ms exactly the float of 0.12 s, which a product would not.
PER_SECOND = {"ns": 1e9, "us": 1e6, "ms": 1e3, "cs": 100.0, "s": 1.0}
PER_SECOND |= {"min": 1 / 60, "h": 1 / 3600, "days": 1 / 86400}
RADIANS = {"rad": 1.0, "deg": pi / 180, "rev": 2 * pi}
FRAMES, PIXELS = "frames", "px"
LENGTHS = {*METRES, PIXELS}
UNITS = {*LENGTHS, *PER_SECOND, *RADIANS, FRAMES}

_PREFIXES = {"": "", "k": "kilo", "d": "deci", "c": "centi", "m": "milli", "n": "nano"}
_PREFIXES |= {"u": "micro", "μ": "micro"}
_STEMS = {"m": "m meter meters metre metres", "s": "s sec secs second seconds"}
_OTHER_SPELLINGS = {
    "um": "micron microns",
    "in": "inch inches",
    "ft": "foot feet",
    "yd": "yard yards",
    "min": "mins minute minutes",
    "h": "hr hrs hour hours",
    "days": "day",
    "rad": "rads radian radians",
    "deg": "degs degree degrees ° º",
    "rev": "revs revolutions",
    FRAMES: "frame frame# frameno framenumber frameindex",
    PIXELS: "pix pxl pixel pixels",
    "": "au arb arbunits unit units worldunits normalized normalised none t",  # as in x(t)
}


def _spellings() -> dict[str, str]:
    symbols = {unit: unit for unit in UNITS}
    for (letter, prefix), (stem, words) in product(_PREFIXES.items(), _STEMS.items()):
        if (unit := letter.replace("μ", "u") + stem) in UNITS:
            symbols |= {"".join(pair): unit for pair in product((letter, prefix), words.split())}
    return symbols | {w: unit for unit, words in _OTHER_SPELLINGS.items() for w in words.split()}


_SYMBOLS = _spellings() | {"": ""}


def unit_of(written: str) -> str:
    """The symbol of a unit in any spelling, or the text itself if it is none that is known."""
    bare = written.strip("()[] ")
    return _SYMBOLS.get(re.sub(r"^in |[ ._-]", "", bare.casefold()), bare)


def without_unit(written: str) -> tuple[str, str]:
    """The name and the unit in "x (mm)" or "x [mm] cue". An unknown unit must come last."""
    for found in re.finditer(r" *[(\[](?!\d+[)\]])([^()\[\]]*)[)\]]", written):
        unit = unit_of(found[1])
        if unit in UNITS or "/" in unit or found.end() == len(written):
            return written[: found.start()] + written[found.end() :], unit
    return written, ""
