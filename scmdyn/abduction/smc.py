"""Turns the proposal into the exact posterior: a tempered SMC sampler (Del Moral, Doucet and Jasra
2006), whose particles then take Metropolis steps until independent chains of them agree.

Particles live in the standard normals that drive the policies. There the proposal is a standard
normal, so a preconditioned Crank–Nicolson move (Cotter et al. 2013) is judged by the importance
weight alone, in any dimension.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch
from pyro.ops.stats import fit_generalized_pareto
from scipy.optimize import brentq
from scipy.special import softmax

from scmdyn._arrays import Array
from scmdyn.abduction.mixing import mixing
from scmdyn.abduction.proposal import Particles, Proposal

CHAINS = 4
_EACH = 64  # particles in a chain
FIRST = 3  # times as many first draws as particles
_KEPT = 0.4  # the share of the particles that a rise in temperature leaves effective
_ACCEPTED = 0.3
_DEFENSIVE = 0.3  # the share of the moves that pick a mode as the proposal does
_ENOUGH, _FEWEST = 200, 100  # effective draws at which sampling stops, at first and at last
_AGREED = 0.05  # R-hat less one
_QUICK, SWEEPS = 8, 60  # for 1,000 draws: the sweeps that are cheap, and the budget
_TRIAL, _HOPEFUL = 9, 0.5  # sweeps, and the least rise of the power in the budget at their pace
#: A rough idea of the scales is enough for a band, so this much less is asked of their chains.
LEEWAY = 8.0


class _Move(IntEnum):
    ALL = 0
    REST = 1  # all but the unknowns
    UNKNOWNS = 2
    LEAP = 3  # differential evolution in the unknowns (ter Braak 2006)


class Sample(NamedTuple):
    """`particles` in the order (chain, draw), and how well the chains mixed.

    `r_hat` and `effective` are for each unknown, then each unknown scale, then the log density.
    `pareto_k` is the tail index of the importance weights of the proposal's own draws.
    """

    particles: Particles
    r_hat: Array
    effective: Array
    pareto_k: float


def first_draws(proposal: Proposal, rng: np.random.Generator, batches: int = 1) -> Particles:
    atoms = proposal.draw_atoms(batches * FIRST * CHAINS * _EACH, rng)
    return proposal.particles(atoms, rng.standard_normal((len(atoms), proposal.width)))


def sample(
    proposal: Proposal,
    first: Particles,
    draws: int,
    rng: np.random.Generator,
    tick: Callable[[], object],
    sweeps: int = SWEEPS,
) -> Sample | None:
    """At least `draws` draws, or None if some chain found no draw that can be integrated.

    It gives up early if tempering shows that the budget of `sweeps` cannot be enough.
    """
    count = CHAINS * _EACH
    if not np.isfinite(first.log_weight.reshape(CHAINS, -1)).any(axis=1).all():
        return None
    population = _Population(proposal, first, rng, tick)
    while population.power < 1:
        if population.sweeps >= _TRIAL and population.power < _HOPEFUL * population.sweeps / sweeps:
            sweeps = 0
        population.temper(finish=population.sweeps >= sweeps / 2)
        for _ in range(0 if population.power == 1 and not (population.sweeps and sweeps) else 3):
            population.sweep()
    rounds, gap, warmed = max(-(-draws // count), 2), 1.0, population.sweeps
    size, history = max(rounds / 4, 1), [population.particles]
    # A particle's draws lie side by side, as do its copies, so that the diagnostics see them.
    order = np.arange(rounds * count).reshape(rounds, count).T.ravel()
    matter = np.ones(first.unknowns.shape[1] + len(proposal.model.scales.unknown) + 1)
    matter[first.unknowns.shape[1] :] = 1 / LEEWAY
    while True:
        # The gap between kept sweeps grows, and the sweeps before them become the warm-up.
        history = history[-(-rounds // 4) :] if len(history) == rounds else history
        while len(history) < rounds:
            for _ in range(round(gap)):
                population.sweep()
            history.append(population.particles)
        watched = np.concatenate([_watched(proposal, each) for each in history])[order]
        r_hat, effective = mixing(watched.reshape(CHAINS, rounds * _EACH, -1))
        # The longer it takes, the less is asked.
        slack = np.clip((population.sweeps - warmed) / (_QUICK * size), 1.0, _ENOUGH / _FEWEST)
        asked = matter / slack
        mixed = effective > _ENOUGH * min(rounds / 4, 1) * asked
        mixed &= r_hat < 1 + _AGREED / np.sqrt(asked)
        if mixed.all() or population.sweeps > sweeps * size:
            particles = joined(history).rows(order)
            return Sample(particles, r_hat, effective, pareto_k(first.log_weight))
        gap *= 1.3


def tempered(
    log_weight: Array, power: float, each: int, rng: np.random.Generator, finish: bool = False
) -> tuple[Array, float]:
    """Raise the `power` of the weights. Gives `each` resampled rows a chain, and the power."""
    most = 1 - power
    rise = most if finish else _rise(log_weight, most, _KEPT * CHAINS * each)
    weights = softmax(rise * log_weight.reshape(CHAINS, -1), axis=1)
    rows = [chain * len(own) + resampled(own, each, rng) for chain, own in enumerate(weights)]
    return np.concatenate(rows), 1.0 if rise == most else power + rise


def resampled(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Systematic resampling. Its rows are in order, so copies lie side by side."""
    return np.searchsorted(weights.cumsum()[:-1], (np.arange(count) + rng.random()) / count)


def pareto_k(log_weights: Array) -> float:
    """The tail index of importance weights (Vehtari et al. 2024)."""
    tail = np.exp(np.sort(log_weights)[-int(3 * np.sqrt(len(log_weights))) :] - log_weights.max())
    if np.quantile(tail, 0.2) == tail[0]:  # equal weights, or hardly any above zero
        return np.inf if tail[0] == 0 else 0.0
    return float(fit_generalized_pareto(torch.from_numpy(tail[1:] - tail[0]))[0])


def _watched(proposal: Proposal, particles: Particles) -> Array:
    scales = proposal.sds[particles.atom][:, proposal.model.scales.free]
    return np.column_stack([particles.unknowns, scales, particles.log_density])


class _Population:
    """Particles for the proposal × (posterior / proposal) ** `power`. Chains never share one."""

    def __init__(
        self,
        proposal: Proposal,
        particles: Particles,
        rng: np.random.Generator,
        tick: Callable[[], object],
    ) -> None:
        self.particles, self.power, self.sweeps = particles, 0.0, 0
        self._proposal, self._rng, self._tick = proposal, rng, tick
        self._steps = np.ones(len(_Move))
        self._steps[_Move.LEAP] = 0.7

    def temper(self, finish: bool) -> None:
        log_weight = self.particles.log_weight
        rows, self.power = tempered(log_weight, self.power, _EACH, self._rng, finish)
        self.particles = self.particles.rows(rows)

    def sweep(self) -> None:
        """One Metropolis step for each particle. Step sizes adapt between sweeps."""
        old, rng, count = self.particles, self._rng, len(self.particles.atom)
        moves = self._moves(count)
        sizes = self._steps[moves] * np.exp(rng.normal(0.2, 0.5, count))
        normals, unknown = old.normals.copy(), self._proposal.unknown
        rows = np.flatnonzero(moves <= _Move.REST)
        normals[rows] = _crank_nicolson(normals[rows], sizes[rows], rng)
        of_unknowns = sizes * ((moves == _Move.ALL) | (moves == _Move.UNKNOWNS))
        normals[:, unknown] = _crank_nicolson(old.normals[:, unknown], of_unknowns, rng)
        leaping = np.flatnonzero(moves == _Move.LEAP)
        normals[leaping] += sizes[leaping, None] * self._differences(leaping)
        rescaling = (moves <= _Move.REST) & (rng.random(count) < np.maximum(sizes, _ACCEPTED))
        gains = self._gains()
        atom = np.where(rescaling, self._proposal.draw_atoms(count, rng, gains), old.atom)
        new = self._proposal.particles(atom, normals)
        ratio = self.power * (new.log_weight - old.log_weight)
        ratio += np.log(gains[old.atom] / gains[atom])
        ratio[leaping] += (np.square(old.normals[leaping]) - np.square(normals[leaping])).sum(1) / 2
        accepted = np.log(rng.random(count)) < ratio
        for own, earlier in zip(new, old, strict=True):
            own[~accepted] = earlier[~accepted]
        tried = np.bincount(moves, minlength=len(_Move))
        surplus = np.bincount(moves, accepted, len(_Move)) - _ACCEPTED * tried
        self._steps = np.clip(self._steps * np.exp(2 * surplus / (tried + 8)), 1e-3, 1.0)
        self.particles, self.sweeps = new, self.sweeps + 1
        self._tick()

    def _gains(self) -> Array:
        """Factors on the atoms' chances, so that a mode is tried about as often as it is held."""
        modes = self._proposal.mode_of(np.arange(len(self._proposal.chances)))
        proposed = np.bincount(modes, self._proposal.chances)
        held = np.bincount(modes[self.particles.atom], minlength=len(proposed))
        return (_DEFENSIVE + (1 - _DEFENSIVE) * held / held.sum() / proposed)[modes]

    def _moves(self, count: int) -> Array:
        """Partial moves are tried as far as whole ones must be small."""
        partial = self._proposal.unknown.any() * (1.05 - self._steps[_Move.ALL] ** 2)
        chances = np.array([1.0, partial, partial, 2 * partial])
        moves = self._rng.choice(len(_Move), count, p=chances / chances.sum())
        resting = (np.arange(count) + self.sweeps) % 2 == 0
        return np.where(resting & (moves == _Move.LEAP), _Move.UNKNOWNS, moves)

    def _differences(self, leaping: Array) -> Array:
        """Half of each chain may leap, along differences in the other half, which rests."""
        pairs = self._rng.integers(_EACH // 2, size=(2, len(leaping)))
        first, second = self.particles.normals[
            leaping // _EACH * _EACH + 2 * pairs + self.sweeps % 2
        ]
        return (first - second) * self._proposal.unknown


def _crank_nicolson(normals: Array, sizes: Array, rng: np.random.Generator) -> Array:
    """A step of `sizes[row]` that leaves standard normals so. One of 1 or more draws afresh."""
    steps = np.minimum(sizes, 1.0)[:, None]
    return np.sqrt(1 - steps**2) * normals + steps * rng.standard_normal(normals.shape)


def joined(batches: list[Particles]) -> Particles:
    return Particles(*map(np.concatenate, zip(*batches, strict=True)))


def _rise(log_weights: Array, most: float, wanted: float) -> float:
    """The largest power of the weights, up to `most`, that leaves `wanted` effective draws."""
    finite = log_weights[np.isfinite(log_weights)]
    wanted = min(wanted, 0.8 * len(finite))

    def spare(log_power: float) -> float:
        return float(1 / np.square(softmax(np.exp(log_power) * finite)).sum() - wanted)

    if spare(np.log(most)) >= 0:
        return most
    return float(np.exp(brentq(spare, -80.0, np.log(most), xtol=0.01)))
