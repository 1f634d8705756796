"""What a forecast knows about touching, which its frames do not show."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.geometry import Geometry
from scmdyn.model.run import Run

# Of the sum of two radii. The rigid engine lets bodies that rest on each other hover or sink.
_RESTING, _RESTING_SOLIDS = 1e-4, 0.02


@dataclass(frozen=True, eq=False)
class Touching:
    """One run's `impacts` in all draws, with the median `values` and the edges that are `cut`."""

    run: Run
    values: Array
    cut: frozenset[int]
    impacts: Array
    draws: int

    def __deepcopy__(self, memo: Any) -> "Touching":
        return self

    def first_impacts(self) -> Array:
        """`[draw, contact]`: the time of the first impact, and infinity if there is none."""
        times = np.full((self.draws, len(self.run.scene.contacts)), np.inf)
        np.minimum.at(times, (self.impacts["draw"], self.impacts["contact"]), self.impacts["time"])
        return times

    def resting(self, position: Array, orientation: Array | None) -> Array:
        """`[draw, contact]`: whether its ends lie against each other, for one frame's states."""
        scene = self.run.scene
        geometry = Geometry(scene.without(edges=self.cut))
        values = np.broadcast_to(self.values, (len(position), len(self.values)))
        turns = None if orientation is None else np.nan_to_num(orientation)
        gaps, _ = geometry.gaps(values, np.nan_to_num(position), turns)
        close = np.zeros((len(position), len(scene.contacts)), bool)
        tolerance = _RESTING_SOLIDS if scene.rigid else _RESTING
        close[:, geometry.indices] = gaps < tolerance * geometry.reaches(values)
        there = np.isfinite(geometry.places(values, position)[..., 0])
        ends = np.array([contact.ends for contact in scene.contacts], np.intp).reshape(-1, 2)
        return close & there[:, ends].all(axis=-1)


#: The key in `forecast.draws.encoding` of each episode's `Touching`. xarray carries it through
#: selections, and neither compares it nor writes it to files.
TOUCHING = "scmdyn_touching"
