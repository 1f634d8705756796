"""Short descriptions for reprs and titles."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from torch.distributions import Distribution

from scmdyn._formats import figure, moment
from scmdyn.graph.changes import Relative
from scmdyn.graph.prior import Prior
from scmdyn.graph.scene import Scene
from scmdyn.model.draws import Draws

_MOST_LINES = 10
_LONGEST = 80
_LONG_NUMBER = re.compile(r"\d+\.\d{5,}")


def described(calls: Sequence[Mapping[str, Any]]) -> str:
    """Calls of `do`, as they would be typed."""
    text = ".".join(
        "do(" + ", ".join(_argument(name, value) for name, value in call.items()) + ")"
        for call in calls
    )
    return text if len(text) <= _LONGEST else text[: _LONGEST - 2] + "…)"


def counted(scene: Scene) -> str:
    counts = {"bodies": len(scene.tangible), "variables": len(scene.variables)}
    return " and ".join(f"{count} {kind}" for kind, count in counts.items() if count)


def summary_lines(draws: Draws) -> list[str]:
    """The median and 90% interval of each unknown, those that the data taught most about first."""
    prior = Prior(draws.run.scene)
    names = prior.names
    shown = np.sort(np.argsort(prior.scores_of(draws.unknowns).std(axis=0))[:_MOST_LINES])
    rows = {names[i]: draws.unknowns[:, i] for i in shown}
    noises = ["noise", *(f"{name}_noise" for name in draws.run.scene.variables)][:_MOST_LINES]
    rows |= {name: draws.scales[name] for name in noises if name in draws.scales}
    width, lines = max(map(len, rows)), []
    for name, values in rows.items():
        ends = np.quantile(values, [0.05, 0.5, 0.95])
        low, middle, high = (figure(end, fine=np.ptp(ends) / 5) for end in ends)
        lines.append(f"{name:{width}}  {middle:<9} 90% in [{low}, {high}]")
    hidden = len(names) - len(shown)
    return lines + [f"and {hidden} more unknowns in .posterior"] * bool(hidden)


def _argument(name: str, value: Any) -> str:
    is_time = name in ("at", "until") and value is not None
    return f"{name}={moment(value) if is_time else _brief(value)}"


def _brief(value: Any) -> str:
    if isinstance(value, Mapping) and not isinstance(value, xr.Dataset):
        return "{" + ", ".join(f"{key!r}: {_brief(each)}" for key, each in value.items()) + "}"
    if isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim == 1):
        brackets = "[]" if isinstance(value, list) else "()"
        return brackets[0] + ", ".join(map(_brief, value)) + brackets[1]
    if isinstance(value, xr.Dataset | xr.DataArray | np.ndarray):
        return _brief(value.item()) if getattr(value, "ndim", None) == 0 else "…"
    if isinstance(value, Distribution | Relative):
        return _LONG_NUMBER.sub(lambda found: figure(float(found[0])), repr(value))
    return figure(float(value)) if isinstance(value, float | np.number) else repr(value)
