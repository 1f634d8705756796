"""From runs to a scene with new priors, trained weights and the sizes of its errors."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from scmdyn._arrays import Array
from scmdyn._errors import InferenceWarning, InputError
from scmdyn.engines.equations.function import Equations
from scmdyn.graph.detaching import detached, with_function
from scmdyn.graph.perceptrons import with_weights
from scmdyn.graph.prior import Prior, pooled_components, unshared_components
from scmdyn.graph.scene import Scene
from scmdyn.learning.conclusion import SLIGHT, Fitted, disagreement, marked
from scmdyn.learning.equations import pooling
from scmdyn.learning.equations.doubt import doubt_of
from scmdyn.learning.equations.free_running import calibrated, error_of, simulations_of
from scmdyn.learning.equations.training import Schedule, trained
from scmdyn.learning.priors import with_draws
from scmdyn.model.coordinates import Coordinates
from scmdyn.model.draws import Draws
from scmdyn.model.run import Run
from scmdyn.physics.neural import WEIGHT_DEVIATION, Weights

# The most frames and runs from which the sizes of the errors are found, and the draws for that.
_FOR_ERRORS, _FEW_RUNS, _DRAWS = 12_500, 8, 100
_FOR_REFIT, _REFIT_STEPS = 200, 5  # the least frames for a refit, and its most steps
_SIMULATED = 4  # draws, whose mean stands for the forecast
_INEXACT = 1.5  # the error of free simulations, in sds of the noise, that shows a missing law
_BETTER = 0.95  # the most of that error that a refit may leave


def has_weights(scene: Scene) -> bool:
    """Whether its equations hold something to train."""
    return bool(
        scene.perceptron_forces
        or ((with_function(scene) or scene.variables) and Equations(scene).tensors)
    )


def fit_equations(
    scene: Scene,
    runs: Sequence[Run],
    *,
    pool: bool | Iterable[str],
    seed: np.random.SeedSequence,
    window: float | None,
    steps: int,
    validation: float,
) -> tuple[Scene, Fitted]:
    """`SCM.fit` describes the arguments."""
    rng, scene = np.random.default_rng(seed), replace(detached(scene), errors=None)
    runs, prior, pooled = _with_scene(scene, runs), Prior(scene), pooled_components(scene, pool)
    pooled &= ~unshared_components(scene)
    schedule = Schedule(window, steps, validation)
    if has_weights(scene):
        pooled = pooled[: prior.sites.get(WEIGHT_DEVIATION, slice(len(prior), None)).start]
        new, fitted, doubts = _with_networks(scene, runs, pooled, schedule, rng)
    elif pooled.any() or scene.variables:
        new, fitted, doubts = _with_unknowns(scene, runs, pooled, schedule, rng)
    else:
        raise InputError(
            "There is nothing to fit: the graph has no neural part and no pooled unknown. Give a "
            "parameter a distribution, or name some unknowns in pool=."
        )
    for doubt in doubts:
        warnings.warn(doubt, InferenceWarning, stacklevel=4)
    sites = [site for site, at in prior.sites.items() if pooled[at].any()]
    priors = {u.site: u.distribution for u in new.unknowns if u.site in sites}
    return replace(new, traces=None), replace(fitted, priors=priors)


def _with_unknowns(
    scene: Scene, runs: Sequence[Run], pooled: Array, schedule: Schedule, rng: np.random.Generator
) -> tuple[Scene, Fitted, list[str]]:
    """Abduction weighs what the equations miss over a stretch. Where they are not exact, other
    values may simulate the runs better, and those are then taken.
    """
    values, spread, found, problems = pooling.pooled(scene, runs, pooled, rng)
    simulations = simulations_of([d.take(rng.integers(len(d), size=_SIMULATED)) for d in found])
    draws, prior = found[0], Prior(scene)
    error = float(np.median(draws.scales[draws.run.channels[0].noise]))
    fitted, optimism = Fitted({}, error, None, draws.run.duration, 0), 1.0
    if error_of(simulations) > _INEXACT and _can_refit(scene, runs, pooled):
        start = Coordinates(scene).of_unknowns(np.median(values, axis=0))
        brief = Schedule(schedule.longest, min(schedule.steps, _REFIT_STEPS), 0.0)
        lesson = _taught(scene, runs, pooled, brief, rng, start)
        others = simulations_of([_with_best(each, lesson.best, pooled) for each in found])
        if not lesson.lost and error_of(others) < _BETTER * error_of(simulations):
            values, spread, simulations, fitted = lesson.values, 0 * spread, others, lesson.fitted
            optimism = lesson.optimism
    errors = draws.errors and calibrated(draws.errors, simulations, optimism)
    new = replace(marked(with_draws(scene, values, pooled), spread > 0), errors=errors)
    names, doubts = np.array(prior.names), list(problems[:1])
    if (large := spread > SLIGHT * np.abs(np.median(values, axis=0))).any():
        doubts.append(disagreement(names[large], spread[large], False))
    spreads = dict(zip(names[spread > 0].tolist(), spread[spread > 0].tolist(), strict=True))
    return new, replace(fitted, spreads=spreads), doubts


def _can_refit(scene: Scene, runs: Sequence[Run], pooled: Array) -> bool:
    """Least squares needs smooth unknowns, and enough frames to tell its own doubt."""
    smooth = not (scene.rigid or Prior(scene).discrete.any())
    return bool(smooth and pooled.any() and sum(len(run.time) for run in runs) >= _FOR_REFIT)


def _with_networks(
    scene: Scene, runs: Sequence[Run], pooled: Array, schedule: Schedule, rng: np.random.Generator
) -> tuple[Scene, Fitted, list[str]]:
    lesson = _taught(scene, runs, pooled, schedule, rng)
    weights, doubts = lesson.weights, []
    new = with_weights(_holding(lesson.scene, weights), weights)
    taught = np.append(pooled, np.ones(len(weights.deviations), bool))
    new = with_draws(new, lesson.values, taught)
    if lesson.lost:
        doubts.append(
            "The fitted model does not follow most of the data, even over windows of "
            f"{lesson.fitted.window:.3g}. Check the units and the edges, widen the priors, or pass "
            "a shorter window=."
        )
    if new.variables:
        best = with_weights(new, Weights(weights.best, weights.deviations[:0], weights.units))
        own = _with_scene(replace(best, traces={}), _first_frames(lesson.runs, _FOR_ERRORS))
        found, problems = pooling.abducted(own, pooling.names_of(best, pooled), _DRAWS, rng)
        simulations = simulations_of([_with_best(each, lesson.best, pooled) for each in found])
        errors = found[0].errors and calibrated(found[0].errors, simulations, lesson.optimism)
        new = replace(new, errors=errors)
        doubts = doubts or list(problems[:1])
    return new, lesson.fitted, doubts


class _Lesson(NamedTuple):
    """What multiple shooting found. `values[draw, component]` are for a new run, and end with the
    deviations of the `weights`. `best` has the best of the pooled components.
    """

    scene: Scene
    runs: Sequence[Run]
    values: Array
    best: Array
    weights: Weights
    fitted: Fitted
    lost: bool
    optimism: float


def _taught(
    scene: Scene,
    runs: Sequence[Run],
    pooled: Array,
    schedule: Schedule,
    rng: np.random.Generator,
    start: Array | None = None,
) -> _Lesson:
    with threadpool_limits(1, "blas"), tqdm(desc="fit", unit="step", disable=None) as progress:
        found = trained(scene, runs, pooled, schedule, start, rng, progress.update)
        descent, shooting = found.descent, found.descent.shooting
        doubt = doubt_of(descent, found.windows, rng)
    coordinates = np.vstack([descent.unknowns, doubt.unknowns])[:, shooting.places[0]]
    scores = shooting.coordinates.scores(coordinates).copy()
    for component, levels in shooting.coordinates.levels.items():
        scores[:, component] = levels.scores[levels.nearest(coordinates[:, component])]
    scores = np.where(pooled, scores, rng.standard_normal(scores.shape))
    best, values = np.vsplit(shooting.coordinates.prior.at(scores), [1])
    weights = Weights(descent.best, doubt.deviations, descent.units, descent.reach)
    typical = found.windows[0]
    duration = float(np.ptp(runs[typical.episode].time[[typical.first, typical.last]]))
    fitted = Fitted({}, found.error, found.validation_error, duration, descent.steps)
    values = np.hstack([values, doubt.scores])
    return _Lesson(
        shooting.scene, shooting.runs, values, best[0], weights, fitted, found.lost, doubt.optimism
    )


def _with_best(draws: Draws, best: Array, pooled: Array) -> Draws:
    """One draw, with the mean states and the `best` values of what is pooled."""
    one, states = draws.take(np.zeros(1, np.intp)), draws.states.mean(axis=0, keepdims=True)
    scales = {name: own.mean(keepdims=True) for name, own in draws.scales.items()}
    unknowns = np.where(pooled, best, np.median(draws.unknowns, axis=0))[None]
    drifts = None if draws.disturbance is None else draws.disturbance.mean(axis=0, keepdims=True)
    return replace(one, unknowns=unknowns, states=states, scales=scales, disturbance=drifts)


def _holding(scene: Scene, weights: Weights) -> Scene:
    """The scene whose graph has copies of the user's modules with those weights, to look at."""
    equations = Equations(replace(scene, weights=None))
    kinds = [tensor.dtype for tensor in equations.tensors]
    equations.load(weights.best)
    with torch.no_grad():
        for tensor, kind in zip(equations.tensors, kinds, strict=True):
            tensor.data = tensor.data.to(kind)
    return equations.scene


def _with_scene(scene: Scene, runs: Sequence[Run]) -> list[Run]:
    """The runs with that scene, which may have gained or lost the last columns."""
    found = []
    for run in runs:
        known, own = scene.known.copy(), list(scene.by_episode)
        known[own] = run.scene.known[own]
        changes = {"known": known, "by_episode": {}, "signals": run.scene.signals}
        found.append(replace(run, scene=replace(scene, **changes)))  # type: ignore[arg-type]
    return found


def _first_frames(runs: Sequence[Run], count: int) -> list[Run]:
    found = []
    for run in runs[:_FEW_RUNS]:
        own = slice(max(count, 3))
        arrays = {k: getattr(run, k) for k in ("time", "seen", "present", "position_sd")}
        found.append(replace(run, **{k: v[own] for k, v in arrays.items() if v is not None}))
        if (count := count - len(run.time)) < len(run.time) / 2:
            break
    return found
