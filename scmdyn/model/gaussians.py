"""Gaussians over the unknowns' scores, whose declared prior is the standard normal."""

from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array


class Gaussian(NamedTuple):
    mean: Array
    cholesky: Array

    @classmethod
    def of(cls, mean: Array, covariance: Array) -> "Gaussian":
        return cls(mean, np.linalg.cholesky(covariance + 1e-12 * np.eye(len(mean))))

    @property
    def covariance(self) -> Array:
        return self.cholesky @ self.cholesky.T

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        return self.mean + rng.standard_normal((count, len(self.mean))) @ self.cholesky.T

    def log_density(self, scores: Array) -> Array:
        """At `scores[draw, :]`, less the standard normal's at its centre."""
        white = np.linalg.solve(self.cholesky, (scores - self.mean).T)
        return -np.square(white).sum(axis=0) / 2 - np.log(self.cholesky.diagonal()).sum()

    def marginal(self, components: Array) -> "Gaussian":
        return Gaussian.of(self.mean[components], self.covariance[np.ix_(components, components)])

    def widened(self, factor: float, least: float = 1e-3) -> "Gaussian":
        """With each sd times `factor`, but at least `least` and nowhere wider than the prior's."""
        variances, directions = np.linalg.eigh(self.covariance)
        variances = np.clip(factor**2 * variances, least**2, 1.0)
        return Gaussian.of(self.mean, (directions * variances) @ directions.T)

    def given(self, prior: "Gaussian | None") -> "Gaussian":
        """This posterior, had the prior been `prior`."""
        if prior is None:
            return self
        own, other = np.linalg.inv(self.covariance), np.linalg.inv(prior.covariance)
        covariance = np.linalg.inv(own + other - np.eye(len(own)))
        return Gaussian.of(covariance @ (own @ self.mean + other @ prior.mean), covariance)


def matched(scores: Array, kept: Array) -> Gaussian:
    """The mean and covariance of `scores[draw, kept]`, and the declared prior for the others."""
    covariance = np.atleast_2d(np.cov(scores.T)) if len(kept) else np.zeros((0, 0))
    covariance = np.where(np.outer(kept, kept), covariance, np.eye(len(kept)))
    return Gaussian.of(scores.mean(axis=0) * kept, covariance)
