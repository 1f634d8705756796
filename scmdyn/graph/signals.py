"""The course of an `Input` over time: as it was recorded, or as `do` makes it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import xarray as xr
from scipy.interpolate import CubicSpline

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn._formats import moment
from scmdyn._plain import number_in, plain
from scmdyn.graph.variables import Input
from scmdyn.parameters.callbacks import Callback

# Engines take each piece of a signal for the cubic through these points, which are Chebyshev's.
_NODES = (1 - np.cos(np.pi * (np.arange(4) + 0.5) / 4)) / 2
_TO_CUBIC = np.linalg.inv(np.vander(_NODES, increasing=True)).T
# A function's piece is halved until the cubic is this close at these points, for its size.
_CHECKED, _CLOSE = np.linspace(1e-6, 1 - 1e-6, 17), 1e-6
_HALVINGS, _MOST_PIECES = 24, 2_000  # of one frame
_ROUNDING = 1e-6  # of the time between two records
_LEAP = 1.5  # spacings of a Series, by which it may start after the record that it continues


class Signal:
    """Times come as an `origin` and the time `elapsed` since, which a large clock cannot round."""

    def at(self, origin: float, elapsed: Array) -> Array:
        """Its values. Where it is not `known`, they are the nearest that are."""
        raise NotImplementedError

    def breaks(self, origin: float, elapsed: Array) -> Array:
        """The times among those frames at which one cubic ends and the next begins."""
        return np.zeros(0)

    def known(self, time: Array) -> Array:
        return np.ones(time.shape, bool)


@dataclass(frozen=True, eq=False)
class Constant(Signal):
    value: float

    def at(self, origin: float, elapsed: Array) -> Array:
        return np.full(elapsed.shape, self.value)


@dataclass(frozen=True, eq=False)
class Samples(Signal):
    """Joined as their `part` says."""

    time: Array
    values: Array
    part: Input

    @cached_property
    def spacing(self) -> float:
        return float(np.median(np.diff(self.time))) if len(self.time) > 1 else 0.0

    @cached_property
    def tolerance(self) -> float:
        return max(_ROUNDING * self.spacing, 4 * float(np.spacing(np.abs(self.time).max())))

    def at(self, origin: float, elapsed: Array) -> Array:
        near = self._around(origin, elapsed)
        time, values = self.time[near] - origin, self.values[near]
        if self.part.interpolation == "linear" or len(time) < 2:
            return np.interp(elapsed, time, values)
        before = np.maximum(np.searchsorted(time, elapsed + self.tolerance, "right") - 1, 0)
        if self.part.interpolation == "previous":
            return values[before]
        close = np.diff(time, append=np.inf)[before] < (self.part.gap or np.inf)
        curve = self._spline(np.maximum(elapsed + (origin - self.time[0]), 0.0))
        return np.where(close, curve, np.interp(elapsed, time, values))

    @cached_property
    def _spline(self) -> CubicSpline:
        return CubicSpline(self.time - self.time[0], self.values, bc_type="natural")

    def breaks(self, origin: float, elapsed: Array) -> Array:
        return self.time[self._around(origin, elapsed)] - origin

    def known(self, time: Array) -> Array:
        return (self.time[0] - self.tolerance <= time) & (time <= self.time[-1] + self.tolerance)

    def _around(self, origin: float, elapsed: Array) -> slice:
        first, last = np.searchsorted(self.time, origin + np.array([elapsed.min(), elapsed.max()]))
        return slice(max(first - 2, 0), last + 2)


@dataclass(frozen=True, eq=False)
class Formula(Signal):
    """A user's function of time, in numpy, torch or plain Python."""

    function: Callable[[Any], Any]
    what: str

    def at(self, origin: float, elapsed: Array) -> Array:
        time = (origin + elapsed).ravel()
        values = self._evaluated(time)
        for wrong in time[~np.isfinite(values)][:1]:
            raise InputError(f"{self.what} is not finite at t = {moment(wrong)}.")
        return values.reshape(elapsed.shape)

    def breaks(self, origin: float, elapsed: Array) -> Array:
        starts, lengths, found = elapsed[:-1, None], np.diff(elapsed)[:, None], [np.zeros(0)]
        powers, size = np.vander(_CHECKED, 4, increasing=True).T, 0.0
        for _ in range(_HALVINGS if len(starts) else 0):
            values = self.at(origin, starts + lengths * np.append(_NODES, _CHECKED))
            size = max(size, np.abs(values).max())
            misses = np.abs(values[:, :4] @ _TO_CUBIC @ powers - values[:, 4:]).max(axis=1)
            rounding = 8 * np.spacing(abs(origin)) * np.ptp(values, axis=1) / lengths[:, 0]
            rough = misses > _CLOSE * size + rounding
            if not rough.any():
                break
            if rough.sum() > _MOST_PIECES * len(elapsed):
                raise InputError(f"{self.what} is too rough to follow. Give it as a Series.")
            starts, lengths = starts[rough], lengths[rough] / 2
            found.append((starts + lengths)[:, 0])
            starts, lengths = np.vstack([starts, starts + lengths]), np.vstack([lengths] * 2)
        return np.concatenate(found)

    def _evaluated(self, time: Array) -> Array:
        """It is tried on an array, on a tensor, and then on one time after another."""
        for batch in (time, torch.from_numpy(time)):
            try:
                return np.broadcast_to(np.asarray(plain(self.function(batch)), float), time.shape)
            except (TypeError, ValueError, RuntimeError, AttributeError):
                continue
        values = [number_in(self.function(each)) for each in torch.from_numpy(time)]
        if None in values:
            raise InputError(f"{self.what} must be a function from a time to one number.")
        return np.array(values)


@dataclass(frozen=True, eq=False)
class Rescaled(Signal):
    """`gain` × another signal + `offset`."""

    signal: Signal
    gain: float
    offset: float

    def at(self, origin: float, elapsed: Array) -> Array:
        return self.gain * self.signal.at(origin, elapsed) + self.offset

    def breaks(self, origin: float, elapsed: Array) -> Array:
        return self.signal.breaks(origin, elapsed)

    def known(self, time: Array) -> Array:
        return self.signal.known(time)


@dataclass(frozen=True, eq=False)
class Continued(Signal):
    """One signal `before` the first of some `samples`, and those from then on."""

    before: Signal
    samples: Samples

    def at(self, origin: float, elapsed: Array) -> Array:
        begun = elapsed >= self.samples.time[0] - origin - self.samples.tolerance
        return np.where(begun, self.samples.at(origin, elapsed), self.before.at(origin, elapsed))

    def breaks(self, origin: float, elapsed: Array) -> Array:
        return np.append(self.before.breaks(origin, elapsed), self.samples.breaks(origin, elapsed))

    def known(self, time: Array) -> Array:
        start, leap = self.samples.time[0], _LEAP * self.samples.spacing
        earlier = self.before.known(time) | self.before.known(np.array(start - leap))
        return self.samples.known(time) | (earlier & (time < start))


def changed_signal(old: Signal | None, value: Any, part: Input, what: str) -> Signal:
    """What a value of `do(input=...)` makes of the `old` signal."""
    if isinstance(value, Callback):
        return Formula(value.function, what)
    if isinstance(value, xr.DataArray) and value.dims == ("time",) and "time" in value.coords:
        samples = samples_of(value["time"].values, value.values, part, what)
        return samples if old is None else Continued(old, samples)
    verb = getattr(value, "verb", None)
    number = number_in(value if verb is None else value.amount)
    if number is None or not np.isfinite(number) or (verb and old is None):
        raise InputError(
            f"{what} takes a number, a Series or DataArray over time, a function of time, or "
            f"sd.scale or sd.shift of a recorded input by a number, not {value!r}."
        )
    if old is None or verb is None:
        return Constant(number)
    return Rescaled(old, number, 0.0) if verb == "scale" else Rescaled(old, 1.0, number)


def samples_of(time: Array, values: Array, part: Input, what: str) -> Samples:
    """NaN is a value that was not recorded."""
    if time.dtype.kind not in "iuf" or values.dtype.kind not in "biuf":
        raise InputError(f"{what} needs numbers, at times that are numbers.")
    order = np.argsort(time, kind="stable")
    time, values = time[order].astype(float), values[order].astype(float)
    if not np.isfinite(time).all() or (np.diff(time) == 0).any():
        raise InputError(f"{what} has a time twice, or one that is missing. Drop those rows.")
    if np.isinf(values).any() or np.isnan(values).all():
        raise InputError(f"{what} is infinite, or has no value. Give finite values.")
    recorded = ~np.isnan(values)
    if part.interpolation == "previous" and not recorded[-1]:  # it holds to the record's end
        values[-1], recorded[-1] = values[recorded][-1], True
    return Samples(time[recorded], values[recorded], part)


def cubics(signals: Sequence[Signal], time: Array) -> tuple[Array, Array]:
    """Frames that hold `time` and every break, counted from `time[0]`, and a row between each two.

    A row has its start, one over its length, and then four coefficients for each signal, in rising
    powers of the share of that length that has passed.
    """
    origin, frames = float(time[0]), time - time[0]
    breaks = np.unique(np.concatenate([[], *(each.breaks(origin, frames) for each in signals)]))
    breaks = breaks[(breaks > 0) & (breaks < frames[-1])]
    after = np.searchsorted(frames, breaks)
    apart = np.minimum(breaks - frames[after - 1], frames[after] - breaks)
    rounding = np.maximum(1e-9 * (frames[after] - frames[after - 1]), 4 * np.spacing(abs(origin)))
    frames = np.sort(np.append(frames, breaks[apart > rounding]))
    starts, lengths = frames[:-1, None], np.diff(frames)[:, None]
    nodes = starts + lengths * _NODES
    each = [signal.at(origin, nodes) if nodes.size else nodes for signal in signals]
    return frames, np.hstack([starts, 1 / lengths, *map(_coefficients, each)])


def _coefficients(values: Array) -> Array:
    """Those of a constant come out exactly, so that an input of zero or one is just that."""
    coefficients = (values - values[:, :1]) @ _TO_CUBIC
    coefficients[:, 0] += values[:, 0]
    return coefficients
