"""Pairs of runs, cut into the short windows that training steps through."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields

import numpy as np
import xarray as xr

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.graph.labels import key_array
from scmdyn.graph.scene import Scene
from scmdyn.graph.tracks import STATE_FIELDS, axes_of
from scmdyn.model.reading import runs_of
from scmdyn.model.run import Run

Pair = tuple[Run, Run]

# Noise beyond this share of one frame's travel, or of the speed, misplaces too many impacts.
_QUIET = 0.02


@dataclass(frozen=True)
class Windows:
    """`states[window, side, frame, body, :]`, where side 0 is factual and 1 counterfactual.

    Each has its `time[window, side, frame]`, its `pair[window]`, and the bodies that are
    `present[window, side, body]` throughout.
    """

    states: Array
    time: Array
    present: Array
    pair: Array

    def __len__(self) -> int:
        return len(self.pair)

    def __getitem__(self, chosen: Array | slice) -> "Windows":
        return Windows(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def batches(self, size: int) -> Iterator[Array]:
        """The indices of at most `size` windows at a time, all with the same bodies."""
        _, groups = np.unique(self.present.reshape(len(self), -1), axis=0, return_inverse=True)
        for group in np.unique(groups):
            members = np.flatnonzero(groups == group)
            yield from np.array_split(members, -(-len(members) // size))


def pairs_of(scene: Scene, seen: Sequence[Run], counterfactual: xr.Dataset) -> list[Pair]:
    """The runs matched by episode. A body that `counterfactual` lacks is absent from its runs."""
    others = {run.episode: run for run in runs_of(scene, _padded(scene, counterfactual))}
    if len(seen) == len(others) == 1:
        others = {seen[0].episode: others.popitem()[1]}
    if unmatched := {run.episode for run in seen}.symmetric_difference(others):
        raise InputError(
            f"There are {len(seen)} factual and {len(others)} counterfactual runs, and episode "
            f"{min(unmatched, key=repr)!r} is only among one of them. Give both the same episodes."
        )
    pairs = [(run, others[run.episode]) for run in seen]
    ours, theirs = (np.diff(run.time) for run in pairs[0])
    if len(ours) != len(theirs) or not np.allclose(ours, theirs, rtol=0.01, atol=0):
        raise InputError(
            f"The runs of a pair need the same frames, but the factual has {len(ours) + 1} over a "
            f"time of {ours.sum():g} and the counterfactual {len(theirs) + 1} over "
            f"{theirs.sum():g}. Cut both to the frames that they share."
        )
    return pairs


def measured(runs: Sequence[Run]) -> bool:
    """Whether the runs give every state, and well enough to start rollouts from."""
    if not all(np.isfinite(_states(run)).all() for run in runs):
        return False
    travel = [
        run.rough_noise["position"] * run.relative_noise.max() / run.frame_time for run in runs
    ]
    noise = max(np.median(travel), np.median([run.rough_noise["velocity"] for run in runs]))
    return bool(noise <= _QUIET * np.median([run.speed for run in runs]))


def windows_of(pairs: Sequence[Pair], steps: int) -> Windows:
    """Windows that follow one another, and in which no body comes or goes."""
    found = []
    steps = min(steps, len(pairs[0][0].time) - 1)
    for index, pair in enumerate(pairs):
        states = np.stack([_states(run) for run in pair])
        time, present = np.stack([r.time for r in pair]), np.stack([r.present for r in pair])
        start = 0
        while start + steps < time.shape[1]:
            frames, here = slice(start, start + steps + 1), present[:, start]
            if usable := (present[:, frames] == here[:, None]).all() and here.any(axis=1).all():
                found.append((states[:, frames], time[:, frames], here, index))
            start += steps if usable else 1
    if not found:
        raise InputError(
            f"No pair keeps the same bodies for {steps + 1} frames on end. Give a shorter window."
        )
    return Windows(*map(np.array, zip(*found, strict=True)))


def _states(run: Run) -> Array:
    """What was seen, with zeros for what no motion depends on."""
    states = run.seen.copy()
    states[..., run.scene.angle] = 0.0
    states[:, ~run.scene.spinning, run.scene.angular_velocity] = 0.0
    states[~run.present] = 0.0
    return states


def _padded(scene: Scene, data: xr.Dataset) -> xr.Dataset:
    axes_of(data)
    labels = data["body"].values.tolist()
    lacking = [b for b in scene.bodies if b not in labels and str(b) not in map(str, labels)]
    if not lacking or len(set(labels)) < len(labels):
        return data
    data = data[[name for name in (*STATE_FIELDS, "present", "position_sd") if name in data]]
    everyone = xr.DataArray(np.ones(len(labels)), dims="body")
    data = data.assign(present=data.get("present", 1) * everyone)
    return data.assign_coords(body=key_array(labels)).reindex(body=key_array(labels + lacking))
