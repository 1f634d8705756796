"""Gradient steps for small networks that must learn in a thousand steps or so."""

import torch
from torch import Tensor, nn

_WARMING, _COOLING = 0.03, 0.6  # the shares of the steps in which the rate rises and falls
_MOMENTUM = 0.9
_THIN = 16  # a matrix with fewer rows or columns is left to Adam


class Optimiser:
    """Muon (momentum, made orthogonal) for the matrices, and Adam for the other weights.

    torch has its own Muon only from 2.9, and computes it in bfloat16, which most CPUs lack.
    """

    def __init__(self, network: nn.Module, rate: float, steps: int) -> None:
        self._rate, self._steps, self._taken = rate, steps, 0
        self._weights = list(network.parameters())
        self._momenta = {
            each: torch.zeros_like(each).flatten(1)
            for each in self._weights
            if each.ndim > 1 and min(each.flatten(1).shape) >= _THIN
        }
        rest = [each for each in self._weights if each not in self._momenta]
        self._adam = torch.optim.Adam(rest, betas=(0.9, 0.98), fused=True)

    @property
    def progress(self) -> float:
        return (self._taken + 0.5) / self._steps

    def step(self, loss: Tensor) -> None:
        rate = self._rate * min(self.progress / _WARMING, 1.0, (1 - self.progress) / _COOLING)
        self._taken += 1
        for each in self._weights:
            each.grad = None
        loss.backward()
        if not nn.utils.clip_grad_norm_(self._weights, 1e-2).isfinite():
            return
        self._adam.param_groups[0]["lr"] = rate
        self._adam.step()
        for each, momentum in self._momenta.items():
            if each.grad is not None:
                slope = each.grad.flatten(1)
                move = _orthogonal(slope + _MOMENTUM * momentum.mul_(_MOMENTUM).add_(slope))
                each.data -= rate * 0.2 * max(move.shape) ** 0.5 * move.view_as(each)


def _orthogonal(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near 1, by Newton-Schulz steps."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T.contiguous()
    matrix = matrix / (matrix.norm() + 1e-20)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(
            matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445
        )
    return matrix
