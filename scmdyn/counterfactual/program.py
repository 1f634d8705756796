"""The structural causal model as a Pyro program."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution

from scmdyn._arrays import Array
from scmdyn.counterfactual.numerical import numerically
from scmdyn.counterfactual.observed import Observed
from scmdyn.counterfactual.twin_rollout import twin_rollout
from scmdyn.graph.prior import Prior
from scmdyn.graph.scene import Scene
from scmdyn.graph.tracks import facing
from scmdyn.model.draws import Draws
from scmdyn.model.dynamics import Dynamics
from scmdyn.model.initial_state import InitialState
from scmdyn.model.measurement import carried_shares
from scmdyn.model.run import Run
from scmdyn.model.scales import NOISE_NAMES, Scales


class Causes(NamedTuple):
    """All that the motion follows from. Each has Pyro's batch dimensions first."""

    values: Tensor
    state: Tensor
    disturbance: Tensor
    sds: dict[str, Tensor]


def parameters(scene: Scene) -> Tensor:
    """A site for each unknown, and the site "parameters": all values, known ones too, in a row."""
    values, source = torch.from_numpy(scene.known), Prior(scene).source
    drawn: list[Tensor] = []
    for unknown in scene.unknowns:
        prior = as_one_event(unknown.distribution)
        value = pyro.sample(unknown.site, prior).double()
        drawn += value.reshape(*value.shape[: value.ndim - prior.event_dim], -1).unbind(-1)
    if drawn:
        filled = torch.stack(torch.broadcast_tensors(*drawn), -1)[..., source]
        values = torch.where(torch.from_numpy(source >= 0), filled, values)
    return _derived("parameters", values.clone(), 1)


def as_one_event(distribution: Distribution) -> dist.Independent:
    """Any torch distribution as one of Pyro's, with its components in one event."""
    return dist.Independent(distribution, len(distribution.batch_shape))


class Program:
    """The model of one run. Calling it gives the true states `[..., time, body, :]`."""

    def __init__(self, run: Run, scales: Scales, correlation: float = 0.0) -> None:
        self.run, self.scales, self.correlation = run, scales, correlation
        self.dynamics, self.opening = Dynamics(run), InitialState(run)
        self.shape = (len(run.knots) - 1, *self.dynamics.shape)

    def __call__(self) -> Tensor:
        causes, run = self.causes(), self.run
        inputs = [causes.values, causes.state.flatten(-2), causes.disturbance.flatten(-4)]
        state_sizes = np.tile(run.state_sizes, len(run.scene.bodies))
        sizes = [self._sizes, state_sizes, np.full(np.prod(self.shape), not self.scales.exact)]
        states = numerically(self._motion, _side_by_side(inputs), np.concatenate(sizes))
        _derived("states", states, 3)
        carried = torch.from_numpy(carried_shares(run, 0, len(run.time) - 1, self.correlation))
        for name, at in run.fields.items():
            sd, seen = causes.sds[NOISE_NAMES[name]], torch.from_numpy(run.seen[..., at].copy())
            sd = sd[..., None, None, None] * torch.from_numpy(run.relative_noise[..., at])
            errors = Observed(states[..., at], sd, carried[..., at], name == "angle")
            pyro.sample(name, errors, obs=seen)
        return states

    def causes(self) -> Causes:
        values, zero = parameters(self.run.scene), torch.zeros((), dtype=torch.float64)
        start = pyro.sample("start", dist.Normal(zero, 1.0).expand([len(self.opening)]).to_event(1))
        sizes = np.append(self._sizes, np.ones(len(self.opening)))
        state = numerically(self._first_state, _side_by_side([values, start]), sizes)
        sds = {
            name: zero + prior
            if isinstance(prior, float)
            else pyro.sample(name, as_one_event(prior))
            for name, prior in self.scales.priors.items()
        }
        disturbance = zero.expand(self.shape)
        if not self.scales.exact:
            disturbance = pyro.sample("disturbance", self.disturbances(sds))
        return Causes(values, _derived("initial_state", state, 2), disturbance, sds)

    def disturbances(self, sds: Mapping[str, Tensor]) -> dist.TorchDistribution:
        both = torch.stack(torch.broadcast_tensors(sds["drift"], sds["model_error"]), -1).double()
        spread = both[..., None, :, None, None].expand(*both.shape[:-1], *self.shape)
        return dist.Normal(0.0, spread).to_event(4)

    @cached_property
    def _sizes(self) -> Array:
        """For each column of the values, its prior's spread."""
        prior = Prior(self.run.scene)
        return np.append(prior.slope(np.zeros(len(prior))), 0.0)[prior.source]

    def _first_state(self, inputs: Array) -> Array:
        return self.opening.state(*np.hsplit(inputs, [len(self._sizes)]))

    def _motion(self, inputs: Array) -> Array:
        run, ends = self.run, np.cumsum([len(self._sizes), self.run.seen[0].size])
        values, state, disturbance = np.hsplit(inputs, ends)
        zeros, state = np.zeros(len(inputs)), state.reshape(-1, 1, *run.seen.shape[1:])
        scales = {"drift": zeros, "model_error": zeros}
        draws = Draws(
            run, values, state, disturbance.reshape(-1, *self.shape), scales, self.scales, zeros
        )
        vars(draws).update(values=values, dynamics=self.dynamics)
        motion = twin_rollout(draws, run.time, np.random.default_rng(0), vanish=False)
        return facing(run.scene, motion.states, run.seen)


def sites_of(draws: Draws) -> dict[str, Tensor]:
    """The draws by the names of the program's sites."""
    scene, sites = (
        draws.run.scene,
        {"start": InitialState(draws.run).scores_of(draws.state), **draws.scales},
    )
    for unknown, at in zip(scene.unknowns, Prior(scene).sites.values(), strict=True):
        shape = unknown.distribution.batch_shape + unknown.distribution.event_shape
        sites[unknown.site] = draws.unknowns[:, at].reshape(len(draws), *shape)
    if draws.disturbance is not None:
        sites["disturbance"] = draws.disturbance
    return {name: torch.from_numpy(value) for name, value in sites.items()}


def _derived(name: str, value: Tensor, event_dim: int) -> Tensor:
    """Like `pyro.deterministic`, for values that may hold NaN."""
    site: Any = dist.Delta(value, event_dim=event_dim, validate_args=False).mask(False)
    return pyro.sample(name, site, obs=value, infer={"_deterministic": True})


def _side_by_side(parts: Sequence[Tensor]) -> Tensor:
    batch = torch.broadcast_shapes(*(part.shape[:-1] for part in parts))
    return torch.cat([part.double().expand(*batch, -1) for part in parts], -1)
