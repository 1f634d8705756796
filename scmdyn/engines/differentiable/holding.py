"""The ground's friction on balls whose load is not known before the step.

As in `scmdyn.engines.compiled.holding`, Coulomb's law holds at the end of the step. Here that is
one impulse problem, in which each kind of friction under a ball is a contact whose normal impulse
is fixed at that friction's limit.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from scmdyn.engines.differentiable.contacts import Selection
from scmdyn.engines.differentiable.flight import Flight
from scmdyn.engines.differentiable.ground import Grip, Ground
from scmdyn.engines.differentiable.impacts import Impacts
from scmdyn.engines.differentiable.solvers import Problem, Solver
from scmdyn.physics.algebra import norm
from scmdyn.physics.table import STUCK

_WIDTH = 3  # a normal, and the two directions along the ground


class Friction(NamedTuple):
    """A steady `acceleration[draw, body, freedom]`, and the balls that are `held[draw, body]`."""

    acceleration: Tensor | None = None
    held: Tensor | None = None


class _Slots(NamedTuple):
    """Contacts over `[draw, slot]`. The first two are then over direction, as in a `Problem`."""

    jacobian: Tensor
    velocity: Tensor
    friction: Tensor
    floor: Tensor
    used: Tensor


class Holding:
    def __init__(self, flight: Flight, ground: Ground, solver: Solver) -> None:
        self._flight, self._ground, self._solver = flight, ground, solver

    def friction(
        self,
        time: Tensor,
        state: Tensor,
        span: Tensor,
        grip: Grip,
        extra: Tensor,
        resting: tuple[Impacts, Tensor] | None,
    ) -> Friction:
        """`extra` with the friction on the coupled balls, among the `resting[draw, contact]`."""
        flight, ground = self._flight, self._ground
        free = flight.restore(flight.step(time, state, span, extra))
        contacts = [] if resting is None else [self._contact_slots(*resting, free, span)]
        stuck = max(STUCK, flight.bodies.precision**0.5) * ground.strongest * span[:, None]
        slips = grip.slips
        while True:
            own = self._ground_slots(free, span, grip.coupled, slips)
            impulse, final = self._solved(free, own, contacts)
            roll, slip = norm(final).unflatten(1, (-1, 2)).unbind(-1)
            loose = grip.coupled & ~slips & (slip > stuck)
            if not loose.any():
                break
            slips = slips | loose  # and so they meet no resistance to rolling
        force = torch.einsum("dsk,dskbf->dbf", impulse, own.jacobian) / span[:, None, None]
        held = grip.coupled & grip.rests & ~slips & (roll <= stuck)
        return Friction(extra + flight.yielded(force), ground.of_bodies(held))

    def _ground_slots(self, free: Tensor, span: Tensor, coupled: Tensor, slips: Tensor) -> _Slots:
        """Two for each ball: friction against its roll, and then against its slip."""
        jacobian, limit = self._ground.wearing
        jacobian = pad(jacobian, (0, 0, 0, 0, 1, _WIDTH - 1 - self._flight.scene.axes))
        rates = free[..., self._flight.scene.freedoms :]
        velocity = torch.einsum("dskbf,dbf->dsk", jacobian, rates)
        used = torch.stack([coupled & ~slips, coupled], -1).flatten(1) & (limit > 0)
        return _Slots(jacobian, velocity, torch.ones_like(limit), limit * span[:, None], used)

    def _contact_slots(
        self, impacts: Impacts, resting: Tensor, free: Tensor, span: Tensor
    ) -> _Slots:
        gaps = impacts.contacts.gaps(free, span)
        space = impacts.space(free, gaps.normal, resting)
        chosen, lacking = space.chosen, _WIDTH - space.width
        jacobian = space.split(space.jacobian).unflatten(-1, (free.shape[1], -1))
        friction = chosen.take(impacts.contacts.coefficients(gaps.speed)[1])
        found = _Slots(
            pad(jacobian, (0, 0, 0, 0, 0, lacking)),
            pad(space.split(space.velocity(free)), (0, lacking)),
            friction,
            torch.zeros_like(friction),
            chosen.used,
        )
        return _Slots(*(_in_all_draws(field, chosen.rows, len(free)) for field in found))

    def _solved(self, free: Tensor, own: _Slots, contacts: list[_Slots]) -> tuple[Tensor, Tensor]:
        """The impulses at the ground's `own` slots, and the velocities there after all impulses."""
        slots = _Slots(*(torch.cat(fields, 1) for fields in zip(own, *contacts, strict=True)))
        if not slots.used.any():
            return torch.zeros_like(own.velocity), own.velocity
        chosen, count = Selection.of(slots.used), own.used.shape[1]
        jacobian, velocity, friction, floor, _ = map(chosen.take, slots)
        response = self._flight.respond(free, chosen.rows, jacobian.flatten(1, 2)).flatten(2)
        matrix = jacobian.flatten(1, 2).flatten(2) @ response.mT
        # Any mobility keeps the normal impulse under a ball at its floor. This one is well scaled.
        lightness = self._flight.bodies.lightness.detach()[chosen.rows].amin(1, keepdim=True)
        normals = pad((lightness * (chosen.slots < count))[..., None], (0, _WIDTH - 1))
        matrix = matrix + torch.diag_embed(normals.flatten(1))
        problem = Problem(matrix, velocity.flatten(1), friction, floor, chosen.used)
        impulse = self._solver(problem, coulomb=True)
        change = (impulse[:, None] @ response).view(len(impulse), *jacobian.shape[-2:])
        change = _in_all_draws(change, chosen.rows, len(free))
        by_direction = impulse.unflatten(1, (-1, _WIDTH)).unbind(-1)
        impulse = torch.stack([chosen.put(each, slots.floor) for each in by_direction], -1)
        final = own.velocity + torch.einsum("dskbf,dbf->dsk", own.jacobian, change)
        return impulse[:, :count], final


def _in_all_draws(values: Tensor, rows: Tensor, draws: int) -> Tensor:
    return values.new_zeros(draws, *values.shape[1:]).index_copy(0, rows, values)
