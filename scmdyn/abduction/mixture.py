"""The proposal that the sampler starts from: policies around each mode, at many scales."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from scmdyn._arrays import Array
from scmdyn.abduction.evidence import Tuned, atoms
from scmdyn.abduction.guards import fenced
from scmdyn.abduction.guided_rollout import log_density, travel, width_of
from scmdyn.model.state_space import Chain, Start

_MATRIX_ENTRIES = 20_000_000  # in all the policies of one mode


class Walkers(NamedTuple):
    """Draws as the sampler holds them: an atom and `normals`, and the `controls` that these give.

    `log_weight` is the log of the posterior over the proposal, up to a constant.
    """

    atom: Array
    normals: Array
    controls: Array
    log_weight: Array
    log_density: Array

    def rows(self, index: Array) -> "Walkers":
        return Walkers(*(field[index] for field in self))


class Mixture:
    """An atom is one mode with one set of scales. Given it, standard normals fix a draw.

    Each mode answers for the draws whose impacts are nearest to its own, so none counts twice.
    """

    def __init__(self, chain: Chain, modes: Sequence[Tuned], rng: np.random.Generator) -> None:
        self.chain, self.width = chain, width_of(chain.stages)
        entries = self.width * (len(chain.sizes) + self.width / len(chain.stages))
        count = 2 ** int(np.clip(np.log2(_MATRIX_ENTRIES / entries), 3, 6 - (len(modes) > 1)))
        self._policies, priors, evidence = [], [], []
        for mode in modes:
            kept = mode.fit._replace(policy=fenced(chain, chain.stages, mode.fit.policy))
            policy, log_prior = atoms(chain, mode._replace(fit=kept), count, rng)
            laplace = log_prior + policy.log_evidence
            self._policies.append(policy)
            priors.append(log_prior)
            evidence.append(laplace - logsumexp(laplace))
        # Flattened, as the Laplace evidence of a mode that hangs on a graze is rough.
        shares = softmax([mode.log_evidence / 2 for mode in modes])
        log_chances = np.concatenate(np.log(shares)[:, None] + evidence)
        self._chances, self._log_ratio = softmax(log_chances), np.concatenate(priors) - log_chances
        self._each = len(log_chances) // len(modes)
        self._contacts = np.array([mode.fit.contacts for mode in modes])
        self._limit = max(mode.fit.cost for mode in modes) * 1.5 + 2 * self.width + 100
        self.sds = np.concatenate([policy.sds for policy in self._policies])
        #: Which of the normals drive the unknowns.
        self.unknown = np.concatenate(
            [
                np.arange(len(s.groups)) >= (len(s.opening) if isinstance(s, Start) else np.inf)
                for s in chain.stages
            ]
        )

    def mode_of(self, atom: Array) -> Array:
        return atom // self._each

    def draw_atoms(self, count: int, rng: np.random.Generator) -> Array:
        return rng.choice(len(self._chances), count, p=self._chances)

    def fresh(self, count: int, spread: float, rng: np.random.Generator) -> Walkers:
        atom = self.draw_atoms(count, rng)
        return self.walkers(atom, spread * rng.standard_normal((count, self.width)))

    def walkers(self, atom: Array, normals: Array) -> Walkers:
        controls, density = np.empty_like(normals), np.empty(len(atom))
        weight = self._log_ratio[atom] + np.einsum("dc,dc->d", normals, normals) / 2
        for mode, policy in enumerate(self._policies):
            rows = np.flatnonzero(self.mode_of(atom) == mode)
            if len(rows):
                own, stages = atom[rows] % self._each, self.chain.stages
                paths = travel(
                    self.chain, stages, policy, normals[rows], atoms=own, limit=self._limit
                )
                controls[rows] = np.concatenate(paths.controls, axis=1)
                density[rows] = log_density(stages, policy, paths, own)
                weight[rows] += density[rows] + policy.log_volume[own]
                if len(self._policies) > 1:
                    apart = np.abs(paths.contacts()[:, None] - self._contacts).sum(axis=2)
                    weight[rows[apart.argmin(axis=1) != mode]] = -np.inf
        return Walkers(
            atom, normals, controls, np.where(weight > -np.inf, weight, -np.inf), density
        )
