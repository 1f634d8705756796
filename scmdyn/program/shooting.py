"""The Pyro program of solids, whose model has its process noise integrated out."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyro
import torch
from torch import Tensor

from scmdyn._arrays import Array
from scmdyn.model.draws import Draws
from scmdyn.model.shooting import ShootingModel
from scmdyn.model.stage import Step
from scmdyn.model.state_space import StateSpaceModel
from scmdyn.program.numerical import numerically
from scmdyn.program.program import Program, side_by_side


def program_of(model: StateSpaceModel, plated: bool) -> Program:
    return (ShootingProgram if isinstance(model, ShootingModel) else Program)(model, plated)


class ShootingProgram(Program):
    """The data enter at the factor "track". Its "states" restart from the track at each knot."""

    model: ShootingModel

    def _weigh(self, inputs: Tensor, states: Tensor, sds: Tensor) -> None:
        sizes = np.append(self._input_sizes, np.ones(sds.shape[-1]))
        both = side_by_side([inputs, sds.log()])
        each = [
            numerically(partial(self._log_marginal, index), own, sizes)
            for index, own in enumerate(both.unbind(-2))
        ]
        pyro.factor("track", self.own(torch.stack(each, -1), 0))

    def _log_marginal(self, index: int, inputs: Array) -> Array:
        """Of one run, from rows of (values, first state, the log of `sds`)."""
        (start, shots), layout = self.model.episodes[index], self.model.layout
        values, state, logs = np.hsplit(inputs, [len(self._value_sizes), len(self._input_sizes)])
        vector, sds, none = np.zeros((len(inputs), len(layout.sizes))), np.exp(logs), np.empty(0)
        vector[:, layout.state] = state
        step = Step(vector, values, none, none, none)
        found = start.log_marginal(step, sds)
        for shot in shots:
            step = shot.step(step.vector, values, none)
            found += shot.log_marginal(step, sds)
        return found

    def _draws(self, index: int, inputs: Array, sds: Array) -> Draws:
        track, foretold = self.model.tracks[index].mean, self._path(index, inputs).states
        states = np.where(np.isnan(track), foretold, track)
        return replace(super()._draws(index, inputs, sds), states=states, disturbance=None)
