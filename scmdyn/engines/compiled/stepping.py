"""Carries one draw from frame to frame."""

from math import ceil, inf, isfinite, nan, sqrt

from scmdyn._arrays import Array
from scmdyn.engines.compiled.absorbing import absorb
from scmdyn.engines.compiled.constraining import enlist_lasting, lasting_rate, rattle
from scmdyn.engines.compiled.footing import gate_drifts
from scmdyn.engines.compiled.forces import (
    begin_step,
    fastest_rate,
    glide,
    integrate,
    interpolate,
    keep_end,
    rewind,
)
from scmdyn.engines.compiled.ground import resist
from scmdyn.engines.compiled.holding import couple, share_loads
from scmdyn.engines.compiled.impacts import collide, collide_overlaps
from scmdyn.engines.compiled.jit import inline, kernel, optional
from scmdyn.engines.compiled.joining import join
from scmdyn.engines.compiled.linkage import restore_rods
from scmdyn.engines.compiled.loading import store_state
from scmdyn.engines.compiled.movers import carry, crushes, steer
from scmdyn.engines.compiled.outlines import EXACT, closing_time_of_point
from scmdyn.engines.compiled.records import Extras, World
from scmdyn.engines.compiled.resting import enlist_resting, pin, support
from scmdyn.engines.compiled.rows import assemble, gap_and_rate, separation
from scmdyn.engines.compiled.splitting import POINT
from scmdyn.engines.compiled.step_control import controlled_step
from scmdyn.engines.compiled.vectors import Record, get, less, put
from scmdyn.physics.algebra import Vec, dot, norm, plus, times

_TURN = 0.1  # radians in a step, at which the 3/8 rule errs by a part in ten million
# Impacts crowd together without end in a collapsing cluster. Past this many steps in one frame
# they lose their bounce, and a draw that needs a hundred times more is given up.
_CROWDED = 5_000
_PIECE = 1 - 1e-6  # a step of this share of what is left of a route's piece may end that piece


@optional
@inline
def step_frame(world: World, start: float, end: float) -> None:
    world.settings[0].clock = start
    begin_step(world)
    integrate(world, end - start)
    collide_overlaps(world, end, end - start)


@inline
def flow(world: World, extras: Extras, start: float, time: Array, states: Array) -> int:
    """Move from impact to impact, and store the `states` at some of the `time`s. Returns how many.

    Only steps under a `Force` with nothing else to solve may pass over a frame.
    """
    settings, left, impacts = world.settings[0], time[-1] - start, 0
    stored, last, end, frame = 0, len(time) - 1, time[-1], left / len(time)
    settings.stride = left
    for _ in range(100 * _CROWDED):
        settings.clock, straight = end - left, inf
        if settings.moving:
            straight = steer(world, extras, end, left)
        if settings.absorbing and settings.near:
            absorb(world, end - left)
        if settings.shaped:
            gate_drifts(world)
        begin_step(world)
        settings.touching, rate = settings.touching if settings.assembled else 0, 0.0
        if settings.sticky and settings.near and join(world, end - left):
            begin_step(world)
        if settings.near and collide(world, end - left, impacts > _CROWDED):
            if settings.moving and settings.touching and crushes(world):
                break
            begin_step(world)
        if not settings.ballistic:
            rate = fastest_rate(world) / _TURN
        if settings.near and settings.shaped:
            enlist_lasting(world)
        elif settings.near:
            rate = max(rate, enlist_resting(world))
        if settings.touching and stored < last:
            left -= end - time[stored]
            last, end = stored, time[stored]
        if settings.shaped:
            rate = max(rate, lasting_rate(world, frame))
        if not isfinite(rate):
            break
        h = left / ceil(left * rate) if left * rate > 1 else left
        h, taken = min(h, straight), False
        if len(world.traced):
            h = controlled_step(world, h, left, frame)
            if h == 0:
                break
            taken = settings.touching + settings.grounded + settings.moving + len(world.rods) == 0
            if taken:
                keep_end(world)
            else:
                rewind(world)
        if settings.grounded:
            coupled = couple(world, extras.grounds)
            h = resist(world.nodes, extras.grounds, h)
            if coupled:
                share_loads(world, extras.grounds, h)
        if settings.ballistic and settings.touching == 0 and not settings.moving:
            glide(world, h)  # the common case, kept free of calls
        elif not taken:
            while not _trial(world, h):
                h /= 2
        due, index = _first_impact(world, h)
        tried, dense = h, taken and not settings.drive
        if index >= 0:
            h = _locate(world, index, due, h, dense)
            impacts += 1
        if stored < last and left - h <= end - time[stored]:
            while stored < last and left - h <= end - time[stored]:
                interpolate(world, left - (end - time[stored]), tried)
                store_state(world, states[stored])
                stored += 1
            interpolate(world, h, tried)
        if index >= 0 or h >= _PIECE * straight or settings.grounded or len(world.rods):
            settings.assembled = False
        settings.near = index >= 0 or (settings.touching > 0 and not settings.assembled)
        left -= h
        if not left > 0:
            settings.fault = -1  # only a trial that was too long can have met NaN
            store_state(world, states[last])
            return last + 1
    for i in range(settings.bodies):
        put(world.nodes[i].x, (nan, nan, nan))
        put(world.nodes[i].v, (nan, nan, nan))
    store_state(world, states[stored])
    return stored + 1


@kernel
def _trial(world: World, h: float) -> bool:
    rattles = world.settings[0].shaped and world.settings[0].touching and h > 0
    if rattles and not world.settings[0].assembled:
        rewind(world)
        carry(world, 0.0)
        assemble(world)
    integrate(world, h)
    if world.settings[0].moving:
        carry(world, h)
    if len(world.rods):
        restore_rods(world)
    if rattles:
        rattle(world, h)
    elif world.settings[0].touching and not world.settings[0].shaped:
        return support(world, h)
    elif world.settings[0].holding:
        pin(world.nodes)
    return True


@inline
def _first_impact(world: World, h: float) -> tuple[float, int]:
    """When a gap first closes in the step just tried, taking each path as a parabola."""
    nodes, earliest, first = world.nodes, h, -1
    for i in range(world.settings[0].bodies):
        body = nodes[i]
        bend = plus(less(body.x, body.x0), -h, get(body.v0))
        put(body.bend, bend)
        body.sweep = h * norm(get(body.v0)) + abs(bend[0]) + abs(bend[1]) + abs(bend[2])
        if body.boxed:
            turn = h * body.spin0.z
            body.sweep += body.corner * (abs(turn) + abs(body.angle.z - body.angle0.z - turn))
    for index in range(len(world.contacts)):
        contact = world.contacts[index]
        a, b = nodes[contact.a], nodes[contact.b]
        contact.clearance -= a.sweep + b.sweep  # a lower bound on the gap, which spares most tests
        if contact.clearance <= 0 and contact.acts and not contact.resting:
            if contact.kind == POINT:
                time = closing_time_of_point(nodes, world.contacts, world.arcs, index, h)
                if time < earliest:
                    earliest, first = time, index
                continue
            gap, _ = separation(b, contact.reach, less(a.x0, b.x0))
            contact.clearance = gap - a.sweep - b.sweep
            if contact.clearance <= 0:
                reach, bend = contact.reach + min(gap, 0.0), times(1 / h**2, less(a.bend, b.bend))
                time = closing_time(b, reach, less(a.x0, b.x0), less(a.v0, b.v0), bend, h)
                if time < earliest:
                    earliest, first = time, index
    return earliest, first


@inline
def closing_time(b: Record, reach: float, span: Vec, velocity: Vec, bend: Vec, h: float) -> float:
    """Advance to where a lower bound on the gap is zero, until the gap is. No speed can tunnel."""
    time = 0.0
    for _ in range(60):
        gap, normal = separation(b, reach, plus(plus(span, time, velocity), time**2, bend))
        rate, curve = dot(normal, plus(velocity, 2 * time, bend)), dot(normal, bend)
        if gap <= EXACT * reach and rate < 0:
            return time
        # An overlap that the path leaves closes again at the surface, and any other at its depth.
        emerges = curve < 0 and rate**2 > 4 * curve * gap
        root = rate**2 - 4 * curve * (gap if emerges else max(gap, 0.0))
        if root < 0 or (rate >= 0 and curve >= 0):
            return inf
        time += 2 * gap / (sqrt(root) - rate) if rate < 0 else -(rate + sqrt(root)) / (2 * curve)
        if not time < h:
            return inf
    return time


@inline
def _locate(world: World, index: int, time: float, h: float, dense: bool) -> float:
    """Move to the impact, correcting the parabola's estimate of its time by Newton's method.

    A `dense` step is interpolated, and any other is taken again.
    """
    for attempt in range(6):
        world.settings[0].assembled = False
        if dense:
            interpolate(world, time, h)
        else:
            _trial(world, time)
        gap, rate = gap_and_rate(world, index)
        better = time - gap / rate
        found = abs(gap) <= EXACT * world.contacts[index].reach
        if found or rate >= 0 or not 0 < better < h or attempt == 5:
            break
        time = better
    return time
