"""From runs to a scene with new priors, trained weights and the sizes of its errors."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from scmdyn._arrays import Array
from scmdyn._errors import InferenceWarning, InputError
from scmdyn.engines.equations.function import Equations
from scmdyn.graph.detaching import detached, with_function
from scmdyn.graph.perceptrons import with_weights
from scmdyn.graph.prior import Prior, pooled_components
from scmdyn.graph.scene import Scene
from scmdyn.learning.conclusion import SLIGHT, Fitted, disagreement, marked
from scmdyn.learning.equations import pooling
from scmdyn.learning.equations.doubt import doubt_of
from scmdyn.learning.equations.free_running import calibrated_errors
from scmdyn.learning.equations.training import trained
from scmdyn.learning.priors import with_draws
from scmdyn.model.run import Run
from scmdyn.physics.neural import WEIGHT_DEVIATION, Weights

# The most frames and runs from which the sizes of the errors are found, and the draws for that.
_FOR_ERRORS, _FEW_RUNS, _DRAWS = 12_500, 8, 100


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
    for unknown in scene.unknowns:
        pooled[prior.sites[unknown.site]][list(unknown.unshared)] = False
    if has_weights(scene):
        pooled = pooled[: prior.sites.get(WEIGHT_DEVIATION, slice(len(prior), None)).start]
        new, fitted, doubts = _with_networks(scene, runs, pooled, window, steps, validation, rng)
    elif pooled.any() or scene.variables:
        new, fitted, doubts = _with_unknowns(scene, runs, pooled, rng)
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
    scene: Scene, runs: Sequence[Run], pooled: Array, rng: np.random.Generator
) -> tuple[Scene, Fitted, list[str]]:
    values, spread, found, problems = pooling.pooled(scene, runs, pooled, rng)
    draws, errors = found[0], calibrated_errors(found, rng)
    new = replace(marked(with_draws(scene, values, pooled), spread > 0), errors=errors)
    names, doubts = np.array(Prior(scene).names), list(problems[:1])
    if (large := spread > SLIGHT * np.abs(np.median(values, axis=0))).any():
        doubts.append(disagreement(names[large], spread[large], False))
    spreads = dict(zip(names[spread > 0].tolist(), spread[spread > 0].tolist(), strict=True))
    error = float(np.median(draws.scales[draws.run.channels[0].noise]))
    return new, Fitted({}, error, None, draws.run.duration, 0, spreads=spreads), doubts


def _with_networks(
    scene: Scene,
    runs: Sequence[Run],
    pooled: Array,
    window: float | None,
    steps: int,
    validation: float,
    rng: np.random.Generator,
) -> tuple[Scene, Fitted, list[str]]:
    with threadpool_limits(1, "blas"), tqdm(desc="fit", unit="step", disable=None) as progress:
        found = trained(
            scene,
            runs,
            pooled,
            longest=window,
            steps=steps,
            validation=validation,
            rng=rng,
            tick=progress.update,
        )
        descent, shooting = found.descent, found.descent.shooting
        doubt = doubt_of(descent, found.windows, rng)
    weights = Weights(descent.best, doubt.deviations, descent.units, linear=True)
    new = with_weights(_holding(shooting.scene, weights), weights)
    coordinates, prior = doubt.unknowns[:, shooting.places[0]], shooting.coordinates.prior
    scores = shooting.coordinates.scores(coordinates).copy()
    for component, levels in shooting.coordinates.levels.items():
        scores[:, component] = levels.scores[levels.nearest(coordinates[:, component])]
    values = prior.at(np.where(pooled, scores, rng.standard_normal(scores.shape)))
    taught = np.append(pooled, np.ones(len(doubt.deviations), bool))
    new = with_draws(new, np.hstack([values, doubt.scores]), taught)

    typical = found.windows[0]
    duration = float(np.ptp(runs[typical.episode].time[[typical.first, typical.last]]))
    doubts = []
    if found.lost:
        doubts.append(
            "The fitted model does not follow most of the data, even over windows of "
            f"{duration:.3g}. Check the units and the edges, widen the priors, or pass a shorter "
            "window=."
        )
    if new.variables:
        own = _with_scene(replace(new, traces={}), _first_frames(runs, _FOR_ERRORS))
        draws, problems = pooling.abducted(own, pooling.names_of(new, taught), _DRAWS, rng)
        new = replace(new, errors=calibrated_errors(draws, rng))
        doubts = doubts or list(problems[:1])
    return new, Fitted({}, found.error, found.validation_error, duration, descent.steps), doubts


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
