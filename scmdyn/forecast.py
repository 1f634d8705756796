"""A forecast: draws of the motion in a world, and what can be read from them."""

import os
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from scmdyn._arrays import Array
from scmdyn._errors import InferenceWarning, InputError, not_among
from scmdyn.counterfactual.prediction import Counterfactual
from scmdyn.counterfactual.touching import TOUCHING, Touching
from scmdyn.counterfactual.twin_rollout import Unfolded
from scmdyn.graph.labels import key_array, labelled_states, with_unit_orientation
from scmdyn.graph.routes import Route
from scmdyn.graph.sinking import sinking_times
from scmdyn.model.draws import over_episodes
from scmdyn.model.run import Run
from scmdyn.saving.files import write_record
from scmdyn.saving.forecasts import backdrop_from, backdrop_record
from scmdyn.saving.values import Record

if TYPE_CHECKING:
    from matplotlib.animation import FuncAnimation
    from matplotlib.axes import Axes

    from scmdyn.plots.picture import Picture


@dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """What `World.predict` returns.

    `draws` has `position(draw, time, body, axis)` and `velocity`, and `angle` and
    `angular_velocity` where balls spin. With a box or a cylinder it has `orientation`. A body is
    NaN while it is not in the scene, as after it is sunk. Balls on a `Table` have `roll`.
    """

    draws: xr.Dataset
    _runs: tuple[Run, ...]
    _values: Array  # [run, factual or not, column]: the medians at the start
    _cut: tuple[frozenset[int], ...]
    _impacts: tuple[Array, ...]
    _title: str
    _routes: tuple[Mapping[int, Route], ...] = ()  # of each run, those that `do` changed
    _later_cuts: Mapping[int, float] = field(default_factory=dict)  # each edge's time

    def __post_init__(self) -> None:
        runs = zip(self._runs, self._values, self._cut, self._impacts, strict=False)
        self.draws.encoding[TOUCHING] = tuple(
            Touching(run, values[1], cut, impacts, self.draws.sizes["draw"])
            for run, values, cut, impacts in runs
        )

    @cached_property
    def mean(self) -> xr.Dataset:
        """The mean over `draw`."""
        return with_unit_orientation(self.draws.mean("draw"))

    @cached_property
    def median(self) -> xr.Dataset:
        """Each coordinate's median over `draw`."""
        return with_unit_orientation(self._quantiles([0.5]).isel(quantile=0, drop=True))

    def band(self, level: float = 0.9) -> xr.Dataset:
        """For each coordinate, the `bound`s that hold the central share `level` of the draws."""
        if not isinstance(level, float | np.floating) or not 0 < level < 1:
            raise InputError(f"level must lie between 0 and 1, such as 0.9, not {level!r}.")
        bounds = self._quantiles([(1 - level) / 2, (1 + level) / 2])
        return bounds.rename(quantile="bound").assign_coords(bound=["lower", "upper"])

    def probability(self, event: Callable[[xr.Dataset], Any]) -> Any:
        """The share of draws for which `event(draws)` is true: a float, or one for each episode.

        >>> forecast.probability(lambda d: (d.position.sel(body=2, axis="x") > 0.8).any("time"))

        An event sees frames only. Whether two things touch is in `contacts`, which the event
        `sd.outcomes.touches(a, b)` reads.
        """
        if not callable(event):
            raise InputError("event must be a function of the draws, such as lambda draws: ....")
        dims = [dim for dim in self.draws["position"].dims if dim in ("episode", "draw")]
        found = event(self.draws)
        if not isinstance(found, xr.DataArray | xr.Dataset) and np.ndim(found) == len(dims):
            found = xr.DataArray(found, dims=dims)
        shaped = isinstance(found, xr.DataArray) and {"draw"} <= set(found.dims) <= set(dims)
        if not shaped or found.dtype != bool or found.sizes["draw"] != self.draws.sizes["draw"]:
            raise InputError(
                "event must return true or false for each draw, but gave "
                f"{getattr(found, 'dtype', type(found).__name__)} over "
                f"{getattr(found, 'dims', getattr(found, 'shape', ()))}. Compare with a number, "
                "and "
                'reduce other dimensions with .sel(...), .any("time") or .all("time").'
            )
        share = found.mean("draw")
        if "episode" not in share.dims:
            return float(share)
        return share.where(self.draws["episode"].isin([run.episode for run in self._runs]))

    @property
    def contacts(self) -> pd.DataFrame:
        """A row for each impact: `draw`, `time`, `a`, `b` and the normal `impulse`."""
        scene, impacts = self._runs[0].scene, np.concatenate(self._impacts)
        runs = np.repeat(np.arange(len(self._runs)), [len(each) for each in self._impacts])
        order = np.lexsort((impacts["time"], impacts["draw"], runs))
        impacts, ends = (
            impacts[order],
            np.array([c.ends for c in scene.contacts], int).reshape(-1, 2),
        )
        a, b = key_array(scene.nodes)[ends[impacts["contact"]]].T
        table = pd.DataFrame({"draw": impacts["draw"], "time": impacts["time"], "a": a, "b": b})
        table["impulse"] = impacts["impulse"]
        if "episode" in self.draws.dims:
            table.insert(0, "episode", key_array([run.episode for run in self._runs])[runs])
        return table

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        level: float = 0.9,
        axes: Sequence[str] | None = None,
        bodies: Iterable[Hashable] | None = None,
        episode: Hashable | None = None,
    ) -> "Axes":
        """The scene, the paths that were seen, and the forecast's paths with their bands.

        `axes` picks the view, such as `("x", "z")` or `("time", "y")`, and `bodies` the paths.
        `("x", "y", "z")` is in three dimensions, and the default for boxes and cylinders.
        """
        from scmdyn.plots.paths import plot_paths
        from scmdyn.plots.space import plot_space

        picture = self._picture(level, axes, bodies, episode)
        return (plot_space if picture.solid else plot_paths)(picture, ax)

    def animate(
        self,
        ax: "Axes | None" = None,
        *,
        level: float = 0.9,
        axes: Sequence[str] | None = None,
        bodies: Iterable[Hashable] | None = None,
        episode: Hashable | None = None,
    ) -> "FuncAnimation":
        """The same as a film. It plays in Jupyter, and `.save("forecast.gif")` writes it."""
        from scmdyn.plots.film import animate
        from scmdyn.plots.space import animate_space

        picture = self._picture(level, axes, bodies, episode)
        return (animate_space if picture.solid else animate)(picture, ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the draws, the contacts and what `plot` shows to one file, for `sd.load`."""
        write_record(path, "Forecast", self._stored())

    def _stored(self) -> Record:
        kept = self._runs, self._values, self._cut, self._impacts, self._routes, self._later_cuts
        return {"title": self._title, "draws": self.draws} | backdrop_record(*kept)

    @classmethod
    def _restored(cls, record: Record) -> "Forecast":
        return cls(record["draws"], _title=record["title"], **backdrop_from(record))

    def __repr__(self) -> str:
        sizes, time = self.draws.sizes, self.draws["time"].values
        episodes = f"{sizes['episode']} episodes, " if "episode" in sizes else ""
        return (
            f"Forecast({self._title or 'no intervention'}; {episodes}{sizes['draw']} draws of "
            f"{sizes['body']} bodies at {len(time)} times from {time[0]:.4g} to {time[-1]:.4g})"
        )

    def _quantiles(self, shares: list[float]) -> xr.Dataset:
        return self.draws.map(_quantiles, args=(shares,))

    def _picture(self, level: float, axes: Any, bodies: Any, episode: Any) -> "Picture":
        from scmdyn.plots.picture import picture_of

        labels, draws = [run.episode for run in self._runs], self.draws
        if episode is not None and episode not in labels:
            raise not_among("episode", episode, [label for label in labels if label is not None])
        index = 0 if episode is None else labels.index(episode)
        run = self._runs[index]
        if run.episode is not None:
            draws = draws.sel(episode=run.episode)
        own = Forecast(draws[["position"]], (run,), self._values, self._cut, (), self._title)
        paths = own.median["position"], own.band(level)["position"]
        title = run.label + (self._title or "No intervention")
        picture = picture_of(
            run, self._values[index], self._cut[index], *paths, level, title, axes, bodies, draws
        )
        routes = self._routes[index] if self._routes else {}
        picture = replace(picture, later_cuts=self._later_cuts)
        return picture.changed(routes, self._sunk(index, draws["time"].values))

    def _sunk(self, index: int, time: Array) -> Array:
        """`[time, body]`: the share of one run's draws in which a body is sunk by then."""
        impacts = self._impacts[index] if self._impacts else None
        since = sinking_times(self._runs[index].scene, impacts, self.draws.sizes["draw"])
        return np.mean(since <= time[:, None, None], axis=1)


def forecast_of(
    worlds: Sequence[Counterfactual],
    motions: Iterable[Unfolded],
    time: Array,
    episodes: Sequence[Hashable] | None,
    title: str,
) -> Forecast:
    runs, impacts = tuple(world.draws.run for world in worlds), []
    states = np.empty((len(runs), len(worlds[0].draws), len(time), *runs[0].seen.shape[1:]))
    for run, own, motion in zip(runs, states, motions, strict=True):
        own[...] = motion.states
        impacts.append(motion.impacts)
        known = np.isfinite(own[..., 0])
        gone = sinking_times(run.scene, motion.impacts, len(own))[:, None] <= time[:, None]
        if lost := np.sum((known.any(axis=0) & ~known & ~gone).any(axis=(1, 2))):
            warnings.warn(
                f"{run.label}In {lost} of {len(own)} draws the motion could not be integrated. "
                "They are NaN from there on, and bands leave them out. Check the values that "
                "were set.",
                InferenceWarning,
                stacklevel=3,
            )
    draws = labelled_states(runs[0].scene, states, ("episode", "draw", "time"))
    draws = draws.assign_coords(draw=np.arange(states.shape[1]), time=time)
    routes = [dict(w.opening.scene.routes.items() - w.factual.scene.routes.items()) for w in worlds]
    return Forecast(
        over_episodes(draws, [run.episode for run in runs], episodes),
        runs,
        np.median([[w.factual.values, w.opening.values] for w in worlds], axis=2),
        tuple(world.opening.scene.cut for world in worlds),
        tuple(impacts),
        title,
        tuple(routes) if any(routes) else (),
        worlds[0].later_cuts,
    )


def _quantiles(draws: xr.DataArray, shares: list[float]) -> xr.DataArray:
    """Quantiles that skip NaN. One sort is many times faster than `nanquantile`."""

    def along_last(values: Array) -> Array:
        ordered = np.sort(values, axis=-1)
        places = np.maximum(np.sum(~np.isnan(ordered), axis=-1, keepdims=True) - 1, 0) * shares
        low, high = (
            np.take_along_axis(ordered, f(places).astype(int), -1) for f in (np.floor, np.ceil)
        )
        return low + (places % 1) * (high - low)

    found = xr.apply_ufunc(
        along_last, draws, input_core_dims=[["draw"]], output_core_dims=[["quantile"]]
    )
    return found.transpose(*("quantile" if dim == "draw" else dim for dim in draws.dims))
