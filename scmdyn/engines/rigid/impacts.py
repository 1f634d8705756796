"""What happens in an instant: overlaps are undone, and points that close fast rebound."""

from math import sqrt

from scmdyn.engines.compiled.jit import inline, kernel
from scmdyn.engines.compiled.vectors import Record, add, get, put
from scmdyn.engines.interface import JOINED, kick_share
from scmdyn.engines.rigid.bodies import momentum_of, spin_of, turn
from scmdyn.engines.rigid.records import World
from scmdyn.engines.rigid.solving import parting, solve
from scmdyn.engines.rigid.ties import fasten
from scmdyn.physics.algebra import ZERO, dot, norm, times

# In radii of the smallest body: a gap that counts as closed, and an overlap that is undone.
CLOSED, SUNK = 1e-3, 1e-2
_DEAD = 0.05  # with less restitution, a chain of impacts ends as one joint impact does
_SPARE = 0.3  # the share of an elastic impact's energy that kicks may add
_PATIENCE = 12  # rounds of impacts in one instant, after which they stop rebounding

_kick_share = inline(kick_share)


@kernel
def clear(world: World) -> None:
    for index in range(world.clock[0].bodies):
        put(world.nodes[index].push, ZERO)
        put(world.nodes[index].turn, ZERO)


@kernel
def separate(world: World, allowed: float) -> bool:
    """Move bodies that have sunk into each other just apart. Says whether any had."""
    depth = 0.0
    for index in range(world.clock[0].points):
        point = world.points[index]
        depth, point.target, point.used = max(depth, -point.gap), -point.gap, True
    if depth <= allowed:
        return False
    clear(world)
    solve(world, depth, 0.0, False, 1, 0.0)
    for index in range(world.clock[0].bodies):
        node = world.nodes[index]
        add(node.position, 1.0, get(node.push))
        turn(node, 1.0, get(node.turn))
    return True


@kernel
def join(world: World) -> bool:
    """Join the sticky pairs that touch, or were joined before the call. Says if there were any."""
    clock, found = world.clock[0], False
    for point in world.points[: clock.points]:
        pair = world.pairs[point.pair]
        if pair.sticks and not pair.joined and point.gap < max(clock.capture, CLOSED):
            if point.gap > 2 * JOINED and norm(parting(world, point)) > clock.together:
                continue
            pair.joined, pair.touched, found = True, min(pair.touched, clock.time), True
            for index in range(clock.ties):
                if world.links[index].pair == point.pair:
                    fasten(world, index)
    return found


@kernel
def collide(world: World, done: int) -> bool:
    """Resolve the points that are closed and closing, after `done` rounds. Says if any were."""
    clock, fastest = world.clock[0], 0.0
    for index in range(len(world.pairs)):
        world.pairs[index].speed = 0.0
    for index in range(clock.points):
        point = world.points[index]
        pair = world.pairs[point.pair]
        if (point.gap < CLOSED or pair.joined) and point.closing > clock.gentle:
            pair.speed, fastest = max(pair.speed, point.closing), max(fastest, point.closing)
    if not fastest:
        return False
    # With friction, a rebound at a fixed ratio can add energy. It is weakened until it does not.
    for attempt in range(4):
        liveliness = 0.0 if done >= _PATIENCE or attempt == 3 else 0.7**attempt
        for index in range(clock.points):
            point = world.points[index]
            pair = world.pairs[point.pair]
            restitution = liveliness * pair.restitution
            point.used = point.gap < CLOSED and (pair.speed > 0 or restitution < _DEAD)
            point.used &= not pair.joined
            point.target, point.slip = restitution * max(point.closing, 0.0), 0.0
        clear(world)
        solve(world, fastest, 0.0, True, 12, 2e-3 * fastest)
        work, size = _energies(world)
        if work + size - _driven(world) <= 1e-3 * size:
            break
    work, size = _energies(world)
    work -= _driven(world)
    _apply(world, 1.0)
    clear(world)
    liveliest = 0.0
    for index in range(len(world.pairs)):
        pair = world.pairs[index]
        if pair.speed > 0 and pair.pressure > 0:
            _note(world, pair)
            liveliest = max(liveliest, 0.0 if pair.joined else pair.restitution)
            _kick(world.nodes[pair.a], pair)
            if pair.b < clock.bodies:
                _kick(world.nodes[pair.b], pair)
    # A kick can cause the next impact. Unbounded, a rattling body would gain energy without end.
    lost, elastic = max(-work - size, 0.0), size
    work, size = _energies(world)
    if size > 0 and not done:
        allowed = lost + _SPARE * liveliest * elastic * _kick_share(clock.dose)
        _apply(world, min((sqrt(work**2 + 4 * size * allowed) - work) / (2 * size), 1.0))
        # Here the dose is the energy that kicks have added, over that of the hardest impact.
        clock.hardest = max(clock.hardest, elastic)
        clock.dose += max(min(work + size, allowed) - lost, 0.0) / clock.hardest
        if clock.ties:
            _share_kicks(world, fastest)
    return True


@kernel
def _share_kicks(world: World, speed: float) -> None:
    """Pass the kicks on through rods and joints, in an impact with no contact points.

    Otherwise a kick would pull a tie apart, and mending that adds energy.
    """
    for point in world.points[: world.clock[0].points]:
        point.used = False
    clear(world)
    solve(world, speed, 0.0, True, 1, 0.0)
    _apply(world, 1.0)


@kernel
def _energies(world: World) -> tuple[float, float]:
    """`push` and `turn`, times k, would add the energy k × the first + k² × the second."""
    work, size = 0.0, 0.0
    for index in range(world.clock[0].bodies):
        node = world.nodes[index]
        push, moment = get(node.push), momentum_of(node, get(node.turn))
        size += node.mass * (dot(push, push) + dot(get(node.turn), moment)) / 2
        work += node.mass * (dot(get(node.velocity), push) + dot(get(node.spin), moment))
    for rod in world.links:
        a, b = world.nodes[rod.a], world.nodes[rod.b]
        size += rod.shared * dot(get(a.push), get(b.push))
        work += rod.shared * (dot(get(a.velocity), get(b.push)) + dot(get(b.velocity), get(a.push)))
    return work, size


@inline
def _driven(world: World) -> float:
    """The work that pushers do in the impact."""
    work = 0.0
    for pair in world.pairs:
        if pair.pressure > 0 and world.nodes[pair.b].moves:
            work += dot(get(pair.impulse), get(world.nodes[pair.b].velocity))
    return work


@kernel
def _apply(world: World, share: float) -> None:
    for index in range(world.clock[0].bodies):
        node = world.nodes[index]
        add(node.velocity, share, get(node.push))
        add(node.spin, share, get(node.turn))


@kernel
def _note(world: World, pair: Record) -> None:
    clock = world.clock[0]
    if clock.recorded < len(world.impacts):
        row = world.impacts[clock.recorded]
        row.draw, row.time = clock.draw, clock.time
        row.contact, row.impulse = pair.contact, pair.pressure
    pair.hits += 1
    clock.recorded += 1


@kernel
def _kick(node: Record, pair: Record) -> None:
    """A light body that is caught between heavy ones is kicked as if it had been hit alone."""
    size = min(norm(get(pair.impulse)) / node.mass, 3 * pair.speed)
    add(node.push, size, get(node.kick if pair.seen else node.fresh))
    moment = times(size * node.radius, get(node.kick_turn if pair.seen else node.fresh_turn))
    add(node.turn, 1.0, spin_of(node, moment))
