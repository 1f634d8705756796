"""The coordinates in which the posterior over the unknowns is closest to a Gaussian."""

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.prior import Prior, Quantiles
from scmdyn.graph.quantiles import SCORES
from scmdyn.graph.scene import Scene

_STRAIGHT = 3.0  # the scores within which a length's coordinate is linear in it


class Coordinates:
    """A coordinate is the unknown's prior score, except that it is linear in a length.

    Contact fixes the sum of two radii very closely. In scores, that ridge would be curved.
    """

    def __init__(self, scene: Scene) -> None:
        self.prior = Prior(scene)
        #: For each column of values, a body that it acts on or through, or -1 if it has none.
        self.bodies = np.full(len(scene.known), -1)
        for placement in scene.placements:
            if placement.ends and min(placement.ends) < len(scene.bodies):
                for columns in placement.columns.values():
                    self.bodies[columns] = min(placement.ends)
        lengths = [
            column
            for parameter in scene.parameters.values()
            if parameter.domain.is_length
            for columns in parameter.columns.values()
            for column in columns
        ]
        self._lengths = np.flatnonzero(np.isin(self.prior.column, lengths))
        inner = np.clip(SCORES, -_STRAIGHT, _STRAIGHT)
        table = Quantiles(self.prior.table[self._lengths])
        zeros = np.zeros(len(table))
        straight = (table.at(inner[:, None] + zeros) - table.at(zeros)) / table.slope(zeros)
        self._table = Quantiles(straight.T + (SCORES - inner))

    def __len__(self) -> int:
        return len(self.prior)

    def scores(self, coordinates: Array) -> Array:
        if not len(self._lengths):
            return coordinates
        scores, own = coordinates.copy(), coordinates[..., self._lengths]
        within = np.clip(own, self._table.table[:, 0], self._table.table[:, -1])
        scores[..., self._lengths] = self._table.scores_of(within) + (own - within)
        return scores

    def log_slopes(self, scores: Array) -> Array:
        """The log of the rate at which each coordinate grows with its score."""
        slopes = np.zeros(scores.shape)
        if len(self._lengths):
            slopes[..., self._lengths] = np.log(self._table.slope(scores[..., self._lengths]))
        return slopes

    def values(self, coordinates: Array) -> Array:
        return self.prior.values(self.scores(coordinates))
