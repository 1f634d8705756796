"""Coulomb's friction of a table on a box that presses on it evenly.

The forces and torques that it can give lie within the limit surface of Goyal, Ruina and
Papadopoulos (1991). The solver takes that as an ellipsoid (Howe and Cutkosky 1996). Here it is the
ellipsoid that touches the true surface at the box's present motion, and so gives the true friction.
"""

from math import asinh, cos, sin, sqrt

import numpy as np

from scmdyn.engines.compiled.jit import inline, kernel, optional
from scmdyn.engines.compiled.plane import flat, inner, left, scaled
from scmdyn.engines.compiled.records import World
from scmdyn.engines.compiled.vectors import Record, get, put
from scmdyn.physics.algebra import ZERO
from scmdyn.physics.table import SPENT

_PLACES, _WEIGHTS = np.polynomial.legendre.leggauss(4)  # along each side
_BLUNT = 0.02  # of the box's speed: the least slip of a point, even at the centre of turning


@inline
def mean_distance(box: Record) -> float:
    """That of its area from its centre: the arm of the friction when it turns in place."""
    x, y = box.half.real, box.half.imag
    return box.corner / 3 + (x * x / y * asinh(y / x) + y * y / x * asinh(x / y)) / 6


@inline
def _slides(box: Record) -> bool:
    squared = inner(flat(box.v), flat(box.v)) + (box.corner * box.spin.z) ** 2
    return squared > SPENT * box.grip * box.radius


@optional
@kernel
def shape_friction(row: Record, box: Record, arm: float) -> None:
    """Skew a row's frame, so that the ellipsoid is a sphere in it. At rest it is one already."""
    if not _slides(box):
        return
    velocity, spin = flat(box.v), box.spin.z
    turn = complex(cos(box.angle.z), sin(box.angle.z))
    least = _BLUNT**2 * (inner(velocity, velocity) + (arm * spin) ** 2)
    # Each point drags as a damper would whose strength is its share of the weight over its slip.
    strength, power, centre, second_moment = 0.0, 0.0, 0j, 0.0
    for i in range(len(_PLACES)):
        for j in range(len(_PLACES)):
            point = turn * complex(_PLACES[i] * box.half.real, _PLACES[j] * box.half.imag)
            slip = velocity + scaled(spin, left(point))
            own = _WEIGHTS[i] * _WEIGHTS[j] / 4 / sqrt(inner(slip, slip) + least)
            strength += own
            power += own * inner(slip, slip)
            centre += scaled(own, point)
            second_moment += own * inner(point, point)
    centre, size = scaled(1 / strength, centre), sqrt(power * strength)
    gyration = sqrt(second_moment / strength - inner(centre, centre))
    put(row.normal, (size, 0.0, -size * centre.imag / arm))
    put(row.across, (0.0, size, size * centre.real / arm))
    put(row.along, (0.0, 0.0, size * gyration / arm))


@optional
@inline
def gate_drifts(world: World) -> None:
    """A box on a table has its drift only while it slides, as a ball has."""
    for i in range(world.settings[0].bodies):
        box = world.nodes[i]
        if box.grip > 0 and not box.sunk:
            slides = _slides(box)
            put(box.drift, get(box.given_drift) if slides else ZERO)
            box.spin_drift.z = box.given_spin_drift if slides else 0.0
