"""What every engine takes and gives. `docs/explanation/physics.md` states their laws."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from scmdyn._arrays import Array

IMPACT = np.dtype([("draw", "i8"), ("time", "f8"), ("contact", "i8"), ("impulse", "f8")])

# Two things touch when their gap is below this share of the sum of their radii.
TOUCH = 1e-6
# Two that stick count as joined already if a call begins with their gap below this share. So the
# state alone tells, even after a small nudge.
JOINED = 1e-3
# With timing="step", overlapping things are pushed apart over this many frames.
PUSH_OUT_FRAMES = 8
# A ball is crushed, and its draw given up, if no impulses can keep a gap from closing at this share
# of a moving fixture's speed.
CRUSHED = 0.05
# Along an axis where all bodies are more radii than this from the origin, engines move the origin.
FAR = 1e3
# Under a `Force`, a step's estimated error may be this share of the acceleration. An oscillator
# then turns through 0.1 radians in a step.
SMOOTH = 3e-4
# Where such a force flips back and forth, a step may misplace a body by this many radii.
CHATTER = 1e-7

# Where the arguments of a compiled `Force` lie in its flat input. Vectors are padded to three axes.
TIME_AT = 0
POSITION_AT, VELOCITY_AT = 1, 4
OTHER_POSITION_AT, OTHER_VELOCITY_AT = 7, 10
MASS_AT, OTHER_MASS_AT = 13, 14
PARAMETERS_AT = 15  # in the order of their names
# The input of a scene's equations has the time too, then the time since the call began, and then
# the state. `scmdyn.engines.equations.layout` has the rest.
ELAPSED_AT, STATE_AT = 1, 2


class Disturbance(NamedTuple):
    """How the motion departs from the equations during one call of an engine.

    `drift[draw, body, freedom]` is a steady extra acceleration. After an impact whose impulse
    has the size J, each of the two bodies gets the extra impulse J × `kick[draw, body, freedom]`,
    times its radius in an angular freedom. Resting contacts give no kicks. Where `seen` is
    given, a contact with `seen[draw, contact]` false uses `fresh` in place of `kick`. On the
    ground, drift neither moves a ball that is at rest nor changes its roll. Kicks fade once a
    body has had many or large ones in the call: see `kick_share`.
    """

    drift: Array
    kick: Array
    fresh: Array | None = None
    seen: Array | None = None


def kick_share(dose: Any) -> Any:
    """The share of a kick that is delivered: all up to a dose of 1, fading smoothly to none at 2.

    A kick that livens a rebound brings the next impact sooner, so steady kicks could add energy
    without bound in a finite time. A body's dose grows at each impact, this one included, by the
    size of its kick times the impulse over the largest impulse that it has had in the call.
    """
    excess = np.minimum(np.maximum(dose - 1.0, 0.0), 1.0)
    return 1.0 - excess * excess * (3.0 - 2.0 * excess)


class Motion(NamedTuple):
    """`states[draw, time, body, 2 × freedoms]`, and the number of `hits[draw, contact]`.

    `impacts` has an `IMPACT` row for each hit, with its normal impulse, if they were recorded.
    A draw that cannot be integrated is NaN from there on. A ball that is absorbed makes one
    last hit, with its momentum, and then stays where it fell in: see `scmdyn.graph.sinking`.
    """

    states: Array
    hits: Array
    impacts: Array


class Engine(Protocol):
    """The equations of one scene. A removed body is masked: it moves on, acting on nothing.

    In a scene that absorbs balls, a body whose state is NaN is gone, and stays NaN. Engines
    count time from the start of a call, and space from near the bodies, so neither origin matters.
    """

    def advance(
        self,
        values: Array,
        state: Array,
        time: Array,
        disturbance: Disturbance | None = None,
        *,
        record: bool = False,
    ) -> Motion:
        """Move `state[draw, body, :]`, which holds at `time[0]`, through the later times."""
        ...
