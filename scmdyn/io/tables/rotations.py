"""The rotations that motion capture writes, as quaternions or angles in the scene's axes."""

from collections.abc import Collection, Mapping

import numpy as np
from scipy.spatial.transform import Rotation

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.graph.rotations import not_unit
from scmdyn.graph.scene import AXIS_NAMES

QUATERNION = ("rx", "ry", "rz", "rw")
MATRIX = tuple(f"matrix{entry}" for entry in range(9))  # column by column
_MOST_TILT = np.radians(15)  # by which a body that turns in a plane may wobble
_STEEP = 0.7  # the sine of the slope from which a body's axis is a poor pointer


def rotation_fields(fields: Collection[str], euler: str | None) -> tuple[str, ...]:
    """Those that give a rotation. Three angles do only if their order is known."""
    angles = tuple(f"r{axis}" for axis in (euler or "").lower())
    return next((own for own in (QUATERNION, MATRIX, angles) if set(own) <= set(fields)), ())


def matrices(values: Array, fields: tuple[str, ...], name: str) -> Array:
    """`[..., world axis, body axis]` from `values[..., field]`. Euler angles are in degrees, and
    each is about the body's axis as the one before left it."""
    seen = np.isfinite(values).all(axis=-1)
    if fields in (QUATERNION, MATRIX):
        seen &= values.any(axis=-1)
    found, own = np.full((*seen.shape, 3, 3), np.nan), values[seen]
    if not seen.any():
        return found
    if fields == MATRIX:
        found[seen] = own.reshape(-1, 3, 3).mT
        wrong = not_unit(found[seen]).any() or (np.linalg.det(found[seen]) <= 0).any()
    elif fields == QUATERNION:
        found[seen], wrong = Rotation.from_quat(own).as_matrix(), not_unit(own).any()
    else:
        order = "".join(field[-1] for field in fields).upper()
        found[seen], wrong = Rotation.from_euler(order, own, degrees=True).as_matrix(), False
    if wrong:
        raise InputError(
            f"{name} has a quaternion or a rotation matrix that is no rotation. Export it again, "
            "or delete those columns."
        )
    return found


def quaternions(turns: Array, axes: Mapping[str, int]) -> Array:
    """`[..., (w, x, y, z)]`, with the world's axes and the body's own both picked as `axes`."""
    turns, found = _in_axes(turns, axes), np.full((*turns.shape[:-2], 4), np.nan)
    if (seen := np.isfinite(turns[..., 0, 0])).any():
        found[seen] = np.roll(Rotation.from_matrix(turns[seen]).as_quat(canonical=True), 1, axis=-1)
    return found


def angles(turns: Array, axes: Mapping[str, int]) -> Array:
    """`[time, body]` in the plane of two axes. NaN for a body that tumbles, as a ball does."""
    turns, found = _in_axes(turns, axes), np.full(turns.shape[:2], np.nan)
    for body in range(turns.shape[1]):
        seen = np.isfinite(turns[:, body, 0, 0])
        along_x, along_y, normal = np.moveaxis(turns[seen, body], 1, 0)  # each in the body's axes
        if seen.any() and (normal @ normal[0] > np.cos(_MOST_TILT)).all():
            pointer = 0 if abs(normal[0, 0]) < _STEEP else 1
            found[seen, body] = np.unwrap(np.arctan2(along_y[:, pointer], along_x[:, pointer]))
    return found


def _in_axes(turns: Array, axes: Mapping[str, int]) -> Array:
    basis = [sign * np.eye(3)[AXIS_NAMES.index(axis)] for axis, sign in axes.items()]
    change = np.array([*basis, np.cross(basis[0], basis[1])][:3])
    return change @ turns @ change.T
