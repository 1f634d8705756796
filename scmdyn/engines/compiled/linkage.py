"""How bodies respond to a push, with rods as constraints in Cartesian coordinates."""

from math import inf, sqrt

from scmdyn._arrays import Array
from scmdyn.engines.compiled.jit import inline, kernel, optional
from scmdyn.engines.compiled.records import Problem, World
from scmdyn.engines.compiled.vectors import Record, add, get, less, put
from scmdyn.physics.algebra import ZERO, dot, times
from scmdyn.physics.rod import rod_masses, stretch, stretch_rate

# A rod whose pivot is this small a share of its own mobility repeats what other rods enforce.
_REDUNDANT = 1e-12


@optional
@kernel
def invert_masses(world: World, values: Array) -> None:
    """Fill `world.mobility`, and add the rods' weights to their ends."""
    nodes, matrix, bodies = world.nodes, world.mobility, world.settings[0].bodies
    for i in range(len(nodes)):
        for j in range(len(nodes)):
            matrix[i, j] = nodes[i].mass if i == j else 0.0
    for rod in world.rods:
        rod.length = values[rod.length_at]
        mass, centre, inertia = values[rod.mass_at], values[rod.centre_at], values[rod.inertia_at]
        first, second, between = rod_masses(mass, centre, inertia)
        matrix[rod.a, rod.a] += first
        matrix[rod.b, rod.b] += second
        matrix[rod.a, rod.b] += between
        matrix[rod.b, rod.a] = matrix[rod.a, rod.b]
        nodes[rod.a].weight += first + between
        nodes[rod.b].weight += second + between
    for i in range(bodies, len(nodes)):
        for j in range(len(nodes)):
            matrix[i, j] = matrix[j, i] = 0.0
    for k in range(bodies):  # Gauss-Jordan in place; a positive definite matrix needs no pivoting
        pivot, matrix[k, k] = 1 / matrix[k, k], 1.0
        for j in range(bodies):
            matrix[k, j] *= pivot
        for i in range(bodies):
            factor = matrix[i, k]
            if i != k and factor != 0:
                matrix[i, k] = 0.0
                for j in range(bodies):
                    matrix[i, j] -= factor * matrix[k, j]
    for i in range(bodies):
        nodes[i].mobility = matrix[i, i]


@optional
@inline
def factor_rods(world: World) -> None:
    """Prepare `constrain` for the present positions."""
    nodes, rods, gram, mobility = world.nodes, world.rods, world.gram, world.mobility
    for i in range(len(rods)):
        rod = rods[i]
        put(rod.span, less(nodes[rod.b].x, nodes[rod.a].x))
        for j in range(i + 1):
            a, b = rods[j].a, rods[j].b
            both = mobility[rod.b, b] - mobility[rod.b, a] - mobility[rod.a, b] + mobility[rod.a, a]
            entry = whole = both * dot(get(rod.span), get(rods[j].span))
            for k in range(j):
                entry -= gram[i, k] * gram[j, k]
            if j < i:
                gram[i, j] = entry / gram[j, j]
            else:
                gram[i, i] = inf if entry <= _REDUNDANT * whole else sqrt(entry)


@optional
@inline
def constrain(world: World) -> None:
    """Correct each `gain` along the rods, so that span · (gain_b − gain_a) = `target`."""
    nodes, rods, gram = world.nodes, world.rods, world.gram
    for i in range(len(rods)):
        rod = rods[i]
        left = rod.target - dot(get(rod.span), less(nodes[rod.b].gain, nodes[rod.a].gain))
        for k in range(i):
            left -= gram[i, k] * rods[k].tension
        rod.tension = left / gram[i, i]
    for i in range(len(rods) - 1, -1, -1):
        rod = rods[i]
        for k in range(i + 1, len(rods)):
            rod.tension -= gram[k, i] * rods[k].tension
        rod.tension /= gram[i, i]
        for j in range(world.settings[0].bodies):
            share = world.mobility[j, rod.b] - world.mobility[j, rod.a]
            add(nodes[j].gain, share * rod.tension, get(rod.span))


@inline
def clear_pushes(world: World | Problem) -> None:
    for node in world.nodes:
        put(node.push, ZERO)
        put(node.twist, ZERO)


@inline
def yield_freely(world: World) -> None:
    """Set each `gain` to what the pushes would give if rods did not hold."""
    nodes, bodies = world.nodes, world.settings[0].bodies
    for i in range(bodies):
        if nodes[i].linked:
            put(nodes[i].gain, ZERO)
            for j in range(bodies):
                add(nodes[i].gain, world.mobility[i, j], get(nodes[j].push))
        else:
            put(nodes[i].gain, times(nodes[i].mobility, get(nodes[i].push)))


@inline
def respond(world: World) -> None:
    """Set `gain` and `spin_gain` to the change of velocity that `push` and `twist` cause."""
    respond_alone(world.settings[0], world.nodes)
    if len(world.rods):
        _respond_linked(world)


@inline
def respond_alone(settings: Record, nodes: Array) -> None:
    """`respond` in a scene with no rod."""
    for i in range(settings.bodies):
        body = nodes[i]
        put(body.gain, times(body.mobility, get(body.push)))
        put(body.spin_gain, times(body.spin_mobility, get(body.twist)))
        if settings.rolls:  # the ground bears what is across the plane
            body.gain.z = 0.0
            if not body.rolls:
                put(body.spin_gain, (0.0, 0.0, body.spin_gain.z))


@optional
@kernel
def _respond_linked(world: World) -> None:
    yield_freely(world)
    for i in range(world.settings[0].bodies if world.settings[0].rolls else 0):
        world.nodes[i].gain.z = 0.0
    for rod in world.rods:
        rod.target = 0.0
    constrain(world)


@optional
@kernel
def restore_rods(world: World) -> None:
    """Remove the integrator's drift from the rods' lengths, and then from their rates."""
    nodes = world.nodes
    for rates in (False, True):
        factor_rods(world)
        for rod in world.rods:
            span = get(rod.span)
            if rates:
                rod.target = -stretch_rate(span, less(nodes[rod.b].v, nodes[rod.a].v))
            else:
                rod.target = -stretch(span, rod.length)
        for node in nodes:
            put(node.gain, ZERO)
        constrain(world)
        for node in nodes:
            add(node.v if rates else node.x, 1.0, get(node.gain))
