"""How large each variable of a run is, and how fast it changes, which frees inference of units."""

from typing import Any, NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.engines.choice import engine_for
from scmdyn.graph.first_values import FirstValues
from scmdyn.graph.mechanism import Mechanism, mechanism_in
from scmdyn.graph.prior import Prior
from scmdyn.graph.scene import Scene

_ENOUGH = 3  # measurements
_TRIED = np.array([0.0, -0.5, 0.5])  # the prior scores at which hidden variables are simulated
_MOST_FRAMES = 5_000  # of that simulation
_LAG = 5  # the most frames over which a rate is read, to quiet the noise
# A joint that stands still counts as moving by this share of the liveliest one's motion, and a
# mechanism by this many radians or metres.
_IDLE, _LEAST_MOTION = 0.03, 1e-4


class Magnitudes(NamedTuple):
    """Each variable's `size` in its own units, and its `spread` in those of its errors.

    For a relative variable the second is the sd of its log. Variables go through their spread in
    about a `period`, and `drift` is the scale of a random walk that would go as far in that time.
    """

    size: Array
    spread: Array
    period: float
    drift: Array


def magnitudes_of(scene: Scene, time: Array, seen: Array) -> Magnitudes:
    """Those of a hidden variable are the least that a few simulations from the priors give."""
    tracks, found, periods = seen[:, scene.variable_rows, scene.value].T, [], []
    measured = np.isfinite(tracks).sum(axis=1) >= _ENOUGH
    simulated = None if measured.all() else _simulated(scene, time, seen)
    for index, variable in enumerate(scene.variables.values()):
        paths = tracks[index, None] if simulated is None or measured[index] else simulated[index]
        each = [own for path in paths if (own := _of_path(path, variable._relative))]
        found.append(
            min(each, default=(_level(paths), 1.0 if variable._relative else _level(paths)))
        )
        if measured[index]:
            periods.append(_period(time, tracks[index], variable._relative, found[-1][1]))
    period = np.clip(np.median(periods or np.inf), np.median(np.diff(time)), np.ptp(time))
    size, spread = np.reshape(found, (-1, 2)).T
    if mechanism := mechanism_in(scene.graph):
        named = dict(zip(scene.variables, tracks, strict=True))
        for name, motion in _of_joints(mechanism, named, time).items():
            if not scene.variables[name]._relative:
                size[scene.variable_index(name)] = spread[scene.variable_index(name)] = motion
    drift = spread / np.sqrt(period)
    for joint, velocity in mechanism.rubbing.items() if mechanism else ():
        drift[scene.variable_index(joint)] = drift[scene.variable_index(velocity)]
    return Magnitudes(size, spread, float(period), drift)


def _of_joints(mechanism: Mechanism, tracks: dict[Any, Array], time: Array) -> dict[str, float]:
    """Coordinates are in like units, and their tracks tell how large a hidden velocity is."""
    places, speeds, found = dict[str, float](), dict[str, float](), dict[str, float]()
    for coordinates, velocities in mechanism.joints.values():
        rates = [_rate(time, tracks[name]) for name in coordinates]
        if len(coordinates) > len(velocities):  # a quaternion changes at half the spin
            rates[-4:] = [2 * float(np.linalg.norm(rates[-4:])) / np.sqrt(3)] * 3
        places |= {name: _sd(tracks[name]) for name in coordinates}
        speeds |= {k: max(_sd(tracks[k]), rate) for k, rate in zip(velocities, rates, strict=True)}
    for sizes, least in ((places, _LEAST_MOTION), (speeds, _LEAST_MOTION / np.ptp(time))):
        floor = max(_IDLE * max(sizes.values()), least)
        found |= {name: max(size, floor) for name, size in sizes.items()}
    return found


def _sd(track: Array) -> float:
    return float(np.nanstd(track)) if np.isfinite(track).any() else 0.0


def _of_path(path: Array, relative: bool) -> tuple[float, float] | None:
    path = path[np.isfinite(path) & ((path > 0) | (not relative))]
    if len(path) < _ENOUGH or np.ptp(path) <= 1e-9 * np.abs(path).max():
        return None
    logs = np.log(path) if relative else path
    return float(np.exp(logs.mean()) if relative else path.std()), float(logs.std())


def _level(paths: Array) -> float:
    """The size of something that never changes."""
    return float(np.abs(paths[np.isfinite(paths)]).max(initial=0.0)) or 1.0


def _period(time: Array, track: Array, relative: bool, spread: float) -> float:
    rate = _rate(time, np.log(track) if relative else track)
    return float(2 * np.pi * spread / rate) if rate else np.inf


def _rate(time: Array, track: Array) -> float:
    """The root mean square, or zero for a track that was not seen."""
    time, track = time[np.isfinite(track)], track[np.isfinite(track)]
    lag = int(np.clip(len(time) // 20, 1, _LAG))
    rates = (track[lag:] - track[:-lag]) / (time[lag:] - time[:-lag])
    return float(np.sqrt(np.mean(rates**2))) if len(rates) else 0.0


def _simulated(scene: Scene, time: Array, seen: Array) -> Array:
    """`[variable, draw, time]`, from where everything was first seen."""
    prior, initial = Prior(scene), FirstValues(scene)
    state = np.zeros((len(_TRIED), *seen.shape[1:]))
    initial.fill(state, np.zeros((len(_TRIED), len(initial))))
    first = np.take_along_axis(seen, np.isfinite(seen).argmax(axis=0)[None], axis=0)
    state = np.where(np.isnan(first), state, first)
    values = prior.values(_TRIED[:, None].repeat(len(prior), axis=1))
    states = engine_for(scene).advance(values, state, time[:_MOST_FRAMES]).states
    return states[:, :, scene.variable_rows, scene.value].transpose(2, 0, 1)
