"""A batch of runs of any system, as series of numbers, and how far the model's step misses them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from scmdyn._arrays import Array
from scmdyn.encoders.segments import Segments, segments
from scmdyn.encoders.views import relaxed
from scmdyn.engines.choice import engine_for
from scmdyn.engines.interface import Engine
from scmdyn.graph.first_values import FirstValues
from scmdyn.graph.mechanism import mechanism_in
from scmdyn.graph.prior import Prior
from scmdyn.graph.scene import Scene
from scmdyn.model.run import MAD, Run

DEGREES = 3  # the polynomials that sum up the residuals of a piece
_PIECES, _SHORTEST, _LONGEST = 10, 3, 25  # of a run, and the frames in one
_QUIETEST = 1e-3  # of a series' spread: less noise than this counts as this much
_FARTHEST = 30.0  # spreads by which a rollout may miss, and by which one that fails does
_SURE = 1.5  # times the noise: a smoothed value that is less sure is left to the equations


@dataclass(frozen=True, eq=False)
class Series:
    """Runs on the same frames, `seen[run, time, body, :]`, of a scene whose priors are smooth.

    A series is a variable, or one axis of a body's position. The `scores` that methods take are
    those of the variables' first values, and then those of the unknowns.
    """

    scene: Scene
    time: Array
    seen: Array

    @classmethod
    def of(cls, runs: Sequence[Run]) -> Self:
        first = runs[0]
        absent = np.flatnonzero(~first.present.any(axis=0)).tolist()
        scene = relaxed(first.scene).without(bodies=absent)
        return cls(scene, first.taken(first.time), np.stack([run.seen for run in runs]))

    @cached_property
    def prior(self) -> Prior:
        return Prior(self.scene)

    @cached_property
    def first(self) -> FirstValues:
        return FirstValues(self.scene)

    @property
    def width(self) -> int:
        return len(self.first) + len(self.prior)

    @cached_property
    def drawn(self) -> Array:
        """Which scores can be drawn from their prior. A MuJoCo model's first state is too vague."""
        return (np.arange(self.width) >= len(self.first)) | (not mechanism_in(self.scene.graph))

    @cached_property
    def places(self) -> tuple[Array, Array]:
        """Each series' row and entry in a state."""
        marked = self.first.entries.copy()
        marked[: len(self.scene.tangible), self.scene.position] = True
        rows, entries = np.nonzero(marked)
        return rows, entries

    @cached_property
    def tracks(self) -> Array:
        """`[run, series, time]`, in logs where errors are relative."""
        return self._read(self.seen)

    @cached_property
    def measured(self) -> Array:
        return np.isfinite(self.tracks)

    @cached_property
    def spread(self) -> Array:
        """`[run, series]`. That of a series that never changes is its size."""
        masked = np.ma.masked_invalid(self.tracks)
        size = np.abs(masked).max(axis=-1).filled(0.0)
        spread = np.where(masked.std(axis=-1).filled(0.0) > 1e-9 * size, masked.std(axis=-1), size)
        return np.where(spread > 0, spread, 1.0)

    @cached_property
    def roughness(self) -> Array:
        """`[run, series]`: the noise that fourth divided differences show, as `Run` finds it."""
        if len(self.time) < 5:
            return 0.1 * self.spread
        order = np.argsort(~self.measured, axis=-1, kind="stable")
        clock = ((self.time - self.time[0]) / np.ptp(self.time))[order]
        times, values = (
            sliding_window_view(each, 5, axis=-1)
            for each in (clock, np.take_along_axis(self.tracks, order, -1))
        )
        weights = 1 / (times[..., None] - times[..., None, :] + np.eye(5)).prod(axis=-1)
        scores = (weights * (values - values[..., :1])).sum(-1) / np.linalg.norm(weights, axis=-1)
        middle = np.ma.median(np.ma.masked_invalid(np.abs(scores)), axis=-1).filled(np.nan) / MAD
        return np.maximum(np.where(np.isnan(middle), 0.1 * self.spread, middle), self.least_noise)

    @property
    def least_noise(self) -> Array:
        return _QUIETEST * self.spread

    @cached_property
    def knots(self) -> Array:
        steps = len(self.time) - 1
        count = max(round(steps / np.clip(steps / _PIECES, _SHORTEST, _LONGEST)), 1)
        return np.linspace(0, steps, count + 1).round().astype(int)

    @cached_property
    def pieces(self) -> tuple[Array, Array]:
        """`[piece, place]`: the frames of each piece, padded, and whether each is its own."""
        firsts = self.knots[:-1] + (self.knots[:-1] > 0)
        frames = firsts[:, None] + np.arange(max(np.diff(self.knots).max() + 1, DEGREES))
        return np.minimum(frames, self.knots[1:, None]), frames <= self.knots[1:, None]

    @cached_property
    def basis(self) -> Array:
        """`[run, series, piece, place, degree]`: orthonormal over the frames that were measured."""
        (frames, own), time = self.pieces, self.time[self.pieces[0]]
        lag = (time - time[:, :1]) / np.diff(self.time[self.knots])[:, None]
        used = self.measured[..., frames] & own
        basis, triangle = np.linalg.qr(
            (lag - 0.5)[..., None] ** np.arange(DEGREES) * used[..., None]
        )
        signs = np.sign(np.einsum("...ii->...i", triangle))
        return basis * (signs * (np.arange(DEGREES) < used.sum(axis=-1)[..., None]))[..., None, :]

    @cached_property
    def smoothed(self) -> Segments:
        return segments(self.time, self.tracks, self.roughness, 3 * int(np.diff(self.knots).max()))

    def start(self, scores: Array) -> Array:
        """`[run, variant, body, :]`: bodies where the tracks have them, and variables by score."""
        state = np.zeros((*scores.shape[:2], *self.seen.shape[2:]))
        flat = state.reshape(-1, *state.shape[2:])
        self.first.fill(flat, scores[..., : len(self.first)].reshape(len(flat), -1))
        self._reset(state, 0, self.places[0] < len(self.scene.tangible), everywhere=True)
        return state

    def residuals(self, scores: Array, restarting: bool) -> Array:
        """`[run, variant, series, time]`: the data less the motion under `scores[run, variant]`.

        One that is `restarting` is put back on the tracks at each knot, as in multiple shooting.
        What was not measured there carries on.
        """
        state, values = self.start(scores), self.prior.values(scores[..., len(self.first) :])
        values, paths = np.concatenate(values), []
        for first, last in pairwise(self.knots if restarting else self.knots[[0, -1]]):
            if restarting:
                self._reset(state, first, np.ones(len(self.places[0]), bool))
            flat = np.nan_to_num(state).reshape(-1, *state.shape[2:])
            states = self._engine.advance(values, flat, self.time[first : last + 1]).states
            paths.append(states[:, int(first > 0) :])
            state = states[:, -1].reshape(state.shape).copy()
        found = self._read(np.concatenate(paths, axis=1)).reshape(
            *scores.shape[:2], -1, len(self.time)
        )
        most = _FARTHEST * self.spread[:, None, :, None]
        misses = np.fmax(np.fmin(self.tracks[:, None] - found, most), -most)
        return misses * self.measured[:, None]

    @cached_property
    def _engine(self) -> Engine:
        return engine_for(self.scene)

    def _read(self, states: Array) -> Array:
        tracks, logged = (
            states[:, :, *self.places].swapaxes(1, 2),
            self.scene.relative[self.places[0]],
        )
        tracks[:, logged] = np.log(np.maximum(tracks[:, logged], 1e-300))
        return tracks

    def _reset(self, state: Array, frame: int, chosen: Array, everywhere: bool = False) -> None:
        """Put the `chosen` series of `state[run, variant, body, :]` on the smoothed tracks."""
        if not chosen.any():
            return
        (rows, entries), span = self.places, np.diff(self.time[self.knots]).mean()
        value, rate, value_sd, rate_sd = (each[:, None, :, frame] for each in self.smoothed)
        value = np.exp(value, where=self.scene.relative[rows], out=value.copy())
        sure = chosen & (everywhere | (value_sd < _SURE * self.roughness[:, None]))
        state[..., rows, entries] = np.where(sure, value, state[..., rows, entries])
        moving = rows < len(self.scene.tangible)
        sure = (sure & (rate_sd * span < self.spread[:, None]))[..., moving]
        at = ..., rows[moving], entries[moving] + self.scene.freedoms
        state[at] = np.where(sure, rate[..., moving], state[at])
