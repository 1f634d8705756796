"""One observed run as arrays, with the rough sizes that make inference free of units."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.poses import field_of_variables
from scmdyn.graph.prior import Prior
from scmdyn.graph.rotations import unwound
from scmdyn.graph.scene import Scene
from scmdyn.graph.sinking import left_by_sinking
from scmdyn.graph.subscenes import without_variables
from scmdyn.graph.tracks import field_slices
from scmdyn.model.magnitudes import Magnitudes, magnitudes_of

MAD = 0.6745  # the median size of a standard normal
_STRETCH, _LONGEST_STRETCH = 10, 50  # frames
# Measured velocities show each impact's own error, so two impacts should seldom share a stretch.
_WITH_VELOCITIES = 0.4
_HELD = 5  # of the frames in which a tracker holds a position, one in this many counts
_ENOUGH = 50  # points, to tell the noise from
_SIZES = ("radius", "duration", "frame_time", "extent", "speed", "spin", "rough_noise")
# A run of variables has this many stretches, or more if it is long, up to a number that is quick.
_FEWEST_STRETCHES, _LONG_STRETCH, _MOST_STRETCHES = 20, 25, 500
#: The least noise, as a share of a variable's size. Engines' own errors stay well below it.
LEAST_NOISE = 3e-5
NOISE_NAMES = {
    "position": "noise",
    "angle": "angle_noise",
    "orientation": "orientation_noise",
    "velocity": "velocity_noise",
    "angular_velocity": "angular_velocity_noise",
}


class Channel(NamedTuple):
    """Something that was measured, with the name of its `noise`: a variable, or a field of bodies.

    It lies in `state[rows, entries]`. The errors of a `relative` one are in its logarithm.
    """

    name: str
    noise: str
    rows: slice
    entries: slice
    relative: bool = False


@dataclass(frozen=True, eq=False)
class Run:
    """`seen[time, body, :]` is laid out as a state is, with NaN for what was not measured.

    `time` is the data's own clock. Where a video dropped or repeated frames, each was really taken
    `lag[time]` later. Abduction adds three masks. The likelihood leaves out `skipped[time, body]`.
    In `unexplained[stretch, body]` something outside the graph acted, and in `tangled[stretch,
    body]` impacts came too fast to be read. In both the body is `outside` the equations.

    Abduction may also find that each body strikes `partners[stretch, body]`, or none if that is
    -1, and that the sum of their kicks is only `imbalance[stretch]` times that of independent ones.
    """

    scene: Scene
    time: Array
    seen: Array
    present: Array
    episode: Hashable | None = None
    splits: Array | None = None  # in place of the usual `knots`
    position_sd: Array | None = None  # [time, body, axis], as the tracker gave it
    lag: Array | None = None
    skipped: Array | None = None
    unexplained: Array | None = None
    tangled: Array | None = None
    partners: Array | None = None
    imbalance: Array | None = None
    offsets: tuple[tuple[int, float], ...] = ()  # bodies, and the circles taken out of their tracks
    repeats: int = 0  # the frames that showed the one before again, and are NaN in `seen`

    def changed(self, **fields: Any) -> "Run":
        """With other fields, but the same typical sizes, so that scales keep their meaning."""
        other = replace(self, **fields)
        vars(other).update({name: getattr(self, name) for name in _SIZES})
        if self.scene.variables:
            vars(other)["magnitudes"] = self.magnitudes
        return other

    def beginning(self, stretches: int) -> "Run":
        """The first so many stretches, with the typical sizes of the whole."""
        frames = self.knots[stretches] + 1
        ends = dict.fromkeys(("time", "seen", "present", "position_sd", "lag", "skipped"), frames)
        ends |= dict.fromkeys(("unexplained", "tangled", "partners", "imbalance"), stretches)
        cut = {k: own[:end] for k, end in ends.items() if (own := getattr(self, k)) is not None}
        return self.changed(splits=self.knots[: stretches + 1], **cut)

    def unadapted(self) -> "Run":
        """Without what abduction added."""
        added = "splits", "skipped", "unexplained", "tangled", "partners", "imbalance"
        return replace(self, **dict.fromkeys(added, cast(Any, None)))

    @cached_property
    def without_variables(self) -> "Run":
        """The tracks of the bodies alone, if there are any."""
        scene, count = self.scene, len(self.scene.tangible)
        if not (scene.variables and count):
            return self
        tracks = self.seen[:, :count], self.present[:, :count]
        return Run(without_variables(scene), self.time, *tracks, self.episode)

    @property
    def label(self) -> str:
        return label(self.episode)

    @cached_property
    def fields(self) -> dict[str, slice]:
        """The fields of the bodies that were measured."""
        seen, slices = self.seen[:, : len(self.scene.tangible)], field_slices(self.scene)
        return {name: at for name, at in slices.items() if np.isfinite(seen[..., at]).any()}

    @cached_property
    def channels(self) -> list[Channel]:
        scene, bodies = self.scene, slice(len(self.scene.tangible))
        found = [Channel(k, NOISE_NAMES[k], bodies, at) for k, at in self.fields.items()]
        value, fields = slice(scene.value, scene.value + 1), field_of_variables(scene)
        for row, (name, variable) in enumerate(scene.variables.items(), bodies.stop):
            if np.isfinite(self.seen[:, row, value]).any():
                own = slice(row, row + 1)
                noise = NOISE_NAMES[fields[name]] if name in fields else f"{name}_noise"
                found.append(Channel(str(name), noise, own, value, variable._relative))
        return found

    @cached_property
    def magnitudes(self) -> Magnitudes:
        return magnitudes_of(self.scene, self.time, self.seen)

    @cached_property
    def typical_values(self) -> Array:
        """The row of parameter values with each unknown at its prior median."""
        prior = Prior(self.scene)
        return prior.values(np.zeros(len(prior)))

    @cached_property
    def radius(self) -> float:
        """With no bodies, this and the other lengths stand for nothing."""
        radii = self.scene.radii(self.typical_values)[: len(self.scene.tangible)]
        return float(np.median(radii)) if len(radii) else 1.0

    @cached_property
    def duration(self) -> float:
        return float(self.time[-1] - self.time[0])

    @cached_property
    def frame_time(self) -> float:
        return float(np.median(np.diff(self.time)))

    @property
    def time_tolerance(self) -> float:
        """Times that differ by less than this differ by rounding alone."""
        return max(1e-6 * self.frame_time, 4 * float(np.spacing(np.abs(self.time).max())))

    def taken(self, time: Array) -> Array:
        """The true times at which the data's clock shows `time`."""
        return time if self.lag is None else time + np.interp(time, self.time, self.lag)

    def shown(self, time: Array) -> Array:
        """The inverse of `taken`."""
        return time if self.lag is None else time - np.interp(time, self.time + self.lag, self.lag)

    @cached_property
    def extent(self) -> float:
        """The spread of the positions along an axis, and at least a radius."""
        if not self.scene.tangible:
            return self.radius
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
        """How large each field and each variable typically is, in the units of its errors."""
        spreads = self.magnitudes.spread.tolist() if self.scene.variables else []
        return (
            {
                "position": self.extent,
                "orientation" if self.scene.rigid else "angle": 1.0,
                "velocity": self.speed,
                "angular_velocity": self.spin,
            }
            | ({"roll": self.spin} if self.scene.rolls else {})
            | dict(zip(map(str, self.scene.variables), spreads, strict=True))
        )

    @cached_property
    def state_sizes(self) -> Array:
        """`sizes` for each entry of a body's state."""
        return np.repeat(list(self.sizes.values())[:4], [self.scene.axes, self.scene.spins] * 2)

    @cached_property
    def entry_sizes(self) -> Array:
        """`[body, :]`: `state_sizes` for each body, and each variable's own size."""
        sizes = np.tile(self.state_sizes, (len(self.scene.bodies), 1))
        if self.scene.variables:
            sizes[self.scene.variable_rows] = self.magnitudes.size[:, None]
        return sizes

    @cached_property
    def rough_noise(self) -> dict[str, float]:
        """Each variable's noise, from each point's distance to the cubic through its neighbours."""
        most = defaultdict[str, float](float)  # the components of a vector share their noise
        for channel in self.channels:
            most[channel.noise] = max(most[channel.noise], self._roughness(channel))
        rough = {channel.name: most[channel.noise] for channel in self.channels}
        taught = self.scene.errors.scales if self.scene.errors else {}
        for name, noise, *_ in self.channels:  # a short or a quiet run can hide its noise
            rough[name] = max(rough[name], taught.get(noise, [0.0])[0])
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
        return max(self.rough_noise.get(name, 0.0), LEAST_NOISE * self.sizes[name])

    @cached_property
    def drowning_noise(self) -> float:
        """The noise of positions in which neither the motion nor an impact can be made out."""
        if not (self.scene.contacts and "position" in self.fields):
            return np.inf
        tracks = np.ma.masked_invalid(self.seen[:, : len(self.scene.tangible), self.scene.position])
        return max(float(np.sqrt(tracks.var(axis=0).mean())), self.radius) / 2

    @property
    def drowned(self) -> bool:
        """Whether the tracks are so rough that no search of them is worth while."""
        return self.noise_guess("position") > self.drowning_noise

    @cached_property
    def knots(self) -> Array:
        """The frames that split the run into stretches. Each has its own disturbances."""
        if self.splits is not None:
            return self.splits
        steps = len(self.time) - 1
        changes = np.flatnonzero((self.present[1:] != self.present[:-1]).any(axis=1)) + 1
        count = self._stretches(steps) if self.scene.tangible else self._even_stretches(steps)
        if self.scene.errors is not None:  # a drift means what it did only if it lasts as long
            count = int(np.clip(round(self.duration / self.scene.errors.stretch), 1, steps))
        return np.union1d(np.linspace(0, steps, count + 1).round().astype(int), changes)

    @cached_property
    def stride(self) -> int:
        """The frames in each stretch of a forecast that runs on."""
        errors = self.scene.errors
        frames = errors.stretch / self.frame_time if errors else np.mean(np.diff(self.knots))
        return max(round(frames), 1)

    @staticmethod
    def _even_stretches(steps: int) -> int:
        return min(max(steps // _LONG_STRETCH, _FEWEST_STRETCHES), _MOST_STRETCHES, steps)

    def _stretches(self, steps: int) -> int:
        # At a high frame rate, a stretch lasts until a body has moved by about its radius.
        frames = np.clip(self.radius / (self.speed * self.frame_time), _STRETCH, _LONGEST_STRETCH)
        if "velocity" in self.fields and not self.scene.rigid:
            frames *= _WITH_VELOCITIES
        return max(round(steps / frames), min(steps // 3, _STRETCH), 1)

    @cached_property
    def outside(self) -> Array:
        """`[stretch, body]`."""
        return self.mask("unexplained") | self.mask("tangled")

    @cached_property
    def visits(self) -> Array:
        """`[time, body]`: how many times each has entered the scene so far."""
        return (np.diff(self.present, axis=0, prepend=False) & self.present).cumsum(axis=0)

    @cached_property
    def returning(self) -> Array:
        """`[stretch, body]`: whether it left, and comes back at the end, in a state of its own."""
        visits = self.visits[self.knots]
        return (visits[1:] > visits[:-1]) & (visits[:-1] > 0)

    def mask(self, name: str) -> Array:
        """One of the masks over `[stretch, body]`, with nothing marked if the run lacks it."""
        own = getattr(self, name)
        return np.zeros((len(self.knots) - 1, self.seen.shape[1]), bool) if own is None else own

    @cached_property
    def counted(self) -> Array:
        """`seen`, with NaN for what the likelihood leaves out."""
        left_out = self._held.copy() if self.skipped is None else self._held | self.skipped
        left_out[1:] |= self.outside.repeat(np.diff(self.knots), axis=0)
        return np.where(left_out[..., None], np.nan, self.seen)

    @cached_property
    def bridged(self) -> Array:
        """`seen`, with straight lines across its gaps, and zero for what was never measured."""
        columns = self.seen.reshape(len(self.time), -1).T.copy()
        for column in columns:
            known = np.isfinite(column)
            column[:] = np.interp(self.time, self.time[known], column[known]) if known.any() else 0
        return columns.T.reshape(self.seen.shape)

    @cached_property
    def _held(self) -> Array:
        """`[time, body]`: in noisy tracks, a position that a tracker wrote again and again is one
        measurement, and would make the noise seem small.
        """
        held = np.zeros(self.present.shape, bool)
        if self.scene.tangible and self.rough_noise["position"] > LEAST_NOISE * self.extent:
            same = (np.diff(self.seen[..., self.scene.position], axis=0) == 0).all(axis=-1)
            held[2:-1] = same[:-2] & same[1:-1] & same[2:]
            held[::_HELD] = False
        return held

    @cached_property
    def sunk(self) -> Array:
        """`[time, body]`: whether a body is absent because it fell into something that absorbs."""
        return left_by_sinking(self.scene, self.typical_values, self.time, self.seen, self.present)

    @cached_property
    def modelled(self) -> Array:
        """`present`, but that sinking is left to the equations, so that it can go otherwise."""
        return self.present | self.sunk if self.scene.sinks else self.present

    def _tracks(self, entries: slice, rows: slice = slice(None)) -> list[tuple[Array, Array]]:
        """The times and values at which each component of each body was measured."""
        seen, turns = self.seen[:, rows, entries], self.scene.rigid and entries == self.scene.angle
        columns = (unwound(seen) if turns else seen).reshape(len(self.time), -1).T
        time = self.taken(self.time) - self.time[0]
        tracks = [(time[np.isfinite(c)], c[np.isfinite(c)]) for c in columns]
        angles = self.scene.axes <= entries.start < self.scene.freedoms
        return [(t, np.unwrap(x) if angles else x) for t, x in tracks]

    def _rate(self, entries: slice) -> float:
        rates = [np.zeros(0)]
        for time, track in self._tracks(entries):
            lag = int(np.clip(len(time) // 20, 1, 5))
            rates.append((track[lag:] - track[:-lag]) / (time[lag:] - time[:-lag]))
        found = np.concatenate(rates)
        return float(np.sqrt(np.mean(found**2))) if len(found) else 0.0

    def _roughness(self, channel: Channel) -> float:
        scores, entries = [np.zeros(0)], channel.entries
        clock = self.taken(self.time) - self.time[0]
        relative = self.relative_noise[:, channel.rows, entries].reshape(len(clock), -1).T
        for (time, track), own in zip(self._tracks(entries, channel.rows), relative, strict=True):
            if len(time) >= 5:
                columns = (
                    time,
                    np.log(track) if channel.relative else track,
                    np.interp(time, clock, own),
                )
                times, values, sds = (
                    np.lib.stride_tricks.sliding_window_view(a, 5) for a in columns
                )
                apart = (times[:, :, None] - times[:, None, :]) / self.duration + np.eye(5)
                weights = 1 / apart.prod(axis=2)  # those of the fourth divided difference
                values = values - values[:, :1]
                scores.append(
                    (weights * values).sum(axis=1) / np.linalg.norm(weights * sds, axis=1)
                )
        found = np.abs(np.concatenate(scores))
        # A position that is held says nothing of the noise, if enough others do.
        if entries == self.scene.position and np.count_nonzero(found) >= _ENOUGH:
            found = found[found > 0]
        if len(found):
            return float(np.median(found)) / MAD
        return self.sizes[channel.name] * (0.3 if channel.name in self.scene.variables else 0.01)


def label(episode: Hashable | None) -> str:
    """What a message about an episode begins with."""
    return "" if episode is None else f"Episode {episode!r}: "
