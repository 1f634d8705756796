"""Pairs whose states are noisy or partly unseen, so that each window's start must be learned too.

Equations 1, 2 and 4 start from measured states, and states that are smoothed out of positions blur
every impact. This keeps the shared weights and the separate U′, and fits as for single runs.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from scmdyn._arrays import Array
from scmdyn.learning.comparing import ComparingDescent
from scmdyn.learning.conclusion import Findings
from scmdyn.learning.descent import Descent
from scmdyn.learning.fitting import solved
from scmdyn.learning.heterogeneity import Heterogeneity
from scmdyn.learning.misfit import Problem
from scmdyn.learning.pairs.changes import Change, apply
from scmdyn.learning.pairs.windows import Pair
from scmdyn.learning.unknowns import Unknowns
from scmdyn.learning.windows import Stretch, Windows, stretches_of


def shoot(
    unknowns: Unknowns,
    pairs: Sequence[Pair],
    changes: Sequence[Change],
    rng: np.random.Generator,
    *,
    window: float | None,
    steps: int,
    validation: float,
    solver: str | None,
    device: Any,
) -> Findings:
    problem = _Paired(unknowns, pairs, changes, validation, rng, (), solver, device)
    return solved(problem, problem.stretches, rng, window, steps)[0]


def check_start(
    unknowns: Unknowns, pairs: Sequence[Pair], changes: Sequence[Change], rng: np.random.Generator
) -> None:
    problem = _Paired(unknowns, pairs, changes, 0.0, rng, unknowns.scene.networks)
    Descent(problem, problem.stretches, rng, tqdm(disable=True)).check_start()


def compared(
    unknowns: Unknowns,
    pairs: Sequence[Pair],
    changes: Sequence[Change],
    findings: Findings,
    rng: np.random.Generator,
) -> Heterogeneity:
    """How the pairs differ, under the networks that were found and on short windows."""
    problem = _Paired(unknowns, pairs, changes, 0.0, rng, unknowns.scene.networks)
    if findings.last_layer is not None:
        problem.anchor = findings.last_layer.weights
    start, progress = findings.modes[0].mean, tqdm(disable=True)
    descent = ComparingDescent(problem, problem.stretches, rng, progress, start)
    with threadpool_limits(1, "blas"):
        descent.lengthen(descent.windows.duration)
    return descent.heterogeneity


class _Paired(Problem):
    """The amounts of the `changes` are the extra unknowns. `options` are those of any `Problem`."""

    def __init__(
        self,
        unknowns: Unknowns,
        pairs: Sequence[Pair],
        changes: Sequence[Change],
        validation: float,
        rng: np.random.Generator,
        *options: Any,
    ) -> None:
        super().__init__(unknowns, [run for pair in pairs for run in pair], *options)
        self._changes = changes
        self.stretches, self._counterfactual = _stretches(pairs, validation, rng)

    def values(self, windows: Windows, unknowns: Array) -> Array:
        factual = super().values(windows, unknowns)
        changed = factual.copy()
        apply(self._changes, unknowns[..., len(self.unknowns.prior) :], factual, changed)
        return np.where(self._counterfactual[windows.stretch, None], changed, factual)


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
