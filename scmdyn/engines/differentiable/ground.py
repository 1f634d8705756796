"""The ground under balls that are seen from above, as a steady force over one step.

The rule is that of `scmdyn.engines.compiled.ground`. A step ends where a slip or a roll does, and
that time has a gradient.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from scmdyn.engines.differentiable.flight import Flight
from scmdyn.engines.interface import ASIDE, CROWDED_SLIP, SPENT, VEER
from scmdyn.physics.algebra import dot, norm, ratio
from scmdyn.physics.rod import Rod

# Gaps are followed as cubics, which holds while friction bends a step by this share of a radius.
_BEND = 0.05


class Grip(NamedTuple):
    """Friction wears down each ball's `motion`, its slip or else its velocity, at the rate `wear`.

    Other forces change that motion at the rate `pull`. They are `force` per mass. The `heading`
    is the motion's direction, and `size` is zero for one that is spent. A ball `rests` if its
    slip and its roll are both spent. The friction on one that is `coupled` is left to `Holding`.
    """

    slips: Tensor
    motion: Tensor
    wear: Tensor
    pull: Tensor
    force: Tensor
    heading: Tensor
    size: Tensor
    rests: Tensor
    coupled: Tensor


class Ground:
    """Its tensors are `[draw, ball on the ground, ...]`."""

    def __init__(self, flight: Flight) -> None:
        self._flight, bodies, grounds = flight, flight.bodies, flight.scene.grounds
        self._balls = bodies.index([ground.ends[0] for ground in grounds])
        self._radius = bodies.radius[:, self._balls]
        self._rolls = bodies.index(flight.scene.rolling)[self._balls].bool()
        pressing = bodies.role(grounds, "pressing")[..., 0]
        self._sliding = bodies.role(grounds, "sliding")[..., 0] * pressing
        rolling = bodies.role(grounds, "rolling")[..., 0] * pressing
        self._rolling = torch.where(self._rolls, rolling.minimum(self._sliding), self._sliding)
        lightness = (bodies.inverse_inertia * bodies.mass)[:, self._balls] * self._radius**2
        self._lightness = lightness * self._rolls  # m r² / I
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
        limits = [rolling_mass * self._rolling, mass * self._sliding * self._rolls]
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
        slipping = self._sliding * (1 + lightness)
        slips = dot(slip, slip) > SPENT * slipping * radius
        rolled = velocity - slip / (1 + lightness[..., None])
        share = torch.where(self._rolls, lightness / (1 + lightness), 1.0)
        spent = dot(rolled, rolled) <= SPENT * self._rolling * radius
        rests = spent & ~slips
        joined = self.linked if touched is None else self.linked | touched
        coupled = joined[..., self._balls] | (rests & self._flight.changing)
        slips = slips | (self._rolls & ~coupled & (free > slipping))
        moves = ~(spent & (share * free <= self._rolling))
        rolled, pull = rolled * moves[..., None], force * (share * moves)[..., None]

        rates = rolled
        if scene.spins:
            spin = own[..., scene.angular_velocity]
            if scene.rolls:
                roll = torch.where(self._rolls[:, None], rolled / radius[..., None], spin[..., :2])
                spin = torch.cat([roll, spin[..., 2:]], -1)
            rates = torch.cat([rolled, spin], -1)
        ended = torch.cat([own[..., : scene.freedoms], rates], -1)
        state = state.index_copy(
            1, self._balls, torch.where((slips | coupled)[..., None], own, ended)
        )

        motion = torch.where(slips[..., None], slip, rolled * ~coupled[..., None])
        pull = torch.where(slips[..., None], force, pull)
        wear = torch.where(slips, slipping, self._rolling)
        size = norm(motion) * (dot(motion, motion) > SPENT * wear * radius)
        towards = torch.where(size[..., None] > 0, motion, pull)
        heading = ratio(towards, norm(towards)[..., None])
        return state, Grip(slips, motion, wear, pull, force, heading, size, rests, coupled)

    def lasting(self, grip: Grip) -> Tensor:
        """`[draw]`: the longest step."""
        along, half = dot(grip.pull, grip.heading), grip.wear / 2
        across = norm(grip.pull - along[..., None] * grip.heading)
        held = across < half
        root = (half**2 - across**2).masked_fill(~held, 1.0).sqrt()
        slowing = half - along + root
        worn = (grip.size > 0) & (grip.wear > 0)
        ends = ratio(grip.size, slowing).masked_fill(~(worn & held & (slowing > 0)), torch.inf)
        with torch.no_grad():
            veers = torch.minimum(
                VEER * grip.size / across, (2 * ASIDE * self._radius / across).sqrt()
            )
            longest = veers.masked_fill(~(worn & (across > 0)), torch.inf)
            friction = torch.where(grip.slips | grip.coupled, self._sliding, self._rolling)
            bend = torch.where(grip.coupled, CROWDED_SLIP * self._radius, _BEND * self._radius)
            moving = torch.where(grip.coupled, ~grip.rests, norm(grip.motion) > 0)
            bent = (2 * bend / friction).sqrt().masked_fill(~moving, torch.inf)
        return torch.minimum(ends, longest.minimum(bent)).min(1).values

    def acceleration(self, grip: Grip, step: Tensor) -> Tensor:
        """`[draw, body, freedom]`, with friction against the first and last directions alike.

        A coupled ball gets none, and loses its drift if it rests.
        """
        scene, span, half = self._flight.scene, step[:, None, None], grip.wear[..., None] / 2
        rate = grip.pull - half * grip.heading
        ahead = grip.motion + span * rate
        size = norm(ahead)[..., None]
        rate = torch.where(
            size <= half * span, ratio(-grip.motion, span), rate - ratio(half * ahead, size)
        )
        slips, lightness = grip.slips[..., None], self._lightness[..., None]
        found = (rate - grip.force) / torch.where(slips, 1 + lightness, 1.0)
        if scene.rolls:
            roll = torch.where(slips, -lightness * found, rate) * self._rolls[:, None]
            found = torch.cat([found, roll / self._radius[..., None]], -1)
        undrifted = -self._flight.drift[:, self._balls] * grip.rests[..., None]
        found, undrifted = (pad(x, (0, scene.freedoms - x.shape[-1])) for x in (found, undrifted))
        return self.of_bodies(torch.where(grip.coupled[..., None], undrifted, found))

    def pinned(self, state: Tensor, start: Tensor, held: Tensor) -> Tensor:
        """The balls that are `held[draw, body]` at rest where they were, but free to spin."""
        scene = self._flight.scene
        freedom = torch.arange(scene.freedoms, device=state.device)
        bound = freedom < (2 * scene.axes if scene.rolls else scene.axes)
        at_rest = pad(start[..., : scene.freedoms], (0, scene.freedoms))
        return torch.where(held[..., None] & bound.repeat(2), at_rest, state)
