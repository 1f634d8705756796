"""The uncertainty of the networks, as a few modes of their last layers."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.physics.neural import MODES, Training

# Laplace's approximation knows nothing of what the units cannot represent, so a network's error is
# about this many times the spread that it gives.
_HUMBLE = 2.0
_TIED = 0.7  # the least correlation with the pooled unknowns that earns a mode of its own


class LastLayer(NamedTuple):
    """Outputs are linear in the last layer, so only its weights vary about the best `weights`.

    They have these flat `places` and the prior sd `scale`. `covariance` is that of the pooled
    variables and then of theirs. `inflation` adds the hidden layer's share of the uncertainty.
    """

    weights: Array
    places: Array
    scale: Array
    covariance: Array
    inflation: float = 1.0


def with_ensemble(
    training: Training, layer: LastLayer, pooled: Array, rng: np.random.Generator
) -> tuple[Training, Array]:
    """Also gives `neural_deviation[draw, mode]` for the offsets `pooled[draw, variable]`.

    The first modes are the layer's canonical variates with the pooled variables (Hotelling 1936),
    as where a network can stand in for a declared drag. The others are random orthogonal
    directions, which have the rest of the covariance on average.
    """
    count, joint = pooled.shape[1], layer.covariance
    of_weights, whitener = joint[count:, count:], _power(joint[:count, :count], -0.5)
    cross = whitener @ joint[:count, count:] @ _power(of_weights, -0.5)
    left, correlations, right = np.linalg.svd(cross, full_matrices=False)
    tied = min(int(np.sum(correlations > _TIED)), MODES // 2)
    correlations, modes = correlations[:tied].clip(max=1.0), right[:tied] @ _power(of_weights, 0.5)
    rest = _HUMBLE * _power(layer.inflation * (of_weights - modes.T @ modes), 0.5)
    directions = np.linalg.qr(rng.standard_normal((len(rest), MODES - tied)))[0]
    modes = np.vstack([modes, directions.T @ rest * np.sqrt(len(rest) / (MODES - tied))])

    scores = rng.standard_normal((len(pooled), MODES))
    scores[:, :tied] *= np.sqrt(1 - correlations**2)
    scores[:, :tied] += correlations * (pooled @ whitener @ left[:, :tied])
    sizes = np.sqrt(np.mean(scores**2, axis=0))
    deviations = np.zeros((MODES, layer.weights.size))
    deviations[:, layer.places] = sizes[:, None] * modes * layer.scale
    deviations = deviations.reshape(MODES, *layer.weights.shape)
    return replace(training, weights=layer.weights, deviations=deviations), scores / sizes


def _power(covariance: Array, exponent: float) -> Array:
    variances, axes = np.linalg.eigh(covariance)
    least = np.finfo(float).eps * variances.max(initial=0.0)
    return (axes * np.maximum(variances, least) ** exponent) @ axes.T
