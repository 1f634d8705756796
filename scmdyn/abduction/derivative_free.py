"""Abduction with the prior as the proposal, for models whose process noise is integrated out.

Only the starts have controls, so there are few. If they have few settings, all are enumerated.
Otherwise they are tempered as in `smc`, with moves that are fitted to the particles (Chopin 2002).
The scales of the process noise are summed out on a grid, which costs no rollout.
"""

from collections.abc import Callable, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, logsumexp, softmax

from scmdyn._arrays import Array
from scmdyn.abduction.mixing import mixing
from scmdyn.abduction.smc import CHAINS, FIRST, resampled, tempered
from scmdyn.model.coordinates import Levels
from scmdyn.model.gaussians import Gaussian
from scmdyn.model.shooting import ShootingModel
from scmdyn.model.stage import Step

_FINE = np.linspace(-4.0, 4.0, 17)  # scores
_GRIDS = {"drift": _FINE[::2], "model_error": _FINE}
_MOST_SETTINGS = 600
_ROUNDS = 3  # sweeps that are kept, after one at the last temperature that is not
_MOVED = 0.3  # the share of accepted moves after which the temperature rises again
_ENOUGH = 50  # effective draws
_STRIDES, _STRIDE_CHANCES = (1.0, 0.5, 0.2), (0.5, 0.35, 0.15)
_DEFENSIVE = 0.2  # the share of the moves that come from the prior


class Sample(NamedTuple):
    """`scores[draw, column]` in the order (chain, draw), with a particle's copies side by side.

    The likelihood has the `power` 1, unless the sweeps ran out first. `effective` is the least
    effective size among the particles, and infinite if they were enumerated.
    """

    scores: Array
    power: float
    effective: float


class Target:
    """The posterior of the starts' controls, as their prior `scores[particle, column]`.

    `columns[run]` are those of the run's first state and then of all its unknowns.
    """

    def __init__(self, model: ShootingModel) -> None:
        self.model, self.columns, self.width = model, list[Array](), 0
        #: The `Levels` of each discrete column.
        self.levels: dict[int, Levels] = {}
        unknowns = np.zeros(len(model.pooled), np.intp)
        for start, _ in model.episodes:
            own, hidden = self.width + np.arange(start.width), len(start.initial)
            unknowns[start.owns], self.width = own[hidden:], self.width + start.width
            self.columns.append(np.append(own[:hidden], unknowns))
            self.levels |= {int(unknowns[i]): start.coordinates.levels[i] for i in start.discrete}
        # The log likelihood is a sum of a term for the bodies and one for each variable. So each
        # has its own block of the grid, in which the others' scales are at their medians.
        names = model.scales.unknown
        walks = [name for name in names if name.endswith("_drift")]
        grids: list[dict[str, Array]] = [_GRIDS, *({name: _FINE} for name in walks)]
        axes = [[grid.get(name, np.zeros(1)) for name in names] for grid in grids]
        blocks = [np.array(list(product(*block))) for block in axes]
        self._grid = np.concatenate(blocks)
        self._blocks = np.split(np.arange(len(self._grid)), np.cumsum([*map(len, blocks)])[:-1])
        self._cell = np.sum([[np.ptp(axis[:2]) for axis in block] for block in axes], axis=0)
        self._log_prior = np.concatenate([log_softmax(-(b**2).sum(axis=1) / 2) for b in blocks])
        self._known: dict[tuple[int, bytes], Array] = {}

    def unknowns(self, run: int) -> Array:
        """The columns of a run's unknowns."""
        return self.columns[run][len(self.model.episodes[run][0].initial) :]

    def from_prior(self, count: int, rng: np.random.Generator) -> Array:
        scores = rng.standard_normal((count, self.width))
        for column, levels in self.levels.items():
            scores[:, column] = rng.choice(levels.scores, count, p=levels.chances)
        for run, (start, _) in enumerate(self.model.episodes):
            if start.belief is not None and len(start.owns):
                scores[:, self.unknowns(run)[start.owns]] = start.belief.sample(count, rng)
        return scores

    def log_belief(self, scores: Array) -> Array:
        """The log of the prior's density over that of the declared one."""
        found = np.zeros(len(scores))
        for run, (start, _) in enumerate(self.model.episodes):
            if start.belief is not None and len(start.owns):
                found += start.belief.log_ratio(scores[:, self.unknowns(run)[start.owns]])
        return found

    def opening(self, run: int, scores: Array) -> Step:
        """The step of a run's start."""
        (start, _), layout = self.model.episodes[run], self.model.layout
        hidden, own = np.hsplit(scores[:, self.columns[run]], [len(start.initial)])
        vector = np.zeros((len(scores), len(layout.sizes)))
        vector[:, layout.unknowns] = start.coordinates.of_unknowns(start.coordinates.prior.at(own))
        return start.step(vector, np.empty(0), np.hstack([hidden, vector[:, start.owns]]))

    def on_grid(self, run: int, steps: Sequence[Step]) -> Array:
        """The log likelihood `[particle, scales]` of a run, from the steps of its transitions."""
        sds, (_, stages) = self.model.scales.sds(self._grid)[:, None], self.model.episodes[run]
        each = (stage.log_marginal(step, sds) for stage, step in zip(stages, steps, strict=True))
        return sum(each, np.zeros(1)).T

    def log_likelihood(self, run: int, scores: Array) -> Array:
        """`on_grid`. A setting of discrete unknowns is never simulated twice."""
        known = self._known if len(self.levels) == self.width else {}
        keys = [(run, row.tobytes()) for row in scores[:, self.columns[run]]]
        if new := {key: row for row, key in enumerate(keys) if key not in known}:
            steps = [self.opening(run, scores[list(new.values())])]
            for stage in self.model.episodes[run][1]:
                steps.append(stage.step(steps[-1].vector, steps[-1].values, np.empty(0)))
            known.update(zip(new, self.on_grid(run, steps[1:]), strict=True))
        return np.array([known[key] for key in keys])

    def each_run(self, scores: Array) -> Array:
        """`log_likelihood`, over `[run, particle, scales]`."""
        return np.stack([self.log_likelihood(run, scores) for run in range(len(self.columns))])

    def log_weight(self, each_run: Array) -> Array:
        total = each_run.sum(axis=0)
        each = [logsumexp(self._log_prior[own] + total[:, own], axis=1) for own in self._blocks]
        at_medians = total[:, len(self._blocks[0]) // 2]
        return np.sum(each, axis=0) - (len(each) - 1) * at_medians

    def scale_scores(self, each_run: Array, rng: np.random.Generator) -> Array:
        """For each particle, a cell of the grid that is drawn by its weight, and a point in it."""
        weights = self._log_prior + each_run.sum(axis=0)
        points = np.zeros((len(weights), len(self._cell)))
        for own in self._blocks:
            shares = softmax(weights[:, own], axis=1).cumsum(axis=1)
            points += self._grid[own[np.sum(shares[:, :-1] < rng.random((len(shares), 1)), axis=1)]]
        return points + self._cell * (rng.random(points.shape) - 0.5)


def sample(
    target: Target,
    draws: int,
    each: int,
    sweeps: int,
    rng: np.random.Generator,
    tick: Callable[[], object],
) -> Sample:
    """`each` is the number of particles in a chain, and `sweeps` the budget."""
    levels = [target.levels.get(column) for column in range(target.width)]
    if prod(np.inf if own is None else len(own.scores) for own in levels) <= _MOST_SETTINGS:
        return Sample(_enumerated(target, draws, rng), 1.0, np.inf)
    population = _Population(target, each, rng, tick)
    population.temper()
    while population.power < 1 and population.sweeps < sweeps - _ROUNDS - 1:
        for _ in range(3):
            if population.sweep() > _MOVED:
                break
        population.temper()
    history = []
    while True:
        population.sweep()
        history.append(population.scores.copy())
        if len(history) > _ROUNDS:
            # The longer it takes, the further apart are the sweeps that are kept.
            kept = np.stack(history[:: -((len(history) - 1) // _ROUNDS)][:_ROUNDS], axis=1)
            effective = float(mixing(kept.reshape(CHAINS, -1, target.width))[1].min())
            if effective > _ENOUGH or population.sweeps >= sweeps:
                scores = kept.reshape(-1, target.width)
                rows = np.arange(draws) * len(scores) // draws
                return Sample(scores[rows], population.power, effective)


def _enumerated(target: Target, draws: int, rng: np.random.Generator) -> Array:
    """The posterior is then exact, so its draws come in any order."""
    levels = [target.levels[column] for column in range(target.width)]
    scores = np.array(list(product(*(own.scores for own in levels))))
    chances = np.array(list(product(*(own.chances for own in levels))))
    log_prior = np.log(chances).sum(axis=1) + target.log_belief(scores)
    weights = softmax(log_prior + target.log_weight(target.each_run(scores)))
    return scores[rng.permutation(resampled(weights, draws, rng))]


class _Population:
    """Particles for the prior × the likelihood ** `power`. Chains never share one."""

    def __init__(
        self, target: Target, each: int, rng: np.random.Generator, tick: Callable[[], object]
    ) -> None:
        self._target, self._each, self._rng, self._tick = target, each, rng, tick
        self.scores, self.power, self.sweeps = target.from_prior(FIRST * CHAINS * each, rng), 0.0, 0
        self._each_run, runs = target.each_run(self.scores), range(len(target.columns))
        # Blocks of columns that move together, each with the runs that it bears on.
        shared = target.unknowns(0)[target.model.pooled & (len(runs) > 1)]
        blocks = [(np.setdiff1d(target.columns[run], shared), [run]) for run in runs]
        self._blocks = [block for block in [(shared, list(runs)), *blocks] if len(block[0])]

    def temper(self) -> None:
        log_weight = self._target.log_weight(self._each_run)
        rows, self.power = tempered(log_weight, self.power, self._each, self._rng)
        self.scores, self._each_run = self.scores[rows], self._each_run[:, rows]

    def sweep(self) -> float:
        """One Metropolis step in each block. Gives the least share that was accepted."""
        target, shares = self._target, []
        for columns, runs in self._blocks:
            (scores, ratio), each_run = self._proposed(columns), self._each_run.copy()
            for run in runs:
                each_run[run] = target.log_likelihood(run, scores)
            ratio += target.log_belief(scores) - target.log_belief(self.scores)
            ratio += self.power * (target.log_weight(each_run) - target.log_weight(self._each_run))
            accepted = np.log(self._rng.random(len(ratio))) < ratio
            self.scores[accepted] = scores[accepted]
            self._each_run[:, accepted] = each_run[:, accepted]
            shares.append(accepted.mean())
        self.sweeps += 1
        self._tick()
        return float(min(shares))

    def _proposed(self, columns: Array) -> tuple[Array, Array]:
        """New scores, and the log of their Metropolis–Hastings ratio under the declared prior."""
        rng, scores, count = self._rng, self.scores.copy(), len(self.scores)
        stride, ratio = rng.choice(_STRIDES, count, p=_STRIDE_CHANCES), np.zeros(count)
        smooth = [column for column in columns if column not in self._target.levels]
        if smooth:
            scores[:, smooth], ratio = _crank_nicolson(scores[:, smooth], stride[:, None], rng)
        for column in np.setdiff1d(columns, smooth):  # a level as often as the particles have it
            levels = self._target.levels[column]
            old = np.abs(scores[:, column, None] - levels.scores).argmin(axis=1)
            shares = np.bincount(old, minlength=len(levels.scores)) / count
            shares += _DEFENSIVE * (levels.chances - shares)
            new = np.where(
                rng.random(count) < stride, rng.choice(len(shares), count, p=shares), old
            )
            gains = np.log(levels.chances / shares)
            scores[:, column], ratio = levels.scores[new], ratio + gains[new] - gains[old]
        return scores, ratio


def _crank_nicolson(old: Array, stride: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """A step within a Gaussian that is fitted to `old`, or a score or two afresh from the prior."""
    count, width = old.shape
    spread = np.atleast_2d(np.cov(old.T))
    fitted = Gaussian.of(old.mean(axis=0), spread + np.diag(spread.diagonal() * width / count))
    new = fitted.mean + np.sqrt(1 - stride**2) * (old - fitted.mean)
    new += stride * (fitted.sample(count, rng) - fitted.mean)
    ratio = fitted.log_density(old) - fitted.log_density(new)
    ratio += (np.square(old) - np.square(new)).sum(axis=1) / 2
    afresh = rng.random(count) < _DEFENSIVE
    picked = (rng.integers(width, size=(count, 2, 1)) == np.arange(width)).any(axis=1)
    new[afresh] = np.where(picked, rng.standard_normal(old.shape), old)[afresh]
    return new, np.where(afresh, 0.0, ratio)
