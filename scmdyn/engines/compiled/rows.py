"""The contacts that touch now, as the rows of one problem in their own frames."""

from scmdyn._arrays import Array
from scmdyn.engines.compiled.footing import shape_friction
from scmdyn.engines.compiled.jit import inline, kernel, optional
from scmdyn.engines.compiled.linkage import clear_pushes, factor_rods, respond
from scmdyn.engines.compiled.networks import neural_law
from scmdyn.engines.compiled.outlines import touch
from scmdyn.engines.compiled.records import World
from scmdyn.engines.compiled.shapes import off_shape
from scmdyn.engines.compiled.splitting import BOND, GROUND_UNDER, LOCK, POINT, ROUND
from scmdyn.engines.compiled.vectors import Record, add, get, less, put
from scmdyn.physics.algebra import ZERO, Vec, cross, dot, norm, plus, times
from scmdyn.physics.ball import off_centre
from scmdyn.physics.segment import off_line
from scmdyn.physics.table import cushion_normal
from scmdyn.physics.wall import off_wall


@inline
def off_core(b: Record, span: Vec) -> Vec:
    """`span` from the place of node `b`, as the span from its centre or its line."""
    return off_line(span, get(b.line)) if b.long else span


@inline
def separation(b: Record, reach: float, span: Vec) -> tuple[float, Vec]:
    """The gap, and the normal from `b`, for a ball whose centre is `span` from node `b`."""
    if b.wall:
        distance, normal = off_wall(span, get(b.normal))
    elif b.code:
        distance, normal = off_shape(b, span)
    else:
        distance, normal = off_centre(off_core(b, span))
    return distance - reach, normal


@inline
def pressing_normal(a: Record, b: Record, normal: Vec) -> Vec:
    """The direction in which `b` presses on ball `a`, given the normal of their `separation`."""
    cushioned = a.cushion_height > 0 and (b.wall or b.long)
    return cushion_normal(normal, a.cushion_height) if cushioned else normal


@inline
def gap_and_rate(world: World, index: int) -> tuple[float, float]:
    contact = world.contacts[index]
    if contact.kind == POINT:
        found = touch(world.nodes, world.contacts, world.arcs, index)
        return found.gap, found.rate
    a, b = world.nodes[contact.a], world.nodes[contact.b]
    gap, normal = separation(b, contact.reach, less(a.x, b.x))
    return gap, dot(normal, less(a.v, b.v))


@inline
def surface_velocity(a: Record, b: Record, normal: Vec, linear: Vec, at_a: Vec, at_b: Vec) -> Vec:
    """The velocity of a's surface past b's, from that of the centres and the two spins."""
    return plus(linear, 1.0, cross(normal, plus(times(a.radius, at_a), b.radius, at_b)))


@inline
def relative(row: Record, of_a: Vec, spin_a: Vec, of_b: Vec, spin_b: Vec) -> Vec:
    """A row's velocity in the world's axes, from its ends' velocities and spins."""
    at_a = plus(of_a, 1.0, cross(spin_a, get(row.arm_a)))
    at_b = plus(of_b, 1.0, cross(spin_b, get(row.arm_b)))
    sliding, turning = plus(at_a, -row.paired, at_b), plus(spin_a, -row.paired, spin_b)
    return plus(times(row.slide, sliding), row.turn, turning)


@inline
def velocity_of(row: Record, a: Record, b: Record) -> Vec:
    return in_frame(row, relative(row, get(a.v), get(a.spin), get(b.v), get(b.spin)))


@inline
def in_frame(row: Record, a: Vec) -> Vec:
    return dot(a, get(row.normal)), dot(a, get(row.across)), dot(a, get(row.along))


@inline
def from_frame(row: Record, a: Vec) -> Vec:
    return plus(plus(times(a[0], get(row.normal)), a[1], get(row.across)), a[2], get(row.along))


@inline
def enlist(world: World, index: int) -> None:
    """Add a contact to the problem. Room is short only where dozens of balls coincide."""
    settings = world.settings[0]
    if settings.touching < len(world.touching):
        row = world.touching[settings.touching]
        row.contact, row.lead = index, 0.0
        settings.touching += 1


@optional
@inline
def enlist_holding(world: World, grounds: bool) -> None:
    """Add the joints, and perhaps the ground under boxes, which takes no part in an impact."""
    for index in range(len(world.contacts)):
        contact = world.contacts[index]
        if contact.holds and (grounds or contact.kind != GROUND_UNDER):
            enlist(world, index)


@inline
def strike(nodes: Array, contact: Record, row: Record, impulse: Vec) -> None:
    a, b, whole = nodes[contact.a], nodes[contact.b], from_frame(row, impulse)
    push, twist = times(row.slide, whole), times(row.turn, whole)
    if row.slide and row.turn:  # the ground pushes along itself, and twists about its normal
        push, twist = (push[0], push[1], 0.0), (0.0, 0.0, twist[2])
    add(a.push, 1.0, push)
    add(a.twist, 1.0, plus(twist, 1.0, cross(get(row.arm_a), push)))
    add(b.push, -row.paired, push)
    add(b.twist, -row.paired, plus(twist, 1.0, cross(get(row.arm_b), push)))


@inline
def _place(world: World, row: Record) -> Vec:
    """Set what a row's velocity is made of, and return its normal."""
    settings, contact = world.settings[0], world.contacts[row.contact]
    a, b = world.nodes[contact.a], world.nodes[contact.b]
    row.slide, row.turn, row.paired, row.gap, row.hinged = 1.0, 0.0, 1.0, 0.0, False
    normal, arm_a, arm_b = (0.0, 0.0, 1.0), ZERO, ZERO
    if contact.kind == ROUND:
        row.gap, normal = separation(b, contact.reach, less(a.x, b.x))
        normal = pressing_normal(a, b, normal)
        arm_a, arm_b = times(-a.radius, normal), times(b.radius, normal)
    elif contact.kind == POINT:
        row.gap, _, along, at = touch(world.nodes, world.contacts, world.arcs, row.contact)
        normal, spot = (along.real, along.imag, 0.0), (at.real, at.imag, 0.0)
        arm_a, arm_b = plus(spot, -1.0, get(a.x)), plus(spot, -1.0, get(b.x))
    elif contact.kind == BOND:
        span, movable = less(a.x, b.x), contact.b < settings.bodies
        normal = times(1 / norm(span), span) if movable else (1.0, 0.0, 0.0)
        share = _anchor(a, b) if movable else 0.0
        arm_a, arm_b = times(-share, span), times(1 - share, span)
        row.hinged = movable and a.spin_mobility + b.spin_mobility == 0
        row.gap = norm(span) - contact.kept if movable else 0.0
    elif contact.kind == LOCK:
        row.slide, row.turn = 0.0, contact.reach
    else:
        row.turn, row.paired, normal = contact.reach, 0.0, (1.0, 0.0, 0.0)
    put(row.arm_a, arm_a)
    put(row.arm_b, arm_b)
    return normal


@optional
@inline
def _anchor(a: Record, b: Record) -> float:
    """Where a bond lies, as a share of the way from a's centre to b's.

    Any point would do for a rigid joint. At this one the bond and the lock do not act on each
    other, so sweeps converge at once. A ball that does not spin is a mass held by its centre.
    """
    if a.spin_mobility == 0 or b.spin_mobility == 0:
        return 0.0 if a.spin_mobility == 0 else 1.0
    return b.spin_mobility / (a.spin_mobility + b.spin_mobility)


@inline
def _width(settings: Record, contact: Record, row: Record) -> int:
    """In how many directions a row can take an impulse."""
    every = 3 if settings.rolls else settings.axes  # a ball that rolls also rubs up or down
    if contact.kind <= POINT:
        return every if row.friction > 0 or settings.stepped else 1
    if contact.kind == BOND:
        return 1 if row.hinged else every
    return settings.spins if contact.kind == LOCK else 3


@kernel
def assemble(world: World) -> None:
    """Set each enlisted contact's frame and velocity, and their mobility `delassus`."""
    settings, nodes, rows = world.settings[0], world.nodes, world.touching
    if len(world.rods):
        factor_rods(world)
    for i in range(settings.touching):
        row, contact = rows[i], world.contacts[rows[i].contact]
        a, b = nodes[contact.a], nodes[contact.b]
        normal = _place(world, row)
        across = cross((0.0, 0.0, 1.0) if abs(normal[2]) < 0.9 else (1.0, 0.0, 0.0), normal)
        put(row.normal, normal)
        put(row.across, times(1 / norm(across), across))
        put(row.along, cross(normal, get(row.across)))
        if contact.kind == GROUND_UNDER:
            shape_friction(row, a, contact.reach)
        put(row.velocity, velocity_of(row, a, b))
        put(row.total, ZERO)
        row.restitution, row.friction, row.least = contact.restitution, contact.friction, 0.0
        if contact.layer >= 0:
            approach = max(-row.velocity.x, 0.0)
            layer = world.layers[contact.layer]
            row.restitution, row.friction = neural_law(layer, approach, row.velocity.y)
        row.width = _width(settings, contact, row)
    for i in range(settings.touching):
        for k in range(rows[i].width):
            clear_pushes(world)
            unit = (1.0 * (k == 0), 1.0 * (k == 1), 1.0 * (k == 2))
            strike(nodes, world.contacts[rows[i].contact], rows[i], unit)
            respond(world)
            for j in range(settings.touching):
                contact = world.contacts[rows[j].contact]
                a, b = nodes[contact.a], nodes[contact.b]
                row = rows[j]
                gain = relative(row, get(a.gain), get(a.spin_gain), get(b.gain), get(b.spin_gain))
                put(world.delassus[i, k, j], in_frame(row, gain))
