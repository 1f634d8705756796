"""Unknowns with a few possible values."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor
from torch.distributions import Distribution, TransformedDistribution

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn._plain import plain

MOST_VALUES = 64
_SAME = 1e-6  # values this close, relative to their size, differ by single precision alone


class OneOf(dist.TorchDistribution):
    """A Pyro distribution over a few `values`, equally likely unless `probs` says otherwise.

    >>> Box(1.0, mass=OneOf([1, 10]))
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real
    has_enumerate_support = True

    def __init__(
        self,
        values: Sequence[float],
        probs: Sequence[float] | Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        try:
            self.values = _doubles(values)
            numbers = self.values.tolist()
            if isinstance(probs, pd.Series | Mapping) and set(probs.keys()) == set(numbers):
                probs = [probs[value] for value in numbers]
            weights = torch.ones_like(self.values) if probs is None else _doubles(probs)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"OneOf needs a list of numbers, and may take a list of their probs, not {values!r}"
                + f" and {probs!r}" * (probs is not None)
                + "."
            ) from error
        listed = self.values.ndim == 1 and len(self.values) and self.values.isfinite().all()
        if not listed or len(self.values.unique()) < len(self.values):
            raise InputError(f"OneOf needs different numbers, such as [1, 10], not {values!r}.")
        usable = weights.isfinite().all() and (weights >= 0).all() and weights.any()
        if weights.shape[-1:] != self.values.shape or not usable:
            raise InputError(
                f"OneOf needs a probability of zero or more for each of its {len(self.values)} "
                f"values, not {probs!r}."
            )
        self.probs = weights / weights.sum(-1, keepdim=True)
        super().__init__(self.probs.shape[:-1], validate_args=validate_args)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "OneOf":
        return OneOf(self.values.tolist(), self.probs.expand(*batch_shape, -1))

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.values[dist.Categorical(self.probs).sample(torch.Size(sample_shape))]

    def log_prob(self, value: Tensor) -> Tensor:
        same = (value[..., None] - self.values).abs() <= _SAME * self.values.abs()
        return (same * self.probs).sum(-1).log()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        values = self.values.reshape(-1, *[1] * len(self.batch_shape))
        return values.expand(-1, *self.batch_shape) if expand else values

    @property
    def mean(self) -> Tensor:
        return self.probs @ self.values

    @property
    def variance(self) -> Tensor:
        return self.probs @ self.values**2 - self.mean**2

    def __repr__(self) -> str:
        even = bool((self.probs == self.probs.max()).all())
        probs = "" if even else f", probs={self.probs.numpy().round(3).tolist()}"
        return f"OneOf({self.values.tolist()}{probs})"


def _doubles(numbers: Any) -> Tensor:
    given = numbers if isinstance(numbers, pd.Series) else plain(numbers)
    return torch.tensor(np.asarray(given, float))


def listed_values(distribution: Distribution) -> tuple[Array, Array] | None:
    """`values[component, value]` and their probabilities, if the distribution can list them."""
    if isinstance(distribution, TransformedDistribution):
        if (base := listed_values(distribution.base_dist)) is None:
            return None
        moved = torch.from_numpy(base[0].T)
        for transform in distribution.transforms:
            moved = transform(moved)
        return np.broadcast_arrays(moved.numpy().T, base[1])  # type: ignore[return-value]
    if isinstance(distribution, dist.Delta):
        point = distribution.v.detach().double().numpy().reshape(-1, 1)
        return point, np.ones_like(point)
    if not distribution.has_enumerate_support:
        return None
    values = distribution.enumerate_support()
    if isinstance(distribution, dist.Empirical):
        chances = distribution.log_weights.softmax(-1)
    else:
        chances = distribution.log_prob(values).exp()
    listed, probs = (x.detach().double().numpy().reshape(len(x), -1).T for x in (values, chances))
    return listed, probs
