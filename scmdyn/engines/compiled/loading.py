"""Moves one draw's parameters, state and disturbances into the records, and its state out."""

from math import inf, sqrt

from scmdyn._arrays import Array
from scmdyn.engines.compiled.footing import mean_distance
from scmdyn.engines.compiled.forces import has_varying_forces
from scmdyn.engines.compiled.jit import inline, kernel, optional
from scmdyn.engines.compiled.linkage import invert_masses
from scmdyn.engines.compiled.records import Draw, Extras, World
from scmdyn.engines.compiled.shapes import load_shape
from scmdyn.engines.compiled.splitting import BOND, GROUND_UNDER, POINT
from scmdyn.engines.compiled.vectors import Record, add, get, less, put, read, write
from scmdyn.engines.interface import FAR
from scmdyn.physics.algebra import ZERO, Vec, norm, plus, unit
from scmdyn.physics.sink import reach_to
from scmdyn.physics.table import wear_rates


@inline
def load_values(world: World, values: Array) -> None:
    """After `load_state`. The contacts wait until they are needed."""
    settings, nodes = world.settings[0], world.nodes
    put(settings.gravity, read(values, settings.gravity_at, settings.axes))
    settings.ballistic = not has_varying_forces(world)
    for i in range(settings.bodies):
        body = nodes[i]
        if body.variable:
            body.mass, body.mobility, body.sunk = 1.0, 1.0, False
            continue
        if body.boxed:
            gyration = _load_box(body, values)
        else:
            body.radius, body.drag = values[body.radius_at], values[body.drag_at]
            body.skin = body.radius
            gyration = values[body.inertia_at] * body.radius**2 if body.inertia_at >= 0 else 0.0
        body.mass, body.sunk = values[body.mass_at], False
        if body.mass == 0 and not body.linked:
            body.mass = 1.0  # a massless ball that has lost its rod is masked: any mass will do
        body.weight, body.mobility, body.spin_mobility = body.mass, 1 / body.mass, 0.0
        if gyration != 0 and settings.spins > 0 and body.mass > 0:
            body.spin_mobility = body.mobility / gyration
        if body.drag != 0:
            settings.ballistic = False
    for i in range(settings.bodies, len(nodes)):
        _load_fixture(settings, nodes[i], values)
        if nodes[i].code:
            load_shape(nodes[i], values)
    for spring in world.springs:
        spring.stiffness, spring.length = values[spring.stiffness_at], values[spring.length_at]
        spring.damping = values[spring.damping_at]
    for hinge in world.hinges:
        hinge.damping = values[hinge.damping_at]
    if len(world.rods):
        invert_masses(world, values)


@optional
@inline
def _load_box(body: Record, values: Array) -> float:
    """Returns its moment of inertia over its mass."""
    x, y = values[body.box_size_at] / 2, values[body.box_size_at + 1] / 2
    body.half, body.radius, body.corner = complex(x, y), min(x, y), sqrt(x * x + y * y)
    return values[body.box_inertia_at] if body.box_inertia_at >= 0 else body.corner**2 / 3


@inline
def _load_fixture(settings: Record, node: Record, values: Array) -> None:
    place = read(values, node.place_at, settings.axes)
    home = plus((node.home.real, node.home.imag, 0.0), -1.0, get(settings.origin))
    put(node.x, plus(place, 1.0, home))
    put(node.x0, get(node.x))
    if node.wall:
        normal = read(values, node.normal_at, settings.axes)
        put(node.normal, unit(normal))
    if node.long:
        put(node.line, plus(read(values, node.end_at, settings.axes), -1.0, place))
        length = norm(get(node.line))
        node.half = complex(length / 2, 0.0)
        node.turn = complex(node.line.x / length, node.line.y / length) if length > 0 else 1 + 0j
    if node.radius_at >= 0:
        node.radius = node.skin = values[node.radius_at]


@inline
def reach_of(a: Record, b: Record) -> float:
    return reach_to(a.radius, b.radius, b.absorbs)


@inline
def load_contact(nodes: Array, contacts: Array, index: int, draw: Draw) -> None:
    contact = contacts[index]
    a, b = nodes[contact.a], nodes[contact.b]
    if contact.layer < 0:
        contact.restitution = draw.values[contact.restitution_at]
        contact.friction = draw.values[contact.friction_at]
    contact.seen = len(draw.seen) == 0 or draw.seen[max(contact.edge, 0)]
    contact.acts = contact.declared != 0 and a.sunk + b.sunk == 0 and contact.kind <= POINT
    contact.reach, contact.clearance, contact.resting = reach_of(a, b), 0.0, False


@kernel
def load_contacts(nodes: Array, contacts: Array, draw: Draw) -> None:
    for index in range(len(contacts)):
        load_contact(nodes, contacts, index, draw)


@optional
@inline
def load_holding(world: World, values: Array) -> None:
    """After `load_contacts`: which contacts stick, and the ground under each box."""
    settings = world.settings[0]
    for contact in world.contacts:
        contact.arc, contact.holds, contact.sticks, contact.lapses = -1, False, False, False
        put(contact.force, ZERO)
        if contact.kind == GROUND_UNDER:
            body = world.nodes[contact.a]
            contact.friction *= values[contact.pressing_at]
            contact.reach, contact.holds = mean_distance(body), not body.sunk
            settings.grip, body.grip = max(settings.grip, contact.friction), contact.friction
            put(body.given_drift, get(body.drift))
            body.given_spin_drift = body.spin_drift.z
        elif contact.kind < BOND and contact.stick_at >= 0:
            contact.sticks = values[contact.stick_at] > 0.5


@optional
@kernel
def load_extras(world: World, extras: Extras, values: Array) -> None:
    """After `load_disturbance`."""
    settings, nodes = world.settings[0], world.nodes
    for mover in extras.movers:
        mover.delay, mover.pace = values[mover.delay_at], values[mover.pace_at]
        mover.begun = mover.start - settings.epoch
        put(mover.offset, less(mover.home, settings.origin))
        add(mover.offset, 1.0, read(values, mover.place_at, settings.axes))
    for ground in extras.grounds:
        body = nodes[ground.body]
        put(ground.drift, get(body.drift))
        put(body.rub, ZERO)
        put(ground.to_slip, ZERO)
        put(ground.to_roll, ZERO)
        sliding, gravity = values[ground.sliding_at], values[ground.pressing_at]
        rolling = values[ground.rolling_at] if body.rolls else 0.0
        spinning = values[ground.spinning_at] if ground.spinning_at >= 0 else 0.0
        ground.lightness = 1 / values[body.inertia_at] if body.rolls else 0.0
        rates = wear_rates(sliding, rolling, spinning, gravity, ground.lightness)
        ground.slip_wear, ground.roll_wear, ground.spin_wear = rates
        ground.sliding, ground.gravity = sliding * gravity, gravity
        ground.spin_drift = body.spin_drift.z
        body.cushion_height = values[ground.height_at] if ground.height_at >= 0 else 0.0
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


@inline
def _nearest(state: Array, axis: int, far: float) -> float:
    """One coordinate of `scmdyn.engines.origin.local_origin`."""
    low, high = inf, -inf
    for i in range(len(state)):
        coordinate = state[i, axis]
        low = coordinate if coordinate < low else low
        high = coordinate if coordinate > high else high
    return low if far < low < inf else high if -inf < high < -far else 0.0


@inline
def load_state(world: World, values: Array, state: Array) -> None:
    """Also chooses the origin."""
    settings, far = world.settings[0], FAR * values[world.nodes[0].radius_at]
    settings.origin.x = _nearest(state, 0, far)
    settings.origin.y = _nearest(state, 1, far) if settings.axes > 1 else 0.0
    settings.origin.z = _nearest(state, 2, far) if settings.axes > 2 else 0.0
    for i in range(settings.bodies):
        body = world.nodes[i]
        unpack(settings, state[i], 0, body.x, body.angle)
        unpack(settings, state[i], settings.axes + settings.spins, body.v, body.spin)
        put(body.x, less(body.x, settings.origin))


@inline
def load_disturbance(world: World, drift: Array, kick: Array, fresh: Array) -> None:
    settings = world.settings[0]
    for i in range(settings.bodies):
        body = world.nodes[i]
        unpack(settings, drift[i], 0, body.drift, body.spin_drift)
        unpack(settings, kick[i], 0, body.kick, body.spin_kick)
        unpack(settings, fresh[i], 0, body.fresh, body.spin_fresh)
        body.dose, body.hardest = 0.0, 0.0
        if body.spin_mobility == 0:
            put(body.spin_drift, ZERO)
        elif settings.rolls:
            put(body.spin_drift, (0.0, 0.0, body.spin_drift.z))


@inline
def store_turning(settings: Record, row: Array, angle: Vec, spin: Vec) -> None:
    """Write the angle and the spin of a body, in a scene that has them."""
    if settings.spins == 1:
        row[2], row[5] = angle[2], spin[2]
    elif settings.rolls:
        write(row, 2, 3, (angle[1], -angle[0], angle[2]))
        write(row, 7, 3, (spin[1], -spin[0], spin[2]))
    else:
        write(row, 3, 3, angle)
        write(row, 9, 3, spin)


@inline
def store_state(world: World, state: Array) -> None:
    settings = world.settings[0]
    axes, spins = settings.axes, settings.spins
    for i in range(settings.bodies):
        body, row = world.nodes[i], state[i]
        write(row, 0, axes, plus(get(body.x), 1.0, get(settings.origin)))
        write(row, axes + spins, axes, get(body.v))
        if spins:
            store_turning(settings, row, get(body.angle), get(body.spin))
