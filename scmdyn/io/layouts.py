"""How each tracking program lays out its table. A new program is one more entry in `LAYOUTS`."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Layout:
    """Every string is a regular expression that ignores case.

    `mark`, `rate`, `unit` and `count` are searched for in the top of the table, with tabs between
    its cells. `columns` match a column's whole name without its unit, and may capture its `axis`,
    `body` and `run`. With a "body" column a row holds one body, and otherwise one frame.
    """

    columns: Mapping[str, str]
    mark: str = ""
    names: str | None = None  # the first cell of each row that names bodies; "" for the row above
    joiner: str = ""  # stands between a subject and its marker in those names
    under: str = ""  # must be found in the cells above a position, joined by tabs
    rate: str | None = None  # captures the frames per second
    count: str | None = None  # captures the number of rows, which is the clock if there is no other
    unit: str | None = None  # captures the unit of length
    usual_unit: str = ""
    image: bool = False  # y points down, and a z that is always zero is no axis
    zero_is_gap: bool = False  # an unseen marker is written at the origin
    strays: bool = False  # rows without a body are detections that joined no track
    from_zero: bool = True  # time counts from the first frame, not on the program's clock


_AXIS = r"(?P<axis>[xyz])"
_CLOCKS = {"time": r"t|time|time ?stamp|seconds", "frame": r"frames?(?:[ _]?(?:number|no\.?|#))?"}
_PLAIN = _CLOCKS | {
    "axis": rf"(?:pos(?:ition)?[ _.-]?)?{_AXIS}(?:[ _.-]?pos(?:ition)?)?",
    "angle": "angle",
    "confidence": "confidence|likelihood",
}
_NUMBERED = {"axis": rf"{_PLAIN['axis']}(?:[ _.]?(?P<body>\d+))?"}
_DERIVED = "vel|velocity|acc|acceleration|speed|force|err|error|sd|std"
_NO_POSITION = rf"(?!(?:.*[ _.])?(?:{_DERIVED})(?:[ _.]|$))"
_RUN = r"(?: (?P<run>run ?#? ?\d+))"
_SET = r"(?P<run>[^:]+): ?"

LAYOUTS = {
    "Qualisys": Layout(
        {"time": "time", "frame": "frame", "axis": rf"(?P<body>.+) {_AXIS}"},
        mark=r"^no_of_(frames|markers)\t",
        rate=r"^frequency\t([\d.,]+)",
        count=r"^no_of_frames\t(\d+)",
        usual_unit="mm",
        zero_is_gap=True,
    ),
    "Vicon Nexus": Layout(
        {"frame": "frame", "axis": _AXIS},
        mark=r"^frame\tsub.?frame\t",
        names="",
        joiner=":",
        rate=r"^trajectories\s+([\d.,]+)",
    ),
    "OptiTrack Motive": Layout(
        {"time": "time", "frame": "frame", "axis": _AXIS},
        mark=r"^format version\t",
        names="name",
        under=r"^(?!.*(rigid body|bone) marker\t).*\tposition$",
        unit=r"\tlength units\t(\w+)",
    ),
    "DeepLabCut": Layout(
        {"frame": "coords", "axis": _AXIS, "confidence": "likelihood"},
        mark=r"^bodyparts\t",
        names="individuals|bodyparts",
        image=True,
    ),
    "movement": Layout(
        _PLAIN, mark=r"^keypoints\t", names="individuals|keypoints", from_zero=False
    ),
    "TrackMate": Layout(
        {"time": "position_t", "frame": "frame", "body": "track_id", "axis": f"position_{_AXIS}"},
        mark=r"\bposition_t\b",
        image=True,
        strays=True,
    ),
    "ImageJ Manual Tracking": Layout(
        {"frame": r"slice n\S*", "body": r"track n\S*", "axis": _AXIS}, image=True
    ),
    "trackpy": Layout(
        {"frame": "frame", "body": "particle", "axis": _AXIS},
        mark=r"^(?=.*\bparticle\b).*\b(ecc|raw_mass)\b",
        image=True,
    ),
    "PASCO Capstone": Layout(
        {
            "time": f"time{_RUN}",
            "axis": rf"(?:{_AXIS}[- ])?position(?:,? object ?#?(?P<body>\d+))?{_RUN}",
        }
    ),
    "Vernier": Layout({"time": f"{_SET}time", "axis": rf"{_SET}{_AXIS}(?: ?(?P<body>\d+))?"}),
    "tidy": Layout(_PLAIN | {"body": "body"}, from_zero=False),
    "tidy, in other words": Layout(
        _PLAIN | {"body": r"id|name|(?:body|track|particle|object|marker|ball)(?:[ _]?id)?"},
        from_zero=False,
    ),
    "Tracker, or names above the columns": Layout(_PLAIN | _NUMBERED, names="", from_zero=False),
    "names before the axis": Layout(
        _CLOCKS | {"axis": rf"{_NO_POSITION}(?P<body>.+)[ _.]{_AXIS}"}, from_zero=False
    ),
    "names after the axis": Layout(
        _CLOCKS | {"axis": rf"{_NO_POSITION}{_AXIS}[ _.](?P<body>.+)"}, from_zero=False
    ),
}
