"""Draws of the unknowns' scores: by listing every setting, or by tempering a population."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp, softmax

from scmdyn._arrays import Array
from scmdyn.model.gaussians import Gaussian

_KEPT = 0.4  # the share of the population that a rise in temperature leaves effective
_CLOSING = 4  # sweeps at the last temperature, of which all but the first are kept

#: The log likelihood `[walker, scale]` of one run, at the scores `[walker, :]` of all runs.
Likelihood = Callable[[Array], Array]


class Block(NamedTuple):
    """Scores that move together, and the runs that they bear on."""

    columns: Array
    runs: Sequence[int]


class Population(NamedTuple):
    """Weighted `scores[walker, :]`, with `heights[walker, scale]`: the log of likelihood × prior.

    The likelihood has the `power` 1, unless the sweeps ran out first.
    """

    scores: Array
    weights: Array
    heights: Array
    power: float


def listed(
    likelihoods: Sequence[Likelihood], log_prior: Array, levels: Sequence[tuple[Array, Array]]
) -> Population:
    """The exact posterior of unknowns that each have a few (probabilities, scores)."""
    chances, scores = (np.array(list(product(*(each[i] for each in levels)))) for i in range(2))
    heights = log_prior + sum(likelihood(scores) for likelihood in likelihoods)
    weights = softmax(logsumexp(heights, axis=1) + np.log(chances).sum(axis=1))
    return Population(scores, weights, heights, 1.0)


def tempered(
    likelihoods: Sequence[Likelihood],
    log_prior: Array,
    blocks: Sequence[Block],
    guess: Gaussian | None,
    count: int,
    sweeps: int,
    rng: np.random.Generator,
    tick: Callable[[], object],
) -> Population:
    """Sequential Monte Carlo from the prior. Half of the walkers start from `guess`, if given."""
    crowd = _Crowd(likelihoods, log_prior, blocks, guess, count, rng)
    while crowd.power < 1 and sweeps > _CLOSING:
        crowd.heat()
        for _ in range(3 if crowd.power < 1 else 0):
            sweeps -= 1
            tick()
            if crowd.sweep() > 0.15 or sweeps <= _CLOSING:
                break
    kept = []
    for _ in range(_CLOSING):
        crowd.sweep()
        tick()
        kept.append((crowd.scores.copy(), log_prior + crowd.each.sum(axis=0)))
    scores, heights = map(np.concatenate, zip(*kept[1:], strict=True))
    return Population(scores, np.full(len(scores), 1 / len(scores)), heights, crowd.power)


class _Crowd:
    """Walkers for start × (posterior / start) ** `power`, with the scales summed out."""

    def __init__(
        self,
        likelihoods: Sequence[Likelihood],
        log_prior: Array,
        blocks: Sequence[Block],
        guess: Gaussian | None,
        count: int,
        rng: np.random.Generator,
    ) -> None:
        self._likelihoods, self._log_prior, self._blocks = likelihoods, log_prior, blocks
        self._guess, self._rng, self.power = guess, rng, 0.0
        self.scores = rng.standard_normal((count, sum(len(block.columns) for block in blocks)))
        if guess is not None:
            self.scores[::2, : len(guess.mean)] = guess.sample(len(self.scores[::2]), rng)
        self.each = np.stack([likelihood(self.scores) for likelihood in likelihoods])

    def heat(self) -> None:
        gains = self._gains(self.scores, self.each)

        def spare(log_rise: float) -> float:
            return float(
                1 / np.square(softmax(np.exp(log_rise) * gains)).sum() - _KEPT * len(gains)
            )

        rise = 1 - self.power
        if spare(np.log(rise)) < 0:
            rise = float(np.exp(brentq(spare, -40.0, np.log(rise), xtol=0.01)))
        chosen = resampled(softmax(rise * gains), len(gains), self._rng)
        self.scores, self.each = self.scores[chosen], self.each[:, chosen]
        self.power = 1.0 if rise == 1 - self.power else self.power + rise

    def sweep(self) -> float:
        """One Metropolis step in each block. Gives the least share accepted."""
        shares = []
        for columns, runs in self._blocks:
            scores, each = self.scores.copy(), self.each.copy()
            scores[:, columns], ratio = self._proposed(self.scores[:, columns])
            for run in runs:
                each[run] = self._likelihoods[run](scores)
            ratio += self._log_density(scores, each) - self._log_density(self.scores, self.each)
            accepted = np.log(self._rng.random(len(ratio))) < ratio
            self.scores[accepted], self.each[:, accepted] = scores[accepted], each[:, accepted]
            shares.append(accepted.mean())
        return float(min(shares))

    def _proposed(self, old: Array) -> tuple[Array, Array]:
        """A step within a Gaussian fitted to the crowd, or a few scores afresh from the prior.

        Also gives the log of the chance of the way back over that of the way there.
        """
        rng, (count, width) = self._rng, old.shape
        spread = np.atleast_2d(np.cov(old.T))
        spread += np.diag(spread.diagonal() * width / count + 1e-12)
        fitted = Gaussian(old.mean(axis=0), np.linalg.cholesky(1.1 * spread))
        stride = rng.choice([1.0, 0.5, 0.2], (count, 1), p=[0.5, 0.35, 0.15])
        new = fitted.mean + np.sqrt(1 - stride**2) * (old - fitted.mean)
        new += stride * (fitted.sample(count, rng) - fitted.mean)
        ratio = fitted.log_density(old) - fitted.log_density(new)
        afresh = rng.random(count) < 0.25
        picked = (rng.integers(width, size=(count, 2, 1)) == np.arange(width)).any(axis=1)
        new[afresh] = np.where(picked, rng.standard_normal(old.shape), old)[afresh]
        ratio[afresh] = (np.square(new) - np.square(old))[afresh].sum(axis=1) / 2
        return new, ratio

    def _start(self, scores: Array) -> Array:
        """The log of the start's density over the prior's."""
        if self._guess is None:
            return np.zeros(len(scores))
        own = scores[:, : len(self._guess.mean)]
        return np.logaddexp(0, self._guess.log_density(own) + np.square(own).sum(axis=1) / 2)

    def _gains(self, scores: Array, each: Array) -> Array:
        return logsumexp(self._log_prior + each.sum(axis=0), axis=1) - self._start(scores)

    def _log_density(self, scores: Array, each: Array) -> Array:
        prior = -np.square(scores).sum(axis=1) / 2
        return prior + self._start(scores) + self.power * self._gains(scores, each)


def resampled(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Systematic, so each is drawn as near to its share as whole numbers allow."""
    return np.searchsorted(weights.cumsum()[:-1], (np.arange(count) + rng.random()) / count)
