"""One observed run as arrays, with the rough sizes that make inference free of units."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.abduction.diagnostics import label
from scmdyn.graph.prior import Prior
from scmdyn.graph.rotations import unwound
from scmdyn.graph.scene import Scene
from scmdyn.graph.sinking import left_by_sinking
from scmdyn.graph.tracks import (
    UNMEASURED,
    align,
    axes_of,
    checked_time,
    field_slices,
    without_routed,
)

_MAD = 0.6745  # the median size of a standard normal
_STRETCH = 10  # frames
#: The least noise, as a share of a variable's size. Engines' own errors stay well below it.
LEAST_NOISE = 3e-5


@dataclass(frozen=True, eq=False)
class Run:
    """`seen[time, body, :]` is laid out as a state is, with NaN for what was not measured."""

    scene: Scene
    time: Array
    seen: Array
    present: Array
    episode: Hashable | None = None
    splits: Array | None = None  # in place of the usual `knots`
    position_sd: Array | None = None  # [time, body, axis], as the tracker gave it

    @property
    def label(self) -> str:
        return label(self.episode)

    @cached_property
    def fields(self) -> dict[str, slice]:
        """The variables that were measured. Each has its own noise."""
        slices = field_slices(self.scene)
        return {name: at for name, at in slices.items() if np.isfinite(self.seen[..., at]).any()}

    @cached_property
    def typical_values(self) -> Array:
        """The row of parameter values with each unknown at its prior median."""
        prior = Prior(self.scene)
        return prior.values(np.zeros(len(prior)))

    @cached_property
    def radius(self) -> float:
        return float(np.median(self.scene.radii(self.typical_values)))

    @property
    def duration(self) -> float:
        return float(self.time[-1] - self.time[0])

    @cached_property
    def frame_time(self) -> float:
        return float(np.median(np.diff(self.time)))

    @cached_property
    def extent(self) -> float:
        """The spread of the positions along an axis, and at least a radius."""
        position = self.seen[..., self.scene.position]
        spread = np.sqrt(np.nanmean(np.nanvar(position.reshape(-1, self.scene.axes), axis=0)))
        return max(float(spread), self.radius)

    @cached_property
    def speed(self) -> float:
        """The root mean square of a velocity component, over a few frames to quiet the noise."""
        return max(self._rate(self.scene.position), 0.1 * self.radius / self.duration)

    @cached_property
    def spin(self) -> float:
        turning = self._rate(self.scene.angle) if self.scene.spins else 0.0
        return max(turning, self.speed / self.radius)

    @cached_property
    def sizes(self) -> dict[str, float]:
        """How large each variable typically is."""
        return {
            "position": self.extent,
            "orientation" if self.scene.rigid else "angle": 1.0,
            "velocity": self.speed,
            "angular_velocity": self.spin,
        } | ({"roll": self.spin} if self.scene.rolls else {})

    @property
    def state_sizes(self) -> Array:
        """`sizes` for each entry of a body's state."""
        return np.repeat(list(self.sizes.values())[:4], [self.scene.axes, self.scene.spins] * 2)

    @cached_property
    def rough_noise(self) -> dict[str, float]:
        """Each variable's noise, from each point's distance to the cubic through its neighbours."""
        rough = {name: self._roughness(at, self.sizes[name]) for name, at in self.fields.items()}
        if self.position_sd is not None:  # a tracker's errors can be smooth
            rough["position"] = max(rough["position"], float(np.nanmedian(self.position_sd)))
        return rough

    @cached_property
    def relative_noise(self) -> Array:
        """`[time, body, :]`: the sd of each measured number, over its variable's noise."""
        relative, given = np.ones(self.seen.shape), self.position_sd
        if given is not None:
            relative[..., self.scene.position] = np.nan_to_num(given / np.nanmedian(given), nan=1.0)
        return relative

    def noise_guess(self, name: str) -> float:
        """`rough_noise`, and above zero even for exact data."""
        return max(self.rough_noise[name], LEAST_NOISE * self.sizes[name])

    @cached_property
    def knots(self) -> Array:
        """The frames that split the run into stretches. Each has its own disturbances."""
        if self.splits is not None:
            return self.splits
        steps = len(self.time) - 1
        count = max(round(steps / _STRETCH), min(steps // 3, _STRETCH), 1)
        changes = np.flatnonzero((self.present[1:] != self.present[:-1]).any(axis=1)) + 1
        return np.union1d(np.linspace(0, steps, count + 1).round().astype(int), changes)

    @cached_property
    def sunk(self) -> Array:
        """`[time, body]`: whether a body is absent because it fell into something that absorbs."""
        return left_by_sinking(self.scene, self.typical_values, self.time, self.seen, self.present)

    @cached_property
    def modelled(self) -> Array:
        """`present`, but that sinking is left to the equations, so that it can go otherwise."""
        return self.present | self.sunk if self.scene.sinks else self.present

    def _tracks(self, entries: slice) -> list[tuple[Array, Array]]:
        """The times and values at which each component of each body was measured."""
        seen, turns = self.seen[..., entries], self.scene.rigid and entries == self.scene.angle
        columns = (unwound(seen) if turns else seen).reshape(len(self.time), -1).T
        tracks = [(self.time[np.isfinite(c)], c[np.isfinite(c)]) for c in columns]
        angles = self.scene.axes <= entries.start < self.scene.freedoms
        return [(t, np.unwrap(x) if angles else x) for t, x in tracks]

    def _rate(self, entries: slice) -> float:
        rates = [np.zeros(0)]
        for time, track in self._tracks(entries):
            lag = int(np.clip(len(time) // 20, 1, 5))
            rates.append((track[lag:] - track[:-lag]) / (time[lag:] - time[:-lag]))
        found = np.concatenate(rates)
        return float(np.sqrt(np.mean(found**2))) if len(found) else 0.0

    def _roughness(self, entries: slice, size: float) -> float:
        scores = [np.zeros(0)]
        for time, track in self._tracks(entries):
            if len(time) >= 5:
                times, values = (
                    np.lib.stride_tricks.sliding_window_view(a, 5) for a in (time, track)
                )
                apart = (times[:, :, None] - times[:, None, :]) / self.duration + np.eye(5)
                weights = 1 / apart.prod(axis=2)  # those of the fourth divided difference
                scores.append((weights * values).sum(axis=1) / np.linalg.norm(weights, axis=1))
        found = np.abs(np.concatenate(scores))
        return float(np.median(found)) / _MAD if len(found) else 0.01 * size


def runs_of(
    scene: Scene, data: xr.Dataset, rejected: dict[Hashable, str] | None = None
) -> list[Run]:
    """Each episode of `data`, checked against the scene.

    If `rejected` is given, an episode that cannot be used is put there, unless none can.
    """
    axes_of(data)
    if "time" not in data.coords:
        raise InputError("The run has no time coordinate. Add one with .assign_coords(time=...).")
    time = checked_time(data["time"].values, 3)
    data = data.drop_vars([name for name in data.data_vars if data[name].attrs.get(UNMEASURED)])
    data = data.drop_vars("roll", errors="ignore")  # which nothing sees from above
    if "episode" not in data["position"].dims:
        own = data["episode"].item() if "episode" in data.coords else None
        run = _checked(Run(scene.of_episode(own), time, *align(scene, data)))
        return [_with_sd(run, data) if "position_sd" in data else run]
    labels = data["episode"].values.tolist()
    if not labels or len(set(labels)) < len(labels):
        raise InputError(f"The episodes {labels} need distinct labels, and at least one.")
    try:
        aligned = list(zip(*align(scene, data), strict=True))
    except InputError:  # which may be one episode's fault
        aligned = []
    runs, faults = [], {}
    for index, episode in enumerate(labels):
        try:
            seen, present = aligned[index] if aligned else align(scene, data.isel(episode=index))
            run = _checked(Run(scene.of_episode(episode), time, seen, present, episode))
            runs.append(_with_sd(run, data.isel(episode=index)) if "position_sd" in data else run)
        except InputError as error:
            faults[episode] = label(episode) + str(error)
    if faults and (rejected is None or not runs):
        raise InputError(next(iter(faults.values())))
    if rejected is not None:
        rejected.update(faults)
    return runs


def _with_sd(run: Run, data: xr.Dataset) -> Run:
    given, position = data["position_sd"], data["position"]
    if given.dtype.kind not in "iuf" or set(given.dims) - set(position.dims):
        raise InputError("position_sd must hold numbers over some of position's dimensions.")
    given = given.broadcast_like(position).where(np.isfinite(given))
    as_tracks = without_routed(run.scene, given.to_dataset(name="position"))
    sd = align(run.scene, as_tracks)[0][..., run.scene.position]
    measured = np.isfinite(run.seen[..., run.scene.position])
    for frame, body, _ in np.argwhere(measured & ~(sd > 0)):
        raise InputError(
            f"The position_sd of body {run.scene.bodies[body]!r} in frame {frame} is not a finite "
            "number above zero. Give one wherever there is a position, or drop position_sd."
        )
    return replace(run, position_sd=np.where(measured, sd, np.nan))


def _checked(run: Run) -> Run:
    located: Any = np.isfinite(run.seen[..., run.scene.position]).all(axis=-1)
    if located.any(axis=1).sum() < 3:
        raise InputError("Fewer than three frames hold a position. Give at least three.")
    entries = (np.diff(run.present, axis=0, prepend=False) & run.present).sum(axis=0)
    for body, count, entered in zip(run.scene.bodies, located.sum(0), entries, strict=True):
        if entered and not count:
            raise InputError(
                f"Body {body!r} is not seen in any frame. Add its track, or mark it as absent "
                "with present=False, or remove its node."
            )
        if entered > 1:
            raise InputError(
                f"Body {body!r} leaves the scene and comes back. If it was only hidden, use NaN "
                "in place of present=False. If not, give it a second node."
            )
    return run
