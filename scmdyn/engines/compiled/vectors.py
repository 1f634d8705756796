"""Three-vectors in records and rows. Kernels work on them as tuples, which stay in registers."""

from typing import Any

import numpy as np

from scmdyn._arrays import Array
from scmdyn.engines.compiled.jit import inline
from scmdyn.physics.algebra import Vec, plus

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
def add(field: Record, k: float, b: Vec) -> None:
    put(field, plus(get(field), k, b))


@inline
def less(a: Record, b: Record) -> Vec:
    return a.x - b.x, a.y - b.y, a.z - b.z
