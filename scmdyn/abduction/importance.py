"""Importance sampling from the proposal, where that can stand in for the sampler."""

from math import ceil

import numpy as np
from scipy.special import softmax

from scmdyn._arrays import Array
from scmdyn.abduction.proposal import Particles, Proposal
from scmdyn.abduction.smc import CHAINS, Sample, first_draws, joined, pareto_k, resampled

_RELIABLE = 0.7  # Pareto k (Vehtari et al. 2024)
_EFFECTIVE = 0.25  # of the draws that were asked for: about what the sampler settles for
_DRAWS_A_BATCH = 1000  # that are picked from one batch of the proposal's
_MOST_BATCHES = 4  # times as many, beyond which tempering is the cheaper
_CLIPPED = 0.1  # the share of the weights that are cut down to one level


def importance_draws(
    proposal: Proposal, draws: int, rng: np.random.Generator, rough: bool
) -> Particles:
    """Enough of the proposal's draws to pick that many from, if a few batches of them are."""
    batches = ceil(draws / _DRAWS_A_BATCH)
    found = first_draws(proposal, rng, batches if rough else 1)
    for count in () if rough else range(1, _MOST_BATCHES * batches):
        share = _effective(found.log_weight) / _wanted(draws)
        if not count / (_MOST_BATCHES * batches) < share < 1:
            break
        found = joined([found, first_draws(proposal, rng)])
    return found


def reweighted(
    first: Particles, draws: int, rng: np.random.Generator, rough: bool
) -> Sample | None:
    """At least `draws` of the proposal's `first` draws, or None if their weights fail the check.

    A `rough` sample passes anyway, as its largest weights are clipped (Koblents and Míguez 2015).
    That drops the draws that left the data, and leans towards the proposal among the rest.
    """
    log_weight = first.log_weight
    if not np.isfinite(log_weight.reshape(CHAINS, -1)).any(axis=1).all():
        return None
    tail = pareto_k(log_weight)
    if not (tail < _RELIABLE and _effective(log_weight) >= _wanted(draws)):
        ceiling = np.sort(log_weight)[-int(_CLIPPED * len(log_weight))]
        if not (rough and np.isfinite(ceiling)):
            return None
        log_weight = np.minimum(log_weight, ceiling)
    weights, each = softmax(log_weight.reshape(CHAINS, -1), axis=1), -(-draws // CHAINS)
    rows = [chain * len(own) + resampled(own, each, rng) for chain, own in enumerate(weights)]
    # Independent draws have nothing to mix.
    return Sample(first.rows(np.concatenate(rows)), np.ones(1), np.full(1, np.inf), tail)


def _wanted(draws: int) -> float:
    return _EFFECTIVE * max(draws, _DRAWS_A_BATCH)


def _effective(log_weight: Array) -> float:
    return float(1 / np.square(softmax(log_weight)).sum())
