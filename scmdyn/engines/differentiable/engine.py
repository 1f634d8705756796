"""The differentiable engine."""

import numpy as np
import torch
from torch import Tensor

from scmdyn._arrays import Array
from scmdyn._errors import InputError, not_among
from scmdyn.engines.differentiable.bodies import Bodies
from scmdyn.engines.differentiable.events import Events
from scmdyn.engines.differentiable.flight import Flight
from scmdyn.engines.differentiable.impacts import Impacts
from scmdyn.engines.differentiable.ledger import Ledger
from scmdyn.engines.differentiable.solvers import LayerSolver, Solver, fast_solver
from scmdyn.engines.interface import IMPACT, Disturbance, Motion
from scmdyn.graph.scene import Scene

Times = Tensor | Array | float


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
        self._events = Events(flight, self._impacts, gone) if scene.timing == "event" else None

    def derivative(self, time: Times, state: Tensor) -> Tensor:
        """The right-hand side of the ODE between contacts, with the rods' reactions."""
        return self._flight.derivative(self._each(time), state)

    def free_step(self, time: Times, state: Tensor, span: Times) -> Tensor:
        """One Runge–Kutta step that ignores contact."""
        return self._flight.step(self._each(time), state, self._each(span))

    def collide(self, time: Times, state: Tensor, span: Times) -> Tensor:
        """The state just after the impulses of its contacts. `span` sets the push-out speed."""
        if self._impacts is None:
            return state
        if self._events is None:
            return self._impacts.push_apart(self._each(time), state, self._each(span))
        everyone = state.new_ones(len(state), dtype=torch.bool)
        impacts, state, *_ = self._events.staged(self._impacts, self._each(time), state, everyone)
        return self._events.collide(impacts, self._each(time), state, everyone)[0]

    def frame(self, time: Times, state: Tensor, span: Times) -> Tensor:
        """The state one frame later."""
        time, span = self._each(time), self._each(span)
        if self._events is not None:
            return self._events.frame(time, state, span)
        return self.collide(time + span, self.free_step(time, state, span), span)

    def rollout(self, state: Tensor, time: Tensor | Array) -> Tensor:
        """`[draw, time, body, 2 × freedoms]` from the state at the first of `time`."""
        values = self._flight.bodies.values
        # Spans are taken first, as float32 would lose them on a clock that starts late.
        clock = time if isinstance(time, Tensor) else torch.tensor(np.array(time, dtype=float))
        spans = clock.diff(dim=-1).to(values)
        if not (spans > 0).all():
            raise InputError("Times must increase. Sort them, and drop those that repeat.")
        states = [state]
        for start, span in zip(clock.to(values).unbind(-1), spans.unbind(-1), strict=False):
            states.append(self.frame(start, states[-1], span))
        return torch.stack(states, 1)

    def _each(self, time: Times) -> Tensor:
        values = self._flight.bodies.values
        return torch.as_tensor(time, dtype=values.dtype, device=values.device).expand(len(values))


class DifferentiableEngine:
    """The equations of one scene in torch. `solver` is "fast" or "cvxpylayers"."""

    def __init__(self, scene: Scene, *, solver: str = "fast") -> None:
        solvers: dict[str, Solver] = {"fast": fast_solver, "cvxpylayers": LayerSolver()}
        if solver not in solvers:
            raise not_among("solver", solver, solvers)
        self.scene = scene
        self._solver = solvers[solver]

    def bind(
        self, values: Tensor, *, drift: Tensor | None = None, weights: Tensor | None = None
    ) -> Equations:
        """The equations under `values[draw, column]`, in their precision and on their device.

        `weights[[draw,] row, unit]` stand in for those of the scene's `training`.
        """
        return Equations(Flight(Bodies(self.scene, values, weights), drift), self._solver)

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
        return self.bind(values, drift=drift, weights=weights).rollout(state, time)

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
        flight = Flight(Bodies(self.scene, _tensor(values)), drift)
        ledger = Ledger(self.scene, len(state), disturbance)
        gone = np.isnan(state[..., 0]) & bool(self.scene.sinks)
        equations = Equations(flight, self._solver, ledger, torch.from_numpy(gone))
        states = equations.rollout(_tensor(np.where(gone[..., None], 0.0, state)), time).numpy()
        states[np.logical_or.accumulate(~np.isfinite(states).all((2, 3)), axis=1)] = np.nan
        states.swapaxes(1, 2)[gone] = np.nan
        return Motion(states, ledger.hits, ledger.impacts() if record else np.empty(0, IMPACT))


def _tensor(array: Array) -> Tensor:
    return torch.from_numpy(np.array(array, dtype=np.float64, order="C"))
