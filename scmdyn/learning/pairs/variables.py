"""Everything that Algorithm 1 learns, as scores that are standard normal under the prior."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from scmdyn._arrays import Array
from scmdyn.graph.prior import Prior, Quantiles
from scmdyn.graph.scene import Scene
from scmdyn.learning.networks import prior_spread
from scmdyn.learning.pairs.changes import Change


class Scores(NamedTuple):
    """`common[:]` holds for all pairs, and `own[pair, :]` are the unknowns that are not pooled.

    The first `declared` of the common scores are pooled unknowns and changes. θ follows, up to
    `physical`, and the rest are φ.
    """

    common: Array
    own: Array
    declared: int
    physical: int

    def rows(self, pair: Array) -> Tensor:
        """`[window, :]`, so that a backward pass gives each window its own gradient."""
        common = np.broadcast_to(self.common, (len(pair), len(self.common)))
        return torch.tensor(np.concatenate([common, self.own[pair]], axis=1))

    def energy(self) -> float:
        return float((self.common**2).sum() + (self.own**2).sum()) / 2


class Settings(NamedTuple):
    """U and E as `factual[window, column]`, U′ and E′ likewise, θ and φ."""

    factual: Tensor
    counterfactual: Tensor
    weights: Tensor | None
    difference: Tensor


class Variables:
    """The common scores are the pooled unknowns, the changes, θ, and the `extra` ones of φ."""

    def __init__(self, scene: Scene, pooled: Array, changes: Sequence[Change], extra: int) -> None:
        self._prior, self._changes = Prior(scene), changes
        self._amounts = Quantiles([row for change in changes for row in change.table])
        self._known = torch.tensor(np.nan_to_num(scene.known))
        self._order = np.argsort(np.argsort(~pooled, kind="stable"))
        self._first = None if scene.training is None else torch.tensor(scene.training.weights)
        spread = np.zeros(0) if scene.training is None else prior_spread(scene).ravel()
        #: The flat places of the weights that count, and their prior sd.
        self.used, self.spread = np.flatnonzero(spread), spread[spread > 0]
        ends = np.cumsum([0, pooled.sum(), len(self._amounts), len(self.used), extra]).tolist()
        self.unknowns, self.changes, self.weights, self._extra = map(slice, ends, ends[1:])
        self._sizes = [*np.diff(ends).tolist(), int((~pooled).sum())]

    def start(self, pairs: int) -> Scores:
        common, own = np.zeros(self._extra.stop), np.zeros((pairs, self._sizes[-1]))
        return Scores(common, own, self.weights.start, self._extra.start)

    def settings(self, rows: Tensor) -> Settings:
        pooled, changes, weights, extra, own = rows.split(self._sizes, 1)
        unknowns = _at(self._prior, torch.cat([pooled, own], 1)[:, self._order])
        filled = np.flatnonzero(self._prior.source >= 0)
        factual = self._known.repeat(len(rows), 1)
        factual[:, filled] = unknowns[:, self._prior.source[filled]]
        counterfactual = factual.clone()
        amounts = _at(self._amounts, changes).split([len(c.table) for c in self._changes], 1)
        for change, amount in zip(self._changes, amounts, strict=True):
            old = factual[:, change.columns] if change.relative else 1.0
            counterfactual[:, change.columns] = old * amount[..., None]
        # Without gradients all windows can use one copy of the weights, which is faster.
        weights = weights if rows.requires_grad else weights[:1]
        return Settings(factual, counterfactual, self._network_weights(weights), extra)

    def _network_weights(self, scores: Tensor) -> Tensor | None:
        """`[draw, row, unit]`"""
        if self._first is None:
            return None
        flat = self._first.flatten().expand(len(scores), -1)
        moved = flat.index_add(1, torch.tensor(self.used), scores * torch.tensor(self.spread))
        return moved.unflatten(1, self._first.shape)


def _at(quantiles: Quantiles, scores: Tensor) -> Tensor:
    """`Quantiles.at`, with its slope as the gradient."""
    fixed = scores.detach()
    value, slope = (
        torch.tensor(f(fixed.numpy(force=True))) for f in (quantiles.at, quantiles.slope)
    )
    return value + slope * (scores - fixed)
