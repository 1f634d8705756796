"""Pieces of runs that each start from a state of their own, as in multiple shooting."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from scmdyn._arrays import Array
from scmdyn.engines.interface import Disturbance
from scmdyn.graph.first_values import FirstValues
from scmdyn.graph.geometry import Geometry
from scmdyn.graph.scene import Scene
from scmdyn.model.dynamics import Dynamics
from scmdyn.model.initial_state import state_on_line
from scmdyn.model.measurement import Measurement
from scmdyn.model.run import Run
from scmdyn.model.scales import Scales
from scmdyn.model.track import Track

FIRST_FRAMES = 8  # of the shortest windows, and of the first span of horizons
# A hidden variable is first tried this many typical sizes from its prior's median. That is often
# zero, where dry friction holds a speed and leaves it no slope.
_ASIDE = 0.1
_VAGUE = 30.0  # the prior sd of a window's first state, in typical sizes
_NEAR, _ALONG = 0.2, 0.01  # a gap in radii, and the cosine between an axis and a contact's normal


@dataclass(eq=False)
class Window:
    """The frames `first` to `last` of the run `episode`.

    Its first state is `centre` plus `scores` × `doubt` in the `entries` that are free, and the
    scores' prior is standard normal.
    """

    episode: int
    first: int
    last: int
    measurement: Measurement
    centre: Array
    entries: Array
    doubt: Array
    scores: Array
    held_out: bool = False

    @cached_property
    def horizons(self) -> Array:
        """The span of horizons that each measured number lies in. Each is twice the last."""
        elapsed = np.maximum(self.measurement.frame - self.first, FIRST_FRAMES - 1)
        return np.floor(np.log2(2 * elapsed / FIRST_FRAMES)).astype(np.intp)

    def states(
        self, dynamics: Dynamics, values: Array, scores: Array, forcing: Disturbance | None
    ) -> Array:
        """`[draw, time, body, :]`, for `values[draw, column]` and `scores[draw, entry]`."""
        run = dynamics.run
        scene, state = (
            dynamics.cast(run.scene, self.first),
            np.tile(self.centre, (len(values), 1, 1)),
        )
        state[:, self.entries] += scores * self.doubt
        time = run.time[self.first : self.last + 1]
        if scene.tangible:
            state = dynamics.geometry(scene).settle(values, state, time[0])
        return dynamics.advance(scene, values, state, time, forcing).states

    def errors(self, states: Array) -> Array:
        """`[draw, number]`. The measurement looks one frame back, which it does not use."""
        before = states[:, : int(self.first > 0)]
        return self.measurement.errors(np.concatenate([before, states], axis=1))


def first_paths(runs: Sequence[Run], scales: Scales) -> list[Array]:
    """For each run, `[time, body, :]`: what was seen, and NaN for the rest. Solids are smoothed."""
    paths = [np.where(np.isfinite(run.seen).any(axis=0), run.bridged, np.nan) for run in runs]
    for run, path in zip(runs, paths, strict=True):
        if count := tracked_rows(run.scene):
            path[:, :count] = Track(run, scales).mean[:, :count]
    return paths


def tracked_rows(scene: Scene) -> int:
    """How many bodies start each window on their tracks, and not on an earlier fit."""
    return len(scene.tangible) * scene.rigid


def _unhindered(run: Run, state: Array) -> Array:
    """`[body, :]`: the entries that move a solid along all that it nearly touches.

    A contact is a kink in the cost, so the others have no useful slope.
    """
    scene, values, geometry = run.scene, run.typical_values[None], Geometry(run.scene)
    pose = state[None, :, scene.position], state[None, :, scene.orientation]
    (gaps,), (normals,) = geometry.gaps(values, *pose)
    found = np.ones((len(scene.nodes), scene.freedoms), bool)
    for contact, gap, normal in zip(geometry.contacts, gaps, normals, strict=True):
        if gap < _NEAR * run.radius:
            found[list(contact.ends)] &= np.append(np.abs(normal) < _ALONG, [False] * scene.spins)
    return np.tile(found[: len(scene.bodies)], 2)


def spans(runs: Sequence[Run], frames: int, overlap: int) -> Iterator[tuple[int, int, int]]:
    """Each window's episode, first and last frame. No body comes or goes within one.

    Up to `overlap` of them hold each frame.
    """
    for episode, run in enumerate(runs):
        changes = np.flatnonzero((run.present[1:] != run.present[:-1]).any(axis=1)) + 1
        for start, stop in pairwise([0, *changes, len(run.time)]):
            count = max(round(overlap * (stop - start) / frames), overlap)
            ends = np.linspace(start, stop, count + 1).round().astype(int)
            for first, end in zip(ends, ends[overlap:], strict=False):
                if np.isfinite(run.seen[first:end]).any(axis=(1, 2)).sum() > 2:
                    yield episode, int(first), int(end - 1)


def window_of(
    runs: Sequence[Run], scales: Scales, paths: Sequence[Array], span: tuple[int, int, int]
) -> Window:
    """It starts on its run's path. Where that is NaN, it starts from the tracks or the priors."""
    episode, first, last = span
    path = paths[episode]
    run, scene, initial = runs[episode], runs[episode].scene, FirstValues(runs[episode].scene)
    low, guess, high = prior = np.zeros((3, *run.seen.shape[1:]))
    initial.fill(prior, np.outer([-1.0, 0.0, 1.0], np.ones(len(initial))))
    free, sizes = initial.entries.copy(), np.maximum(run.entry_sizes, (high - low) / _VAGUE)
    if count := len(scene.tangible):
        guess[:count] = state_on_line(run, first)[0][:count]
        turning = np.hstack([np.ones((count, scene.axes), bool), scene.free_spins[:count]])
        free[:count] = np.tile(turning, 2) & run.present[first, :count, None]
    if first:
        guess[initial.entries] += _ASIDE * sizes[initial.entries]
    state = np.where(np.isnan(path[first]), guess, path[first])
    if scene.rigid:
        free[:count] &= (np.isnan(path[first]) | _unhindered(run, state))[:count]
    centre, doubt = state.copy(), _VAGUE * sizes
    if not first:  # there the variables have the priors that the graph declares
        centre[initial.entries], doubt[initial.entries] = (
            guess[initial.entries],
            (high - low)[initial.entries] / 2,
        )
    free &= doubt > 0
    measurement, scores = (
        Measurement(run, scales, first, last),
        (state - centre)[free] / doubt[free],
    )
    return Window(episode, first, last, measurement, centre, free, doubt[free], scores)
