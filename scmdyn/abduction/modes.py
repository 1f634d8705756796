"""The explanations of a chain's data that deserve a share of the posterior."""

from collections.abc import Callable, Iterator
from copy import copy
from typing import NamedTuple

import numpy as np

from scmdyn.abduction.contact_hypotheses import improved
from scmdyn.abduction.evidence import Tuned, tuned
from scmdyn.abduction.misfit import misfits, residuals
from scmdyn.abduction.riccati import moments
from scmdyn.abduction.search import search
from scmdyn.abduction.smoother import Fit, around, descend
from scmdyn.abduction.softness import soft_impacts
from scmdyn.abduction.splitting import resplit
from scmdyn.model.gaussians import Gaussian
from scmdyn.model.state_space import Chain

_EFFORTS = (1, 2)
_LOOSER, _LEAST_DOUBT = 4.0, 0.3  # the second is in prior sd
_MOST_MODES = 3
_CLEAR = 0.005  # a model error that is surely above this is no accident
_MANY, _MEASURED = 5, 4.5  # impacts, and the ratio of the ends of the kicks' interval
_SYSTEMATIC = 2.0
_NEGLIGIBLE = 6.0  # log evidence below the best
_CORRELATIONS = (0.3, 0.5, 0.7, 0.82, 0.9, 0.95, 0.98)


class Modes(NamedTuple):
    """`chain` is the one given, with the correlation of the noise that its data show."""

    chain: Chain
    found: list[Tuned]


def find_modes(
    chain: Chain, proposal: Gaussian | None, rng: np.random.Generator, tick: Callable[[], object]
) -> Modes:
    """Search, and search harder if the fit looks wrong."""
    best: tuple[Chain, Tuned, list[Fit]] | None = None
    for effort in _EFFORTS:
        fit = search(chain, rng, proposal, effort)
        if best is None and np.isfinite(fit.cost):
            chain, fit = resplit(chain, fit)
            if soft := soft_impacts(chain, fit):
                chain = chain.skipping(soft)
                fit = descend(chain, around(chain, chain.stages, fit.path, fit.sds), steps=30)
        tick()
        fit, *others = improved(chain, fit, rng, 1 + effort)
        own, mode = _with_correlation(chain, tuned(chain, fit))
        tick()
        gain = np.inf if best is None else _height(own, mode) - _height(*best[:2])
        if best is None or gain > 0:
            best = own, mode, others
        if effort == _EFFORTS[-1] or not misfits(best[0], best[1].fit):
            break
        proposal = _hindsight(best[0], best[1].fit)
    assert best is not None
    own, mode, others = best
    own, mode = _with_caution(own, mode)
    found = sorted([mode, *_kept(own, mode, others)], key=lambda each: -each.log_evidence)
    return Modes(own, [m for m in found if m.log_evidence > found[0].log_evidence - _NEGLIGIBLE])


def _hindsight(chain: Chain, fit: Fit) -> Gaussian:
    """What the whole run says about the unknowns, loosely, to guide a search through its start."""
    count, (_, covariance) = len(chain.coordinates), next(moments(fit.policy))
    first = len(fit.path[0].control)
    own = slice(first - count, first)
    mean = chain.coordinates.scores(fit.path[0].control[own])
    variances, directions = np.linalg.eigh(np.nan_to_num(covariance[own, own]))
    return Gaussian(mean, directions * np.sqrt(np.abs(variances))).widened(_LOOSER, _LEAST_DOUBT)


def _kept(chain: Chain, mode: Tuned, others: list[Fit]) -> Iterator[Tuned]:
    known = [mode.fit.contacts]
    for other in others[: _MOST_MODES - 1]:
        fit = descend(chain, around(chain, chain.stages, other.path, mode.fit.sds), steps=5)
        new = not any(np.array_equal(fit.contacts, contacts) for contacts in known)
        if new and Tuned(fit, mode.profiles).log_evidence > mode.log_evidence - 2 * _NEGLIGIBLE:
            known.append(fit.contacts)
            yield tuned(chain, fit, mode.profiles)


def _with_correlation(chain: Chain, mode: Tuned) -> tuple[Chain, Tuned]:
    """Raise the correlation of the noise for as long as that raises the evidence."""
    pairs = np.concatenate(
        [np.clip([z[1:], z[:-1]], -3, 3).reshape(2, -1) for z in residuals(chain, mode.fit)], axis=1
    )
    pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
    seen = pairs[0] @ pairs[1] / max(pairs[0] @ pairs[0], pairs.shape[1] / 4, 1)
    if seen < 0.05 + 2 / np.sqrt(1 + pairs.shape[1]):
        return chain, mode
    noises = [group for name, group in chain.scales.group.items() if name.endswith("noise")]
    for correlation in [c for c in _CORRELATIONS if c > seen - 0.1] or _CORRELATIONS[-1:]:
        other, sds = chain.with_correlation(correlation), mode.fit.sds.copy()
        if chain.correlation:  # the errors' fresh part stays as it was
            sds[noises] *= np.sqrt((1 - chain.correlation**2) / (1 - correlation**2))
        sds = chain.scales.sds(chain.scales.scores_of(sds))
        found = tuned(other, around(other, other.stages, mode.fit.path, sds))
        if _height(other, found) < _height(chain, mode):
            break
        chain, mode = other, found
    return chain, mode


def _with_caution(chain: Chain, mode: Tuned) -> tuple[Chain, Tuned]:
    """Data that clearly drift are not exact, so their impacts are not expected to be either.

    And kicks that many impacts clearly show stand for some law that the graph lacks. Its effects do
    not average out as those of independent kicks do, so they are taken to be larger than they look.
    """
    if not chain.scales.default:
        return chain, mode
    best, widths = mode.profiles.best, mode.profiles.widths
    (*_, drift, low), (*_, high) = chain.scales.sds(best + np.outer([-2, 2], widths))
    if low > _CLEAR and high < _MEASURED * low and mode.fit.contacts.sum() >= _MANY:
        scales = chain.scales.inexact(_SYSTEMATIC * mode.fit.sds[-1])
    elif drift > _CLEAR:
        scales = chain.scales.inexact(drift=mode.fit.sds[-2])
    else:
        return chain, mode
    chain, scores = copy(chain), scales.scores_of(mode.fit.sds)
    chain.scales, scores[-1] = scales, max(scores[-1], -1.0)
    return chain, tuned(chain, around(chain, chain.stages, mode.fit.path, scales.sds(scores)))


def _height(chain: Chain, mode: Tuned) -> float:
    """The log evidence, with the term that differs between correlations."""
    return mode.log_evidence - sum(np.log(s.measurement.shrink).sum() for s in chain.stages)
