"""Whether runs share an unknown: a random-effects meta-analysis of their own likelihoods.

Run i has the coordinates μ + τ ηᵢ, with ηᵢ standard normal and one τ for each component. The
restricted likelihood of τ (Patterson and Thompson 1971) has μ and every ηᵢ integrated out.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from scipy.stats import chi2

from scmdyn._arrays import Array

#: The values that τ may take. The declared prior has an sd of 1.
SPREADS = np.geomspace(1e-6, 4.0, 120)
_FALSE_ALARMS = 0.01  # the chance that runs which agree are found to differ in anything
_TIE = 3.0  # components whose log likelihoods are this close explain a disagreement equally well
_SWEEPS = 4


class Studies(NamedTuple):
    """Run i gives an offset x the log likelihood `slope[i]·x − x·curvature[i]·x / 2`.

    The offset of μ is `loading @ (z − centre)`, where z is standard normal.
    """

    curvature: Array
    slope: Array
    loading: Array
    centre: Array

    def log_likelihood(self, spreads: Array) -> Array:
        """That of each τ in `spreads[trial, component]`."""
        varied = np.flatnonzero(spreads.any(axis=0))
        scale = spreads[:, None, varied, None]
        rows = scale * np.dstack([self.curvature, self.slope])[:, varied]
        precision = rows[..., varied] * scale.mT + np.eye(len(varied))
        taken = np.einsum("trvi,trvj->tij", rows, np.linalg.solve(precision, rows), optimize=True)
        of_runs = taken[:, -1, -1] - np.linalg.slogdet(precision)[1].sum(axis=1)
        curvature = self.curvature.sum(axis=0) - taken[:, :-1, :-1]
        slope = (self.slope.sum(axis=0) - taken[:, :-1, -1]) @ self.loading - self.centre
        precision = self.loading.T @ curvature @ self.loading + np.eye(len(self.centre))
        of_mean = (slope[:, None] @ np.linalg.solve(precision, slope[..., None]))[:, 0, 0]
        return (of_runs + of_mean - np.linalg.slogdet(precision)[1]) / 2

    def profile(self, spread: Array, component: int) -> Array:
        """The log likelihood with one component of `spread` at each of `SPREADS`."""
        spreads = np.tile(spread, (len(SPREADS), 1))
        spreads[:, component] = SPREADS
        return self.log_likelihood(spreads)


class Heterogeneity(NamedTuple):
    """`chances[component, spread]`: the posterior of τ over `SPREADS`. It is zero if runs agree."""

    chances: Array

    @classmethod
    def none(cls, count: int) -> "Heterogeneity":
        return cls(np.zeros((count, len(SPREADS))))

    @property
    def spread(self) -> Array:
        """The mean of τ."""
        return self.chances @ SPREADS

    def offsets(self, count: int, rng: np.random.Generator) -> Array:
        """`[draw, component]`: τ η for new runs."""
        offsets = np.zeros((count, len(self.chances)))
        for component in np.flatnonzero(self.spread):
            spreads = rng.choice(SPREADS, count, p=self.chances[component])
            offsets[:, component] = spreads * rng.standard_normal(count)
        return offsets


def least_gain(count: int) -> float:
    """In log likelihood, for a random effect in one of `count` components.

    τ = 0 is on the boundary, so half of the gains are zero (Self and Liang 1987).
    """
    return float(chi2.isf(2 * _FALSE_ALARMS / count, 1)) / 2


def heterogeneity_of(studies: Studies) -> Heterogeneity:
    """Frees components by stepwise selection, with likelihood-ratio tests of τ = 0."""
    count = len(studies.loading)
    needed = least_gain(count)
    found, ties = Heterogeneity.none(count), list[Array]()
    while len(rest := np.flatnonzero(found.spread == 0)):
        gains = np.array([studies.profile(found.spread, i).max() for i in rest.tolist()])
        gains -= studies.log_likelihood(found.spread[None])
        if not gains.max() > needed:
            break
        ties.append(rest[gains > max(needed, gains.max() - _TIE)])
        found = _posterior(studies, np.concatenate(ties))
    for tie in ties[:-1]:  # an early choice may only have stood in for later ones
        without = _posterior(studies, np.setdiff1d(np.flatnonzero(found.spread), tie))
        whole, less = studies.log_likelihood(np.array([found.spread, without.spread]))
        found = found if whole - less > needed else without
    return found


def _posterior(studies: Studies, free: Array) -> Heterogeneity:
    """Each τ given the means of the others, in turn, from a start at which all are large.

    Its prior is the reference prior (Bodnar et al. 2017), under which a new run has Student's t
    distribution, tapered off beyond the width of the declared prior.
    """
    found = Heterogeneity.none(len(studies.loading))
    found.chances[free, -1] = 1.0
    for _ in range(_SWEEPS if len(free) > 1 else 1):
        spread = found.spread
        for component in free:
            signal = np.outer(SPREADS**2, studies.curvature[:, component, component])
            prior = np.log(np.linalg.norm(signal / (1 + signal), axis=1)) - SPREADS**2 / 2
            found.chances[component] = softmax(studies.profile(spread, component) + prior)
    return found
