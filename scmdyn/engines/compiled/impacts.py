"""Impacts: compression, restitution, and the kicks that stand for the model's error."""

from math import sqrt

from scmdyn.engines.compiled.flush import enlist_flush, give_leads, take_leads
from scmdyn.engines.compiled.impulses import apply_pushes, deliver, shift_velocities, solve
from scmdyn.engines.compiled.jit import inline, kernel, optional
from scmdyn.engines.compiled.linkage import clear_pushes
from scmdyn.engines.compiled.records import World
from scmdyn.engines.compiled.rows import assemble, enlist, enlist_holding, gap_and_rate
from scmdyn.engines.compiled.vectors import Record, add, get
from scmdyn.engines.interface import PUSH_OUT_FRAMES, TOUCH, kick_share
from scmdyn.physics.algebra import dot, norm
from scmdyn.physics.contact import rebound

# Inelastic balls can trade impulses without end at one instant. After this many rounds they rest.
_ROUNDS = 200
_ROUNDING = 1e-10  # of the highest speed

_kick_share = inline(kick_share)


@kernel
def collide(world: World, time: float, plastic: bool) -> bool:
    """Resolve every impact at this instant, and mark the contacts that rest. True if any hit."""
    settings = world.settings[0]
    pressing, speed = settings.grip, 0.0
    for i in range(settings.bodies):
        body = world.nodes[i]
        rim = body.corner * abs(body.spin.z)
        pressing = max(pressing, norm(get(body.a0)) + rim * abs(body.spin.z))
        speed = max(speed, norm(get(body.v)) + rim)
    for contact in world.contacts:
        contact.logged, contact.kicked = -1, False
    for turn in range(_ROUNDS + 1):
        settings.touching = 0
        for index in range(len(world.contacts)):
            contact = world.contacts[index]
            contact.resting = False
            if contact.acts and contact.clearance <= TOUCH * contact.reach:
                contact.clearance, rate = gap_and_rate(world, index)
                if contact.clearance <= TOUCH * contact.reach:
                    # The speed of a bounce that just leaves the band in which things touch.
                    calm = sqrt(2 * pressing * TOUCH * contact.reach) + _ROUNDING * speed
                    contact.resting = rate <= calm
                    if rate < -calm or (plastic and contact.resting):
                        enlist(world, index)
        if settings.touching == 0 or turn == _ROUNDS or (plastic and turn > 0):
            return turn > 0
        if settings.shaped and not plastic:
            enlist_flush(world)
        if settings.sticky:
            enlist_holding(world, False)
        if plastic:
            assemble(world)
            solve(world)
            deliver(world, 1.0, 0.0)
        else:
            _bounce(world, time, 0.0)
    return True


@optional
@kernel
def collide_overlaps(world: World, time: float, h: float) -> None:
    """The rule of `timing="step"`: impulses for whatever overlaps at the end of a frame."""
    world.settings[0].touching = 0
    for index in range(len(world.contacts)):
        contact = world.contacts[index]
        contact.logged, contact.kicked = -1, False
        if contact.acts and gap_and_rate(world, index)[0] < 0:
            enlist(world, index)
    if world.settings[0].touching:
        _bounce(world, time, 1 / (PUSH_OUT_FRAMES * h))


@kernel
def _bounce(world: World, time: float, push_out: float) -> None:
    rows, count = world.touching, world.settings[0].touching
    assemble(world)
    give_leads(world)
    solve(world)
    growth = take_leads(world)
    for i in range(count):
        row, contact = rows[i], world.contacts[rows[i].contact]
        a, b = world.nodes[contact.a], world.nodes[contact.b]
        grown = growth * row.impulse.x
        row.least = grown + rebound(row.impulse.x + grown, row.restitution)
        if a.linked or b.linked:
            wanted = push_out * row.gap / (a.mobility + b.mobility)
            shift_velocities(world, i, (wanted, 0.0, 0.0))
        else:
            row.velocity.x += push_out * row.gap
    solve(world)
    deliver(world, 1.0, 0.0)
    clear_pushes(world)
    for i in range(count):
        row, contact = rows[i], world.contacts[rows[i].contact]
        if contact.holds:
            continue
        if not contact.kicked and row.total.x > 0:
            contact.kicked = True
            for end in (contact.a, contact.b):
                if end < world.settings[0].bodies:
                    kick(world.nodes[end], norm(get(row.total)), contact.seen)
        log_impact(world, contact.edge, row.total.x, time)
    apply_pushes(world, 1.0, 0.0)


@inline
def kick(body: Record, impulse: float, seen: bool) -> None:
    """Add to a body's `push` and `twist` the kick that follows an impact, and count its dose."""
    if impulse == 0:
        return
    linear = get(body.kick if seen else body.fresh)
    angular = get(body.spin_kick if seen else body.spin_fresh)
    body.hardest = max(body.hardest, impulse)
    body.dose += sqrt(dot(linear, linear) + dot(angular, angular)) * impulse / body.hardest
    size = impulse * _kick_share(body.dose)
    add(body.push, size, linear)
    add(body.twist, size * body.radius, angular)


@inline
def log_impact(world: World, index: int, impulse: float, time: float) -> None:
    """Count an impact. Impulses at one contact and one instant are one impact."""
    settings, contact = world.settings[0], world.contacts[index]
    if not impulse > 0:
        return
    if contact.logged < 0:
        world.hits[settings.draw, index] += 1
        contact.logged = settings.recorded
        settings.recorded += 1
    if contact.logged < len(world.impacts):
        impact = world.impacts[contact.logged]
        impact.draw, impact.time, impact.contact = settings.draw, settings.epoch + time, index
        impact.impulse += impulse
