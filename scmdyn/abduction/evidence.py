"""The posterior over the scales, from the Laplace evidence around a fit (MacKay 1992)."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import softmax
from scipy.stats import norm, qmc

from scmdyn._arrays import Array
from scmdyn.abduction.patch import PATCH, patch_of
from scmdyn.abduction.riccati import Policy, solve
from scmdyn.abduction.smoother import Fit, smoothed
from scmdyn.graph.quantiles import SCORES
from scmdyn.model.scales import Scales
from scmdyn.model.state_space import StateSpaceModel

_PROBES = np.array([-4.0, -2.0, 0.0, 2.0, 4.0])  # in widths
_FINE = np.linspace(-4.0, 4.0, 161)
_SPLINE = CubicSpline(_PROBES, np.eye(len(_PROBES)))(_FINE).T
_CLIFF = 30.0  # a fall in log evidence, beyond which it is compressed, or the spline would ring
_FIRST_WIDTH, _FIRST_NOISE_WIDTH = 0.4, 0.01  # in prior scores
NEGLIGIBLE = 6.0  # log evidence below the best
_ROUNDS, _PROFILES = 6, 3
# Proposals of scales are flattened by this power, since a profile is narrower than the marginal
# when scales are correlated.
_FLATTENED = 0.7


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


class Mode(NamedTuple):
    """A fit of a model at its best scales."""

    model: StateSpaceModel
    fit: Fit
    profiles: Profiles

    @property
    def log_evidence(self) -> float:
        """It prices the path itself, which the linear model does not."""
        policy, best = self.fit.policy, self.profiles.best
        return float(policy.log_volume[0] + policy.log_norm[0] - self.fit.cost - best @ best / 2)

    def bounds(self, sds: float) -> Array:
        """`[2, group]`: each scale at that many posterior sd below and above its best."""
        scores = self.profiles.best + np.outer([-sds, sds], self.profiles.widths)
        return self.model.scales.sds(scores)


def plausible(modes: list[Mode], margin: float = NEGLIGIBLE) -> list[Mode]:
    """The best mode, and then in order those whose log evidence is within `margin` of its own."""
    best, *others = sorted(modes, key=lambda mode: -mode.log_evidence)
    return [best, *(mode for mode in others if mode.log_evidence > best.log_evidence - margin)]


def tuned(model: StateSpaceModel, fit: Fit, like: Profiles | None = None) -> Mode:
    """Alternate between the best scales for the path and the best path for the scales."""
    scales = model.scales
    if model.layout.units > 2 * PATCH and model.divisible:  # each probe would cost their cube
        profiles = tuned(*patch_of(model, fit), like).profiles
        return Mode(model, smoothed(fit.rescaled(scales.sds(profiles.best)), enough=0.1), profiles)
    centre = scales.scores_of(fit.sds)
    is_noise = [scales.group[name] in scales.noises for name in scales.unknown]
    widths = np.where(is_noise, _FIRST_NOISE_WIDTH, _FIRST_WIDTH) if like is None else like.widths
    for _ in range(_ROUNDS):
        before = centre
        for _ in range(_PROFILES):
            profiles = _profiles(scales, fit, centre, widths)
            moved, centre = np.abs(profiles.best - centre) / widths, profiles.best
            at_the_edge = moved > _FINE[-3]
            found = np.where(at_the_edge, 2 * widths, np.maximum(profiles.widths, widths / 4))
            resolved, widths = found > widths / 2.5, np.minimum(found, 1.0)
            if (resolved & (moved < 1.5)).all():
                break
        forecast = fit.rescaled(scales.sds(centre))
        fit = smoothed(forecast, enough=0.1)
        as_forecast = abs(fit.policy.least_cost[0] - forecast.policy.least_cost[0]) < 1
        settled = (as_forecast and (moved < 1.5).all()) or (np.abs(centre - before) < widths).all()
        if resolved.all() and settled:
            break
    return Mode(model, fit, profiles)


def atoms(mode: Mode, policy: Policy, count: int, rng: np.random.Generator) -> tuple[Policy, Array]:
    """`policy` for each of `count` sets of scales, and the log of each set's prior weight."""
    scores, density = mode.profiles
    if not len(scores):
        return policy, np.zeros(1)
    density = softmax(_FLATTENED * np.log(density + 1e-300), axis=1)
    shares = qmc.Sobol(len(scores), seed=rng).random(count).T
    cells = np.sum(density.cumsum(axis=1)[:, None, :-1] < shares[..., None], axis=-1)
    drawn, proposal = (np.take_along_axis(table, cells, 1) for table in (scores, density))
    spacing = np.ptp(scores, axis=1)[:, None] / (len(_FINE) - 1) + 1e-300
    log_prior = (norm.logpdf(drawn) - np.log(proposal / spacing)).sum(axis=0) - np.log(count)
    return _at_scales(mode.model.scales, policy, drawn.T, True), log_prior


def _at_scales(scales: Scales, policy: Policy, scores: Array, feedback: bool) -> Policy:
    """A stray point stays one at any scale. But a disturbance shrinks with its scale, so its size
    on this path says nothing of whether it would be an outlier at another.
    """
    sds, process = scales.sds(scores), scales.process
    weighed_at = sds.copy()
    weighed_at[:, process] = policy.sds[0, process]
    return solve(policy.linear, sds, weighed_at=weighed_at, feedback=feedback)


def _profiles(scales: Scales, fit: Fit, centre: Array, widths: Array) -> Profiles:
    if not len(centre):
        return Profiles(np.zeros((0, 1)), np.zeros((0, 1)))
    probes = centre + np.diag(widths)[:, None] * _PROBES[:, None]
    probes, repeats = np.unique(probes.reshape(-1, len(centre)), axis=0, return_inverse=True)
    heights = _at_scales(scales, fit.policy, probes, False).log_evidence
    heights = np.nan_to_num(heights - np.square(probes).sum(axis=1) / 2, nan=-1e100, neginf=-1e100)
    heights = heights[repeats].reshape(len(centre), -1)
    drops = np.log1p((heights.max(axis=1, keepdims=True) - heights) / _CLIFF)
    scores = np.clip(centre[:, None] + widths[:, None] * _FINE, SCORES[0], SCORES[-1])
    return Profiles(scores, softmax(-_CLIFF * np.expm1(drops @ _SPLINE), axis=1))
