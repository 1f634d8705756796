"""The first step: from observed runs to draws of all that they leave unknown."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from scmdyn._arguments import check_room
from scmdyn._arrays import Array
from scmdyn._errors import InferenceWarning, InputError
from scmdyn._workers import checked_executor, mapped
from scmdyn.abduction.mixing import mixing
from scmdyn.encoders.amortized import Encoder
from scmdyn.encoders.encoded import Encoded
from scmdyn.encoders.mixture import Mixture
from scmdyn.engines.choice import engine_for
from scmdyn.graph.prior import Prior, pooled_components
from scmdyn.inference.diagnostics import Diagnostics, blamed, combined
from scmdyn.inference.ignorance import ignorance
from scmdyn.inference.refinement import refined
from scmdyn.inference.solids import refined_solids
from scmdyn.model.draws import Draws
from scmdyn.model.initial_state import check_equations
from scmdyn.model.run import Run
from scmdyn.model.scales import Scales
from scmdyn.model.shooting import ShootingModel, model_of


class Abducted(NamedTuple):
    """Draws for each run that could be explained."""

    draws: Sequence[Draws | Encoded]
    diagnostics: Diagnostics


class _Task(NamedTuple):
    """Runs that share the unknowns in `pooled`, with what the encoder says of each, if any."""

    runs: Sequence[Run]
    pooled: Array
    encoded: Sequence[Mixture]
    seed: np.random.SeedSequence

    def among(self, runs: Sequence[Run], seed: np.random.SeedSequence) -> "_Task":
        encoded = [own for run, own in zip(self.runs, self.encoded, strict=False) if run in runs]
        return _Task(runs, self.pooled, encoded, seed)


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
        count = 1 if pooled.any() else len(runs)
        seeds = np.random.SeedSequence(seed.generate_state(4)).spawn(count)
        tasks = self._tasks(runs, pooled, seeds)
        deferred = self._defers(runs)
        found = list(self._encoded(tasks) if deferred else self._refined(tasks, executor, quiet))
        diagnostics = combined([each.diagnostics for each in found])
        if not any(each.draws for each in found):
            raise InputError(diagnostics.problems[0])
        return Abducted([draws for each in found for draws in each.draws], diagnostics)

    def check(self, runs: Sequence[Run]) -> None:
        if not self.refine and self.encoder is None:
            raise InputError("refine=False needs an encoder. Call scm.amortize(factual) first.")
        self._check_room(runs, not self._defers(runs))
        engine_for(runs[0].scene)
        Scales(runs[:1], self.noise, self.model_error)
        if runs[0].scene.has_equations:
            check_equations(runs[0])

    def completed(self, found: Sequence[Draws | Encoded]) -> list[Draws]:
        """With the states and disturbances of those that have only the encoder's unknowns."""
        if waiting := [each for each in found if isinstance(each, Encoded) and not each.smoothed]:
            runs, problems = [each.run for each in waiting], list[str]()
            self._check_room(runs, True)
            apart = pooled_components(runs[0].scene, False)
            tasks = self._tasks(runs, apart, [each.seed for each in waiting])
            answers = list(self._refined(tasks, None, False))
            for each, (draws, diagnostics) in zip(waiting, answers, strict=True):
                each.smoothed[:] = [d for d in draws if isinstance(d, Draws)] or [each.unsmoothed()]
                problems += diagnostics.problems
            if problems:
                more = f" ({len(problems) - 1} more problems were found.)" * (len(problems) > 1)
                advice = " Abduct an episode alone for its full diagnostics."
                warnings.warn(problems[0] + more + advice, InferenceWarning, stacklevel=4)
        return [each.smoothed[0] if isinstance(each, Encoded) else each for each in found]

    def _defers(self, runs: Sequence[Run]) -> bool:
        """Whether the encoder answers alone until a forecast is asked for, as many runs need.

        One that was tuned on some recordings is narrow there, and unproven elsewhere.
        """
        if self.refine or self.encoder is None or self.encoder.tuned:
            return False
        return len(runs) > 1 and not pooled_components(runs[0].scene, self.pool).any()

    def _check_room(self, runs: Sequence[Run], with_states: bool) -> None:
        knots = sum(len(run.knots) for run in runs) if with_states else 0
        numbers = (
            knots * runs[0].seen[0].size + len(runs) * len(Prior(runs[0].scene))
        ) * self.draws
        check_room(numbers, "Ask for fewer draws, or take fewer episodes at a time.")

    def _tasks(
        self, runs: Sequence[Run], pooled: Array, seeds: Sequence[np.random.SeedSequence]
    ) -> list[_Task]:
        encoded = [] if self.encoder is None else self.encoder.read(runs)
        if pooled.any():
            return [_Task(runs, pooled, encoded, seeds[0])]
        return [_Task([runs[i]], pooled, encoded[i : i + 1], seed) for i, seed in enumerate(seeds)]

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
            good = list(task.runs)
            for run, seed in zip(task.runs, seeds, strict=True):
                if not self._refine(task.among([run], seed), tick, sampled=False).diagnostics.ok:
                    good.remove(run)
                if len(good) <= len(task.runs) / 2:
                    return together
            if len(good) == len(task.runs):
                return together
            found = [self._refine(task.among(good, task.seed), tick)]
            for run, seed in zip(task.runs, seeds, strict=True):
                if run not in good:
                    found.append(self._refine(task.among([run], seed), tick))
                    left_out = f"{run.label}It does not fit, so it is left out of the pool."
                    found.append(Abducted([], Diagnostics((left_out,), flagged=(run.episode,))))
        order = [run.episode for run in task.runs]
        draws = [one for each in found for one in each.draws]
        draws.sort(key=lambda one: order.index(one.run.episode))
        return Abducted(draws, combined([each.diagnostics for each in found]))

    def _refine(self, task: _Task, tick: Callable[[], object], sampled: bool = True) -> Abducted:
        run, scales = task.runs[0], Scales(task.runs, self.noise, self.model_error)
        rng, rough = np.random.default_rng(task.seed), not self.refine
        model, count = model_of(task.runs, scales, task.pooled), self.draws * sampled
        if isinstance(model, ShootingModel):
            draws, diagnostics = refined_solids(model, count, task.encoded, rng, tick, rough)
        else:
            draws, diagnostics = refined(model, count, task.encoded, rng, tick, rough)
        more = [_with_mixing(diagnostics, draws)]
        for own, (_, _, novelty) in zip(task.runs, task.encoded, strict=False):
            if novelty and rough and len(task.runs) == 1:
                more.append(Diagnostics((own.label + novelty,)))
            elif novelty:
                note = f"{own.label}{novelty} This answer does not rely on the encoder."
                more.append(Diagnostics((), (note,)))
        if draws:
            more.append(ignorance(run, Prior(run.scene).scores_of(draws[0].unknowns)))
        return Abducted(draws, blamed(combined(more), [run.episode for run in task.runs]))

    def _encoded(self, tasks: Sequence[_Task]) -> Iterator[Abducted]:
        prior = Prior(tasks[0].runs[0].scene)
        for (run,), _, (mixture,), seed in tasks:
            unknowns = prior.at(mixture.sample(prior, self.draws, np.random.default_rng(seed)))
            encoded = Encoded(run, unknowns, self.noise, self.model_error, seed.spawn(1)[0])
            problems = (run.label + mixture.novelty,) if mixture.novelty else ()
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
