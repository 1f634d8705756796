"""A law gives the same on floats in a kernel, on tensors and on arrays, in any number of axes."""

import numba
import numpy as np
import pytest
import torch

import scmdyn.engines.compiled.jit  # noqa: F401  (it teaches numba the laws)
from scmdyn.physics.ball import off_centre
from scmdyn.physics.contact import admissible
from scmdyn.physics.joint import turning
from scmdyn.physics.segment import off_line
from scmdyn.physics.spring import spring_force


def laws(a, b, k):
    return (
        off_centre(a)[1],
        off_line(a, b),
        spring_force(a, b, k, k, k),
        admissible(a, 0.0, k, True),
        turning(b, a),
    )


in_a_kernel = numba.njit(laws)


def padded(vectors):
    return np.pad(vectors, [(0, 0), (0, 3 - vectors.shape[1])])


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_each_kind_of_number_gives_the_same_with_finite_gradients(axes):
    rng = np.random.default_rng(axes)
    a, b, k = *rng.standard_normal((2, 20, axes)), rng.random(20)
    a[0] = 0.0
    rows = zip(map(tuple, padded(a)), map(tuple, padded(b)), k, strict=True)
    expected = np.array([in_a_kernel(*row) for row in rows]).swapaxes(0, 1)
    tensors = [torch.tensor(each, requires_grad=True) for each in (a, b, k)]
    in_torch = laws(*tensors)
    for found in (laws(a, b, k), [each.detach().numpy() for each in in_torch]):
        np.testing.assert_allclose(list(map(padded, found)), expected, atol=1e-12)
    sum(each.sum() for each in in_torch).backward()
    assert all(each.grad.isfinite().all() for each in tensors)
