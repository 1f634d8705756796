"""The impulse problem as a differentiable function, in a fast form and as a cvxpylayers layer."""

from importlib.util import find_spec
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from scmdyn.engines.differentiable import cones


class Problem(NamedTuple):
    """Minimise pᵀAp/2 + pᵀu, with p_n ≥ floor and |p_t| ≤ friction × p_n at each contact.

    A is `matrix[row, i, j]` and u is `velocity[row, i]`, where i runs over slots and then over
    directions, the normal first. The rest are `[row, slot]`, with the slots in use first.
    """

    matrix: Tensor
    velocity: Tensor
    friction: Tensor
    floor: Tensor
    used: Tensor


class Solver(Protocol):
    def __call__(self, problem: Problem, *, coulomb: bool) -> Tensor:
        """The impulse `[row, i]`. With `coulomb`, u_n is raised by friction × the final slip."""
        ...


def fast_solver(problem: Problem, *, coulomb: bool) -> Tensor:
    return _Implicit.apply(*problem, coulomb)


def _on_host(tensor: Tensor) -> Any:
    return np.ascontiguousarray(tensor.numpy(force=True), dtype=np.float64)


class _Implicit(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *given: Any) -> Tensor:
        *numbers, used, coulomb = given
        precision = torch.finfo(numbers[0].dtype).eps
        ctx.problem = *map(_on_host, numbers), used.numpy(force=True).sum(1), coulomb, precision
        ctx.impulse = cones.solve(*ctx.problem)
        return numbers[0].new_tensor(ctx.impulse)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        given = *ctx.problem, ctx.impulse, _on_host(gradient)
        found = cones.differentiate(*given)
        of_matrix = found[0][:, :, None] * ctx.impulse[:, None, :]
        return *(gradient.new_tensor(x) for x in (of_matrix, *found)), None, None


class LayerSolver:
    """Solves each problem with a conic solver. A layer is built once for each shape."""

    _SHIFTS = 60
    _ACCURACY = 1e-10

    def __init__(self) -> None:
        if find_spec("cvxpylayers") is None:
            raise ImportError(
                'solver="cvxpylayers" needs that package, which is left out on Windows and on '
                'Linux for ARM. Use solver="fast", or with a C++ compiler run: '
                "pip install cvxpylayers"
            )
        self._layers: dict[tuple[int, int], Any] = {}

    def __call__(self, problem: Problem, *, coulomb: bool) -> Tensor:
        matrix, velocity, friction, floor = (x.double().cpu() for x in problem[:4])
        width = velocity.shape[1] // friction.shape[1]
        sound = (matrix.sum((1, 2)) + velocity.sum(1) + (friction + floor).sum(1)).isfinite()
        counts = problem.used.sum(1).cpu() * sound
        impulse = torch.zeros_like(velocity).masked_fill(~sound[:, None], torch.nan)
        for count in counts[counts > 0].unique().tolist():
            rows, size = counts == count, count * width
            impulse[rows, :size] = self._solve(
                matrix[rows, :size, :size],
                velocity[rows, :size],
                friction[rows, :count],
                floor[rows, :count],
                coulomb,
            )
        return impulse.to(problem.velocity)

    def _solve(
        self, matrix: Tensor, velocity: Tensor, friction: Tensor, floor: Tensor, coulomb: bool
    ) -> Tensor:
        # The solver's tolerances are absolute, so the problem is made free of units.
        shape = (friction.shape[1], velocity.shape[1] // friction.shape[1])
        lightness = matrix.detach().diagonal(0, 1, 2).amax(1, keepdim=True)
        speed = torch.cat([velocity, floor * lightness], 1).detach().abs().amax(1, keepdim=True)
        lightness, speed = (x.masked_fill(x == 0, 1.0) for x in (lightness, speed))
        matrix, velocity = matrix / lightness[..., None], velocity / speed
        floor = floor * lightness / speed
        # Redundant contacts make the matrix singular, and this leaves it a Cholesky factor.
        slack = self._ACCURACY - 2 * torch.linalg.eigvalsh(matrix.detach())[:, :1].clamp(max=0)
        padded = (matrix + matrix.mT) / 2 + torch.diag_embed(slack.expand_as(velocity))
        root = torch.linalg.cholesky(padded).mT
        if shape not in self._layers:
            self._layers[shape] = _layer(*shape)

        shift = torch.zeros_like(friction)
        for _ in range(self._SHIFTS):
            raised = velocity + torch.nn.functional.pad(
                shift[..., None], (0, shape[1] - 1)
            ).flatten(1)
            given = (root, raised, floor, friction)[: 3 + (shape[1] > 1)]
            (impulse,) = self._layers[shape](*given, solver_args={"eps": self._ACCURACY})
            slip = (velocity + (matrix @ impulse[..., None])[..., 0]).unflatten(1, shape)[..., 1:]
            before, shift = shift, friction * torch.linalg.vector_norm(slip, dim=-1)
            if not coulomb or (shift - before).abs().max() < 100 * self._ACCURACY:
                break
        return impulse * speed / lightness


def _layer(count: int, width: int) -> Any:
    import cvxpy as cp
    from cvxpylayers.torch import CvxpyLayer

    size = count * width
    impulse = cp.Variable(size)
    root, velocity = cp.Parameter((size, size)), cp.Parameter(size)
    floor, friction = cp.Parameter(count), cp.Parameter(count)
    constraints = [impulse[::width] >= floor]
    if width > 1:
        constraints += [
            cp.norm(impulse[i * width + 1 : (i + 1) * width]) <= friction[i] * impulse[i * width]
            for i in range(count)
        ]
    cost = cp.Minimize(cp.sum_squares(root @ impulse) / 2 + velocity @ impulse)
    parameters = [root, velocity, floor, friction][: 3 + (width > 1)]
    # Since 1.3 the default is another solver, which does not reach the accuracy that is asked for.
    return CvxpyLayer(cp.Problem(cost, constraints), parameters, [impulse], solver="DIFFCP")
