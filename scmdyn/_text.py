"""Short descriptions for reprs and titles."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from scmdyn.graph.prior import Prior
from scmdyn.model.draws import Draws

_MOST_LINES = 10
_LONGEST = 80


def described(calls: Sequence[Mapping[str, Any]]) -> str:
    """Calls of `do`, as they would be typed."""
    text = ".".join(
        "do(" + ", ".join(f"{name}={_brief(value)}" for name, value in call.items()) + ")"
        for call in calls
    )
    return text if len(text) <= _LONGEST else text[: _LONGEST - 2] + "…)"


def summary_lines(draws: Draws) -> list[str]:
    """The median and 90% interval of each unknown, those that the data taught most about first."""
    prior = Prior(draws.run.scene)
    names = prior.names
    shown = np.sort(np.argsort(prior.scores_of(draws.unknowns).std(axis=0))[:_MOST_LINES])
    rows = {names[i]: draws.unknowns[:, i] for i in shown} | {"noise": draws.scales["noise"]}
    width, lines = max(map(len, rows)), []
    for name, values in rows.items():
        low, middle, high = np.quantile(values, [0.05, 0.5, 0.95])
        lines.append(f"{name:{width}}  {middle:<9.4g} 90% in [{low:.4g}, {high:.4g}]")
    hidden = len(names) - len(shown)
    return lines + [f"and {hidden} more unknowns in .posterior"] * bool(hidden)


def _brief(value: Any) -> str:
    if isinstance(value, Mapping) and not isinstance(value, xr.Dataset):
        return "{" + ", ".join(f"{key!r}: {_brief(each)}" for key, each in value.items()) + "}"
    if isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim == 1):
        brackets = "[]" if isinstance(value, list) else "()"
        return brackets[0] + ", ".join(map(_brief, value)) + brackets[1]
    if isinstance(value, xr.Dataset | xr.DataArray | np.ndarray):
        return f"{float(value):.4g}" if getattr(value, "ndim", None) == 0 else "…"
    return f"{value:.4g}" if isinstance(value, float | np.number) else repr(value)
