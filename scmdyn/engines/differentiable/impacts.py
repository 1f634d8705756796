"""Turns the contacts of a state into impulses."""

from copy import copy

import torch
from torch import Tensor

from scmdyn.engines.differentiable.contacts import Contacts, Gaps, Selection
from scmdyn.engines.differentiable.flight import Flight
from scmdyn.engines.differentiable.ledger import Ledger
from scmdyn.engines.differentiable.rods import Rods
from scmdyn.engines.differentiable.solvers import Problem, Solver
from scmdyn.engines.interface import PUSH_OUT_FRAMES
from scmdyn.physics.contact import rebound


class ContactSpace:
    """The chosen contacts of a state. Vectors over them are `[row, slot × direction]`.

    Bodies that are `fixed[draw, body]` do not yield.
    """

    def __init__(
        self,
        flight: Flight,
        contacts: Contacts,
        state: Tensor,
        normal: Tensor,
        chosen: Selection,
        fixed: Tensor | None = None,
    ) -> None:
        self.chosen = chosen
        self.width = 3 if flight.scene.rolls else flight.scene.axes
        self._freedoms = flight.scene.freedoms
        frames = contacts.frames(normal, chosen)
        #: `[row, slot, direction, axis]`, without any part that is across the scene's plane.
        self.frames = frames[..., : flight.scene.axes]
        jacobian = contacts.jacobian(frames, chosen).flatten(1, 2)
        self.jacobian = jacobian.flatten(2)
        if fixed is not None:
            jacobian = jacobian * ~fixed[chosen.rows, None, :, None]
        self._response = flight.respond(state, chosen.rows, jacobian).flatten(2)
        self.matrix = self.jacobian @ self._response.mT
        self._carried = None
        if contacts.carried is not None:
            carried = chosen.take(contacts.carried) * chosen.used[..., None]
            self._carried = (self.frames @ carried[..., None]).flatten(1)

    def velocity(self, state: Tensor) -> Tensor:
        moving = state[self.chosen.rows, :, self._freedoms :].flatten(1)
        velocity = (self.jacobian @ moving[..., None])[..., 0]
        return velocity if self._carried is None else velocity - self._carried

    def change(self, impulse: Tensor) -> Tensor:
        """The change of velocity that `impulse` makes, `[row, body, freedom]`."""
        return (impulse[:, None] @ self._response).view(len(impulse), -1, self._freedoms)

    def split(self, vector: Tensor) -> Tensor:
        return vector.unflatten(1, (-1, self.width))

    def along_normals(self, values: Tensor) -> Tensor:
        return torch.nn.functional.pad(values[..., None], (0, self.width - 1)).flatten(1)

    def problem(self, velocity: Tensor, friction: Tensor) -> Problem:
        floor = torch.zeros_like(friction)
        return Problem(self.matrix, velocity, friction, floor, self.chosen.used)


class Impacts:
    def __init__(self, flight: Flight, solver: Solver, ledger: Ledger | None) -> None:
        self.flight = flight
        self.contacts = Contacts(flight.bodies)
        self.solver = solver
        self._ledger = ledger

    def among(self, contacts: Contacts) -> "Impacts":
        other = copy(self)
        other.contacts = contacts
        return other

    def note(self, time: Tensor, hit: Tensor, impulse: Tensor) -> None:
        """Count hits that give no kicks. The last two are `[draw, contact]`."""
        if self._ledger is not None:
            draw, contact = hit.numpy().nonzero()
            sizes = impulse.numpy()[draw, contact, None]
            self._ledger.enter(draw, self.contacts.numbers[contact], time.numpy()[draw], sizes)

    def space(
        self, state: Tensor, normal: Tensor, mask: Tensor, fixed: Tensor | None = None
    ) -> ContactSpace:
        chosen = Selection.of(mask)
        return ContactSpace(self.flight, self.contacts, state, chosen.take(normal), chosen, fixed)

    def push_apart(self, time: Tensor, state: Tensor, frame: Tensor) -> Tensor:
        """The rule of step timing: everything that overlaps gets its impulse at once."""
        overlapping = self.contacts.overlapping(state)
        if not overlapping.any():
            return state
        chosen = Selection.of(overlapping)
        gap, normal = self.contacts.near(state, chosen)
        space = ContactSpace(self.flight, self.contacts, state, normal, chosen)
        target = space.along_normals(
            gap * (chosen.used / (-PUSH_OUT_FRAMES * frame[chosen.rows, None]))
        )
        if self.flight.rods is not None:
            target = self._allowed(self.flight.rods, space, target)
        impulse = self._impulse(state, space, target=target)
        return self._apply(time, state, space, impulse, overlapping)

    def strike(
        self, time: Tensor, state: Tensor, gaps: Gaps, chosen: Tensor, hit: Tensor, bounces: Tensor
    ) -> Tensor:
        """One wave of event timing. The last three are masks over `[draw, contact]`."""
        space = self.space(state, gaps.normal, chosen)
        return self._apply(time, state, space, self._impulse(state, space, bounces=bounces), hit)

    def _impulse(
        self,
        state: Tensor,
        space: ContactSpace,
        *,
        bounces: Tensor | None = None,
        target: Tensor | None = None,
    ) -> Tensor:
        """Compression, then restitution by Poisson's rule."""
        chosen, velocity = space.chosen, space.velocity(state)
        coulomb = self.flight.scene.timing == "event"
        speeds = space.split(velocity)[..., :2].unbind(-1)  # along the normal, and sideways
        restitution, friction = self.contacts.coefficients(
            *(chosen.put(speed, self.contacts.reach) for speed in speeds)
        )
        if bounces is not None:
            restitution = restitution * bounces
        problem = space.problem(velocity, chosen.take(friction))
        first = self.solver(problem, coulomb=coulomb)
        between = velocity + (space.matrix @ first[..., None])[..., 0]
        problem = problem._replace(
            velocity=between if target is None else between - target,
            floor=rebound(space.split(first)[..., 0], chosen.take(restitution)),
        )
        return first + self.solver(problem, coulomb=coulomb)

    def _allowed(self, rods: Rods, space: ContactSpace, target: Tensor) -> Tensor:
        """What rods leave of `target`: the effect of impulses that would give it without them."""
        chosen, pairs = space.chosen, self.contacts.pairs
        linked = (pairs.signs.abs() @ rods.pairs.signs.abs().sum(0) > 0)[chosen.slots, None]
        lightness = chosen.take(pairs.total(self.flight.bodies.lightness))[..., None]
        wanted = (space.split(target) * linked / lightness).flatten(1)
        plain = (space.split(target) * ~linked).flatten(1)
        return plain + (space.matrix @ wanted[..., None])[..., 0]

    def _apply(
        self, time: Tensor, state: Tensor, space: ContactSpace, impulse: Tensor, hit: Tensor
    ) -> Tensor:
        chosen, change = space.chosen, space.change(impulse)
        if self._ledger is not None:
            parts = space.split(impulse).numpy()
            row, slot = ((chosen.take(hit) & chosen.used).numpy() & (parts[..., 0] > 0)).nonzero()
            draw, contact = chosen.rows.numpy()[row], chosen.slots.numpy()[row, slot]
            kicks = self._ledger.enter(
                draw, self.contacts.numbers[contact], time.numpy()[draw], parts[row, slot]
            )
            if kicks is not None:
                kicks[..., self.flight.scene.angle] *= self.flight.bodies.radius[..., None]
                change += self.flight.respond(state, chosen.rows, kicks[chosen.rows, None])[:, 0]
        return self.flight.hasten(state, chosen.rows, change)
