"""The networks as a Pyro model and its guide."""

from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor
from torch.nn import functional

from scmdyn.baselines.cophynet.layout import Inputs
from scmdyn.baselines.cophynet.network import CONFOUNDERS, STILL, Networks, Unrolled

_LEAST_ERROR = 1e-3
# The frames of a track repeat each other, so against the prior each track counts as this many.
_HOW, _WHETHER = 200.0, 50.0


class _OwnNormal(dist.Normal):
    """Draws from a generator of its own, and not from torch's global one."""

    def __init__(self, mean: Tensor, sd: Tensor, generator: torch.Generator) -> None:
        super().__init__(mean, sd, validate_args=False)
        self._generator = generator

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        shape = self.shape(torch.Size(sample_shape))
        return self.loc + self.scale * torch.randn(shape, generator=self._generator)


def guide(
    networks: Networks, factual: Inputs, generator: torch.Generator, draws: tuple[int, ...] = ()
) -> Tensor:
    """q(confounders | factual run), as `[*draws, run, body, :]`."""
    mean, sd = (each.expand(*draws, -1, -1, -1) for each in networks.reader(factual))
    return pyro.sample("confounders", _OwnNormal(mean, sd, generator).to_event(3))


def model(networks: Networks, counterfactual: Inputs, steps: int) -> None:
    """p(confounders) p(whether, how | confounders, first frame), for training.

    Each run is cut into pieces of `steps`, and each piece is unrolled from its own first frame.
    """
    states, present = counterfactual
    prior = dist.Normal(states.new_zeros(*present.shape, CONFOUNDERS), 1.0, validate_args=False)
    confounders = pyro.sample("confounders", prior.to_event(3))
    axes, frames = (
        networks.unroller.axes,
        min(steps * networks.unroller.stride, states.shape[1] - 1),
    )
    moves = moving(states[..., :axes])[..., None]
    pieces = torch.cat([states, moves], -1).unfold(1, frames + 1, frames).movedim(-1, 2)
    count, pieces = pieces.shape[1], pieces.flatten(0, 1)
    present, confounders = (each.repeat_interleave(count, 0) for each in (present, confounders))
    first, true, labels = pieces[:, 0, :, :-1], pieces[:, 1:, :, :axes], pieces[:, 1:, :, -1]
    said: Unrolled = networks.unroller(first, present, confounders, frames)

    there, each = present[:, None], 1 / (count * frames)
    with torch.no_grad():
        error = (said.position - true)[there.expand_as(labels)].square().mean().sqrt()
        moved = there & (labels.cummax(1).values > 0)
        centre = if_moved(said, first[:, None, :, :axes])[1]
    with poutine.scale(scale=_WHETHER * each):
        whether = dist.Bernoulli(logits=said.moving, validate_args=False)
        pyro.sample("whether", whether.mask(there).to_event(3), obs=labels)
    with poutine.scale(scale=_HOW * each / axes):
        how = dist.Normal(said.position, error + _LEAST_ERROR, validate_args=False)
        pyro.sample("how", how.mask(there[..., None]).to_event(4), obs=true)
    # This trains the head that sizes the band, and nothing else.
    with poutine.scale(scale=each):
        band = dist.Laplace(centre, typical_error(said), validate_args=False)
        pyro.sample("band", band.mask(moved[..., None]).to_event(4), obs=true)


def moving(position: Tensor) -> Tensor:
    """CoPhy's label `[run, time, body]`: is it elsewhere two frames after than two before?"""
    frame, last = torch.arange(position.shape[1]), position.shape[1] - 1
    change = position[:, (frame + 2).clamp(max=last)] - position[:, (frame - 2).clamp(min=0)]
    return (change.abs().sum(-1) > STILL).float()


def if_moved(said: Unrolled, start: Tensor) -> tuple[Tensor, Tensor]:
    """The chance that each body has moved by each frame, and its mean position if it has."""
    chance = said.moving.sigmoid().cummax(1).values[..., None].clamp(min=1e-6)
    return chance, start + (said.position - start) / chance


def typical_error(said: Unrolled) -> Tensor:
    return functional.softplus(said.spread - 1.0) + _LEAST_ERROR
