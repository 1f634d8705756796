"""Trains the networks in a scene's equations, on windows that grow while the fit keeps track."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.engines.equations.function import Equations
from scmdyn.graph.perceptrons import with_weights
from scmdyn.graph.scene import Scene
from scmdyn.learning.equations.descent import Descent
from scmdyn.learning.equations.windows import Window, first_paths, spans, tracked_rows, window_of
from scmdyn.model.run import Run
from scmdyn.model.scales import Scales
from scmdyn.physics.neural import Weights

_SHORTEST, _GROWTH = 8, 3  # frames in the first windows, and the factor to the next
_FEWEST = 8  # windows, which leaves some to hold out
# The frames and the windows that are used while windows grow, and then at their full length.
_EARLY, _LATE = (3_000, 64), (25_000, 400)
_EARLY_STEPS, _PATIENCE, _LAST_STEPS = 6, 5, 3  # the last take in what was held out
_SETTLED = 1e-3  # a fall in the cost of each number
_ODD = 5.0  # times the median error: a window that has found no right path
_LOST = 0.3  # the error, in typical sizes, with which the median window has lost track


class Trained(NamedTuple):
    """`error` and `validation_error` are those of the median window."""

    descent: Descent
    windows: list[Window]
    error: float
    validation_error: float | None
    lost: bool


def with_first_weights(scene: Scene, rng: np.random.Generator) -> Scene:
    """With the weights that it has, or else new ones, and with no doubt about them."""
    if scene.weights is not None:
        old = scene.weights
        return with_weights(scene, Weights(old.best, old.deviations[:0], old.units))
    equations = Equations(scene)
    best = [each.detach().double().numpy().ravel() for own in equations.modules for each in own]
    best += [perceptron.first_weights(rng) for perceptron in equations.perceptrons]
    units = [np.repeat([0.0, 1.0], [p.features, p.features + 1]) for p in equations.perceptrons]
    return with_weights(scene, Weights(np.concatenate(best), np.zeros((0, 0)), tuple(units)))


def trained(
    scene: Scene,
    runs: Sequence[Run],
    pooled: Array,
    *,
    longest: float | None,
    steps: int,
    validation: float,
    rng: np.random.Generator,
    tick: Callable[[], object],
) -> Trained:
    new, scene = scene.weights is None, with_first_weights(scene, rng)
    runs = [run if run.scene.weights else _with(run, scene) for run in runs]
    descent, scales = Descent(scene, runs, pooled, rng, tick), Scales(runs)
    paths = first_paths(runs, scales)

    def cut(frames: int, budget: tuple[int, int]) -> list[Window]:
        """Some at random. One that a fitted window leads up to starts on its path."""
        every = list(spans(runs, frames))
        chosen = rng.permutation(len(every))[: np.clip(budget[0] // frames, _FEWEST, budget[1])]
        return [window_of(runs, scales, paths[every[i][0]], every[i]) for i in sorted(chosen)]

    def descend(windows: list[Window], most: int, neural: bool) -> None:
        for _ in range(most):
            if descent.step(windows, neural) < _SETTLED:
                break
        errors = np.array([_error(descent, [window], relative=True) for window in windows])
        for index in np.flatnonzero(errors < min(_LOST, _ODD * np.median(errors))):
            window, fitted = windows[index], slice(tracked_rows(scene), None)
            own = paths[window.episode][window.first : window.last + 1]
            own[:, fitted] = descent.path(window)[:, fitted]

    lengths = _lengths(runs, longest)
    if not (windows := cut(lengths[0], _EARLY)):
        raise InputError("No part of a run holds three measured frames. Give longer runs.")
    descent.settle(windows)
    if new:  # the known laws go first, so that the networks learn only what those lack
        descend(windows, _EARLY_STEPS * bool(len(pooled)), False)
        descent.standardise(windows)
        descent.settle(windows)
    descend(windows, 2 * _EARLY_STEPS, True)
    frames = lengths[0]
    for length in lengths[1:]:
        longer = cut(length, _EARLY)
        descent.settle(longer)
        if longest is None and _error(descent, longer, relative=True) > _LOST:
            break
        frames = length
        descend(longer, _EARLY_STEPS * (length < lengths[-1]), True)
    windows = cut(frames, _LATE)
    descent.settle(windows)
    for index in rng.permutation(len(windows))[: int(validation * len(windows) + 0.5)]:
        windows[index].held_out = len(windows) > 2
    held_out = _stopped_early(descent, windows, steps)
    for window in windows:
        window.held_out = False
    descend(windows, _LAST_STEPS * (held_out is not None), True)
    lost = _error(descent, windows, relative=True) > _LOST
    return Trained(descent, windows, _error(descent, windows), held_out, lost)


def _with(run: Run, scene: Scene) -> Run:
    """A run's magnitudes come from simulations, which need weights."""
    return replace(run, scene=replace(run.scene, weights=scene.weights, traces={}))


def _lengths(runs: Sequence[Run], longest: float | None) -> list[int]:
    frames = [len(run.time) for run in runs]
    most = min(sum(frames), _LATE[0]) / _FEWEST if longest is None else longest / runs[0].frame_time
    most = max(min(most, max(frames)), _SHORTEST if longest is None else 3)
    count = max(round(np.log(most / _SHORTEST) / np.log(_GROWTH)), 0) + 1
    return np.geomspace(most, min(_SHORTEST, most), count)[::-1].round().astype(int).tolist()


def _stopped_early(descent: Descent, windows: list[Window], steps: int) -> float | None:
    """Leaves the descent where the held-out windows cost least, and gives their error."""
    held_out = [window for window in windows if window.held_out]
    kept, least, waited = None, np.inf, 0
    for _ in range(steps):
        settled = descent.step(windows, True) < _SETTLED / 10
        height = float(np.log(descent.noise(held_out or windows).sds).sum())
        waited += 1
        if height < least:
            kept = descent.unknowns, descent.weights, [copy(window) for window in windows]
            least, waited = height, 0 if height < least - _SETTLED else waited
        if settled or waited >= _PATIENCE:
            break
    assert kept is not None
    descent.unknowns, descent.weights, windows[:] = kept
    descent.aim(np.zeros((0, len(descent.weights))))
    held_out = [window for window in windows if window.held_out]
    return _error(descent, held_out) if held_out else None


def _error(descent: Descent, windows: Sequence[Window], relative: bool = False) -> float:
    """The root mean square error in the median window."""
    found = []
    for window in windows:
        errors = descent.shooting.errors(window, descent.shared[None], window.scores[None])
        sizes = window.measurement.residuals.sizes if relative else 1.0
        found.append(np.sqrt(np.mean(np.square(errors / sizes))))
    return float(np.median(found))
