"""Simulation-based calibration: whether the bands are honest for one's own system."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import ndtri
from tqdm.auto import tqdm

from scmdyn._errors import InputError
from scmdyn._workers import checked_executor, mapped
from scmdyn.graph.interventions import parse, plain_call
from scmdyn.graph.labels import key_array
from scmdyn.graph.prior import Prior
from scmdyn.graph.scene import AXIS_NAMES
from scmdyn.graph.tracks import asked_times
from scmdyn.inference.episodes import Abduction
from scmdyn.inference.trials import Ranks, Trial, ranked
from scmdyn.model.run import Run

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEVELS = (0.5, 0.8, 0.9, 0.95)
_FALSE_ALARMS = 0.01
_TIMES = 10  # that are ranked by default


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """What `SCM.calibrate` returns.

    `ranks` has `parameters(scene, parameter)` and `forecast(scene, time, body, axis)`: the share of
    draws below the truth, which is uniform if the bands are honest. `flagged(scene)` says where
    `abduct` found a problem. Those scenes count like the rest.

    The ranks of variables are over `(scene, time, variable)`. They are the `forecast` if there are
    no bodies, and `variables` if there are.
    """

    ranks: xr.Dataset
    flagged: xr.DataArray

    @cached_property
    def coverage(self) -> xr.Dataset:
        """For each `level`, the share of truths inside that central interval."""
        inside = self._inside(xr.DataArray(list(_LEVELS), {"level": list(_LEVELS)}))
        shares = {k: own.mean(set(own.dims) - {"level", "parameter"}) for k, own in inside.items()}
        return xr.Dataset(shares)

    @property
    def ok(self) -> bool:
        """False if some 90% interval misses more often than chance explains."""
        return not self._outliers()[0]

    @property
    def verdict(self) -> str:
        """The result in one sentence."""
        (narrow, wide), at = self._outliers(), self.coverage.sel(level=0.9)
        word = "Calibrated"
        if narrow or wide:
            word = f"Too {'narrow' if narrow else 'wide'} for {', '.join((narrow or wide)[:5])}"
        parameters = (
            f"{at['parameters'].mean():.0%} of parameters and " if at["parameters"].size else ""
        )
        kind = "positions" if "body" in self.ranks.dims else "values"
        return (
            f"{word}: in {len(self.flagged)} scenes, 90% intervals hold {parameters}"
            f"{at['forecast']:.0%} of forecast {kind}; {int(self.flagged.sum())} were flagged."
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Coverage against level, with the range that chance explains."""
        from scmdyn.plots.calibration import plot_calibration

        levels = np.linspace(0, 1, 41)
        return plot_calibration(self._inside(xr.DataArray(levels, {"level": levels})), ax)

    def __repr__(self) -> str:
        return f"Calibration({self.verdict})"

    def _inside(self, level: xr.DataArray | float) -> xr.Dataset:
        return (abs(2 * self.ranks - 1) <= level).where(self.ranks.notnull())

    def _outliers(self) -> tuple[list[str], list[str]]:
        """What is covered too seldom, and what too often. Only the scenes are independent."""
        inside = self._inside(0.9)
        shares = inside["parameters"].mean("scene").to_series().to_dict()
        shares["the forecast"] = float(inside["forecast"].mean())
        if "variables" in inside:
            shares["the variables"] = float(inside["variables"].mean())
        # The arcsine makes a share's spread 1 / (2 sqrt n) whatever its size.
        limit = -ndtri(_FALSE_ALARMS / len(shares)) / (2 * np.sqrt(len(self.flagged)))
        off = {k: np.arcsin(np.sqrt(v)) - np.arcsin(np.sqrt(0.9)) for k, v in shares.items()}
        return [k for k in off if off[k] < -limit], [k for k in off if off[k] > limit]


def calibrate(
    abduction: Abduction,
    like: Sequence[Run],
    scenes: int,
    do: Mapping[str, Any] | None,
    time: ArrayLike | None,
    seed: np.random.SeedSequence,
    executor: Any,
) -> Calibration:
    first, executor = like[0], checked_executor(executor)
    abduction.check(like[:1])
    if not isinstance(do, Mapping | None):
        raise InputError(f'do takes a dict such as {{"mass": {{2: 3.0}}}}, not {do!r}.')
    do = plain_call(do or {})
    parse(first.scene, do)
    if time is None:
        span = first.time[[0, -1]] if do else first.time[-1] + np.array([0, first.duration / 2])
        time = np.linspace(span[0], span[1], _TIMES + 1)[1:]
    times, calls = asked_times(time), (do,) if do else ()
    trials = [
        Trial(abduction, like[index % len(like)], calls, times, own)
        for index, own in enumerate(seed.spawn(scenes))
    ]
    results = mapped(ranked, trials, executor)
    found = list(tqdm(results, "Calibrating", scenes, unit="scene", disable=None, leave=False))
    kept = {index: each for index, each in enumerate(found) if isinstance(each, Ranks)}
    if len(kept) <= scenes / 2:
        reason = next(each for each in found if isinstance(each, str))
        raise InputError(f"In {scenes - len(kept)} of {scenes} simulated scenes: {reason}")
    unknowns, forecast, ok = map(np.array, zip(*kept.values(), strict=True))
    scene = first.scene
    ranks = xr.Dataset(
        {"parameters": (("scene", "parameter"), unknowns)},
        {"scene": list(kept), "parameter": Prior(scene).names, "time": times},
    )
    positions, values = np.split(forecast, [len(scene.tangible) * scene.axes], axis=-1)
    if scene.tangible:
        positions = positions.reshape(*positions.shape[:2], -1, scene.axes)
        ranks["forecast"] = ("scene", "time", "body", "axis"), positions
        ranks.coords.update(
            {"body": key_array(scene.tangible), "axis": [*AXIS_NAMES[: scene.axes]]}
        )
    if scene.variables:
        ranks["variables" if scene.tangible else "forecast"] = ("scene", "time", "variable"), values
        ranks.coords["variable"] = list(scene.variables)
    return Calibration(ranks, xr.DataArray(~ok, {"scene": list(kept)}))
