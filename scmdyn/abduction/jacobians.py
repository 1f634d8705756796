"""Sparse Jacobians of a stage, by finite differences.

In a crowd one rollout carries a nudge for every island, so their number does not grow with the
scene (Curtis, Powell and Reid 1974).
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from scmdyn._arrays import Array
from scmdyn.abduction import kernels
from scmdyn.abduction.islands import CROWD, islands_of
from scmdyn.abduction.wide_stages import WIDE
from scmdyn.model.stage import Point, Stage, Step
from scmdyn.model.start import Start
from scmdyn.model.transition import Transition

_TOUCHING = 1e-3  # a guard below this may be a lasting contact


class Jacobian(NamedTuple):
    """Some outputs' `values` at a point, and their slopes in compressed sparse rows.

    The columns are a stage's controls, and then the entries of its vector.
    """

    values: Array
    starts: Array
    columns: Array
    slopes: Array

    def matrix(self, width: int) -> Array | csr_array:
        """The slopes, in the form that is quicker to multiply by."""
        if len(self.values) > WIDE:
            return csr_array((self.slopes, self.columns, self.starts), (len(self.values), width))
        matrix = np.zeros((len(self.values), width))
        matrix[np.arange(len(matrix)).repeat(np.diff(self.starts)), self.columns] = self.slopes
        return matrix

    def at(self, by_controls: Array, by_vector: Array) -> Array:
        """The outputs `[draw, :]` that it foretells, for those changes."""
        return kernels.predicted(tuple(self), np.hstack([by_controls, by_vector]))

    def with_row(self, value: float, slopes: Array) -> "Jacobian":
        columns = np.flatnonzero(slopes)
        return Jacobian(
            np.append(self.values, value),
            np.append(self.starts, len(self.columns) + len(columns)),
            np.append(self.columns, columns),
            np.append(self.slopes, slopes[columns]),
        )


class Nudged(NamedTuple):
    """A `step` whose last draw is at the point, and in which `draws[i]` nudges input i.

    `islands` has each owner's island, and `sources` each input's, or -1 if it may act on any.
    """

    step: Step
    draws: Array
    nudges: Array
    sources: Array
    islands: Array

    def jacobian(self, outputs: Array, sizes: Array, owners: Array) -> Jacobian:
        """Of `outputs[draw, output]`, which have those typical sizes and owners."""
        inputs = self.draws, self.nudges, self.sources
        rows = kernels.sparse_slopes(outputs, sizes, self.islands[owners], *inputs)
        return Jacobian(outputs[-1].copy(), *rows)

    def slope(self, output: Array, owner: int) -> Array:
        """Of one `output[draw]`."""
        reaches = (self.sources < 0) | (self.sources == self.islands[owner])
        return np.nan_to_num((output[self.draws] - output[-1]) / self.nudges * reaches)


def nudged(stage: Stage, point: Point, near: float = _TOUCHING, record: bool = False) -> Nudged:
    """Islands are joined by the events that happen, and those whose guards come below `near`."""
    layout, inputs = stage.layout, np.concatenate([point.control, point.vector])
    nudges = layout.nudge * np.concatenate([stage.residuals.sizes[: stage.width], layout.sizes])
    if isinstance(stage, Start | Transition) and layout.units >= CROWD:
        centre = _stepped(stage, inputs[None])
        guards = stage.guards(centre.values[0], centre.states[0])
        islands = np.append(islands_of(layout, (centre.hits[0] > 0) | (guards < near).any(0)), -1)
        sources = islands[np.concatenate([stage.residuals.owners[: stage.width], layout.owners])]
        draws = _turns(sources)
        step = _stepped(stage, _spread(inputs, draws, nudges), record)
        if (step.hits == step.hits[-1]).all():  # no nudge made or undid an event
            return Nudged(step, draws, nudges, sources, islands)
    draws, anywhere = np.arange(len(inputs)), np.full(max(len(inputs), layout.units + 1), -1)
    step = _stepped(stage, _spread(inputs, draws, nudges), record)
    return Nudged(step, draws, nudges, anywhere[: len(inputs)], anywhere)


def _turns(sources: Array) -> Array:
    """For each input, a draw that no other input of its island has, nor any that acts anywhere."""
    order = np.argsort(sources, kind="stable")
    turns = np.empty(len(sources), np.intp)
    turns[order] = np.arange(len(sources)) - np.searchsorted(sources[order], sources[order])
    return turns + (sources >= 0) * np.sum(sources < 0)


def _spread(inputs: Array, draws: Array, nudges: Array) -> Array:
    spread = inputs[None].repeat(draws.max() + 2, axis=0)
    spread[draws, np.arange(len(inputs))] += nudges
    return spread


def _stepped(stage: Stage, inputs: Array, record: bool = False) -> Step:
    control, vector = inputs[:, : stage.width], inputs[:, stage.width :]
    values = stage.coordinates.values(vector[:, stage.layout.unknowns])
    return stage.step(vector, values, control, record)
