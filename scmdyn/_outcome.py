"""Applies a user's outcome to the draws of a forecast, and checks what it gives."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from scmdyn._errors import InputError
from scmdyn._fates import failed_in, settled
from scmdyn._formats import moment

#: A function from `forecast.draws` to one number, or one truth value, for each draw.
Outcome = Callable[[xr.Dataset], Any]

_FAR = 1e30


def evaluated(outcome: Outcome, draws: xr.Dataset, *, event: bool = False) -> xr.DataArray:
    """The outcome over `draw`, after any `episode`. An `event` must be boolean.

    True is 1, and a draw that could not be integrated is NaN. A sunk ball lies in its pocket.
    """
    name, kind = ("event", "true or false") if event else ("outcome", "one number")
    if not callable(outcome):
        raise InputError(
            f"The {name} must be a function of the draws, such as sd.outcomes.touches(0, 1) or "
            f"lambda draws: ..., not {type(outcome).__name__}."
        )
    draws, failed = settled(draws), failed_in(draws)
    try:
        found = outcome(draws)
    except KeyError as error:
        time = draws["time"].values
        labels = {"bodies": "body", "axes": "axis"} if "body" in draws.dims else {}
        raise InputError(
            f"The {name} asks for something that the draws lack: {error}. They have "
            + "".join(f"the {k} {draws[dim].values.tolist()}, " for k, dim in labels.items())
            + f"the variables {list(draws.data_vars)} and frames from {moment(time[0])} to "
            f"{moment(time[-1])}."
        ) from error
    if isinstance(found, np.ndarray | list) and np.shape(found) == failed.shape:
        found = failed.copy(data=found)
    if isinstance(found, xr.DataArray) and "episode" in failed.dims:
        if "episode" in found.coords:  # it may be about some episodes only
            failed = failed.sel(episode=found["episode"].variable)
        elif "episode" not in found.dims:
            failed = failed.any("episode")
    shaped = isinstance(found, xr.DataArray) and dict(found.sizes) == dict(failed.sizes)
    if not shaped or found.dtype.kind not in ("b" if event else "biuf"):
        shape = dict(found.sizes) if hasattr(found, "sizes") else getattr(found, "shape", ())
        raise InputError(
            f"The {name} must give {kind} for each draw, over {dict(failed.sizes)}, but gave "
            f"{getattr(found, 'dtype', type(found).__name__)} over {shape}. "
            + "Compare with a number. " * event
            + 'Reduce other dimensions with .sel(...), .max("time") or .any("time").'
        )
    if found.dtype == bool and "body" in draws.dims:
        _check_absences(outcome, draws)
    found = found.reset_coords(drop=True).transpose(*failed.dims)
    return found.astype(float).where(~failed.reset_coords(drop=True))


def check_defined(values: Any, when: str) -> None:
    if np.isnan(values).all():
        raise InputError(
            f"The outcome is NaN in every draw {when}. Either it is about a body that is not in "
            "the scene then, or the motion could not be integrated. Ask about a body that is there."
        )


def _check_absences(event: Outcome, draws: xr.Dataset) -> None:
    """Refuse an event that is decided by a comparison with NaN, which is always false.

    `.any()` passes over a body that is not in the scene, and `.all()` is made false by it. To tell
    them apart, the event is tried with all bodies in one place. A gap in every other frame then
    makes no difference to the first kind.
    """
    known = draws["position"].notnull().all("axis").any("draw")
    # An episode that was left out, or that failed in every draw, gets NaN in any case.
    absent = ~known & known.any(["time", "body"]) & ~failed_in(draws).all("draw")
    if not absent.any() or getattr(event, "_knows_absence", False):
        return

    def tried(state: xr.Dataset, gaps: xr.DataArray | bool) -> Any:
        names = draws.data_vars
        flat = {k: (xr.zeros_like(draws[k]) + state[k]).where(np.logical_not(gaps)) for k in names}
        with np.errstate(all="ignore"):
            return np.asarray(event(draws.assign(flat)))

    typical = draws.median([*absent.dims, "draw"])
    states = [typical, typical + _FAR, typical - _FAR]
    answers = [tried(state, False) for state in states]
    if all(np.array_equal(answers[0], each) for each in answers):
        return  # it asks whether there is a position, and not where
    frame = xr.DataArray(np.arange(draws.sizes["time"]), dims="time")
    # `touches` reads the first frame, and knows what to make of a gap there.
    absent_later = absent & (frame >= min(1, len(frame) - 1))
    halves = [absent_later & (frame % 2 == parity) for parity in (0, 1)]
    for state, answer in zip(states, answers, strict=True):
        if any(not np.array_equal(answer, tried(state, half)) for half in halves):
            lacking = absent.any([dim for dim in absent.dims if dim != "body"]).values
            raise InputError(
                "The event needs the position of a body where it is not in the scene, and would be "
                f"decided by NaN. The bodies {draws['body'].values[lacking].tolist()} are absent "
                "at some times. Select the bodies and times that are there, or use "
                "sd.outcomes.enters, for which an absent body is in no region."
            )
