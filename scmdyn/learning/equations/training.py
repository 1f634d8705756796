"""Fits a scene's equations to their simulations, on windows that grow while the fit keeps track."""

from collections.abc import Callable, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.engines.equations.function import Equations
from scmdyn.graph.perceptrons import with_weights
from scmdyn.graph.scene import Scene
from scmdyn.learning.equations.descent import Descent
from scmdyn.learning.equations.inputs import with_splines
from scmdyn.learning.equations.windows import (
    FIRST_FRAMES,
    Window,
    first_paths,
    spans,
    tracked_rows,
    window_of,
)
from scmdyn.model.run import Run
from scmdyn.model.scales import Scales
from scmdyn.physics.neural import Weights

_GROWTH = 3  # from one length of the windows to the next
# A window's length over that which fixes its first state, and the lengths that lead up to that.
_OPENING, _TRIES = 64, 4
_DRIFTING = 10.0  # a rise of the errors from the shortest windows, beside which a state's is small
_FEWEST = 8  # windows, which leaves some to hold out
# The frames and the windows that are used while windows grow, at their full length, and at last.
_EARLY, _LATE, _LAST = (3_000, 64), (12_000, 400), (25_000, 400)
# The last windows that are tried: their share of the frames, and how many of them hold a frame.
# The first are too costly for a network.
_OVERLAPPING, _APART = ((1 / 2, 4), (1 / 4, 2)), ((1 / 4, 1),)
_EARLY_STEPS, _PATIENCE, _LAST_STEPS = 6, 5, 3  # the last take in what was held out
_LONGEST, _GROWING = 3, 1.3  # the last spans of horizons, and a rise of the errors over those
_CLEARLY = 0.7  # the most error that another interpolation may leave
_SETTLED = 1e-3  # a fall in the cost of each number
_PROGRESS = 0.01  # a fall in the log of the held-out error
_ODD = 5.0  # times the median error: a window that has found no right path
_LOST = 0.3  # the error, in typical sizes, with which the median window has lost track


class Schedule(NamedTuple):
    """The `longest` window, if one is given, the most `steps` on it, and the share held out."""

    longest: float | None
    steps: int
    validation: float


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
    return with_weights(scene, Weights(np.concatenate([[], *best]), np.zeros((0, 0)), tuple(units)))


def trained(
    scene: Scene,
    runs: Sequence[Run],
    pooled: Array,
    schedule: Schedule,
    start: Array | None,
    rng: np.random.Generator,
    tick: Callable[[], object],
) -> Trained:
    """The unknowns begin at the coordinates `start`, or else at their priors' medians."""
    longest, steps, validation = schedule
    new, scene = scene.weights is None, with_first_weights(scene, rng)
    runs = [run if run.scene.weights else _with(run, scene) for run in runs]
    descent, scales = Descent(scene, runs, pooled, rng, tick), Scales(runs)
    course = _Course(descent, scales, first_paths(runs, scales), rng)
    lengths = _lengths(runs, longest)
    if start is not None:
        descent.unknowns[descent.shooting.places] = start
    if not (windows := course.cut(lengths[0], _EARLY)):
        raise InputError("No part of a run holds three measured frames. Give longer runs.")
    if new and len(descent.weights):  # the known laws go first, and the networks learn the rest
        course.descend(windows, _EARLY_STEPS * bool(len(pooled)), neural=False)
        descent.standardise(windows)
        descent.settle(windows)
    course.descend(windows, 2 * _EARLY_STEPS)
    frames, least = lengths[0], descent.noise(windows).sds[:, 0]
    for length in lengths[1:]:
        longer = course.cut(length, _EARLY)
        if longest is None and _error(descent, longer, relative=True) > _LOST:
            break
        frames = length
        course.descend(longer, _EARLY_STEPS * (length < lengths[-1]))
    course = _with_best_inputs(course, min(frames, _EARLY[0] // _FEWEST))
    descent, windows = course.descent, course.cut(frames, _LATE)
    for index in rng.permutation(len(windows))[: int(validation * len(windows) + 0.5)]:
        windows[index].held_out = len(windows) > 2
    held_out = _stopped_early(descent, windows, steps)
    for window in windows:
        window.held_out = False
    # With none to hold out, windows can be longer. That tells a drift, or saves a short record's
    # frames from going to first states.
    total, sds = min(sum(len(run.time) for run in runs), _LAST[0]), descent.noise(windows).sds
    growing = (sds[:, -1] > _GROWING * sds[:, -_LONGEST:][:, 0]).any()
    drifting = (sds[: len(least), -1] > _DRIFTING * least[: len(sds)]).any()
    if longest is None and frames == lengths[-1] and (growing or total < _EARLY[0]):
        course.descend(windows, 0)
        overlapping = _OVERLAPPING[-1:] if len(descent.weights) else _OVERLAPPING
        for share, overlap in overlapping if growing else _APART:
            longer = course.cut(max(round(share * total), frames), _LAST, overlap, bool(drifting))
            if _error(descent, longer, relative=True) <= _LOST:
                windows = longer
                break
    course.descend(windows, _LAST_STEPS)
    lost = _error(descent, windows, relative=True) > _LOST
    return Trained(descent, windows, _error(descent, windows), held_out, lost)


class _Course(NamedTuple):
    """A descent, with the `paths` that it has found for each run so far."""

    descent: Descent
    scales: Scales
    paths: list[Array]
    rng: np.random.Generator

    def cut(
        self, frames: int, budget: tuple[int, int], overlap: int = 1, anchored: bool = False
    ) -> list[Window]:
        """Some at random, with their first states fitted. They start on the paths, if they can.

        `anchored` ones keep the state that their first frames give, as a forecast does.
        """
        runs = self.descent.shooting.runs
        every, count = list(spans(runs, frames, overlap)), budget[0] // frames
        chosen = self.rng.permutation(len(every))[: np.clip(count, _FEWEST, budget[1])]
        windows = [window_of(runs, self.scales, self.paths, every[i]) for i in sorted(chosen)]
        if anchored:
            longest = max(frames / _OPENING, 2 * FIRST_FRAMES)
            for opening in np.geomspace(FIRST_FRAMES, longest, _TRIES):
                self._open(windows, round(opening))
            for window in windows:
                window.centre[window.entries] += window.scores * window.doubt
                window.doubt, window.scores = 0 * window.doubt, 0 * window.scores
        elif windows:
            self.descent.settle(windows)
        return windows

    def _open(self, windows: list[Window], frames: int) -> None:
        """Fit their first states to that many frames."""
        runs, openings = self.descent.shooting.runs, {}
        for window in windows:
            span = window.episode, window.first, min(window.first + frames, window.last)
            opening = window_of(runs, self.scales, self.paths, span)
            if len(opening.measurement) > len(window.scores):
                opening.scores, openings[window] = window.scores, opening
        if openings:
            self.descent.settle(list(openings.values()))
        for window, opening in openings.items():
            window.scores = opening.scores

    def descend(self, windows: list[Window], most: int, neural: bool = True) -> None:
        for _ in range(most):
            if self.descent.step(windows, neural) < _SETTLED:
                break
        errors = np.array([_error(self.descent, [window], relative=True) for window in windows])
        for index in np.flatnonzero(errors < min(_LOST, _ODD * np.median(errors))):
            window, fitted = windows[index], slice(tracked_rows(self.descent.shooting.scene), None)
            own = self.paths[window.episode][window.first : window.last + 1]
            own[:, fitted] = self.descent.path(window)[:, fitted]


def _with_best_inputs(course: _Course, frames: int) -> _Course:
    """A line between records weakens a smooth input's fast parts, which no term of the state can
    make up for. So where a network reads such an input, a spline is tried in its place.
    """
    shooting = course.descent.shooting
    if (smooth := with_splines(shooting.scene, shooting.runs)) is None:
        return course
    windows = course.cut(frames, _EARLY)
    other = course._replace(descent=course.descent.on(*smooth), paths=deepcopy(course.paths))
    others = [copy(window) for window in windows]
    for each, own in ((course, windows), (other, others)):
        each.descend(own, _LAST_STEPS)
    better = _error(other.descent, others) < _CLEARLY * _error(course.descent, windows)
    return other if better else course


def _with(run: Run, scene: Scene) -> Run:
    """A run's magnitudes come from simulations, which need weights."""
    return replace(run, scene=replace(run.scene, weights=scene.weights, traces={}))


def _lengths(runs: Sequence[Run], longest: float | None) -> list[int]:
    frames = [len(run.time) for run in runs]
    most = min(sum(frames), _LATE[0]) / _FEWEST if longest is None else longest / runs[0].frame_time
    most = max(min(most, max(frames)), FIRST_FRAMES if longest is None else 3)
    count = max(round(np.log(most / FIRST_FRAMES) / np.log(_GROWTH)), 0) + 1
    return np.geomspace(most, min(FIRST_FRAMES, most), count)[::-1].round().astype(int).tolist()


def _stopped_early(descent: Descent, windows: list[Window], steps: int) -> float | None:
    """Leaves the descent where the held-out windows cost least, and gives their error."""
    held_out = [window for window in windows if window.held_out]
    kept, least, waited = None, np.inf, 0
    for _ in range(steps):
        settled = descent.step(windows, True) < _SETTLED
        height = float(np.log(descent.noise(held_out or windows).sds[:, -_LONGEST:]).mean(1).sum())
        waited += 1
        if height < least:
            kept = descent.snapshot(), [copy(window) for window in windows]
            least, waited = height, 0 if height < least - _PROGRESS else waited
        if settled or waited >= _PATIENCE:
            break
    assert kept is not None
    best, windows[:] = kept
    vars(descent).update(vars(best), steps=descent.steps)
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
