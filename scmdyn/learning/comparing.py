"""A descent that finds which pooled unknowns the runs do not share, and frees those."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import numpy as np

from scmdyn._arrays import Array
from scmdyn.learning.descent import NOTHING, SETTLED, Descent
from scmdyn.learning.heterogeneity import Heterogeneity, Studies, heterogeneity_of, least_gain
from scmdyn.learning.least_squares import Linearisation
from scmdyn.learning.misfit import Problem
from scmdyn.learning.windows import Stretch

_PARTING = 8  # steps in which each run may find its own values
# If a disagreement rests on so few windows, each gets this many new starts, in so many rounds.
_FEW, _MANY_TRIES, _ROUNDS = 3, 12, 3


class ComparingDescent(Descent):
    """Its problem has the random effects of `heterogeneity`. `options` are those of `Descent`."""

    def __init__(self, problem: Problem, stretches: Sequence[Stretch], *options: Any) -> None:
        super().__init__(problem, stretches, *options)
        # The groups of one episode, such as its held-out end, are one study.
        run_of = {stretch.group: id(stretch.run) for stretch in reversed(stretches)}
        episodes, unknowns = list(dict.fromkeys(run_of.values())), problem.unknowns
        self._study = np.array([episodes.index(run_of[group]) for group in sorted(run_of)])
        rivals = len(episodes) > 1 or unknowns.learned[unknowns.compared].any()
        self._comparing = rivals and unknowns.compared.any()
        self.heterogeneity = Heterogeneity.none(len(problem.between))

    def _compare_runs(self) -> bool:
        """Estimates the random effects afresh, and says whether there are or were any.

        Each run first finds its own values, since a misfit would hide how much they differ. What
        that shows is tested again once the other unknowns are shared.
        """
        if not self._comparing:
            return False
        trial, between = copy(self), np.ones(len(self._problem.between))
        for _ in range(2):
            trial._vary(between)
            trial.heterogeneity = heterogeneity_of(trial._studies())
            between = trial.heterogeneity.spread
            if not between.any():
                break
        if not between.any() and not self._problem.between.any():
            return False
        trial._vary(between)
        vars(self).update(vars(trial._reconciled() if between.any() else trial))
        return True

    def _reconciled(self) -> Self:
        """The same without random effects, if that fits as well once a few windows start anew.

        A window whose impacts come in the wrong order can make up for it with other values.
        """
        if not self._problem.scene.contacts:
            return self
        misfit, pooled, count = self.misfit(), copy(self), len(self._problem.between)
        pooled.heterogeneity = Heterogeneity.none(count)
        pooled._problem, pooled.estimate = self._problem.varied(np.zeros(count), self.estimate)

        def losses() -> Array:
            ours, theirs = (d._problem.residuals_of(d.windows, d.estimate) for d in (self, pooled))
            return (misfit.cost(theirs) - misfit.cost(ours))[0] * misfit.variance / misfit.cautious

        for _ in range(_ROUNDS):
            for _ in range(2):
                pooled.estimate = pooled.pooled_at(pooled.estimate).towards()
            worse = np.flatnonzero(losses() > least_gain(count) / 2)
            if not 0 < len(worse) <= _FEW:
                break
            pooled._retry(worse, _MANY_TRIES)
        return pooled if losses().sum() < least_gain(count) else self

    def _vary(self, between: Array) -> None:
        self._problem, self.estimate = self._problem.varied(between, self.estimate)
        for _ in range(_PARTING):
            if self._relax(2).max() < 1 + SETTLED * self.estimate.own.shape[1]:
                break

    def _studies(self) -> Studies:
        """Each episode's likelihood for its offsets, with its own unknowns integrated out."""
        unknowns, ones = self._problem.unknowns, np.ones(len(self._problem.between))
        problem, estimate = self._problem.varied(ones, self.estimate)
        near = Linearisation(problem, self.windows, estimate, NOTHING)
        joint, own = np.dstack(near.own_likelihoods()), unknowns.by_own.shape[1]
        follow = np.linalg.solve(joint[:, :own, :own] + np.eye(own), joint[:, :own, own:])
        found = np.zeros((self._study.max() + 1, len(ones), len(ones) + 1))
        np.add.at(found, self._study, joint[:, own:, own:] - joint[:, own:, :own] @ follow)
        loading, centre = unknowns.by_pooled[unknowns.compared], estimate.shared[: unknowns.count]
        return Studies(found[..., :-1], found[..., -1], loading, centre)
