"""Equations 1 to 5: three forecasts of a pair of runs, and their errors."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from scmdyn._arrays import Array
from scmdyn.engines.differentiable.engine import DifferentiableEngine, Equations
from scmdyn.graph.scene import Scene
from scmdyn.learning.pairs.difference import DifferenceNetwork
from scmdyn.learning.pairs.variables import Settings
from scmdyn.learning.pairs.windows import Windows
from scmdyn.model.run import Run

#: How many terms come before that of Equation 4, which no forecast uses after training.
FORECASTS = 2


def entry_sizes(runs: Sequence[Run]) -> Array:
    """How large each entry of a state is. Dividing by these frees Equation 5 of units."""
    scene = runs[0].scene
    sizes = np.ones(2 * scene.freedoms)
    for name in ("position", "velocity", "angular_velocity"):
        sizes[getattr(scene, name)] = np.sqrt(np.mean([run.sizes[name] ** 2 for run in runs]))
    return sizes


class Errors:
    """The terms of Equation 5. `difference` is a network, "dynamics" for h′ − h, or None."""

    def __init__(
        self, scene: Scene, sizes: Array, difference: DifferenceNetwork | str | None, solver: str
    ) -> None:
        self._scene, self._difference, self._solver = scene, difference, solver
        self._weights = 1 / sizes
        self._weights[scene.angle] = 0.0
        self._engines: dict[tuple[int, ...], DifferentiableEngine] = {}

    def __call__(self, settings: Settings, windows: Windows) -> Tensor:
        """`[window, term, frame, body, :]`, and zero for a body that a term leaves out."""
        present = torch.tensor(windows.present[0])
        both, values = present.all(0), settings[:2]
        factual, counterfactual = (
            self._engine(here).bind(own, weights=settings.weights)
            for here, own in zip(windows.present[0], values, strict=True)
        )
        masses = torch.stack([own[:, self._scene.of_bodies("mass")] for own in values], -1)
        seen, other = torch.tensor(windows.states).unbind(1)
        times, spans = torch.tensor(windows.time), torch.tensor(np.diff(windows.time))
        forecast = carried = other[:, 0]
        errors = []
        for frame in range(spans.shape[-1]):
            (time, clock), (span, step) = times[..., frame].T, spans[..., frame].T
            now, then = seen[:, frame], seen[:, frame + 1]
            # Equations 1 and 2 start from the measured state, and Equation 3 from its own last.
            flown = factual.free_step(time, now, span)
            predicted = self._with_contact(factual, time, span, now, flown, flown)
            forecast = counterfactual.frame(clock, forecast, step)
            terms = [predicted - then, forecast - other[:, frame + 1]]
            if self._difference is not None:  # Equation 4
                free = counterfactual.free_step(clock, carried, step)
                if isinstance(self._difference, DifferenceNetwork):
                    apart = carried - now
                    apart = self._difference.step(settings.difference, apart, masses, both, step)
                else:
                    apart = free - flown
                # The factual run's impulses are taken out, or each would strike both runs.
                moved = torch.where(both[:, None], then - (predicted - flown) + apart, free)
                carried = self._with_contact(counterfactual, clock, step, carried, free, moved)
                terms.append(carried - other[:, frame + 1])
            errors.append(torch.stack(terms, 1))
        scored = present[[0, 1, 1][: errors[0].shape[1]], None, :, None]
        return torch.stack(errors, 2).where(scored, 0.0) * torch.tensor(self._weights)

    def _with_contact(
        self,
        equations: Equations,
        time: Tensor,
        span: Tensor,
        start: Tensor,
        free: Tensor,
        moved: Tensor,
    ) -> Tensor:
        """`moved` after the frame's contacts. The model's flight from `start` ends at `free`."""
        if self._scene.timing == "step":
            return equations.collide(time + span, moved, span)
        return moved + (equations.frame(time, start, span) - free)

    def _engine(self, present: Array) -> DifferentiableEngine:
        """Type III: the edges of absent bodies are masked."""
        absent = tuple(np.flatnonzero(~present).tolist())
        if absent not in self._engines:
            masked = self._scene.without(bodies=absent)
            self._engines[absent] = DifferentiableEngine(masked, solver=self._solver)
        return self._engines[absent]
