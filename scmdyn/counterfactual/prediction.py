"""The second and third steps: interventions on abducted draws, and the motion that follows."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr

from scmdyn._arguments import check_room
from scmdyn._arrays import Array
from scmdyn._errors import InferenceWarning, InputError
from scmdyn._formats import moment
from scmdyn.counterfactual.sites import intervened
from scmdyn.counterfactual.solids import add_shape_errors
from scmdyn.counterfactual.twin_rollout import Act, Rollout, Setting, twin_rollout
from scmdyn.graph.changes import Drawing
from scmdyn.graph.clashes import resolved
from scmdyn.graph.interventions import Intervention, parse
from scmdyn.graph.rotations import turned
from scmdyn.model.draws import Draws
from scmdyn.model.errors import errors_at
from scmdyn.model.scales import NOISE_NAMES

_FEW = 0.1  # of the draws
_MEASURED_OVERLAP = 5.0  # sd of noise by which a measured frame's bodies may overlap


class Counterfactual:
    """The draws of one run under a list of calls of `do`. `seed` draws their values."""

    def __init__(
        self, draws: Draws, calls: Sequence[Mapping[str, Any]], seed: np.random.SeedSequence
    ) -> None:
        self.draws, self._seed, run = draws, seed, draws.run
        self._interventions = [parse(run.scene, for_episode(call, run.episode)) for call in calls]
        for each in self._interventions:
            if each.at is not None and not each.at >= run.time[0] - run.time_tolerance:
                raise InputError(
                    f"at={moment(each.at)} is not within the run or after it. Give a time from "
                    f"{moment(run.time[0])} on, on the data's own clock."
                )

    @property
    def factual(self) -> Setting:
        return Setting(self.draws.run.scene, self.draws.values, self.draws.state)

    @cached_property
    def opening(self) -> Setting:
        """The setting at the first frame."""
        return self._script(warn=False)[0]

    @property
    def later_cuts(self) -> dict[int, float]:
        """The edges that are cut after the start, with the times."""
        later = [(each.at, each.cut) for each in self._interventions if each.at is not None]
        return {edge: at for at, cut in sorted(later, key=lambda each: -each[0]) for edge in cut}

    @property
    def removals(self) -> dict[int, float]:
        """The bodies that are removed, with the times."""
        times = [(-np.inf if e.at is None else e.at, e.removed) for e in self._interventions]
        return {body: at for at, removed in sorted(times, reverse=True) for body in removed}

    def stages(self) -> Iterator[tuple[float, Array]]:
        """The parameters `[draw, column]` from the start on, and from each later `at` on."""
        (scene, values, _), start = self.opening, self.draws.run.time[0]
        yield -np.inf, values
        times = [(e.at, i) for i, e in enumerate(self._interventions) if e.at is not None]
        for at, index in sorted(each for each in times if each[0] > start):
            change = self._interventions[index]
            values = change.new_values(scene, values, self._drawing(index), set())
            yield at, values

    def check(self) -> None:
        """Raise or warn now about what the last intervention does."""
        last, scene = self._interventions[-1], self.draws.run.scene
        setting, acts = self._script(warn=True)
        if acts:
            time = np.array([max(act.time for act in acts)])
            self._rolled_out(setting, acts, time, np.random.default_rng(self._seed), False)
        if last.rests_on_mass_scale(scene) and not scene.has_known_mass:
            warnings.warn(
                "Collisions reveal only the ratios of masses, and no mass is known, so a mass "
                "given as a number rests on the prior. State one body's mass in the graph, or give "
                "the change as sd.scale(k).",
                InferenceWarning,
                stacklevel=3,
            )

    def predict(
        self, time: Array, noise: bool, rng: np.random.Generator, within: bool = False
    ) -> Rollout:
        """The states are NaN before the run begins, and with `within` after it ends too."""
        run, margin = self.draws.run, self.draws.run.time_tolerance
        check_room(len(self.draws) * len(time) * run.seen[0].size, "Ask for fewer times or draws.")
        own = (time >= run.time[0] - margin) & ((time <= run.time[-1] + margin) | (not within))
        asked = time[own] if own.any() else run.time[:1]
        setting, acts = self._script(warn=False)
        solid = self.draws.tracked and run.scene.rigid
        shape = len(self.draws), 2, len(run.scene.bodies), run.scene.axes
        scores = rng.standard_normal(shape) if solid else None
        motion = self._rolled_out(setting, acts, asked, rng, True)
        self._warn_of_straying(motion.strayed)
        if scores is not None:
            add_shape_errors(self.draws, motion.states, setting.state, asked, scores)
        if noise:
            add_noise(self.draws, motion.states, asked, rng)
        if own.all():
            return motion
        states = np.full((len(self.draws), len(time), *run.seen.shape[1:]), np.nan)
        states[:, own] = motion.states
        return motion._replace(states=states)

    def _rolled_out(
        self, setting: Setting, acts: list[Act], time: Array, rng: np.random.Generator, record: bool
    ) -> Rollout:
        changed = setting if self._interventions else None
        return twin_rollout(self.draws, time, rng, setting=changed, acts=acts, record=record)

    def _warn_of_straying(self, strayed: Array) -> None:
        run, shares = self.draws.run, strayed.mean(axis=0)
        if shares.max() > _FEW:
            warnings.warn(
                f"{run.label}In {shares.max():.0%} of the draws, body "
                f"{run.scene.bodies[shares.argmax()]!r} is off its factual path when something "
                "outside the graph acted on it (see world.diagnostics.unexplained). There the "
                "forecast leaves that out. If it was a wall or a contact, add it to the graph.",
                InferenceWarning,
                stacklevel=5,
            )

    def _script(self, warn: bool) -> tuple[Setting, list[Act]]:
        """The setting after the interventions at the start, and the later ones."""
        run, setting, acts, detached = self.draws.run, self.factual, [], set[int]()
        for index, each in enumerate(self._interventions):
            drawing = self._drawing(index)
            last = warn and index == len(self._interventions) - 1
            time = run.time[0] if each.at is None else max(each.at, run.time[0])
            change = partial(self._changed, each, drawing, detached, last, time)
            if each.at is None or each.at <= run.time[0]:
                setting = change(setting, 0)
            else:
                acts.append(Act(each.at, change))
        return setting, acts

    def _drawing(self, index: int) -> Drawing:
        episode = self.draws.run.episode
        episodes = None if episode is None else np.full(len(self.draws), episode)
        return Drawing(np.random.default_rng([index, *self._seed.generate_state(4)]), episodes)

    def _changed(
        self,
        intervention: Intervention,
        drawing: Drawing,
        detached: set[int],
        warn: bool,
        time: float,
        old: Setting,
        frame: int,
    ) -> Setting:
        scene, dynamics = intervention.masked(old.scene), self.draws.dynamics
        values = intervention.new_values(old.scene, old.values, drawing, detached)
        cast, state = dynamics.cast(scene, frame), old.state.copy()
        geometry, position = dynamics.geometry(cast), state[..., scene.position]
        before = dynamics.geometry(cast.following(old.scene.routes))
        gaps, _ = before.gaps(old.values, position, state[..., scene.orientation], time)
        stretch, along = geometry.stretches(old.values, position)
        if not np.array_equal(geometry.stretches(values, position)[0], stretch):
            position[...] = geometry.refit(values, position, along)  # rods keep their directions
        after, _ = geometry.gaps(values, position, state[..., scene.orientation], time)
        sunk = np.isnan(state[..., 0]) if scene.sinks else None
        state = intervention.new_state(state, drawing, sunk)
        if not (np.array_equal(after, gaps, True) and np.array_equal(state, old.state, True)):
            slack = np.fmax(-gaps, 0.0)
            if measured := intervention.frame is not None:
                noise = np.maximum(self.draws.scales["noise"], intervention.frame_sd)
                slack += _MEASURED_OVERLAP * noise[:, None]
                slack += geometry.reaches(values) * (0.5 if scene.timing == "step" else 0.02)
            state = resolved(
                cast, values, state, slack=slack, warn=warn, measured=measured, time=time
            )
        return intervened(
            old, Setting(scene, values, state), time if time > self.draws.run.time[0] else None
        )


def add_noise(draws: Draws, states: Array, time: Array, rng: np.random.Generator) -> None:
    """Add the errors of measurement to `states[draw, time, body, :]`, in what was measured."""
    run = draws.run
    carried = np.append(0.0, draws.correlation ** (np.diff(time) / run.frame_time))[:, None, None]
    for name, at in run.fields.items():
        errors = errors_at(rng.random(states[..., at].shape), carried)
        errors *= draws.scales[NOISE_NAMES[name]][:, None, None, None]
        own = states[..., at]
        own[...] = turned(own, errors) if name == "orientation" else own + errors


def for_episode(call: Mapping[str, Any], episode: Any) -> Mapping[str, Any]:
    initial = call.get("initial")
    if episode is None or not isinstance(initial, xr.Dataset) or "episode" not in initial.dims:
        return call
    labels = initial["episode"].values.tolist()
    if episode not in labels:
        raise InputError(f"initial= lacks episode {episode!r}. Give a frame for each episode.")
    return {**call, "initial": initial.isel(episode=labels.index(episode))}
