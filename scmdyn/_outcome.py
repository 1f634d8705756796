"""Applies a user's outcome to the draws of a forecast, and checks what it gives."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from scmdyn._errors import InputError

#: A function from `forecast.draws` to one number, or one truth value, for each draw.
Outcome = Callable[[xr.Dataset], Any]


def evaluated(outcome: Outcome, draws: xr.Dataset, *, event: bool = False) -> xr.DataArray:
    """The outcome over `draw`, after `episode` if there is one. An `event` must be boolean."""
    name, kind = ("event", "true or false") if event else ("outcome", "one number")
    if not callable(outcome):
        raise InputError(
            f"The {name} must be a function of the draws, such as sd.outcomes.touches(0, 1) or "
            f"lambda draws: ..., not {type(outcome).__name__}."
        )
    try:
        found = outcome(draws)
    except KeyError as error:
        time = draws["time"].values
        raise InputError(
            f"The {name} asks for something that the draws lack: {error}. They have the bodies "
            f"{draws['body'].values.tolist()}, the axes {draws['axis'].values.tolist()}, the "
            f"variables {list(draws.data_vars)} and frames from {time[0]:g} to {time[-1]:g}."
        ) from error
    sizes = {dim: n for dim, n in draws["position"].sizes.items() if dim in ("episode", "draw")}
    if isinstance(found, np.ndarray) and found.shape == tuple(sizes.values()):
        found = xr.DataArray(found, {dim: draws[dim].values for dim in sizes}, tuple(sizes))
    shaped = isinstance(found, xr.DataArray) and dict(found.sizes) == sizes
    if not shaped or found.dtype.kind not in ("b" if event else "biuf"):
        shape = dict(found.sizes) if hasattr(found, "sizes") else getattr(found, "shape", ())
        raise InputError(
            f"The {name} must give {kind} for each draw, over {sizes}, but gave "
            f"{getattr(found, 'dtype', type(found).__name__)} over {shape}. "
            + "Compare with a number. " * event
            + 'Reduce other dimensions with .sel(...), .max("time") or .any("time").'
        )
    return found.reset_coords(drop=True).transpose(*sizes)


def check_defined(values: Any, when: str) -> None:
    if np.isnan(values).all():
        raise InputError(
            f"The outcome is NaN in every draw {when}, as it is for a body that is not in the "
            "scene. Ask about a body that is there at that time."
        )
