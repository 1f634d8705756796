"""A table that is seen from above: the friction of its cloth, and the height of its cushions.

Dry friction wears down a *motion* at the steady rate `wear`, while other forces change it at the
rate `pull`. That motion is a ball's slip while it has one, and then its velocity. Engines hold the
friction steady over a step, and end the step where a motion ends, so with no other force they are
exact.

A ball's `lightness` is m r² / I if it rolls, and zero for a puck. Turning is given by the speed
that it makes at the ball's radius. Forces are per mass.
"""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from math import inf

from scmdyn._errors import InputError
from scmdyn.parameters.declared import Declared, Value
from scmdyn.parameters.domains import NOT_NEGATIVE, POSITIVE, Domain
from scmdyn.physics.algebra import (
    ZERO,
    Number,
    Vec,
    choose,
    dot,
    exp,
    law,
    maximum,
    minimum,
    norm,
    plus,
    ratio,
    sqrt,
    times,
    unit,
    vector,
    where,
)
from scmdyn.physics.part import Part

# A motion that has less than this share of a radius to go is over.
SPENT = 1e-6
# A step ends before a sideways force has turned a motion by the first, in radians, or has moved the
# ball by the second, in radii.
_VEER, _ASIDE = 0.05, 5e-4
# With a rod or a lasting contact, it ends before friction could move the ball by this many radii.
_CROWDED_SLIP = 1e-3
# There a motion is none if it is below this share of what friction can take in a step.
STUCK = 1e-6
# Below this share of a ball's speed, its spin meets a torque that falls in proportion. The share
# fits a carom table, where anything from 0.3 to 1 does about as well.
_CREEP = 0.5
# A step takes at most this share from a spin of √(gravity × radius).
_SPIN_STEP = 0.02

# A ball would jump off a lower cushion, and could wedge under a much higher one.
_HEIGHT = Domain("between 1 and 1.5, in the ball's radii", "Uniform(1.1, 1.4)", 1.0, 1.5)


@dataclass(frozen=True)
class Table(Part):
    """The table under a ball or a box, seen from above. It goes beside the body, on the same node.

    While the ball slips, friction of `sliding` × `gravity` opposes the slip and spins the ball up.
    Once it rolls, it slows by `rolling` × `gravity`, until it stops. A ball that rolls needs an
    `inertia`. With `rolling=None` it is a puck, which slides until it stops. A box slides and
    turns until it stops.

    Two more laws are for a ball that rolls. A torque of `spinning` × its weight × its radius
    opposes its spin about the vertical, or less if that spin is slow beside its motion. Walls and
    segments touch it `cushion_height` radii above the table, and not at its centre. That is about
    1.27 on a billiard table.

    `gravity` presses the ball on the table, and is in the units of the data. The graph's own
    `gravity` lies along the table, as on a slope.

    >>> cloth = Table(sliding=0.2, rolling=Shared("cloth", dist.LogNormal(-4.5, 0.5)))
    >>> graph.add_node("cue", part=(Ball(0.028, 0.17, inertia=0.4), cloth))
    """

    sliding: Value
    rolling: Value | None = None
    _: KW_ONLY
    spinning: Value | None = None
    cushion_height: Value | None = None
    gravity: Value = 9.81

    def __post_init__(self) -> None:
        for name in ("spinning", "cushion_height") if self.rolling is None else ():
            if getattr(self, name) is not None:
                raise InputError(
                    f"A Table's {name} is for a ball that rolls. Give rolling= too, or drop it."
                )

    def _declared(self) -> Iterator[Declared]:
        yield Declared("table_sliding", self.sliding, NOT_NEGATIVE, role="sliding")
        if self.rolling is not None:
            yield Declared("table_rolling", self.rolling, NOT_NEGATIVE, role="rolling")
        if self.spinning is not None:
            yield Declared("table_spinning", self.spinning, NOT_NEGATIVE, role="spinning")
        if self.cushion_height is not None:
            yield Declared("table_cushion_height", self.cushion_height, _HEIGHT, role="height")
        yield Declared("table_gravity", self.gravity, POSITIVE, role="pressing")


@law
def wear_rates(
    sliding: Number, rolling: Number, spinning: Number, gravity: Number, lightness: Number
) -> tuple[Number, Number, Number]:
    """Those of a slip, of a velocity with no slip, and of a spin, from the table's parameters."""
    slowing = where(lightness > 0, minimum(rolling, sliding), sliding)
    return sliding * gravity * (1 + lightness), slowing * gravity, spinning * gravity * lightness


@law
def lasts(motion: Vec, wear: Number, radius: Number) -> Number:
    return dot(motion, motion) > SPENT * wear * radius


@law
def is_spent(motion: Vec, wear: Number, radius: Number) -> Number:
    """A motion that is NaN is not spent, and nor does it last."""
    return dot(motion, motion) <= SPENT * wear * radius


@law
def after_slip(velocity: Vec, slip: Vec, lightness: Number) -> Vec:
    """The velocity at which the ball would roll. Friction against the slip leaves it alone."""
    return plus(velocity, -1 / (1 + lightness), slip)


@law
def before_slip(rolled: Vec, slip: Vec, lightness: Number) -> tuple[Vec, Vec]:
    """The inverse: the velocity and the roll."""
    velocity = plus(rolled, 1 / (1 + lightness), slip)
    return velocity, plus(velocity, -1.0, slip)


@law
def worn_motion(
    velocity: Vec,
    slip: Vec,
    force: Vec,
    load: Number,
    slip_wear: Number,
    roll_wear: Number,
    lightness: Number,
    radius: Number,
) -> tuple[Number, Vec, Vec, Number]:
    """Whether the ball slips, and the motion that friction acts on, with its pull and its wear.

    The `load` is the size of the force without the model's drift, which breaks nothing loose.
    """
    slips = (lightness > 0) & (lasts(slip, slip_wear, radius) | (load > slip_wear))
    rolled = after_slip(velocity, slip, lightness)
    share = where(lightness > 0, lightness / (1 + lightness), 1.0)
    held = is_spent(rolled, roll_wear, radius) & (share * load <= roll_wear)
    motion = choose(slips, slip, choose(held, ZERO, rolled))
    pull = times(where(slips, 1.0, where(held, 0.0, share)), force)
    return slips, motion, pull, where(slips, slip_wear, roll_wear)


@law
def mean_rate(motion: Vec, pull: Vec, wear: Number, radius: Number, step: Number) -> Vec:
    """A motion's rate of change, with friction against its first and last directions alike.

    One that is spent follows the pull.
    """
    heading = unit(choose(lasts(motion, wear, radius), motion, pull))
    rate = plus(pull, -wear / 2, heading)
    ahead = plus(motion, step, rate)
    stopping = times(ratio(-1.0, step), motion)
    return choose(norm(ahead) <= wear / 2 * step, stopping, plus(rate, -wear / 2, unit(ahead)))


@law
def longest_steps(motion: Vec, pull: Vec, wear: Number, radius: Number) -> tuple[Number, Number]:
    """For how long a motion lasts by the rule of `mean_rate`, and keeps its direction."""
    worn = lasts(motion, wear, radius) & (wear > 0)
    heading, half = unit(motion), wear / 2
    along = dot(pull, heading)
    across = norm(plus(pull, -along, heading))
    slowing = half - along + sqrt(where(across < half, half * half - across * across, 1.0))
    ends = worn & (across < half) & (slowing > 0)
    veers = worn & (across > 0)
    sideways = where(veers, across, 1.0)
    steady = minimum(_VEER * norm(motion) / sideways, sqrt(2 * _ASIDE * radius / sideways))
    return where(ends, ratio(norm(motion), slowing), inf), where(veers, steady, inf)


@law
def crowded_step(friction: Number, radius: Number) -> Number:
    """The longest step of a moving ball whose load is not known beforehand."""
    return sqrt(2 * _CROWDED_SLIP * radius / friction)


@law
def accelerations(slips: Number, rate: Vec, force: Vec, lightness: Number) -> tuple[Vec, Vec]:
    """Those of the velocity and of the roll, when the worn motion changes at that `rate`."""
    friction = times(1 / (1 + lightness), plus(rate, -1.0, force))
    linear = choose(slips, plus(force, 1.0, friction), rate)
    return linear, choose(slips, times(-lightness, friction), rate)


@law
def spin_rate(spin: Number, pull: Number, speed: Number, wear: Number, step: Number) -> Number:
    """The mean rate of change of the spin about the vertical, over a step.

    On the spot, spin falls steadily and stops. Under a ball that moves, the cloth passes through
    the patch of contact and gives before it slips, so a slow spin decays exponentially, as in
    Kalker's (1967) linear creep. No spin is then lost without trace, which would leave inference
    with no slope at zero spin.
    """
    free, slow = spin + pull * step, _CREEP * speed
    size = abs(free)
    creeping = maximum(wear * step - maximum(size - slow, 0.0), 0.0)
    crept = where(slow > 0, exp(-ratio(creeping, slow)), 0.0)
    kept = where(size > slow, ratio(maximum(size - wear * step, slow * crept), size), crept)
    return where(wear > 0, ratio(free * kept - spin, step), pull)


@law
def spin_step(spin: Number, wear: Number, gravity: Number, radius: Number) -> Number:
    """The longest step over which an impact may take `spin_rate` for the true one."""
    worn = (spin * spin > SPENT * wear * radius) & (wear > 0)
    return where(worn, _SPIN_STEP * ratio(sqrt(gravity * radius), wear), inf)


@law
def cushion_normal(normal: Vec, height: Number) -> Vec:
    """From the cushion's nose to the ball's centre, given the `normal` along the table.

    The ball is pressed down, and the table bears that (Han 2005; Mathavan, Jackson and Parkin
    2010). The cloth's friction in that instant is left out, as Han does.
    """
    rise = height - 1
    return plus(times(sqrt(1 - rise * rise), normal), -1.0, vector(0.0, 0.0, rise))
