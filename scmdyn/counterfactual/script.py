"""Which interventions are in force when, and what they make of the scene and its state."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import partial
from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.counterfactual.setting import Act, Setting
from scmdyn.counterfactual.sites import intervened
from scmdyn.graph.changes import Drawing
from scmdyn.graph.clashes import resolved
from scmdyn.graph.interventions import Intervention
from scmdyn.graph.scene import Scene
from scmdyn.model.draws import Draws

_MEASURED_OVERLAP = 5.0  # sd of noise by which a measured frame's bodies may overlap

#: The numbers of the interventions in force, in the order in which they began.
Active = tuple[int, ...]


class Regime(NamedTuple):
    """`detached` are the columns that no longer follow their `Shared`. `drawing` is that of the
    last intervention, as its values left it.
    """

    scene: Scene
    values: Array
    detached: frozenset[int]
    drawing: Drawing | None


class Script:
    """Each intervention is in force from its `starts` until its `ends`.

    One that waits for a condition starts at another time in each draw. Here it never starts, and
    `scmdyn.counterfactual.triggers` finds those times.
    """

    def __init__(
        self, draws: Draws, interventions: Sequence[Intervention], seed: np.random.SeedSequence
    ) -> None:
        self.draws, self.interventions, self._seed = draws, interventions, seed
        self.first = float(draws.run.time[0])
        #: The earliest that each may start.
        self.armed = np.array(
            [max(self.first, -np.inf if e.at is None else e.at) for e in interventions]
        )
        self.starts = np.where([each.when is None for each in interventions], self.armed, np.inf)
        self.ends = np.array([np.inf if e.until is None else e.until for e in interventions])
        self.regimes = {Active(): Regime(draws.run.scene, draws.values, frozenset(), None)}

    def cohorts(self, starts: Array, time: float) -> Iterator[tuple[Active, Array]]:
        """The rows of `starts[draw, intervention]` in which the same ones are in force."""
        if not starts.size:
            yield (), np.arange(len(starts))
            return
        time += self.draws.run.time_tolerance
        waiting = np.where((starts <= time) & (time < self.ends), starts, np.inf)
        order = np.where(np.sort(waiting) < np.inf, waiting.argsort(kind="stable"), -1)
        distinct, members = np.unique(order, axis=0, return_inverse=True)
        for index, own in enumerate(distinct):
            yield tuple(own[own >= 0].tolist()), np.flatnonzero(members == index)

    def active(self, time: float) -> Active:
        return next(self.cohorts(self.starts[None], time))[0]

    def regime(self, active: Active) -> Regime:
        if active not in self.regimes:
            scene, values, detached, _ = self.regime(active[:-1])
            last, drawing, own = (
                self.interventions[active[-1]],
                self._drawing(active[-1]),
                {*detached},
            )
            values = last.new_values(scene, values, drawing, own)
            self.regimes[active] = Regime(last.masked(scene), values, frozenset(own), drawing)
        return self.regimes[active]

    def acts(self, warned: int | None = None) -> tuple[Setting, list[Act]]:
        """The setting after the interventions at the start, and the later changes.

        The intervention `warned` says what it had to mend.
        """
        draws, acts, active = self.draws, [], Active()
        setting = Setting(draws.run.scene, draws.values, draws.state)
        ending = [(time, False, index) for index, time in enumerate(self.ends.tolist())]
        starting = [(time, True, index) for index, time in enumerate(self.starts.tolist())]
        for time, begins, index in sorted(each for each in ending + starting if each[0] < np.inf):
            active = (*active, index) if begins else tuple(i for i in active if i != index)
            change = partial(self.changed, active, begins, index == warned, time)
            if time <= self.first:
                setting = change(setting, 0)
            else:
                acts.append(Act(time, change))
        return setting, acts

    def changed(
        self, active: Active, begins: bool, warn: bool, time: float, old: Setting, frame: int
    ) -> Setting:
        """The setting once the last of `active` `begins`, or else once another has ended."""
        scene, values, _, drawing = self.regime(active)
        intervention = self.interventions[active[-1]] if begins else Intervention()
        dynamics, state = self.draws.dynamics, old.state.copy()
        cast, position = dynamics.cast(scene, frame), state[..., scene.position]
        geometry = dynamics.geometry(cast)
        stretch, along = geometry.stretches(old.values, position)
        if not np.array_equal(geometry.stretches(values, position)[0], stretch):
            position[...] = geometry.refit(values, position, along)  # rods keep their directions
        if begins and drawing is not None:
            sunk = np.isnan(state[..., 0]) if scene.sinks or scene.variables else None
            state = intervention.new_state(state, deepcopy(drawing), sunk)
        rejoined = not old.scene.cut <= scene.cut
        same = _same_shapes(old, scene, values) and np.array_equal(state, old.state, True)
        if scene.tangible and (rejoined or not same):
            before = dynamics.geometry(cast.following(old.scene.routes))
            pose = old.state[..., scene.position], old.state[..., scene.orientation]
            gaps, _ = before.gaps(old.values, *pose, time)
            slack = np.zeros(gaps.shape) if rejoined else np.fmax(-gaps, 0.0)
            if measured := intervention.frame is not None:
                noise = np.maximum(self.draws.scales["noise"], intervention.frame_sd)
                slack += _MEASURED_OVERLAP * noise[:, None]
                slack += geometry.reaches(values) * (0.5 if scene.timing == "step" else 0.02)
            state = resolved(
                cast, values, state, slack=slack, warn=warn, measured=measured, time=time
            )
        return intervened(old, Setting(scene, values, state), time if time > self.first else None)

    def _drawing(self, index: int) -> Drawing:
        episode = self.draws.run.episode
        episodes = None if episode is None else np.full(len(self.draws), episode)
        return Drawing(np.random.default_rng([index, *self._seed.generate_state(4)]), episodes)


def _same_shapes(old: Setting, scene: Scene, values: Array) -> bool:
    """Whether all sizes and fixtures are as they were, so that no gap can have changed."""
    lengths = [each.columns for each in scene.parameters.values() if each.domain.is_length]
    groups = [*lengths, *(fixture.roles for fixture in scene.fixtures)]
    columns = np.hstack([np.zeros(0, np.intp), *(own for each in groups for own in each.values())])
    same = np.array_equal(values[:, columns], old.values[:, columns], True)
    return same and scene.routes == old.scene.routes
