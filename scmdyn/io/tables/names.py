"""What a column holds, from the words of its name: a body, an axis and a unit, in any order."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from scmdyn._errors import InputError
from scmdyn.graph.scene import AXIS_NAMES
from scmdyn.io.tables.units import FRAMES, LENGTHS, PER_SECOND, RADIANS, unit_of

CLOCKS = ("time", "frame")


@dataclass(frozen=True)
class Column:
    """Of the columns that could give one field, the `best` are those of the lowest `rank`."""

    place: int
    written: str
    field: str = ""
    unit: str = ""
    body: str = ""
    run: str = ""
    rank: int = 0

    def clash(self, other: "Column", name: str) -> InputError:
        whose = f" of {self.body!r}" if self.body and self.field not in CLOCKS else ""
        key = self.written if self.written != other.written else self.place
        return InputError(
            f"{name} has two columns for {self.field}{whose}: {self.written!r} (column "
            f"{self.place + 1}) and {other.written!r} (column {other.place + 1}). Pick one with "
            f"columns={{{self.field!r}: {key!r}}}."
        )


def best(columns: Sequence[Column]) -> list[Column]:
    lowest = min((column.rank for column in columns), default=0)
    return [column for column in columns if column.rank == lowest]


@dataclass(frozen=True)
class _Kind:
    """A name has one of `words`. Its `fillers` add nothing, and what is left names the body."""

    field: str
    words: str
    fillers: str = ""
    units: Collection[str] = ()
    rank: int = 0


_NUMBERING = "id idx index n no nr num number count"
_TIMING = "time stamp elapsed rel relative abs absolute video frame sim unix epoch utc since start"
_TIME_UNITS = {*PER_SECOND, FRAMES}
_BODIES = "track trajectory particle object obj marker ball puck individual agent keypoint bodypart"
#: The rank of a clock whose name suggests a computer's, which may count in any unit.
STAMP = 1
_KINDS = (
    _Kind("time", "timestamp timestamps stamp datetime", _TIMING, _TIME_UNITS, STAMP),
    _Kind("time", "t time times elapsed", f"{_TIMING} date", _TIME_UNITS),
    _Kind("time", "sec secs seconds ms msec millis milliseconds micros", "elapsed", rank=STAMP),
    _Kind("time", "date", rank=2),
    _Kind("frame", "frame frames frameno framenumber frameid", f"{_NUMBERING} video"),
    _Kind("frame", "slice", _NUMBERING, rank=1),
    _Kind("angle", "angle", units=RADIANS),
    _Kind("confidence", "confidence conf likelihood score"),
    _Kind("body", "body", f"{_NUMBERING} name rigid"),
    _Kind("body", f"{_BODIES} tracker trackid objectid tid", f"{_NUMBERING} name", rank=1),
    _Kind("body", "id", rank=2),
    _Kind("body", "name", rank=3),
    _Kind("body", "label", rank=4),
)
_PLACE = "pos position positions coord coords coordinate location loc translation axis pose"
_TURN = "q quat quaternion rot rotation orientation"
_QUATERNION = tuple(_Kind(f"r{axis}", axis, f"{_TURN} pose") for axis in "wxyz")
_OTHER_QUANTITIES = (
    "vel velocity speed acc accel acceleration force momentum torque angular rotation orientation "
    "quat quaternion err error sd std stdev uncertainty residual"
)
#: A symbol or a word at one end of a name, which makes it that of a rate, a force or the like.
_MARK = "[VFafpd]|(?i:dot|ddot|rot|delta|diff|var|sigma|size)"
_MARKED = re.compile(rf"^(?:v|(?:{_MARK})(?![a-z]))|(?:v|(?<![a-z])(?:{_MARK}))$")
#: A word ends at a capital or a digit too, and "xpos", "posx" and "qx" are two words each.
_WORD = re.compile(
    r"(?i:(?:pos(?:ition)?|q)(?=[wxyz](?![a-z]))|[xyz](?=pos))"
    r"|[A-Z]+(?![^\W\d_A-Z])|[A-Z]?[^\W\d_A-Z]+|\d+"
)
_DERIVED_UNIT = r"/|s\^?[-−]\d|^N$"
_PUNCTUATION = " _.,:/-#%°{}()[]"


def meanings(names: Sequence[tuple[str, Column]]) -> list[Column]:
    """The columns whose names, less their bracketed units, say what they hold."""
    turning = [each for each in names if not set(_TURN.split()).isdisjoint(_words(each[0]))]
    if not any("w" in _words(name) for name, _ in turning):
        turning = []  # of all rotations, only a quaternion has one meaning
    others = [each for each in names if each not in turning]
    columns = {column.place: column for column in _positions(others)}
    bodies = {"", *(column.body for column in columns.values())}
    for own, kinds in ((others, _KINDS), (turning, _QUATERNION)):
        for (name, column), kind in product(own, kinds):
            found = _read_as(kind, name, column)
            if found and found.body in ([""] if found.field == "body" else bodies):
                columns.setdefault(column.place, found)
    return sorted(columns.values(), key=lambda column: column.place)


def is_other_quantity(name: str) -> bool:
    return not set(_OTHER_QUANTITIES.split()).isdisjoint(_words(name))


def _positions(names: Sequence[tuple[str, Column]]) -> list[Column]:
    """Those whose axis is a word; or else those such as "xa"; or else those called "position"."""
    worded = [found for name, column in names if (found := _position(name, column))]
    if any(_is_letter(column.body) and not column.unit for column in worded):
        # Beside "x_n", the m of "x_m" is a body too.
        worded = [found for n, column in names if (found := _position(n, column, LENGTHS - {"m"}))]
    if any(column.field == "x" for column in worded):
        return _without_rates(worded)
    joined = [
        found
        for name, column in names
        for parted in _parted(name)
        if (found := _position(parted, column))
    ]
    pairs = {(column.field, column.body) for column in joined}
    joined = [column for column in joined if {("x", column.body), ("y", column.body)} <= pairs]
    if joined:  # the letter of "cx", "px" and "tx" stands for a centre, position or translation
        joined = [replace(c, body=re.sub(r"(?:^|[ _])[cpt]$", "", c.body)) for c in joined]
        return _without_rates(joined, alone=False)
    if worded:
        return _without_rates(worded)
    kind = _Kind("x", "position pos displacement", "object", LENGTHS)
    lone = [found for name, column in names if (found := _read_as(kind, name, column))]
    lone = [c for c in lone if not is_other_quantity(c.body) and c.unit not in RADIANS]
    return [] if any(c.body == "0" for c in lone) else lone  # pos[0] and pos[1] may be axes


def _position(name: str, column: Column, units: Collection[str] = LENGTHS) -> Column | None:
    words = _words(name)
    axes = [word for word in words if word in AXIS_NAMES]
    if not axes or is_other_quantity(name):
        return None
    if column.unit in RADIANS or re.search(_DERIVED_UNIT, column.unit):
        return None
    axis = words[-1] if words[-1] in AXIS_NAMES else axes[0]
    name = re.sub(r"(?i)object #", "", name)  # as Capstone numbers its bodies
    found = _read_as(_Kind(axis, axis, _PLACE, units), name, column)
    # Beside a plain "x", one that starts with another word is a second measure, as "pixel x" is.
    return found and replace(found, rank=int(words[0] != axis and not found.body))


def _parted(name: str) -> Iterator[str]:
    """The name with a space beside each x, y or z that starts or ends one of its words."""
    for word in _WORD.finditer(name):
        for cut, letter in ((word.start() + 1, word[0][0]), (word.end() - 1, word[0][-1])):
            if len(word[0]) > 1 and letter.lower() in AXIS_NAMES:
                yield f"{name[:cut]} {name[cut:]}"


def _without_rates(positions: list[Column], alone: bool = True) -> list[Column]:
    """Less those such as "v_x" and "cue_v_x". A lone "a" is a body if there is a "b" too, or if
    it stands `alone` in the table."""
    bodies = {column.body for column in positions}
    letters = {body for body in bodies if _is_letter(body)}
    symbols = set("vVFafpd") | ({"A"} if "V" in bodies else set())
    if bodies <= symbols:
        symbols -= {"p"} if "p" in bodies or not alone or len(bodies) > 1 else set("Fafd")

    def is_rate(column: Column) -> bool:
        if column.unit in LENGTHS:
            return False
        if column.body in letters:
            first = column.written.startswith(column.body)
            return first and column.body in symbols and letters <= symbols | {"p"}
        rest = _MARKED.sub("", column.body, count=1).strip(_PUNCTUATION)
        numbered_velocity = re.fullmatch(r"v_?\d+", column.body)
        return bool(numbered_velocity) or (rest != column.body and rest in bodies)

    return [column for column in positions if not is_rate(column)]


def _read_as(kind: _Kind, name: str, column: Column) -> Column | None:
    words = list(_WORD.finditer(name))
    keys = [word for word in words if word[0].lower() in kind.words.split()]
    if not keys:
        return None
    key, unit = keys[-1] if keys[-1] is words[-1] else keys[0], column.unit
    if not unit and unit_of(key[0]) in PER_SECOND:
        unit = unit_of(key[0])
    used = [key, *(word for word in words if word[0].lower() in kind.fillers.split())]
    for word in reversed(words):
        own = unit_of(word[0]) if word[0].lower() != "foot" else ""
        # A foot is mostly a body, "in" also comes before a unit, and "frame" before "time".
        last = word is words[-1] or own not in ("in", FRAMES)
        if own in kind.units and last and word is not key and unit in ("", own):
            unit = own
            used += [word, *(other for other in words if other[0] == "in")]
            break
    return replace(column, field=kind.field, unit=unit, body=_rest(name, used), rank=kind.rank)


def _rest(name: str, used: Sequence[re.Match[str]]) -> str:
    edges = [0, *(edge for span in sorted({word.span() for word in used}) for edge in span), None]
    pieces = [name[a:b].strip(_PUNCTUATION) for a, b in zip(edges[::2], edges[1::2], strict=True)]
    return ("_" if "_" in name else " ").join(filter(None, pieces))


def _is_letter(body: str) -> bool:
    return len(body) == 1 and body.isalpha()


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]
