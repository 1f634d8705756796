"""Runs cut into windows, each of which is rolled out from a start of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.tracks import field_slices
from scmdyn.model.run import Run

_EXACT = 1e-5  # data without noise count as this good, as a share of a variable's size
_LEAST_SPLIT = 20  # frames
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
        if found := [run.rough_noise[name] for run in runs if name in run.fields]:
            noise[entries] = np.maximum(np.median(found), _EXACT * size[entries])
    return size, noise


def filled_in(values: Array, known: Array) -> Array:
    """`values`, changed in place to a run's `known` ones. Their scene may have more columns."""
    np.copyto(values[..., : known.shape[-1]], known, where=np.isfinite(known))
    return values


def rough_path(stretch: Stretch) -> Array:
    """`state[frame, body, :]` from the data alone, looking a few frames ahead for velocities."""
    run, scene = stretch.run, stretch.run.scene
    path, seen = np.zeros(run.seen.shape), np.isfinite(run.seen)
    for body, entry in np.argwhere(seen.any(axis=0)):
        kept = seen[:, body, entry]
        track = run.seen[kept, body, entry]
        track = np.unwrap(track) if scene.axes <= entry < scene.freedoms else track
        path[:, body, entry] = np.interp(run.time, run.time[kept], track)
    lag = min(_LOOK_AHEAD, len(path) - 1)
    early = np.minimum(np.arange(len(path)), len(path) - 1 - lag)
    rise = (path[early + lag] - path[early])[..., : scene.freedoms]
    rate = rise / (run.time[early + lag] - run.time[early])[:, None, None]
    measured = seen[..., scene.freedoms :]
    path[..., scene.freedoms :] = np.where(measured, path[..., scene.freedoms :], rate)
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
        return replace(self, frames=frames, time=self.time[:, : frames.max()], seen=seen)


def cut(stretches: Sequence[Stretch], length: float) -> Windows:
    """Halves each stretch until its windows last `length` or less, so that longer ones nest."""
    places = []
    for index, stretch in enumerate(stretches):
        time, count = stretch.run.time[stretch.frames], 1
        while np.ptp(time) > length * count and len(time) >= 8 * count:
            count *= 2
        ends = [len(time) * i // count for i in range(count + 1)]
        places += [(index, first, last - first) for first, last in pairwise(ends)]
    longest = max(frames for _, _, frames in places)
    rows = []
    for index, first, frames in places:
        run, whole, *marks = stretches[index]
        own = slice(whole.start + first, whole.start + first + frames)
        step = np.diff(run.time[own]).min()
        time = np.append(
            run.time[own], run.time[own][-1] + step * np.arange(1, longest - frames + 1)
        )
        seen = np.full((longest, *run.seen.shape[1:]), np.nan)
        seen[:frames] = run.seen[own]
        rows.append(
            (index, first, frames, *marks, run.scene.known, run.present[own.start], time, seen)
        )
    return Windows(*map(np.array, zip(*rows, strict=True)))
