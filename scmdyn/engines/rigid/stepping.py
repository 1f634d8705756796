"""Steps by the midpoint rule, each cut short at the next impact."""

from math import ceil, inf, isfinite, sqrt

from scmdyn.engines.compiled.jit import inline, kernel
from scmdyn.engines.compiled.vectors import Record, add, get, less, put
from scmdyn.engines.rigid.bodies import MOST_TURN, fly, free_change, glide
from scmdyn.engines.rigid.impacts import CLOSED, SUNK, collide, join, separate
from scmdyn.engines.rigid.laws import SWING, Laws, absorb, feel, follow_laws, pace, push_on
from scmdyn.engines.rigid.records import World
from scmdyn.engines.rigid.solving import detect, expected, parting, slip_of, solve
from scmdyn.physics.algebra import ZERO, dot, norm, plus, times
from scmdyn.physics.spring import spring_force

_FALL = 0.15  # the longest step, in units of the square root of radius over acceleration
_APPROACH = 0.3  # radii by which two things may come nearer in a step, once they could touch
_MOST_STEPS = 1e6  # between two frames
_MOST_ROUNDS = 40  # of impacts in one instant
# Bodies sleep when their speeds, and the changes in those, are below these shares of what the
# forces on them would add in a step. MuJoCo's contacts creep by a little less.
_STILL, _STEADY = 3e-2, 1e-3


@inline
def advance(world: World, laws: Laws, end: float) -> None:
    clock = world.clock[0]
    span = end - clock.time
    for index in range(clock.bodies):
        if not world.nodes[index].linked:
            fly(world.nodes[index], span)
    while clock.time < end and not clock.asleep:
        straight = push_on(world, laws, end) if len(laws.movers) else inf
        if clock.forced:
            pace(world, laws, span)
        if clock.due:
            _instant(world, laws, span)
        _plan(world, span)
        if clock.failed:
            return
        left = end - clock.time
        step = left / ceil(left / clock.stride * (1 - 1e-9))
        _step(world, laws, min(step, clock.horizon * (1 + 1e-9), max(straight, 1e-6 * step)))
        if end - clock.time < 1e-9 * span:
            break
    clock.time = end


@inline
def _instant(world: World, laws: Laws, span: float) -> None:
    clock, moves, rounds = world.clock[0], 0, 0
    learned = len(laws.layers) > laws.settings[0].forces
    while True:
        _plan(world, span)
        if clock.failed:
            return
        detect(world)
        if learned:
            follow_laws(world, laws, learned)
        if join(world):
            rounds += collide(world, rounds)
        elif moves < 3 and separate(world, SUNK):
            moves += 1
        elif rounds < _MOST_ROUNDS and collide(world, rounds):
            rounds += 1
        else:
            break
    clock.capture = 0.0
    if learned:
        follow_laws(world, laws, not learned)
    _look_ahead(world, 0.0)
    clock.horizon = max(clock.horizon, 1e-3 * clock.stride)


@kernel
def _plan(world: World, span: float) -> None:
    """Set the longest step, and margins that take in whatever could touch in one and a half."""
    clock, pull, speed, rate = world.clock[0], 0.0, 0.0, world.clock[0].rate
    for index in range(clock.bodies):
        node = world.nodes[index]
        if node.linked:
            pull = max(pull, norm(get(node.pull)) + node.radius * norm(get(node.twist)))
            speed += norm(get(node.velocity)) + node.radius * norm(get(node.spin))
            rate = max(
                rate, node.drag / SWING, (node.corner > 0) * norm(get(node.spin)) / MOST_TURN
            )
    for link in world.links:
        if not link.holds:
            continue
        a, b = world.nodes[link.a], world.nodes[link.b]
        lightness, apart = 1 / a.mass + 1 / b.mass, norm(less(a.position, b.position))
        pull += link.stiffness * abs(apart - link.length) * lightness
        swing = norm(less(a.velocity, b.velocity)) / max(link.length, 1.0)
        rate = max(rate, (sqrt(link.stiffness * lightness) + link.damping * lightness) / SWING)
        rate = max(rate, swing / SWING)
    rate = max(rate, sqrt(pull) / _FALL, 1 / span)
    for index in range(len(world.pairs)):
        closing, room = _approach(world, world.pairs[index])
        rate = max(rate, 0.0 if world.pairs[index].joined else closing / room)
    clock.failed = not isfinite(speed + pull) or not rate * span < _MOST_STEPS
    clock.stride, clock.sight, clock.acceleration = 1 / rate, 1.5 / rate, pull
    clock.gentle = _FALL * sqrt(pull) + 1e-3 * speed
    for index in range(len(world.pairs)):
        closing, _ = _approach(world, world.pairs[index])
        near = 2 * CLOSED + clock.capture * world.pairs[index].sticks
        world.pair_margin[index] = clock.sight * (closing + pull * clock.sight / 2) + near


@kernel
def _approach(world: World, pair: Record) -> tuple[float, float]:
    """Bounds on how fast a pair closes, and on how far it may close in one step."""
    a, b = world.nodes[pair.a], world.nodes[pair.b]
    span, velocity = less(a.position, b.position), less(a.velocity, b.velocity)
    closing, apart = norm(velocity), norm(span)
    if pair.wall:
        closing, apart = max(-dot(velocity, get(b.normal)), 0.0), dot(span, get(b.normal))
    closing += a.corner * norm(get(a.spin)) + b.corner * norm(get(b.spin))
    return closing, max(apart - a.reach - b.reach, 0.0) / 2 + _APPROACH * min(a.radius, b.radius)


@kernel
def _step(world: World, laws: Laws, step: float) -> None:
    clock = world.clock[0]
    _glide(world, laws, step / 2)
    detect(world)
    if clock.forced:
        feel(world, laws, 0.0, step / 2)
    _forces(world, step)
    # A point that closes gently lands within the step. One that closes fast waits for its impact.
    for index in range(clock.points):
        point = world.points[index]
        reach = step * (point.closing + 2 * clock.acceleration * step) + CLOSED
        point.used = point.closing <= clock.gentle and point.gap < reach
        point.target = -max(point.gap, 0.0) / max(step, clock.stride / 2)
        point.slip = slip_of(point, expected(world, point, step))
    unit = max(clock.acceleration * step, 1e-3 * clock.gentle, 1e-300)
    solve(world, unit, step, True, 4, 0.03 * unit + 1e-3 * clock.gentle)
    speed, change = 0.0, 0.0
    for index in range(clock.bodies):
        node = world.nodes[index]
        if node.linked:
            add(node.velocity, 1.0, get(node.push))
            add(node.spin, 1.0, get(node.turn))
            put(node.gain, times(1 / step, get(node.push)))
            put(node.spin_gain, times(1 / step, get(node.turn)))
            speed = max(speed, norm(get(node.velocity)) + node.reach * norm(get(node.spin)))
            change = max(change, norm(get(node.push)) + node.reach * norm(get(node.turn)))
    for variable in world.nodes[clock.bodies : clock.rows]:
        add(variable.velocity, step, get(variable.pull))
    _look_ahead(world, step)
    _glide(world, laws, step / 2)
    given = clock.acceleration * step
    if speed <= _STILL * given and change <= _STEADY * given and not (clock.due or clock.restless):
        clock.asleep = True
        separate(world, CLOSED / 4)
        for index in range(clock.bodies):
            if world.nodes[index].linked:
                put(world.nodes[index].velocity, ZERO)
                put(world.nodes[index].spin, ZERO)


@kernel
def _glide(world: World, laws: Laws, span: float) -> None:
    if laws.settings[0].absorbing:
        absorb(world, laws, span)
    for node in world.nodes:
        if node.linked:
            glide(node, span)
        elif node.moves:
            add(node.position, span, get(node.velocity))
    world.clock[0].time += span


@kernel
def _forces(world: World, step: float) -> None:
    for index in range(world.clock[0].bodies):
        node = world.nodes[index]
        put(node.push, free_change(node, step) if node.linked else ZERO)
        put(node.turn, times(step * node.linked, get(node.twist)))
    for index in range(world.clock[0].ties, len(world.links)):
        spring = world.links[index]
        a, b = world.nodes[spring.a], world.nodes[spring.b]
        span, lightness = less(a.position, b.position), 1 / a.mass + 1 / b.mass
        # The damper feels the velocity in the middle of the step, which its own force changes.
        velocity = plus(less(a.velocity, b.velocity), 0.5, less(a.push, b.push))
        force = spring_force(span, velocity, spring.stiffness, spring.length, spring.damping)
        lasting = step / (1 + spring.damping * lightness * step / 2)
        add(a.push, lasting / a.mass, force)
        add(b.push, -lasting / b.mass, force)


@kernel
def _look_ahead(world: World, step: float) -> None:
    """From the middle of a step: whether an instant is `due` at its end, and when the next is."""
    clock = world.clock[0]
    clock.due, clock.horizon = False, clock.sight - step / 2
    for index in range(clock.points):
        point = world.points[index]
        normal = get(point.normal)
        closing = -dot(parting(world, point), normal)
        gap = point.gap - closing * step / 2
        sticks = world.pairs[point.pair].sticks
        if gap < -SUNK or (gap < CLOSED and (closing > clock.gentle or sticks)):
            clock.due = True
        elif gap > 0:
            gain = -dot(expected(world, point, 1.0), normal) - closing
            arrival = closing**2 + 2 * gain * gap  # the square of the speed at which it lands
            meeting = closing + sqrt(max(arrival, 0.0))
            fast = arrival > (clock.gentle if closing > clock.gentle else 2 * clock.gentle) ** 2
            clock.horizon = min(clock.horizon, 2 * gap / meeting if fast and meeting > 0 else inf)
    clock.horizon = max(clock.horizon, 1e-3 * clock.stride)
