"""An encoder's Gaussian as a posterior over unknowns of which some have a few values."""

from itertools import product

import numpy as np
from scipy.special import log_softmax

from scmdyn._arrays import Array
from scmdyn.graph.prior import Prior
from scmdyn.model.gaussians import Gaussian

_MOST_SETTINGS = 1024  # in one group of unknowns


class Levelled:
    """The Gaussian over the standard normal is the likelihood. Here it weighs the listed values.

    Discrete unknowns are chosen in `groups`, each given those before it, and then the `smooth`
    ones. Methods take `scores[..., component]`, filled in as far as that.
    """

    def __init__(self, prior: Prior, gaussian: Gaussian) -> None:
        self._prior, self._gaussian = prior, gaussian
        self.smooth, self.groups, size = np.flatnonzero(~prior.discrete), list[list[int]](), np.inf
        for component in np.flatnonzero(prior.discrete).tolist():
            count = len(prior.levels(component)[0])
            if size * count > _MOST_SETTINGS:
                self.groups, size = [*self.groups, []], 1
            self.groups[-1].append(component)
            size *= count

    def settings(self, index: int) -> tuple[Array, Array]:
        """A group's settings as scores, and the log of their prior over the standard normal."""
        levels = [self._prior.levels(component) for component in self.groups[index]]
        chances, settings = (np.array(list(product(*(x[i] for x in levels)))) for i in (1, 2))
        return settings, np.log(chances).sum(axis=1) + np.sum(settings**2, axis=1) / 2

    def choices(self, index: int, scores: Array) -> tuple[Array, Array]:
        """A group's `settings[setting, component]` as scores, and their log probabilities."""
        settings, log_odds = self.settings(index)
        mean, cholesky = self._given(self.groups[index], self.groups[:index], scores)
        whitener = np.linalg.inv(cholesky).T
        white = settings @ whitener
        heights = log_odds - np.sum(white**2, axis=1) / 2
        return settings, log_softmax(heights + mean @ whitener @ white.T, axis=-1)

    def rest(self, scores: Array) -> tuple[Array, Array]:
        """The mean and the factor of the `smooth` scores."""
        return self._given(self.smooth.tolist(), self.groups, scores)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        if not self.groups:
            return self._gaussian.sample(count, rng)
        scores = np.zeros((count, len(self._prior)))
        for index, group in enumerate(self.groups):
            settings, heights = self.choices(index, scores if index else scores[:1])
            below = np.exp(heights).cumsum(axis=1)[:, :-1] < rng.random((count, 1))
            scores[:, group] = settings[below.sum(axis=1)]
        mean, cholesky = self.rest(scores)
        scores[:, self.smooth] = mean + rng.standard_normal(mean.shape) @ cholesky.T
        return scores

    def log_ratio(self, scores: Array) -> Array:
        """The log of the density of `sample` over the declared prior's, at `scores[draw, :]`."""
        (mean, cholesky), smooth = self.rest(scores), scores[:, self.smooth]
        whitened = np.linalg.solve(cholesky, (smooth - mean).T).T
        found = (np.square(smooth) - np.square(whitened)).sum(axis=1) / 2
        found -= np.log(cholesky.diagonal()).sum()
        for index, group in enumerate(self.groups):
            (settings, heights), (_, log_odds) = self.choices(index, scores), self.settings(index)
            chosen = np.abs(scores[:, None, group] - settings).sum(axis=2).argmin(axis=1)
            log_chances = log_odds - np.square(settings).sum(axis=1) / 2
            found += (heights - log_chances)[np.arange(len(scores)), chosen]
        return found

    def _given(
        self, own: list[int], earlier: list[list[int]], scores: Array
    ) -> tuple[Array, Array]:
        known = [component for group in earlier for component in group]
        (mean, factor), count = self._gaussian.marginal(np.array(known + own, int)), len(known)
        gain = factor[count:, :count] @ np.linalg.inv(factor[:count, :count])
        return mean[count:] + (scores[..., known] - mean[:count]) @ gain.T, factor[count:, count:]
