"""Turns a Gaussian belief about scores and weights into priors and an ensemble."""

from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution, biject_to, constraints

from scmdyn._arrays import Array
from scmdyn.graph.neural import MODES
from scmdyn.graph.prior import Quantiles
from scmdyn.graph.scene import Unknown

#: A network's error is about this many times the spread of its `ensemble`.
HUMBLE = 2.0


class BoundedNormal(dist.TransformedDistribution):
    """A normal distribution mapped into an interval: logit-normal if both ends are finite."""

    def __init__(self, loc: Tensor, scale: Tensor, support: constraints.Constraint) -> None:
        self._support = support
        super().__init__(dist.Normal(loc, scale), [biject_to(support)])

    @property
    def support(self) -> constraints.Constraint:
        return self._support

    def expand(self, batch_shape: Any, _instance: Any = None) -> "BoundedNormal":
        normal = self.base_dist.expand(batch_shape)
        return BoundedNormal(normal.loc, normal.scale, self._support)

    def __repr__(self) -> str:
        low, middle, high = (self.icdf(torch.tensor(p)).tolist() for p in (0.05, 0.5, 0.95))
        return f"BoundedNormal(median: {middle}, 90%: {low} to {high})"


def narrowed(unknown: Unknown, mean: Array, sd: Array) -> Distribution:
    """The unknown's distribution when its components' scores are normal with `mean` and `sd`."""
    old = unknown.distribution
    if (sd > 0.95).all() and (np.abs(mean) < 0.1).all():
        return old
    support: Any = getattr(old.support, "base_constraint", old.support)
    values = Quantiles(unknown.table).at(np.array([mean - sd, mean, mean + sd]))
    shaped = torch.from_numpy(values).reshape(3, *old.batch_shape, *old.event_shape)
    low, loc, high = biject_to(support).inv(shaped)
    scale = ((high - low).abs() / 2).maximum(1e-12 * loc.abs()).clamp(min=1e-300)
    new: Any = dist.Normal(loc, scale)
    if hasattr(support, "upper_bound") or np.any(np.array(getattr(support, "lower_bound", 0))):
        new = BoundedNormal(loc, scale, support)
    elif hasattr(support, "lower_bound"):
        new = dist.LogNormal(loc, scale)
    return new.to_event(len(old.event_shape))


def ensemble(covariance: Array, rng: np.random.Generator) -> Array:
    """`deviations[mode, value]`, whose sum under standard normal scores has that covariance.

    That holds on average over `rng`. Orthogonal directions stray less from it than free ones do.
    """
    count = len(covariance)
    directions = np.linalg.qr(rng.standard_normal((count, MODES)))[0] * np.sqrt(count / MODES)
    strengths, axes = np.linalg.eigh(covariance)
    return directions.T @ (axes * np.sqrt(np.maximum(strengths, 0.0))) @ axes.T
