"""The ground under balls that are seen from above, as a steady force over one step.

A step ends where a slip or a roll does, so with no other force the motion is exact.
`docs/explanation/physics.md` gives the laws. `holding` serves the balls whose load is not known
beforehand.
"""

from math import inf, sqrt

from scmdyn._arrays import Array
from scmdyn.engines.compiled.jit import inline, kernel
from scmdyn.engines.compiled.vectors import Record, get, less, put
from scmdyn.engines.interface import ASIDE, CROWDED_SLIP, SPENT, VEER
from scmdyn.physics.algebra import ZERO, Vec, dot, norm, plus, times


@kernel
def resist(nodes: Array, grounds: Array, h: float) -> float:
    """After `couple`, add the ground's force on the other balls for a step of at most `h`.

    Returns that step, which suits the coupled balls too.
    """
    for ground in grounds:
        body = nodes[ground.body]
        if body.coupled:
            if not ground.rests:
                h = min(h, sqrt(2 * CROWDED_SLIP * body.radius / ground.sliding))
            ground.wear = ground.sliding * (1 + ground.lightness)
            put(ground.motion, slip_of(body) if ground.slips else ZERO)
            put(ground.pull, get(body.a0))
        elif body.sunk:
            continue
        else:
            _choose(ground, body)
        h = min(h, _lasting(ground, body.radius))
    for ground in grounds:
        body = nodes[ground.body]
        if not (body.sunk or body.coupled):
            linear = roll = _mean_rate(ground, body.radius, h)
            if ground.slips:
                friction = times(1 / (1 + ground.lightness), plus(linear, -1.0, get(ground.force)))
                linear = plus(get(ground.force), 1.0, friction)
                roll = times(-ground.lightness, friction)
            # The force rides on the drift, which every integrator adds.
            put(body.drift, plus(linear, -1.0, less(body.a0, body.drift)))
            put(body.a0, linear)
            if body.rolls:
                set_roll(body.spin_drift, roll, body.radius)
    return h


@inline
def set_roll(angular: Record, along: Vec, radius: float) -> None:
    """Set the part of a turning that would carry a ball `along` the ground."""
    angular.x, angular.y = -along[1] / radius, along[0] / radius


@inline
def slip_of(body: Record) -> Vec:
    """The velocity of the lowest point of a ball that rolls."""
    return plus(get(body.v), -body.radius, (body.spin.y, -body.spin.x, 0.0))


@inline
def _choose(ground: Record, body: Record) -> None:
    """Tell whether the ball slips, rolls or rests, and end a motion that is all but spent."""
    free, velocity, lightness = less(body.a0, body.drift), get(body.v), ground.lightness
    force, share = plus(free, 1.0, get(ground.drift)), 1.0
    put(ground.force, force)
    ground.slips = False
    if body.rolls:
        slip = slip_of(body)
        ground.wear = ground.sliding * (1 + lightness)
        if dot(slip, slip) > SPENT * ground.wear * body.radius or norm(free) > ground.wear:
            ground.slips = True
            put(ground.motion, slip)
            put(ground.pull, force)
            return
        velocity, share = plus(velocity, -1 / (1 + lightness), slip), lightness / (1 + lightness)
    ground.wear = ground.rolling
    spent = dot(velocity, velocity) <= SPENT * ground.wear * body.radius
    if spent and share * norm(free) <= ground.wear:
        velocity, share = ZERO, 0.0
    put(ground.motion, velocity)
    put(ground.pull, times(share, force))
    put(body.v, velocity)
    put(body.v0, velocity)
    if body.rolls:
        set_roll(body.spin, velocity, body.radius)
        set_roll(body.spin0, velocity, body.radius)


@inline
def _heading(ground: Record, radius: float) -> tuple[Vec, float]:
    """The motion's direction and size. One that is spent has no size, and follows the pull."""
    size, pull = norm(get(ground.motion)), norm(get(ground.pull))
    if size**2 > SPENT * ground.wear * radius:
        return times(1 / size, get(ground.motion)), size
    return times(1 / pull, get(ground.pull)) if pull > 0 else ZERO, 0.0


@inline
def _lasting(ground: Record, radius: float) -> float:
    """How long the motion lasts by the rule of `_mean_rate`, or keeps its direction."""
    heading, size = _heading(ground, radius)
    if size == 0 or ground.wear == 0:
        return inf
    along, half = dot(get(ground.pull), heading), ground.wear / 2
    across, longest = norm(plus(get(ground.pull), -along, heading)), inf
    if across > 0:
        longest = min(VEER * size / across, sqrt(2 * ASIDE * radius / across))
    slowing = half - along + sqrt(half**2 - across**2) if across < half else 0.0
    return min(longest, size / slowing) if slowing > 0 else longest


@inline
def _mean_rate(ground: Record, radius: float, h: float) -> Vec:
    """The motion's rate of change, with friction against its first and last directions alike."""
    heading, half = _heading(ground, radius)[0], ground.wear / 2
    rate = plus(get(ground.pull), -half, heading)
    ahead = plus(get(ground.motion), h, rate)
    if norm(ahead) <= half * h:
        return times(-1 / h, get(ground.motion))
    return plus(rate, -half / norm(ahead), ahead)
