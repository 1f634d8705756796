"""The nearest points of a curve, whose arcs are those of `scmdyn.physics.splines`."""

from math import copysign, inf, sqrt

from scmdyn._arrays import Array
from scmdyn.engines.compiled.jit import inline, kernel
from scmdyn.engines.compiled.plane import face_of, inner, left, length, off_box, scaled
from scmdyn.engines.compiled.vectors import Record
from scmdyn.physics.splines import NEWTON_STEPS

#: Of the reach. A search for an impact moves at most this far beyond the gap, as a curve may bend
#: into its way. Within this gap, a ball keeps to its branch of one.
CLOSE = 0.25
_FOUND = 1e-5  # of an arc: after a Newton step this short, its square is left
_SQUARE = 1e-6  # of the reach: a span with less than this along a curve meets its side


@inline
def _ahead(arcs: Array, curve: Record, knot: int, point: complex) -> bool:
    """Whether the curve comes nearer to a point as it goes on from a knot."""
    if not curve.closed and (knot == curve.first or knot == curve.last):
        return knot == curve.first
    return inner(point - arcs[knot].c0, arcs[knot].c1) >= 0


@inline
def _follow(arcs: Array, curve: Record, arc: int, point: complex) -> int:
    """Go along the curve from an arc, for as long as that comes nearer to a point."""
    for _ in range(curve.last - curve.first):
        if not _ahead(arcs, curve, arc, point):
            arc = arc - 1 if arc > curve.first else curve.last - 1
        elif _ahead(arcs, curve, arc + 1, point):
            arc = arc + 1 if arc + 1 < curve.last else curve.first
        else:
            break
    return arc


@inline
def _off_arc(arc: Record, point: complex) -> tuple[complex, complex]:
    """The span to a point from the nearest of an arc, and the arc's heading there."""
    chord, point = arc.c1 + arc.c2 + arc.c3, point - arc.c0
    share, span = min(max(inner(point, chord) / inner(chord, chord), 0.0), 1.0), point
    heading = chord
    for _ in range(NEWTON_STEPS + 1):
        cubic = scaled(share, arc.c3)
        span = point - scaled(share, arc.c1 + scaled(share, arc.c2 + cubic))
        heading = arc.c1 + scaled(share, scaled(2.0, arc.c2) + scaled(3.0, cubic))
        bend, squared = scaled(2.0, arc.c2) + scaled(6.0, cubic), inner(heading, heading)
        slope = max(squared - inner(span, bend), 0.01 * squared)
        last, share = share, min(max(share + inner(span, heading) / slope, 0.0), 1.0)
        if abs(share - last) < _FOUND:
            return span - scaled(share - last, heading), heading + scaled(share - last, bend)
    return span, heading


@kernel
def off_curve(
    contacts: Array, arcs: Array, index: int, curve: Record, point: complex, radius: float
) -> tuple[complex, complex]:
    """`_off_arc` for a whole curve, and the centre of a ball with that radius or a corner.

    A ball can touch a curve in two places, so it has two records. Each passes over the place on
    which its `twin` rests. A curve that crosses itself has one, which keeps to its branch.
    """
    contact, twin = contacts[index], contacts[contacts[index].twin]
    contact.next_gap = inf
    if contact.arc >= 0 and (contact.resting or curve.crosses):
        contact.arc = _follow(arcs, curve, contact.arc, point)
        best = _off_arc(arcs[contact.arc], point)
        if contact.resting or abs(length(best[0]) - radius) < CLOSE * contact.reach:
            return best
    taken, least, best = -1, inf, (complex(2 * contact.reach, 0.0), 1j)
    if twin.resting and twin.arc >= 0:
        # Another nearest place may yet appear, so it looks again after a radius of travel.
        taken, least = _follow(arcs, curve, twin.arc, point), 2 * radius
    ahead = _ahead(arcs, curve, curve.first, point)
    for arc in range(curve.first, curve.last):
        entered, ahead = ahead, _ahead(arcs, curve, arc + 1, point)
        if entered and not ahead and arc != taken:
            found = _off_arc(arcs[arc], point)
            misfit = abs(length(found[0]) - radius * curve.crosses)
            if not curve.crosses:
                contact.next_gap = min(contact.next_gap, max(misfit, least) - radius)
            if misfit < least:
                least, best, contact.arc = misfit, found, arc
    return best


@inline
def side_of_curve(
    span: complex, heading: complex, inward: complex, reach: float
) -> tuple[float, complex]:
    """The distance of a point and its normal. Near the curve, that is on the side of `inward`."""
    normal, distance = scaled(1 / length(heading), left(heading)), length(span)
    if distance > CLOSE * reach or abs(inner(left(normal), span)) > _SQUARE * reach:
        return distance, scaled(1 / distance, span)
    normal = scaled(copysign(1.0, inner(normal, inward)), normal)
    return inner(normal, span), normal


@inline
def crest(
    contacts: Array,
    arcs: Array,
    index: int,
    curve: Record,
    box: Record,
    centre: complex,
    turn: complex,
) -> complex:
    """The point at which a curve bulges most towards the face of a box that is turned to it."""
    best = centre - off_curve(contacts, arcs, index, curve, centre, box.radius)[0]
    least, face = off_box(box.half, (best - centre) * turn.conjugate())
    outward, nearest = face_of(face) * turn, max(contacts[index].arc, curve.first)
    for way in (-1, 1):
        arc = nearest
        while curve.first <= arc < curve.last:
            own = arcs[arc]
            slope, bend, twist = (
                inner(outward, own.c1),
                inner(outward, own.c2),
                inner(outward, own.c3),
            )
            root = bend**2 - 3 * slope * twist
            if root >= 0 and bend + sqrt(root) > 0:  # its height over the face has a minimum
                share = min(max(-slope / (bend + sqrt(root)), 0.0), 1.0)
                point = own.c0 + scaled(
                    share, own.c1 + scaled(share, own.c2 + scaled(share, own.c3))
                )
                distance = off_box(box.half, (point - centre) * turn.conjugate())[0]
                if distance < least:
                    least, best = distance, point
            beyond = length(arcs[arc + (way > 0)].c0 - centre) > 2 * box.corner
            arc = -1 if beyond else arc + way
    return best


@inline
def bending(curve: Record, radius: float, reach: float) -> float:
    """The highest curvature of a ball's path along a curve, but for corners too tight to enter."""
    return min(curve.curvature / max(1 - radius * curve.curvature, CLOSE), 1 / (CLOSE * reach))
