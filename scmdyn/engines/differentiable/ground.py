"""The ground under balls that are seen from above, as a steady force over one step.

`scmdyn.physics.table` has the laws. A step ends where a motion does, and that time has a gradient.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from scmdyn.engines.differentiable.flight import Flight
from scmdyn.physics import table
from scmdyn.physics.algebra import norm, ratio
from scmdyn.physics.rod import Rod

# Gaps are followed as cubics, which holds while friction bends a step by this share of a radius.
_BEND = 0.05


class Grip(NamedTuple):
    """Friction wears down each ball's `motion`, its slip or else its velocity, at the rate `wear`.

    Other forces change that motion at the rate `pull`. They are `force` per mass. A ball `rests` if
    its slip and its roll are both spent. The friction on one that is `coupled` is left to
    `Holding`. It moves at that `speed`, and has that `spin` about the vertical.
    """

    slips: Tensor
    motion: Tensor
    wear: Tensor
    pull: Tensor
    force: Tensor
    rests: Tensor
    coupled: Tensor
    speed: Tensor
    spin: Tensor


class Ground:
    """Its tensors are `[draw, ball on the ground, ...]`."""

    def __init__(self, flight: Flight) -> None:
        self._flight, bodies, grounds = flight, flight.bodies, flight.scene.grounds
        self._balls = bodies.index([ground.ends[0] for ground in grounds])
        self._radius = bodies.radius[:, self._balls]
        self._rolls = bodies.index(flight.scene.rolling)[self._balls].bool()
        lightness = (bodies.inverse_inertia * bodies.mass)[:, self._balls] * self._radius**2
        self._lightness = lightness * self._rolls
        roles = "sliding", "rolling", "spinning", "pressing"
        sliding, rolling, spinning, gravity = (bodies.role(grounds, k)[..., 0] for k in roles)
        rates = table.wear_rates(sliding, rolling, spinning, gravity, self._lightness)
        self._slip_wear, self._roll_wear, self._spin_wear = rates
        self._sliding = sliding * gravity
        self._slows_spin = any("spinning" in ground.roles for ground in grounds)
        self._gravity = gravity
        #: `[draw, 1]`: the strongest friction, as an acceleration.
        self.strongest = self._sliding.detach().amax(1, keepdim=True)
        ends = {end for rod in flight.scene.placed(Rod) for end in rod.ends}
        #: `[body]`: whether a rod ends there.
        self.linked = bodies.index([body in ends for body in range(bodies.count)]).bool()

    @cached_property
    def wearing(self) -> tuple[Tensor, Tensor]:
        """What friction acts on, for two slots a ball: the velocity it would roll at, and its slip.

        Gives their Jacobian `[draw, slot, axis, body, freedom]`, and the most force on each.
        """
        scene, bodies, lightness = self._flight.scene, self._flight.bodies, self._lightness
        own = bodies.constant(np.eye(bodies.count))[self._balls, None, :, None]
        along = bodies.constant(np.eye(scene.axes, scene.freedoms))[:, None]
        velocity = (own * along).expand(len(lightness), -1, -1, -1, -1)
        turning = own * along.roll(scene.axes, -1) * self._radius[..., None, None, None]
        slip = (velocity - turning) * self._rolls[:, None, None, None]
        roll = velocity - slip / (1 + lightness[..., None, None, None])
        mass = bodies.mass[:, self._balls]
        rolling_mass = mass * (1 + ratio(torch.ones_like(lightness), lightness))
        limits = [rolling_mass * self._roll_wear, mass * self._sliding * self._rolls]
        return torch.stack([roll, slip], 2).flatten(1, 2), torch.stack(limits, 2).flatten(1)

    def of_bodies(self, values: Tensor) -> Tensor:
        """`values[draw, ball on the ground, ...]` over all bodies, with zero for the others."""
        everyone = values.new_zeros(len(values), self._flight.bodies.count, *values.shape[2:])
        return everyone.index_copy(1, self._balls, values)

    def grip(self, time: Tensor, state: Tensor, touched: Tensor | None) -> tuple[Tensor, Grip]:
        """The state with the motions ended that are all but spent, and what friction acts on.

        `touched[draw, body]` marks the bodies that have a lasting contact.
        """
        scene, radius, lightness = self._flight.scene, self._radius, self._lightness
        force = self._flight.derivative(time, state)[:, self._balls, scene.velocity]
        free = norm(force - self._flight.drift[:, self._balls])
        own = state[:, self._balls]
        velocity = own[..., scene.velocity]
        slip = torch.zeros_like(velocity)
        if scene.rolls:
            slip = (velocity - radius[..., None] * own[..., -3:-1]) * self._rolls[:, None]
        rolled = table.after_slip(velocity, slip, lightness)
        rests = table.is_spent(rolled, self._roll_wear, radius)
        rests = rests & ~table.lasts(slip, self._slip_wear, radius)
        joined = self.linked if touched is None else self.linked | touched
        coupled = joined[..., self._balls] | (rests & self._flight.changing)
        wears = self._slip_wear, self._roll_wear
        slips, motion, pull, wear = table.worn_motion(
            velocity, slip, force, free * ~coupled, *wears, lightness, radius
        )
        motion = motion[..., : scene.axes]

        rates, spin = motion, own[..., scene.angular_velocity]
        if scene.rolls:
            roll = torch.where(self._rolls[:, None], motion / radius[..., None], spin[..., :2])
            rates = torch.cat([motion, roll], -1)
        ended = torch.cat([own[..., : scene.freedoms], rates, spin[..., -1:]], -1)
        state = state.index_copy(
            1, self._balls, torch.where((slips | coupled)[..., None], own, ended)
        )
        motion, spin = motion * (slips | ~coupled)[..., None], spin[..., -1:].sum(-1) * radius
        return state, Grip(slips, motion, wear, pull, force, rests, coupled, norm(velocity), spin)

    def lasting(self, grip: Grip) -> Tensor:
        """`[draw]`: the longest step."""
        radius = self._radius
        ends, veers = table.longest_steps(grip.motion, grip.pull, grip.wear, radius)
        spinning = table.spin_step(grip.spin, self._spin_wear, self._gravity, radius)
        ends = torch.where(spinning < ends, spinning, ends)
        with torch.no_grad():
            friction = torch.where(grip.slips, self._sliding, self._roll_wear)
            bent = (2 * _BEND * radius / friction).sqrt()
            bent = torch.where(grip.coupled, table.crowded_step(self._sliding, radius), bent)
            moving = torch.where(grip.coupled, ~grip.rests, norm(grip.motion) > 0)
            longest = veers.minimum(bent.masked_fill(~moving, torch.inf))
        return torch.minimum(ends, longest).min(1).values

    def acceleration(self, grip: Grip, step: Tensor) -> Tensor:
        """`[draw, body, freedom]`. A coupled ball gets none along the ground.

        It also loses its drift if it rests.
        """
        scene, radius, span = self._flight.scene, self._radius, step[:, None]
        rate = table.mean_rate(grip.motion, grip.pull, grip.wear, radius, span)
        linear, roll = table.accelerations(grip.slips, rate, grip.force, self._lightness)
        found = linear - grip.force
        if scene.rolls:
            found = torch.cat([found, roll * self._rolls[:, None] / radius[..., None]], -1)
        undrifted = -self._flight.drift[:, self._balls] * grip.rests[..., None]
        found, undrifted = (pad(x, (0, scene.freedoms - x.shape[-1])) for x in (found, undrifted))
        found = torch.where(grip.coupled[..., None], undrifted, found)
        if self._slows_spin:
            pull = self._flight.steady_spin[:, self._balls, -1] * radius
            rate = table.spin_rate(grip.spin, pull, grip.speed, self._spin_wear, span)
            found = found + pad(((rate - pull) / radius)[..., None], (scene.freedoms - 1, 0))
        return self.of_bodies(found)

    def pinned(self, state: Tensor, start: Tensor, held: Tensor) -> Tensor:
        """The balls that are `held[draw, body]` at rest where they were, but free to spin."""
        scene = self._flight.scene
        freedom = torch.arange(scene.freedoms, device=state.device)
        bound = freedom < (2 * scene.axes if scene.rolls else scene.axes)
        at_rest = pad(start[..., : scene.freedoms], (0, scene.freedoms))
        return torch.where(held[..., None] & bound.repeat(2), at_rest, state)
