"""Common outcomes. Each is a function from `forecast.draws` to one value for each draw.

Those that are true or false are events, and also serve in `forecast.probability`.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from scmdyn._errors import InputError
from scmdyn._fates import settled
from scmdyn._formats import figure, moment
from scmdyn._plain import components, index_among, listed, plain_key
from scmdyn.questions.events import Event, first_touches, numbers, recorded, track
from scmdyn.questions.regions import visits

__all__ = ["enters", "falls", "position", "sunk", "touches"]


def position(body: Hashable, axis: str, *, at: float | None = None) -> "_Position":
    """Where a body is along an axis at the time `at`, by default the last frame.

    Between two frames it is interpolated along a line.
    """
    return _Position(plain_key(body), axis, None if at is None else float(numbers("at", at, ())))


def enters(
    body: Hashable,
    *,
    centre: Sequence[float] | None = None,
    radius: float | None = None,
    **bounds: tuple[float | None, float | None],
) -> Event:
    """Whether a body's centre lies in a region in some frame, or flies through it between two.

    >>> enters(2, x=(0.8, None), y=(0.4, 0.6))       # None leaves a side open
    >>> enters(2, centre=(1.0, 1.0), radius=0.15)
    """
    if (centre is None) != (radius is None) or (centre is None and not bounds):
        raise InputError("Give the region as bounds, such as x=(0.8, 1), or as centre and radius.")
    body = plain_key(body)
    limits = {axis: _limits(axis, pair) for axis, pair in bounds.items()}
    radius = None if radius is None else float(numbers("radius", radius, ()))
    if radius is not None and not radius > 0:
        raise InputError(f"radius must be above zero, not {radius!r}.")

    def when(draws: xr.Dataset) -> xr.DataArray:
        path = track(draws, body)
        place = index_among("body", body, draws["body"].values.tolist())
        velocity = draws["velocity"].isel(body=place) if "velocity" in draws else None
        axes = path["axis"].values.tolist()
        places = {index_among("axis", axis, axes): pair for axis, pair in limits.items()}
        disc = None
        if radius is not None:
            disc = numbers("centre", components(centre, axes, "centre"), (len(axes),)), radius
        return _first(visits(path, velocity, places, disc))

    return Event(f"body {body!r} enters the region", (body,), when)


def touches(a: Hashable, b: Hashable) -> Event:
    """Whether two things collide, between frames too, or lie against each other at the start."""
    a, b = plain_key(a), plain_key(b)

    def when(draws: xr.Dataset) -> xr.DataArray:
        scene = recorded(draws)[0].run.scene
        ends = {index_among("body or fixed node", node, scene.nodes) for node in (a, b)}
        for end in ends & set(range(len(scene.bodies))):
            track(draws, scene.bodies[end])
        own = [index for index, contact in enumerate(scene.contacts) if set(contact.ends) == ends]
        if not own:
            raise InputError(
                f"No Contact joins {a!r} and {b!r}, so they cannot touch. Add that edge to the "
                "graph, or ask about another pair."
            )
        return first_touches(draws).isel(contact=own[0])

    return Event(f"{a!r} touches {b!r}", (a, b), when)


def sunk(body: Hashable, sink: Hashable | None = None) -> Event:
    """Whether a ball falls into that `Sink`, or by default into any, by the last frame.

    >>> forecast.probability(sunk("red"))
    """
    body, sink = plain_key(body), plain_key(sink)

    def when(draws: xr.Dataset) -> xr.DataArray:
        scene = recorded(draws)[0].run.scene
        track(draws, body)
        own = {
            scene.nodes[contact.ends[1]]: index
            for index, contact in enumerate(scene.contacts)
            if contact.ends[0] == scene.body_index(body) and contact.ends[1] in scene.sinks
        }
        if not own:
            raise InputError(
                f"No Contact joins {body!r} to a Sink, so it cannot be sunk. Add that edge to the "
                "graph, or ask about another ball."
            )
        if sink is not None:
            index_among(f"sink for body {body!r}", sink, list(own))
        contacts = list(own.values()) if sink is None else [own[sink]]
        return first_touches(draws, at_rest=False).isel(contact=contacts).min("contact")

    return Event(f"{body!r} is sunk" + f" in {sink!r}" * (sink is not None), (body,), when)


def falls(bodies: Iterable[Hashable] | None = None, *, by: float | None = None) -> Event:
    """Whether any of the `bodies`, by default all, sinks along gravity from where it started.

    It must sink `by` that length: by default a quarter of its own smallest width.
    """
    named = () if bodies is None else tuple(listed("bodies", bodies))
    by = None if by is None else float(numbers("by", by, ()))
    if by is not None and not by > 0:
        raise InputError(f"by must be a length above zero, not {by!r}.")

    def when(draws: xr.Dataset) -> xr.DataArray:
        known = recorded(draws)[0]
        scene = known.run.scene
        # Where gravity was taken away, down stays where it was.
        columns = scene.parameters["gravity"].columns[None]
        gravity = max(known.values[columns], known.run.typical_values[columns], key=np.any)
        if not gravity.any():
            raise InputError("Nothing falls without gravity. Give the graph one.")
        for body in named:
            track(draws, body)
        indices = [scene.bodies.index(body) for body in named or draws["body"].values.tolist()]
        paths = settled(draws)["position"].sel(body=[scene.bodies[index] for index in indices])
        down = xr.DataArray(gravity / np.linalg.norm(gravity), dims="axis")
        sunk = ((paths - paths.isel(time=0, drop=True)) * down).sum("axis")
        enough = by or xr.DataArray(scene.radii(known.values)[indices] / 2, dims="body")
        return _first((sunk > enough).any("body"))

    return Event(f"{' or '.join(map(repr, named)) or 'something'} falls", named, when)


class _Position:
    def __init__(self, body: Hashable, axis: str, at: float | None) -> None:
        self._body, self._axis, self._at = body, axis, at

    def __call__(self, draws: xr.Dataset) -> xr.DataArray:
        path, time = _along(track(draws, self._body), self._axis), draws["time"].values
        at = time[-1] if self._at is None else self._at
        margin = max(1e-9 * np.ptp(time), 4 * np.spacing(abs(at)))  # for rounding
        if not time[0] - margin <= at <= time[-1] + margin:
            raise InputError(
                f"at={moment(at)} lies outside the forecast's times, {moment(time[0])} to "
                f"{moment(time[-1])}. Pass a time= that reaches it."
            )
        if abs(time - at).min() <= margin:
            return path.isel(time=abs(time - at).argmin(), drop=True)
        after = int(np.searchsorted(time, at))
        return path.isel(time=[after - 1, after]).interp(time=at).drop_vars("time")

    def __repr__(self) -> str:
        when = "the end" if self._at is None else f"t = {moment(self._at)}"
        return f"{self._axis} of body {self._body!r} at {when}"


def _along(path: xr.DataArray, axis: str) -> xr.DataArray:
    return path.isel(axis=index_among("axis", axis, path["axis"].values.tolist()), drop=True)


def _limits(axis: str, pair: Any) -> tuple[float, float]:
    if isinstance(pair, tuple | list) and len(pair) == 2:
        pair = [-np.inf if pair[0] is None else pair[0], np.inf if pair[1] is None else pair[1]]
    low, high = numbers(axis, pair, (2,))
    if not low < high:
        bounds = f"{axis}=({figure(low)}, {figure(high)})"
        raise InputError(f"{bounds} is empty. Give the lower bound first.")
    return low, high


def _first(holds: xr.DataArray) -> xr.DataArray:
    return xr.where(holds, holds["time"], np.inf).min("time", skipna=False)
