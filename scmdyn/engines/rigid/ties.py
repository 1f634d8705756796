"""Rods, and the joints of things that stick, as MuJoCo's equality constraints.

A rod keeps two centres apart. A pin keeps a point of one end on a point of the other, and three
pins make a weld. A ball that does not spin is a mass at its centre, so it takes one pin there, and
two such balls are joined as by a rod.
"""

from scmdyn.engines.compiled.jit import inline, kernel
from scmdyn.engines.compiled.vectors import Record, add, get, less, put, write
from scmdyn.engines.rigid.bodies import momentum_of, spin_of, to_body, to_world
from scmdyn.engines.rigid.library import numbers_at
from scmdyn.engines.rigid.records import World
from scmdyn.physics.algebra import ZERO, Vec, cross, dot, norm, plus, times


@inline
def fasten(world: World, index: int) -> None:
    """Make a tie of a joint hold its two ends as they now lie."""
    tie = world.links[index]
    a, b = world.nodes[tie.a], world.nodes[tie.b]
    tie.holds, tie.length = True, norm(less(b.position, a.position))
    if tie.pinned:
        lesser = tie.b < world.clock[0].bodies and a.spins and (not b.spins or b.radius < a.radius)
        host = world.nodes[tie.b if lesser else tie.a]
        place = plus(get(host.position), host.spins * host.radius, to_world(host, get(tie.along)))
        put(tie.on_a, to_body(a, plus(place, -1.0, get(a.position))))
        put(tie.on_b, to_body(b, plus(place, -1.0, get(b.position))))
        write(world.eq_data[index], 0, 3, get(tie.on_a))
        write(world.eq_data[index], 3, 3, get(tie.on_b))


@inline
def enlist_ties(world: World) -> int:
    """Tell MuJoCo which hold. Returns how many do."""
    count = 0
    for index in range(world.clock[0].ties):
        tie = world.links[index]
        tie.holds &= not (world.nodes[tie.a].sunk or world.nodes[tie.b].sunk)
        world.eq_active[index], count = tie.holds, count + tie.holds
    return count


@kernel
def aim_ties(world: World, unit: float, step: float, moving: bool) -> None:
    """Set the changes of velocity that they need, in the middle of a `step`.

    The bodies turn on for half a step, and a tie must not be stretching when that ends.
    """
    reference, row = numbers_at(world.header[0].efc_aref), 0
    haste = step / world.clock[0].stride ** 2 / 2  # the rate at which a tie that is off is mended
    for tie in world.links[: world.clock[0].ties]:
        if tie.holds:
            a, b = world.nodes[tie.a], world.nodes[tie.b]
            lacking, stretching, bending = _of_pin(tie, a, b) if tie.pinned else _of_rod(tie, a, b)
            for axis in range(3 if tie.pinned else 1):
                turning = step / 2 * bending[axis]
                mending = (lacking[axis] + turning * step / 4) * haste
                change = mending - turning - stretching[axis] if moving else lacking[axis]
                reference[row], row = change / unit, row + 1


@inline
def _of_rod(rod: Record, a: Record, b: Record) -> tuple[Vec, Vec, Vec]:
    """What a tie lacks, and the speed and the acceleration at which a free flight stretches it."""
    span, velocity = less(b.position, a.position), less(b.velocity, a.velocity)
    stretching = dot(velocity, span) / norm(span)
    bending = (dot(velocity, velocity) - stretching**2) / rod.length
    return (rod.length - norm(span), 0.0, 0.0), (stretching, 0.0, 0.0), (bending, 0.0, 0.0)


@inline
def _of_pin(pin: Record, a: Record, b: Record) -> tuple[Vec, Vec, Vec]:
    own, other = _in_flight(a, get(pin.on_a)), _in_flight(b, get(pin.on_b))
    return plus(other[0], -1.0, own[0]), plus(own[1], -1.0, other[1]), plus(own[2], -1.0, other[2])


@kernel
def _in_flight(node: Record, point: Vec) -> tuple[Vec, Vec, Vec]:
    """The place, velocity and acceleration of a point of a body that nothing acts on."""
    arm, spin = to_world(node, point), get(node.spin)
    wobble = spin_of(node, cross(momentum_of(node, spin), spin)) if node.spins else ZERO
    acceleration = plus(cross(wobble, arm), 1.0, cross(spin, cross(spin, arm)))
    velocity = plus(get(node.velocity), 1.0, cross(spin, arm))
    return plus(get(node.position), 1.0, arm), velocity, acceleration


@kernel
def tally_ties(world: World, unit: float) -> None:
    """Sum each joint's impulse on its first end. Its size counts as the pair's `pressure`."""
    force, row = numbers_at(world.header[0].efc_force), 0
    for tie in world.links[: world.clock[0].ties]:
        if tie.holds and tie.pair >= 0:
            pair = world.pairs[tie.pair]
            if tie.pinned:
                impulse = force[row], force[row + 1], force[row + 2]
            else:
                span = less(world.nodes[tie.a].position, world.nodes[tie.b].position)
                impulse = times(force[row] / tie.length, span)
            if not pair.pressure:
                put(pair.impulse, ZERO)
            add(pair.impulse, unit, impulse)
            pair.pressure = norm(get(pair.impulse))
        row += tie.holds * (3 if tie.pinned else 1)
