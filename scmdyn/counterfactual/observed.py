"""The measurement model as a Pyro distribution."""

from math import pi
from typing import Any, ClassVar

import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor

from scmdyn.model.errors import KNEE, LOG_AREA, errors_at


class Observed(TorchDistribution):
    """Measurements of `true[..., time, body, component]`, with an `sd` for each error.

    Each error keeps the share `carried[time, body, component]` of the one before. A value that is
    NaN was not measured, and does not count. `periodic` errors are angles.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.independent(constraints.real, 3)

    def __init__(self, true: Tensor, sd: Tensor, carried: Tensor, periodic: bool) -> None:
        self.true, self.sd = torch.broadcast_tensors(true, sd)
        self._carried, self._periodic = carried, periodic
        super().__init__(self.true.shape[:-3], self.true.shape[-3:], validate_args=False)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        shares = torch.rand(self.shape(torch.Size(sample_shape)), dtype=torch.float64)
        errors = torch.from_numpy(errors_at(shares.numpy(), self._carried.numpy()))
        return (self.true + self.sd * errors).detach()

    def log_prob(self, value: Tensor) -> Tensor:
        seen, shrink = ~value.isnan(), torch.sqrt(1 - self._carried**2)
        errors = torch.where(seen, self.true - value.nan_to_num(), 0.0)
        if self._periodic:
            errors = errors - 2 * pi * torch.round(errors / (2 * pi))
        errors = errors / self.sd
        squares = ((errors - self._carried * errors.roll(1, -3)) / shrink).square()
        cost = squares.clamp(max=KNEE**2) + KNEE**2 * (squares / KNEE**2).clamp(min=1).log()
        density = -cost.nan_to_num(torch.inf) / 2 - (shrink * self.sd).log() - LOG_AREA
        return torch.where(seen, density, 0.0).sum((-3, -2, -1))
