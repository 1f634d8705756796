"""Two of the `kernels`, for the stages of a crowd. Their matrices outgrow the processor's cache,
and the blocked routines of BLAS and LAPACK are then many times faster than plain loops.
"""

import numpy as np
from scipy.linalg import blas, lapack

from scmdyn._arrays import Array
from scmdyn.abduction import kernels

WIDE = 100  # controls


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
    """As `kernels.riccati_step`. Controls that act on nothing, such as the kicks of a body that
    is not struck, are put first and eliminated one by one.
    """
    size, width = value.shape[1], matrices.shape[1]
    idle = _idle(residuals, transition, width)
    alone, acting = np.flatnonzero(idle), np.flatnonzero(~idle)
    places = np.argsort(np.concatenate([alone, acting, width + np.arange(size)]))
    rows, moves = ((*own[:2], places[own[2]], own[3]) for own in (residuals, transition))
    total, half = np.empty((width + size, width + size)), np.empty((size, width + size))
    own = slice(len(alone), width)
    for atom in range(len(precision)):
        kernels.pull_back(total, half, value[atom], moves)
        kernels.add_residuals(total, rows, groups, precision[atom], weighed_at[atom], knee)
        # LAPACK reads columns, so it sees the lower triangles of the transposes.
        lower, failed = lapack.dpotrf(total[own, own].T, lower=True, clean=True)
        if failed:  # too lopsided for floats, which the kernel mends
            one = slice(atom, atom + 1)
            scales, outputs = (precision[one], weighed_at[one]), (value[one], log_volume[one])
            kernels.riccati_step(
                residuals, groups, transition, *scales, knee, *outputs, matrices[one]
            )
            continue
        pulls = blas.dtrsm(1.0, lower, total[own, width:].T, side=1, lower=True, trans_a=True)
        rest = blas.dsyrk(-1.0, pulls, 1.0, total[width:, width:].T, lower=True).T
        value[atom] = np.where(np.tri(size, dtype=bool), rest.T, rest)
        stiffness, slope = total.diagonal()[: own.start], total[: own.start, -1]
        value[atom, -1, -1] -= np.sum(slope**2 / stiffness)
        log_volume[atom] -= np.log(lower.diagonal()).sum() + np.log(stiffness).sum() / 2
        if len(matrices):
            matrix = matrices[atom]
            matrix[:] = 0.0
            matrix[acting, :size] = blas.dtrsm(-1.0, lower, pulls, side=1, lower=True).T
            matrix[np.ix_(acting, size + acting)] = lapack.dtrtri(lower, lower=True)[0].T
            matrix[alone, size - 1] = -slope / stiffness
            matrix[alone, size + alone] = stiffness**-0.5


def _idle(residuals: tuple[Array, ...], transition: tuple[Array, ...], width: int) -> Array:
    """Whether each control reaches no next vector, and shares no residual with another input."""
    _, starts, columns, _ = residuals
    shared = np.repeat(np.diff(starts) > 1, np.diff(starts))
    return ~np.isin(np.arange(width), np.append(columns[shared], transition[2]))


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
    """As `kernels.steered`."""
    width = len(control)
    inputs = np.hstack([change, normals[:, first : first + width]])
    moves = np.empty((len(inputs), width))
    for atom in np.unique(atoms):
        moves[atoms == atom] = inputs[atoms == atom] @ matrices[atom].T
    reach = kernels.FARTHEST * sds[:, groups[:width]] + kernels.OWN_SIZES * np.abs(control)
    return control + np.where(groups[:width], np.clip(moves, -reach, reach), moves)
