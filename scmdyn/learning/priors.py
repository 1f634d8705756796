"""Draws of the unknowns as a scene's new priors: a marginal for each site, and a joint belief."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from scipy.special import ndtri
from torch import Tensor
from torch.distributions import Distribution, biject_to, constraints

from scmdyn._arrays import Array
from scmdyn.graph.belief import Belief
from scmdyn.graph.choices import OneOf
from scmdyn.graph.learned import with_priors
from scmdyn.graph.prior import Prior, Quantiles
from scmdyn.graph.quantiles import SCORES
from scmdyn.graph.scene import Scene, Unknown

# A marginal has the draws' median. Its own central interval holds theirs, from the first of these
# quantiles to the opposite one, and its table holds their interval from the second.
_CENTRAL, _OUTER = 0.05, 0.001
# A prior stays if the mean and sd of its scores move by less, or each chance p by less × √p.
_SAME_MEAN, _SAME_SD, _SAME_CHANCE = 0.1, 0.05, 0.05
_PSEUDOCOUNT = 0.1  # leaves a later run the means to prove a value that no draw has
_INDEPENDENT = 400  # draws that the belief counts, which bounds the detail worth a class
_ROUNDING = 1e3  # the least sd, in steps of a float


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


def with_draws(scene: Scene, values: Array, taught: Array) -> Scene:
    """The scene whose prior is like `values[draw, component]`. Only the `taught` sites change."""
    sites = Prior(scene).sites
    changed = [u for u in scene.unknowns if taught[sites[u.site]].any()]
    new = with_priors(scene, {u.site: _marginal(u, values[:, sites[u.site]]) for u in changed})
    prior, kept = Prior(new), np.flatnonzero(taught | (scene.belief is not None))
    if not len(kept):
        return new
    chances = prior.chances
    declared = {i: chances[old] for i, old in enumerate(kept.tolist()) if old in chances}
    scores, every = prior.scores_of(values)[:, kept], np.ones(len(kept), bool)
    belief = Belief.of_draws(scores, declared, every, _INDEPENDENT)
    return replace(new, belief=belief.embedded(kept, len(prior), prior.chances))


def _marginal(unknown: Unknown, values: Array) -> Distribution:
    old, table = unknown.distribution, Quantiles(unknown.table)
    if table.discrete.all():
        return _listed(unknown, values)
    scores = table.scores_of(values)
    moved, rescaled = np.abs(scores.mean(axis=0)), np.abs(scores.std(axis=0) - 1)
    if (moved < _SAME_MEAN).all() and (rescaled < _SAME_SD).all():
        return old
    support: Any = getattr(old.support, "base_constraint", old.support)
    ends = np.quantile(values, [0.5, _CENTRAL, 1 - _CENTRAL, _OUTER, 1 - _OUTER], axis=0)
    shaped = torch.from_numpy(ends).reshape(len(ends), *old.batch_shape, *old.event_shape)
    loc, *others = biject_to(support).inv(shaped)
    central, outer = (torch.stack(others) - loc).abs().split(2)
    scale = torch.maximum(central.amax(0) / ndtri(1 - _CENTRAL), outer.amax(0) / SCORES[-1])
    scale = scale.maximum(_ROUNDING * torch.finfo(loc.dtype).eps * loc.abs()).clamp(min=1e-300)
    new: Any = dist.Normal(loc, scale)
    if hasattr(support, "upper_bound") or np.any(np.array(getattr(support, "lower_bound", 0))):
        new = BoundedNormal(loc, scale, support)
    elif hasattr(support, "lower_bound"):
        new = dist.LogNormal(loc, scale)
    return new.to_event(len(old.event_shape))


def _listed(unknown: Unknown, values: Array) -> Distribution:
    old, table = unknown.distribution, Quantiles(unknown.table)
    possible = np.union1d(unknown.table, values)
    before = np.zeros((len(table), len(possible)))
    for component, row in enumerate(before):
        levels, chances, _ = table.levels(component)
        row[np.searchsorted(possible, levels)] = chances
    counts = (values[..., None] == possible).sum(axis=0) + _PSEUDOCOUNT * (before > 0)
    after = counts / counts.sum(axis=1, keepdims=True)
    if (np.abs(after - before) <= _SAME_CHANCE * np.sqrt(before) + 1 / len(values)).all():
        return old
    probs = torch.from_numpy(after).reshape(*old.batch_shape, *old.event_shape, -1)
    return OneOf(possible.tolist(), probs).to_event(len(old.event_shape))
