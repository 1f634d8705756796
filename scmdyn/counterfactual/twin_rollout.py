"""Carries draws through a run's time and beyond it, under interventions."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from scmdyn._arguments import check_room
from scmdyn._arrays import Array
from scmdyn.engines.interface import IMPACT, Disturbance, Motion
from scmdyn.graph.scene import Scene
from scmdyn.graph.sinking import vanished
from scmdyn.model.dynamics import Course, Kicks
from scmdyn.model.run import Run

_SAME_TIME = 1e-6  # of a frame


class Setting(NamedTuple):
    """The scene as it stands, with `values[draw, column]` and `state[draw, body, :]`."""

    scene: Scene
    values: Array
    state: Array


class Act(NamedTuple):
    """An intervention at `time`, as a function of the setting and the frame before it."""

    time: float
    change: Callable[[Setting, int], Setting]


class Noise(NamedTuple):
    """The abducted `disturbance[draw, stretch, 2, body, freedom]`, and how to draw fresh ones.

    `sds[draw, 2]` are those of the drift and the kicks. Without an `rng` no others are needed.
    """

    disturbance: Array | None
    sds: Array
    rng: np.random.Generator | None = None


class Unfolded(NamedTuple):
    """`states[draw, time, body, :]`, NaN where a body is not in the scene, and the impacts."""

    states: Array
    impacts: Array


def unfold(
    course: Course,
    setting: Setting,
    noise: Noise,
    time: Array,
    *,
    factual: Setting | None = None,
    acts: Sequence[Act] = (),
    record: bool = False,
    vanish: bool = True,
) -> Unfolded:
    """The states at `time`, from `setting` at the run's first frame.

    Motion is always integrated through the run's own frames, so that a draw retraces its factual
    path exactly until it is made to differ. `factual` is the setting without interventions. The
    further a body has strayed from its factual path, the more its disturbances are fresh ones.
    A ball that sinks is NaN, or without `vanish` stays where it fell in.
    """
    run, draws = course.run, len(setting.state)
    grid, knots = _timeline(run, max([time[-1], *(act.time for act in acts)]))
    time, stops = _snapped(run, grid, time), _stops(run, grid, acts)
    states, impacts = np.empty((draws, len(time), *setting.state.shape[1:])), [np.zeros(0, IMPACT)]
    for index, (first, last) in enumerate(pairwise(knots)):
        frames, frame = grid[first : last + 1], min(first, len(run.time) - 1)
        span, own = frames[-1] - frames[0], None
        if noise.disturbance is not None and index < noise.disturbance.shape[1]:
            own = noise.disturbance[:, index]
        if own is None:
            forcing = course.forcing(_fresh(course, noise), span)
        elif factual is None:
            if noise.rng is not None:  # keep in step with a counterfactual, to pair past the data
                _fresh(course, noise), _fresh(course, noise)
            forcing = course.forcing(own, span)
        else:
            was = _advance(course, factual, frame, frames, course.forcing(own, span), False)
            blend = _blended(run, own, _fresh(course, noise), setting.state - factual.state)
            forcing = course.forcing(blend, span, Kicks(_fresh(course, noise)[:, 1], was.hits > 0))
            factual = factual._replace(state=was.states[:, -1])
        cuts = np.unique(
            [frames[0], *stops[(frames[0] < stops) & (stops < frames[-1])], frames[-1]]
        )
        for start, end in pairwise(cuts):
            setting = _acted(setting, acts, stops == start, frame)
            piece = np.union1d(frames[(start < frames) & (frames < end)], [start, end])
            motion = _advance(course, setting, frame, piece, forcing, record)
            for slots, found in _readings(course, setting, frame, piece, motion, forcing, time):
                states[:, slots] = _left(setting, found) if vanish else found
            impacts.append(motion.impacts[motion.impacts["time"] <= time[-1]])
            final = _left(setting, motion.states[:, -1:]) if vanish else motion.states[:, -1:]
            setting = setting._replace(state=final[:, 0])
    setting = _acted(setting, acts, stops == grid[knots[-1]], min(knots[-1], len(run.time) - 1))
    states[:, time == grid[knots[-1]]] = _masked(setting.scene, setting.state[:, None])
    frames = np.searchsorted(run.time, time, "right") - 1
    states[:, ~run.modelled[frames]] = np.nan
    return Unfolded(states, np.concatenate(impacts))


def _timeline(run: Run, end: float) -> tuple[Array, Array]:
    """The run's frames, continued at its usual rate, and the knots up to the first past `end`."""
    stride = max(round(np.mean(np.diff(run.knots))), 1)
    more = max(np.ceil((end - run.time[-1]) / (stride * run.frame_time) - _SAME_TIME), 0)
    check_room(int(more) * stride * 500, "Ask for times nearer to those of the data.")
    later = np.arange(1, int(more) * stride + 1)
    grid = np.append(run.time, run.time[-1] + later * run.frame_time)
    knots = np.append(run.knots, run.knots[-1] + later[stride - 1 :: stride])
    return grid, knots[: np.searchsorted(grid[knots], end - _SAME_TIME * run.frame_time) + 1]


def _snapped(run: Run, grid: Array, time: Array) -> Array:
    """`time`, with what differs from a frame by rounding alone put on that frame."""
    tolerance = _SAME_TIME * run.frame_time
    nearest = grid[np.minimum(np.searchsorted(grid, time - tolerance), len(grid) - 1)]
    return np.where(np.abs(nearest - time) <= 2 * tolerance, nearest, time)


def _stops(run: Run, grid: Array, acts: Sequence[Act]) -> Array:
    stops = _snapped(run, grid, np.array([act.time for act in acts]))
    return grid[np.searchsorted(grid, stops)] if run.scene.timing == "step" else stops


def _acted(setting: Setting, acts: Sequence[Act], due: Array, frame: int) -> Setting:
    for index in np.flatnonzero(due).tolist():
        setting = acts[index].change(setting, frame)
    return setting


def _fresh(course: Course, noise: Noise) -> Array:
    assert noise.rng is not None
    return noise.sds[..., None, None] * noise.rng.standard_normal((len(noise.sds), *course.shape))


@np.errstate(over="ignore")  # a draw that flew off keeps nothing
def _blended(run: Run, own: Array, fresh: Array, strayed: Array) -> Array:
    """What the model misses depends on where a body is and how it moves. It is taken to change
    over a diameter, and over half the typical speed.
    """
    scene = run.scene
    apart = np.square(strayed[..., scene.position] / (2 * run.radius)).sum(axis=-1)
    apart += np.square(strayed[..., scene.velocity] / (run.speed / 2)).sum(axis=-1)
    kept = np.exp(-np.nan_to_num(apart) / 2)[:, None, :, None]
    return kept * own + np.sqrt(1 - kept**2) * fresh


def _advance(
    course: Course, setting: Setting, frame: int, time: Array, forcing: Disturbance, record: bool
) -> Motion:
    scene = course.cast(setting.scene, frame)
    return course.advance(scene, setting.values, setting.state, time, forcing, record=record)


def _readings(
    course: Course,
    setting: Setting,
    frame: int,
    piece: Array,
    motion: Motion,
    forcing: Disturbance,
    time: Array,
) -> Iterator[tuple[Array, Array]]:
    """The wanted times within `piece`, short of its end, with their states."""
    slots = np.flatnonzero((piece[0] <= time) & (time < piece[-1]))
    before = np.searchsorted(piece, time[slots], "right") - 1
    between = piece[before] != time[slots]
    yield slots[~between], _masked(setting.scene, motion.states[:, before[~between]])
    for index in np.unique(before[between]):  # a side branch, which leaves the path as it is
        own, start = slots[between & (before == index)], motion.states[:, index]
        times = np.append(piece[index], time[own])
        branch = _advance(course, setting._replace(state=start), frame, times, forcing, False)
        yield own, _masked(setting.scene, branch.states[:, 1:])


def _left(setting: Setting, states: Array) -> Array:
    return vanished(setting.scene, setting.values, states)


def _masked(scene: Scene, states: Array) -> Array:
    if not scene.removed:
        return states
    return np.where(
        np.isin(np.arange(len(scene.bodies)), list(scene.removed))[:, None], np.nan, states
    )
