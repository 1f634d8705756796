"""Orientations. Users see unit quaternions, w first. A state holds rotation vectors."""

import numpy as np

from scmdyn._arrays import Array

QUATERNION_NAMES = ("w", "x", "y", "z")
_OFF_UNIT = 0.02  # how far from 1 rounding and a tracker's smoothing may take a quaternion's length


def quaternion_of(vector: Array) -> Array:
    angle = np.sqrt(np.einsum("...a,...a->...", vector, vector))[..., None]
    return np.concatenate([np.cos(angle / 2), vector * np.sinc(angle / (2 * np.pi)) / 2], axis=-1)


def vector_of(quaternion: Array) -> Array:
    """The rotation vector, no longer than π, of a quaternion of any length."""
    w, rest = quaternion[..., :1], quaternion[..., 1:]
    size = np.sqrt(np.einsum("...a,...a->...", rest, rest))[..., None]
    return rest * (np.copysign(2, w) * np.arctan2(size, np.abs(w)) / np.maximum(size, 1e-300))


def not_unit(quaternion: Array) -> Array:
    """Which quaternions are no rotations. NaN is a gap, and passes."""
    return np.abs(np.linalg.norm(quaternion, axis=-1) - 1) > _OFF_UNIT


def turned(orientation: Array, turn: Array) -> Array:
    """`orientation` followed by a `turn` about the world's axes."""
    a, b = quaternion_of(turn), quaternion_of(orientation)
    w = a[..., :1] * b[..., :1] - np.sum(a[..., 1:] * b[..., 1:], axis=-1, keepdims=True)
    rest = a[..., :1] * b[..., 1:] + b[..., :1] * a[..., 1:] + np.cross(a[..., 1:], b[..., 1:])
    return vector_of(np.concatenate([w, rest], axis=-1))


def turn_between(start: Array, end: Array) -> Array:
    """The shortest turn about the world's axes that takes `start` to `end`."""
    return turned(-start, end)


def unwound(orientation: Array) -> Array:
    """The sum of the turns along `[time, ..., 3]`, whose rate is the angular velocity.

    It starts at the first orientation, and is NaN where that is.
    """
    known = np.isfinite(orientation).all(axis=-1, keepdims=True)
    frames = np.arange(len(orientation)).reshape(-1, *[1] * (known.ndim - 1))
    latest = np.maximum.accumulate(np.where(known, frames, known.argmax(axis=0)), axis=0)
    held = np.take_along_axis(orientation, latest, axis=0)
    turns = np.concatenate([held[:1], turn_between(held[:-1], held[1:])])
    return np.where(known, turns.cumsum(axis=0), np.nan)


def matrix_of(vector: Array) -> Array:
    """`[..., world axis, body axis]`."""
    w, x, y, z = np.moveaxis(quaternion_of(vector), -1, 0)
    rows = (
        (0.5 - y * y - z * z, x * y - w * z, x * z + w * y),
        (x * y + w * z, 0.5 - x * x - z * z, y * z - w * x),
        (x * z - w * y, y * z + w * x, 0.5 - x * x - y * y),
    )
    return 2 * np.stack([np.stack(row, axis=-1) for row in rows], axis=-2)


def with_steady_signs(quaternion: Array, draw: int | None, time: int | None) -> Array:
    """q and -q are one rotation. This picks signs that keep near each other along two axes."""
    guide = np.nan_to_num(quaternion)
    if draw is not None:  # a few rounds of the power method find the draws' main direction
        draws, guide = guide, guide.take([0], axis=draw)
        for _ in range(2):
            sides = np.copysign(1.0, np.einsum("...q,...q->...", draws, guide))
            guide = np.sum(draws * sides[..., None], axis=draw, keepdims=True)
    if time is not None:
        flips = np.einsum("...q,...q->...", guide, np.roll(guide, 1, axis=time)) < 0
        np.moveaxis(flips, time, 0)[0] = False
        guide = guide * (1 - 2 * (flips.cumsum(axis=time) % 2))[..., None]
    return quaternion * np.copysign(1.0, np.einsum("...q,...q->...", quaternion, guide))[..., None]
