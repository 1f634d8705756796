"""The search that is left after an encoder: semi-amortized inference (Kim et al. 2018).

The encoder has seen the whole run, so a filter that starts from its unknowns needs little
hindsight. Each fit is then checked against the likelihood, and gets the further work that it needs.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from scmdyn.abduction.contact_hypotheses import improved
from scmdyn.abduction.evidence import Mode, plausible, tuned
from scmdyn.abduction.riccati import moments
from scmdyn.abduction.search import search
from scmdyn.abduction.smoother import Fit, smoothed, whole
from scmdyn.encoders.mixture import Mixture
from scmdyn.model.gaussians import Gaussian
from scmdyn.model.state_space import StateSpaceModel

_CAUTION = 1.3  # the search counts the data a second time, so it widens the encoder's posterior
_DISTRUST = 2.0  # and a search in full widens it by this much
_LEAST_DOUBT = 0.05  # prior sd: the errors of many readings do not average out beyond this
_STRAINED = 3.0  # what one stretch's disturbances may cost, beyond those of a typical one
_APART = 4.0  # sd between the unknowns of two fits, beyond which they are two modes

Tick = Callable[[], object]


class Found(NamedTuple):
    """A mode at cautious scales, and the model with the outside causes that it needs."""

    model: StateSpaceModel
    fit: Fit


def searched(
    model: StateSpaceModel, mixtures: Sequence[Mixture], rng: np.random.Generator, tick: Tick
) -> list[Found]:
    """Fits from what an encoder says of each run, the best first. Pooled runs get one.

    With no encoder, or one to which the runs are new, the search is in full.
    """
    if all(each.novelty for each in mixtures):
        return [Found(*search(model, None, 1, rng, tick))]
    if len(model.runs) == 1:
        found = [_checked(model, guess, rng, tick) for guess in mixtures[0].modes]
        return sorted(found, key=lambda each: _cost(each, found[0]))
    estimates, sds = [], model.scales.cautious(model.runs)
    for index, guess in enumerate(_pooled(model, mixtures)):
        alone, fit = _checked(model.alone(index), guess, rng, tick)
        model, sds = model.with_run(index, alone.runs[0]), np.maximum(sds, fit.sds)
        estimates += fit.estimates(alone)
    return [Found(model, smoothed(whole(model, estimates, sds)))]


def with_other_modes(modes: list[Mode], others: Sequence[Found]) -> list[Mode]:
    """With those of `others` that have other unknowns, and stay plausible in the adapted model."""
    best, found = modes[0], list(modes)
    for model, fit in others:
        if np.isfinite(fit.cost) and all(_apart(mode.fit, fit) for mode in found):
            estimates = fit.estimates(model)
            if len(model.pooled) == len(best.model.pooled):  # else lengths were remeasured
                fit = smoothed(whole(best.model, estimates, best.fit.sds))
                if np.isfinite(fit.cost) and all(_apart(mode.fit, fit) for mode in found):
                    found.append(tuned(best.model, fit, best.profiles))
    return plausible(found)


def _checked(
    model: StateSpaceModel, guess: Gaussian, rng: np.random.Generator, tick: Tick
) -> Found:
    """A wrong turn shows as a stretch that needs large disturbances, or an outside cause."""
    guess = _without_labels(model, guess)
    brief = Found(*search(model, guess.widened(_CAUTION), 1, rng, tick, brief=True))
    if brief.fit.in_pieces and np.isfinite(brief.fit.cost):  # its pieces were searched in full
        return brief
    if _strained(brief):
        brief = brief._replace(fit=improved(brief.fit, rng, 2)[0])
    if not _strained(brief):
        return brief
    full = Found(*search(model, guess.widened(_DISTRUST), 1, rng, tick))
    return min(full, brief, key=lambda each: _cost(each, full))


def _without_labels(model: StateSpaceModel, guess: Gaussian) -> Gaussian:
    """An encoder gives scores. Those of gates and categories say nothing of their coordinates."""
    coordinates, count = model.stages[0].coordinates, len(guess.mean)
    labels = np.isin(np.arange(count), [*coordinates.gates, *coordinates.prior.categories])
    return guess.with_marginal(labels, np.zeros(count), np.eye(count)) if labels.any() else guess


def _strained(found: Found) -> bool:
    costs, fit = found.fit.process_costs, found.fit
    inflated = (fit.sds > found.model.scales.cautious(found.model.runs)).any()
    calm = np.isfinite(fit.cost) and costs.max() < _STRAINED + np.median(costs)
    return bool(not calm or inflated or found.model.runs[0].outside.any())


def _cost(found: Found, like: Found) -> tuple[int, float]:
    """What is given up to outside causes counts first, then the cost at the scales of `like`."""
    cost = found.fit.rescaled(like.fit.sds).cost
    finite = np.isfinite(cost)
    return (int(found.model.runs[0].outside.sum()), cost) if finite else (sys.maxsize, np.inf)


def _pooled(model: StateSpaceModel, mixtures: Sequence[Mixture]) -> Iterator[Gaussian]:
    """For each run, its own posterior, with what all runs say of the pooled unknowns."""
    shared, each = np.flatnonzero(model.pooled), [mixture.overall for mixture in mixtures]
    each = [model.prior if m.novelty else own for m, own in zip(mixtures, each, strict=True)]
    counts = [1 - len(each)] + [1] * len(each)  # each posterior holds the prior once
    precision, pull = np.zeros((len(shared),) * 2), np.zeros(len(shared))
    for count, gaussian in zip(counts, [model.prior, *each], strict=True):
        marginal = gaussian.marginal(shared)
        added = count * np.linalg.inv(marginal.widened(1.0).covariance)
        precision, pull = precision + added, pull + added @ marginal.mean
    variances, directions = np.linalg.eigh(precision)
    covariance = directions / np.maximum(variances, 1.0) @ directions.T
    mean, spread = np.zeros(len(model.pooled)), np.zeros((len(model.pooled),) * 2)
    mean[shared], spread[np.ix_(shared, shared)] = covariance @ pull, covariance
    for own in each:
        yield own.with_marginal(model.pooled, mean, spread).widened(1.0, _LEAST_DOUBT)


def _apart(fit: Fit, other: Fit) -> bool:
    unknowns, first = fit.stages[0].layout.unknowns, next(moments(fit.policy))
    mean, covariance = first.next_mean[unknowns], first.next_covariance[unknowns, unknowns]
    scores = other.linear[0].transition.values[None, unknowns]
    return bool(np.linalg.norm(Gaussian.of(mean, covariance).whitened(scores)) > _APART)
