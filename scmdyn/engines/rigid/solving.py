"""MuJoCo finds the points of contact, and solves for the impulses at them.

Its solver finds accelerations that meet a reference acceleration at each constraint. Here a step
lasts one unit of time, so accelerations are changes of velocity, and the reference is the change
that takes a point to its `target` speed: nothing for rest, or a rebound.
"""

from math import sqrt

from scmdyn.engines.compiled.jit import inline, kernel
from scmdyn.engines.compiled.vectors import Record, get, less, put, read, write
from scmdyn.engines.rigid.bodies import to_body, to_world
from scmdyn.engines.rigid.library import call, numbers_at
from scmdyn.engines.rigid.records import World
from scmdyn.engines.rigid.ties import aim_ties, enlist_ties, tally_ties
from scmdyn.physics.algebra import Vec, cross, dot, norm, plus, times

_GONE = 1e3  # radii: the gap to a body that is sunk, or joined
_SLIPPERY = 1e-5  # the least friction that MuJoCo takes
# Rods' masses are shared out in at most so many rounds, until impulses change by this share.
_SHARINGS, _SHARED = 200, 1e-5


@kernel
def detect(world: World) -> None:
    """List the points of contact within each pair's margin."""
    clock = world.clock[0]
    for index in range(clock.bodies):
        node = world.nodes[index]
        if node.linked:
            write(world.qpos, 7 * index, 3, get(node.position))
            world.qpos[7 * index + 3] = node.real
            write(world.qpos, 7 * index + 4, 3, get(node.axis))
    for index in range(clock.bodies, len(world.nodes) * clock.restless):
        write(world.mocap_pos[index - clock.bodies], 0, 3, get(world.nodes[index].position))
    call(clock.kinematics, clock.model, clock.data)
    call(clock.collision, clock.model, clock.data)
    clock.points = min(world.header[0].ncon, len(world.points))
    for index in range(world.header[0].ncon):
        world.contacts[index].exclude = 1
    for index in range(clock.points):
        found, point = world.contacts[index], world.points[index]
        point.a, point.b, point.gap = found.geom[0], found.geom[1], found.dist
        point.pair, place = world.pair_of[point.a, point.b], read(found.pos, 0, 3)
        put(point.normal, read(found.frame, 0, 3))
        put(point.arm_a, plus(place, -1.0, get(world.nodes[point.a].position)))
        put(point.arm_b, plus(place, -1.0, get(world.nodes[point.b].position)))
        point.closing = -dot(parting(world, point), get(point.normal))
        if world.nodes[point.a].sunk or world.nodes[point.b].sunk or world.pairs[point.pair].joined:
            point.gap, point.closing = _GONE, 0.0


@inline
def _relative(point: Record, a: Record, turn_a: Record, b: Record, turn_b: Record) -> Vec:
    turning = plus(cross(get(turn_b), get(point.arm_b)), -1.0, cross(get(turn_a), get(point.arm_a)))
    return plus(less(b, a), 1.0, turning)


@kernel
def parting(world: World, point: Record) -> Vec:
    """The velocity of `b` relative to `a` at the point."""
    a, b = world.nodes[point.a], world.nodes[point.b]
    return _relative(point, a.velocity, a.spin, b.velocity, b.spin)


@kernel
def expected(world: World, point: Record, span: float) -> Vec:
    """`parting` after `span`, if the last step's accelerations go on."""
    a, b = world.nodes[point.a], world.nodes[point.b]
    gain = _relative(point, a.gain, a.spin_gain, b.gain, b.spin_gain)
    return plus(parting(world, point), span, gain)


@inline
def slip_of(point: Record, velocity: Vec) -> float:
    return sqrt(max(dot(velocity, velocity) - dot(velocity, get(point.normal)) ** 2, 0.0))


@kernel
def solve(world: World, unit: float, step: float, moving: bool, rounds: int, slack: float) -> None:
    """Add to each body's `push` and `turn` what its ties and the `used` points need.

    They come in holding the changes of velocity and spin that other forces make, of about the
    size `unit`. The bodies are in the middle of a `step`, which is zero in an impact. If not
    `moving`, velocities and friction count for nothing, and the result is a displacement.

    MuJoCo's convex cones lift a sliding point off by friction × slip. So that much is taken off
    its target, for up to `rounds` guesses of the slip, until targets are met within `slack`.

    A rod with a mass couples its two ends, and MuJoCo's free bodies have no such term. So it is
    a force, by Jacobi's iteration, which converges for every tree of rods.
    """
    clock, needed = world.clock[0], enlist_ties(world)
    for index in range(len(world.pairs)):
        world.pairs[index].pressure = 0.0
    for index in range(clock.points):
        point, found = world.points[index], world.contacts[index]
        found.exclude, needed = not point.used, needed + point.used
        pair = world.pairs[point.pair]
        point.friction = moving * pair.friction * (1.0 if step else pair.impact_friction)
        found.friction[0] = found.friction[1] = max(point.friction, _SLIPPERY)
        found.dim = 3 if point.friction > 0 else 1
    if not needed:
        return
    call(clock.comPos, clock.model, clock.data)
    if clock.ties:
        call(clock.tendon, clock.model, clock.data)
    call(clock.makeConstraint, clock.model, clock.data)
    if not world.header[0].nefc:
        return
    for index in range(clock.bodies):
        node = world.nodes[index]
        put(node.given, get(node.push))
        turn = times(1 / unit, to_body(node, get(node.turn)))
        moment = turn[0] * node.moments.x, turn[1] * node.moments.y, turn[2] * node.moments.z
        write(world.qacc_smooth, 6 * index + 3, 3, turn)
        write(world.qfrc_smooth, 6 * index + 3, 3, times(node.mass, moment))
    _share_rods(world, unit)
    for done in range(1, rounds + _SHARINGS):
        _aim(world, unit, step, moving)
        call(clock.fwdConstraint, clock.model, clock.data)
        for index in range(len(world.qacc)):
            world.qacc_warmstart[index] = world.qacc[index]
        for index in range(clock.bodies):
            node = world.nodes[index]
            if node.linked:
                put(node.push, times(unit, read(world.qacc, 6 * index, 3)))
                turn = to_world(node, read(world.qacc, 6 * index + 3, 3))
                put(node.turn, times(unit * node.spins, turn))
        met = not moving or _worst_miss(world) <= slack or done >= rounds
        if (not clock.coupled or _share_rods(world, unit) <= _SHARED) and met:
            break
    _tally(world, unit)
    tally_ties(world, unit)


@kernel
def _share_rods(world: World, unit: float) -> float:
    """Give MuJoCo each body's `given` push, less what it takes to bring its rods along with their
    other ends. Returns the largest change in that.
    """
    clock, change = world.clock[0], 0.0
    for index in range(clock.bodies):
        node = world.nodes[index]
        push = get(node.given)
        for rod in world.links[: clock.ties * clock.coupled]:
            if index == rod.a or index == rod.b:
                other = world.nodes[rod.a + rod.b - index]
                push = plus(push, -rod.shared / node.mass, get(other.push))
        push = times(1 / unit, push)
        change = max(change, norm(plus(push, -1.0, read(world.qacc_smooth, 6 * index, 3))))
        write(world.qacc_smooth, 6 * index, 3, push)
        write(world.qfrc_smooth, 6 * index, 3, times(node.mass, push))
    return change


@kernel
def _aim(world: World, unit: float, step: float, moving: bool) -> None:
    reference = numbers_at(world.header[0].efc_aref)
    aim_ties(world, unit, step, moving)
    for index in range(world.clock[0].points):
        point, found = world.points[index], world.contacts[index]
        if point.used and found.efc_address >= 0:
            velocity = times(moving / unit, parting(world, point))
            for axis in range(found.dim):
                reference[found.efc_address + axis] = -dot(velocity, read(found.frame, 3 * axis, 3))
            lift = point.friction * point.slip
            reference[found.efc_address] += (point.target - lift) / unit


@kernel
def _worst_miss(world: World) -> float:
    """How far a wrong guess of the slip left a point from its target. It renews the guesses."""
    force, worst = numbers_at(world.header[0].efc_force), 0.0
    for index in range(world.clock[0].points):
        point, row = world.points[index], world.contacts[index].efc_address
        if point.used and row >= 0:
            a, b = world.nodes[point.a], world.nodes[point.b]
            change = _relative(point, a.push, a.turn, b.push, b.turn)
            velocity = plus(parting(world, point), 1.0, change)
            slip, miss = slip_of(point, velocity), dot(velocity, get(point.normal)) - point.target
            if force[row] > 0 or miss < 0:
                worst = max(worst, point.friction * abs(slip - point.slip))
            point.slip = slip
    return worst


@kernel
def _tally(world: World, unit: float) -> None:
    """Sum each pair's impulse on its first end, and its normal part as `pressure`."""
    force = numbers_at(world.header[0].efc_force)
    for index in range(world.clock[0].points):
        point, found = world.points[index], world.contacts[index]
        pair, row = world.pairs[point.pair], found.efc_address
        if point.used and row >= 0 and force[row] > 0:
            impulse = times(1.0 if pair.pressure else 0.0, get(pair.impulse))
            size = unit if point.b == pair.a else -unit
            for axis in range(found.dim):
                impulse = plus(impulse, size * force[row + axis], read(found.frame, 3 * axis, 3))
            put(pair.impulse, impulse)
            pair.pressure += unit * force[row]
            pair.touched = min(pair.touched, world.clock[0].time)
