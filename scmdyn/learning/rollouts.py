"""Many variants of many windows, through whichever engine the scene and the user call for."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn._threads import in_threads
from scmdyn.engines.choice import engine_for
from scmdyn.engines.differentiable.engine import DifferentiableEngine
from scmdyn.engines.interface import Engine
from scmdyn.graph.geometry import Geometry
from scmdyn.graph.scene import Scene

_BATCH = 4096  # draws in one call of the differentiable engine


class Rollouts:
    """The scene's usual engine, or the differentiable one if a `solver` or `device` is named."""

    def __init__(self, scene: Scene, solver: str | None, device: Any) -> None:
        self.scene = scene
        self._compiled = solver is None and device is None
        self._traced = replace(scene, traces={})  # so that all masks share one trace of a `Force`
        self._solver = "fast" if solver is None else solver
        self._device = checked_device(device)
        self._engines: dict[bytes, tuple[Engine, Geometry]] = {}

    def __call__(
        self, values: Array, starts: Array, weights: Array, time: Array, present: Array
    ) -> Array:
        """`states[variant, window, frame, body, :]`.

        `values`, `starts` and `weights` run over variants. The first two then run over windows,
        as `time` and `present` do.
        """
        states = np.empty((*starts.shape[:2], time.shape[1], *starts.shape[2:]))
        for mask in np.unique(present, axis=0):
            rows = np.flatnonzero((present == mask).all(axis=1))
            engine, geometry = self._engine(mask)
            own, start = values[:, rows], starts[:, rows]
            if geometry.rods:
                flat = own.reshape(-1, own.shape[-1]), start.reshape(-1, *start.shape[2:])
                start = geometry.settle(*flat).reshape(start.shape)
            if isinstance(engine, DifferentiableEngine):
                states[:, rows] = self._roll_in_torch(engine, own, start, weights, time[rows])
            else:
                _roll_compiled(engine, own, start, weights, time[rows], states, rows)
        return states

    def _engine(self, present: Array) -> tuple[Engine, Geometry]:
        if present.tobytes() not in self._engines:
            scene = self._traced.without(bodies=np.flatnonzero(~present).tolist())
            engine = (
                engine_for(scene)
                if self._compiled
                else DifferentiableEngine(scene, solver=self._solver)
            )
            self._engines[present.tobytes()] = engine, Geometry(scene)
        return self._engines[present.tobytes()]

    @torch.no_grad()
    def _roll_in_torch(
        self,
        engine: DifferentiableEngine,
        values: Array,
        starts: Array,
        weights: Array,
        time: Array,
    ) -> Array:
        def tensor(array: Array) -> torch.Tensor:
            return torch.as_tensor(array, device=self._device)

        variant, window = np.indices(starts.shape[:2]).reshape(2, -1)
        found = []
        for first in range(0, len(variant), _BATCH):
            at = variant[first : first + _BATCH], window[first : first + _BATCH]
            own = tensor(weights[at[0]])
            states = engine.rollout(
                tensor(values[at]), tensor(starts[at]), time[at[1]], weights=own
            )
            found.append(states.cpu().numpy())
        return np.concatenate(found).reshape(*starts.shape[:2], *found[0].shape[1:])


def _roll_compiled(
    engine: Any,
    values: Array,
    starts: Array,
    weights: Array,
    time: Array,
    states: Array,
    rows: Array,
) -> None:
    def roll(variant: int) -> None:
        motion = engine.advance(values[variant], starts[variant], time, weights=weights[variant])
        states[variant, rows] = motion.states

    in_threads(roll, range(len(starts)))


def checked_device(device: Any) -> torch.device:
    try:
        return torch.zeros(1, dtype=torch.float64, device=device or "cpu").add(1).device
    except (AssertionError, RuntimeError, TypeError) as error:
        raise InputError(
            f"torch cannot use the device {device!r} in float64 here ({error}). "
            "Name another, or leave device out."
        ) from error
