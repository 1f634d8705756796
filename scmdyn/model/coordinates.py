"""The coordinates in which the posterior over the unknowns is closest to a Gaussian."""

from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.prior import Prior, Quantiles
from scmdyn.graph.quantiles import SCORES
from scmdyn.graph.scene import Scene

_STRAIGHT = 3.0  # the scores within which a length's coordinate is linear in it


class Levels(NamedTuple):
    """A discrete unknown's possible `values`, with their `coordinates`, `scores` and `chances`."""

    values: Array
    coordinates: Array
    scores: Array
    chances: Array


class Coordinates:
    """A coordinate is the unknown's prior score, with two exceptions.

    It is linear in a length. Contact fixes the sum of two radii very closely, and in scores that
    ridge would be curved.

    A discrete unknown is relaxed to a continuous one, so that the motion has a slope along it. Its
    coordinate is its standardised log, or its standardised value if it can be zero or less.
    """

    def __init__(self, scene: Scene) -> None:
        self.prior = prior = Prior(scene)
        lengths = [
            columns
            for parameter in scene.parameters.values()
            if parameter.domain.is_length
            for columns in parameter.columns.values()
        ]
        is_length = np.isin(prior.column, np.concatenate([[], *lengths]))
        self._lengths = np.flatnonzero(is_length & ~prior.discrete)
        inner = np.clip(SCORES, -_STRAIGHT, _STRAIGHT)
        table = Quantiles(prior.table[self._lengths])
        zeros = np.zeros(len(table))
        straight = (table.at(inner[:, None] + zeros) - table.at(zeros)) / table.slope(zeros)
        self._straight = Quantiles(straight.T + (SCORES - inner))
        #: The levels of each discrete component.
        self.levels: dict[int, Levels] = {}
        relaxed = prior.table.copy()
        for component in prior.chances:
            self.levels[component], relaxed[component] = _relaxed(*prior.levels(component))
        self._relaxed = Quantiles(relaxed)

    def __len__(self) -> int:
        return len(self.prior)

    def scores(self, coordinates: Array) -> Array:
        """Standard normal under the prior. That of a discrete unknown is its coordinate."""
        if not len(self._lengths):
            return coordinates
        scores, own, table = coordinates.copy(), coordinates[..., self._lengths], self._straight
        within = np.clip(own, table.table[:, 0], table.table[:, -1])
        scores[..., self._lengths] = table.scores_of(within) + (own - within)
        return scores

    def of_scores(self, scores: Array) -> Array:
        """The inverse of `scores`."""
        coordinates = scores.copy()
        coordinates[..., self._lengths] = self._straight.at(scores[..., self._lengths])
        return coordinates

    def of_unknowns(self, unknowns: Array) -> Array:
        """The inverse of `unknowns`."""
        coordinates = self.of_scores(self.prior.scores_of(unknowns))
        for component, levels in self.levels.items():
            own = unknowns[..., component]
            coordinates[..., component] = np.interp(own, levels.values, levels.coordinates)
        return coordinates

    def log_slopes(self, scores: Array) -> Array:
        """The log of the rate at which each coordinate grows with its score."""
        slopes = np.zeros(scores.shape)
        if len(self._lengths):
            slopes[..., self._lengths] = np.log(self._straight.slope(scores[..., self._lengths]))
        return slopes

    def unknowns(self, coordinates: Array) -> Array:
        """Each unknown's value. At the coordinate of a level, it is that level exactly."""
        unknowns = self._relaxed.at(self.scores(coordinates))
        for component, levels in self.levels.items():
            level = self.nearest(component, coordinates[..., component])
            on_it = np.abs(levels.coordinates[level] - coordinates[..., component]) < 1e-10
            np.copyto(unknowns[..., component], levels.values[level], where=on_it)
        return unknowns

    def values(self, coordinates: Array) -> Array:
        return self.prior.fill(self.unknowns(coordinates))

    def nearest(self, component: int, coordinate: Array) -> Array:
        """The index of a discrete component's nearest level."""
        own = self.levels[component].coordinates
        return np.searchsorted((own[1:] + own[:-1]) / 2, coordinate)


def _relaxed(values: Array, chances: Array, scores: Array) -> tuple[Levels, Array]:
    """The levels, and the value at each coordinate in `SCORES`."""
    if len(values) == 1:
        return Levels(values, np.zeros(1), scores, chances), np.full(len(SCORES), values[0])
    # Every level must be within the search's reach, so rare ones count as much as common ones.
    places = np.log(values) if values[0] > 0 else values
    spread = places.std()
    # The lowest level lies on a point of the table, so that a slope there is that above it.
    lowest = SCORES[np.searchsorted(SCORES, (places[0] - places.mean()) / spread)]
    table = places[0] + spread * (SCORES - lowest)
    if values[0] > 0:
        table = np.exp(table)
    elif values[0] == 0:  # it may be something that cannot be negative
        table = np.maximum(table, 0.0)
    return Levels(values, lowest + (places - places[0]) / spread, scores, chances), table
