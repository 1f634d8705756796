"""Solves many small impulse problems in compiled loops, each to its own convergence.

A solution is a fixed point p = Π(p − ρ(Ap + u)), where Π makes each contact's impulse
`admissible`: by Coulomb's law with `coulomb`, and else by its relaxation. Gauss–Seidel sweeps find
the region of the solution, and Newton's method finishes it.

Arrays are `matrix[row, i, j]`, `velocity[row, i]`, `friction[row, slot]`, `floor[row, slot]` and
`counts[row]`, the number of slots in use. Index i runs over slots, then directions.
"""

from typing import Any

import numpy as np

from scmdyn._arrays import Array
from scmdyn._compiling import cached
from scmdyn.engines.compiled.jit import stamp_of
from scmdyn.engines.compiled.vectors import read, write
from scmdyn.physics.contact import admissible

_ROUNDS = 24
_NEWTON_STEPS = 6
_compiled: Any = cached(stamp_of(), error_model="numpy")


@_compiled
def solve(
    matrix: Array,
    velocity: Array,
    friction: Array,
    floor: Array,
    counts: Array,
    coulomb: bool,
    precision: float,
) -> Array:
    impulse = np.zeros_like(velocity)
    width = velocity.shape[1] // friction.shape[1]
    for row in range(len(counts)):
        size = counts[row] * width
        problem = _scaled(matrix[row], velocity[row], size, width)
        found = _solve_one(problem, (friction[row], floor[row], width, coulomb), precision)
        for i in range(size):
            impulse[row, i] = found[i]
    return impulse


@_compiled
def differentiate(
    matrix: Array,
    velocity: Array,
    friction: Array,
    floor: Array,
    counts: Array,
    coulomb: bool,
    precision: float,
    impulse: Array,
    gradient: Array,
) -> tuple[Array, Array, Array]:
    """The gradients of velocity, friction and floor, by the implicit function theorem."""
    of_velocity = np.zeros_like(velocity)
    of_friction, of_floor = np.zeros_like(friction), np.zeros_like(floor)
    width = velocity.shape[1] // friction.shape[1]
    for row in range(len(counts)):
        size = counts[row] * width
        problem = _scaled(matrix[row], velocity[row], size, width)
        cones = friction[row], floor[row], width, coulomb
        _, jacobian, slopes = _linearise(problem, cones, impulse[row])
        adjoint = _least_squares(jacobian.T.copy(), gradient[row], precision)
        for i in range(size):
            slot = i // width
            of_friction[row, slot] += adjoint[i] * slopes[i, width]
            of_floor[row, slot] += adjoint[i] * slopes[i, width + 1]
            for j in range(width):
                of_velocity[row, slot * width + j] -= adjoint[i] * slopes[i, j] * problem[2][i]
    return of_velocity, of_friction, of_floor


@_compiled
def _scaled(matrix: Array, velocity: Array, size: int, width: int) -> tuple[Array, Array, Array]:
    """ρA, ρu and ρ. The inverse trace of a contact's block is a step that never overshoots."""
    a, u, steps = np.empty((size, size)), np.empty(size), np.empty(size)
    for i in range(size):
        first, trace = i - i % width, 0.0
        for j in range(first, first + width):
            trace += matrix[j, j]
        steps[i] = 1 / trace if trace > 0 else 0.0
        u[i] = steps[i] * velocity[i]
        for j in range(size):
            a[i, j] = steps[i] * matrix[i, j]
    return a, u, steps


@_compiled
def _solve_one(problem: tuple, cones: tuple, precision: float) -> Array:
    size, width = len(problem[1]), cones[2]
    impulse, slopes = np.zeros(size), np.empty((size, width + 2))
    best, least = np.full(size, np.nan), np.inf
    scale = max(_length(problem[1]), _length(cones[1][: size // width]))
    for attempt in range(_ROUNDS):
        for sweep in range((1 + 2 * attempt**2) * (size // width)):
            _project(problem, cones, sweep % (size // width), impulse, impulse, slopes)
        least = _newton(problem, cones, impulse.copy(), best, least, scale, precision)
        # Rounding keeps an ill-conditioned problem from full precision.
        if least <= precision**0.7 * scale or least == np.inf:
            break
    return best


@_compiled
def _newton(
    problem: tuple,
    cones: tuple,
    trial: Array,
    best: Array,
    least: float,
    scale: float,
    precision: float,
) -> float:
    """Keeps in `best` the impulse with the least residual so far, and returns that residual."""
    for _ in range(_NEWTON_STEPS):
        linear = _linearise(problem, cones, trial)
        error = _length(linear[0])
        if error < least:
            least = error
            for i in range(len(trial)):
                best[i] = trial[i]
        if not error > 16 * precision * scale:
            break
        change = _least_squares(linear[1], linear[0], precision)
        for i in range(len(trial)):
            trial[i] -= change[i]
    return least


@_compiled
def _project(
    problem: tuple, cones: tuple, slot: int, impulse: Array, out: Array, slopes: Array
) -> None:
    """Writes one contact's Π(z) to `out`, and its slopes in z, friction and floor to `slopes`."""
    friction, floor, width, coulomb = cones[0][slot], cones[1][slot], cones[2], cones[3]
    first, z = slot * width, np.empty(width)
    for i in range(width):
        z[i] = impulse[first + i] - problem[1][first + i]
        for j in range(len(problem[1])):
            z[i] -= problem[0][first + i, j] * impulse[j]
    write(out, first, width, admissible(read(z, 0, width), floor, friction, not coulomb))
    normal, slide = out[first], _length(z[1:])
    slope = slopes[first : first + width]
    slope[:] = 0.0
    if normal <= floor:
        slope[0, width + 1] = 1.0
    elif not coulomb and slide > friction * z[0] and slide > 0:
        slope[0, 0] = share = 1 / (1 + friction**2)
        slope[0, width] = (slide - 2 * friction * normal) * share
        for j in range(1, width):
            slope[0, j] = friction * share * z[j] / slide
    else:
        slope[0, 0] = 1.0
    for i in range(1, width):
        if slide < friction * normal:
            slope[i, i] = 1.0
        elif slide > 0:
            direction, kept = z[i] / slide, friction * normal / slide
            for j in range(width + 2):
                slope[i, j] = friction * direction * slope[0, j]
            slope[i, width] += direction * normal
            for j in range(1, width):
                slope[i, j] += kept * ((i == j) - direction * z[j] / slide)


@_compiled
def _linearise(problem: tuple, cones: tuple, impulse: Array) -> tuple[Array, Array, Array]:
    """The residual p − Π, its Jacobian in p, and the slopes of Π."""
    size, width = len(problem[1]), cones[2]
    residual, slopes = np.empty(size), np.empty((size, width + 2))
    for slot in range(size // width):
        _project(problem, cones, slot, impulse, residual, slopes)
    jacobian = np.zeros((size, size))
    for i in range(size):
        residual[i] = impulse[i] - residual[i]
        jacobian[i, i] = 1.0
        first = i - i % width
        for k in range(width):
            jacobian[i, first + k] -= slopes[i, k]
            for j in range(size):
                jacobian[i, j] += slopes[i, k] * problem[0][first + k, j]
    return residual, jacobian, slopes


@_compiled
def _least_squares(matrix: Array, target: Array, precision: float) -> Array:
    """Solves by Givens rotations, damped because redundant contacts make the matrix singular."""
    size = len(matrix)
    upper, row = np.zeros((size, size + 1)), np.empty(size + 1)
    for i in range(size):
        upper[i, i] = np.sqrt(precision)
    for i in range(size):
        for j in range(size):
            row[j] = matrix[i, j]
        row[size] = target[i]
        for k in range(size):
            length = np.sqrt(upper[k, k] ** 2 + row[k] ** 2)
            cos, sin = upper[k, k] / length, row[k] / length
            for j in range(k, size + 1):
                upper[k, j], row[j] = (
                    cos * upper[k, j] + sin * row[j],
                    cos * row[j] - sin * upper[k, j],
                )
    found = np.empty(size)
    for i in range(size - 1, -1, -1):
        rest = upper[i, size]
        for j in range(i + 1, size):
            rest -= upper[i, j] * found[j]
        found[i] = rest / upper[i, i]
    return found


@_compiled
def _length(vector: Array) -> float:
    total = 0.0
    for entry in vector:
        total += entry * entry
    return np.sqrt(total)
