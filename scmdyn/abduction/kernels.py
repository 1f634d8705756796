"""The inner loops of inference, compiled. In numpy, calls on small arrays would take most time."""

from math import log, pi, sqrt

import numpy as np

from scmdyn._arrays import Array
from scmdyn._compiling import cached

KNEE = 3.0  # sd, beyond which an error's cost grows as its log
# Feedback moves a disturbance by at most this many prior sd. No plausible draw comes near it.
_FARTHEST = 12.0

_compiled = cached(nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "arcp"})


@_compiled
def errors(states: Array, entries: Array, seen: Array, periodic: Array) -> Array:
    """`states[draw, entries]` less `seen`, with the `periodic` ones wrapped."""
    found = np.empty((len(states), len(entries)))
    for draw in range(len(states)):
        for i in range(len(entries)):
            found[draw, i] = states[draw, entries[i]] - seen[i]
        for i in periodic:
            found[draw, i] -= 2 * pi * np.rint(found[draw, i] / (2 * pi))
    return found


@_compiled
def add_costs(total: Array, values: Array, groups: Array, precision: Array, knee: float) -> None:
    """Add what each draw's `values` cost, at the `precision[draw, group]` of their groups."""
    for draw in range(len(values)):
        twice = 0.0
        for i in range(len(groups)):
            square = values[draw, i] ** 2 * precision[draw, groups[i]]
            twice += knee**2 * (1 + log(square / knee**2)) if square > knee**2 else square
        total[draw] += twice / 2


@_compiled
def steered(matrices: Array, atoms: Array, inputs: Array, groups: Array, sds: Array) -> Array:
    """Each draw's input times its own atom's matrix, with disturbances kept within reach."""
    moved = np.empty((len(inputs), len(groups)))
    for draw in range(len(inputs)):
        for row in range(len(groups)):
            total = 0.0
            for column in range(inputs.shape[1]):
                total += matrices[atoms[draw], row, column] * inputs[draw, column]
            reach = _FARTHEST * sds[draw, groups[row]] if groups[row] else np.inf
            moved[draw, row] = min(max(total, -reach), reach)
    return moved


@_compiled
def slopes(outputs: Array, nudges: Array) -> Array:
    """`[u, output]` from draws that nudge each entry of u in turn. The last is the point's own."""
    found = np.empty(outputs.shape)
    for row in range(len(outputs)):
        for i in range(outputs.shape[1]):
            slope = outputs[row, i]
            if row < len(nudges):
                slope = (slope - outputs[-1, i]) / nudges[row]
            found[row, i] = slope if np.isfinite(slope) else 0.0
    return found


@_compiled
def add_grams(gram: Array, columns: Array, groups: Array, sds: Array, knee: float) -> None:
    """Add the outer products of `columns[u, output]` to the `gram` of each one's group.

    Beyond the knee a column is weighted so that it pulls as hard as its true cost does.
    """
    for group in range(len(sds)):
        members, count = np.empty((len(groups), len(columns))), 0
        for i in range(len(groups)):
            if groups[i] == group:
                square, trust = (columns[-1, i] / sds[group]) ** 2, 1.0
                if square > knee**2:
                    trust = sqrt(knee**2 / square)
                    gram[0, -1, -1] += knee**2 * log(square / knee**2)  # prices the point exactly
                for row in range(len(columns)):
                    members[count, row] = trust * columns[row, i]
                count += 1
        if count:
            product = np.dot(members[:count].T, members[:count])
            for row in range(len(columns)):
                for other in range(len(columns)):
                    gram[group, row, other] += product[row, other]


@_compiled
def eliminated(
    gram: Array, transition: Array, precision: Array, value: Array, gain: Array, log_volume: Array
) -> Array:
    """One step of the Riccati recursion, for each atom. It returns the policy's matrices.

    `value[atom]`, the quadratic cost of the later stages, takes this one in. The others grow.
    """
    size, whole = transition.shape
    width = whole - size
    matrices = np.empty((len(precision), width, whole))
    for atom in range(len(precision)):
        total = np.dot(transition.T, np.dot(value[atom], transition))
        for group in range(len(gram)):
            for row in range(whole):
                for column in range(whole):
                    total[row, column] += precision[atom, group] * gram[group, row, column]
        # Row operations turn [A B | 1] into [Lᵀ L⁻¹B | L⁻¹], where A = L Lᵀ.
        work = np.zeros((width, whole + width))
        for row in range(width):
            own = work[row]
            for column in range(row, whole):
                own[column] = total[row, column]
            own[whole + row] = 1.0
            for earlier in range(row):
                factor, source, target = work[earlier, row], work[earlier, row:], own[row:]
                for column in range(whole + earlier + 1 - row):
                    target[column] -= factor * source[column]
            # Chaos can make a precision too lopsided for floats. Its diagonal is then raised,
            # which only narrows a proposal that the sampler corrects.
            if not own[row] > 1e-13 * abs(total[row, row]):
                own[row] = abs(own[row]) + 1e-10 * abs(total[row, row]) + 1e-300
            scale = 1 / sqrt(own[row])
            for column in range(row, whole + width):
                own[column] *= scale
            gain[atom] += own[whole - 1] ** 2 / 2
            log_volume[atom] += log(scale)
        pull = work[:, width:whole].copy()
        products = np.dot(work[:, width:].copy().T, pull)
        # Feedback does not damp an asymmetry, so chaos would grow one from rounding without bound.
        for row in range(size):
            for column in range(row, size):
                entry = total[width + row, width + column] - products[row, column]
                value[atom, row, column] = value[atom, column, row] = entry
        for row in range(width):
            for column in range(size):
                matrices[atom, row, column] = -products[size + row, column]
            for column in range(width):
                matrices[atom, row, size + column] = work[column, whole + row]
    return matrices
