"""Solves for the impulses at the rows of a problem, by projected Gauss–Seidel sweeps."""

from math import sqrt

from scmdyn._arrays import Array
from scmdyn.engines.compiled.jit import inline, kernel, optional
from scmdyn.engines.compiled.linkage import clear_pushes, respond, respond_alone
from scmdyn.engines.compiled.records import Problem, World
from scmdyn.engines.compiled.rows import strike, velocity_of
from scmdyn.engines.compiled.splitting import GROUND_UNDER
from scmdyn.engines.compiled.vectors import Record, add, get, less, put
from scmdyn.physics.algebra import ZERO, Vec, dot, norm, plus, times
from scmdyn.physics.contact import admissible

Block = tuple[Vec, Vec, Vec]

_SWEEPS = 400
# Sweeps stop once impulses change by this share. Inference differentiates the result numerically.
_CONVERGED = 1e-12
# A contact that rods leave less than this share of its mobility is jammed, and takes no impulse.
_JAMMED = 1e-10


@inline
def shift_velocities(world: World | Problem, i: int, impulse: Vec) -> None:
    """Update every contact's velocity for an impulse at contact `i`."""
    for k in range(world.touching[i].width):
        if impulse[k] != 0:
            for j in range(world.settings[0].touching):
                add(world.touching[j].velocity, impulse[k], get(world.delassus[i, k, j]))


@inline
def _coulomb(row: Record, own: Block, width: int) -> Vec:
    old, velocity = get(row.impulse), get(row.velocity)
    normal = max(row.least, old[0] - velocity[0] / own[0][0])
    if row.friction == 0 or width == 1:
        return normal, 0.0, 0.0
    mobility = own[1][1] if width == 2 else max(own[1][1], own[2][2]) + abs(own[1][2])
    slip = plus(velocity, normal - old[0], own[0])
    _, across, along = plus(old, -1 / max(mobility, _JAMMED * own[0][0]), slip)
    return admissible((normal, across, along), row.least, row.friction, False)


@inline
def _descended(row: Record, own: Block, width: int) -> Vec:
    """A row's impulse after a gradient step that cannot overshoot, by Gershgorin's bound."""
    mobility = 0.0
    for k in range(width):
        mobility = max(mobility, abs(own[k][0]) + abs(own[k][1]) + abs(own[k][2]))
    return plus(get(row.impulse), -1 / mobility, get(row.velocity))


@optional
@inline
def _convex(row: Record, own: Block, width: int) -> Vec:
    """A projected gradient step on the convex relaxation."""
    if row.friction == 0 or width == 1:
        return _coulomb(row, own, width)
    return admissible(_descended(row, own, width), row.least, row.friction, True)


@optional
@inline
def _joined(row: Record, own: Block, least: float) -> Vec:
    """A joint takes any impulse, in each direction whose mobility is above the `least`."""
    impulse, velocity = get(row.impulse), get(row.velocity)
    for k in range(row.width):
        if own[k][k] > least:
            change = -velocity[k] / own[k][k]
            impulse = plus(impulse, change, (1.0 * (k == 0), 1.0 * (k == 1), 1.0 * (k == 2)))
            velocity = plus(velocity, change, own[k])
    return impulse


@optional
@inline
def _dragged(row: Record, own: Block, most: float) -> Vec:
    """In the frame that `footing` gives, a table's impulse on a box lies within a sphere."""
    wanted = _descended(row, own, 3)
    size = norm(wanted)
    return times(most / size, wanted) if size > most else wanted


@inline
def _sweep(world: Problem) -> float:
    """Give each contact its turn. Returns the share by which the impulses changed, or NaN."""
    settings, rows, change, size = world.settings[0], world.touching, 0.0, 0.0
    for i in range(settings.touching):
        row, contact, mobility = rows[i], world.contacts[rows[i].contact], world.delassus
        own = get(mobility[i, 0, i]), get(mobility[i, 1, i]), get(mobility[i, 2, i])
        free = world.nodes[contact.a].mobility + world.nodes[contact.b].mobility
        if own[0][0] > _JAMMED * free or contact.holds:
            if contact.kind == GROUND_UNDER:
                weight = world.nodes[contact.a].mass * settings.span
                impulse = _dragged(row, own, row.friction * weight)
            elif contact.holds:
                impulse = _joined(row, own, _JAMMED * free)
            elif settings.stepped:
                impulse = _convex(row, own, row.width)
            else:
                impulse = _coulomb(row, own, row.width)
            step = plus(impulse, -1.0, get(row.impulse))
            put(row.impulse, impulse)
            shift_velocities(world, i, step)
            change, size = change + dot(step, step), size + dot(impulse, impulse)
    return sqrt(change / size)


@inline
def _problem(world: World) -> Problem:
    return Problem(
        world.settings, world.nodes, world.contacts, world.touching, world.delassus, world.general
    )


@inline
def converge(world: World, share: float) -> None:
    """Sweep on from the present impulses, until they change by less than that share."""
    _converge(_problem(world), share, _SWEEPS)


@kernel
def _converge(problem: Problem, share: float, sweeps: int) -> None:
    for _ in range(sweeps):
        if not _sweep(problem) > share:
            break


@kernel
def solve(world: World) -> None:
    """Find impulses of at least `least` that leave nothing approaching, and add them to `total`."""
    settings, rows = world.settings[0], world.touching
    for i in range(settings.touching):
        put(rows[i].impulse, ZERO)
    converge(world, _CONVERGED)
    for i in range(settings.touching):
        add(rows[i].total, 1.0, get(rows[i].impulse))


@kernel
def revise(world: World) -> float:
    """One more sweep for impulses that were delivered, after the velocities have changed otherwise.

    It delivers what it changes, and returns the sum of the speeds that this makes.
    """
    nodes, rows, count = world.nodes, world.touching, world.settings[0].touching
    for i in range(count):
        row, contact = rows[i], world.contacts[rows[i].contact]
        put(row.velocity, velocity_of(row, nodes[contact.a], nodes[contact.b]))
        put(row.total, get(row.impulse))
    _converge(_problem(world), 0.0, 1)
    change = 0.0
    for i in range(count):
        put(rows[i].total, less(rows[i].impulse, rows[i].total))
        change += norm(get(rows[i].total)) * world.delassus[i, 0, i].x
    deliver(world, 1.0, 0.0)
    return change


@inline
def deliver(world: World, to_velocity: float, to_position: float) -> None:
    """Add the response to the `total` impulses, so scaled, to the velocities and positions."""
    _push(_problem(world), to_velocity, to_position, len(world.rods) == 0)
    if len(world.rods):
        apply_pushes(world, to_velocity, to_position)


@kernel
def _push(problem: Problem, to_velocity: float, to_position: float, applied: bool) -> None:
    settings, nodes = problem.settings[0], problem.nodes
    clear_pushes(problem)
    for i in range(settings.touching):
        row = problem.touching[i]
        strike(nodes, problem.contacts[row.contact], row, get(row.total))
    if applied:
        respond_alone(settings, nodes)
        _add_gains(settings, nodes, to_velocity, to_position)


@kernel
def apply_pushes(world: World, to_velocity: float, to_position: float) -> None:
    respond(world)
    _add_gains(world.settings[0], world.nodes, to_velocity, to_position)


@inline
def _add_gains(settings: Record, nodes: Array, to_velocity: float, to_position: float) -> None:
    for i in range(settings.bodies):
        body = nodes[i]
        add(body.v, to_velocity, get(body.gain))
        add(body.spin, to_velocity, get(body.spin_gain))
        add(body.x, to_position, get(body.gain))
        add(body.angle, to_position, get(body.spin_gain))
