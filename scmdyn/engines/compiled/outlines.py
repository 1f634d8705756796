"""Where boxes and curves touch things, in a plane. Points of the plane are complex numbers here.

Two convex outlines first touch at a corner of one. So a contact is split into `POINT` records, each
of which follows one corner, or one ball's centre, against the other end's whole outline.
"""

from math import copysign, cos, inf, sin, sqrt
from typing import NamedTuple

from scmdyn._arrays import Array
from scmdyn.engines.compiled.curves import CLOSE, bending, crest, off_curve, side_of_curve
from scmdyn.engines.compiled.jit import inline, kernel, optional
from scmdyn.engines.compiled.plane import (
    extent,
    face_of,
    flat,
    inner,
    left,
    length,
    off_box,
    scaled,
)
from scmdyn.engines.compiled.vectors import Record
from scmdyn.engines.interface import TOUCH

#: How closely an impact is located, as a share of the reach.
EXACT = 1e-6 * TOUCH
_BESIDE = 2 * TOUCH  # of the reach: a corner this far beside a face still meets it
_LEAST_ROOM = 0.1 * TOUCH  # of the reach: a search goes on by this, even from a touch
_SEARCHES = 40


class Pose(NamedTuple):
    """A node's centre, its own x axis, and their rates."""

    place: complex
    turn: complex
    velocity: complex
    spin: float


class Touch(NamedTuple):
    """The `normal` points to a contact's first end, and `spot` is the point of contact."""

    gap: float
    rate: float
    normal: complex
    spot: complex


@inline
def _posed(node: Record, place: complex, angle: float, velocity: complex, spin: float) -> Pose:
    turn = complex(cos(angle), sin(angle)) if node.boxed else node.turn
    return Pose(place + scaled(0.5, flat(node.line)), turn, velocity, spin)


@inline
def _pose(node: Record) -> Pose:
    return _posed(node, flat(node.x), node.angle.z, flat(node.v), node.spin.z)


@inline
def _spin_bend(node: Record, h: float) -> float:
    return node.angle.z - node.angle0.z - h * node.spin0.z


@inline
def _pose_within(node: Record, time: float, h: float) -> Pose:
    """On the parabola through the step `h` that was just tried."""
    gain, spin_gain = scaled(2 / h**2, flat(node.bend)), 2 / h**2 * _spin_bend(node, h)
    velocity, spin = flat(node.v0), node.spin0.z
    place = flat(node.x0) + scaled(time, velocity + scaled(time / 2, gain))
    angle = node.angle0.z + time * (spin + time / 2 * spin_gain)
    return _posed(node, place, angle, velocity + scaled(time, gain), spin + time * spin_gain)


@inline
def _separating_axis(
    own: Record, other: Record, near: Pose, far: Pose, tolerance: float
) -> complex:
    """The normal along which two boxes are farthest apart, in the axes of the `other`.

    Corner to corner, two axes tie. That along which they part is taken, so that a box slides from
    one segment onto the next without a bump.
    """
    back = far.turn.conjugate()
    span, turn = (near.place - far.place) * back, near.turn * back
    velocity = (near.velocity - far.velocity) * back
    parting = scaled(tolerance / (length(velocity) + 1e-300), velocity)
    widest, best = -inf, 1j
    for axis in (1 + 0j, 1j, turn, left(turn)):
        normal = scaled(copysign(1.0, inner(axis, span)), axis)
        reaches = extent(other.half, normal) + extent(own.half, normal * turn.conjugate())
        gap = inner(normal, span + parting) - reaches
        if gap > widest:
            widest, best = gap, normal
    return best


@inline
def _corner_off_box(
    contact: Record, own: Record, other: Record, near: Pose, far: Pose, point: complex
) -> tuple[float, complex]:
    """A corner's nearest face is no guide where boxes lie flush, so the whole box chooses it."""
    sharp, tolerance = own.skin + other.skin == 0, _BESIDE * contact.reach
    if not (sharp and contact.resting):  # a resting corner keeps its face through the step
        axis = _separating_axis(own, other, near, far, tolerance)
        face = face_of(axis)
        beside = abs(inner(left(face), point)) - extent(other.half, left(face))
        above = inner(face, point) - extent(other.half, face)
        if beside > tolerance:
            distance, contact.facing = off_box(other.half, point)
            return distance, contact.facing
        on_corner = sharp and beside > -tolerance and abs(above) < tolerance
        contact.facing = axis if on_corner else face
    across = left(face_of(contact.facing))
    contact.lapses = abs(inner(across, point)) > extent(other.half, across) - tolerance
    return inner(contact.facing, point) - extent(other.half, contact.facing), contact.facing


@kernel
def _touch(nodes: Array, contacts: Array, arcs: Array, index: int, near: Pose, far: Pose) -> Touch:
    """`near` is the pose of the end that has the point."""
    contact = contacts[index]
    own, other = nodes[contact.own], nodes[contact.a + contact.b - contact.own]
    corner = complex(contact.corner.real * own.half.real, contact.corner.imag * own.half.imag)
    point = near.place + near.turn * corner
    if own.curved and contact.corner == 0:
        point += crest(contacts, arcs, index, own, other, far.place - point, far.turn)
    elif own.curved:  # one of its ends
        point += arcs[own.first if contact.corner.real < 0 else own.last].c0
    if other.wall:
        normal = flat(other.normal)
        distance = inner(point - far.place, normal)
    elif other.curved:
        span, heading = off_curve(contacts, arcs, index, other, point - far.place, own.skin)
        distance, normal = side_of_curve(span, heading, near.place - point + span, contact.reach)
    else:
        local = (point - far.place) * far.turn.conjugate()
        if contact.corner == 0 or own.curved:
            distance, normal = off_box(other.half, local)
        else:
            distance, normal = _corner_off_box(contact, own, other, near, far, local)
        normal *= far.turn
    spot = point - scaled(own.skin, normal)
    turning = scaled(near.spin, spot - near.place) - scaled(far.spin, spot - far.place)
    rate = inner(normal, near.velocity - far.velocity + left(turning))
    towards_first = normal if contact.own == contact.a else -normal
    return Touch(distance - own.skin - other.skin, rate, towards_first, spot)


@optional
@inline
def touch(nodes: Array, contacts: Array, arcs: Array, index: int) -> Touch:
    """Of a `POINT` record, in the present state."""
    contact = contacts[index]
    own, other = nodes[contact.own], nodes[contact.a + contact.b - contact.own]
    return _touch(nodes, contacts, arcs, index, _pose(own), _pose(other))


@optional
@kernel
def closing_time_of_point(
    nodes: Array, contacts: Array, arcs: Array, index: int, h: float
) -> float:
    """When a gap closes in the step just tried, by conservative advancement (Mirtich 1996).

    It also sets the record's `clearance`. Seen from the other end, the point's distance to a convex
    outline is at least its distance along the last normal. A parabola bounds that from below.
    """
    contact = contacts[index]
    own, other = nodes[contact.own], nodes[contact.a + contact.b - contact.own]
    gain = scaled(2 / h**2, flat(own.bend) - flat(other.bend))
    speed = length(flat(own.v0) - flat(other.v0)) + h * length(gain)
    lever = own.corner * (contact.corner != 0)
    spin_gain = 2 / h**2 * abs(_spin_bend(own, h))
    spin = abs(own.spin0.z) + h * spin_gain
    speed, swerve = speed + spin * lever, (spin**2 + spin_gain) * lever
    if other.boxed:
        apart = 2 * other.corner if own.curved else length(flat(own.x0) - flat(other.x0))
        lever += apart + 2 * own.half.real * own.long + h * speed
        spin_gain = 2 / h**2 * abs(_spin_bend(other, h))
        spin = abs(other.spin0.z) + h * spin_gain
        swerve += (spin**2 + spin_gain) * lever + spin * (2 * speed + h * length(gain))
        speed += spin * other.corner
    curved = own.curved or other.curved
    if curved:
        curvature = bending(other if other.curved else own, own.skin, contact.reach)
        swerve += curvature * speed * (speed + h * length(gain))
    time, overlap = 0.0, 0.0
    for search in range(_SEARCHES):
        near, far = _pose_within(own, time, h), _pose_within(other, time, h)
        gap, rate, normal, _ = _touch(nodes, contacts, arcs, index, near, far)
        if search == 0:
            overlap, contact.clearance = min(gap, 0.0), gap - own.sweep - other.sweep
            if contact.clearance > 0:
                return inf
        gap = max(gap - overlap, 0.0)
        if gap <= EXACT * contact.reach and rate < 0:
            return time
        pull = swerve - inner(normal if contact.own == contact.a else -normal, gain)
        root = rate**2 + 2 * pull * gap
        safe = inf
        if root >= 0 and rate < 0:
            safe = 2 * gap / (sqrt(root) - rate)
        elif root >= 0 and pull > 0:
            safe = (rate + sqrt(root)) / pull
        if curved:  # nor does it pass another place on the curve, as the far side of a groove
            room = CLOSE * contact.reach
            if other.curved:
                room = min(room, max(contact.next_gap - overlap, _LEAST_ROOM * contact.reach))
            safe = min(safe, max(gap, room) / speed)
        time += safe
        if not time < h:
            return inf
    return time
