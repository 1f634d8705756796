"""Fixtures that take a ball out of play."""

import torch
from torch import Tensor

from scmdyn.engines.differentiable.impacts import Impacts
from scmdyn.physics.algebra import norm
from scmdyn.physics.sink import fall, is_sunk


def absorbed(impacts: Impacts, time: Tensor, state: Tensor, going: Tensor) -> tuple[Tensor, Tensor]:
    """The state with each ball sunk that is on a rim, and which are sunk by now, `[draw, body]`."""
    contacts, bodies, scene = impacts.contacts, impacts.flight.bodies, impacts.flight.scene
    gap, _, normal = contacts.gaps(state)
    balls = contacts.pairs.signs.clamp(min=0)  # [contact, body]
    within = contacts.absorbs & (gap <= contacts.tolerance(state))
    earlier = (within & is_sunk(gap, contacts.reach)).to(gap) @ balls > 0
    sunk = within.to(gap) @ balls > 0
    falls = within & going[:, None] & (earlier.to(gap) @ balls.T == 0)
    if falls.any():
        # Of two pockets that a ball reaches at once, the first takes it.
        falls &= ((falls[..., None] * balls).cumsum(1) * balls).sum(-1) == 1
        momentum = (bodies.mass * norm(state[..., scene.velocity])) @ balls.T
        impacts.note(time, falls, momentum)
        inwards = contacts.pairs.spread(fall(gap, normal, contacts.reach) * falls[..., None])
        state = state + torch.nn.functional.pad(inwards, (0, state.shape[-1] - scene.axes))
    rates = torch.arange(state.shape[-1], device=state.device) >= scene.freedoms
    return state.masked_fill(sunk[..., None] & rates, 0.0), sunk
