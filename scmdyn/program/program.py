"""The Pyro program of a state-space model. All that it knows comes from the model's stages."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyro
import torch
from numpy.typing import ArrayLike
from pyro.distributions import TransformedDistribution
from torch import Tensor

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn._formats import moment
from scmdyn.counterfactual.setting import Act, Setting
from scmdyn.counterfactual.sites import derived, intervenable
from scmdyn.counterfactual.twin_rollout import twin_rollout
from scmdyn.graph.prior import Prior
from scmdyn.graph.scene import Scene
from scmdyn.graph.tracks import checked_time, facing
from scmdyn.model.draws import Draws
from scmdyn.model.measurement import carried_shares
from scmdyn.model.state_space import StateSpaceModel
from scmdyn.parameters.computed import with_formulas
from scmdyn.program.distributions import Observed, OneEvent, ProcessNoise
from scmdyn.program.numerical import numerically


class _Path(NamedTuple):
    """One run's `states[draw, time, body, :]`, `disturbance` and `log_factor[draw]`."""

    states: Array
    disturbance: Array
    log_factor: Array


def parameters(scene: Scene) -> Tensor:
    """A site for each unknown, and the site "parameters": all values, known ones too, in a row."""
    unknowns = _unknowns(scene, np.ones(len(Prior(scene)), bool), nullcontext())
    _weigh_by_belief(scene, unknowns, np.arange(unknowns.shape[-1]))
    return derived("parameters", _computed(scene, _filled(scene, unknowns)), 1)


class Program:
    """Calling it gives the true states `[..., time, body, :]`, or the forecast at a `time`.

    With `plated` the runs lie along the plate "episode". Inside, every tensor has that dimension.
    The controls of a run are "start" and "disturbance", padded with standard normals to one length.
    """

    def __init__(self, model: StateSpaceModel, plated: bool) -> None:
        self.model, self.plated = model, plated
        self.starts, transitions = zip(*model.episodes, strict=True)
        each = [[stage.residuals.groups[: stage.width] for stage in own] for own in transitions]
        #: `[episode, control]`: the group in `Scales` of each control of the transitions.
        self.groups = padded([np.concatenate(own) for own in each])
        self.start_width = max(len(start.initial) for start in self.starts)

    def plate(self) -> AbstractContextManager[Any]:
        return pyro.plate("episode", len(self.starts), dim=-1) if self.plated else nullcontext()

    def own(self, value: Tensor, event_dim: int = 1) -> Tensor:
        """`value[..., episode, *event]` as it is at a site."""
        return value if self.plated else value.squeeze(-1 - event_dim)

    def __call__(self, time: ArrayLike | None = None, at: ArrayLike = ()) -> Tensor:
        model, plate = self.model, self.plate()
        unknowns = self._each(_unknowns(model.runs[0].scene, model.pooled, plate))
        # Runs that share no unknown are separate worlds, and have their own scales too.
        with nullcontext() if model.pooled.any() else plate:
            sds = self._each(self._sds())
        for index, start in enumerate(self.starts):
            _weigh_by_belief(
                start.run.scene, unknowns[..., index, :], start.owns, index, self.plated
            )
        with plate:
            scores = torch.ones(self.start_width, dtype=torch.float64)
            scores = self._each(pyro.sample("start", ProcessNoise(scores, scores < 0)))
            controls = self._each(self.disturbances(sds))
            values, state = self._opening(unknowns, scores)
            if time is None:
                values = self._each(derived("parameters", self.own(values), 1))
                state = self._each(derived("initial_state", self.own(state, 2), 2), 2)
            inputs = side_by_side([values, state.flatten(-2), controls])
            states = self._observed(inputs, sds)
            return states if time is None else self._forecast(inputs, sds, *self._checked(time, at))

    def disturbances(self, sds: Tensor) -> Tensor:
        """The site "disturbance", given `sds[..., episode, group]`."""
        groups = torch.from_numpy(self.groups)
        sd = sds.gather(-1, groups.expand(*sds.shape[:-1], -1))
        if not groups.numel():
            return self.own(sd)
        return pyro.sample("disturbance", ProcessNoise(self.own(sd), self.own(groups > 0)))

    def scale_prior(self, name: str) -> OneEvent:
        scales = self.model.scales
        prior = scales.unknown[name]
        is_log_uniform = type(prior) is TransformedDistribution
        return OneEvent(prior, scales.bounds(name) if is_log_uniform else None)

    def _checked(self, time: ArrayLike, at: ArrayLike) -> tuple[Array, list[float]]:
        run, times = self.model.runs[0], checked_time(np.atleast_1d(time), 1)
        moments = checked_time(np.atleast_1d(at), 0).tolist()
        if min([times[0], *moments]) < run.time[0] - run.time_tolerance:
            raise InputError(
                f"time and at must not be before the run's start, {moment(run.time[0])}."
            )
        if self.plated and moments:
            raise InputError("at= takes one run. Pick one with .isel(episode=0).")
        return times, moments

    def _each(self, value: Tensor, event_dim: int = 1) -> Tensor:
        """The inverse of `own`. What the episodes share is repeated."""
        if not self.plated or value.ndim == event_dim:
            value = value.unsqueeze(-1 - event_dim)
        batch, event = value.shape[: -1 - event_dim], value.shape[-event_dim:]
        return value.double().expand(*batch, len(self.starts), *event)

    def _sds(self) -> Tensor:
        scales = self.model.scales
        sds = list(torch.from_numpy(scales.sds(np.zeros(len(scales.unknown)))))
        for name in scales.unknown:
            sds[scales.group[name]] = pyro.sample(name, self.scale_prior(name))
        return torch.stack(torch.broadcast_tensors(*sds), -1)

    @cached_property
    def _value_sizes(self) -> Array:
        """For each column of the values, its prior's spread. What is discrete has no slope."""
        prior = self.starts[0].coordinates.prior
        sizes = np.append(prior.slope(np.zeros(len(prior))) * ~prior.discrete, 0.0)[prior.source]
        if computed := [formula.column for formula in prior.formulas]:
            moved = prior.values(np.vstack([np.eye(len(prior)), -np.eye(len(prior))]))
            sizes[computed] = np.ptp(moved[:, computed], axis=0) / 2 if len(prior) else 0.0
        return sizes

    def _opening(self, unknowns: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        """The values and the first state."""
        states, split, runs = [], [len(self._value_sizes)], self.model.runs
        each = [_filled(run.scene, unknowns[..., index, :]) for index, run in enumerate(runs)]
        values = self._each(_computed(runs[0].scene, self.own(torch.stack(each, -2))))
        for index, start in enumerate(self.starts):
            inputs = side_by_side([values[..., index, :], scores[..., index, : len(start.initial)]])
            sizes = np.append(self._value_sizes, np.ones(len(start.initial)))
            state = start.initial.state
            states.append(numerically(lambda x, f=state: f(*np.hsplit(x, split)), inputs, sizes))  # type: ignore[misc]
        return values, torch.stack(states, -3)

    def _path(self, index: int, inputs: Array) -> _Path:
        """Steps through one run's transitions, from rows of (values, first state, controls)."""
        (start, transitions), layout = self.model.episodes[index], self.model.layout
        ends = np.cumsum([len(self._value_sizes), start.run.seen[0].size])
        values, state, controls = np.hsplit(inputs, ends)
        vector, log_factor = np.zeros((len(inputs), len(layout.sizes))), np.zeros(len(inputs))
        state = state.reshape(len(inputs), *start.run.seen.shape[1:])
        vector[:, layout.state] = start.initial.coded(values, state).reshape(len(inputs), -1)
        states, disturbances = [state[:, None]], []
        for stage in transitions:
            control, controls = np.hsplit(controls, [stage.width])
            disturbances.append(stage.disturbance(vector, control))
            step = stage.step(vector, values, control)
            vector, log_factor = step.vector, log_factor + stage.log_factor(step)
            states.append(step.states[:, 1:])
        return _Path(np.concatenate(states, axis=1), np.stack(disturbances, axis=1), log_factor)

    def _states(self, index: int, inputs: Array) -> Array:
        run = self.model.runs[index]
        states = facing(run.scene, self._path(index, inputs).states, run.seen)
        return np.where(run.modelled[..., None], states, np.nan)

    @cached_property
    def _input_sizes(self) -> Array:
        layout, controls = self.model.layout, np.ones(self.groups.shape[1])
        dynamics = self.model.dynamics[0]
        for name, size in zip(dynamics.drift_names, dynamics.drift_sizes, strict=True):
            controls[self.groups[0] == self.model.scales.group[name]] = size
        return np.concatenate([self._value_sizes, layout.sizes[layout.state], controls])

    def _observed(self, inputs: Tensor, sds: Tensor) -> Tensor:
        each = [
            numerically(partial(self._states, index), own, self._input_sizes)
            for index, own in enumerate(inputs.unbind(-2))
        ]
        states = derived("states", self.own(torch.stack(each, -4), 3), 3)
        self._weigh(inputs, states, sds)
        return states

    def _weigh(self, inputs: Tensor, states: Tensor, sds: Tensor) -> None:
        """The sites at which the data enter."""
        model, runs = self.model, self.model.runs
        if any(run.sunk.any() for run in runs):
            rows = inputs.detach().reshape(-1, *inputs.shape[-2:]).numpy()
            factors = np.stack([self._path(i, rows[:, i]).log_factor for i in range(len(runs))], -1)
            pyro.factor(
                "sinking", self.own(torch.from_numpy(factors).reshape(inputs.shape[:-1]), 0)
            )
        frames = 0, len(runs[0].time) - 1
        seen, relative, carried = (
            self.own(torch.from_numpy(np.stack(arrays)), 3)
            for arrays in zip(
                *(
                    (r.counted, r.relative_noise, carried_shares(r, *frames, model.correlation))
                    for r in runs
                ),
                strict=True,
            )
        )
        for name, channel in {each.name: each for run in runs for each in run.channels}.items():
            at = ..., channel.rows, channel.entries
            sd = self.own(sds)[..., model.scales.group[channel.noise], None, None, None]
            periodic = name == "angle" and name not in runs[0].scene.variables
            errors = Observed(
                states[at], sd * relative[at], carried[at], periodic, channel.relative
            )
            pyro.sample(name, errors, obs=seen[at])

    def _forecast(self, inputs: Tensor, sds: Tensor, time: Array, at: Sequence[float]) -> Tensor:
        """The twin of the factual run, on which alone `do` then acts. It has no gradient."""
        model, batch = self.model, tuple(self.own(inputs).shape[:-1])
        rows, scales = (
            each.detach()
            .expand(*inputs.shape[:-1], -1)
            .reshape(-1, len(model.runs), each.shape[-1])
            .numpy()
            for each in (inputs, sds)
        )
        factual = [self._draws(i, rows[:, i], scales[:, i]) for i in range(len(model.runs))]
        values, state = (
            np.stack([getattr(draws, name) for draws in factual], 1).reshape(-1, *shape)
            for name, shape in (
                ("values", factual[0].values.shape[1:]),
                ("state", factual[0].state.shape[1:]),
            )
        )
        scene, values, state = intervenable(
            Setting(model.runs[0].scene, values, state), None, batch
        )
        acts = [Act(t, lambda setting, _, t=t: intervenable(setting, t, batch)) for t in at]  # type: ignore[misc]
        rng, found = np.random.default_rng(int(torch.randint(2**62, ()))), []
        for index, draws in enumerate(factual):
            own = slice(index, None, len(factual))
            setting = Setting(scene, values[own].copy(), state[own].copy())
            found.append(twin_rollout(draws, time, rng, setting=setting, acts=acts).states)
        forecast = torch.from_numpy(np.stack(found, 1))
        return derived("forecast", forecast.reshape(*batch, *forecast.shape[2:]), 3)

    def _draws(self, index: int, inputs: Array, sds: Array) -> Draws:
        model, start, path = self.model, self.starts[index], self._path(index, inputs)
        unknowns, states = (
            inputs[:, start.coordinates.prior.column],
            path.states[:, start.run.knots],
        )
        scales = model.scales.named(sds), model.scales, np.full(len(inputs), np.nan)
        adapted = model.correlation, model.drift_time
        return Draws(start.run, unknowns, states, path.disturbance, *scales, *adapted)


def padded(rows: Sequence[Array]) -> Array:
    """Arrays stacked along the last dimension but one, with zeros after the shorter ones."""
    width = max(row.shape[-1] for row in rows)
    room = [[(0, 0)] * (row.ndim - 1) + [(0, width - row.shape[-1])] for row in rows]
    return np.stack([np.pad(row, own) for row, own in zip(rows, room, strict=True)], axis=-2)


def _unknowns(scene: Scene, pooled: Array, plate: AbstractContextManager[Any]) -> Tensor:
    """`[..., component]`, from a site for each unknown. Those not `pooled` lie in the plate."""
    drawn = [torch.zeros(0, dtype=torch.float64)]
    for unknown, components in zip(scene.unknowns, Prior(scene).sites.values(), strict=True):
        prior = OneEvent(unknown.distribution)
        with nullcontext() if pooled[components].all() else plate:
            value = pyro.sample(unknown.site, prior)
        drawn.append(value.reshape(*value.shape[: value.ndim - prior.event_dim], -1))
    return side_by_side(drawn)


def _weigh_by_belief(
    scene: Scene, unknowns: Tensor, components: Array, episode: int = 0, plated: bool = False
) -> None:
    """The sites' priors are independent. A factor turns them into what earlier runs taught."""
    if scene.belief is not None and len(components):
        prior, belief = Prior(scene), scene.belief.marginal(components)
        sizes = prior.slope(np.zeros(len(prior))) * ~prior.discrete
        ratio = numerically(
            lambda x: belief.log_ratio(prior.scores_of(x)[:, components]), unknowns, sizes
        )
        pyro.factor(
            "belief" + f"[{episode}]" * (episode > 0), ratio[..., None] if plated else ratio
        )


def _filled(scene: Scene, unknowns: Tensor) -> Tensor:
    values, source = torch.from_numpy(scene.known), torch.from_numpy(Prior(scene).source)
    with_none = torch.nn.functional.pad(unknowns, (0, 1))
    return torch.where(source >= 0, with_none[..., source], values)


def _computed(scene: Scene, values: Tensor) -> Tensor:
    """Each `Computed` is a site, so Pyro's `do` can cut it from its parents."""
    return with_formulas(scene.formulas, values, lambda name, value: derived(name, value, 0))


def side_by_side(parts: Sequence[Tensor]) -> Tensor:
    batch = torch.broadcast_shapes(*(part.shape[:-1] for part in parts))
    return torch.cat([part.double().expand(*batch, -1) for part in parts], -1)
