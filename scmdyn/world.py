"""A world: what one has learned about an observed run, and what one has done to it."""

import warnings
from collections.abc import Hashable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from scmdyn._arguments import check_room, seed_sequence
from scmdyn._arviz import inference_data
from scmdyn._errors import InferenceWarning
from scmdyn._text import described, summary_lines
from scmdyn.forecast import Forecast, forecast_of
from scmdyn.graph.tracks import checked_time
from scmdyn.inference.abduction import Abduction
from scmdyn.inference.diagnostics import Diagnostics
from scmdyn.inference.draws import Draws, labelled_draws
from scmdyn.inference.prediction import Counterfactual
from scmdyn.inference.run import Run


@dataclass(frozen=True, eq=False, repr=False)
class World:
    """What `SCM.abduct` returns. It never changes: `do` gives a new one."""

    _abduction: Abduction
    _draws: tuple[Draws, ...]
    _episodes: tuple[Hashable, ...] | None
    _diagnostics: Diagnostics
    _seed: np.random.SeedSequence
    _calls: tuple[Mapping[str, Any], ...] = field(default=())

    @property
    def diagnostics(self) -> Diagnostics:
        """`.ok`, and the `.problems` that say what is wrong and what to try."""
        return self._diagnostics

    @property
    def posterior(self) -> xr.Dataset:
        """Each parameter over `(chain, draw, ...)`, known ones included, as it is at the start.

        Beside them are the true first state (`initial_position`, `initial_velocity`), the sd of
        the measurement `noise`, and the relative sizes of the model's error at impacts
        (`model_error`) and between them (`drift`). After `do`, it shows the new values.
        """
        settings = [each.opening for each in self._counterfactuals]
        return labelled_draws(self._draws, [s[1:] for s in settings], self._episodes)

    def do(self, **interventions: Any) -> "World":
        """The world in which something was otherwise.

        >>> world.do(mass={2: 3.0})                         # a parameter, by body or edge
        >>> world.do(restitution={(0, 1): 0.2}, gravity=(0, -1.62))
        >>> world.do(shared={"bounce": 0.5})                # a Shared, wherever it is used
        >>> world.do(velocity={0: sd.scale(2)})             # the first state
        >>> world.do(initial=other.isel(time=0))
        >>> world.do(remove=[2], cut=[(0, 1)], at=0.4)      # masks, here from t = 0.4 on

        A value is a number, a distribution, `sd.scale(k)` or `sd.shift(d)`.
        """
        if not interventions:
            return self
        world = replace(self, _calls=(*self._calls, deepcopy(interventions)))
        for each in world._counterfactuals:
            each.check()
        return world

    def predict(
        self, time: ArrayLike | None = None, *, noise: bool = False, seed: int | None = None
    ) -> Forecast:
        """The motion in this world at `time`: by default the factual frames, and it may run on.

        `noise=True` adds measurement noise, for comparing with measured data. `seed` draws the
        disturbances that the factual run does not tell; by default it follows from `abduct`'s.
        """
        first = self._draws[0]
        times = first.run.time if time is None else checked_time(np.atleast_1d(time), 1)
        numbers = len(self._draws) * len(first) * len(times) * first.run.seen[0].size
        check_room(numbers, "Ask for fewer times or draws, or take fewer episodes at a time.")
        entropy = (self._seed if seed is None else seed_sequence(seed)).generate_state(4)
        motions = (
            each.predict(times, noise, np.random.default_rng([index, 1, *entropy]))
            for index, each in enumerate(self._counterfactuals)
        )
        return forecast_of(
            self._counterfactuals, motions, times, self._episodes, described(self._calls)
        )

    def to_arviz(self) -> Any:
        """The factual run's posterior for ArviZ, with the unknowns only.

        It has the groups posterior, prior, observed_data, posterior_predictive, sample_stats and
        log_likelihood. The likelihood's unit is one body in one frame.
        """
        return inference_data(self._draws, self._episodes, np.random.default_rng(self._seed))

    def __repr__(self) -> str:
        first, count = self._draws[0], len(self._episodes or ())
        head = f"{len(first.run.scene.bodies)} bodies, {len(first.run.time)} frames, "
        head += f"{count} episodes, " * bool(count) + f"{len(first)} draws"
        lines = [described(self._calls)] * bool(self._calls)
        lines += [] if count > 1 else summary_lines(first)
        problems = self._diagnostics.problems
        lines += [f"! {problem}" for problem in problems[:3]] + ["! ..."] * (len(problems) > 3)
        return "\n  ".join([f"World({head}; {'not ok' if problems else 'ok'})", *lines])

    @cached_property
    def _counterfactuals(self) -> list[Counterfactual]:
        seeds = np.random.SeedSequence([2, *self._seed.generate_state(4)]).spawn(len(self._draws))
        return [Counterfactual(d, self._calls, s) for d, s in zip(self._draws, seeds, strict=True)]


def abducted(
    abduction: Abduction, runs: list[Run], pool: bool | Iterable[str], seed: np.random.SeedSequence
) -> World:
    draws, diagnostics = abduction(runs, pool, seed)
    episodes = None if runs[0].episode is None else tuple(run.episode for run in runs)
    if problems := diagnostics.problems:
        more = f" (world.diagnostics lists {len(problems) - 1} more.)" * (len(problems) > 1)
        warnings.warn(problems[0] + more, InferenceWarning, stacklevel=3)
    return World(abduction, tuple(draws), episodes, diagnostics, seed)
