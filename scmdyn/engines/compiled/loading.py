"""Moves one draw's parameters, state and disturbances into the records, and its state out."""

from scmdyn._arrays import Array
from scmdyn.engines.compiled.jit import inline, kernel
from scmdyn.engines.compiled.linkage import invert_masses
from scmdyn.engines.compiled.records import Extras, World
from scmdyn.engines.compiled.vectors import ZERO, Record, get, norm, plus, put, read, times, write


@kernel
def load_values(world: World, values: Array) -> None:
    settings, nodes = world.settings[0], world.nodes
    put(settings.gravity, read(values, settings.gravity_at, settings.axes))
    settings.ballistic = len(world.rods) + len(world.springs) + settings.forces == 0
    for i in range(settings.bodies):
        body = nodes[i]
        body.radius, body.drag = values[body.radius_at], values[body.drag_at]
        body.mass, body.sunk = values[body.mass_at], False
        if body.mass == 0 and not body.linked:
            body.mass = 1.0  # a massless ball that has lost its rod is masked: any mass will do
        body.weight, body.mobility, body.spin_mobility = body.mass, 1 / body.mass, 0.0
        if body.inertia_at >= 0 and settings.spins > 0 and body.mass > 0:
            body.spin_mobility = body.mobility / (values[body.inertia_at] * body.radius**2)
        if body.drag != 0:
            settings.ballistic = False
    for i in range(settings.bodies, len(nodes)):
        put(nodes[i].x, read(values, nodes[i].place_at, settings.axes))
        put(nodes[i].x0, read(values, nodes[i].place_at, settings.axes))
        if nodes[i].wall:
            normal = read(values, nodes[i].normal_at, settings.axes)
            put(nodes[i].normal, times(1 / norm(normal), normal))
        if nodes[i].long:
            end = read(values, nodes[i].end_at, settings.axes)
            put(nodes[i].line, plus(end, -1.0, get(nodes[i].x)))
        if nodes[i].radius_at >= 0:
            nodes[i].radius = values[nodes[i].radius_at]
    for contact in world.contacts:
        if contact.layer < 0:
            contact.restitution = values[contact.restitution_at]
            contact.friction = values[contact.friction_at]
        b, contact.acts = nodes[contact.b], contact.declared
        contact.reach = b.radius if b.absorbs else nodes[contact.a].radius + b.radius
        contact.clearance, contact.hits, contact.resting = 0.0, 0, False
    for spring in world.springs:
        spring.stiffness, spring.length = values[spring.stiffness_at], values[spring.length_at]
        spring.damping = values[spring.damping_at]
    for hinge in world.hinges:
        hinge.damping = values[hinge.damping_at]
    if len(world.rods):
        invert_masses(world, values)


@kernel
def load_extras(world: World, extras: Extras, values: Array) -> None:
    """After `load_disturbance`."""
    settings, nodes = world.settings[0], world.nodes
    for mover in extras.movers:
        mover.delay, mover.pace = values[mover.delay_at], values[mover.pace_at]
        put(mover.offset, read(values, mover.place_at, settings.axes))
    settings.grip = 0.0
    for ground in extras.grounds:
        put(ground.drift, get(nodes[ground.body].drift))
        ground.sliding = values[ground.sliding_at] * values[ground.pressing_at]
        ground.rolling, ground.lightness = ground.sliding, 0.0
        if ground.rolling_at >= 0:
            rolling = values[ground.rolling_at] * values[ground.pressing_at]
            ground.rolling = min(rolling, ground.sliding)
            ground.lightness = 1 / values[nodes[ground.body].inertia_at]
        settings.grip = max(settings.grip, ground.sliding)


@inline
def unpack(settings: Record, row: Array, first: int, linear: Record, angular: Record) -> None:
    """Split one body's freedoms, which start at `row[first]`, into two padded vectors."""
    put(linear, read(row, first, settings.axes))
    if settings.rolls:  # to roll along x is to turn about y, and along y about -x
        put(angular, (-row[first + 3], row[first + 2], row[first + 4]))
    elif settings.spins == 3:
        put(angular, read(row, first + 3, 3))
    else:
        put(angular, (0.0, 0.0, row[first + 2]) if settings.spins else ZERO)


@kernel
def load_state(world: World, state: Array) -> None:
    settings = world.settings[0]
    for i in range(settings.bodies):
        body = world.nodes[i]
        unpack(settings, state[i], 0, body.x, body.angle)
        unpack(settings, state[i], settings.axes + settings.spins, body.v, body.spin)


@kernel
def load_disturbance(world: World, drift: Array, kick: Array, fresh: Array) -> None:
    settings = world.settings[0]
    for i in range(settings.bodies):
        body = world.nodes[i]
        unpack(settings, drift[i], 0, body.drift, body.spin_drift)
        unpack(settings, kick[i], 0, body.kick, body.spin_kick)
        unpack(settings, fresh[i], 0, body.fresh, body.spin_fresh)
        if body.spin_mobility == 0:
            put(body.spin_drift, ZERO)
        elif settings.rolls:
            put(body.spin_drift, (0.0, 0.0, body.spin_drift.z))


@inline
def store_state(world: World, state: Array) -> None:
    settings = world.settings[0]
    axes, spins = settings.axes, settings.spins
    for i in range(settings.bodies):
        body = world.nodes[i]
        row = state[i]
        write(row, 0, axes, get(body.x))
        write(row, axes + spins, axes, get(body.v))
        if spins == 1:
            row[2], row[5] = body.angle.z, body.spin.z
        elif settings.rolls:
            write(row, 2, 3, (body.angle.y, -body.angle.x, body.angle.z))
            write(row, 7, 3, (body.spin.y, -body.spin.x, body.spin.z))
        elif spins:
            write(row, 3, 3, get(body.angle))
            write(row, 9, 3, get(body.spin))
