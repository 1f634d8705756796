"""The paths that moving fixtures follow."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.interpolate import splev, splprep

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn._plain import plain
from scmdyn.physics.algebra import Number, Vec, law, plus, times

_DEGREE = 3


@dataclass(frozen=True, eq=False)
class Route:
    """Straight lines between `position[time, axis]`, with rest before the first and after the last.

    Two routes through the same points are equal.
    """

    time: Array
    position: Array

    @staticmethod
    def of(path: Any, what: str) -> "Route":
        """From a DataArray over `(time, axis)` or a pair of times and positions, less its NaN."""
        forms = (
            'Give a DataArray over (time, axis), such as run.position.sel(body="hand"), or a pair '
            "(times, positions)."
        )
        if isinstance(path, xr.DataArray):
            if set(path.dims) != {"time", "axis"} or "time" not in path.coords:
                raise InputError(f"{what} is over {path.dims}, or has no times. {forms}")
            path = path["time"], path
        try:
            time, position = map(_floats, path)
        except (TypeError, ValueError):
            raise InputError(f"{what} cannot be this {type(path).__name__}. {forms}") from None
        position = position[:, None] if position.ndim == 1 else position
        if time.ndim != 1 or position.ndim != 2 or len(position) != len(time):
            raise InputError(
                f"{what} has times of the shape {time.shape} and positions of the shape "
                f"{position.shape}. Give one position for each time."
            )
        if not (np.isfinite(time).all() and (np.diff(time) > 0).all()):
            raise InputError(f"{what} has times that do not increase. Sort them, and drop repeats.")
        seen = ~np.isnan(position).any(axis=1)
        if seen.sum() < 2 or np.isinf(position).any():
            raise InputError(f"{what} needs two positions or more, and none that is infinite.")
        time, position = time[seen], position[seen]
        time.flags.writeable = position.flags.writeable = False
        return Route(time, position)

    def smoothed(self, noise: float) -> "Route":
        """On the smoothest spline that lies as far from the positions as that noise would."""
        if not noise or len(self.time) <= _DEGREE + 1:
            return self
        share = (self.time - self.time[0]) / np.ptp(self.time)
        # The allowance is the mean of χ² and two sd more: a spline held closer follows the noise.
        allowed = self.position.size + 2 * np.sqrt(2 * self.position.size)
        points = list(self.position.T / noise)
        (spline, _), *_ = splprep(points, u=share, k=_DEGREE, s=allowed, full_output=True)
        return Route(self.time, noise * np.transpose(splev(share, spline)))

    def at(self, roles: Mapping[str, Array], values: Array, time: Array | float) -> Array:
        """`[..., axis]`: where the fixture with these `roles` is, for `values[..., column]`."""
        delay, pace = (values[..., roles[role][0]] for role in ("delay", "pace"))
        since = np.clip(route_time(time - self.time[0], delay, pace), 0.0, self.pieces[-1, 0])
        own = self.pieces[np.searchsorted(self.pieces[:-1, 1], since, side="right")]
        first, velocity = np.split(own[..., 2:], 2, axis=-1)
        place, _ = on_piece(since - own[..., 0], first, velocity, pace)
        return values[..., roles["place"]] + place

    @cached_property
    def pieces(self) -> Array:
        """A row for each piece: when it starts and ends, then its first position and its velocity.

        Times count from the route's first. The first and last pieces are the rests.
        """
        since, still = self.time - self.time[0], np.zeros((1, self.position.shape[1]))
        velocity = np.vstack(
            [still, np.diff(self.position, axis=0) / np.diff(since)[:, None], still]
        )
        first = np.vstack([self.position[:1], self.position])
        return np.column_stack([np.append(0.0, since), np.append(since, np.inf), first, velocity])

    @cached_property
    def _bytes(self) -> bytes:
        return self.time.tobytes() + self.position.tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Route) and self._bytes == other._bytes

    def __hash__(self) -> int:
        return hash(self._bytes)


@law
def route_time(elapsed: Number, delay: Number, pace: Number) -> Number:
    """The time on the route's own clock, when `elapsed` has passed since its first record."""
    return pace * (elapsed - delay)


@law
def on_piece(into: Number, first: Vec, velocity: Vec, pace: Number) -> tuple[Vec, Vec]:
    """The place and the velocity of what is a time `into` a piece, by the route's clock."""
    return plus(first, into, velocity), times(pace, velocity)


def _floats(values: Any) -> Array:
    """Components that are labelled by axis are put in the order of the axes."""
    if isinstance(values, pd.DataFrame) and set(values.columns) <= set("xyz"):
        values = values.sort_index(axis="columns")
    if isinstance(values, xr.DataArray) and "axis" in values.dims:
        named = set(values["axis"].values.tolist()) <= set("xyz")
        values = (values.sortby("axis") if named else values).transpose(..., "axis")
    array = np.asarray(values if isinstance(values, pd.Series | pd.DataFrame) else plain(values))
    if array.dtype.kind not in "iufO":
        raise TypeError(f"{array.dtype} is no number")
    return array.astype(float)
