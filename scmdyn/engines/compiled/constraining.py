"""Lasting contacts, joints, and the ground under boxes, in a scene with outlines or joints.

A step is that of RATTLE (Andersen 1983). A first impulse, along the normals at its start, makes the
constraints hold at its end. A second, along the normals there, makes their rates hold too. So a
normal may turn without the loss of energy that steady forces would bring.
"""

from math import sqrt

from scmdyn.engines.compiled.curves import bending
from scmdyn.engines.compiled.impulses import converge, deliver, shift_velocities
from scmdyn.engines.compiled.jit import inline, optional
from scmdyn.engines.compiled.records import World
from scmdyn.engines.compiled.resting import pin
from scmdyn.engines.compiled.rows import (
    assemble,
    enlist,
    enlist_holding,
    gap_and_rate,
    in_frame,
    relative,
)
from scmdyn.engines.compiled.splitting import BOND, GROUND_UNDER, POINT
from scmdyn.engines.compiled.vectors import Record, add, get, less, put
from scmdyn.engines.interface import TOUCH
from scmdyn.physics.algebra import ZERO, Vec, cross, dot, norm, plus, times

_TURN = 0.1  # radians that a normal or a joint may turn through in a step
_SINK = 0.05  # of the reach: how far the forces alone could move a body in a step
_SLIP = 5e-3  # of the reach: the same for friction, in a step in which a slip could end
_STUCK = 1e-3  # of the speed that friction takes in such a step: a slip that is none
_CLOSED = 0.05 * TOUCH  # of the reach: an error in a gap that is left
# Sweeps stop once impulses change by this share. They go on from the last step's, so a body at rest
# comes to be held exactly.
_CONVERGED = 1e-5
# A step that is this share of the usual one needs no first impulse. Over so short a time, the
# rounding of a gap would be a speed.
_BRIEF = 1e-3
_ROUNDS = 2  # of Newton's method after the first impulse, since nothing else keeps a joint's shape


@optional
@inline
def enlist_lasting(world: World) -> None:
    """Make the resting contacts, the joints and the grounds the problem to solve."""
    world.settings[0].touching = 0
    enlist_holding(world, True)
    for index in range(len(world.contacts)):
        if world.contacts[index].resting:
            enlist(world, index)


@optional
@inline
def lasting_rate(world: World, frame: float) -> float:
    """How many steps that problem needs in a unit of time. It also tells what a `brief` one is."""
    settings, rate = world.settings[0], 0.0
    for i in range(settings.touching):
        row, contact = world.touching[i], world.contacts[world.touching[i].contact]
        a, b = world.nodes[contact.a], world.nodes[contact.b]
        pressing, speed = norm(get(a.a0)) + norm(get(b.a0)), norm(less(a.v, b.v))
        if contact.kind == GROUND_UNDER:
            slip = norm(get(a.v)) + contact.reach * abs(a.spin.z)
            rate = max(rate, _slip_rate(slip, contact.friction, norm(get(a.a0)), a.radius))
            continue
        if contact.kind >= BOND:
            turning = max(norm(get(a.spin)), speed / max(norm(less(a.x, b.x)), contact.reach))
        else:
            curvature = bending(b, a.skin, contact.reach) if b.curved else 1 / contact.reach
            turning = max(a.boxed * abs(a.spin.z), b.boxed * abs(b.spin.z))
            turning = max(turning, 0.0 if b.wall else speed * curvature)
            if not settings.assembled or norm(get(row.velocity)) > _STUCK * sqrt(
                _SLIP * pressing * contact.reach
            ):
                wear = min(row.friction if settings.assembled else 1.0, 1.0) * pressing
                rate = max(rate, sqrt(wear / (2 * _SLIP * contact.reach)))
        rate = max(rate, turning / _TURN, sqrt(pressing / (2 * _SINK * contact.reach)))
    settings.brief = _BRIEF / max(rate, 1 / frame)
    return rate


@inline
def _slip_rate(slip: float, wear: float, pull: float, radius: float) -> float:
    """Steps are short near the end of a slip, and while other forces could turn it."""
    short = sqrt(wear / (2 * _SLIP * radius))
    if slip * short < _STUCK * wear and pull < wear:
        return 0.0
    return min(short, (2 * wear + pull / _TURN) / slip) if slip > 0 else short


@inline
def _carried(turn: Vec, arm: Vec) -> Vec:
    """How far a small rotation moves the end of an arm, by the series of Rodrigues' formula."""
    squared, sideways = dot(turn, turn), cross(turn, arm)
    sine, versine = 1 - squared / 6 + squared**2 / 120, 1 / 2 - squared / 24 + squared**2 / 720
    return plus(times(sine, sideways), versine, cross(turn, sideways))


@inline
def _departure(world: World, row: Record) -> Vec:
    """How far a row's two ends have moved past each other in the step, in its frame."""
    contact = world.contacts[row.contact]
    a, b = world.nodes[contact.a], world.nodes[contact.b]
    moved_a, turn_a = less(a.x, a.x0), less(a.angle, a.angle0)
    moved_b, turn_b = less(b.x, b.x0), less(b.angle, b.angle0)
    if contact.kind == BOND:
        moved_a = plus(moved_a, 1.0, _carried(turn_a, get(row.arm_a)))
        moved_b = plus(moved_b, 1.0, _carried(turn_b, get(row.arm_b)))
        turn_a = turn_b = ZERO
    along, across, aside = in_frame(row, relative(row, moved_a, turn_a, moved_b, turn_b))
    if contact.kind <= POINT:  # an overlap that was there before gives no speed
        along = gap_and_rate(world, row.contact)[0] - min(row.gap, 0.0)
    elif contact.kind == BOND and row.hinged:
        along = norm(less(a.x, b.x)) - norm(less(a.x0, b.x0))
    return along, across, aside


@inline
def _impel(world: World, span: float, again: bool) -> None:
    """Find the impulses over a `span`, from the forces that were last found or `again` from their
    present values. `total` is what is left to deliver.
    """
    settings, rows = world.settings[0], world.touching
    settings.span = span
    for i in range(settings.touching):
        put(rows[i].total, times(-1.0, get(rows[i].impulse)) if again else ZERO)
        if again:
            continue
        impulse = times(span, get(world.contacts[rows[i].contact].force))
        impulse = impulse if rows[i].width > 1 else (impulse[0], 0.0, 0.0)
        put(rows[i].impulse, impulse)
        shift_velocities(world, i, impulse)
    converge(world, _CONVERGED)
    for i in range(settings.touching):
        add(rows[i].total, 1.0, get(rows[i].impulse))
        if span > settings.brief:
            put(world.contacts[rows[i].contact].force, times(1 / span, get(rows[i].impulse)))


@optional
@inline
def rattle(world: World, h: float) -> None:
    """After `assemble` at the start of a free step of length `h`, add the constraints' impulses.

    It leaves the problem `assembled` for the next step, if all its contacts last.
    """
    settings, rows, count = world.settings[0], world.touching, world.settings[0].touching
    brief = h < settings.brief
    for turn in range(0 if brief else 1 + _ROUNDS * settings.sticky):
        for i in range(count):
            put(rows[i].velocity, times(1 / h, _departure(world, rows[i])))
        _impel(world, h / 2, turn > 0)
        deliver(world, 1.0, h)
    assemble(world)
    settings.assembled, closed = True, True
    for i in range(count):
        row, contact = rows[i], world.contacts[rows[i].contact]
        row.pressed = 0.0 if brief else row.impulse.x * h
        if contact.lapses:
            settings.assembled = False
        if contact.kind <= POINT and row.pressed == 0 and row.gap > TOUCH * contact.reach:
            settings.assembled = False
            row.velocity.x += 2 * (row.gap - TOUCH * contact.reach) / h  # it has left
        elif row.gap < -_CLOSED * contact.reach or (
            row.pressed and row.gap > _CLOSED * contact.reach
        ):
            closed = False
    _impel(world, h if brief else h / 2, False)
    deliver(world, 1.0, 0.0)
    if not closed:
        _close_gaps(world)
    if settings.holding:
        pin(world.nodes)


@inline
def _close_gaps(world: World) -> None:
    """The same solver mends what the first impulse left, with no change of velocity.

    A contact can give back at most the push that it made.
    """
    settings, rows = world.settings[0], world.touching
    settings.span = 0.0
    for i in range(settings.touching):
        row = rows[i]
        put(row.slip, get(row.velocity))
        put(row.velocity, (row.gap, 0.0, 0.0))
        put(row.impulse, ZERO)
        row.least, row.grip, row.friction = -row.pressed, row.friction, 0.0
    converge(world, _CONVERGED)
    for i in range(settings.touching):
        row = rows[i]
        row.least, row.friction, row.gap = 0.0, row.grip, row.velocity.x
        put(row.velocity, get(row.slip))
        put(row.total, get(row.impulse))
    deliver(world, 0.0, 1.0)
