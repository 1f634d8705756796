"""How one rigid body moves while nothing touches it."""

from math import cos, exp, sin, sqrt

from scmdyn.engines.compiled.jit import inline, kernel
from scmdyn.engines.compiled.vectors import Record, add, get, put
from scmdyn.physics.algebra import Vec, cross, dot, norm, plus, times

MOST_TURN = 0.25  # radians in one step


@inline
def rotated(real: float, axis: Vec, vector: Vec) -> Vec:
    twice = times(2.0, cross(axis, vector))
    return plus(plus(vector, real, twice), 1.0, cross(axis, twice))


@inline
def to_body(node: Record, vector: Vec) -> Vec:
    return rotated(-node.real, get(node.axis), vector)


@inline
def to_world(node: Record, vector: Vec) -> Vec:
    return rotated(node.real, get(node.axis), vector)


@kernel
def momentum_of(node: Record, spin: Vec) -> Vec:
    """The angular momentum over the mass."""
    (x, y, z), moments = to_body(node, spin), node.moments
    return to_world(node, (x * moments.x, y * moments.y, z * moments.z))


@kernel
def spin_of(node: Record, momentum: Vec) -> Vec:
    (x, y, z), moments = to_body(node, momentum), node.moments
    return to_world(node, (x / moments.x, y / moments.y, z / moments.z))


@kernel
def turn(node: Record, span: float, spin: Vec) -> None:
    rate = norm(spin)
    if rate > 0:
        real, axis = cos(rate * span / 2), times(sin(rate * span / 2) / rate, spin)
        old = get(node.axis)
        new = plus(plus(cross(axis, old), real, old), node.real, axis)
        real = real * node.real - dot(axis, old)
        size = sqrt(real * real + dot(new, new))
        node.real = real / size
        put(node.axis, times(1 / size, new))


@kernel
def glide(node: Record, span: float) -> None:
    """Keep the velocity and the angular momentum. The spin is that of the middle of the turn."""
    add(node.position, span, get(node.velocity))
    spin, moments = get(node.spin), node.moments
    turn(node, span if moments.x == moments.y == moments.z else 0.0, spin)
    if not moments.x == moments.y == moments.z:
        momentum, real, axis = momentum_of(node, spin), node.real, get(node.axis)
        turn(node, span / 2, spin)
        spin, node.real = spin_of(node, momentum), real
        put(node.axis, axis)
        turn(node, span, spin)
        put(node.spin, spin_of(node, momentum))


@inline
def free_change(node: Record, span: float) -> Vec:
    """The change of velocity by gravity, drift and drag."""
    slowing = node.drag * span
    share = (1 - exp(-slowing)) / slowing if slowing > 1e-8 else 1.0
    return times(span * share, plus(get(node.pull), -node.drag, get(node.velocity)))


@kernel
def fly(node: Record, span: float) -> None:
    """Move a body that has no edges."""
    rate = 4 * (norm(get(node.spin)) + span * norm(get(node.twist))) + 20 * node.drag
    steps = 1 + int(min(span * rate / MOST_TURN, 1e5))
    for _ in range(steps):
        glide(node, span / steps / 2)
        add(node.velocity, 1.0, free_change(node, span / steps))
        add(node.spin, span / steps, get(node.twist))
        glide(node, span / steps / 2)
