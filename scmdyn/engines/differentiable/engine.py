"""The differentiable engine."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from scmdyn._arrays import Array
from scmdyn._errors import InputError, not_among
from scmdyn.engines.differentiable.bodies import Bodies, Origin
from scmdyn.engines.differentiable.events import Events
from scmdyn.engines.differentiable.flight import Flight
from scmdyn.engines.differentiable.impacts import Impacts
from scmdyn.engines.differentiable.ledger import Ledger
from scmdyn.engines.differentiable.solvers import LayerSolver, Solver, fast_solver
from scmdyn.engines.interface import IMPACT, Disturbance, Motion
from scmdyn.engines.origin import local_origin
from scmdyn.graph.limits import check_differentiable
from scmdyn.graph.scene import Scene

Times = Tensor | Array | float

_SOLVERS = ("fast", "cvxpylayers")


class Equations:
    """A scene under one batch of values, piece by piece.

    States are `[draw, body, 2 × freedoms]`. A time or a span is one number or `[draw]`.
    """

    def __init__(
        self,
        flight: Flight,
        solver: Solver,
        ledger: Ledger | None = None,
        gone: Tensor | None = None,
    ) -> None:
        scene = flight.scene
        self._flight = flight
        touches = any(scene.acts(contact) for contact in scene.contacts)
        self._impacts = Impacts(flight, solver, ledger) if touches else None
        self._events = (
            Events(flight, self._impacts, solver, gone) if scene.timing == "event" else None
        )

    def derivative(self, time: Times, state: Tensor) -> Tensor:
        """The right-hand side of the ODE between contacts, with the rods' reactions."""
        return self._flight.derivative(self._local(time), state)

    def free_step(self, time: Times, state: Tensor, span: Times) -> Tensor:
        """One Runge–Kutta step that ignores contact."""
        return self._flight.step(self._local(time), state, self._each(span))

    def collide(self, time: Times, state: Tensor, span: Times) -> Tensor:
        """The state just after the impulses of its contacts. `span` sets the push-out speed."""
        if self._impacts is None:
            return state
        if self._events is None:
            return self._impacts.push_apart(self._local(time), state, self._each(span))
        everyone = state.new_ones(len(state), dtype=torch.bool)
        impacts, state, *_ = self._events.staged(self._impacts, self._local(time), state, everyone)
        return self._events.collide(impacts, self._local(time), state, everyone)[0]

    def frame(self, time: Times, state: Tensor, span: Times) -> Tensor:
        """The state one frame later."""
        time, span = self._local(time), self._each(span)
        if self._events is not None:
            return self._events.frame(time, state, span)
        state = self._flight.step(time, state, span)
        return (
            state if self._impacts is None else self._impacts.push_apart(time + span, state, span)
        )

    def rollout(self, state: Tensor, time: Tensor | Array) -> Tensor:
        """`[draw, time, body, 2 × freedoms]` from the state at the first of `time`."""
        values = self._flight.bodies.values
        # Spans are taken first, as float32 would lose them on a clock that starts late.
        clock = _clock(time, values)
        spans = clock.diff(dim=-1).to(values)
        if not (spans > 0).all():
            raise InputError("Times must increase. Sort them, and drop those that repeat.")
        states = [state]
        for start, span in zip(clock.unbind(-1), spans.unbind(-1), strict=False):
            states.append(self.frame(start, states[-1], span))
        return torch.stack(states, 1)

    def _local(self, time: Times) -> Tensor:
        bodies = self._flight.bodies
        return self._each(_clock(time, bodies.values) - bodies.origin.time)

    def _each(self, time: Times) -> Tensor:
        values = self._flight.bodies.values
        return torch.as_tensor(time, dtype=values.dtype, device=values.device).expand(len(values))


class DifferentiableEngine:
    """The equations of one scene in torch. `solver` is "fast" or "cvxpylayers"."""

    def __init__(self, scene: Scene, *, solver: str = "fast") -> None:
        if solver not in _SOLVERS:
            raise not_among("solver", solver, _SOLVERS)
        check_differentiable(scene)
        self.scene = scene
        self._solver: Solver = fast_solver if solver == "fast" else LayerSolver()

    def bind(
        self, values: Tensor, *, drift: Tensor | None = None, weights: Tensor | None = None
    ) -> Equations:
        """The equations under `values[draw, column]`, in their precision and on their device.

        `weights[[draw,] row, unit]` stand in for those of the scene's `training`.
        """
        # Only routes need a clock that is finer than the true one.
        start = min((route.time[0] for route in self.scene.routes.values()), default=0.0)
        place = values.new_zeros(len(values), self.scene.axes)
        origin = Origin(_clock(start, values).expand(len(values)), place)
        return Equations(Flight(Bodies(self.scene, values, origin, weights), drift), self._solver)

    def rollout(
        self,
        values: Tensor,
        state: Tensor,
        time: Tensor | Array,
        *,
        drift: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> Tensor:
        """`[draw, time, body, 2 × freedoms]`, with `time` as `[time]` or `[draw, time]`.

        It is differentiable in `values`, `state`, `drift`, `weights` and those of any `Force`.
        """
        return self._rolled(values, state, time, drift, weights)

    def _rolled(
        self,
        values: Tensor,
        state: Tensor,
        time: Tensor | Array,
        drift: Tensor | None,
        weights: Tensor | None = None,
        ledger: Ledger | None = None,
        gone: Tensor | None = None,
    ) -> Tensor:
        """Counts time from the first, and space from near the bodies. So does the `ledger`."""
        scene = self.scene
        radius = values[:, scene.of_bodies("radius")[0]].numpy(force=True)
        place = state.new_tensor(local_origin(state[..., scene.position].numpy(force=True), radius))
        origin = Origin(_clock(time, values)[..., 0].detach().expand(len(values)), place)
        flight = Flight(Bodies(scene, values, origin, weights), drift)
        shift = pad(place, (0, state.shape[-1] - scene.axes))[:, None]
        start = state - shift if gone is None else (state - shift).masked_fill(gone[..., None], 0.0)
        return Equations(flight, self._solver, ledger, gone).rollout(start, time) + shift[:, None]

    # Inference mode would stop a Force from using autograd to differentiate its own potential.
    @torch.no_grad()
    def advance(
        self,
        values: Array,
        state: Array,
        time: Array,
        disturbance: Disturbance | None = None,
        *,
        record: bool = False,
    ) -> Motion:
        """Move `state[draw, body, :]`, which holds at `time[0]`, through the later times."""
        drift = None if disturbance is None else _tensor(disturbance.drift)
        ledger = Ledger(self.scene, len(state), disturbance)
        gone = np.isnan(state[..., 0]) & bool(self.scene.sinks)
        given = _tensor(values), _tensor(state), time, drift
        states = self._rolled(*given, ledger=ledger, gone=torch.from_numpy(gone)).numpy()
        states[np.logical_or.accumulate(~np.isfinite(states).all((2, 3)), axis=1)] = np.nan
        states.swapaxes(1, 2)[gone] = np.nan
        impacts = ledger.impacts() if record else np.empty(0, IMPACT)
        impacts["time"] += time[0]
        return Motion(states, ledger.hits, impacts)


def _clock(time: Times, values: Tensor) -> Tensor:
    """In double precision, on the device of `values`."""
    time = time if isinstance(time, Tensor) else _tensor(np.asarray(time))
    return time.to(values.device, torch.float64)


def _tensor(array: Array) -> Tensor:
    return torch.from_numpy(np.array(array, dtype=np.float64, order="C"))
