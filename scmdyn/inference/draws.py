"""What abduction gives: draws of everything that one run leaves unknown."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from scmdyn._arrays import Array
from scmdyn.graph.prior import Prior
from scmdyn.inference.opening import Opening
from scmdyn.inference.run import Run


@dataclass(frozen=True, eq=False)
class Draws:
    """Arrays over `draw`, which runs through each chain in turn.

    `unknowns[draw, component]` are values, `start[draw, :]` the scores of the first state, and
    `disturbance[draw, stretch, 2, body, freedom]` the drifts and kicks. `correlation` is that of
    the noise in neighbouring frames.
    """

    run: Run
    unknowns: Array
    start: Array
    disturbance: Array
    scales: Mapping[str, Array]
    log_density: Array
    correlation: float = 0.0

    def __len__(self) -> int:
        return len(self.start)

    @cached_property
    def values(self) -> Array:
        return Prior(self.run.scene).fill(self.unknowns)

    @cached_property
    def state(self) -> Array:
        return Opening(self.run).state(self.values, self.start)
