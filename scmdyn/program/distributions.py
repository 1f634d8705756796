"""The model's priors and errors as Pyro distributions."""

from math import log, pi
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor
from torch.distributions import Distribution

from scmdyn.graph.quantiles import support_of
from scmdyn.model.errors import KNEE, LOG_AREA, errors_at


class OneEvent(dist.Independent):
    """Any torch distribution as one of Pyro's, in doubles, with its components in one event.

    Its support is one that Pyro can transform to, which a mixture's own is not. `bounds` give that
    of a distribution that states too wide a one.
    """

    def __init__(self, prior: Distribution, bounds: tuple[float, float] | None = None) -> None:
        super().__init__(prior, len(prior.batch_shape), validate_args=False)
        self._support = support_of(prior) if bounds is None else constraints.interval(*bounds)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.independent(self._support, len(self.event_shape))

    def expand(self, batch_shape: Any, _instance: Any = None) -> TorchDistribution:
        return TorchDistribution.expand(self, batch_shape)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return super().sample(sample_shape).double()

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return super().rsample(sample_shape).double()


class ProcessNoise(TorchDistribution):
    """Independent errors `[..., control]`. Those that are not `heavy` are Gaussian."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real_vector
    has_rsample = True

    def __init__(self, sd: Tensor, heavy: Tensor) -> None:
        self._sd, self._heavy = torch.broadcast_tensors(sd, heavy)
        super().__init__(self._sd.shape[:-1], self._sd.shape[-1:], validate_args=False)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        shares = torch.rand(self.shape(torch.Size(sample_shape)), dtype=torch.float64)
        heavy = torch.from_numpy(errors_at(shares.numpy()))
        return self._sd * torch.where(self._heavy, heavy, torch.special.ndtri(shares))

    def log_prob(self, value: Tensor) -> Tensor:
        squares = (value / self._sd).square()
        normal = -squares / 2 - log(2 * pi) / 2
        return (torch.where(self._heavy, _log_density(squares), normal) - self._sd.log()).sum(-1)


class Observed(TorchDistribution):
    """Measurements of `true[..., time, body, component]`, with an `sd` for each error.

    Each error keeps the share `carried[..., time, body, component]` of the one before. A value that
    is NaN was not measured, and does not count. `periodic` errors are angles, and
    `relative` ones are in the logarithm.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.independent(constraints.real, 3)

    def __init__(
        self, true: Tensor, sd: Tensor, carried: Tensor, periodic: bool, relative: bool = False
    ) -> None:
        self.true, self.sd = torch.broadcast_tensors(true, sd)
        self._carried, self._periodic, self._relative = carried, periodic, relative
        super().__init__(self.true.shape[:-3], self.true.shape[-3:], validate_args=False)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        shares = torch.rand(self.shape(torch.Size(sample_shape)), dtype=torch.float64)
        errors = torch.from_numpy(errors_at(shares.numpy(), self._carried.numpy()))
        errors = self.sd * errors
        return (self.true * errors.exp() if self._relative else self.true + errors).detach()

    def log_prob(self, value: Tensor) -> Tensor:
        seen, shrink = ~value.isnan(), torch.sqrt(1 - self._carried**2)
        true, value = self.true, value.nan_to_num(1.0)
        if self._relative:
            true, value = torch.where(seen, true, 1.0).log(), value.log()
        errors = torch.where(seen, true - value, 0.0)
        if self._periodic:
            errors = errors - 2 * pi * torch.round(errors / (2 * pi))
        errors = errors / self.sd
        squares = ((errors - self._carried * errors.roll(1, -3)) / shrink).square()
        density = _log_density(squares).nan_to_num(-torch.inf) - (shrink * self.sd).log()
        density = density - value if self._relative else density
        return torch.where(seen, density, 0.0).sum((-3, -2, -1))


def _log_density(squares: Tensor) -> Tensor:
    """That of `scmdyn.model.errors`, in a form that torch can differentiate."""
    cost = squares.clamp(max=KNEE**2) + KNEE**2 * (squares / KNEE**2).clamp(min=1).log()
    return -cost / 2 - LOG_AREA
