"""What an encoder says of one run: a mixture of Gaussians over the unknowns' scores."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from scmdyn._arrays import Array
from scmdyn.encoders.levels import Levelled
from scmdyn.graph.belief import Belief
from scmdyn.graph.prior import Prior
from scmdyn.model.gaussians import Gaussian

_NEGLIGIBLE = 0.01  # of the weight
_APART = 4.0  # sd between two means, beyond which they are two modes


class Mixture(NamedTuple):
    """`novelty` is a sentence on why the encoder cannot be trusted with this run, or ""."""

    weights: Array
    parts: list[Gaussian]
    novelty: str = ""

    @property
    def overall(self) -> Gaussian:
        """The Gaussian with its mean and covariance."""
        if len(self.parts) == 1:
            return self.parts[0]
        means = np.array([part.mean for part in self.parts])
        mean, within = self.weights @ means, [part.covariance for part in self.parts]
        between = (means - mean).T * self.weights @ (means - mean)
        return Gaussian.of(mean, between + np.tensordot(self.weights, within, 1))

    @property
    def modes(self) -> list[Gaussian]:
        """The parts that are worth a search of their own, the weightiest first."""
        first, *others = np.argsort(-self.weights)
        found = [self.parts[first]]
        for part in (self.parts[i] for i in others if self.weights[i] > _NEGLIGIBLE):
            if all(np.linalg.norm(each.whitened(part.mean[None])) > _APART for each in found):
                found.append(part)
        return found

    def given(self, belief: Belief | None) -> "Mixture":
        """This posterior, had the prior been the Gaussian that is most like `belief`."""
        if belief is None:
            return self
        parts = [each.given(belief) for each in self.parts]
        prior = Gaussian.of(belief.mean, belief.covariance)
        # By Bayes' rule at any one point, each part's evidence is prior × likelihood ÷ posterior.
        heights = [
            (prior.log_density(at) + old.log_density(at) - new.log_density(at)).item()
            + np.square(at).sum() / 2
            for old, new in zip(self.parts, parts, strict=True)
            for at in [new.mean[None]]
        ]
        return self._replace(weights=softmax(np.log(self.weights + 1e-300) + heights), parts=parts)

    def sample(self, prior: Prior, count: int, rng: np.random.Generator) -> Array:
        """Scores, in which each discrete unknown is at one of its levels."""
        if len(self.parts) == 1:
            return Levelled(prior, self.parts[0]).sample(count, rng)
        pairs = zip(self.parts, rng.multinomial(count, self.weights), strict=True)
        drawn = [Levelled(prior, part).sample(own, rng) for part, own in pairs if own]
        return rng.permutation(np.concatenate(drawn))
