"""Minimises Equation 5 by damped Gauss–Newton steps on reweighted squares.

The gradient is exact. The curvature JᵀWJ is estimated from a few more backward passes: as each
window has its own copy of the scores, one pass with random signs gives a row sᵀW^½J for each.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from scmdyn._arrays import Array
from scmdyn.learning.pairs.equations import FORECASTS
from scmdyn.learning.pairs.variables import Scores
from scmdyn.learning.pairs.windows import Windows

Residuals = Callable[[Tensor, Windows], Tensor]

_BATCH = 8000  # body-frames in one graph, which keeps it to a few hundred MB
_MOST_PROBES = 4
_TRIES = 6
# Errors below this, in units of the motion's size, are rounding in data of single precision.
_FLOOR = 1e-8


class Linearised(NamedTuple):
    """`gradient[window, :]` and `rows[probe, window, :]` of the loss in nats, with each `pair`."""

    gradient: Array
    rows: Array
    pair: Array


class Objective:
    """Equation 5 as the likelihood of Laplace errors of unknown size, with the scores' prior."""

    def __init__(self, residuals: Residuals, windows: Windows) -> None:
        self._residuals, self._windows = residuals, windows
        _, _, frames, bodies, entries = windows.states.shape
        self._batch = max(_BATCH // (frames * bodies), 1)
        self._members = list(windows.batches(self._batch))
        self._batches = [windows[members] for members in self._members]
        self._count = int(windows.present.sum()) * (frames - 1) * entries
        self.size = len(windows)

    @torch.no_grad()
    def terms(self, scores: Scores) -> Array:
        """The mean absolute error of each term."""
        found = [
            self._residuals(scores.rows(b.pair), b).abs().sum((0, 2, 3, 4)) for b in self._batches
        ]
        return 2 * torch.stack(found).sum(0).numpy(force=True) / self._count + _FLOOR

    @torch.no_grad()
    def miss(self, scores: Scores, entries: slice) -> float:
        """The root mean square error of these entries of Equation 3, in the median window."""
        found = []
        for batch in self._batches:
            errors = self._residuals(scores.rows(batch.pair), batch).numpy(force=True)
            found += (
                (errors[:, 1, :, :, entries][:, :, batch.present[0, 1]] ** 2)
                .mean((1, 2, 3))
                .tolist()
            )
        return float(np.sqrt(np.median(found)))

    @torch.no_grad()
    def worst(self, scores: Scores, count: int) -> "Objective":
        """The same on the windows that are forecast worst."""
        errors = np.concatenate([self._errors(scores.rows(b.pair), b) for b in self._batches])
        chosen = np.concatenate(self._members)[np.argsort(-errors, kind="stable")[:count]]
        return Objective(self._residuals, self._windows[chosen])

    @torch.no_grad()
    def errors_under(self, scores: Scores, commons: Array) -> Array:
        """The forecasts' total error under each of `commons`, which must all have the same θ."""
        variant, window = np.indices((len(commons), self.size)).reshape(2, -1)
        copies, errors = self._windows[window], np.empty(len(window))
        for members in copies.batches(self._batch):
            batch = copies[members]
            rows = np.hstack([commons[variant[members]], scores.own[batch.pair]])
            errors[members] = self._errors(torch.tensor(rows), batch)
        return errors.reshape(len(commons), -1).sum(axis=1)

    def _errors(self, rows: Tensor, batch: Windows) -> Array:
        return self._residuals(rows, batch)[:, :FORECASTS].abs().flatten(1).sum(1).numpy(force=True)

    def value(self, scores: Scores, terms: Array) -> float:
        return float(self._count * np.log(terms.sum())) + scores.energy()

    @torch.enable_grad()
    def linearised(
        self, scores: Scores, terms: Array, rounding: float, rng: np.random.Generator
    ) -> Linearised:
        """|error| is taken as a parabola below `rounding` × its term's mean."""
        probes = int(np.clip(6 * len(scores.common) // self.size + 1, 2, _MOST_PROBES))
        least = torch.tensor(rounding * terms)[:, None, None, None]
        found = []
        for batch in self._batches:
            rows = scores.rows(batch.pair).requires_grad_()
            errors = self._residuals(rows, batch)
            weights = 2 / terms.sum() / torch.maximum(errors.detach().abs(), least)
            signs = torch.tensor(rng.choice([-1.0, 1.0], (probes, *errors.shape)))
            mixes = [weights * errors.detach(), *(signs * (weights / probes).sqrt())]
            passes = [torch.autograd.grad(errors, rows, mix, retain_graph=True)[0] for mix in mixes]
            found.append(torch.stack(passes).nan_to_num(0.0, 0.0, 0.0).numpy(force=True))
        every = np.concatenate(found, axis=1)
        return Linearised(every[0], every[1:], np.concatenate([b.pair for b in self._batches]))


class Curvature:
    """JᵀWJ in blocks, as the unknowns of one pair touch no other pair's."""

    def __init__(self, scores: Scores, linear: Linearised) -> None:
        self._scores, self._linear = scores, linear
        count, (pairs, own) = len(scores.common), scores.own.shape
        common = linear.rows[..., :count].reshape(len(linear.rows) * len(linear.pair), count)
        self._common = common.T @ common
        self._own, self._gradient = np.zeros((pairs, own, count + own)), scores.own.copy()
        for pair in np.unique(linear.pair) if own else ():
            rows = np.concatenate(linear.rows[:, linear.pair == pair])
            self._own[pair] = rows[:, count:].T @ rows
            self._gradient[pair] += linear.gradient[linear.pair == pair, count:].sum(axis=0)
        # φ hardly interacts with the rest, so the estimate of that is noise, which spoils steps.
        model, extra = slice(scores.physical), slice(scores.physical, count)
        self._common[model, extra] = self._common[extra, model] = self._own[..., extra] = 0.0

    def step(self, damping: float) -> Scores:
        """Where a Gauss–Newton step leads."""
        count = len(self._scores.common)
        reduced, follow, inverse = self._eliminated(damping)
        gradient = self._scores.common + self._linear.gradient[:, :count].sum(axis=0)
        move = np.linalg.solve(reduced, gradient - np.einsum("poc,po->c", follow, self._gradient))
        own = np.einsum("pij,pj->pi", inverse, self._gradient) - follow @ move
        return self._scores._replace(common=self._scores.common - move, own=self._scores.own - own)

    def covariance(self, free: Array) -> Array:
        """That of the `free` common scores, given the others.

        The sandwich form does not rest on the errors being Laplace, or independent in a window.
        """
        reduced, pulls = self._sandwich
        stiffness, modes = np.linalg.eigh(reduced[np.ix_(free, free)])
        inverse = modes / np.maximum(stiffness, 1.0) @ modes.T
        spread = pulls[:, free] @ inverse
        variances, modes = np.linalg.eigh(inverse + spread.T @ spread)
        return modes * np.clip(variances, 0.0, 1.0) @ modes.T

    @cached_property
    def _sandwich(self) -> tuple[Array, Array]:
        count, gradient = len(self._scores.common), self._linear.gradient
        reduced, follow, _ = self._eliminated(0.0)
        pulls = gradient[:, :count].copy()
        for pair, block in enumerate(follow):
            mine = self._linear.pair == pair
            pulls[mine] -= gradient[mine, count:] @ block
        return reduced, pulls

    def _eliminated(self, damping: float) -> tuple[Array, Array, Array]:
        """The Schur complement, how each pair's scores follow the others, and their inverse."""
        count, own = len(self._common), self._own.shape[1]
        inverse = np.linalg.inv(self._own[..., count:] + (1 + damping) * np.eye(own))
        follow = inverse @ self._own[..., :count]
        coupling = np.tensordot(self._own[..., :count], follow, ((0, 1), (0, 1)))
        return self._common + (1 + damping) * np.eye(count) - coupling, follow, inverse


class Descent:
    """The state of the search. Each `advance` takes one step, on the windows that it is given."""

    def __init__(self, scores: Scores, rng: np.random.Generator) -> None:
        self.scores, self.rounding = scores, 1.0
        self._rng, self._damping = rng, 1e3

    def curvature(self, objective: Objective, terms: Array) -> Curvature:
        linear = objective.linearised(self.scores, terms, self.rounding, self._rng)
        return Curvature(self.scores, linear)

    def advance(self, objective: Objective, terms: Array, curvature: Curvature) -> Array:
        """Returns the terms after the step, which are the same if none helped."""
        before, damping = objective.value(self.scores, terms), self._damping
        for _ in range(_TRIES):
            trial = curvature.step(damping)
            found = objective.terms(trial)
            if objective.value(trial, found) < before:  # never true of NaN
                self.scores, self._damping = trial, damping / 3
                return found
            damping = 10 * max(damping, 1.0)
        self._damping = min(damping, 100 * self._damping)
        return terms
