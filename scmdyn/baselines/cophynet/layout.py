"""Runs as the networks read them: on fixed frames, without gaps and without units."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import networkx as nx
import numpy as np
import torch
import xarray as xr
from torch import Tensor

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn._formats import moment
from scmdyn.graph.flatten import flatten
from scmdyn.graph.rotations import matrix_of, unwound
from scmdyn.graph.scene import Scene
from scmdyn.graph.structure import checked_copy
from scmdyn.graph.tracks import UNMEASURED, align, axes_of, checked_time
from scmdyn.physics.ball import Ball
from scmdyn.physics.solids import Box

_LEAST_FRAMES = 5


class Tracks(NamedTuple):
    """`states[run, time, body, :]`, laid out as a scene's, and `present[run, body]`."""

    states: Array
    present: Array


class Inputs(NamedTuple):
    """The same as tensors. A state is position, velocity, and any rotation matrix and spin."""

    states: Tensor
    present: Tensor

    def rows(self, index: Tensor | slice) -> "Inputs":
        return Inputs(self.states[index], self.present[index])


@dataclass(frozen=True, eq=False)
class Layout:
    """What the training runs fix: the bodies, the frames since the first, and the units."""

    bodies: list[Hashable]
    axes: int
    oriented: bool
    time: list[float]
    centre: list[float]
    length: float = 1.0  # the spread of the positions
    near: float = 1.0  # the distance between two bodies that are close, in lengths
    speed: float = 1.0
    spin: float = 1.0

    @cached_property
    def scene(self) -> Scene:
        """Bodies without physics, through which data and interventions are read."""
        return self.stand_in(self.oriented)

    @property
    def features(self) -> int:
        return 2 * self.axes + 12 * self.oriented

    def stand_in(self, oriented: bool) -> Scene:
        graph, size = nx.Graph(), 0.04 * self.length
        graph.add_nodes_from(self.bodies, part=(Box if oriented else Ball)(size, 1.0))
        return flatten(checked_copy(graph), self.axes, "event")

    def readable(self, data: xr.Dataset) -> xr.Dataset:
        """`data` with only the variables that the networks read."""
        if axes_of(data) != self.axes:
            raise InputError(
                f"The run has {data.sizes['axis']} axes, and the training runs have {self.axes}. "
                "Give runs like those."
            )
        for body in set(map(str, data["body"].values)) - set(map(str, self.bodies)):
            raise InputError(
                f"Body {body} is not among those of the training runs, {self.bodies}. Rename it, "
                "or fit on runs that have it."
            )
        names = ["position", "velocity", "present"]
        names += ["orientation", "angular_velocity"] * self.oriented
        return data[
            [name for name in names if name in data and not data[name].attrs.get(UNMEASURED)]
        ]

    def tracks(self, data: xr.Dataset) -> Tracks:
        """The runs at the training frames. Gaps are bridged, and rates that lack are estimated."""
        data, time = self.readable(data), frames_of(data)
        since, wanted, scene = time - time[0], np.array(self.time), self.scene
        if since[-1] < wanted[-1] - 0.01 * wanted[1]:
            raise InputError(
                f"The run lasts {moment(since[-1])}, and the training runs {moment(wanted[-1])}. "
                "Give a run that is as long, or fit on shorter ones."
            )
        seen, present = align(scene, data, partial=True)
        seen, present = (seen, present) if seen.ndim == 4 else (seen[None], present[None])
        self._check(seen, present)
        poses, rates = seen[..., : scene.freedoms], seen[..., scene.freedoms :]
        for run, body in np.argwhere(present[:, 0] & np.isnan(poses).any(axis=(1, 3))):
            own = poses[run, :, body]
            known = np.flatnonzero(np.isfinite(own).all(axis=1))
            own[...] = self._at(since, since[known], own[None, known, None])[0, :, 0]
        if np.isnan(rates[present]).any():
            path = poses.copy()
            if self.oriented:
                path[..., scene.angle] = unwound(path[..., scene.angle].swapaxes(0, 1)).swapaxes(
                    0, 1
                )
            np.copyto(rates, np.gradient(path, since, axis=1), where=np.isnan(rates))
        same = len(since) == len(wanted) and np.allclose(since, wanted, atol=1e-3 * wanted[1])
        return Tracks(seen if same else self._at(wanted, since, seen), present[:, 0])

    def inputs(self, tracks: Tracks) -> Inputs:
        scene, states = self.scene, np.nan_to_num(tracks.states)
        parts = [
            (states[..., scene.position] - self.centre) / self.length,
            states[..., scene.velocity] / self.speed,
        ]
        if self.oriented:
            parts.append(matrix_of(states[..., scene.orientation]).reshape(*states.shape[:-1], 9))
            parts.append(states[..., scene.angular_velocity] / self.spin)
        joined = np.concatenate(parts, axis=-1, dtype=np.float32) * tracks.present[:, None, :, None]
        return Inputs(torch.from_numpy(joined), torch.tensor(tracks.present))

    def sizes(self, tracks: Tracks) -> dict[str, object]:
        """The units that suit these runs."""
        scene, states = self.scene, tracks.states
        position = states[..., scene.position]
        centre = np.nanmean(position, axis=(0, 1, 2))
        length = _size(position - centre)
        pairs = combinations(range(len(self.bodies)), 2)
        apart = np.ravel(
            [np.linalg.norm(position[:, :, a] - position[:, :, b], axis=-1) for a, b in pairs]
        )
        near = float(np.nanquantile(apart, 0.05)) / length if (apart > 0).any() else 1.0
        return {
            "centre": centre.tolist(),
            "length": length,
            "near": max(near, 0.01),
            "speed": _size(states[..., scene.velocity]),
            "spin": _size(states[..., scene.angular_velocity]),
        }

    def _at(self, wanted: Array, time: Array, states: Array) -> Array:
        """Straight lines between frames. An orientation is that of the nearer frame."""
        place = np.interp(wanted, time, np.arange(len(time)))
        found = between(states, place)
        found[..., self.scene.angle] = states[:, place.round().astype(int), :, self.scene.angle]
        return found

    def _check(self, seen: Array, present: Array) -> None:
        sightings = np.isfinite(seen[..., : self.scene.freedoms]).all(axis=-1).sum(axis=1)
        needed = "position and an orientation" if self.oriented else "position"
        for wrong, fault in (
            (np.ptp(present * 1, axis=1) > 0, "comes or goes. Give runs with a fixed cast"),
            (present[:, 0] & (sightings < 2), f"needs a {needed} in two frames or more"),
        ):
            for run, body in np.argwhere(wrong):
                where = f" of run number {run}" * (len(seen) > 1)
                raise InputError(f"Body {self.bodies[body]!r}{where} {fault}.")
        if not present.any(axis=(1, 2)).all():
            raise InputError("A run has no body that is present. Leave it out.")


def layout_of(data: xr.Dataset) -> Layout:
    """The layout of these runs, still without their units."""
    axes, time = axes_of(data), frames_of(data)
    oriented = axes == 3 and "orientation" in data
    return Layout(
        data["body"].values.tolist(), axes, oriented, (time - time[0]).tolist(), [0.0] * axes
    )


def frames_of(data: xr.Dataset) -> Array:
    if "time" not in data.coords:
        raise InputError("The run has no time coordinate. Add one with .assign_coords(time=...).")
    return checked_time(data["time"].values, _LEAST_FRAMES)


def between(frames: Array, place: Array) -> Array:
    """`frames[:, time, body, :]` at places that need not be whole."""
    low, high = frames[:, np.floor(place).astype(int)], frames[:, np.ceil(place).astype(int)]
    return low + (place % 1)[:, None, None] * (high - low)


def _size(values: Array) -> float:
    return (float(np.sqrt(np.nanmean(np.square(values)))) if values.size else 0.0) or 1.0
