"""The contacts that touch now, as one problem in their own frames, and its two solvers."""

from math import sqrt

from scmdyn._arrays import Array
from scmdyn.engines.compiled.jit import inline, kernel
from scmdyn.engines.compiled.linkage import clear_pushes, factor_rods, respond
from scmdyn.engines.compiled.networks import neural_law
from scmdyn.engines.compiled.records import World
from scmdyn.engines.compiled.vectors import (
    ZERO,
    Record,
    Vec,
    add,
    cross,
    dot,
    get,
    less,
    norm,
    plus,
    put,
    times,
)

Block = tuple[Vec, Vec, Vec]

_SWEEPS = 400
# Sweeps stop once impulses change by this share. Inference differentiates the result numerically.
_CONVERGED = 1e-12
# A contact that rods leave less than this share of its mobility is jammed, and takes no impulse.
_JAMMED = 1e-10


@inline
def off_line(b: Record, span: Vec) -> Vec:
    """`span` from the place of node `b`, as the span from the nearest point of its line."""
    if not b.long:
        return span
    along, squared = dot(span, get(b.line)), dot(get(b.line), get(b.line))
    return plus(span, -min(along / squared, 1.0), get(b.line)) if along > 0 else span


@inline
def separation(b: Record, reach: float, span: Vec) -> tuple[float, Vec]:
    """The gap, and the normal from `b`, for a ball whose centre is `span` from node `b`."""
    if b.wall:
        return dot(span, get(b.normal)) - reach, get(b.normal)
    span = off_line(b, span)
    distance = norm(span)
    return distance - reach, times(1 / distance, span) if distance > 0 else (1.0, 0.0, 0.0)


@inline
def gap_and_rate(nodes: Array, contact: Record) -> tuple[float, float]:
    a, b = nodes[contact.a], nodes[contact.b]
    gap, normal = separation(b, contact.reach, less(a.x, b.x))
    return gap, dot(normal, less(a.v, b.v))


@inline
def surface_velocity(a: Record, b: Record, normal: Vec, linear: Vec, at_a: Vec, at_b: Vec) -> Vec:
    """The velocity of a's surface past b's, from that of the centres and the two spins."""
    return plus(linear, 1.0, cross(normal, plus(times(a.radius, at_a), b.radius, at_b)))


@inline
def _in_frame(row: Record, a: Vec) -> Vec:
    return dot(a, get(row.normal)), dot(a, get(row.across)), dot(a, get(row.along))


@inline
def from_frame(row: Record, a: Vec) -> Vec:
    return plus(plus(times(a[0], get(row.normal)), a[1], get(row.across)), a[2], get(row.along))


@inline
def enlist(world: World, index: int) -> None:
    """Add a contact to the problem. Room is short only where dozens of balls coincide."""
    settings = world.settings[0]
    if settings.touching < len(world.touching):
        world.touching[settings.touching].contact = index
        settings.touching += 1


@inline
def _strike(nodes: Array, contact: Record, row: Record, impulse: Vec) -> None:
    a, b, push = nodes[contact.a], nodes[contact.b], from_frame(row, impulse)
    add(a.push, 1.0, push)
    add(b.push, -1.0, push)
    twist = cross(push, get(row.normal))
    add(a.twist, a.radius, twist)
    add(b.twist, b.radius, twist)


@kernel
def assemble(world: World) -> None:
    """Set each enlisted contact's frame and velocity, and their mobility `delassus`."""
    settings, nodes, rows = world.settings[0], world.nodes, world.touching
    if len(world.rods):
        factor_rods(world)
    settings.width = settings.axes if settings.stepped else 1
    for i in range(settings.touching):
        row, contact = rows[i], world.contacts[rows[i].contact]
        a, b = nodes[contact.a], nodes[contact.b]
        row.gap, normal = separation(b, contact.reach, less(a.x, b.x))
        across = cross((0.0, 0.0, 1.0) if abs(normal[2]) < 0.9 else (1.0, 0.0, 0.0), normal)
        put(row.normal, normal)
        put(row.across, times(1 / norm(across), across))
        put(row.along, cross(normal, get(row.across)))
        velocity = surface_velocity(a, b, normal, less(a.v, b.v), get(a.spin), get(b.spin))
        put(row.velocity, _in_frame(row, velocity))
        put(row.total, ZERO)
        row.restitution, row.friction, row.least = contact.restitution, contact.friction, 0.0
        if contact.layer >= 0:
            approach = max(-row.velocity.x, 0.0)
            row.restitution, row.friction = neural_law(world.layers[contact.layer], approach)
        if row.friction > 0:  # a ball that rolls also rubs up or down what it touches
            settings.width = 3 if settings.rolls else settings.axes
    for i in range(settings.touching):
        for k in range(settings.width):
            clear_pushes(world)
            unit = (1.0 * (k == 0), 1.0 * (k == 1), 1.0 * (k == 2))
            _strike(nodes, world.contacts[rows[i].contact], rows[i], unit)
            respond(world)
            for j in range(settings.touching):
                contact = world.contacts[rows[j].contact]
                a, b, normal = nodes[contact.a], nodes[contact.b], get(rows[j].normal)
                gain = less(a.gain, b.gain)
                gain = surface_velocity(a, b, normal, gain, get(a.spin_gain), get(b.spin_gain))
                put(world.delassus[i, k, j], _in_frame(rows[j], gain))


@inline
def shift_velocities(world: World, i: int, impulse: Vec) -> None:
    """Update every contact's velocity for an impulse at contact `i`."""
    for k in range(world.settings[0].width):
        if impulse[k] != 0:
            for j in range(world.settings[0].touching):
                add(world.touching[j].velocity, impulse[k], get(world.delassus[i, k, j]))


@inline
def _within(normal: float, impulse: Vec, friction: float) -> Vec:
    """`impulse` with the given normal part, and its tangential part cut back to the cone."""
    slide, most = sqrt(impulse[1] ** 2 + impulse[2] ** 2), friction * max(normal, 0.0)
    share = most / slide if slide > most else 1.0
    return normal, share * impulse[1], share * impulse[2]


@inline
def _coulomb(row: Record, own: Block, width: int) -> Vec:
    old, velocity = get(row.impulse), get(row.velocity)
    normal = max(row.least, old[0] - velocity[0] / own[0][0])
    if row.friction == 0 or width == 1:
        return normal, 0.0, 0.0
    mobility = own[1][1] if width == 2 else max(own[1][1], own[2][2]) + abs(own[1][2])
    slip = plus(velocity, normal - old[0], own[0])
    return _within(normal, plus(old, -1 / max(mobility, _JAMMED * own[0][0]), slip), row.friction)


@inline
def _convex(row: Record, own: Block, width: int) -> Vec:
    """A projected gradient step on the convex relaxation."""
    if row.friction == 0 or width == 1:
        return _coulomb(row, own, width)
    mobility = 0.0
    for k in range(width):
        mobility = max(mobility, abs(own[k][0]) + abs(own[k][1]) + abs(own[k][2]))
    free = plus(get(row.impulse), -1 / mobility, get(row.velocity))
    slide = sqrt(free[1] ** 2 + free[2] ** 2)
    on_cone = (free[0] + row.friction * slide) / (1 + row.friction**2)
    return _within(max(row.least, free[0], on_cone), free, row.friction)


@inline
def _sweep(world: World) -> float:
    """Give each contact its turn. Returns the share by which the impulses changed, or NaN."""
    settings, rows, change, size = world.settings[0], world.touching, 0.0, 0.0
    for i in range(settings.touching):
        row, contact, mobility = rows[i], world.contacts[rows[i].contact], world.delassus
        own = get(mobility[i, 0, i]), get(mobility[i, 1, i]), get(mobility[i, 2, i])
        free = world.nodes[contact.a].mobility + world.nodes[contact.b].mobility
        if own[0][0] > _JAMMED * free:
            if settings.stepped:
                impulse = _convex(row, own, settings.width)
            else:
                impulse = _coulomb(row, own, settings.width)
            step = plus(impulse, -1.0, get(row.impulse))
            put(row.impulse, impulse)
            shift_velocities(world, i, step)
            change, size = change + dot(step, step), size + dot(impulse, impulse)
    return sqrt(change / size)


@kernel
def solve(world: World) -> None:
    """Find impulses of at least `least` that leave nothing approaching, and add them to `total`."""
    settings, rows = world.settings[0], world.touching
    for i in range(settings.touching):
        put(rows[i].impulse, ZERO)
    for _ in range(_SWEEPS):
        if not _sweep(world) > _CONVERGED:
            break
    for i in range(settings.touching):
        add(rows[i].total, 1.0, get(rows[i].impulse))


@kernel
def revise(world: World) -> float:
    """One more sweep for impulses that were delivered, after the velocities have changed otherwise.

    It delivers what it changes, and returns the sum of the speeds that this makes.
    """
    nodes, rows, count = world.nodes, world.touching, world.settings[0].touching
    for i in range(count):
        row, contact = rows[i], world.contacts[rows[i].contact]
        a, b = nodes[contact.a], nodes[contact.b]
        surface = surface_velocity(a, b, get(row.normal), less(a.v, b.v), get(a.spin), get(b.spin))
        put(row.velocity, _in_frame(row, surface))
        put(row.total, get(row.impulse))
    _sweep(world)
    change = 0.0
    for i in range(count):
        put(rows[i].total, less(rows[i].impulse, rows[i].total))
        change += norm(get(rows[i].total)) * world.delassus[i, 0, i].x
    deliver(world, 1.0, 0.0)
    return change


@kernel
def deliver(world: World, to_velocity: float, to_position: float) -> None:
    """Add the response to the `total` impulses, so scaled, to the velocities and positions."""
    clear_pushes(world)
    for i in range(world.settings[0].touching):
        row = world.touching[i]
        _strike(world.nodes, world.contacts[row.contact], row, get(row.total))
    apply_pushes(world, to_velocity, to_position)


@kernel
def apply_pushes(world: World, to_velocity: float, to_position: float) -> None:
    respond(world)
    for i in range(world.settings[0].bodies):
        body = world.nodes[i]
        add(body.v, to_velocity, get(body.gain))
        add(body.spin, to_velocity, get(body.spin_gain))
        add(body.x, to_position, get(body.gain))
        add(body.angle, to_position, get(body.spin_gain))
