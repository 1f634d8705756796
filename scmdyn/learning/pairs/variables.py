"""Everything that Algorithm 1 learns, as scores that are standard normal under the prior."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from scmdyn._arrays import Array
from scmdyn.learning.networks import prior_spread
from scmdyn.learning.pairs.changes import Change, apply
from scmdyn.learning.unknowns import Unknowns
from scmdyn.parameters.computed import with_formulas

_STEP = 1e-4  # of a coordinate, for the slope of its table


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
    """The common scores are the pooled variables, θ, and the `extra` ones of φ."""

    def __init__(self, unknowns: Unknowns, changes: Sequence[Change], extra: int) -> None:
        self._unknowns, self._changes, scene = unknowns, changes, unknowns.scene
        self._known = torch.tensor(np.nan_to_num(scene.known))
        self._first = None if scene.training is None else torch.tensor(scene.training.weights)
        spread = np.zeros(0) if scene.training is None else prior_spread(scene).ravel()
        #: The flat places of the weights that count, and their prior sd.
        self.used, self.spread = np.flatnonzero(spread), spread[spread > 0]
        self._sizes = [unknowns.count, len(self.used), extra, unknowns.by_own.shape[1]]

    def start(self, pairs: int) -> Scores:
        pooled, weights, extra, own = self._sizes
        common = np.zeros(pooled + weights + extra)
        return Scores(common, np.zeros((pairs, own)), pooled, pooled + weights)

    def settings(self, rows: Tensor) -> Settings:
        pooled, weights, extra, own = rows.split(self._sizes, 1)
        values, source = self._values(pooled, own), self._unknowns.prior.source
        filled = np.flatnonzero(source >= 0)
        factual = self._known.repeat(len(rows), 1)
        factual[:, filled] = values[:, source[filled]]
        formulas = self._unknowns.scene.formulas
        factual = with_formulas(formulas, factual)
        counterfactual = factual.clone()
        apply(self._changes, values[:, len(self._unknowns.prior) :], factual, counterfactual)
        cut = [column for change in self._changes for column in change.columns.flat]
        counterfactual = with_formulas([f for f in formulas if f.column not in cut], counterfactual)
        # Without gradients all windows can use one copy of the weights, which is faster.
        weights = weights if rows.requires_grad else weights[:1]
        return Settings(factual, counterfactual, self.network_weights(weights), extra)

    def network_weights(self, scores: Tensor) -> Tensor | None:
        """`[draw, row, unit]`"""
        if self._first is None:
            return None
        flat = self._first.flatten().expand(len(scores), -1)
        moved = flat.index_add(1, torch.tensor(self.used), scores * torch.tensor(self.spread))
        return moved.unflatten(1, self._first.shape)

    def _values(self, pooled: Tensor, own: Tensor) -> Tensor:
        """`Unknowns.at`, with its slope as the gradient."""
        unknowns = self._unknowns
        loading = torch.tensor(np.hstack([unknowns.by_pooled, unknowns.by_own]))
        offsets = torch.cat([pooled, own], 1) @ loading.T
        fixed = unknowns.mean + offsets.numpy(force=True)
        value, further = torch.tensor(unknowns.at(np.array([fixed, fixed + _STEP])))
        return value + (further - value) / _STEP * (offsets - offsets.detach())
