"""Tries many interventions on the same few draws of one run, in one pass of the engine."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from scmdyn._arguments import checked_count
from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn._fates import LEAST_SHARE
from scmdyn._formats import percent
from scmdyn._outcome import Outcome, evaluated
from scmdyn._plain import index_among
from scmdyn.counterfactual.prediction import Counterfactual
from scmdyn.counterfactual.setting import Act, Setting
from scmdyn.forecast import forecast_of
from scmdyn.world import World

_BATCH = 4_000_000  # numbers in the forecast of one pass


class Tried(NamedTuple):
    """`outcomes[call, draw]` is NaN where a draw failed, or the call is not `possible`."""

    outcomes: Array
    possible: list[int]


def one_run(world: World, episode: Hashable | None) -> World:
    """The world of one episode, which may go unnamed if there is no other."""
    if not isinstance(world, World):
        raise InputError(
            f"The first argument must be the World that abduct returns, not {type(world).__name__}."
        )
    labels = [run.episode for run in world._runs]
    if episode is None and len(labels) > 1:
        raise InputError(
            f"This world has {len(labels)} episodes, and the question is about one run. Name it, "
            f"as in episode={labels[0]!r}."
        )
    index = 0 if episode is None else index_among("episode", episode, labels)
    episodes = None if world._episodes is None else (labels[index],)
    return replace(world, _found=(world._draws[index],), _episodes=episodes)


def thinned(world: World, draws: int) -> World:
    """A world of one run with at most that many draws, from all of its chains."""
    (own,) = world._draws
    count = min(checked_count("draws", draws), len(own))
    return replace(world, _found=(own.take(np.arange(count) * len(own) // count),))


def plain(draws: xr.Dataset) -> xr.Dataset:
    """The draws of one run, with no `episode` dimension."""
    return draws.isel(episode=0) if "episode" in draws.dims else draws


def check_enough(sound: Array) -> None:
    """`sound` says of each draw whether it could be integrated in every world that was tried."""
    if sound.mean() < LEAST_SHARE:
        raise InputError(
            f"Only {percent(sound.mean())} of the draws could be integrated in the worlds that "
            "were tried. Check the values that were set, or ask about earlier times."
        )


def tried(
    world: World,
    calls: Sequence[Mapping[str, Any]],
    outcome: Outcome,
    time: ArrayLike | None,
) -> Tried:
    """The outcome after each call of `do`.

    The calls set values and first states. Each meets the same fresh disturbances.
    """
    (draws,), times = world._draws, world._times(time)
    if any(call.get(name) is not None for call in world._calls for name in ("until", "when")):
        return _tried_in_turn(world, calls, outcome, times)
    openings = {}
    for index, call in enumerate(calls):
        try:
            openings[index] = Counterfactual(draws, [*world._calls, call], world._seeds[0]).opening
        except InputError:
            continue
    found, possible = np.full((len(calls), len(draws)), np.nan), list(openings)
    step = max(_BATCH // (len(draws) * len(times) * draws.run.seen[0].size), 1)
    for first in range(0, len(possible), step):
        batch = possible[first : first + step]
        stacked = _Stacked(world, [openings[index] for index in batch])
        motion = stacked.predict(times, False, _Repeating(world._seeds[0], len(batch)))
        forecast = forecast_of([stacked], [motion], times, world._episodes, "")
        found[batch] = evaluated(outcome, forecast.draws).values.reshape(len(batch), -1)
    return Tried(found, possible)


def _tried_in_turn(
    world: World, calls: Sequence[Mapping[str, Any]], outcome: Outcome, time: Array
) -> Tried:
    """For a world whose interventions do not just add to its first setting."""
    found, possible = np.full((len(calls), len(world._draws[0])), np.nan), []
    for index, call in enumerate(calls):
        try:
            forecast = replace(world, _calls=(*world._calls, call))._forecast(time)
        except InputError:
            continue
        found[index] = evaluated(outcome, forecast.draws).values
        possible.append(index)
    return Tried(found, possible)


class _Stacked(Counterfactual):
    """A copy of the draws for each of several settings of the first frame."""

    def __init__(self, world: World, openings: Sequence[Setting]) -> None:
        (draws,) = world._draws
        copies = draws.take(np.tile(np.arange(len(draws)), len(openings)))
        super().__init__(copies, [*world._calls, {}], world._seeds[0])
        scenes, values, states = zip(*openings, strict=True)
        self._start = Setting(scenes[0], np.concatenate(values), np.concatenate(states))
        active = self.script.active(self.script.first)
        self.script.regimes[active] = self.script.regime(active)._replace(values=self._start.values)

    def _script(self, warn: bool) -> tuple[Setting, list[Act]]:
        return self._start, super()._script(warn)[1]


class _Repeating(np.random.Generator):
    """Gives each copy of the draws the same normal numbers."""

    def __init__(self, seed: np.random.SeedSequence, copies: int) -> None:
        super().__init__(np.random.PCG64(seed))
        self._copies = copies

    def standard_normal(self, size: Any) -> Array:  # type: ignore[override]
        one = super().standard_normal((size[0] // self._copies, *size[1:]))
        return np.concatenate([one] * self._copies)
