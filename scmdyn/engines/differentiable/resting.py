"""Contacts that hold, slide or roll, as a steady force over one step."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from scmdyn.engines.differentiable.contacts import Gaps
from scmdyn.engines.differentiable.impacts import ContactSpace, Impacts
from scmdyn.physics.algebra import dot, norm, ratio

# A step ends just short of the end of sliding, where the gradient is still that of sliding.
_JUST_SHORT = 0.99
# A slip that would end within this share of a step counts as none.
_BRIEF = 1e-3


class Support:
    """The force that leaves the `resting[draw, contact]` obeying Coulomb's law after `span`.

    `extra[draw, body, freedom]` is a further steady acceleration, which `acceleration` includes.
    """

    def __init__(
        self,
        impacts: Impacts,
        time: Tensor,
        state: Tensor,
        gaps: Gaps,
        resting: Tensor,
        span: Tensor,
        extra: Tensor | None = None,
    ) -> None:
        self._impacts, self._gaps, self._resting = impacts, gaps, resting
        flight, contacts = impacts.flight, impacts.contacts
        free = flight.step(time, state, span, extra)
        # Directions are taken halfway, which is accurate to second order on a curved surface.
        middle = (state + free) / 2
        space = impacts.space(middle, contacts.gaps(middle, span / 2).normal, resting)
        chosen = space.chosen
        slant = norm(space.frames[..., 0, :])  # below one where a cushion presses a ball down
        closing = (slant * chosen.take(contacts.gaps(free, span).speed))[..., None]
        velocity = torch.cat([closing, space.split(space.velocity(free))[..., 1:]], -1).flatten(1)
        friction = chosen.take(contacts.coefficients(gaps.speed)[1])
        impulse = impacts.solver(space.problem(velocity, friction), coulomb=True)
        change = space.change(impulse) / span[chosen.rows, None, None]
        steady = torch.zeros_like(state[..., : change.shape[-1]]) if extra is None else extra
        #: `[draw, body, freedom]`
        self.acceleration = steady.index_add(0, chosen.rows, change)
        parts = space.split(impulse)
        grip = friction * parts[..., 0]
        self._loaded = chosen.used & (parts[..., 0] > 0)
        self._stuck = self._loaded & (norm(parts[..., 1:]) < (1 - _BRIEF) * grip)
        #: `[draw]`: the share of `span` for which every contact that slides keeps sliding.
        self.share = torch.ones_like(span).index_put(
            (chosen.rows,), self._sliding_share(space, state, velocity, impulse, grip)
        )

    def settle(self, state: Tensor, elapsed: Tensor, fixed: Tensor | None) -> Tensor:
        """Removes the step's error from the gaps and velocities of the contacts that held.

        Bodies that are `fixed[draw, body]` stay as they are.
        """
        gaps = self._impacts.contacts.gaps(state, elapsed)
        space = self._impacts.space(state, gaps.normal, self._resting, fixed)
        held = torch.stack([self._loaded] + [self._stuck] * (space.width - 1), -1).flatten(1)
        diagonal = space.matrix.detach().diagonal(0, 1, 2)
        held = held & (diagonal > 0)
        sunk = space.along_normals(space.chosen.take(self._gaps.gap - gaps.gap))
        errors = torch.stack([sunk, -space.velocity(state)], -1) * held[..., None]
        # The slack keeps redundant contacts solvable, and leaves only its share of a small error.
        slack = self._impacts.flight.bodies.precision**0.5 * diagonal.amax(1, keepdim=True)
        matrix = space.matrix * (held[:, None] & held[..., None])
        matrix = matrix + torch.diag_embed(torch.where(held, slack, 1.0))
        shift, impulse = torch.linalg.solve_ex(matrix, errors)[0].unbind(-1)
        change = torch.cat([space.change(shift), space.change(impulse)], -1)
        return state.index_add(0, space.chosen.rows, change)

    def _sliding_share(
        self, space: ContactSpace, state: Tensor, velocity: Tensor, impulse: Tensor, grip: Tensor
    ) -> Tensor:
        slip = pad(space.split(space.velocity(state))[..., 1:], (1, 0))
        speed = norm(slip)
        direction = ratio(slip, speed[..., None])
        final = space.split(velocity + (space.matrix @ impulse[..., None])[..., 0])
        lightness = dot(direction**2, space.split(space.matrix.diagonal(0, 1, 2)))
        unused = grip + dot(space.split(impulse), direction)
        # How far below zero the slip would end if friction stayed at its limit throughout.
        overshoot = lightness * unused - dot(final, direction)
        share = ratio(speed, speed + overshoot.clamp(min=0))
        ends = self._loaded & (grip > 0) & (share > _BRIEF) & (share < 1)
        return torch.where(ends, _JUST_SHORT * share, 1.0).amin(1)
