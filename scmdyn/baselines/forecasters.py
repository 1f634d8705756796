"""Forecasters that learn from pairs of runs, for those who have no physics to declare."""

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from scmdyn._arguments import check_room, checked_count, seed_sequence
from scmdyn._arrays import Array
from scmdyn._copying import copied
from scmdyn._errors import InferenceWarning, InputError
from scmdyn._formats import moment
from scmdyn._text import described
from scmdyn.baselines.cophynet.layout import Tracks, between, frames_of
from scmdyn.baselines.cophynet.trained import Trained
from scmdyn.baselines.cophynet.training import train
from scmdyn.counterfactual.prediction import for_episode
from scmdyn.forecast import Forecast
from scmdyn.graph.changes import Drawing
from scmdyn.graph.interventions import parse, plain_call
from scmdyn.graph.labels import key_array
from scmdyn.graph.scene import AXIS_NAMES
from scmdyn.graph.tracks import asked_times
from scmdyn.inference.diagnostics import Diagnostics
from scmdyn.model.draws import over_episodes
from scmdyn.model.run import Run, label
from scmdyn.saving.files import write_record


class _Forecaster:
    _kind: ClassVar[str]
    _name: ClassVar[str]  # in a saved file

    def __init__(self) -> None:
        self._trained: Trained | None = None

    def fit(
        self,
        factual: xr.Dataset,
        counterfactual: xr.Dataset,
        *,
        epochs: int = 10,
        seed: int | None = None,
    ) -> Self:
        """Train afresh on pairs of runs over `episode`, in place.

        The runs of a pair have the same objects, and differ in their first frames. A tenth of the
        pairs, or 300 if that is fewer, is held out to pick the best epoch and to size the bands.
        """
        count, entropy = checked_count("epochs", epochs), seed_sequence(seed)
        self._trained = train(self._kind, factual, counterfactual, count, entropy)
        return self

    @property
    def history(self) -> pd.DataFrame:
        """For each epoch, its CPU `seconds` and the `held_out_mse` of positions after it."""
        return pd.DataFrame(self._ready.settings["history"]).rename_axis("epoch")

    def abduct(
        self, factual: xr.Dataset, *, draws: int = 1000, seed: int | None = None
    ) -> "LearnedWorld":
        """Draw each body's confounders from their variational posterior, for a run or episodes."""
        trained, count, entropy = self._ready, checked_count("draws", draws), seed_sequence(seed)
        tracks = trained.layout.tracks(factual)
        check_room(16 * count * tracks.present.size, "Ask for fewer draws or episodes.")
        episodes = (
            tuple(factual["episode"].values.tolist())
            if "episode" in factual["position"].dims
            else None
        )
        confounders = trained.confounders(tracks, count, np.random.default_rng(entropy))
        time = frames_of(factual)[0] + np.array(trained.layout.time)
        return LearnedWorld(trained, tracks, time, episodes, confounders, entropy)._checked()

    def save(self, path: str | PathLike[str]) -> None:
        """Write the trained networks to one file, for `sd.load`."""
        write_record(path, self._name, self._stored())

    def __repr__(self) -> str:
        if self._trained is None:
            return f"{type(self).__name__}(not fitted)"
        layout, pairs = self._trained.layout, self._trained.settings["pairs"]
        return (
            f"{type(self).__name__}({len(layout.bodies)} bodies, {len(layout.time)} frames; "
            f"fitted on {pairs:,} pairs)"
        )

    def _stored(self) -> dict[str, Any]:
        settings, arrays = self._ready.stored()
        return {"settings": settings, "arrays": arrays}

    @classmethod
    def _restored(cls, settings: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        found = cls()
        found._trained = Trained.restored(settings, arrays)
        return found

    @property
    def _ready(self) -> Trained:
        if self._trained is None:
            raise InputError(
                "The forecaster is not trained. Call .fit(factual, counterfactual) first."
            )
        return self._trained


class CoPhyNet(_Forecaster):
    """Baradel et al.'s forecaster, which reads the confounders with a graph network and a GRU.

    >>> net = CoPhyNet().fit(factuals, counterfactuals)
    >>> net.abduct(factual).do(initial=other.isel(time=0)).predict()
    """

    _kind = "gru"
    _name = "CoPhyNet"


class TransCoPhy(_Forecaster):
    """`CoPhyNet`, with a Transformer and its [CLS] token in place of the GRU that reads the run."""

    _kind = "transformer"
    _name = "TransCoPhy"


@dataclass(frozen=True, eq=False, repr=False)
class LearnedWorld:
    """What a forecaster's `abduct` returns. It never changes: `do` gives a new one."""

    _trained: Trained
    _tracks: Tracks
    _time: Array
    _episodes: tuple[Hashable, ...] | None
    _confounders: Array
    _seed: np.random.SeedSequence
    _calls: tuple[Mapping[str, Any], ...] = ()

    @property
    def posterior(self) -> xr.Dataset:
        """`confounder(chain, draw, body, component)`, whose prior is standard normal."""
        there = self._tracks.present[:, None, None, :, None]
        values = np.where(there, self._confounders[:, None], np.nan)
        return self._labelled("confounder", ("chain", "draw", "body", "component"), values)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """Not `.ok` if a body starts far from where, or how fast, any did in training."""
        first, present = self._starts
        factual = self._trained.unfamiliar(self._tracks.states[:, 0], self._tracks.present)
        strange = factual | self._trained.unfamiliar(np.median(first, axis=1), present)
        problems = {
            self._labels[run]: f"{label(self._labels[run])}Body "
            f"{self._trained.layout.bodies[body]!r} starts with a position or velocity beyond "
            "those of the training runs, so the forecast and its band cannot be trusted. Check "
            "the units, or fit on runs like this one."
            for run, body in np.argwhere(strange)
        }
        return Diagnostics(
            tuple(problems.values()), flagged=tuple(problems) if self._episodes else ()
        )

    def do(self, **interventions: Any) -> "LearnedWorld":
        """The world with another first frame: `initial`, `remove`, `position` or `velocity`.

        They are given as to `World.do`, and so are `orientation` and `angular_velocity` if the
        training runs had orientations.
        """
        valid = ["initial", "remove", "position", "velocity"]
        valid += ["orientation", "angular_velocity"] * self._trained.layout.oriented
        for name in sorted(interventions.keys() - valid):
            raise InputError(
                f"A learned forecaster cannot express do({name}=...). Its confounders have no "
                "physical names, and it has no edges and no clock to act on, so it can only change "
                f"the first frame, with {', '.join(valid)}. For more, declare an sd.SCM."
            )
        if not interventions:
            return self
        calls = (*self._calls, copied(plain_call(interventions)))
        return replace(self, _calls=calls)._checked(self)

    def predict(self, time: ArrayLike | None = None, *, seed: int | None = None) -> Forecast:
        """The positions at `time`, which cannot run on beyond the length of the training runs."""
        frames, (first, present) = self._time, self._starts
        times = frames if time is None else asked_times(time)
        slack = 0.01 * (frames[1] - frames[0])
        if times[0] < frames[0] - slack or times[-1] > frames[-1] + slack:
            raise InputError(
                f"A learned forecaster reaches only as far as its training runs, here from "
                f"{moment(frames[0])} to {moment(frames[-1])}. Give times within that, or fit on "
                "longer runs."
            )
        check_room(
            first.size * max(len(times), len(frames)),
            "Ask for fewer draws, or take fewer episodes at a time.",
        )
        entropy = (self._seed if seed is None else seed_sequence(seed)).generate_state(4)
        place, rng = (
            np.interp(times, frames, np.arange(len(frames))),
            np.random.default_rng([1, *entropy]),
        )
        each = zip(first, present, self._confounders, strict=True)
        paths = np.stack([between(self._trained.paths(*own, rng), place) for own in each])
        draws = self._labelled("position", ("draw", "time", "body", "axis"), paths)
        scene = self._trained.layout.stand_in(oriented=False)
        seen = np.pad(
            self._tracks.states[..., : scene.axes],
            [(0, 0)] * 3 + [(0, scene.axes)],
            constant_values=np.nan,
        )
        runs = tuple(
            Run(scene, frames, own, np.isfinite(own[..., 0]), episode)
            for own, episode in zip(seen, self._labels, strict=True)
        )
        return _LearnedForecast(
            draws.assign_coords(time=times, axis=list(AXIS_NAMES[: scene.axes])),
            runs,
            np.tile(scene.known, (len(runs), 2, 1)),
            (frozenset(),) * len(runs),
            (),
            described(self._calls),
        )

    def __repr__(self) -> str:
        runs, draws, bodies, _ = self._confounders.shape
        head = f"{bodies} bodies, " + f"{runs} episodes, " * bool(self._episodes) + f"{draws} draws"
        lines = [f"LearnedWorld({head}; {'ok' if self.diagnostics.ok else 'not ok'})"]
        lines += [described(self._calls)] * bool(self._calls)
        return "\n  ".join(lines + [f"! {problem}" for problem in self.diagnostics.problems[:3]])

    @property
    def _labels(self) -> tuple[Hashable, ...]:
        return self._episodes or (None,)

    @cached_property
    def _starts(self) -> tuple[Array, Array]:
        """The first states `[run, draw, body, :]` after the interventions, and `present`."""
        layout, draws = self._trained.layout, self._confounders.shape[1]
        first, present = (
            self._tracks.states[:, :1].repeat(draws, axis=1),
            self._tracks.present.copy(),
        )
        rng = np.random.default_rng([2, *self._seed.generate_state(4)])
        for call in self._calls:
            if isinstance(frame := call.get("initial"), xr.Dataset) and "position" in frame:
                timed = (
                    frame
                    if "time" in frame["position"].dims
                    else frame.drop_vars("time", errors="ignore").expand_dims("time")
                )
                call = {**call, "initial": layout.readable(timed)}
            for run, episode in enumerate(self._labels):
                change = parse(layout.scene, for_episode(call, episode))
                labels = None if episode is None else key_array([episode] * draws)
                first[run] = change.new_state(np.nan_to_num(first[run]), Drawing(rng, labels))
                present[run, change.removed] = False
                if (
                    change.frame is not None
                    and (np.isfinite(change.frame[:, 0]) & ~self._tracks.present[run]).any()
                ):
                    raise InputError(
                        f"{label(episode)}initial= has a body that the factual run lacks, so its "
                        "confounders are not known. Leave it out."
                    )
        return first, present

    def _checked(self, earlier: "LearnedWorld | None" = None) -> "LearnedWorld":
        known = () if earlier is None else earlier.diagnostics.problems
        if new := [problem for problem in self.diagnostics.problems if problem not in known]:
            warnings.warn(new[0], InferenceWarning, stacklevel=3)
        return self

    def _labelled(self, name: str, dims: tuple[str, ...], values: Array) -> xr.Dataset:
        coords = {
            "draw": np.arange(self._confounders.shape[1]),
            "body": key_array(self._trained.layout.bodies),
        }
        data = xr.Dataset({name: (("episode", *dims), values)}, coords)
        return over_episodes(data, self._labels, self._episodes)


class _LearnedForecast(Forecast):
    def save(self, path: str | PathLike[str]) -> NoReturn:
        raise InputError(
            "Save the forecaster, which repeats this forecast for the same seed, or write the "
            "draws with forecast.draws.to_netcdf(path)."
        )

    @property
    def contacts(self) -> NoReturn:
        raise InputError(
            "A learned forecaster knows positions only. For contacts, declare an sd.SCM."
        )
