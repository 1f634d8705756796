"""The posterior over the scales, from the Laplace evidence around a fit."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import softmax
from scipy.stats import qmc

from scmdyn._arrays import Array
from scmdyn.abduction.riccati import Policy, solve
from scmdyn.abduction.smoother import Fit, around, descend
from scmdyn.graph.quantiles import SCORES
from scmdyn.model.state_space import Chain

_PROBES = np.array([-4.0, -2.0, 0.0, 2.0, 4.0])  # in widths
_FINE = np.linspace(-4.0, 4.0, 161)
_ROUNDS = 12


class Profiles(NamedTuple):
    """Each scale's `density[scale, point]` at its prior `scores`, with the others at their best."""

    scores: Array
    density: Array

    @property
    def best(self) -> Array:
        return np.take_along_axis(self.scores, self.density.argmax(axis=1)[:, None], 1)[:, 0]

    @property
    def widths(self) -> Array:
        mean = np.sum(self.density * self.scores, axis=1, keepdims=True)
        return np.sqrt(np.sum(self.density * (self.scores - mean) ** 2, axis=1))


class Tuned(NamedTuple):
    """A mode at its best scales."""

    fit: Fit
    profiles: Profiles

    @property
    def log_evidence(self) -> float:
        """For comparing modes. It prices the path itself, which the linear model does not."""
        policy, best = self.fit.policy, self.profiles.best
        return float(policy.log_volume[0] + policy.log_norm[0] - self.fit.cost - best @ best / 2)


def tuned(chain: Chain, fit: Fit, like: Profiles | None = None) -> Tuned:
    """Alternate between the best scales for the path and the best path for the scales."""
    scales = chain.scales
    centre, widths = scales.scores_of(fit.sds), np.full(len(scales.unknown), 0.4)
    widths[[name.endswith("noise") for name in scales.unknown]] = 0.01
    if like is not None:
        widths = like.widths
    for _ in range(_ROUNDS):
        before = centre
        for _ in range(3):
            profiles = _profiles(chain, fit, centre, widths)
            moved, centre = np.abs(profiles.best - centre) / widths, profiles.best
            found = np.where(moved > 3.9, 2 * widths, np.maximum(profiles.widths, widths / 4))
            resolved, widths = found > widths / 2.5, np.minimum(found, 1.0)
            if (resolved & (moved < 1.5)).all():
                break
        fit = descend(chain, around(chain, fit.stages, fit.path, scales.sds(centre)), enough=0.1)
        if (resolved & (np.abs(centre - before) < widths)).all():
            break
    return Tuned(fit, profiles)


def atoms(chain: Chain, mode: Tuned, count: int, rng: np.random.Generator) -> tuple[Policy, Array]:
    """A policy for each of `count` sets of scales, and the log of each set's prior weight."""
    scores, density = mode.profiles
    if not len(scores):
        return mode.fit.policy, np.zeros(1)
    # Flattened, since a profile is narrower than the marginal when scales are correlated.
    density = softmax(0.7 * np.log(density + 1e-300), axis=1)
    shares = qmc.Sobol(len(scores), seed=rng).random(count).T
    cells = np.array([np.searchsorted(p.cumsum()[:-1], u) for p, u in zip(density, shares)])  # noqa: B905
    drawn, proposal = (np.take_along_axis(table, cells, 1) for table in (scores, density))
    policy = solve(mode.fit.policy.linear, chain.scales.sds(drawn.T))
    return policy, -(drawn**2 / 2 + np.log(proposal / np.ptp(scores, axis=1)[:, None])).sum(axis=0)


def _profiles(chain: Chain, fit: Fit, centre: Array, widths: Array) -> Profiles:
    if not len(centre):
        return Profiles(np.zeros((0, 1)), np.zeros((0, 1)))
    probes = centre + np.diag(widths)[:, None] * _PROBES[:, None]
    probes = probes.reshape(-1, len(centre))
    heights = solve(fit.policy.linear, chain.scales.sds(probes)).log_evidence
    heights = (heights - np.square(probes).sum(axis=1) / 2).reshape(len(centre), -1)
    # A cliff on one side would make the spline ring.
    drops = np.log1p((heights.max(axis=1, keepdims=True) - heights) / 30)
    smooth = -30 * np.expm1(CubicSpline(_PROBES, drops, axis=1)(_FINE))
    scores = np.clip(centre[:, None] + widths[:, None] * _FINE, SCORES[0], SCORES[-1])
    return Profiles(scores, softmax(smooth, axis=1))
