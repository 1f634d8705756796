"""The common case, at many times the speed: free flight, and impacts that come one at a time.

Paths are then parabolas and an impact has a closed form. Each ball keeps its own clock and its next
impact, as in event-driven molecular dynamics (Lubachevsky 1991), so an impact costs nothing for the
balls that it leaves alone. The laws are those of `stepping` and `impacts`, which take over at
anything else.
"""

from math import inf, sqrt

from scmdyn._arrays import Array
from scmdyn.engines.compiled.impacts import kick, log_impact
from scmdyn.engines.compiled.jit import inline, kernel
from scmdyn.engines.compiled.loading import load_contact, reach_of, store_turning
from scmdyn.engines.compiled.networks import neural_law
from scmdyn.engines.compiled.records import Draw, Extras, World
from scmdyn.engines.compiled.rows import off_core, separation, surface_velocity
from scmdyn.engines.compiled.stepping import closing_time
from scmdyn.engines.compiled.vectors import Record, add, get, less, put, write
from scmdyn.engines.interface import TOUCH
from scmdyn.physics.algebra import ZERO, Vec, cross, dot, norm, plus, times
from scmdyn.physics.contact import gripped, rebound

_CROWDED = 100  # impacts in one frame
_ROUNDING = 1e-9  # of the two speeds


@kernel
def coast(
    world: World, extras: Extras, draw: Draw, time: Array, frame: int, states: Array
) -> tuple[int, float]:
    """Store the states from `frame` on. Returns the first frame not reached, and the clock."""
    settings, nodes, paths = world.settings[0], world.nodes, extras.paths
    bodies, clock, end = settings.bodies, time[frame - 1], time[-1]
    for i in range(bodies):
        put(nodes[i].a0, plus(get(settings.gravity), 1.0, get(nodes[i].drift)))
        paths[i].frame = frame
        _launch(nodes[i], paths[i], clock, end)
    starting, crowd = True, 0
    while True:
        due, first = inf, 0
        for i in range(bodies):
            if paths[i].stale:
                _schedule(nodes, extras, i, end, starting)
            if paths[i].due < due:
                due, first = paths[i].due, i
        if due == -inf:
            return frame, clock
        while frame < len(time) and time[frame] <= due:
            frame, crowd = frame + 1, 0
        if frame == len(time):
            break
        clock, crowd, starting = max(clock, due), crowd + 1, False
        second = paths[first].partner
        alone = crowd <= _CROWDED and nodes[second].absorbs == 0
        for i in (first, second):
            if i < bodies:
                _arrive(settings, nodes[i], paths[i], time, frame, clock, states[:, i])
                alone &= not _touches_another(nodes, extras, i, first + second - i, clock)
        index = extras.contact_of[first, second]
        load_contact(nodes, world.contacts, index, draw)
        if not (alone and _rebound(world, index, clock)):
            break
        for i in range(bodies):
            partner = paths[i].partner
            if i in (first, second):
                _launch(nodes[i], paths[i], clock, end)
            elif partner == first or (partner == second and second < bodies):
                paths[i].stale = True
    for i in range(bodies):
        _arrive(settings, nodes[i], paths[i], time, frame, clock, states[:, i])
    return frame, clock


@inline
def _flown(start: Record, rate: Record, gain: Record, span: float) -> tuple[Vec, Vec]:
    """A place or an angle, and its rate, after `span` of a steady `gain` in that rate."""
    place = plus(get(start), span, plus(get(rate), span / 2, get(gain)))
    return place, plus(get(rate), span, get(gain))


@inline
def _launch(body: Record, path: Record, clock: float, end: float) -> None:
    """Begin a flight from the present state."""
    put(body.x0, get(body.x))
    put(body.v0, get(body.v))
    put(body.angle0, get(body.angle))
    put(body.spin0, get(body.spin))
    half = (end - clock) / 2
    centre, velocity = _flown(body.x0, body.v0, body.a0, half)
    put(path.centre, centre)
    path.extent = body.radius * (1 + TOUCH) + half * (
        norm(velocity) + half / 2 * _most(get(body.a0))
    )
    path.since, path.due, path.stale = clock, inf, True


@inline
def _most(a: Vec) -> float:
    """A bound on the length that needs no root."""
    return abs(a[0]) + abs(a[1]) + abs(a[2])


@kernel
def _arrive(
    settings: Record, body: Record, path: Record, time: Array, frame: int, clock: float, rows: Array
) -> None:
    """Store a body's states before `frame` in its `rows`, and set its state to that at `clock`."""
    axes, spins, origin, since = settings.axes, settings.spins, get(settings.origin), path.since
    x0, v0, a0 = plus(get(body.x0), 1.0, origin), get(body.v0), get(body.a0)
    for index in range(path.frame, frame):
        span, row = time[index] - since, rows[index]
        write(row, 0, axes, plus(x0, span, plus(v0, span / 2, a0)))
        write(row, axes + spins, axes, plus(v0, span, a0))
        if spins:
            angle, spin = _flown(body.angle0, body.spin0, body.spin_drift, span)
            store_turning(settings, row, angle, spin)
    path.frame = frame
    x, v = _flown(body.x0, body.v0, body.a0, clock - since)
    put(body.x, x)
    put(body.v, v)
    if spins:
        angle, spin = _flown(body.angle0, body.spin0, body.spin_drift, clock - since)
        put(body.angle, angle)
        put(body.spin, spin)


@inline
def _may_meet(centre: Vec, extent: float, other: Record) -> bool:
    apart = plus(centre, -1.0, get(other.centre))
    return not dot(apart, apart) > (extent + other.extent) ** 2


@inline
def _schedule(nodes: Array, extras: Extras, i: int, end: float, starting: bool) -> None:
    """Find body i's next impact. It is due at minus infinity if a contact lasts at the start.

    A pair is followed only until either is due elsewhere, as that one then looks at all again. At
    the start, a pair is left to the lower-numbered of the two.
    """
    body, path = nodes[i], extras.paths[i]
    centre, extent, due, partner = get(path.centre), path.extent, inf, -1
    for j in range(
        len(nodes) - 1, i if starting else -1, -1
    ):  # walls first, which shorten the rest
        other = extras.paths[j]
        if not _may_meet(centre, extent, other):
            continue
        b = nodes[j]
        if extras.contact_of[i, j] < 0 or body.sunk or b.sunk:
            continue
        start, reach = max(path.since, other.since), reach_of(body, b)
        own_x, own_v = _flown(body.x0, body.v0, body.a0, start - path.since)
        x, v = _flown(b.x0, b.v0, b.a0, start - other.since)
        span, velocity = plus(own_x, -1.0, x), plus(own_v, -1.0, v)
        if starting and _touches(b, reach, span) and not _passing(body, b, reach):
            due = -inf
            break
        bend, horizon = times(0.5, less(body.a0, b.a0)), min(due, other.due, end) - start
        if not _misses(b, reach, span, velocity, bend, horizon):
            when = start + closing_time(b, reach, span, velocity, bend, horizon)
            if when < due:
                due, partner = when, j
    path.due, path.partner, path.stale = due, partner, False


@inline
def _touches(b: Record, reach: float, span: Vec) -> bool:
    span, reach = off_core(b, span), reach * (1 + TOUCH)
    return not (dot(span, get(b.normal)) > reach if b.wall else dot(span, span) > reach**2)


@kernel
def _passing(a: Record, b: Record, reach: float) -> bool:
    """Whether two that touch or overlap are about to rebound or just have, and do not rest."""
    _, normal = separation(b, reach, less(a.x, b.x))
    lively = abs(dot(normal, less(a.v, b.v))) > _calm(a, b, reach)
    return lively and b.absorbs == 0


@inline
def _touches_another(nodes: Array, extras: Extras, i: int, struck: int, clock: float) -> bool:
    """Whether body i, which has arrived at `clock`, touches anything but the node `struck`."""
    body, found = nodes[i], False
    centre, extent = get(body.x), body.radius * (1 + TOUCH)
    for j in range(len(nodes)):
        other = extras.paths[j]
        if _may_meet(centre, extent, other) and j != struck and extras.contact_of[i, j] >= 0:
            b = nodes[j]
            span = plus(centre, -1.0, _flown(b.x0, b.v0, b.a0, clock - other.since)[0])
            found |= b.sunk == 0 and _touches(b, reach_of(body, b), span)
    return found


@inline
def _misses(b: Record, reach: float, span: Vec, velocity: Vec, bend: Vec, horizon: float) -> bool:
    """Whether one of two cheap bounds shows that the gap stays open until `horizon`."""
    # The gap is at least its part along the first normal, whose parabola needs no root.
    nearest = off_core(b, span)
    along = get(b.normal) if b.wall else nearest
    closing = min(dot(along, velocity), 0.0) + horizon * min(dot(along, bend), 0.0)
    least = dot(along, nearest) + horizon * closing
    if least > 0 and least**2 > reach**2 * dot(along, along):
        return True
    if b.wall or b.long:
        return False
    # It is also at least the gap of a straight pass, less the most that the path bends.
    sideways = cross(span, velocity)
    margin = reach * (1 + TOUCH) + horizon**2 * _most(bend)
    return dot(sideways, sideways) > margin**2 * dot(velocity, velocity)


@inline
def _calm(a: Record, b: Record, reach: float) -> float:
    """The speed below which a contact may come to rest."""
    speed = sqrt(dot(get(a.v), get(a.v)) + dot(get(b.v), get(b.v)))
    return 2 * sqrt(norm(less(a.a0, b.a0)) * TOUCH * reach) + _ROUNDING * speed


@inline
def _slip(a: Record, b: Record, normal: Vec, rate: float) -> Vec:
    """The velocity of a's surface along b's, while their gap grows at that `rate`."""
    surface = surface_velocity(a, b, normal, less(a.v, b.v), get(a.spin), get(b.spin))
    return plus(surface, -rate, normal)


@inline
def _rebound(world: World, index: int, clock: float) -> bool:
    """Resolve a lone impact, unless it is so soft that the contact may come to rest."""
    contact = world.contacts[index]
    a, b = world.nodes[contact.a], world.nodes[contact.b]
    gap, normal = separation(b, contact.reach, less(a.x, b.x))
    rate = dot(normal, less(a.v, b.v))
    restitution, friction = contact.restitution, contact.friction
    if contact.layer >= 0:
        sideways, layer = norm(_slip(a, b, normal, rate)), world.layers[contact.layer]
        restitution, friction = neural_law(layer, max(-rate, 0.0), sideways)
    mobility = a.mobility + b.mobility
    compression = -rate / mobility
    pressed = compression + rebound(compression, restitution)
    impulse = times(pressed, normal)
    if friction > 0:
        slip = _slip(a, b, normal, rate)
        give = mobility + a.spin_mobility * a.radius**2 + b.spin_mobility * b.radius**2
        impulse = plus(impulse, 1.0, gripped(times(-1 / give, slip), pressed, friction))
    moving = 2 if contact.b < world.settings[0].bodies else 1
    parting, size, doses = rate, norm(impulse), (a.dose, a.hardest, b.dose, b.hardest)
    for end in range(moving):
        body, sign = (b, -1.0) if end else (a, 1.0)
        put(body.push, times(sign, impulse))
        put(body.twist, times(body.radius, cross(impulse, normal)) if friction > 0 else ZERO)
        kick(body, size, contact.seen)
        parting += sign * body.mobility * dot(normal, get(body.push))
    calm = _calm(a, b, contact.reach)
    lively = gap <= TOUCH * contact.reach and -rate > calm and parting > calm
    if lively:
        for end in range(moving):
            body = b if end else a
            add(body.v, body.mobility, get(body.push))
            add(body.spin, body.spin_mobility, get(body.twist))
        contact.logged = -1
        log_impact(world, index, pressed, clock)
    else:
        a.dose, a.hardest, b.dose, b.hardest = doses
    return lively
