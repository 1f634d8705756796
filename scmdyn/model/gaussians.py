"""Gaussians over the unknowns' scores, whose declared prior is the standard normal."""

from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.belief import Belief


class Gaussian(NamedTuple):
    mean: Array
    cholesky: Array

    @classmethod
    def of(cls, mean: Array, covariance: Array) -> "Gaussian":
        return cls(mean, np.linalg.cholesky(covariance + 1e-12 * np.eye(len(mean))))

    @classmethod
    def standard(cls, size: int) -> "Gaussian":
        return cls(np.zeros(size), np.eye(size))

    @property
    def covariance(self) -> Array:
        return self.cholesky @ self.cholesky.T

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        return self.mean + rng.standard_normal((count, len(self.mean))) @ self.cholesky.T

    def whitened(self, scores: Array) -> Array:
        """`scores[draw, :]` as the standard normals that would give them."""
        return np.linalg.solve(self.cholesky, (scores - self.mean).T).T

    def log_density(self, scores: Array) -> Array:
        """At `scores[draw, :]`, less the standard normal's at its centre."""
        squares = np.square(self.whitened(scores)).sum(axis=1)
        return -squares / 2 - np.log(self.cholesky.diagonal()).sum()

    def marginal(self, components: Array) -> "Gaussian":
        return Gaussian.of(self.mean[components], self.covariance[np.ix_(components, components)])

    def with_marginal(self, marked: Array, mean: Array, covariance: Array) -> "Gaussian":
        """With another mean and covariance for the `marked` components, apart from the rest."""
        covariance = np.where(np.outer(marked, marked), np.nan_to_num(covariance), self.covariance)
        variances, directions = np.linalg.eigh(covariance * (marked == marked[:, None]))
        mean = np.where(marked, np.nan_to_num(mean), self.mean)
        return Gaussian.of(mean, (directions * np.abs(variances)) @ directions.T)

    def widened(self, factor: float, least: float = 1e-3) -> "Gaussian":
        """With each sd times `factor`, but at least `least` and nowhere wider than the prior's."""
        variances, directions = np.linalg.eigh(self.covariance)
        variances = np.clip(factor**2 * variances, least**2, 1.0)
        return Gaussian.of(self.mean, (directions * variances) @ directions.T)

    def given(self, belief: Belief | None) -> "Gaussian":
        """This posterior, had the prior been the Gaussian that is most like `belief`."""
        if belief is None:
            return self
        own, other = np.linalg.inv(self.covariance), np.linalg.inv(belief.covariance)
        covariance = np.linalg.inv(own + other - np.eye(len(own)))
        return Gaussian.of(covariance @ (own @ self.mean + other @ belief.mean), covariance)
