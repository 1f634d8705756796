"""A forecast: draws of the motion in a world, and what can be read from them."""

import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn._fates import (
    FATES,
    LEAST_SHARE,
    expected_in,
    failed_in,
    fate_of,
    labelled_fates,
    settled,
    sunk_in,
    warn_of_failures,
)
from scmdyn._formats import moment, percent
from scmdyn._outcome import evaluated
from scmdyn._plain import index_among, number_in
from scmdyn._text import counted
from scmdyn.counterfactual.prediction import Counterfactual
from scmdyn.counterfactual.touching import TOUCHING, Touching
from scmdyn.counterfactual.twin_rollout import Rollout
from scmdyn.graph.labels import key_array, labelled_states, with_unit_orientation
from scmdyn.model.draws import over_episodes
from scmdyn.model.run import Run
from scmdyn.physics.routes import Route
from scmdyn.saving.files import write_record
from scmdyn.saving.forecasts import backdrop_from, backdrop_record
from scmdyn.saving.values import Record

if TYPE_CHECKING:
    from matplotlib.animation import FuncAnimation
    from matplotlib.axes import Axes

    from scmdyn.plots.picture import Picture


_LEFT_OUT = "The summary rests on those, and is NaN where they are under half. See .share."


@dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """What `World.predict` returns.

    `draws` has `position(draw, time, body, axis)` and `velocity`, and `angle` and
    `angular_velocity` where balls spin. With a box or a cylinder it has `orientation`. A body is
    NaN while it is not in the scene, as after it is sunk. Balls on a `Table` have `roll`. Each
    `Variable` and `Input` is over `(draw, time)`, under its own name.

    Summaries, events and plots take a sunk ball to lie at rest in the centre of its pocket. They
    leave out draws that could not be integrated, with a warning, and are NaN where under half
    remain. `share` says how many do.
    """

    draws: xr.Dataset
    _runs: tuple[Run, ...]
    _values: Array  # [run, factual or not, column]: the medians at the start
    _cut: tuple[frozenset[int], ...]
    _impacts: tuple[Array, ...]
    _title: str
    _routes: tuple[Mapping[int, Route], ...] = ()  # of each run, those that `do` changed
    _later_cuts: Mapping[int, float] = field(default_factory=dict)  # each edge's time
    _fates: xr.Dataset | None = None  # by default, as far as the draws and the medians tell

    def __post_init__(self) -> None:
        runs = zip(self._runs, self._values, self._cut, self._impacts, strict=False)
        self.draws.encoding[TOUCHING] = tuple(
            Touching(run.without_variables, values[1], cut, impacts, self.draws.sizes["draw"])
            for run, values, cut, impacts in runs
        )
        if self._fates is None:
            object.__setattr__(self, "_fates", self._evident_fates())
        self.draws.encoding[FATES] = self._fates

    @cached_property
    def share(self) -> xr.DataArray:
        """Over `time` and any `body`: the share of the draws that the summaries rest on."""
        if not self._runs[0].scene.tangible:
            known = self.draws[list(self._runs[0].scene.variables)].to_dataarray().notnull()
            return known.any("variable").mean("draw").rename("share")
        return settled(self.draws)["position"].notnull().all("axis").mean("draw").rename("share")

    @cached_property
    def mean(self) -> xr.Dataset:
        """The mean over `draw`."""
        warn_of_failures(self.draws, _LEFT_OUT, stacklevel=3)
        return with_unit_orientation(settled(self.draws).map(_mean))

    @cached_property
    def median(self) -> xr.Dataset:
        """Each coordinate's median over `draw`."""
        warn_of_failures(self.draws, _LEFT_OUT, stacklevel=3)
        return with_unit_orientation(settled(self.draws).map(_median))

    def band(self, level: float = 0.9) -> xr.Dataset:
        """For each coordinate, the `bound`s that hold the central share `level` of the draws."""
        level = _checked_level(level)
        warn_of_failures(self.draws, _LEFT_OUT, stacklevel=2)
        return settled(self.draws).map(_band, args=(level,))

    def probability(self, event: Callable[[xr.Dataset], Any]) -> Any:
        """The share of draws for which `event(draws)` is true: a float, or one for each episode.

        >>> forecast.probability(lambda d: (d.position.sel(body=2, axis="x") > 0.8).any("time"))

        An event sees frames only. Whether two things touch is in `contacts`, which the event
        `sd.outcomes.touches(a, b)` reads.
        """
        happens = evaluated(event, self.draws, event=True)
        share, least, most = _mean(happens), _mean(happens.fillna(0)), _mean(happens.fillna(1))
        consequence = "The probability is among those, or NaN if they are under half."
        if share.ndim == 0:
            consequence += f" With all draws it lies between {least:.3f} and {most:.3f}."
        warn_of_failures(self.draws, consequence, stacklevel=2)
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
        variables: Iterable[str] | None = None,
    ) -> "Axes":
        """The scene, the paths that were seen, and the forecast's paths with their bands.

        `axes` picks the view, such as `("x", "z")` or `("time", "y")`, and `bodies` the paths.
        `("x", "y", "z")` is in three dimensions, and the default for boxes and cylinders.

        `variables` names variables and inputs to show against time instead, which is the default
        with no bodies. Each gets a panel, unless an `ax` is given.
        """
        if variables is not None or not self._runs[0].scene.tangible:
            return self._plot_variables(ax, _checked_level(level), variables, episode)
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
        over: xr.Dataset | None = None,
    ) -> "FuncAnimation":
        """The same as a film. It plays in Jupyter, and `.save("forecast.gif")` writes it.

        With `over=tracks`, from `sd.track_video`, it is drawn on the footage of those tracks, and
        can be saved as ".mp4" too.
        """
        from scmdyn.plots.film import animate
        from scmdyn.plots.footage import animate_over
        from scmdyn.plots.space import animate_space

        picture = self._picture(level, axes, bodies, episode)
        if over is not None:
            return animate_over(picture, over, ax)
        return (animate_space if picture.solid else animate)(picture, ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the draws, the contacts and what `plot` shows to one file, for `sd.load`."""
        write_record(path, "Forecast", self._stored())

    def _stored(self) -> Record:
        kept = self._runs, self._values, self._cut, self._impacts, self._routes, self._later_cuts
        own = {"title": self._title, "draws": self.draws, "fates": self._fates}
        return own | backdrop_record(*kept)

    @classmethod
    def _restored(cls, record: Record) -> "Forecast":
        own = {"_title": record["title"], "_fates": record["fates"]}
        return cls(record["draws"], **own, **backdrop_from(record))

    def __repr__(self) -> str:
        sizes, time = self.draws.sizes, self.draws["time"].values
        episodes = f"{sizes['episode']} episodes, " if "episode" in sizes else ""
        failed = float(failed_in(self.draws).mean())
        scene = self._runs[0].scene
        sunk = float(sunk_in(self.draws.isel(time=-1)).any("body").mean()) if scene.sinks else 0.0
        return (
            f"Forecast({self._title or 'no intervention'}; {episodes}{sizes['draw']} draws of "
            f"{counted(scene)} at {len(time)} times from {moment(time[0])} to "
            f"{moment(time[-1])}"
            + f"; a ball is sunk in {percent(sunk)}" * (sunk > 0)
            + f"; {percent(failed)} could not be integrated" * (failed > 0)
            + ")"
        )

    def _evident_fates(self) -> xr.Dataset:
        draws, fates = self.draws, []
        episodes = draws["episode"].values.tolist() if "episode" in draws.dims else None
        for index, run in enumerate(self._runs):
            own = draws if episodes is None else draws.isel(episode=episodes.index(run.episode))
            impacts = self._impacts[index] if self._impacts else None
            stages = [(-np.inf, self._values[index, 1])]
            fates.append(fate_of(run, own["time"].values, own["position"].values, impacts, stages))
        return labelled_fates(self._runs, fates, episodes)

    def _plot_variables(self, ax: Any, level: float, variables: Any, episode: Any) -> "Axes":
        from scmdyn.plots.variables import chosen_names, plot_variables

        labels = [run.episode for run in self._runs]
        run = self._runs[0 if episode is None else index_among("episode", episode, labels)]
        names = chosen_names(run.scene, variables, [*run.scene.variables, *run.scene.inputs])
        draws = self.draws if run.episode is None else self.draws.sel(episode=run.episode)
        seen = labelled_states(run.scene, run.seen, ("time",)).assign_coords(time=run.time)
        for name, signal in run.scene.signals.items():
            seen[name] = "time", signal.at(run.time[0], run.time - run.time[0])
        title, failed = (
            run.label + (self._title or "No intervention"),
            float(failed_in(draws).mean()),
        )
        title += f"\n{percent(failed)} of the draws could not be integrated" * (failed > 0)
        summaries = draws[names].map(_median), draws[names].map(_band, args=(level,))
        return plot_variables(names, seen, ax, title, *summaries, level)

    def _picture(self, level: float, axes: Any, bodies: Any, episode: Any) -> "Picture":
        from scmdyn.plots.picture import picture_of

        if not self._runs[0].scene.tangible:
            raise InputError("This forecast has no bodies to draw. Use .plot() for its variables.")
        level = _checked_level(level)
        labels, draws = [run.episode for run in self._runs], self.draws
        index = 0 if episode is None else index_among("episode", episode, labels)
        run = self._runs[index].without_variables
        if run.episode is not None:
            draws = draws.sel(episode=run.episode)
        sunk, failed = sunk_in(draws).isel(time=-1).mean("draw"), float(failed_in(draws).mean())
        draws = settled(draws)
        paths = _median(draws["position"]), _band(draws["position"], level)
        title = run.label + (self._title or "No intervention")
        title += f"\n{percent(failed)} of the draws could not be integrated" * (failed > 0)
        picture = picture_of(
            run, self._values[index], self._cut[index], *paths, level, title, axes, bodies, draws
        )
        routes = self._routes[index] if self._routes else {}
        lost = failed > 1 - LEAST_SHARE
        return replace(
            picture, later_cuts=self._later_cuts, routes=routes, sunk=sunk.values, lost=lost
        )


def forecast_of(
    worlds: Sequence[Counterfactual],
    motions: Iterable[Rollout],
    time: Array,
    episodes: Sequence[Hashable] | None,
    title: str,
    within: bool = False,
) -> Forecast:
    """With `within`, each motion ends with its own run."""
    runs, impacts, fates = tuple(world.draws.run for world in worlds), [], []
    inputs: dict[Hashable, list[Array]] = {name: [] for name in runs[0].scene.inputs}
    states = np.empty((len(runs), len(worlds[0].draws), len(time), *runs[0].seen.shape[1:]))
    for world, run, own, motion in zip(worlds, runs, states, motions, strict=True):
        own[...] = motion.states
        impacts.append(motion.impacts)
        for name, each in inputs.items():
            each.append(motion.inputs[name])
        position = own[..., run.scene.position]
        expected = expected_in(run, time, world.removals, within)
        fates.append(fate_of(run, time, position, motion.impacts, world.stages(), expected))
    draws = labelled_states(runs[0].scene, states, ("episode", "draw", "time"))
    for name, each in inputs.items():
        values = np.broadcast_to(np.stack(np.broadcast_arrays(*each)), states.shape[:3])
        draws[name] = ("episode", "draw", "time"), values
    draws = draws.assign_coords(draw=np.arange(states.shape[1]), time=time)
    routes = [dict(w.opening.scene.routes.items() - w.factual.scene.routes.items()) for w in worlds]
    return Forecast(
        over_episodes(draws, [run.episode for run in runs], episodes),
        runs,
        np.array([[np.median(s.values, axis=0) for s in (w.factual, w.opening)] for w in worlds]),
        tuple(world.opening.scene.cut for world in worlds),
        tuple(impacts),
        title,
        tuple(routes) if any(routes) else (),
        worlds[0].later_cuts,
        labelled_fates(runs, fates, episodes),
    )


def _checked_level(level: Any) -> float:
    share = number_in(level)
    if share is None or not 0 < share < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.9, not {level!r}.")
    return share


def _mean(draws: xr.DataArray) -> xr.DataArray:
    return draws.mean("draw").where(_enough(draws))


def _median(draws: xr.DataArray) -> xr.DataArray:
    return _quantiles(draws, [0.5]).isel(quantile=0, drop=True)


def _band(draws: xr.DataArray, level: float) -> xr.DataArray:
    bounds = _quantiles(draws, [(1 - level) / 2, (1 + level) / 2])
    return bounds.rename(quantile="bound").assign_coords(bound=["lower", "upper"])


def _enough(draws: xr.DataArray) -> xr.DataArray:
    return draws.count("draw") >= LEAST_SHARE * draws.sizes["draw"]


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
    found = found.where(_enough(draws))
    return found.transpose(*("quantile" if dim == "draw" else dim for dim in draws.dims))
