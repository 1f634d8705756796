"""Fixtures that follow a route. A step keeps to one straight piece of each."""

from math import inf

from scmdyn.engines.compiled.impulses import solve
from scmdyn.engines.compiled.jit import inline, kernel, optional
from scmdyn.engines.compiled.records import Extras, World
from scmdyn.engines.compiled.rows import assemble, enlist, enlist_holding
from scmdyn.engines.compiled.vectors import get, put
from scmdyn.engines.interface import CRUSHED, TOUCH
from scmdyn.physics.algebra import norm, plus
from scmdyn.physics.routes import on_piece, route_time

_ROUNDING = 1e-12  # of a route's delay and duration: a piece with less than this to go is over


@optional
@kernel
def steer(world: World, extras: Extras, end: float, left: float) -> float:
    """Place the movers at the time `end - left`. Returns how long they all go straight on."""
    straight, pieces = inf, extras.pieces
    for mover in extras.movers:
        since = route_time(end - mover.begun - left, mover.delay, mover.pace)
        ahead = since + _ROUNDING * (pieces[mover.last].start + mover.pace * abs(mover.delay))
        low, high = mover.first, mover.last
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if pieces[middle].end <= ahead else (low, middle)
        node, piece = world.nodes[mover.node], pieces[low]
        along, velocity = on_piece(since - piece.start, get(piece.x), get(piece.v), mover.pace)
        put(node.x, plus(along, 1.0, get(mover.offset)))
        put(node.v, velocity)
        put(node.x0, get(node.x))
        put(node.v0, get(node.v))
        straight = min(straight, (piece.end - since) / mover.pace)
    return straight


@optional
@inline
def carry(world: World, h: float) -> None:
    """Place the movers a time `h` after the start of the step."""
    for i in range(world.settings[0].bodies, len(world.nodes)):
        node = world.nodes[i]
        put(node.x, plus(get(node.x0), h, get(node.v0)))
        node.sweep = h * norm(get(node.v0))


@optional
@kernel
def crushes(world: World) -> bool:
    """After impacts that would not end: whether no impulses leave room for all that touch."""
    settings, speed = world.settings[0], 0.0
    for i in range(settings.bodies, len(world.nodes)):
        speed = max(speed, norm(get(world.nodes[i].v)))
    settings.touching = 0
    for index in range(len(world.contacts)):
        contact = world.contacts[index]
        if contact.acts and contact.clearance <= TOUCH * contact.reach:
            enlist(world, index)
    enlist_holding(world, False)
    assemble(world)
    solve(world)
    closing = 0.0
    for i in range(settings.touching):
        closing = max(closing, -world.touching[i].velocity.x)
    return closing > CRUSHED * speed > 0
