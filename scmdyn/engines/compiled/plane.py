"""Vectors of the plane as complex numbers, and rectangles as half of their diagonals."""

from math import copysign, sqrt

from scmdyn.engines.compiled.jit import inline
from scmdyn.engines.compiled.vectors import Record


@inline
def inner(a: complex, b: complex) -> float:
    return a.real * b.real + a.imag * b.imag


@inline
def length(a: complex) -> float:
    return sqrt(inner(a, a))


@inline
def scaled(k: float, a: complex) -> complex:
    return complex(k * a.real, k * a.imag)


@inline
def left(a: complex) -> complex:
    return complex(-a.imag, a.real)


@inline
def flat(field: Record) -> complex:
    return complex(field.x, field.y)


@inline
def extent(half: complex, direction: complex) -> float:
    return abs(direction.real) * half.real + abs(direction.imag) * half.imag


@inline
def face_of(direction: complex) -> complex:
    """The normal of the face that is nearest to a direction."""
    if abs(direction.real) > abs(direction.imag):
        return complex(copysign(1.0, direction.real), 0.0)
    return complex(0.0, copysign(1.0, direction.imag))


@inline
def off_box(half: complex, point: complex) -> tuple[float, complex]:
    """The signed distance from a box, and the normal, in its own axes."""
    x, y = abs(point.real) - half.real, abs(point.imag) - half.imag
    if x > 0 and y > 0:
        span = complex(copysign(x, point.real), copysign(y, point.imag))
        return length(span), scaled(1 / length(span), span)
    if x > y:
        return x, complex(copysign(1.0, point.real), 0.0)
    return y, complex(0.0, copysign(1.0, point.imag))
