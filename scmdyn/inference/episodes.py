"""The first step: from observed runs to draws of all that they leave unknown."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from scmdyn._arguments import check_room
from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn._workers import checked_executor, mapped
from scmdyn.abduction.mixing import mixing
from scmdyn.encoders.amortized import Encoder
from scmdyn.encoders.encoded import Encoded
from scmdyn.encoders.levels import Levelled
from scmdyn.engines.choice import engine_for
from scmdyn.graph.prior import Prior, pooled_components
from scmdyn.inference.diagnostics import Diagnostics, blamed, combined
from scmdyn.inference.ignorance import ignorance
from scmdyn.inference.refinement import refined
from scmdyn.inference.solids import refined_solids
from scmdyn.model.draws import Draws
from scmdyn.model.gaussians import Gaussian
from scmdyn.model.initial_state import check_equations
from scmdyn.model.run import Run
from scmdyn.model.scales import Scales
from scmdyn.model.shooting import ShootingModel, model_of

_CAUTION = 2.0  # the search widens the encoder's posterior by this much


class Abducted(NamedTuple):
    """Draws for each run that could be explained."""

    draws: Sequence[Draws | Encoded]
    diagnostics: Diagnostics


class _Task(NamedTuple):
    """Runs that share the unknowns in `pooled`, with what the encoder says of the first."""

    runs: Sequence[Run]
    pooled: Array
    proposal: Gaussian | None
    novelty: str
    seed: np.random.SeedSequence


@dataclass(frozen=True, eq=False)
class Abduction:
    """The settings of `SCM.abduct`."""

    encoder: Encoder | None
    draws: int
    refine: bool
    noise: Any
    model_error: Any
    pool: bool | Iterable[str] = False

    def __call__(
        self,
        runs: Sequence[Run],
        seed: np.random.SeedSequence,
        executor: Any = None,
        *,
        quiet: bool = False,
    ) -> Abducted:
        pooled, executor = pooled_components(runs[0].scene, self.pool), checked_executor(executor)
        self.check(runs)
        groups = [runs] if pooled.any() else [[run] for run in runs]
        seeds = np.random.SeedSequence(seed.generate_state(4)).spawn(len(groups))
        readings = self._readings([group[0] for group in groups])
        tasks = [_Task(g, pooled, *r, s) for g, r, s in zip(groups, readings, seeds, strict=True)]
        found = list(self._refined(tasks, executor, quiet) if self.refine else self._encoded(tasks))
        diagnostics = combined([each.diagnostics for each in found])
        if not any(each.draws for each in found):
            raise InputError(diagnostics.problems[0])
        return Abducted([draws for each in found for draws in each.draws], diagnostics)

    def check(self, runs: Sequence[Run]) -> None:
        scene = runs[0].scene
        if not self.refine and self.encoder is None:
            raise InputError("refine=False needs an encoder. Call scm.amortize(factual) first.")
        if not self.refine and len(runs) > 1 and pooled_components(scene, self.pool).any():
            raise InputError("The encoder reads one run at a time. To pool runs, use refine=True.")
        knots = sum(len(run.knots) for run in runs) if self.refine else 0
        numbers = (knots * runs[0].seen[0].size + len(runs) * len(Prior(scene))) * self.draws
        check_room(numbers, "Ask for fewer draws, or take fewer episodes at a time.")
        engine_for(scene)
        Scales(runs[:1], self.noise, self.model_error)
        if scene.has_equations:
            check_equations(runs[0])

    def _readings(self, runs: Sequence[Run]) -> list[tuple[Gaussian | None, str]]:
        if self.encoder is None:
            return [(None, "")] * len(runs)
        *posteriors, novelties = self.encoder.read(runs)
        found = [each.given(runs[0].scene.belief) for each in map(Gaussian, *posteriors)]
        return list(zip(found, novelties, strict=True))

    def _refined(self, tasks: Sequence[_Task], executor: Any, quiet: bool) -> Iterator[Abducted]:
        alone = len(tasks) == 1 and executor is None
        runs = {run.episode: run for task in tasks for run in task.runs}
        bar = tqdm(
            total=None if alone else len(tasks),
            desc="Abducting",
            unit=" steps" if alone else "run",
            delay=2,
            disable=quiet or None,
            leave=False,
        )
        work = partial(replace(self, encoder=None)._explained, tick=bar.update if alone else bool)
        with bar, _one_thread():
            for draws, diagnostics in mapped(work, tasks, executor):
                # A worker sends back copies of the data and the scene, which are not kept.
                own = [d.run.changed(scene=runs[d.run.episode].scene) for d in draws]
                draws = [replace(d, run=run) for d, run in zip(draws, own, strict=True)]
                yield Abducted(draws, diagnostics)
                bar.update()

    def _explained(self, task: _Task, tick: Callable[[], object]) -> Abducted:
        """Pooled runs that do not fit are tried apart, so that a few do not spoil the rest."""
        with _one_thread():
            together = self._refine(task, tick)
            if len(task.runs) < 3 or not together.diagnostics.flagged:
                return together
            seeds = np.random.SeedSequence(task.seed.generate_state(4)).spawn(len(task.runs))
            apart = {
                run: self._refine(_Task([run], task.pooled, None, "", seed), tick, sampled=False)
                for run, seed in zip(task.runs, seeds, strict=True)
            }
            good = [run for run, own in apart.items() if own.diagnostics.ok]
            if not len(task.runs) / 2 < len(good) < len(task.runs):
                return together
            found = [self._refine(task._replace(runs=good, proposal=None, novelty=""), tick)]
            for run, seed in zip(task.runs, seeds, strict=True):
                if run not in good:
                    found.append(self._refine(_Task([run], task.pooled, None, "", seed), tick))
                    left_out = f"{run.label}It does not fit, so it is left out of the pool."
                    found.append(Abducted([], Diagnostics((left_out,), flagged=(run.episode,))))
        order = [run.episode for run in task.runs]
        draws = [one for each in found for one in each.draws]
        draws.sort(key=lambda one: order.index(one.run.episode))
        return Abducted(draws, combined([each.diagnostics for each in found]))

    def _refine(self, task: _Task, tick: Callable[[], object], sampled: bool = True) -> Abducted:
        run, scales = task.runs[0], Scales(task.runs, self.noise, self.model_error)
        guess = None if task.novelty else task.proposal and task.proposal.widened(_CAUTION)
        rng = np.random.default_rng(task.seed)
        model, count = model_of(task.runs, scales, task.pooled), self.draws * sampled
        if isinstance(model, ShootingModel):
            draws, diagnostics = refined_solids(model, count, rng, tick)
        else:
            draws, diagnostics = refined(model, count, guess, rng, tick)
        more = [_with_mixing(diagnostics, draws)]
        if task.novelty:
            note = f"{run.label}{task.novelty} This answer does not rely on the encoder."
            more.append(Diagnostics((), (note,)))
        if draws:
            more.append(ignorance(run, Prior(run.scene).scores_of(draws[0].unknowns)))
        return Abducted(draws, blamed(combined(more), [run.episode for run in task.runs]))

    def _encoded(self, tasks: Sequence[_Task]) -> Iterator[Abducted]:
        prior = Prior(tasks[0].runs[0].scene)
        for (run,), _, proposal, novelty, seed in tasks:
            assert proposal is not None
            unknowns = prior.at(
                Levelled(prior, proposal).sample(self.draws, np.random.default_rng(seed))
            )
            encoded = Encoded(run, unknowns, self.noise, self.model_error, seed.spawn(1)[0])
            problems = (run.label + novelty,) if novelty else ()
            yield Abducted([encoded], blamed(Diagnostics(problems), [run.episode]))


def _with_mixing(diagnostics: Diagnostics, runs: Sequence[Draws]) -> Diagnostics:
    """With the R-hat and effective size of the draws as users get them, which ArviZ finds too."""
    if not runs:
        return diagnostics
    watched = np.hstack([draws.unknowns for draws in runs])
    watched = watched if watched.size else runs[0].log_density[:, None]
    r_hat, effective = mixing(watched.reshape(runs[0].chains, -1, watched.shape[1]))
    return replace(diagnostics, r_hat=float(r_hat.max()), ess=float(effective.min()))


def _one_thread() -> threadpool_limits:
    """Keeps the rounding, and so the draws, the same on a machine of any size."""
    return threadpool_limits(1, "blas")
