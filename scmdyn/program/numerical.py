"""Lets torch differentiate a batched numpy function, by finite differences."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from scmdyn._arrays import Array

_NUDGE = 1e-7


def numerically(function: Callable[[Array], Array], inputs: Tensor, sizes: Array) -> Tensor:
    """`function` of `inputs[..., entry]`, where it maps `[draw, entry]` to `[draw, ...]`.

    `sizes` are the entries' typical sizes. Those of size zero get no gradient.
    """
    rows = inputs.reshape(inputs.shape[:-1].numel(), inputs.shape[-1])
    flat = _Numerical.apply(rows.double(), function, sizes)
    return flat.reshape((*inputs.shape[:-1], *flat.shape[1:]))


class _Numerical(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, function: Callable[[Array], Array], sizes: Array
    ) -> Tensor:
        ctx.save_for_backward(inputs)
        ctx.function, ctx.sizes = function, sizes
        return torch.from_numpy(function(inputs.detach().numpy()))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor, None, None]:
        inputs, varied = ctx.saved_tensors[0].detach().numpy(), np.flatnonzero(ctx.sizes)
        nudges, result = np.zeros((len(varied) + 1, inputs.shape[1])), np.zeros(inputs.shape)
        nudges[np.arange(len(varied)), varied] = steps = _NUDGE * ctx.sizes[varied]
        for row, point, slope in zip(result, inputs, slopes[0].numpy(), strict=True):
            outputs = ctx.function(point + nudges).reshape(len(nudges), -1)
            row[varied] = np.nan_to_num(outputs[:-1] - outputs[-1]) @ slope.ravel() / steps
        return torch.from_numpy(result), None, None
