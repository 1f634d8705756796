"""Events that know when they happen, and what they read from a forecast's draws."""

from collections.abc import Callable, Hashable, Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn._fates import settled, sunk_in
from scmdyn._plain import index_among, number_in
from scmdyn.counterfactual.touching import TOUCHING, Touching
from scmdyn.graph.rotations import vector_of


@dataclass(frozen=True, repr=False)
class Event:
    """It is about the nodes `_about`, and `_when` gives its first time, or infinity."""

    _words: str
    _about: tuple[Hashable, ...]
    _when: Callable[[xr.Dataset], xr.DataArray]
    _knows_absence = True  # nothing happens to a body while it is not in the scene

    def __call__(self, draws: xr.Dataset) -> xr.DataArray:
        return self._when(draws) < np.inf

    def __repr__(self) -> str:
        return self._words


def recorded(draws: xr.Dataset) -> list[Touching]:
    """What the forecast behind `draws` recorded, for each of its runs."""
    if TOUCHING not in getattr(draws, "encoding", ()):
        raise InputError(
            "This outcome needs more than positions. Give it forecast.draws, or a selection from "
            "them."
        )
    return list(draws.encoding[TOUCHING])


def track(draws: xr.Dataset, body: Hashable) -> xr.DataArray:
    """The positions of a body that was in the factual run. Once sunk, it lies in its pocket."""
    if not isinstance(draws, xr.Dataset):
        raise InputError(f"An outcome takes forecast.draws, not a {type(draws).__name__}.")
    place = index_among("body", body, draws["body"].values.tolist())
    runs = [each.run for each in draws.encoding.get(TOUCHING, ())]
    if runs and not any(run.present[:, run.scene.body_index(body)].any() for run in runs):
        raise never_there(body)
    return settled(draws[["position"]].isel(body=[place]))["position"].isel(body=0, drop=True)


def never_there(body: Hashable) -> InputError:
    return InputError(
        f"Body {body!r} was never in the scene: the run marks it as absent in every frame. Ask "
        "about a body that was there."
    )


def first_touches(draws: xr.Dataset, *, at_rest: bool = True) -> xr.DataArray:
    """Over `(draw, contact)`, after any `episode`: when its ends first touch, or infinity.

    With `at_rest`, ends that lie against each other in the first frame touch then.
    """
    records, time = recorded(draws), draws["time"].values
    if "episode" not in draws.dims:
        own = draws["episode"].item() if "episode" in draws.coords else records[0].run.episode
        first = np.full((draws.sizes["draw"], len(records[0].run.scene.contacts)), np.inf)
        for record in (each for each in records if each.run.episode == own):
            first = record.first_impacts()[draws["draw"].values]
            if at_rest:
                first[resting(record, draws)] = time[0]
        first[first > time[-1]] = np.inf
        return xr.DataArray(first, {"draw": draws["draw"].values}, ("draw", "contact"))
    each = [
        first_touches(draws.isel(episode=i), at_rest=at_rest) for i in range(draws.sizes["episode"])
    ]
    return xr.concat(each, draws["episode"])


def resting(record: Touching, draws: xr.Dataset) -> Array:
    """`[draw, contact]`: whether its ends lie against each other in one run's first frame."""
    frame = draws.isel(time=0)
    if frame.sizes["body"] < len(record.run.scene.bodies):
        raise InputError("To tell what touches, give the draws of all the bodies.")
    turns = None
    if "orientation" in frame:
        turns = vector_of(frame["orientation"].fillna(0.5).values)
    elif "angle" in frame:
        turns = frame["angle"].values[..., None]
    return record.resting(frame["position"].where(~sunk_in(frame)).values, turns)


def numbers(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    """An argument as floats of that shape."""
    ordered = np.iterable(value) and not isinstance(value, Set | Mapping)
    found = np.array([*map(number_in, value)] if shape and ordered else number_in(value), float)
    if found.shape != shape or np.isnan(found).any():
        wanted = f"{shape[0]} numbers" if shape else "a number"
        raise InputError(f"{name} must be {wanted}, not {value!r}.")
    return found
