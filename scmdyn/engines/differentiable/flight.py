"""The motion between contacts, as an ODE. States are `[draw, body, 2 × freedoms]`."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad
from torchdiffeq import odeint

from scmdyn.engines.differentiable.bodies import Bodies
from scmdyn.engines.differentiable.forces import Drag, built_in_terms
from scmdyn.engines.differentiable.halving import halved
from scmdyn.engines.differentiable.networks import neural_terms
from scmdyn.engines.differentiable.rods import Rods
from scmdyn.engines.differentiable.user_forces import user_terms
from scmdyn.physics.algebra import norm
from scmdyn.physics.force import Forcing
from scmdyn.physics.rod import Rod

# Each yields the `Term`s of one kind of part.
_TERMS = (built_in_terms, user_terms, neural_terms)

TURN = 0.1  # radians in one step
# A force with a jump has no finite rate, so a probed rate asks for at most this many steps.
_MOST_PROBED_STEPS = 64


class Flight:
    """`drift[draw, body, freedom]` is a steady extra acceleration. Times and spans are `[draw]`."""

    def __init__(self, bodies: Bodies, drift: Tensor | None = None) -> None:
        self.bodies = bodies
        self.scene = scene = bodies.scene
        self.rods = Rods(bodies) if scene.placed(Rod) else None
        self._terms = [term for terms in _TERMS for term in terms(bodies)]
        self._radius = None  # which sets the accuracy of steps that are sized by their error
        if scene.timing == "event" and scene.placed(Forcing):
            self._radius = bodies.scalars(bodies.balls, "radius")
        self._unit = bodies.values.new_tensor([0.0, 1.0])
        self._steady = bodies.gravity.expand(-1, bodies.count, -1).contiguous()
        self.steady_spin = self._steady.new_zeros(len(bodies.values), bodies.count, scene.spins)
        self.drift = torch.zeros_like(self._steady) if drift is None else drift[..., scene.position]
        if drift is not None:
            self._steady = self._steady + self.drift
            self.steady_spin = drift[..., scene.angle] * bodies.constant(scene.spinning)[:, None]
            if scene.rolls:
                self.steady_spin = pad(self.steady_spin[..., 2:], (2, 0))
        self._decay = self._linear_decay()
        #: Whether the forces on a body that rests can change.
        self.changing = self._decay is None

    def derivative(self, time: Tensor, state: Tensor, extra: Tensor | None = None) -> Tensor:
        """The rate of change of the state, with the acceleration `extra[draw, body, freedom]`."""
        scene = self.scene
        position, _, velocity, spin = state.split_with_sizes([scene.axes, scene.spins] * 2, -1)
        linear, angular = self._unconstrained(time, position, velocity), self.steady_spin
        if extra is not None:
            linear, angular = linear + extra[..., scene.position], angular + extra[..., scene.angle]
        if self.rods is not None:
            linear = self.rods.constrain(position, velocity, linear)
        if scene.spins:
            return torch.cat([velocity, spin, linear, angular], -1)
        return torch.cat([velocity, linear], -1)

    def step(
        self, time: Tensor, state: Tensor, span: Tensor, extra: Tensor | None = None
    ) -> Tensor:
        """One Runge–Kutta step that ignores contact. Under a `Force` it is split as needed."""
        if self._decay is not None:
            return self._coast(time, state, span[:, None, None], self._decay, extra)
        attempt = partial(self._runge_kutta, extra=extra)
        if self._radius is None:
            return attempt(time, state, span)[0]
        return halved(attempt, time, state, span, self._radius)

    def _runge_kutta(
        self, time: Tensor, state: Tensor, span: Tensor, extra: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        """The new state, and the acceleration at each stage."""
        stretch, stages = span[:, None, None], []

        # torchdiffeq has one clock for a batch, so it runs from 0 to 1 over each draw's own span.
        def slope(share: Tensor, now: Tensor) -> Tensor:
            change = self.derivative(torch.addcmul(time, share, span), now, extra)
            stages.append(change.detach()[..., self.scene.velocity])
            return stretch * change

        return odeint(slope, state, self._unit, method="rk4")[1], stages

    def _coast(
        self, time: Tensor, state: Tensor, span: Tensor, decay: Tensor, extra: Tensor | None
    ) -> Tensor:
        """On a linear ODE the four stages add up to a Taylor polynomial, which is quicker."""
        moved, gain = (span * self.derivative(time, state, extra)).chunk(2, -1)
        fall = span * decay
        bend = gain * (0.5 + fall * (fall - 4) / 24)
        return state + torch.cat([moved + span * bend, gain - fall * bend], -1)

    def _linear_decay(self) -> Tensor | None:
        """The rate at which each velocity decays, if drag is all that depends on the state."""
        if self.rods is not None or not all(isinstance(term, Drag) for term in self._terms):
            return None
        ones = torch.ones_like(self._steady)
        pull = sum((term.force(ones, ones, ones) for term in self._terms), 0 * ones)
        return pad(-self.bodies.accelerate(pull), (0, self.scene.spins))

    def restore(self, state: Tensor) -> Tensor:
        """The state put back on the rods' constraints."""
        if self.rods is None:
            return state
        scene = self.scene
        position, velocity = self.rods.restore(
            state[..., scene.position], state[..., scene.velocity]
        )
        parts = position, state[..., scene.angle], velocity, state[..., scene.angular_velocity]
        return torch.cat(parts, -1)

    def respond(self, state: Tensor, rows: Tensor, impulse: Tensor) -> Tensor:
        """The velocities that `impulse[row, any, body, freedom]` gives in the draws `rows`."""
        scene, bodies = self.scene, self.bodies
        if self.rods is None:
            linear = impulse[..., scene.position] * bodies.lightness[rows, None, :, None]
        else:
            linear = bodies.inverse_mass[rows, None] @ impulse[..., scene.position]
            linear = self.rods.allow(state[..., scene.position], rows, linear)
        if not scene.spins:
            return linear
        angular = impulse[..., scene.angle] * bodies.inverse_inertia[rows, None, :, None]
        if scene.rolls:
            angular = angular * bodies.constant(scene.free_spins)
        return torch.cat([linear, angular], -1)

    def yielded(self, force: Tensor) -> Tensor:
        """The acceleration that `force[draw, body, freedom]` would give if rods did not hold."""
        linear = self.bodies.accelerate(force[..., self.scene.position])
        angular = force[..., self.scene.angle] * self.bodies.inverse_inertia[..., None]
        return torch.cat([linear, angular], -1)

    def hasten(self, state: Tensor, rows: Tensor, change: Tensor) -> Tensor:
        """The state with `change[row, body, freedom]` added to the velocities of `rows`."""
        return state.index_add(0, rows, pad(change, (self.scene.freedoms, 0)))

    @torch.no_grad()
    def rate(self, time: Tensor, state: Tensor, frame: Tensor) -> Tensor:
        """The fastest turning in each draw. It is continuous in the state, so rollouts are too."""
        position, velocity = state[..., self.scene.position], state[..., self.scene.velocity]
        found = [term.rate(position, velocity) for term in self._terms]
        rates = [torch.zeros_like(time)[:, None], *(rate for rate in found if rate is not None)]
        probing = any(rate is None for rate in found)
        if self.rods is not None or probing:
            free = self._unconstrained(time, position, velocity)
            if self.rods is not None:
                rates.append(self.rods.rate(position, velocity, free))
            if probing:
                rates.append(self._probe(time, position, velocity, free, frame)[:, None])
        return torch.cat(rates, 1).amax(1)

    def _unconstrained(self, time: Tensor, position: Tensor, velocity: Tensor) -> Tensor:
        if not self._terms:
            return self._steady
        first, *rest = (term.force(time, position, velocity) for term in self._terms)
        return self._steady + self.bodies.accelerate(sum(rest, first))

    def _probe(
        self, time: Tensor, position: Tensor, velocity: Tensor, free: Tensor, frame: Tensor
    ) -> Tensor:
        """√(jerk / speed), which is the frequency of an oscillator and the rate of a decay."""
        ahead = frame / _MOST_PROBED_STEPS
        gained = ahead[:, None, None] * free
        moved = ahead[:, None, None] * (velocity + gained / 2)
        later = self._unconstrained(time + ahead, position + moved, velocity + gained)
        distance = norm(moved.flatten(1)).clamp_min(torch.finfo(moved.dtype).tiny)
        squared = norm((later - free).flatten(1)) / distance
        return torch.minimum(squared.sqrt(), TURN / ahead)
