"""The first step: from observed runs to draws of all that they leave unknown."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from scmdyn._arguments import check_room
from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.dynamics.choice import engine_for
from scmdyn.graph.prior import Prior, pooled_components
from scmdyn.inference.diagnostics import Diagnostics, combined
from scmdyn.inference.draws import Draws
from scmdyn.inference.encoder.amortized import Encoder
from scmdyn.inference.opening import Opening
from scmdyn.inference.refinement import refined
from scmdyn.inference.run import Run
from scmdyn.inference.scales import Scales
from scmdyn.inference.stages import Chain, Proposal

_CAUTION = 2.0  # the search widens the encoder's posterior by this much


class Abducted(NamedTuple):
    """Draws for each run that could be explained."""

    draws: list[Draws]
    diagnostics: Diagnostics


class _Task(NamedTuple):
    runs: Sequence[Run]
    pooled: Array
    proposal: Proposal | None
    seed: np.random.SeedSequence


@dataclass(frozen=True)
class Abduction:
    """The settings of `SCM.abduct`."""

    encoder: Encoder | None
    draws: int
    refine: bool
    noise: Any
    model_error: Any

    def __call__(
        self, runs: Sequence[Run], pool: bool | Iterable[str], seed: np.random.SeedSequence
    ) -> Abducted:
        scene = runs[0].scene
        pooled = pooled_components(scene, pool)
        self._check(runs, pooled)
        groups = [runs] if pooled.any() else [[run] for run in runs]
        proposals = self._proposals([group[0] for group in groups])
        seeds = np.random.SeedSequence(seed.generate_state(4)).spawn(len(groups))
        tasks = [_Task(g, pooled, p, s) for g, p, s in zip(groups, proposals, seeds, strict=True)]
        # One thread keeps the rounding, and so the draws, the same on any machine size.
        with threadpool_limits(1, "blas"):
            found = list(self._refined(tasks) if self.refine else self._encoded(tasks))
        diagnostics = combined([each.diagnostics for each in found])
        if not any(each.draws for each in found):
            raise InputError(diagnostics.problems[0])
        return Abducted([draws for each in found for draws in each.draws], diagnostics)

    def _check(self, runs: Sequence[Run], pooled: Array) -> None:
        if not self.refine and self.encoder is None:
            raise InputError("refine=False needs an encoder. Call scm.amortize(factual) first.")
        if not self.refine and pooled.any() and len(runs) > 1:
            raise InputError("The encoder reads one run at a time. To pool runs, use refine=True.")
        numbers = sum(run.seen[0].size * len(run.knots) for run in runs) * self.draws
        check_room(numbers, "Ask for fewer draws, or take fewer episodes at a time.")
        Scales(runs, self.noise, self.model_error)
        engine_for(runs[0].scene)

    def _proposals(self, runs: Sequence[Run]) -> Sequence[Proposal | None]:
        if self.encoder is None:
            return [None] * len(runs)
        return list(map(Proposal, *self.encoder.posterior(runs)))

    def _refined(self, tasks: Sequence[_Task]) -> Iterator[Abducted]:
        alone = len(tasks) == 1
        with tqdm(
            total=None if alone else len(tasks),
            desc="Abducting",
            unit=" steps" if alone else "run",
            delay=2,
            disable=None,
            leave=False,
        ) as bar:
            for task in tasks:
                yield self._refine(task, bar.update if alone else bool)
                bar.update()

    def _refine(self, task: _Task, tick: Callable[[], object]) -> Abducted:
        chain = Chain(task.runs, Scales(task.runs, self.noise, self.model_error), task.pooled)
        proposal = task.proposal and Proposal(task.proposal.mean, _widened(task.proposal.cholesky))
        return Abducted(
            *refined(chain, self.draws, proposal, np.random.default_rng(task.seed), tick)
        )

    def _encoded(self, tasks: Sequence[_Task]) -> Iterator[Abducted]:
        assert self.encoder is not None
        runs = [task.runs[0] for task in tasks]
        prior, scales = Prior(runs[0].scene), Scales(runs, self.noise, self.model_error)
        for run, task, novel in zip(runs, tasks, self.encoder.novelty(runs), strict=True):
            assert task.proposal is not None
            rng, opening = np.random.default_rng(task.seed), Opening(run)
            normals = rng.standard_normal((self.draws, len(prior)))
            sds = scales.named(scales.sds(rng.standard_normal((self.draws, len(scales.unknown)))))
            sds |= {k: np.full(self.draws, sd) for k, sd in scales.guesses(run).items()}
            draws = Draws(
                run,
                prior.at(task.proposal.mean + normals @ task.proposal.cholesky.T),
                opening.guess + opening.doubt * rng.standard_normal((self.draws, len(opening))),
                None,
                sds,
                scales,
                np.full(self.draws, np.nan),
            )
            problems = (run.label + novel,) if novel else ()
            yield Abducted([draws], Diagnostics(problems))


def _widened(cholesky: Array) -> Array:
    """The factor of a wider covariance that is nowhere wider than the prior's."""
    variances, directions = np.linalg.eigh(cholesky @ cholesky.T)
    variances = np.clip(_CAUTION**2 * variances, 1e-6, 1.0)
    return np.linalg.cholesky((directions * variances) @ directions.T)
