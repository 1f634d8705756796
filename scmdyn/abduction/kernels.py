"""The inner loops of abduction, compiled. In numpy, calls on small arrays would take most time.

A sparse matrix comes as its rows' `starts`, and its entries' `columns` and `slopes`.
"""

from math import log, sqrt

import numpy as np

from scmdyn._arrays import Array
from scmdyn._compiling import cached

# Feedback moves a disturbance by at most this many prior sd, and a few times its own size. No
# plausible draw comes near that, and a lost one would be flung about, which is slow.
FARTHEST, OWN_SIZES = 12.0, 4.0
_ROUNDING = 1e-14  # of an output's typical size

_compiled = cached(nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "arcp"})


@_compiled
def sparse_slopes(
    outputs: Array, sizes: Array, islands: Array, draws: Array, nudges: Array, sources: Array
) -> tuple[Array, Array, Array]:
    """Finite differences of `outputs[draw, output]`, whose last draw has no nudge.

    Input i is nudged in `draws[i]`, and reaches the outputs whose island is `sources[i]`, or all if
    that is -1.
    """
    starts = np.zeros(len(sizes) + 1, np.intp)
    columns = np.empty(16 * len(sizes) + len(draws), np.intp)
    slopes, count = np.empty(len(columns)), 0
    for output in range(len(sizes)):
        if count + len(draws) > len(columns):
            columns, slopes = np.concatenate((columns, columns)), np.concatenate((slopes, slopes))
        for i in range(len(draws)):
            if sources[i] < 0 or sources[i] == islands[output]:
                change = outputs[draws[i], output] - outputs[-1, output]
                if _ROUNDING * sizes[output] < abs(change) < np.inf:
                    columns[count], slopes[count] = i, change / nudges[i]
                    count += 1
        starts[output + 1] = count
    return starts, columns[:count].copy(), slopes[:count].copy()


@_compiled
def costs_of(residuals: Array, groups: Array, precision: Array, knee: float) -> Array:
    """Those of each draw's residuals, at its `precision[group]`."""
    costs = np.empty(len(residuals))
    for draw in range(len(residuals)):
        twice = 0.0
        for i in range(len(groups)):
            square = residuals[draw, i] ** 2 * precision[draw, groups[i]]
            if square > knee**2 and groups[i]:
                square = knee**2 * (1 + log(square / knee**2))
            twice += square
        costs[draw] = twice / 2 if twice < np.inf else np.inf
    return costs


@_compiled
def steered(
    matrices: Array,
    atoms: Array,
    change: Array,
    normals: Array,
    first: int,
    control: Array,
    groups: Array,
    sds: Array,
) -> Array:
    """Each draw's controls: `control` plus its atom's matrix times (`change`, `normals`).

    Its normals are those from the column `first` on.
    """
    size, width = change.shape[1], len(control)
    found, inputs = np.empty((len(change), width)), np.empty(size + width)
    for draw in range(len(change)):
        for column in range(size):
            inputs[column] = change[draw, column]
        for column in range(width):
            inputs[size + column] = normals[draw, first + column]
        matrix = matrices[atoms[draw]]
        for row in range(width):
            total = 0.0
            for column in range(size + width):
                total += matrix[row, column] * inputs[column]
            if groups[row]:
                reach = FARTHEST * sds[draw, groups[row]] + OWN_SIZES * abs(control[row])
                total = min(max(total, -reach), reach)
            found[draw, row] = control[row] + total
    return found


@_compiled
def observe(
    change: Array,
    behind: Array,
    outcome: tuple[Array, Array, Array],
    expected: tuple[Array, Array, Array],
    transition: tuple[Array, ...],
    event_owners: Array,
    movers: Array,
) -> None:
    """Move `change[draw, :]` on by a stage, from its `outcome`: controls, hits and next vector.

    An owner straddles the stage's end if its events are not those `expected`, unless that makes up
    for what it was `behind[draw, event]` by. The entries that it moves follow the linear model.
    """
    (controls, hits, vectors), (control, expected_hits, vector) = outcome, expected
    owners = max(movers.max(), event_owners.max() if event_owners.size else 0) + 1
    straddling = np.zeros(owners + 1, np.bool_)
    inputs = np.empty(len(control) + len(vector))
    for draw in range(len(hits)):
        found = False
        for event in range(len(expected_hits)):
            lacking = expected_hits[event] - hits[draw, event]
            if lacking and lacking != -behind[draw, event]:
                behind[draw, event], found = lacking, True
                straddling[event_owners[event, 0]] = straddling[event_owners[event, 1]] = True
            else:
                behind[draw, event] = 0
        if found:
            straddling[-1] = False  # the owner -1
            for i in range(len(control)):
                inputs[i] = controls[draw, i] - control[i]
            for i in range(len(vector)):
                inputs[len(control) + i] = change[draw, i]
        for i in range(len(vector)):
            change[draw, i] = vectors[draw, i] - vector[i]
        if found:
            for i in range(len(vector)):
                if straddling[movers[i]]:
                    change[draw, i] = _foretold(transition, i, inputs) - vector[i]
            straddling[:] = False


@_compiled
def predicted(jacobian: tuple[Array, ...], changes: Array) -> Array:
    """The linear model's outputs, for each draw's change of (controls, vector)."""
    found = np.empty((len(changes), len(jacobian[0])))
    for draw in range(len(changes)):
        for row in range(found.shape[1]):
            found[draw, row] = _foretold(jacobian, row, changes[draw])
    return found


@_compiled
def missed(jacobian: tuple[Array, ...], change: Array, outputs: Array, weights: Array) -> float:
    """The weighted sum of the squares by which the linear model misses the true `outputs`."""
    total = 0.0
    for row in range(len(outputs)):
        total += weights[row] * (outputs[row] - _foretold(jacobian, row, change)) ** 2
    return total


@cached(nogil=True, error_model="numpy", fastmath={"contract", "reassoc"}, forceinline=True)
def _foretold(jacobian: tuple[Array, ...], row: int, change: Array) -> float:
    values, starts, columns, slopes = jacobian
    total = values[row]
    for k in range(starts[row], starts[row + 1]):
        total += slopes[k] * change[columns[k]]
    return total


@_compiled
def riccati_step(
    residuals: tuple[Array, ...],
    groups: Array,
    transition: tuple[Array, ...],
    precision: Array,
    weighed_at: Array,
    knee: float,
    value: Array,
    log_volume: Array,
    matrices: Array,
) -> None:
    """Take one stage into each atom's cost-to-go, and fill `matrices[atom]` if there are any.

    `value[atom]` is twice that cost, as a quadratic form in (change of vector, 1).
    """
    size, width = value.shape[1], matrices.shape[1]
    total, half = np.empty((width + size, width + size)), np.empty((size, width + size))
    for atom in range(len(precision)):
        pull_back(total, half, value[atom], transition)
        add_residuals(total, residuals, groups, precision[atom], weighed_at[atom], knee)
        log_volume[atom] += _eliminate(total, width)
        # Feedback does not damp an asymmetry, so chaos would grow one from rounding without bound.
        for row in range(size):
            for column in range(row, size):
                entry = total[width + row, width + column]
                value[atom, row, column] = value[atom, column, row] = entry
        if len(matrices):
            _substitute(matrices[atom], total)


@_compiled
def pull_back(total: Array, half: Array, value: Array, transition: tuple[Array, ...]) -> None:
    """`total` = Tᵀ `value` T, where T takes (controls, vector, 1) to the next (vector, 1)."""
    gaps, starts, columns, slopes = transition
    size, last = len(value), len(total) - 1
    turned = total.reshape(-1)[: half.size].reshape(len(total), size)  # Tᵀ value, in borrowed room
    turned[:] = 0.0
    for i in range(size - 1):
        for k in range(starts[i], starts[i + 1]):
            _add(turned[columns[k]], slopes[k], value[i])
        _add(turned[last], gaps[i], value[i])
    _add(turned[last], 1.0, value[size - 1])
    for row in range(len(total)):
        for i in range(size):
            half[i, row] = turned[row, i]
    total[:] = 0.0
    for i in range(size - 1):
        for k in range(starts[i], starts[i + 1]):
            _add(total[columns[k]], slopes[k], half[i])
        total[last, last] += gaps[i] * half[i, last]
    total[last, last] += half[size - 1, last]


@_compiled
def add_residuals(
    total: Array,
    residuals: tuple[Array, ...],
    groups: Array,
    precision: Array,
    weighed_at: Array,
    knee: float,
) -> None:
    """To the upper triangle. Past the knee a residual is weighted to pull as its true cost does,
    as in iteratively reweighted least squares.
    """
    values, starts, columns, slopes = residuals
    last = len(total) - 1
    for row in range(len(values)):
        weight, beyond = precision[groups[row]], (values[row] / weighed_at[groups[row]] / knee) ** 2
        if beyond > 1 and groups[row]:
            weight /= beyond
            total[last, last] += knee**2 * log(beyond)
        total[last, last] += weight * values[row] ** 2
        for k in range(starts[row], starts[row + 1]):
            line, pull = total[columns[k]], weight * slopes[k]
            line[last] += pull * values[row]
            for other in range(k, starts[row + 1]):
                line[columns[other]] += pull * slopes[other]


@_compiled
def _eliminate(total: Array, width: int) -> float:
    """Cholesky's method on the first `width` rows, which leaves the rest their Schur complement.

    Returns minus the log determinant of the factor.
    """
    diagonal, log_volume = np.abs(np.diag(total)), 0.0
    for row in range(len(total)):
        own = total[row, row:]
        for earlier in range(min(row, width)):
            _add(own, -total[earlier, row], total[earlier, row:])
        if row < width:
            # Chaos can make a precision too lopsided for floats. Its diagonal is then raised,
            # which only narrows a proposal that the sampler corrects.
            if not own[0] > 1e-13 * diagonal[row]:
                own[0] = abs(own[0]) + 1e-10 * diagonal[row] + 1e-300
            scale = 1 / sqrt(own[0])
            for column in range(len(own)):
                own[column] *= scale
            log_volume += log(scale)
    return log_volume


@_compiled
def _substitute(matrix: Array, factor: Array) -> None:
    """`matrix` = U⁻¹ [-P, I], where the first rows of `factor` are [U, P]."""
    width = len(matrix)
    size = len(factor) - width
    for row in range(width - 1, -1, -1):
        own = matrix[row]
        own[size:] = 0.0
        own[size + row] = 1.0
        for column in range(size):
            own[column] = -factor[row, width + column]
        for later in range(row + 1, width):
            _add(own, -factor[row, later], matrix[later])
        for column in range(len(own)):
            own[column] /= factor[row, row]


@cached(nogil=True, error_model="numpy", fastmath={"contract"}, forceinline=True)
def _add(target: Array, factor: float, source: Array) -> None:
    if factor != 0:
        for i in range(len(target)):
            target[i] += factor * source[i]
