"""Fixtures that follow a route. A step keeps to one straight piece of each."""

from typing import NamedTuple

import torch
from torch import Tensor

from scmdyn.engines.differentiable.bodies import Bodies
from scmdyn.physics.routes import on_piece, route_time


class Steering(NamedTuple):
    """Each fixture's `shift` from its anchor and its `velocity`, both `[draw, fixture, axis]`.

    They all go `straight[draw]` on for that long.
    """

    shift: Tensor
    velocity: Tensor
    straight: Tensor


def steering(bodies: Bodies, time: Tensor) -> Steering:
    scene = bodies.scene
    shifts = list(torch.zeros_like(bodies.anchors).unbind(1))
    velocities, straight = shifts.copy(), torch.full_like(time, torch.inf)
    for node, route in scene.routes.items():
        delay, pace = (bodies.role([scene.fixture(node)], r)[:, 0, 0] for r in ("delay", "pace"))
        begun = (route.time[0] - bodies.origin.time).to(time.dtype)
        pieces, since = bodies.constant(route.pieces), route_time(time - begun, delay, pace)
        rounding = 16 * bodies.precision * (pieces[-1, 0] + pace * time.abs())
        ahead = (since + rounding).detach().nan_to_num()
        own = pieces[torch.searchsorted(pieces[:-1, 1].contiguous(), ahead, right=True)]
        start, end, (first, velocity) = own[:, 0], own[:, 1], own[:, 2:].chunk(2, 1)
        first = first - bodies.constant(route.position[0].copy())
        index = node - bodies.count
        shifts[index], velocities[index] = on_piece(since - start, first, velocity, pace)
        left = (end.nan_to_num(posinf=0.0) - since) / pace
        straight = torch.where(end.isfinite() & (left < straight), left, straight)
    return Steering(torch.stack(shifts, 1), torch.stack(velocities, 1), straight)
