"""The equations between contacts, and one step of them."""

from scmdyn._arrays import Array
from scmdyn.engines.compiled.coupling import push_equations
from scmdyn.engines.compiled.jit import inline, kernel, optional
from scmdyn.engines.compiled.linkage import constrain, factor_rods, yield_freely
from scmdyn.engines.compiled.networks import neural_rate, push_neural
from scmdyn.engines.compiled.records import World
from scmdyn.engines.compiled.traced import push_traced
from scmdyn.engines.compiled.vectors import Record, add, get, less, put
from scmdyn.physics.algebra import ZERO, Vec, plus, times
from scmdyn.physics.ball import drag_force
from scmdyn.physics.joint import hinge_rate, hinge_torque, turning, turning_force
from scmdyn.physics.rod import rod_rate, stretch_acceleration
from scmdyn.physics.spring import spring_force, spring_rate


@kernel
def accelerate(world: World, elapsed: float) -> None:
    """Set each body's `gain` to its acceleration in the present state, `elapsed` into the step."""
    settings, nodes = world.settings[0], world.nodes
    for node in nodes:
        weight = times(node.weight, get(settings.gravity))
        put(node.push, plus(weight, 1.0, drag_force(get(node.v), node.mass, node.drag)))
    for spring in world.springs:
        a, b = nodes[spring.a], nodes[spring.b]
        span, velocity = less(a.x, b.x), less(a.v, b.v)
        force = spring_force(span, velocity, spring.stiffness, spring.length, spring.damping)
        add(a.push, 1.0, force)
        add(b.push, -1.0, force)
    if settings.forces:
        push_neural(nodes, world.layers, settings.forces, settings.clock + elapsed)
    if settings.drive:
        push_equations(settings, nodes, world.traced[0], world.memory, settings.clock + elapsed)
    elif len(world.traced):
        time = settings.epoch + (settings.clock + elapsed)
        push_traced(settings, nodes, world.traced, world.memory, time)
    if len(world.rods):
        factor_rods(world)
        if settings.grounded:
            for node in nodes:
                add(node.push, 1.0, get(node.rub))
        for hinge in world.hinges:
            if hinge.damping != 0:
                damp(nodes, world.rods, hinge)
    yield_freely(world)
    for i in range(settings.bodies):
        add(nodes[i].gain, 1.0, get(nodes[i].drift))
        if nodes[i].sunk:
            put(nodes[i].gain, (0.0, 0.0, 0.0))
    if len(world.rods):
        for rod in world.rods:
            velocity = less(nodes[rod.b].v, nodes[rod.a].v)
            rod.target = -stretch_acceleration(get(rod.span), velocity, ZERO)
        constrain(world)


@inline
def _turning(nodes: Array, rod: Record) -> Vec:
    return turning(get(rod.span), less(nodes[rod.b].v, nodes[rod.a].v))


@inline
def _turn(nodes: Array, rod: Record, k: float, torque: Vec) -> None:
    force = turning_force(get(rod.span), torque)
    add(nodes[rod.b].push, k, force)
    add(nodes[rod.a].push, -k, force)


@optional
@inline
def damp(nodes: Array, rods: Array, hinge: Record) -> None:
    other = _turning(nodes, rods[hinge.other]) if hinge.other >= 0 else ZERO
    torque = hinge_torque(plus(_turning(nodes, rods[hinge.rod]), -1.0, other), hinge.damping)
    _turn(nodes, rods[hinge.rod], 1.0, torque)
    if hinge.other >= 0:
        _turn(nodes, rods[hinge.other], -1.0, torque)


@inline
def begin_step(world: World) -> None:
    """Keep the present state and acceleration, which every trial of the step starts from."""
    settings = world.settings[0]
    if not settings.ballistic:
        accelerate(world, 0.0)
    for i in range(settings.bodies):
        body = world.nodes[i]
        falling = plus(get(settings.gravity), 1.0, get(body.drift))
        put(body.a0, falling if settings.ballistic else get(body.gain))
        put(body.x0, get(body.x))
        put(body.v0, get(body.v))
        if settings.spins:
            put(body.angle0, get(body.angle))
            put(body.spin0, get(body.spin))


@inline
def rewind(world: World) -> None:
    """Put the bodies back in the state that `begin_step` kept."""
    settings = world.settings[0]
    for i in range(settings.bodies):
        body = world.nodes[i]
        put(body.x, get(body.x0))
        put(body.v, get(body.v0))
        if settings.spins:
            put(body.angle, get(body.angle0))
            put(body.spin, get(body.spin0))


@inline
def has_varying_forces(world: World) -> bool:
    """Whether some part's force changes as the bodies move."""
    return len(world.rods) + len(world.springs) + len(world.traced) + world.settings[0].forces > 0


@kernel
def fastest_rate(world: World) -> float:
    """The highest frequency in the equations, in radians per unit of time, after `begin_step`."""
    nodes, rate = world.nodes, 0.0
    for node in nodes:
        rate = max(rate, node.drag)
    for spring in world.springs:
        a, b = nodes[spring.a], nodes[spring.b]
        span, velocity, mobility = less(a.x, b.x), less(a.v, b.v), a.mobility + b.mobility
        own = spring_rate(span, velocity, mobility, spring.stiffness, spring.length, spring.damping)
        rate = max(rate, own)
    for index in range(world.settings[0].forces):
        rate = max(rate, neural_rate(nodes, world.layers[index]))
    return max(rate, _linkage_rate(nodes, world.rods, world.hinges)) if len(world.rods) else rate


@optional
@inline
def _linkage_rate(nodes: Array, rods: Array, hinges: Array) -> float:
    rate = 0.0
    for rod in rods:
        a, b = nodes[rod.a], nodes[rod.b]
        velocity, gain, mobility = less(b.v, a.v), less(b.a0, a.a0), a.mobility + b.mobility
        rate = max(rate, rod_rate(velocity, gain, mobility, rod.length, rod.tension))
    for hinge in hinges:
        for index in (hinge.rod, hinge.other if hinge.other >= 0 else hinge.rod):
            rod = rods[index]
            mobility = nodes[rod.a].mobility + nodes[rod.b].mobility
            rate = max(rate, hinge_rate(mobility, rod.length, hinge.damping))
    return rate


@inline
def integrate(world: World, h: float) -> None:
    """Set the state to that a time `h` after the start of the step, ignoring contact."""
    glide(world, h)
    if not world.settings[0].ballistic:
        _runge_kutta(world, h)


@inline
def glide(world: World, h: float) -> None:
    """The part of a step that has a closed form: spin, and flight under steady forces."""
    settings = world.settings[0]
    for i in range(settings.bodies):
        body = world.nodes[i]
        if settings.ballistic:
            put(body.x, plus(plus(get(body.x0), h, get(body.v0)), h * h / 2, get(body.a0)))
            put(body.v, plus(get(body.v0), h, get(body.a0)))
        if settings.spins:
            spin, gain = get(body.spin0), get(body.spin_drift)
            put(body.angle, plus(plus(get(body.angle0), h, spin), h * h / 2, gain))
            put(body.spin, plus(spin, h, gain))


@inline
def _blend(start: Record, h: float, weights: Vec, k0: Record, k1: Record, k2: Record) -> Vec:
    partial = plus(plus(get(start), h * weights[0], get(k0)), h * weights[1], get(k1))
    return plus(partial, h * weights[2], get(k2))


@kernel
def _runge_kutta(world: World, h: float) -> None:
    """The 3/8 rule."""
    nodes, bodies = world.nodes, world.settings[0].bodies
    for stage, weights in enumerate(((1 / 3, 0.0, 0.0), (-1 / 3, 1.0, 0.0), (1.0, -1.0, 1.0))):
        for i in range(bodies):
            body = nodes[i]
            if stage < 2:  # an unused stage may hold NaN from an earlier draw
                put(body.v2, get(body.v0))
                put(body.a2, get(body.a0))
            if stage == 0:
                put(body.v1, get(body.v0))
                put(body.a1, get(body.a0))
            else:
                put(body.v1 if stage == 1 else body.v2, get(body.v))
                put(body.a1 if stage == 1 else body.a2, get(body.gain))
            put(body.x, _blend(body.x0, h, weights, body.v0, body.v1, body.v2))
            put(body.v, _blend(body.v0, h, weights, body.a0, body.a1, body.a2))
        accelerate(world, h * (stage + 1) / 3)
    last = (1 / 8, 3 / 8, 3 / 8)
    for i in range(bodies):
        body = nodes[i]
        put(body.x, plus(_blend(body.x0, h, last, body.v0, body.v1, body.v2), h / 8, get(body.v)))
        put(
            body.v, plus(_blend(body.v0, h, last, body.a0, body.a1, body.a2), h / 8, get(body.gain))
        )


@optional
@inline
def keep_end(world: World) -> None:
    """After `integrate`, keep the state that it reached, for `interpolate`."""
    for i in range(world.settings[0].bodies):
        body = world.nodes[i]
        put(body.x_end, get(body.x))
        put(body.v_end, get(body.v))


@optional
@inline
def interpolate(world: World, time: float, h: float) -> None:
    """Set the state to that a `time` into the step `h`, by Hermite's cubic. It costs no force."""
    share = time / h
    gone = share * share * (3 - 2 * share)
    early, late = time * (1 - share) ** 2, -time * share * (1 - share)
    glide(world, time)
    for i in range(world.settings[0].bodies):
        body = world.nodes[i]
        x = plus(get(body.x0), gone, less(body.x_end, body.x0))
        v = plus(get(body.v0), gone, less(body.v_end, body.v0))
        put(body.x, plus(plus(x, early, get(body.v0)), late, get(body.v_end)))
        put(body.v, plus(plus(v, early, get(body.a0)), late, get(body.gain)))
