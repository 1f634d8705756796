"""Runs cut into windows, each of which is rolled out from a start of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.rotations import turned, unwound
from scmdyn.graph.tracks import field_slices
from scmdyn.model.run import Run

_EXACT = 1e-5  # data without noise count as this good, as a share of a variable's size
_LEAST_SPLIT = 20  # frames
_DOUBTFUL = 10.0  # times the median `position_sd`: a point that no first guess rests on
#: Durations within this share of each other are equal, however a late clock rounds them.
SAME = 1e-3
_LOOK_AHEAD = 3  # frames over which a first velocity is taken


class Stretch(NamedTuple):
    """Frames in which the same bodies are present. A `group` shares the unknowns of an episode.

    A `replayed` one comes from memory. One that is simulated has no noise, and counts as if it had
    `doubt` times the noise's variance.
    """

    run: Run
    frames: slice
    group: int
    held_out: bool
    replayed: bool = False
    doubt: float = 0.0


def stretches_of(runs: Sequence[Run], validation: float, rng: np.random.Generator) -> list[Stretch]:
    """Holds out whole episodes if there are enough of them, and otherwise the end of each."""
    whole = set(rng.permutation(len(runs))[: int(validation * len(runs))].tolist())
    stretches: list[Stretch] = []
    for index, run in enumerate(runs):
        count = len(run.time)
        split = count if whole or count < _LEAST_SPLIT else count - int(validation * count)
        split = 0 if index in whole else split
        changes = np.flatnonzero((run.present[1:] != run.present[:-1]).any(axis=1)) + 1
        for first, last in pairwise(sorted({0, split, count, *changes.tolist()})):
            if last - first >= 3 and np.isfinite(run.seen[first:last]).any():
                held_out = first >= split
                stretches.append(Stretch(run, slice(first, last), 2 * index + held_out, held_out))
    groups = {group: i for i, group in enumerate(sorted({s.group for s in stretches}))}
    return [stretch._replace(group=groups[stretch.group]) for stretch in stretches]


def sizes_and_noise(runs: Sequence[Run]) -> tuple[Array, Array]:
    """For each entry of a body's state, its typical size, and its noise: infinite if unseen."""
    scene = runs[0].scene
    size, noise = np.ones(2 * scene.freedoms), np.full(2 * scene.freedoms, np.inf)
    size[scene.angular_velocity] = np.median([run.spin for run in runs])
    for name, entries in field_slices(scene).items():
        size[entries] = np.median([run.sizes[name] for run in runs])
        if found := [noise_of(run, name) for run in runs if name in run.fields]:
            noise[entries] = np.maximum(np.median(found), _EXACT * size[entries])
    return size, noise


def noise_of(run: Run, name: str) -> float:
    """The sd of a variable's error at its median point."""
    if name == "position" and run.position_sd is not None:
        return float(np.nanmedian(_position_sd(run)))
    return run.rough_noise[name]


def _position_sd(run: Run) -> Array:
    """`[time, body, axis]`: the tracker's own, scaled up if the tracks are rougher, or else NaN."""
    if run.position_sd is None:
        return np.full(run.seen[..., run.scene.position].shape, np.nan)
    stated = np.sqrt(np.nanmean(run.position_sd**2))
    scaled = run.position_sd * max(run.rough_noise["position"] / stated, 1.0)
    return np.maximum(scaled, _EXACT * run.extent)


def filled_in(values: Array, known: Array) -> Array:
    """`values`, changed in place to a run's `known` ones. Their scene may have more columns."""
    np.copyto(values[..., : known.shape[-1]], known, where=np.isfinite(known))
    return values


def rough_path(stretch: Stretch) -> Array:
    """`state[frame, body, :]` from the data alone, looking a few frames ahead for velocities."""
    run, scene = stretch.run, stretch.run.scene
    path, seen, tracks = np.zeros(run.seen.shape), np.isfinite(run.seen), run.seen.copy()
    if scene.rigid:
        tracks[..., scene.orientation] = unwound(run.seen[..., scene.orientation])
    for body, entry in np.argwhere(seen.any(axis=0)):
        relative = np.where(seen[:, body, entry], run.relative_noise[:, body, entry], np.nan)
        kept = relative <= _DOUBTFUL * np.nanmedian(relative)
        track = tracks[kept, body, entry]
        track = np.unwrap(track) if scene.axes <= entry < scene.freedoms else track
        path[:, body, entry] = np.interp(run.time, run.time[kept], track)
    lag = min(_LOOK_AHEAD, len(path) - 1)
    early = np.minimum(np.arange(len(path)), len(path) - 1 - lag)
    rise = (path[early + lag] - path[early])[..., : scene.freedoms]
    rate = rise / (run.time[early + lag] - run.time[early])[:, None, None]
    measured = seen[..., scene.freedoms :]
    path[..., scene.freedoms :] = np.where(measured, path[..., scene.freedoms :], rate)
    if scene.rigid:  # the sum of the turns gives the spin, but is no orientation
        for body in np.flatnonzero(seen[..., scene.orientation].any(axis=(0, 2))):
            frames = np.flatnonzero(seen[:, body, scene.orientation.start])
            near = frames[np.searchsorted(frames, np.arange(len(path))).clip(max=len(frames) - 1)]
            own, since = path[:, body, scene.orientation], tracks[near, body, scene.orientation]
            own[...] = turned(run.seen[near, body, scene.orientation], own - since)
    if scene.rolls:  # which a ball does for most of its way
        rolls = path[..., scene.velocity] / scene.radii(run.typical_values)[:, None]
        path[..., field_slices(scene)["roll"]] = rolls * scene.rolling[:, None]
    return path[stretch.frames]


@dataclass(frozen=True, eq=False)
class Windows:
    """Every array runs over windows. Short ones are padded with frames in which nothing is seen."""

    stretch: Array
    first: Array  # counted within the stretch
    frames: Array
    group: Array
    held_out: Array
    replayed: Array
    doubt: Array
    known: Array  # [window, column], NaN for what is to be learned
    present: Array  # [window, body]
    time: Array  # [window, frame]
    seen: Array  # [window, frame, body, :]
    position_sd: Array  # [window, frame, body, axis], NaN where the tracker gave none

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, chosen: slice | Array) -> "Windows":
        return Windows(*(getattr(self, field.name)[chosen] for field in fields(self)))

    @property
    def duration(self) -> float:
        return float(np.max(self.time[np.arange(len(self)), self.frames - 1] - self.time[:, 0]))

    def opening(self, share: float) -> "Windows":
        """The first frames of each window."""
        frames = np.minimum(self.frames, np.maximum(np.ceil(share * self.frames), 3).astype(int))
        kept = np.arange(frames.max()) < frames[:, None]
        seen = np.where(kept[..., None, None], self.seen[:, : frames.max()], np.nan)
        time, sd = self.time[:, : frames.max()], self.position_sd[:, : frames.max()]
        return replace(self, frames=frames, time=time, seen=seen, position_sd=sd)


def cut(stretches: Sequence[Stretch], length: float) -> Windows:
    """Halves each stretch until its windows last `length` or less, so that longer ones nest."""
    places = []
    for index, stretch in enumerate(stretches):
        time, count = stretch.run.time[stretch.frames], 1
        while np.ptp(time) > (1 + SAME) * length * count and len(time) >= 8 * count:
            count *= 2
        ends = [len(time) * i // count for i in range(count + 1)]
        places += [(index, first, last - first) for first, last in pairwise(ends)]
    longest = max(frames for _, _, frames in places)
    rows, sds = [], [_position_sd(stretch.run) for stretch in stretches]
    for index, first, frames in places:
        run, whole, *marks = stretches[index]
        own = slice(whole.start + first, whole.start + first + frames)
        time = run.taken(run.time[own])
        later = time[-1] + np.diff(time).min() * np.arange(1, longest - frames + 1)
        padding = [(0, longest - frames), (0, 0), (0, 0)]
        seen, sd = (np.pad(x[own], padding, constant_values=np.nan) for x in (run.seen, sds[index]))
        setting = run.scene.known, run.present[own.start], np.append(time, later)
        rows.append((index, first, frames, *marks, *setting, seen, sd))
    return Windows(*map(np.array, zip(*rows, strict=True)))
