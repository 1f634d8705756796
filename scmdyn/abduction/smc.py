"""Turns the proposal into the exact posterior: tempering, and then Metropolis moves.

Walkers live in the standard normals that drive the policies. There the proposal is a standard
normal, so a Crank-Nicolson move is judged by the importance weight alone, in any dimension.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from pyro.ops.stats import effective_sample_size, fit_generalized_pareto, split_gelman_rubin
from scipy.optimize import brentq
from scipy.special import ndtri, softmax
from scipy.stats import rankdata

from scmdyn._arrays import Array
from scmdyn.abduction.mixture import Mixture, Walkers

CHAINS = 4
_EACH = 64  # walkers in a chain
_FIRST = 3  # times as many first draws as walkers
_KEPT = 0.4  # the share of the walkers that a rise in temperature leaves effective
_ACCEPTED = 0.3
_ENOUGH, _FEWEST = 400, 100  # effective draws at which sampling stops, at first and at last
_AGREED = 0.04  # R-hat less one
_QUICK, SWEEPS = 10, 100  # for 1,000 draws: the sweeps that are cheap, and the budget
_ALL, _REST, _UNKNOWNS, _LEAP = range(4)  # kinds of move


class Sample(NamedTuple):
    """`walkers` in the order (chain, draw), and how well the chains mixed in each watched quantity.

    `pareto_k` is the tail index of the importance weights of the proposal's own draws.
    """

    walkers: Walkers
    r_hat: Array
    effective: Array
    pareto_k: float


def sample(
    mixture: Mixture,
    draws: int,
    watched: Callable[[Walkers], tuple[Array, Array]],
    rng: np.random.Generator,
    tick: Callable[[], object],
    sweeps: int = SWEEPS,
) -> Sample | None:
    """At least `draws` draws, or None if some chain found no draw that can be integrated.

    `watched` gives the unknowns, and the other quantities in which the chains must agree.
    """
    count = CHAINS * _EACH
    for spread in (1.0, 0.1):  # the second is a last resort, which the chains must then outgrow
        first = _joined([mixture.fresh(count, spread, rng) for _ in range(_FIRST)])
        if np.isfinite(first.log_weight.reshape(CHAINS, -1)).any(axis=1).all():
            break
    else:
        return None
    crowd, power = _Crowd(mixture, first, rng, tick), 0.0
    while power < 1:
        rise = _rise(crowd.walkers.log_weight, 1 - power, _KEPT * count)
        power = min(power + rise, 1.0) if crowd.sweeps < sweeps / 2 else 1.0
        crowd.resample(rise if power < 1 else 1 - crowd.power, power)
        for _ in range(1 if crowd.agile else 3):
            crowd.sweep()
    rounds, gap, tempered = max(-(-draws // count), 2), 1.0, crowd.sweeps
    size, history = max(rounds / 4, 1), [crowd.walkers]
    order = np.arange(rounds * count).reshape(rounds, count).T.ravel()
    while True:
        # The gap between kept sweeps grows, and the sweeps before them become the warm-up.
        history = history[-(-rounds // 4) :] if len(history) == rounds else history
        while len(history) < rounds:
            for _ in range(round(gap)):
                crowd.sweep()
            history.append(crowd.walkers)
        walkers = _joined(history).rows(order)
        unknowns, others = watched(walkers)
        values = np.hstack([unknowns, others]).reshape(CHAINS, rounds * _EACH, -1)
        r_hat, effective = mixing(values)
        # The longer it takes, the less is asked. Scales matter less to a band than unknowns do.
        slack = np.clip((crowd.sweeps - tempered) / (_QUICK * size), 1.0, _ENOUGH / _FEWEST)
        slack *= np.repeat([1.0, 4.0], [unknowns.shape[1], others.shape[1]])
        wanted = _ENOUGH * min(rounds / 4, 1) / slack
        mixed = (effective > wanted) & (r_hat < 1 + _AGREED * np.sqrt(slack))
        if mixed.all() or crowd.sweeps > sweeps * size:
            return Sample(walkers, r_hat, effective, _pareto_k(first.log_weight))
        gap *= 1.3


def mixing(values: Array) -> tuple[Array, Array]:
    """Rank-normalised split R-hat and effective sample size of `values[chain, draw, :]`."""
    flat = values.reshape(-1, values.shape[-1])
    scores = ndtri(rankdata(flat, axis=0) / (len(flat) + 1)).reshape(values.shape)
    r_hat, effective = (
        statistic(torch.from_numpy(scores)).numpy()
        for statistic in (split_gelman_rubin, effective_sample_size)
    )
    return np.nan_to_num(r_hat, nan=1.0), np.nan_to_num(effective, nan=len(flat))


class _Crowd:
    """Walkers for the proposal × (posterior / proposal) ** `power`. Chains never share one."""

    def __init__(
        self,
        mixture: Mixture,
        walkers: Walkers,
        rng: np.random.Generator,
        tick: Callable[[], object],
    ) -> None:
        self.walkers, self.power, self.sweeps = walkers, 0.0, 0
        self._mixture, self._rng, self._tick = mixture, rng, tick
        self._steps = np.array([1.0, 1.0, 1.0, 0.7])
        self._masks = np.array([np.ones(mixture.width), ~mixture.unknown, mixture.unknown])
        self._masks = np.vstack([self._masks, np.zeros(mixture.width)])

    @property
    def agile(self) -> bool:
        """Whether wholly new draws are often accepted."""
        return bool(self._steps[_ALL] > 0.9 and self.power == 1)

    def resample(self, rise: float, power: float) -> None:
        """Systematic, which keeps copies side by side, where the diagnostics see them."""
        weights = softmax(rise * self.walkers.log_weight.reshape(CHAINS, -1), axis=1)
        places = (np.arange(_EACH) + self._rng.random((CHAINS, 1))) / _EACH
        chosen = [
            chain * weights.shape[1] + np.searchsorted(own.cumsum()[:-1], place)
            for chain, (own, place) in enumerate(zip(weights, places, strict=True))
        ]
        self.walkers, self.power = self.walkers.rows(np.concatenate(chosen)), power

    def sweep(self) -> None:
        old, rng, mixture = self.walkers, self._rng, self._mixture
        count, partial = len(old.atom), mixture.unknown.any() * (1.05 - self._steps[_ALL] ** 2)
        chances = np.array([1.0, partial, partial, 2 * partial])
        kinds = rng.choice(4, count, p=chances / chances.sum())
        # Half of each chain may leap, along differences in the other half, which does not.
        resting = (np.arange(count) + self.sweeps) % 2 == 0
        kinds[resting & (kinds == _LEAP)] = _UNKNOWNS
        sizes = self._steps[kinds] * np.exp(rng.normal(0.2, 0.5, count))
        steps = np.minimum(sizes, 1.0)[:, None] * self._masks[kinds]
        normals = np.sqrt(1 - steps**2) * old.normals + steps * rng.standard_normal(steps.shape)
        leaping = np.flatnonzero(kinds == _LEAP)
        others = leaping // _EACH * _EACH + 2 * rng.integers(_EACH // 2, size=(2, len(leaping)))
        others += self.sweeps % 2
        differences = (old.normals[others[0]] - old.normals[others[1]]) * mixture.unknown
        normals[leaping] += sizes[leaping, None] * differences
        rescaling = (kinds <= _REST) & (rng.random(count) < np.maximum(sizes, 0.3))
        atom = np.where(rescaling, mixture.draw_atoms(count, rng), old.atom)
        new = mixture.walkers(atom, normals)
        ratio = self.power * (new.log_weight - old.log_weight)
        ratio[leaping] += (np.square(old.normals[leaping]) - np.square(normals[leaping])).sum(1) / 2
        accepted = np.log(rng.random(count)) < ratio
        self.walkers = _joined([old, new]).rows(np.arange(count) + count * accepted)
        for kind in np.unique(kinds):
            tried = accepted[kinds == kind]
            self._steps[kind] *= np.exp(
                2 * (tried.sum() - _ACCEPTED * len(tried)) / (len(tried) + 8)
            )
        self._steps, self.sweeps = np.clip(self._steps, 1e-3, 1.0), self.sweeps + 1
        self._tick()


def _pareto_k(log_weights: Array) -> float:
    tail = np.exp(np.sort(log_weights)[-int(3 * np.sqrt(len(log_weights))) :] - log_weights.max())
    if np.quantile(tail, 0.2) == tail[0]:  # equal weights, or hardly any above zero
        return np.inf if tail[0] == 0 else 0.0
    return float(fit_generalized_pareto(torch.from_numpy(tail[1:] - tail[0]))[0])


def _joined(batches: list[Walkers]) -> Walkers:
    return Walkers(*map(np.concatenate, zip(*batches, strict=True)))


def _rise(log_weights: Array, most: float, wanted: float) -> float:
    """The largest power of the weights, up to `most`, that leaves `wanted` effective draws."""
    finite = log_weights[np.isfinite(log_weights)]
    wanted = min(wanted, 0.8 * len(finite))

    def spare(log_power: float) -> float:
        return float(1 / np.square(softmax(np.exp(log_power) * finite)).sum() - wanted)

    if spare(np.log(most)) >= 0:
        return most
    return float(np.exp(brentq(spare, -40.0, np.log(most), xtol=0.01)))
