"""The closed-loop Laplace proposal: policies around each mode, at many scales."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from scmdyn._arrays import Array
from scmdyn.abduction.discrete import Enumeration
from scmdyn.abduction.evidence import Mode, atoms
from scmdyn.abduction.guards import truncated
from scmdyn.abduction.guided_rollout import Paths, guided_rollout, width_of
from scmdyn.abduction.riccati import Policy, moments
from scmdyn.abduction.smoother import Fit, around, smoothed
from scmdyn.abduction.sparsity import with_sparse_edges
from scmdyn.model.start import Start

_MOST_ATOMS, _MATRIX_ENTRIES = 32, 5_000_000  # for one mode
_NUMBERS_AT_ONCE = 4_000_000  # in one batch of rollouts
_PROBES = 48  # draws


class Particles(NamedTuple):
    """Draws as the sampler holds them: an atom, and the `normals` that drive its policy.

    They give the `unknowns[draw, :]` of all runs, as coordinates. `log_density` is the model's,
    given the scales, and `log_weight` is that over the proposal's, both up to a constant.
    """

    atom: Array
    normals: Array
    unknowns: Array
    log_weight: Array
    log_density: Array

    def rows(self, index: Array) -> "Particles":
        return Particles(*(field[index] for field in self))


class Proposal:
    """An atom is one mode with one set of scales. Given it, standard normals fix a draw.

    Each mode answers for the draws whose events are nearest to its own, so none counts twice. Among
    modes with the same events, the unknowns decide.
    """

    def __init__(self, modes: Sequence[Mode], rng: np.random.Generator) -> None:
        self.model = model = modes[0].model
        self.width, size = width_of(model.stages), len(model.layout.sizes)
        entries = sum(stage.width * (stage.width + size) for stage in model.stages)
        count = 2 ** int(np.log2(np.clip(_MATRIX_ENTRIES / entries, 1, _MOST_ATOMS)))
        self._policies, self._levels, priors, evidence = [], [], [], []
        for mode in modes:
            sparse = with_sparse_edges(mode)
            best = truncated(_at_levels(sparse.fit).policy)
            policy, log_prior = atoms(sparse, best, count, rng)
            laplace = log_prior + policy.log_evidence
            self._policies.append(policy)
            self._levels.append(_enumerations(policy))
            priors.append(log_prior)
            evidence.append(laplace - logsumexp(laplace))
        # Flattened, as the Laplace evidence of a mode that hangs on a graze is rough.
        shares = softmax([mode.log_evidence / 2 for mode in modes])
        log_chances = np.concatenate(np.log(shares)[:, None] + evidence)
        #: The probability of each atom, and the log of its prior weight over that.
        self.chances, self.log_ratio = softmax(log_chances), np.concatenate(priors) - log_chances
        self._each = len(log_chances) // len(modes)
        self._hits = np.array([mode.fit.hits for mode in modes])
        self._centres = np.array([self._unknowns_at(mode.fit) for mode in modes])
        self._limit = max(mode.fit.cost for mode in modes) * 1.5 + 2 * self.width + 100
        per_draw = len(model.stages) * (size + self.width // len(model.stages))
        self._batch = max(_NUMBERS_AT_ONCE // (per_draw + len(model.runs[0].scene.known)), 32)
        self.sds = np.concatenate([policy.sds for policy in self._policies])
        #: Which of the normals drive the unknowns.
        self.unknown = np.concatenate(
            [
                np.arange(stage.width)
                >= (len(stage.initial) if isinstance(stage, Start) else np.inf)
                for stage in model.stages
            ]
        )

    def mode_of(self, atom: Array) -> Array:
        return atom // self._each

    def draw_atoms(self, count: int, rng: np.random.Generator, gains: Array | float = 1.0) -> Array:
        """By their chances times `gains`, which must still sum to one."""
        return rng.choice(len(self.chances), count, p=self.chances * gains)

    def particles(self, atom: Array, normals: Array) -> Particles:
        unknowns, weight = np.empty((len(atom), self.unknown.sum())), np.empty(len(atom))
        density = np.empty(len(atom))
        for rows, paths, own in self.rollouts(atom, normals):
            unknowns[rows] = self.unknowns(paths)
            density[rows], weight[rows] = (
                own,
                self.log_ratio[atom[rows]] + own - paths.log_proposal,
            )
            if len(self._policies) > 1:
                nearest = self._nearest(paths.hits, unknowns[rows])
                weight[rows[nearest != self.mode_of(atom[rows])]] = -np.inf
        return Particles(
            atom, normals, unknowns, np.where(weight > -np.inf, weight, -np.inf), density
        )

    def curvature(self, rng: np.random.Generator) -> float:
        """The median cost beyond the linear model's, among draws with their mode's events.

        Where it is large the weights show that error alone, and it grows with the distance from
        the mode. So they favour the draws nearest to the mode, whatever the posterior's width.
        """
        atom, normals = self.draw_atoms(_PROBES, rng), rng.standard_normal((_PROBES, self.width))
        least = np.concatenate([policy.least_cost for policy in self._policies])
        foretold, excess = least[atom] + np.square(normals).sum(axis=1) / 2, []
        for rows, paths, _ in self.rollouts(atom, normals):
            alike = (paths.hits == self._hits[self.mode_of(atom[rows])]).all(axis=1)
            excess += (paths.cost - foretold[rows])[alike].tolist()
        return float(np.median(excess)) if excess else 0.0

    def rollouts(
        self, atom: Array, normals: Array, repair: bool = False
    ) -> Iterator[tuple[Array, Paths, Array]]:
        """Batches of rows, each with their paths and their log density."""
        for mode, (policy, levels) in enumerate(zip(self._policies, self._levels, strict=True)):
            every, log_norm = np.flatnonzero(self.mode_of(atom) == mode), policy.log_norm
            for first in range(0, len(every), self._batch):
                rows = every[first : first + self._batch]
                own = atom[rows] % self._each
                paths = guided_rollout(
                    self.model.stages,
                    policy,
                    normals[rows],
                    atoms=own,
                    limit=self._limit,
                    repair=repair,
                    levels=levels,
                )
                yield rows, paths, log_norm[own] + paths.log_factors.sum(axis=0) - paths.cost

    def unknowns(self, paths: Paths) -> Array:
        pairs = zip(self.model.stages, paths.controls, strict=True)
        return np.hstack([own[:, len(s.initial) :] for s, own in pairs if isinstance(s, Start)])

    def _unknowns_at(self, fit: Fit) -> Array:
        pairs = zip(self.model.stages, fit.path, strict=True)
        return np.hstack([at.control[len(s.initial) :] for s, at in pairs if isinstance(s, Start)])

    def _nearest(self, hits: Array, unknowns: Array) -> Array:
        alike = (self._hits[:, None] == self._hits).all(axis=2)
        by_events = np.abs(hits[:, None] - self._hits).sum(axis=2).argmin(axis=1)
        distances = np.square(np.nan_to_num(unknowns)[:, None] - self._centres).sum(axis=2)
        return np.where(alike[by_events], distances, np.inf).argmin(axis=1)


def _enumerations(policy: Policy) -> dict[int, Enumeration]:
    found = {}
    for index, (linear, matrices) in enumerate(zip(policy.linear, policy.matrices, strict=True)):
        if isinstance(start := linear.stage, Start) and start.discrete:
            own = slice(-len(start.discrete), None)
            found[index] = Enumeration(start, matrices[:, own, own], linear.point.control[own])
    return found


def _at_levels(fit: Fit) -> Fit:
    """Linearised where the discrete unknowns have their likeliest levels, and not between them.

    No stage keeps the slopes of another point.
    """
    enumerations, stages = _enumerations(fit.policy), list(fit.stages)
    if not enumerations:
        return around(stages, fit.path, fit.sds) if any(e.origin for e in fit.linear) else fit
    for index, smooth in enumerate(moments(fit.policy)):
        if isinstance(start := stages[index], Start) and start.discrete:
            own = slice(-len(start.enumerated), None)
            means = (fit.linear[index].point.control + smooth.mean[: start.width])[None, own]
            (likeliest,), _ = enumerations[index].chosen(means, None)
            stages[index] = start.holding(np.array(start.enumerated), likeliest)
    pinned = smoothed(around(stages, fit.path, fit.sds)._replace(in_pieces=fit.in_pieces))
    return around(fit.stages, pinned.path, fit.sds)
