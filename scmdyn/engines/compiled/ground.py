"""The ground under balls that are seen from above, as a steady force over one step.

`scmdyn.physics.table` has the laws. `holding` serves the balls whose load is not known beforehand.
"""

from scmdyn._arrays import Array
from scmdyn.engines.compiled.jit import inline, kernel, optional
from scmdyn.engines.compiled.vectors import Record, get, less, put
from scmdyn.physics.algebra import ZERO, Vec, norm, plus
from scmdyn.physics.table import (
    accelerations,
    crowded_step,
    longest_steps,
    mean_rate,
    spin_rate,
    spin_step,
    worn_motion,
)


@optional
@kernel
def resist(nodes: Array, grounds: Array, h: float) -> float:
    """After `couple`, add the ground's force on the other balls for a step of at most `h`.

    Returns that step, which suits the coupled balls too.
    """
    for ground in grounds:
        body = nodes[ground.body]
        if body.coupled:
            if not ground.rests:
                h = min(h, crowded_step(ground.sliding, body.radius))
            ground.wear = ground.slip_wear
            put(ground.motion, slip_of(body) if ground.slips else ZERO)
            put(ground.pull, get(body.a0))
        elif body.sunk:
            continue
        else:
            _choose(ground, body)
        ends, veers = longest_steps(get(ground.motion), get(ground.pull), ground.wear, body.radius)
        spin = body.radius * body.spin.z
        h = min(h, ends, veers, spin_step(spin, ground.spin_wear, ground.gravity, body.radius))
    for ground in grounds:
        body = nodes[ground.body]
        if not (body.sunk or body.coupled):
            rate = mean_rate(get(ground.motion), get(ground.pull), ground.wear, body.radius, h)
            force = get(ground.force)
            linear, roll = accelerations(ground.slips != 0, rate, force, ground.lightness)
            # The force rides on the drift, which every integrator adds.
            put(body.drift, plus(linear, -1.0, less(body.a0, body.drift)))
            put(body.a0, linear)
            if body.rolls:
                set_roll(body.spin_drift, roll, body.radius)
        if ground.spin_wear > 0 and not body.sunk:
            spin, pull = body.radius * body.spin.z, body.radius * ground.spin_drift
            braking = spin_rate(spin, pull, norm(get(body.v)), ground.spin_wear, h)
            body.spin_drift.z = braking / body.radius
    return h


@inline
def set_roll(angular: Record, along: Vec, radius: float) -> None:
    """Set the part of a turning that would carry a ball `along` the ground."""
    angular.x, angular.y = -along[1] / radius, along[0] / radius


@inline
def slip_of(body: Record) -> Vec:
    """The velocity of the lowest point of a ball that rolls, and zero for a puck."""
    return plus(get(body.v), -body.radius, (body.spin.y, -body.spin.x, 0.0)) if body.rolls else ZERO


@inline
def _choose(ground: Record, body: Record) -> None:
    """Tell whether the ball slips, rolls or rests, and end a motion that is all but spent."""
    free = less(body.a0, body.drift)
    force = plus(free, 1.0, get(ground.drift))
    ground.slips, motion, pull, ground.wear = worn_motion(
        get(body.v),
        slip_of(body),
        force,
        norm(free),
        ground.slip_wear,
        ground.roll_wear,
        ground.lightness,
        body.radius,
    )
    put(ground.force, force)
    put(ground.motion, motion)
    put(ground.pull, pull)
    if not ground.slips:
        put(body.v, motion)
        put(body.v0, motion)
        if body.rolls:
            set_roll(body.spin, motion, body.radius)
            set_roll(body.spin0, motion, body.radius)
