"""Pairs whose states are noisy or partly unseen, so that each window's start must be learned too.

Equations 1, 2 and 4 start from measured states, and states that are smoothed out of positions blur
every impact. This keeps the shared weights and the separate U′, and fits as for single runs.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch

from scmdyn._arrays import Array
from scmdyn.graph.prior import Quantiles
from scmdyn.graph.quantiles import SCORES
from scmdyn.graph.scene import Scene, Unknown
from scmdyn.learning.fitting import Fitted, solved
from scmdyn.learning.misfit import Problem
from scmdyn.learning.pairs.changes import Amounts, Change
from scmdyn.learning.pairs.windows import Pair
from scmdyn.learning.rollouts import Rollouts
from scmdyn.learning.windows import Stretch, Windows, sizes_and_noise, stretches_of


def shoot(
    scene: Scene,
    pairs: Sequence[Pair],
    changes: Sequence[Change],
    pooled: Array,
    rng: np.random.Generator,
    *,
    window: float | None,
    steps: int,
    validation: float,
    solver: str | None,
    device: Any,
) -> tuple[Scene, Fitted, Amounts]:
    # The score of each amount is one more pooled unknown, in a column that no part reads.
    names = [f"the change of {c.what[4:]} ({i})" for c in changes for i in range(len(c.table))]
    normal, width = dist.Normal(torch.zeros((), dtype=torch.float64), 1.0), len(scene.known)
    extra = [Unknown(n, normal, SCORES[None], ([width + i],), False) for i, n in enumerate(names)]
    known = np.append(scene.known, np.full(len(extra), np.nan))
    wider = replace(scene, unknowns=(*scene.unknowns, *extra), known=known)
    stretches, sides = _stretches(pairs, validation, rng)
    problem = _Paired(
        Rollouts(wider, solver, device),
        np.append(pooled, np.ones(len(extra), bool)),
        *sizes_and_noise([run for pair in pairs for run in pair]),
    )
    problem.changes, problem.counterfactual = changes, sides
    wider, fitted, _ = solved(problem, stretches, rng, window, steps)
    unknowns = tuple(unknown for unknown in wider.unknowns if unknown.site not in names)
    priors = {site: prior for site, prior in fitted.priors.items() if site not in names}
    found = [fitted.priors[name] for name in names]
    return (
        replace(wider, unknowns=unknowns, known=wider.known[:width]),
        replace(fitted, priors=priors),
        Amounts(
            np.array([float(p.mean) for p in found]), np.array([float(p.stddev) for p in found])
        ),
    )


class _Paired(Problem):
    changes: Sequence[Change]
    counterfactual: Array  # [stretch]

    def values(self, windows: Windows, scores: Array) -> Array:
        factual = super().values(windows, scores)
        changed, first = factual.copy(), -sum(len(change.table) for change in self.changes)
        for change in self.changes:
            amount = Quantiles(change.table).at(factual[..., first + np.arange(len(change.table))])
            old = factual[..., change.columns] if change.relative else 1.0
            changed[..., change.columns] = old * amount[..., None]
            first += len(change.table)
        return np.where(self.counterfactual[windows.stretch, None], changed, factual)


def _stretches(
    pairs: Sequence[Pair], validation: float, rng: np.random.Generator
) -> tuple[list[Stretch], Array]:
    """Both runs of a pair share their unknowns, and are held out together. Also each one's side."""
    seed, index = rng.integers(2**32), {id(run): i for i, pair in enumerate(pairs) for run in pair}
    found = [
        ((index[id(stretch.run)], stretch.held_out), side, stretch)
        for side in (False, True)
        for stretch in stretches_of(
            [p[side] for p in pairs], validation, np.random.default_rng(seed)
        )
    ]
    found.sort(key=lambda entry: entry[0])
    groups = {key: group for group, key in enumerate(dict.fromkeys(entry[0] for entry in found))}
    stretches = [stretch._replace(group=groups[key]) for key, _, stretch in found]
    return stretches, np.array([side for _, side, _ in found])
