"""Contacts that last: holding, sliding and rolling, as steady forces over one step."""

from math import sqrt

from scmdyn._arrays import Array
from scmdyn.engines.compiled.impulses import deliver, solve
from scmdyn.engines.compiled.jit import inline, kernel, optional
from scmdyn.engines.compiled.records import World
from scmdyn.engines.compiled.rows import (
    assemble,
    enlist,
    gap_and_rate,
    pressing_normal,
    separation,
    surface_velocity,
)
from scmdyn.engines.compiled.vectors import get, less, put
from scmdyn.engines.interface import TOUCH
from scmdyn.physics.algebra import ZERO, dot, norm, plus

# Steady forces are first order where the normal turns, so such a step turns it only this far.
_TURN = 0.01


@kernel
def enlist_resting(world: World) -> float:
    """Make the resting contacts the problem to solve. Returns the highest rate among them."""
    settings, rate = world.settings[0], 0.0
    settings.touching = 0
    for index in range(len(world.contacts)):
        contact = world.contacts[index]
        if contact.resting:
            a, b = world.nodes[contact.a], world.nodes[contact.b]
            normal = pressing_normal(a, b, separation(b, contact.reach, less(a.x, b.x))[1])
            slip = surface_velocity(a, b, normal, less(a.v, b.v), get(a.spin), get(b.spin))
            enlist(world, index)
            put(world.touching[settings.touching - 1].slip, plus(slip, -dot(slip, normal), normal))
            if not b.wall:
                pressing = max(norm(get(a.a0)), norm(get(b.a0)))
                turning = norm(less(a.v, b.v)) / contact.reach
                rate = max(rate, turning, _TURN * sqrt(pressing / contact.reach))
    return rate / _TURN


@kernel
def support(world: World, h: float) -> bool:
    """Add the resting contacts' forces to a free step of length `h`.

    False if a contact's sliding stopped or turned within the step, so that it should be shorter.
    """
    rows, count, steady = world.touching, world.settings[0].touching, True
    assemble(world)
    solve(world)
    deliver(world, 1.0, h / 2)
    for i in range(count):
        row, contact = rows[i], world.contacts[rows[i].contact]
        before = get(row.slip)
        if row.friction * row.total.x > 0 and norm(before) * h > 10 * TOUCH * contact.reach:
            ahead = row.velocity.y * dot(before, get(row.across))
            ahead += row.velocity.z * dot(before, get(row.along))
            after = sqrt(row.velocity.y**2 + row.velocity.z**2)
            steady = steady and ahead > (0.99 * after + 1e-6 * norm(before)) * norm(before)
    holding = world.settings[0].holding
    if holding:
        pin(world.nodes)
        _immobilise(world.nodes, True)
        assemble(world)
    # The same solver now closes the gaps. A contact can give back at most the push it made.
    for i in range(count):
        row = rows[i]
        row.least, row.friction = -row.impulse.x * h, 0.0
        put(row.velocity, (gap_and_rate(world, row.contact)[0], 0.0, 0.0))
        put(row.total, ZERO)
    solve(world)
    deliver(world, 0.0, 1.0)
    if holding:
        _immobilise(world.nodes, False)
        pin(world.nodes)
    return steady


@optional
@kernel
def pin(nodes: Array) -> None:
    """Put each ball that the ground holds back where the step began, so that no error adds up."""
    for body in nodes:
        if body.held:
            put(body.x, get(body.x0))
            put(body.v, ZERO)
            if body.rolls:
                put(body.angle, (body.angle0.x, body.angle0.y, body.angle.z))
                put(body.spin, (0.0, 0.0, body.spin.z))


@optional
@inline
def _immobilise(nodes: Array, fixed: bool) -> None:
    """Make the balls that the ground holds infinitely heavy, or give them their masses back."""
    for body in nodes:
        if body.held and not body.linked:
            body.mobility = 0.0 if fixed else 1 / body.mass
