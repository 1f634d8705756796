"""The one distribution of every error in the model: of measurements, drifts and kicks.

An error of z sd costs z²/2 up to `KNEE`, as a Gaussian's does, and then grows as log z. So a point
that the tracker threw far off has little pull, and nor has one impact that went quite otherwise.
"""

from math import erf, exp, log, pi, sqrt

import numpy as np
from scipy.special import ndtr, ndtri

from scmdyn._arrays import Array

KNEE = 3.0
_CORE = sqrt(2 * pi) * erf(KNEE / sqrt(2))  # the areas under exp(-cost)
_TAILS = 2 * exp(-(KNEE**2) / 2) * KNEE / (KNEE**2 - 1)
LOG_AREA = log(_CORE + _TAILS)


def cost(squares: Array) -> Array:
    """The cost of errors whose squares, in sd, are given."""
    return (np.minimum(squares, KNEE**2) + KNEE**2 * np.log(np.maximum(squares / KNEE**2, 1))) / 2


def errors_at(shares: Array, carried: Array | None = None) -> Array:
    """Errors in sd, from uniform `shares`.

    Over `[..., time, body, component]`, each may keep the share `carried` of the one before.
    """
    area = np.minimum(shares, 1 - shares) * (_CORE + _TAILS)  # beyond the error
    core = -ndtri(ndtr(-KNEE) + np.maximum(area - _TAILS / 2, 0.0) / sqrt(2 * pi))
    tail = KNEE * (np.maximum(area, 1e-30) / (_TAILS / 2)) ** (-1 / (KNEE**2 - 1))
    errors = np.where(area < _TAILS / 2, tail, core) * np.sign(shares - 0.5)
    if carried is None or not carried.any():
        return errors
    for frame in range(1, carried.shape[-3]):
        kept = carried[..., frame, :, :]
        errors[..., frame, :, :] *= np.sqrt(1 - kept**2)
        errors[..., frame, :, :] += kept * errors[..., frame - 1, :, :]
    return errors
