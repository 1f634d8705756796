"""A table's numbers in the units and directions that the user asked for."""

from collections.abc import Sequence

import numpy as np

from scmdyn._arrays import Array
from scmdyn._errors import InputError, not_among
from scmdyn.graph.scene import AXIS_NAMES
from scmdyn.io.tables import rotations
from scmdyn.io.tables.cells import decoded
from scmdyn.io.tables.header import Header
from scmdyn.io.tables.options import Options
from scmdyn.io.tables.points import Point
from scmdyn.io.tables.units import LENGTHS, METRES, PIXELS, RADIANS, unit_of

#: With a box's corner as x and y, these give its centre.
_SIZES, _FAR_SIDES = {"width": "x", "height": "y"}, {"right": "x", "bottom": "y"}


def fields_to_read(
    header: Header, points: dict[str, Point], options: Options, name: str
) -> list[str]:
    """Every point must have the axes, and the confidence if that is asked for."""
    has = {field for point in points.values() for field in point}
    usual = [axis for axis in AXIS_NAMES if axis in has]
    needed = [*(options.axes or usual), *["confidence"] * (options.confidence is not None)]
    for body, point in points.items():
        for field in (field for field in needed if field not in point):
            written = [column.written for column in point.values()]
            raise InputError(
                f"{name} has no column {field!r}{body and f' for {body!r}'}, only {written}. Name "
                f"it with columns={{{field!r}: ...}}, or ask for less with axes=, bodies= or "
                "confidence=."
            )
    others = [*_SIZES, *_FAR_SIDES]
    if header.layout.unseen:
        others += [*usual, "confidence"]
    if len(options.axes or usual) > 1:
        others += ["angle", *rotations.rotation_fields(has, header.stated.get("euler"))]
    return list(dict.fromkeys(needed + [field for field in others if field in has]))


def converted(
    values: dict[str, Array], points: Sequence[Point], header: Header, options: Options, name: str
) -> tuple[dict[str, Array], dict[str, str]]:
    """The variables, from each field's `[time, body]`, and the facts of how they were made."""
    layout = header.layout
    usual = [axis for axis in AXIS_NAMES if axis in values]
    if layout.image and "z" in usual and not np.nan_to_num(values["z"]).any():
        usual.remove("z")
    axes = options.axes or {a: -1 if layout.image and a == "y" else 1 for a in usual}
    _blank_unseen(values, layout.unseen, options.confidence)
    for size, axis in _SIZES.items():
        if size in values and axis in axes:
            values[axis] += values[size] / 2
    for side, axis in _FAR_SIDES.items():
        if side in values and axis in axes:
            values[axis] = (values[axis] + values[side]) / 2

    stated = unit_of(header.stated.get("unit", ""))
    units = [[decoded(point[axis].unit or stated, name) for axis in axes] for point in points]
    position = np.stack([values[axis] for axis in axes], axis=-1)
    if options.origin is not None:
        position -= options.origin_along(list(axes))
    position *= _lengths(units, options.scale, name) * list(axes.values())
    variables = {"position": position}
    turn = rotations.rotation_fields(values, header.stated.get("euler"))
    if "angle" in values and len(axes) == 2:
        first, second = axes
        mirror = axes[first] * axes[second] * (1 if first < second else -1)
        variables["angle"] = values["angle"] * mirror * [_radians(p, name) for p in points]
    elif turn:
        turns = rotations.matrices(np.stack([values[field] for field in turn], -1), turn, name)
        if len(axes) == 3:
            variables["orientation"] = rotations.quaternions(turns, axes)
        elif np.isfinite(angle := rotations.angles(turns, axes)).any():
            variables["angle"] = angle
    unit = ", ".join(sorted({unit for own in units for unit in own} - {""}))
    return variables, {
        "file_length_unit": unit or PIXELS * layout.image,
        "file_axes": ", ".join(axes),
        "flipped": ", ".join(axis for axis, sign in axes.items() if sign < 0),
    }


def _blank_unseen(values: dict[str, Array], signs: Sequence[float], least: float | None) -> None:
    """A point is not seen below the `least` confidence, nor where the program's `signs` say so."""
    gaps = [] if least is None else [values["confidence"] < least]
    for sign in signs:
        gaps.append(np.all([values[axis] == sign for axis in AXIS_NAMES if axis in values], axis=0))
        gaps += [values["confidence"] == sign] if "confidence" in values else []
    if gaps and (unseen := np.any(gaps, axis=0)).any():
        for field in values.values():
            field[unseen] = np.nan


def _lengths(units: list[list[str]], scale: float | None, name: str) -> Array:
    """`[body, axis]`: what one of the file's units measures in the scene."""
    found = {unit for own in units for unit in own}
    if scale is None and found <= set(METRES):
        return np.array([[METRES[unit] for unit in own] for own in units])
    for unit in sorted(found - LENGTHS - {""}) if scale is None else ():
        raise InputError(
            f"The positions in {name} have the unit {unit!r}, which is unknown. Pass its length as "
            "scale=, or scale=1 to keep the numbers as they are."
        )
    if len(found - {""} if scale else found) > 1:
        raise InputError(
            f"The positions in {name} have the units {sorted(found)}. Give them all one unit, or "
            "where only some state it, pass its length as scale=."
        )
    return np.full(np.shape(units), scale or 1.0)


def _radians(point: Point, name: str) -> float:
    unit = decoded(point["angle"].unit, name) if "angle" in point else ""
    if unit not in ("", *RADIANS):
        raise not_among("unit of angle", unit, RADIANS)
    return RADIANS.get(unit, 1.0)
