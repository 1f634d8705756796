"""What earlier runs taught about the unknowns jointly: correlations, modes and discrete values."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, ndtr, ndtri, softmax

from scmdyn._arrays import Array

_MOST_CLASSES = 8
_EM_STEPS = 30
# Each class counts this many made-up draws from the declared prior of a discrete unknown, so a
# later run can still prove a value that no draw had.
_PSEUDOCOUNT = 0.1
_RIDGE = 1e-12


@dataclass(frozen=True, eq=False)
class Belief:
    """A prior over `scores[..., component]`, in place of independent standard normals.

    It is a latent class model (Lazarsfeld and Henry 1968). A class has the probability
    `weights[class]`. Within it the continuous scores are Gaussian, and each discrete component i
    takes its levels with the probabilities `chances[i][class, level]`, where its own prior gives
    them `declared[i][level]`. In `means[class, component]` and `covariances`, a discrete component
    is an independent standard normal.
    """

    weights: Array
    means: Array
    covariances: Array
    declared: Mapping[int, Array] = field(default_factory=dict)
    chances: Mapping[int, Array] = field(default_factory=dict)

    @classmethod
    def of_draws(
        cls, scores: Array, declared: Mapping[int, Array], kept: Array, independent: float
    ) -> "Belief":
        """Fitted to the components `kept` of `scores[draw, component]`. The rest stay as declared.

        Classes are split while that lowers the BIC (Schwarz 1978), for which the draws count as
        this many `independent` ones.
        """
        discrete = np.isin(np.arange(len(kept)), list(declared))
        smooth = np.sum(kept & ~discrete)
        free = smooth * (smooth + 3) / 2 + np.sum(kept & discrete) + 1

        def criterion(belief: Belief) -> float:
            fit = independent * belief.log_ratio(scores).mean()
            return len(belief.weights) * free * np.log(independent) / 2 - fit

        best = _maximised(scores, declared, kept, np.ones((len(scores), 1)))
        while len(best.weights) < _MOST_CLASSES and kept.any():
            for members in _splits(scores * kept, best._memberships(scores)):
                for _ in range(_EM_STEPS):
                    trial = _maximised(scores, declared, kept, members)
                    members = trial._memberships(scores)
                if criterion(trial) < criterion(best):
                    best = trial
                    break
            else:
                break
        return best

    @classmethod
    def independent(cls, count: int, declared: Mapping[int, Array]) -> "Belief":
        """The belief that adds nothing to the priors of `count` components."""
        chances = {component: own[None] for component, own in declared.items()}
        return cls(np.ones(1), np.zeros((1, count)), np.eye(count)[None], declared, chances)

    @cached_property
    def mean(self) -> Array:
        return self.weights @ self.means

    @cached_property
    def covariance(self) -> Array:
        offsets = self.means - self.mean
        between = offsets.T @ (self.weights[:, None] * offsets)
        return between + np.tensordot(self.weights, self.covariances, 1)

    def marginal(self, components: Array) -> "Belief":
        places = {old: new for new, old in enumerate(components.tolist()) if old in self.declared}
        return Belief(
            self.weights,
            self.means[:, components],
            self.covariances[:, components][:, :, components],
            {new: self.declared[old] for old, new in places.items()},
            {new: self.chances[old] for old, new in places.items()},
        )

    def embedded(self, places: Array, count: int, declared: Mapping[int, Array]) -> "Belief":
        """Over `count` components, of which its own take these `places`. The rest are independent.

        `declared` is that of all the discrete components.
        """
        classes = len(self.weights)
        means, covariances = np.zeros((classes, count)), np.tile(np.eye(count), (classes, 1, 1))
        means[:, places] = self.means
        covariances[:, places[:, None], places] = self.covariances
        chances = {component: np.tile(own, (classes, 1)) for component, own in declared.items()}
        chances |= {int(places[component]): own for component, own in self.chances.items()}
        return Belief(self.weights, means, covariances, declared, chances)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        classes = rng.choice(len(self.weights), count, p=self.weights)
        scores = rng.standard_normal((count, self.means.shape[1]))
        for index, (mean, factor) in enumerate(zip(self.means, self.factors, strict=True)):
            scores[classes == index] = mean + scores[classes == index] @ factor.T
        for component, declared in self.declared.items():
            below = self.chances[component].cumsum(axis=1)[classes, :-1] < rng.random((count, 1))
            middles = ndtri(declared.cumsum() - declared / 2)
            scores[:, component] = middles[below.sum(axis=1)]
        return scores

    def log_ratio(self, scores: Array) -> Array:
        """The log of its density over that of the declared prior, at `scores[draw, component]`."""
        return logsumexp(self._by_class(scores), axis=1)

    @cached_property
    def factors(self) -> Array:
        """The Cholesky factor of each class's covariance."""
        return np.linalg.cholesky(self.covariances + _RIDGE * np.eye(self.means.shape[1]))

    def _by_class(self, scores: Array) -> Array:
        """`[draw, class]`: each class's term of `log_ratio`."""
        white = np.linalg.solve(self.factors, (scores - self.means[:, None]).mT)
        log_volumes = np.log(self.factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
        terms = np.log(self.weights) - log_volumes - np.square(white).sum(axis=1).T / 2
        terms += np.square(scores).sum(axis=1, keepdims=True) / 2
        for component, declared in self.declared.items():
            level = _levels(scores[:, component], declared)
            terms += np.log(self.chances[component] / declared).T[level]
        return terms

    def _memberships(self, scores: Array) -> Array:
        return softmax(self._by_class(scores), axis=1)


def _levels(scores: Array, declared: Array) -> Array:
    return np.searchsorted(declared.cumsum()[:-1], ndtr(scores))


def _maximised(scores: Array, declared: Mapping[int, Array], kept: Array, members: Array) -> Belief:
    """The M-step of EM (Dempster, Laird and Rubin 1977), given `members[draw, class]`."""
    smooth = kept & ~np.isin(np.arange(len(kept)), list(declared))
    counts = members.sum(axis=0) + _RIDGE
    means = members.T @ (scores * smooth) / counts[:, None]
    offsets = scores * smooth - means[:, None]
    scatter = (offsets * members.T[..., None]).mT @ offsets
    # One draw's worth of the whole sample's spread keeps a small class from collapsing.
    whole = (scores - scores.mean(axis=0)) * smooth
    covariances = (scatter + whole.T @ whole / len(scores)) / (counts[:, None, None] + 1)
    chances = {}
    for component, own in declared.items():
        taken = np.eye(len(own))[_levels(scores[:, component], own)] * kept[component]
        tally = members.T @ taken + _PSEUDOCOUNT * own
        chances[component] = tally / tally.sum(axis=1, keepdims=True)
    return Belief(counts / counts.sum(), means, covariances + np.diag(~smooth), declared, chances)


def _splits(scores: Array, members: Array) -> Iterator[Array]:
    """`members` with each class in turn cut in two, starting with the least like a Gaussian.

    The cut is across the direction whose kurtosis is furthest from a Gaussian's, among the
    components and the principal axes (Peña and Prieto 2001).
    """
    cuts, likeliest = [], members.argmax(axis=1)
    for index in np.unique(likeliest):
        own = likeliest == index
        offsets = scores - scores[own].mean(axis=0)
        axes = np.linalg.eigh(offsets[own].T @ offsets[own])[1]
        along = np.hstack([offsets @ axes, offsets])
        along = along[:, along[own].var(axis=0) > _RIDGE]
        if along.size:
            kurtosis = np.mean(along[own] ** 4, axis=0) / along[own].var(axis=0) ** 2
            oddness = np.abs(np.log(kurtosis / 3))
            cuts.append((own.sum() * oddness.max(), index, along[:, oddness.argmax()] > 0))
    for _, index, beyond in sorted(cuts, key=lambda cut: -cut[0]):
        split = np.column_stack([members, members[:, index] * beyond])
        split[:, index] *= ~beyond
        yield split
