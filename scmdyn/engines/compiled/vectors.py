"""Three-vectors as tuples, which stay in registers. Missing axes are padded with zeros."""

from math import sqrt
from typing import Any

import numpy as np

from scmdyn._arrays import Array
from scmdyn.engines.compiled.jit import inline

Vec = tuple[float, float, float]
ZERO = (0.0, 0.0, 0.0)
# A vector in memory. A nested record compiles much faster than a nested array does.
VECTOR = np.dtype([("x", "f8"), ("y", "f8"), ("z", "f8")], align=True)
Record = Any  # one element of a structured array, whose fields numba reads as attributes


@inline
def get(field: Record) -> Vec:
    return field.x, field.y, field.z


@inline
def put(field: Record, a: Vec) -> None:
    field.x, field.y, field.z = a


@inline
def read(row: Array, first: int, count: int) -> Vec:
    """`count` components of a row, padded."""
    return row[first], row[first + 1] if count > 1 else 0.0, row[first + 2] if count > 2 else 0.0


@inline
def write(row: Array, first: int, count: int, a: Vec) -> None:
    row[first] = a[0]
    if count > 1:
        row[first + 1] = a[1]
    if count > 2:
        row[first + 2] = a[2]


@inline
def plus(a: Vec, k: float, b: Vec) -> Vec:
    """a + k b."""
    return a[0] + k * b[0], a[1] + k * b[1], a[2] + k * b[2]


@inline
def add(field: Record, k: float, b: Vec) -> None:
    put(field, plus(get(field), k, b))


@inline
def less(a: Record, b: Record) -> Vec:
    return a.x - b.x, a.y - b.y, a.z - b.z


@inline
def times(k: float, a: Vec) -> Vec:
    return k * a[0], k * a[1], k * a[2]


@inline
def dot(a: Vec, b: Vec) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Vec, b: Vec) -> Vec:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def norm(a: Vec) -> float:
    return sqrt(dot(a, a))
