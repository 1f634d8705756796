"""The few directions of the weights in which the equations change most, by backpropagation.

A network has thousands of weights, but over the states that a system visits its Jacobian has a
quickly falling spectrum. So Gauss–Newton steps keep to its leading right singular vectors.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from scmdyn._arrays import Array
from scmdyn.engines.equations.function import Equations
from scmdyn.model.run import Run

_LEAST_SD = 0.3  # of a module's biases and scalars
_NEGLIGIBLE = 1e-9  # of the largest singular value


class Directions(NamedTuple):
    """Orthonormal `vectors[direction, weight]`, and how much the outputs change along each."""

    vectors: Array
    strengths: Array


def jacobian(equations: Equations, inputs: Array, sizes: Array, rng: np.random.Generator) -> Array:
    """`[sample, weight]` at `inputs[sample, :]`, for outputs of those `sizes`."""
    rows = []
    tensors = [tensor.requires_grad_() for tensor in equations.tensors]
    with torch.inference_mode(False), torch.enable_grad():
        for row in inputs[:, None, : equations.layout.size]:
            # A random mix of the outputs has, on average, the Gram matrix of them all.
            mixed = equations(torch.tensor(row))[0] @ torch.tensor(
                rng.choice([-1, 1], len(sizes)) / sizes
            )
            slopes = torch.autograd.grad(mixed, tensors, materialize_grads=True)
            rows.append(torch.cat([each.reshape(-1) for each in slopes]).numpy())
    return np.nan_to_num(rows, posinf=0, neginf=0)


def leading(rows: Array, most: int) -> Directions:
    """At most that many directions of a Jacobian."""
    _, strengths, vectors = np.linalg.svd(rows, full_matrices=False)
    kept = slice(min(most, int(np.sum(strengths > _NEGLIGIBLE * strengths[0]))))
    return Directions(vectors[kept], strengths[kept] / np.sqrt(len(rows)))


def typical_rates(runs: Sequence[Run]) -> Array:
    """Of each variable, in the units of its errors."""
    if not runs[0].scene.variables:
        return np.zeros(0)
    each = [2 * np.pi * run.magnitudes.spread / run.magnitudes.period for run in runs]
    return np.median(each, axis=0)


def output_sizes(equations: Equations, runs: list[Run]) -> Array:
    """A typical rate of each variable, and a typical force on each body that the equations push."""
    scene, coupled, each = equations.scene, equations.layout.coupled, []
    for run in runs:
        rates = np.empty(0)
        if scene.variables:
            rates = 2 * np.pi * run.magnitudes.size / run.magnitudes.period
        masses = run.typical_values[scene.of_bodies("mass")[coupled]]
        forces = np.where(masses > 0, masses, 1.0) * run.speed**2 / run.extent
        each.append(np.append(rates, forces))
    return np.median(each, axis=0)


def prior_sds(equations: Equations) -> Array:
    """Each weight's, about its first value. A module's are about as large as it has them."""
    found = []
    for tensor in (each for module in equations.modules for each in module):
        least = tensor[0].numel() ** -0.5 if tensor.ndim > 1 else _LEAST_SD
        size = float(tensor.detach().double().square().mean().sqrt())
        found.append(np.full(tensor.numel(), max(size, least)))
    return np.concatenate([[], *found, *(each.prior_sds for each in equations.perceptrons)])


def kinds_of_weights(equations: Equations) -> list[Array]:
    """The places of each set of weights whose prior sd the data choose."""
    first, found = sum(tensor.numel() for module in equations.modules for tensor in module), []
    for perceptron in equations.perceptrons:
        found += [first + places for places in perceptron.kinds]
        first += perceptron.count
    return found
