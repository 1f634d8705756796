"""A stage that stands in for earlier ones, as the prior of a fixed-lag smoother does."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scmdyn._arrays import Array
from scmdyn.abduction.riccati import square_root
from scmdyn.model.coordinates import Coordinates
from scmdyn.model.stage import Layout, Residuals, Stage, Step

_LINEAR = 1e6  # it is linear, so its nudges may be large, and thin directions need that


@dataclass(frozen=True, eq=False)
class Summary:
    """The vector is `mean + factor @ control`, for standard normal controls."""

    layout: Layout
    coordinates: Coordinates
    mean: Array
    factor: Array
    frames = 0
    log_norm = 0.0

    @classmethod
    def before(cls, stage: Stage, mean: Array, covariance: Array) -> "Summary":
        factor = square_root(covariance, stage.layout.sizes)
        return cls(stage.layout, stage.coordinates, mean, factor)

    @property
    def width(self) -> int:
        return len(self.mean)

    @cached_property
    def residuals(self) -> Residuals:
        zeros = np.zeros(self.width, np.intp)
        return Residuals(zeros, zeros - 1, zeros + _LINEAR)

    def step(self, vector: Array, values: Array, control: Array, record: bool = False) -> Step:
        vector = self.mean + control @ self.factor.T
        values = self.coordinates.values(vector[:, self.layout.unknowns])
        hits = np.zeros((len(vector), len(self.layout.event_owners)), np.int64)
        return Step(vector, values, control.copy(), np.zeros((len(vector), 0)), hits)

    def log_factor(self, step: Step) -> float:
        return 0.0
