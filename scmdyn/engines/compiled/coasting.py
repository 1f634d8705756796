"""The common case, at several times the speed: free flight, and impacts that come one at a time.

Paths are then parabolas and an impact has a closed form, so frames cost only their writing. The
laws are those of `stepping` and `impacts`, which take over at anything else.
"""

from math import inf, sqrt

from scmdyn._arrays import Array
from scmdyn.engines.compiled.forces import begin_step, glide
from scmdyn.engines.compiled.impacts import kick, log_impact
from scmdyn.engines.compiled.impulses import off_line, separation, surface_velocity
from scmdyn.engines.compiled.jit import inline, kernel
from scmdyn.engines.compiled.loading import store_state
from scmdyn.engines.compiled.networks import neural_law
from scmdyn.engines.compiled.records import World
from scmdyn.engines.compiled.stepping import closing_time
from scmdyn.engines.compiled.vectors import (
    ZERO,
    Record,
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
from scmdyn.engines.interface import TOUCH

_CROWDED = 100  # impacts in one frame
_ROUNDING = 1e-9  # of the two speeds


@kernel
def coast(world: World, time: Array, frame: int, states: Array) -> tuple[int, float]:
    """Store the states from `frame` on. Returns the first frame not reached, and the clock."""
    nodes, contacts, clock, end = world.nodes, world.contacts, time[frame - 1], time[-1]
    begin_step(world)
    for contact in contacts:
        contact.clearance, contact.due = 0.0, inf
    for contact in contacts:
        if contact.acts:
            if _touches(nodes, contact):
                return frame, clock
            contact.due = clock + _time_to_impact(nodes, contact, end - clock)
    crowd = 0
    while True:
        due, first = inf, -1
        for index in range(len(contacts)):
            if contacts[index].due < due:
                due, first = contacts[index].due, index
        while frame < len(time) and time[frame] <= due:
            glide(world, time[frame] - clock)
            store_state(world, states[frame])
            frame, crowd = frame + 1, 0
        if frame == len(time):
            return frame, end
        glide(world, due - clock)
        clock, crowd, struck = due, crowd + 1, contacts[first]
        for index in range(len(contacts)):
            if index != first and _meets(world, contacts[index], struck):
                crowd += _CROWDED * _touches(nodes, contacts[index])
        if crowd > _CROWDED or nodes[struck.b].absorbs or not _rebound(world, first, clock):
            return frame, clock
        begin_step(world)
        for contact in contacts:
            if _meets(world, contact, struck):
                contact.due = clock + _time_to_impact(nodes, contact, end - clock)


@inline
def _meets(world: World, one: Record, other: Record) -> bool:
    """Whether `one` acts on a body of `other`. Only a second end can be fixed."""
    moving = other.b if other.b < world.settings[0].bodies else other.a
    return one.acts & (
        (one.a == other.a) | (one.b == other.a) | (one.a == moving) | (one.b == moving)
    )


@inline
def _touches(nodes: Array, contact: Record) -> bool:
    b, reach = nodes[contact.b], contact.reach * (1 + TOUCH)
    span = off_line(b, less(nodes[contact.a].x, b.x))
    return not (dot(span, get(b.normal)) > reach if b.wall else dot(span, span) > reach**2)


@inline
def _time_to_impact(nodes: Array, contact: Record, horizon: float) -> float:
    a, b = nodes[contact.a], nodes[contact.b]
    span, velocity, bend = less(a.x0, b.x0), less(a.v0, b.v0), times(0.5, less(a.a0, b.a0))
    # The gap is at least its part along the first normal, whose parabola needs no root.
    nearest = off_line(b, span)
    along = get(b.normal) if b.wall else nearest
    closing = min(dot(along, velocity), 0.0) + horizon * min(dot(along, bend), 0.0)
    least = dot(along, nearest) + horizon * closing
    if least > 0 and least**2 > contact.reach**2 * dot(along, along):
        return inf
    return closing_time(b, contact.reach, span, velocity, bend, horizon)


@inline
def _rebound(world: World, index: int, clock: float) -> bool:
    """Resolve a lone impact, unless it is so soft that the contact may come to rest."""
    contact = world.contacts[index]
    a, b = world.nodes[contact.a], world.nodes[contact.b]
    gap, normal = separation(b, contact.reach, less(a.x, b.x))
    rate = dot(normal, less(a.v, b.v))
    restitution, friction = contact.restitution, contact.friction
    if contact.layer >= 0:
        restitution, friction = neural_law(world.layers[contact.layer], max(-rate, 0.0))
    mobility = a.mobility + b.mobility
    pressed = -(1 + restitution) * rate / mobility
    impulse = times(pressed, normal)
    if friction > 0:
        surface = surface_velocity(a, b, normal, less(a.v, b.v), get(a.spin), get(b.spin))
        slip = plus(surface, -rate, normal)
        give = mobility + a.spin_mobility * a.radius**2 + b.spin_mobility * b.radius**2
        impulse = plus(impulse, -1 / max(give, norm(slip) / (friction * pressed)), slip)
    parting, size = rate, norm(impulse)
    for body, sign in ((a, 1.0), (b, -1.0)):
        put(body.push, times(sign, impulse))
        put(body.twist, times(body.radius, cross(impulse, normal)) if friction > 0 else ZERO)
        kick(body, size, contact.seen)
        parting += sign * body.mobility * dot(normal, get(body.push))
    calm = 2 * sqrt(norm(less(a.a0, b.a0)) * TOUCH * contact.reach)
    calm += _ROUNDING * sqrt(dot(get(a.v), get(a.v)) + dot(get(b.v), get(b.v)))
    if not (gap <= TOUCH * contact.reach and -rate > calm and parting > calm):
        return False
    for body in (a, b):
        add(body.v, body.mobility, get(body.push))
        add(body.spin, body.spin_mobility, get(body.twist))
    contact.logged = -1
    log_impact(world, index, pressed, clock)
    return True
