"""How each tracking program lays out its table. A new program is one more entry in `LAYOUTS`."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Layout:
    """A program's conventions. They apply only to a table in whose top `mark` is found.

    Patterns are regular expressions that ignore case, and see tabs between the cells of a row.

    `columns` gives each field's pattern, which matches a column's whole name less its unit. It may
    capture the `body`, and a `part` that completes the field's name. Without `columns`, names are
    read word by word, as in any table.

    `states` gives the patterns that capture facts above the data, and `assumes` those that hold
    unless stated: the frame `rate`, the `count` of rows, the `unit` of length, the `time_unit`,
    the order of `euler`
    angles, and the `markers` of a table whose columns have no names.
    """

    name: str
    mark: str
    columns: Mapping[str, str] | None = None
    stacked: bool = False  # `columns` match the cells above a name too
    unwritten: tuple[str, ...] = ()  # the names of the first columns, where there is no header
    name_rows: str = ""  # the first cell of each row that names bodies, if not just the row above
    name_parts: str = "(.*)"  # captures the parts of such a name, as a subject and its marker
    siblings: str = r"\d+"  # the names that, beside a plain x, are those of further bodies
    run: str = r" (run ?#? ?\d+)$"  # captures the run in a column's name
    other_sections: str = ""  # found above a table that holds no tracks
    states: Mapping[str, str] = field(default_factory=dict)
    assumes: Mapping[str, str] = field(default_factory=dict)
    image: bool = False  # y points down, and a z that is always zero is no axis
    unseen: tuple[float, ...] = ()  # written for all coordinates, or the confidence, of a gap
    strays: bool = False  # rows without a body are detections that joined no track
    from_zero: bool = True  # time counts from the first frame, not on the program's clock


def _row_with(*cells: str) -> str:
    return "^" + "".join(rf"(?=(?:.*\t)?(?:{cell})(?:\t|$))" for cell in cells)


_AXIS, _BODY = "(?P<part>[xyz])", "(?:(?P<body>.+) )?"
_BOX = "(?:bb(?:ox)?[ _]?)?"

PLAIN = Layout("plain table", "", from_zero=False)
LAYOUTS = (
    Layout(
        "Qualisys",
        r"^no_of_(frames|markers)\t",
        {
            "time": "time",
            "frame": "frame",
            "{}": _BODY + _AXIS,
            "matrix{}": _BODY + r"rot\[(?P<part>\d)\]",
            "rx": _BODY + "roll",
            "ry": _BODY + "pitch",
            "rz": _BODY + "yaw",
        },
        unwritten=("Frame", "Time"),
        states={
            "rate": r"^frequency\t([\d.,]+)",
            "count": r"^no_of_frames\t(\d+)",
            "markers": r"^marker_names\t(.+)",
        },
        assumes={"unit": "mm", "euler": "XYZ"},
        unseen=(0,),
    ),
    Layout(
        "Vicon",
        _row_with("frame", "sub.?frame"),
        {"frame": "frame", "{}": f"t?{_AXIS}", "r{}": "r(?P<part>[wxyz])"},
        name_parts=r"(?:global angle (?:\(.*\) )?)?(?:(.*):)?(.*)",
        other_sections=r"^(devices|joints|model outputs)\s+[\d.,]+\s*\n.*\Z",
        states={"rate": r"^(?:trajectories|objects|segments)\s+([\d.,]+)\s*\n.*\Z"},
    ),
    Layout(
        "OptiTrack Motive",
        r"^format version\t",
        {
            "time": r".*\ttime",
            "frame": r".*\tframe",
            "{}": rf"(?!.*(rigid body|bone) marker\t).*\tposition\t{_AXIS}",
            "r{}": r".*\trotation\t(?P<part>[wxyz])",
        },
        stacked=True,
        name_rows="name",
        states={"unit": r"\tlength units\t(\w+)", "euler": r"\trotation type\t([xyz]{3})\b"},
    ),
    Layout(
        "TRC",
        r"^pathfiletype\t",
        {"time": "time", "frame": "frame ?#?", "{}": rf"{_AXIS}\d*"},
        states={"rate": r"^datarate\t.*\n([\d.,]+)", "unit": r"^datarate\t.*\n(?:.*?\t){4}(\w+)"},
    ),
    Layout(
        "DeepLabCut",
        r"^bodyparts\t",
        {"frame": "coords|frames?", "{}": _AXIS, "confidence": "likelihood"},
        name_rows="individuals|bodyparts",
        image=True,
        unseen=(0, -1),
    ),
    Layout("SLEAP", _row_with("frame.idx", "instance.score"), image=True, strays=True),
    Layout("movement", r"^keypoints\t", name_rows="individuals|keypoints", from_zero=False),
    Layout("C3D", r"^individuals\t*\nmarkers\t", name_rows="individuals|markers"),
    Layout(
        "TrackMate",
        _row_with("position_t", "position_x"),
        {"time": "position_t", "frame": "frame", "body": "track_id", "{}": f"position_{_AXIS}"},
        image=True,
        strays=True,
    ),
    Layout(
        "ImageJ Manual Tracking",
        _row_with(r"track n\S*", r"slice n\S*"),
        {"frame": r"slice n\S*", "body": r"track n\S*", "{}": _AXIS},
        image=True,
    ),
    Layout("trackpy", _row_with("particle", "ecc|raw_mass"), image=True),
    Layout(
        "MOT boxes",
        _row_with(f"{_BOX}left", f"{_BOX}top", f"{_BOX}w(idth)?")
        + r"|\A\d+\t-?\d+(\t[-\d.]+){5}(\t-1){3}\t*$",
        {
            "time": "time",
            "frame": "frame(?:[ _]?(?:id|idx))?",
            "body": "(?:(?:track|object)[ _]?)?id",
            "x": f"{_BOX}left",
            "y": f"{_BOX}top",
            "width": f"{_BOX}w(?:idth)?",
            "height": f"{_BOX}h(?:eight)?",
            "confidence": "conf(?:idence)?|score",
        },
        unwritten=("frame", "id", "left", "top", "width", "height", "conf"),
        image=True,
        strays=True,
    ),
    Layout(
        "Kinovea",
        _row_with("time", r"[^\t]+/0/x"),
        {"time": "time", "{}": f"(?P<body>.+?)(?:/0)?/{_AXIS}"},
        from_zero=False,
    ),
    Layout("Kinovea", "^#kinovea", from_zero=False),
    Layout("Tracker", "^#multi:", from_zero=False),
    Layout("rostopic", r"^%time\t", assumes={"time_unit": "ns"}),
    Layout("PASCO Capstone", _row_with(r"time ?(\([^\t]*\))? run ?#? ?\d+")),
    Layout(
        "Vernier", _row_with(r"[^\t:]+: ?time ?(\([^\t]*\))?"), run="^([^:]+): ?", siblings=".+"
    ),
    PLAIN,
)
