"""Three-vectors as tuples, which stay in registers. Scenes with fewer axes are padded with zeros."""

from math import sqrt

from scmdyn._arrays import Array
from scmdyn.dynamics.compiled.jit import inline

Vec = tuple[float, float, float]
ZERO = (0.0, 0.0, 0.0)


@inline
def get(field: Array) -> Vec:
    return field[0], field[1], field[2]


@inline
def put(field: Array, a: Vec) -> None:
    field[0], field[1], field[2] = a


@inline
def read(row: Array, first: int, count: int) -> Vec:
    """`count` components of a row, padded."""
    return row[first], row[first + 1] if count > 1 else 0.0, row[first + 2] if count > 2 else 0.0


@inline
def plus(a: Vec, k: float, b: Vec) -> Vec:
    """a + k b."""
    return a[0] + k * b[0], a[1] + k * b[1], a[2] + k * b[2]


@inline
def add(field: Array, k: float, b: Vec) -> None:
    put(field, plus(get(field), k, b))


@inline
def less(a: Array, b: Array) -> Vec:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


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
