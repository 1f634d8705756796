"""The second and third steps: interventions on abducted draws, and the motion that follows."""

import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr

from scmdyn._arguments import check_room
from scmdyn._arrays import Array
from scmdyn._errors import InferenceWarning, InputError
from scmdyn._formats import moment
from scmdyn.counterfactual.conditions import holds
from scmdyn.counterfactual.script import Script
from scmdyn.counterfactual.setting import Act, Setting
from scmdyn.counterfactual.solids import add_shape_errors
from scmdyn.counterfactual.triggers import Triggers
from scmdyn.counterfactual.twin_rollout import Rollout, twin_rollout
from scmdyn.graph.interventions import parse
from scmdyn.graph.rotations import turned
from scmdyn.model.draws import Draws
from scmdyn.model.errors import errors_at

_FEW = 0.1  # of the draws
_LOOKS = 100_000  # the most times at which an input is looked for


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
            if each.until is not None and not each.until > run.time[0] + run.time_tolerance:
                raise InputError(
                    f"until={moment(each.until)} is not after the run's start, "
                    f"{moment(run.time[0])}. Give a later time, on the data's own clock."
                )
        self.script = Script(draws, self._interventions, seed)

    @property
    def waits(self) -> bool:
        """Whether some intervention waits for a condition."""
        return any(each.when is not None for each in self._interventions)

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
        later = [(e.at, e.cut) for e in self._interventions if e.at is not None and not e.when]
        return {edge: at for at, cut in sorted(later, key=lambda each: -each[0]) for edge in cut}

    @property
    def removals(self) -> dict[int, float]:
        """The bodies that are removed, with the earliest times."""
        times = [(-np.inf if e.at is None else e.at, e.removed) for e in self._interventions]
        return {body: at for at, removed in sorted(times, reverse=True) for body in removed}

    def stages(self) -> Iterator[tuple[float, Array]]:
        """The parameters `[draw, column]` from the start on, and from each later change on."""
        yield -np.inf, self.opening.values
        for act in self._script(warn=False)[1]:
            yield act.time, self.script.regime(self.script.active(act.time)).values

    def check(self) -> None:
        """Raise or warn now about what the last intervention does."""
        last, scene = self._interventions[-1], self.draws.run.scene
        setting, acts = self._script(warn=True)
        if last.when is not None:
            start, index = self.draws.run.time[:1], len(self._interventions) - 1
            holds(last.when, setting.scene, setting.values, setting.state[:, None], start)
            self.script.regime((*self.script.active(start[0]), index))
        if acts and not self.waits:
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
        self._check_inputs(asked, acts)
        solid = self.draws.tracked and run.scene.rigid
        shape = len(self.draws), 2, len(run.scene.bodies), run.scene.axes
        scores = rng.standard_normal(shape) if solid else None
        motion = self._rolled_out(setting, acts, asked, rng, True)
        self._warn_of_straying(motion.strayed)
        if scores is not None:
            add_shape_errors(self.draws, motion.states, setting.state, asked, scores)
        if noise:
            add_noise(self.draws, motion.states, asked, rng)
        motion = motion._replace(inputs=self._inputs(time, own, motion.starts))
        if own.all():
            return motion
        states = np.full((len(self.draws), len(time), *run.seen.shape[1:]), np.nan)
        states[:, own] = motion.states
        return motion._replace(states=states)

    def _rolled_out(
        self, setting: Setting, acts: list[Act], time: Array, rng: np.random.Generator, record: bool
    ) -> Rollout:
        changed = setting if self._interventions else None
        if not self.waits:
            return twin_rollout(self.draws, time, rng, setting=changed, acts=acts, record=record)
        script, triggers = self.script, Triggers(self.script)
        halts = [Act(at, lambda setting, _: setting) for at in script.armed if at > script.first]
        motion = twin_rollout(
            self.draws,
            time,
            rng,
            setting=changed,
            acts=acts + halts,
            record=record,
            triggers=triggers,
        )
        for each, starts in zip(self._interventions, triggers.starts.T, strict=True):
            for body in each.removed:
                motion.states[starts[:, None] <= time, body] = np.nan
        return motion._replace(starts=triggers.starts)

    def _check_inputs(self, time: Array, acts: list[Act]) -> None:
        """An input must be known at each time that is asked for, and on the way there."""
        run, script = self.draws.run, self.script
        changes = np.array([script.first, *(act.time for act in acts if act.time < time[-1])])
        for start, end in pairwise([*changes, time[-1]] if run.scene.inputs else ()):
            along = np.linspace(start, end, int(min((end - start) / run.frame_time, _LOOKS)) + 2)
            active = script.active(start)
            waiting = [
                (*active, i) for i, e in enumerate(self._interventions) if e.when is not None
            ]
            for regime in map(script.regime, [active, *waiting] if end > start else ()):
                for name, signal in regime.scene.signals.items():
                    for lacking in along[~signal.known(along)][:1]:
                        raise InputError(
                            f"The input {name!r} has no value at t = {moment(lacking)}. To "
                            f"forecast that far, say how it goes on: do(input={{{name!r}: ...}}), "
                            "with a number, a Series over time or a function of time."
                        )

    def _inputs(self, time: Array, own: Array, starts: Array | None) -> dict[Hashable, Array]:
        """Each one's values, over `[draw or 1, time]`. They are NaN but at the times `own`."""
        script, names = self.script, self.draws.run.scene.inputs
        starts = script.starts[None] if starts is None else starts
        found = {name: np.full((len(starts), len(time)), np.nan) for name in names}
        changes = np.append(starts, script.ends) - self.draws.run.time_tolerance
        phases = np.searchsorted(np.sort(changes), time, "right")
        for phase in np.unique(phases[own]) if names else ():
            slots = np.flatnonzero(own & (phases == phase))
            for active, rows in script.cohorts(starts, time[slots[0]]):
                for name, signal in script.regime(active).scene.signals.items():
                    values = signal.at(script.first, time[slots] - script.first)
                    found[name][rows[:, None], slots] = values
        return found

    def _warn_of_straying(self, strayed: Array) -> None:
        run, shares = self.draws.run, strayed.mean(axis=0)
        if shares.max() > _FEW:
            event = (
                "it leaves the scene. The forecast has it come back as it did in the run. If it "
                "was only hidden, use NaN in place of present=False."
                if run.returning[:, shares.argmax()].any()
                else "something outside the graph acted on it (see world.diagnostics.unexplained). "
                "There the forecast leaves that out. If it was a wall or a contact, add it to the "
                "graph."
            )
            warnings.warn(
                f"{run.label}In {shares.max():.0%} of the draws, body "
                f"{run.scene.bodies[shares.argmax()]!r} is off its factual path when {event}",
                InferenceWarning,
                stacklevel=5,
            )

    def _script(self, warn: bool) -> tuple[Setting, list[Act]]:
        """The setting after the interventions at the start, and the later ones."""
        return self.script.acts(len(self._interventions) - 1 if warn else None)


def add_noise(draws: Draws, states: Array, time: Array, rng: np.random.Generator) -> None:
    """Add the errors of measurement to `states[draw, time, body, :]`, in what was measured."""
    run = draws.run
    carried = np.append(0.0, draws.correlation ** (np.diff(time) / run.frame_time))[:, None, None]
    for name, noise, rows, entries, relative in run.channels:
        own = states[:, :, rows, entries]
        errors = (
            errors_at(rng.random(own.shape), carried) * draws.scales[noise][:, None, None, None]
        )
        if relative:
            own *= np.exp(errors)
        else:
            turns = name == "orientation" and run.scene.rigid
            own[...] = turned(own, errors) if turns else own + errors


def for_episode(call: Mapping[str, Any], episode: Any) -> Mapping[str, Any]:
    """With that episode's own first frame and inputs."""

    def own(value: Any, what: str) -> Any:
        labelled = isinstance(value, xr.Dataset | xr.DataArray) and "episode" in value.dims
        if episode is None or not labelled:
            return value
        labels = value["episode"].values.tolist()
        if episode not in labels:
            raise InputError(f"{what}= lacks episode {episode!r}. Give one for each episode.")
        return value.isel(episode=labels.index(episode))

    found = dict(call)
    if "initial" in call:
        found["initial"] = own(call["initial"], "initial")
    if "input" in call:
        found["input"] = {name: own(value, "input") for name, value in call["input"].items()}
    return found
