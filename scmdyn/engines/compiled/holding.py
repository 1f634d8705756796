"""The ground's friction on balls whose load is not known before the step.

Such a ball is *coupled*: it has a rod or a lasting contact, or it rests under forces that change.
Its friction and the contacts' forces are found together, so that Coulomb's law holds at the end of
the step (Moreau's time stepping), by projected Gauss–Seidel sweeps from the last step's friction.
"""

from scmdyn._arrays import Array
from scmdyn.engines.compiled.forces import begin_step, has_varying_forces, integrate, rewind
from scmdyn.engines.compiled.ground import set_roll, slip_of
from scmdyn.engines.compiled.impulses import apply_pushes, deliver, revise, solve
from scmdyn.engines.compiled.jit import inline, kernel, optional
from scmdyn.engines.compiled.linkage import clear_pushes, restore_rods
from scmdyn.engines.compiled.movers import carry
from scmdyn.engines.compiled.records import World
from scmdyn.engines.compiled.rows import assemble
from scmdyn.engines.compiled.vectors import Record, add, get, put
from scmdyn.physics.algebra import ZERO, Vec, norm, plus, times
from scmdyn.physics.table import STUCK, after_slip, before_slip, is_spent, lasts

# While balls move, steps are short and each goes on with the last one's sweeps. Whether they hold
# must be settled at once, and a ball that holds n times its own mass needs about 20 n sweeps.
_SWEEPS, _SWEEPS_AT_REST = 100, 20_000
_CONVERGED = 1e-8  # of the strongest friction


@optional
@inline
def couple(world: World, grounds: Array) -> bool:
    """Mark the coupled balls, and take the last step's friction off them. True if there are any."""
    settings, nodes = world.settings[0], world.nodes
    changing, found = has_varying_forces(world), False
    for ground in grounds:
        body = nodes[ground.body]
        body.coupled, body.held = body.linked, False
    for i in range(settings.touching):
        contact = world.contacts[world.touching[i].contact]
        nodes[contact.a].coupled = nodes[contact.b].coupled = True
    if changing or settings.touching:
        for ground in grounds:
            found |= _release(ground, nodes[ground.body], changing)
    settings.holding = False
    if found:
        begin_step(world)
    return found


@inline
def _release(ground: Record, body: Record, changing: bool) -> bool:
    slip, roll = _motions(ground, body)
    ground.slips = lasts(slip, ground.slip_wear, body.radius)
    ground.rests = ground.slips == 0 and is_spent(roll, ground.roll_wear, body.radius)
    coupled = body.sunk == 0 and (body.coupled != 0 or (changing and ground.rests != 0))
    body.coupled = coupled
    put(body.rub, ZERO)
    if coupled:
        put(body.drift, ZERO if ground.rests else get(ground.drift))
        set_roll(body.spin_drift, ZERO, body.radius)
    else:
        put(ground.to_slip, ZERO)
        put(ground.to_roll, ZERO)
    return coupled


@inline
def _motions(ground: Record, body: Record) -> tuple[Vec, Vec]:
    """The slip, and the velocity at which the ball would roll. Friction wears each down apart."""
    slip = slip_of(body)
    return slip, after_slip(get(body.v), slip, ground.lightness)


@optional
@kernel
def share_loads(world: World, grounds: Array, h: float) -> None:
    """Add the ground's force on the coupled balls for the step `h`, and mark those it holds."""
    settings, nodes = world.settings[0], world.nodes
    integrate(world, h)
    carry(world, h)
    if len(world.rods):
        restore_rods(world)
    _find_friction(world, grounds, h)
    for ground in grounds:
        body = nodes[ground.body]
        if body.coupled:
            _steady(ground, body, STUCK * settings.grip * h)
            settings.holding |= body.held
    rewind(world)
    carry(world, 0.0)
    begin_step(world)


@inline
def _find_friction(world: World, grounds: Array, h: float) -> None:
    """From the end of a step without it, reach the velocities that friction and contacts leave."""
    settings, nodes, sweeps = world.settings[0], world.nodes, _SWEEPS_AT_REST
    clear_pushes(world)
    for ground in grounds:
        if nodes[ground.body].coupled:
            _push(ground, nodes[ground.body], get(ground.to_slip), get(ground.to_roll), h)
            sweeps = sweeps if ground.rests else _SWEEPS
    apply_pushes(world, 1.0, 0.0)
    if settings.touching:
        settings.span = h
        assemble(world)
        solve(world)
        deliver(world, 1.0, 0.0)
    for _ in range(sweeps):
        clear_pushes(world)
        change = 0.0
        for ground in grounds:
            if nodes[ground.body].coupled:
                change += _rub(ground, nodes[ground.body], h)
        apply_pushes(world, 1.0, 0.0)
        if settings.touching:
            change += revise(world) / h
        going = change > _CONVERGED * settings.grip > 0
        if not (going or _break_loose(nodes, grounds, STUCK * settings.grip * h)):
            break


@inline
def _oppose(rate: Record, motion: Vec, most: float, h: float) -> Vec:
    """Let a `rate` of at most the size `most` cancel a motion within `h`. Gives its change."""
    before = get(rate)
    wanted = plus(before, -1 / h, motion)
    size = norm(wanted)
    put(rate, times(most / size, wanted) if size > most else wanted)
    return plus(get(rate), -1.0, before)


@inline
def _rub(ground: Record, body: Record, h: float) -> float:
    """One ball's turn in a sweep. Returns by how much its friction changed."""
    slip, roll = _motions(ground, body)
    to_slip = _oppose(ground.to_slip, slip, ground.slip_wear, h)
    to_roll = _oppose(ground.to_roll, roll, 0.0 if ground.slips else ground.roll_wear, h)
    _push(ground, body, to_slip, to_roll, h)
    return norm(to_slip) + norm(to_roll)


@inline
def _push(ground: Record, body: Record, to_slip: Vec, to_roll: Vec, h: float) -> None:
    """Set a ball's `push` and `twist` to the impulse of that friction over the step."""
    linear, turning = before_slip(to_roll, to_slip, ground.lightness)
    put(body.push, times(body.mass * h, linear))
    if body.rolls:
        inertia = body.mass * body.radius**2 / ground.lightness
        set_roll(body.twist, times(inertia * h, turning), body.radius)


@inline
def _break_loose(nodes: Array, grounds: Array, stuck: float) -> bool:
    """Mark the balls that begin to slip, and so meet no resistance to rolling. True if any do."""
    found = False
    for ground in grounds:
        body = nodes[ground.body]
        if body.coupled and not ground.slips and norm(_motions(ground, body)[0]) > stuck:
            ground.slips, found = True, True
    return found


@inline
def _steady(ground: Record, body: Record, stuck: float) -> None:
    """Apply the friction that was found all through the step."""
    stopped = ground.slips == 0 and norm(_motions(ground, body)[1]) <= stuck
    body.held = stopped and ground.rests != 0
    linear, turning = before_slip(get(ground.to_roll), get(ground.to_slip), ground.lightness)
    if body.linked:  # rods with mass share a force out, which they would not do with a drift
        put(body.rub, times(body.mass, linear))
    else:
        add(body.drift, 1.0, linear)
    if body.rolls:
        set_roll(body.spin_drift, turning, body.radius)
