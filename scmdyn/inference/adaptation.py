"""Fits the model's own make-up to a run: its knots, masks, correlations and lengths.

Each choice is made by the Laplace evidence, as in empirical Bayes, and is then part of the model
that is sampled. Further searches draw on the model's budget, as does all work on a fit that is
wrong throughout, so a run that nothing explains is not slow.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from scmdyn.abduction.contact_hypotheses import improved
from scmdyn.abduction.evidence import NEGLIGIBLE, Mode, plausible, tuned
from scmdyn.abduction.islands import CROWD
from scmdyn.abduction.riccati import moments, square_root
from scmdyn.abduction.search import search
from scmdyn.abduction.smoother import Fit, around, is_large, smoothed, whole
from scmdyn.graph.mechanism import rubbing_in
from scmdyn.inference import lengths as remeasuring
from scmdyn.inference.kicks import CLEAR, with_caution, with_third_law
from scmdyn.inference.knots import cleared, events_by_run, widened
from scmdyn.inference.misfit import leaning, misfits, residuals, strays, wrong_throughout
from scmdyn.inference.outliers import gentle_spells, outliers
from scmdyn.inference.softness import soft_impacts
from scmdyn.model.budget import Budget
from scmdyn.model.clock import PLAIN, POSSIBLE, Jump
from scmdyn.model.dynamics import Dynamics
from scmdyn.model.gaussians import Gaussian
from scmdyn.model.initial_state import state_on_line
from scmdyn.model.reading import dropped_frames, with_jumps
from scmdyn.model.start import Start
from scmdyn.model.state_space import Estimate, StateSpaceModel

_MOST_MODES = 3
_CORRELATIONS = (0.3, 0.6, 0.8, 0.9, 0.95, 0.98)
_DRIFT_TIMES = (1.0, 4.0, 16.0)  # in stretches
_EXCERPT = 50  # stretches
_RELEASES, _DROPS = 3, 3  # the most that are tried after the search
_RARE = 5.0  # minus the log prior odds of an outside cause in a stretch, or of a dropped frame
_CURED = 0.3  # the most of the process noise that is left once the wrong length is found
_RELEASED = 30.0  # about the log evidence that a fresh state costs, which a plain outlier is worth
_NOISY, _GIVEN_UP = 1.8, 0.05  # times the tracks' roughness, and a share of the run
_LOST = 5.0  # times that roughness: with a fit that is wrong throughout, no tracker explains it
_HINDSIGHT, _LEAST_DOUBT = 4.0, 0.3  # a second search widens the first's posterior; in prior sd

Tick = Callable[[], object]


class Explanation(NamedTuple):
    """The `modes` of the adapted model, the best first, and what is wrong with it."""

    modes: list[Mode]
    problems: list[str]
    notes: list[str]


class _Candidate(NamedTuple):
    mode: Mode
    others: list[Fit]  # with other events

    @property
    def height(self) -> float:
        return _height(self.mode)


def explained(
    model: StateSpaceModel,
    found: tuple[StateSpaceModel, Fit],
    rng: np.random.Generator,
    tick: Tick,
    rough: bool = False,
) -> Explanation | None:
    """From what a search `found`, or None if the motion cannot be integrated near the data.

    A `rough` one weighs no further contact hypotheses.
    """
    best = _adapted(model, *found, rng, tick, rough)
    if best is None:
        return None
    best, verdict = _with_second_thoughts(model, best, rng, tick)
    if verdict is None:
        best = _with_dropped_frames(model, best, rng, tick)
    problems, notes = misfits(best.mode)
    if verdict is not None:
        (problems if verdict.fault else notes).insert(0, verdict.sentence)
    balanced = None if wrong_throughout(best.mode) else with_third_law(best.mode)
    mode = with_caution(best.mode if balanced is None else _refitted(best.mode, balanced))
    modes = plausible([mode, *_rivals(mode, best.others)])
    return Explanation(modes, problems, notes)


def _searched(
    model: StateSpaceModel,
    guess: Gaussian | None,
    budget: Budget,
    rng: np.random.Generator,
    tick: Tick,
) -> _Candidate | None:
    """A further search. A model that cures the fit is easy to follow, so little is lost if the
    budget ends it.
    """
    own = replace(model, budget=budget)
    return budget.attempt(lambda: _adapted(own, *search(own, guess, 1, rng, tick), rng, tick))


def _adapted(
    declared: StateSpaceModel,
    model: StateSpaceModel,
    fit: Fit,
    rng: np.random.Generator,
    tick: Tick,
    rough: bool = False,
) -> _Candidate | None:
    if not np.isfinite(fit.cost):
        return None
    model, fit = _around_impacts(model, fit)
    settled = rough or is_large(fit.stages) or _hopeless(model, fit)
    weighed = None if settled else model.budget.attempt(lambda: improved(fit, rng, 2))
    fit, *others = weighed or [fit]
    mode = tuned(model, fit)
    wrong = wrong_throughout(mode)
    if wrong and (_hopeless(model, mode.fit) or _noisiness(model, mode.fit) > _LOST):
        return _Candidate(mode, [])
    if len(model.runs) > 1 and fit.in_pieces and not wrong:
        mode = _with_episodes_searched_again(mode, declared, rng, tick)
    for adapted in (_without_gentle_spells, _with_outside_causes, _with_wider_spells, _with_memory):
        tick()
        # The band of a fit that will not be flagged needs them all, whatever they cost.
        mode = (model.budget.attempt(partial(adapted, mode)) or mode) if wrong else adapted(mode)
        wrong = wrong and wrong_throughout(mode)
    others = [whole(mode.model, other.estimates(model), mode.fit.sds) for other in others]
    return _Candidate(mode, others)


def _refitted(mode: Mode, model: StateSpaceModel, estimates: list[Estimate] | None = None) -> Mode:
    """The mode of a slightly other model, from the path of this one or from other `estimates`."""
    estimates = estimates or mode.fit.estimates(mode.model)
    estimates = [remeasuring.with_unknowns(each, len(model.pooled)) for each in estimates]
    fit = whole(model, estimates, mode.fit.sds)
    fit = fit._replace(in_pieces=fit.in_pieces or mode.fit.in_pieces)
    return tuned(model, fit if fit.in_pieces else smoothed(fit), mode.profiles)


def _height(mode: Mode) -> float:
    """The log evidence, for comparing models. A number that is masked counts as a typical one."""
    model, fit = mode.model, mode.fit
    counted = sum(len(stage.measurement) for stage in model.stages)
    masked = sum(np.isfinite(run.seen).sum() for run in model.runs) - counted
    groups = np.concatenate([stage.measurement.group for stage in model.stages])
    log_norm = sum(stage.log_norm for stage in model.stages) - np.log(fit.sds[groups]).sum()
    outside = sum(run.mask("unexplained").sum() for run in model.runs)
    height = mode.log_evidence + masked * (log_norm / counted - 0.5) - _RARE * outside
    return float(np.nan_to_num(height, nan=-np.inf))


def _around_impacts(model: StateSpaceModel, fit: Fit) -> tuple[StateSpaceModel, Fit]:
    """With knots clear of the impacts, and without the frames within those that last."""
    events, other = events_by_run(fit), model
    for index, run in enumerate(model.runs):
        if run in events and model.layout.units < CROWD:  # in a crowd no frame is clear
            knots, skipped = cleared(run, events[run]["time"]), soft_impacts(run, events[run])
            other = other.with_run(index, run.changed(splits=knots, skipped=skipped))
    if other is model:
        return model, fit
    moved = smoothed(whole(other, fit.estimates(model), fit.sds), steps=30)
    return (other, moved) if moved.cost < 1.2 * fit.cost + 10 else (model, fit)


def _with_episodes_searched_again(
    mode: Mode, declared: StateSpaceModel, rng: np.random.Generator, tick: Tick
) -> Mode:
    """Among many episodes, some are likely to be misread. The others now tell the unknowns."""
    doubtful = {release.stage.run for release in outliers(mode)[0]}
    guess = _hindsight(mode, len(declared.pooled))
    guess = declared.prior.with_marginal(declared.pooled, guess.mean, guess.covariance)
    for index, run in enumerate(mode.model.runs):
        if run in doubtful or run.outside.any():
            alone, fit = search(declared.alone(index), guess, 2, rng, tick)
            fit = fit if fit.in_pieces else improved(fit, rng, 3)[0]
            alone, fit = _around_impacts(alone, fit)
            model, estimates = (
                mode.model.with_run(index, alone.runs[0]),
                mode.fit.estimates(mode.model),
            )
            (estimates[index],) = fit.estimates(alone)
            found = mode._replace(model=model, fit=smoothed(whole(model, estimates, mode.fit.sds)))
            mode = max(mode, found, key=_height)
    return tuned(mode.model, mode.fit, mode.profiles) if doubtful else mode


def _without_gentle_spells(mode: Mode) -> Mode:
    """The search expects little drift, and so gives up on bodies that only drift a lot."""
    model, estimates = mode.model, mode.fit.estimates(mode.model)
    for index, (run, gentle) in enumerate(zip(model.runs, gentle_spells(mode), strict=True)):
        if gentle.any():
            model = model.with_run(index, run.changed(unexplained=run.unexplained & ~gentle))
            estimates[index].states[0, gentle[0]] = state_on_line(run, 0)[0][gentle[0]]
    if model is mode.model:
        return mode
    found = _refitted(mode, model, estimates)
    followed = sum(map(np.sum, strays(found))) <= sum(map(np.sum, strays(mode)))
    return found if followed and np.isfinite(found.fit.cost) else mode


def _with_wider_spells(mode: Mode) -> Mode:
    """A push that begins in a stretch's last frames makes those look like stray points."""
    model = mode.model
    for index, (run, scores) in enumerate(zip(model.runs, residuals(mode), strict=True)):
        if not np.array_equal(knots := widened(run, scores), run.knots):
            model = model.with_run(index, run.changed(splits=knots))
    return mode if model is mode.model else _refitted(mode, model)


def _with_outside_causes(mode: Mode) -> Mode:
    """A gentle push passes the search as drift, and a misread cluster of impacts as kicks. Both
    show only at the best scales.
    """
    for _ in range(_RELEASES):
        model, (found, plain) = mode.model, outliers(mode)
        if not found:
            break
        for release in found:
            model = model.releasing(*release)
        released = _refitted(mode, model)
        if not _height(released) > _height(mode) - _RELEASED * len(found) * bool(plain):
            break
        mode = released
    return mode


def _with_memory(mode: Mode) -> Mode:
    """With the correlations of the noise and of the drift. A long run's beginning tells them."""
    model, (run, *others) = mode.model, mode.model.runs
    if others or run.scene.variables or len(run.knots) < 3 * _EXCERPT:
        return _with_drift_time(_with_correlation(mode))
    part = _refitted(mode, model.with_run(0, run.beginning(_EXCERPT)))
    part = _with_drift_time(_with_correlation(part))
    memory = part.model.correlation, part.model.drift_time
    if memory == (model.correlation, model.drift_time):
        return mode
    model = replace(model, correlation=memory[0], drift_time=memory[1])
    return _refitted(mode._replace(fit=mode.fit.rescaled(part.fit.sds)), model)


def _with_correlation(mode: Mode) -> Mode:
    """Raise the correlation of the noise for as long as that raises the evidence."""
    if mode.model.runs[0].scene.errors is not None:  # earlier runs settled it
        return mode
    each = [np.clip([z[1:], z[:-1]], -3, 3).reshape(2, -1) for z in residuals(mode)]
    pairs = np.concatenate(each, axis=1)
    now, before = pairs[:, np.isfinite(pairs).all(axis=0)]
    seen = now @ before / max(now @ now, len(now) / 4, 1)
    if seen < 0.05 + 2 / np.sqrt(1 + len(now)):
        return mode
    for correlation in [c for c in _CORRELATIONS if c > seen - 0.15] or _CORRELATIONS[-1:]:
        model, sds = replace(mode.model, correlation=correlation), mode.fit.sds.copy()
        if mode.model.correlation:  # the errors' fresh part stays as it was
            sds[model.scales.noises] *= np.sqrt(
                (1 - mode.model.correlation**2) / (1 - correlation**2)
            )
        sds = model.scales.sds(model.scales.scores_of(sds))
        found = _refitted(mode._replace(fit=mode.fit.rescaled(sds)), model)
        if _height(found) < _height(mode):
            break
        mode = found
    return mode


def _with_drift_time(mode: Mode) -> Mode:
    """Forces that a graph lacks vary slowly, so the drift keeps the longest plausible memory."""
    scales, run = mode.model.scales, mode.model.runs[0]
    dynamics = mode.model.dynamics[0]
    lowest = scales.named(mode.bounds(1.0)[0])
    least = np.array([lowest[name] for name in dynamics.drift_names])
    if scales.exact or run.scene.errors or (least < CLEAR / 2 * dynamics.drift_sizes).all():
        return mode
    if rubbing_in(run.scene.graph):  # friction lasts, though damping may hide that it does
        return _refitted(mode, replace(mode.model, drift_time=run.duration))
    best, stretch = _height(mode), np.ptp(run.time) / (len(run.knots) - 1)
    for stretches in _DRIFT_TIMES:
        found = _refitted(mode, replace(mode.model, drift_time=stretches * stretch))
        if _height(found) < best - 1:
            break
        mode, best = found, max(best, _height(found))
    return mode


def _hopeless(model: StateSpaceModel, fit: Fit) -> bool:
    """Whether it is off throughout, even with much given up. No one mistake explains that."""
    given_up = np.concatenate([run.outside.ravel() for run in model.runs]).mean()
    return bool(_noisiness(model, fit) > _NOISY and given_up > _GIVEN_UP)


def _noisiness(model: StateSpaceModel, fit: Fit) -> float:
    """The noise that the fit needs, over that which the tracks' roughness suggests."""
    noise = model.scales.noises[0]
    return float(fit.sds[noise] / model.scales.cautious(model.runs)[noise])


def _troubled(mode: Mode) -> bool:
    return any(run.outside.any() for run in mode.model.runs) or bool(misfits(mode)[0])


def _with_dropped_frames(
    model: StateSpaceModel, best: _Candidate, rng: np.random.Generator, tick: Tick
) -> _Candidate:
    """Noisy tracks only hint at dropped frames. They are believed if they cure a strained fit."""
    if model.budget.spent or _hopeless(best.mode.model, best.mode.fit):
        return best
    if is_large(model.stages) or not (leaning(best.mode) or _troubled(best.mode)):
        return best
    hints = [
        (index, jump)
        for index, run in enumerate(model.runs)
        if run.speed * run.frame_time < PLAIN * run.noise_guess("position")
        for jump in dropped_frames(run, POSSIBLE)
    ]
    runs, height = list(model.runs), best.height
    for index, jump in sorted(hints, key=lambda hint: -hint[1].score)[:_DROPS]:
        if not _may_have_dropped(best.mode, index, jump):
            break
        runs[index] = with_jumps(runs[index], [jump])
        jumped = StateSpaceModel.of(runs, model.scales, model.pooled)
        found = _searched(jumped, None, model.budget, rng, tick)
        if found is None or found.height < height + _RARE:
            break
        best, height = best if _troubled(found.mode) else found, found.height
    return best


def _may_have_dropped(mode: Mode, index: int, jump: Jump) -> bool:
    """Whether the fit gains by that jump of a run's clock, or gave bodies up and so cannot tell."""
    model, runs = mode.model, list(mode.model.runs)
    if runs[index].mask("unexplained").any():
        return True
    runs[index] = runs[index].changed(lag=with_jumps(runs[index], [jump]).lag)
    jumped = replace(model, runs=tuple(runs), dynamics=tuple(map(Dynamics, runs)))
    return _height(_refitted(mode, jumped)) > _height(mode)


def _with_second_thoughts(
    model: StateSpaceModel, best: _Candidate, rng: np.random.Generator, tick: Tick
) -> tuple[_Candidate, remeasuring.Verdict | None]:
    """If the fit strains, let the declared lengths move. If it looks wrong, search harder too."""
    scene, large = model.runs[0].scene, is_large(model.stages)
    lengths, troubled = remeasuring.declared_lengths(scene), _troubled(best.mode)
    if _hopeless(best.mode.model, best.mode.fit):
        return best, None
    second = None
    if troubled and scene.contacts and not large:
        loose = remeasuring.loosened(model, lengths)
        second = _searched(loose, _hindsight(best.mode, len(loose.pooled)), model.budget, rng, tick)
    if (
        second is None
        and lengths
        and not (model.budget.spent and wrong_throughout(best.mode))
        and best.mode.fit.hits.any()
        and (misfits(best.mode)[0] if large else leaning(best.mode))
    ):
        second = _Candidate(
            _refitted(best.mode, remeasuring.loosened(best.mode.model, lengths)), []
        )
    if second is None:
        return best, None
    if lengths:
        cured = _process_scale(second.mode) < _CURED * _process_scale(best.mode)
        cured |= not leaning(second.mode)
        gain = second.height - best.height
        if verdict := remeasuring.verdict(second.mode, lengths, scene.known, gain):
            return second, verdict._replace(fault=verdict.fault and cured)
        if not troubled:
            return best, None
        second = _Candidate(_tightened(second.mode, model), [])
    return max(best, second, key=lambda each: each.height), None


def _tightened(mode: Mode, declared: StateSpaceModel) -> Mode:
    """With the declared lengths again. They are drawn there first, as a jump would undo a graze."""
    loose, (start, *rest) = mode.model, mode.fit.stages
    assert isinstance(start, Start)
    held = start.holding(np.arange(len(declared.pooled), len(loose.pooled)), 0.0)
    fit = around([held, *rest], mode.fit.path, loose.scales.cautious(loose.runs))
    fit = smoothed(fit._replace(in_pieces=mode.fit.in_pieces))
    runs = [
        run.changed(scene=own.scene) for run, own in zip(loose.runs, declared.runs, strict=True)
    ]
    tight = replace(loose, runs=tuple(runs), dynamics=declared.dynamics, pooled=declared.pooled)
    return _refitted(mode._replace(fit=fit), tight)


def _process_scale(mode: Mode) -> float:
    scales = mode.model.scales
    return float(mode.fit.sds[[scales.drift, scales.kick]].max())


def _hindsight(mode: Mode, count: int) -> Gaussian:
    """What the whole run says about the unknowns, loosely, to guide a search through its start."""
    first, unknowns = next(moments(mode.fit.policy)), mode.model.layout.unknowns
    mean, factor = np.zeros(count), np.eye(count)
    mean[unknowns] = mode.model.stages[0].coordinates.scores(first.next_mean[unknowns])
    covariance = first.next_covariance[unknowns, unknowns]
    factor[unknowns, unknowns] = square_root(covariance, np.ones(len(covariance)))
    return Gaussian(np.nan_to_num(mean), factor).widened(_HINDSIGHT, _LEAST_DOUBT)


def _rivals(mode: Mode, others: list[Fit]) -> Iterator[Mode]:
    """Those of `others` that stay distinct and plausible at the mode's scales."""
    known = [mode.fit.hits]
    for other in others[: _MOST_MODES - 1]:
        fit = smoothed(other.rescaled(mode.fit.sds)._replace(stages=mode.fit.stages), steps=5)
        new = not any(np.array_equal(fit.hits, hits) for hits in known)
        if new and mode._replace(fit=fit).log_evidence > mode.log_evidence - 2 * NEGLIGIBLE:
            known.append(fit.hits)
            yield tuned(mode.model, fit, mode.profiles)
