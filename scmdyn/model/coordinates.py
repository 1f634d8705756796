"""The coordinates in which the posterior over the unknowns is closest to a Gaussian."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from scmdyn._arrays import Array
from scmdyn._compiling import cached
from scmdyn.graph.prior import Prior, Quantiles
from scmdyn.graph.quantiles import SCORES
from scmdyn.graph.scene import Scene
from scmdyn.model.slabs import gates_of, slabs_of

_STRAIGHT = 3.0  # the scores within which a length's coordinate is linear in it
_GAP = 3.0  # how many times lower than on both sides the density is at a gap
_FARTHEST = 10.0  # the log of the most that a relaxed value exceeds its levels by


class Levels(NamedTuple):
    """A discrete unknown's possible `values`, with their `coordinates`, `scores` and `chances`.

    One unit of the coordinate is a `spread` of the value, or of its log if all values are positive.
    """

    values: Array
    coordinates: Array
    scores: Array
    chances: Array
    spread: float
    floor: float = -np.inf  # below which the relaxed value does not go

    def nearest(self, coordinate: Array) -> Array:
        order = self.coordinates.argsort()  # those of a category are in no order
        places = self.coordinates[order]
        return order[np.searchsorted((places[1:] + places[:-1]) / 2, coordinate)]

    def at(self, coordinate: Array) -> Array:
        """The relaxed value. At the coordinate of a level, it is that level exactly."""
        level, lowest = self.nearest(coordinate), self.values[0]
        beyond = self.spread * (coordinate - self.coordinates[level])
        if lowest > 0:
            return self.values[level] * np.exp(np.minimum(beyond, _FARTHEST))
        return np.maximum(self.values[level] + beyond, self.floor)


class Coordinates:
    """A coordinate is the unknown's prior score, with these exceptions.

    It is linear in a length. Contact fixes the sum of two radii very closely, and in scores that
    ridge would be curved.

    A discrete unknown is relaxed to a continuous one, so that the motion has a slope along it. Its
    coordinate is its standardised log, or its standardised value if it can be zero or less.

    Whether a part exists is relaxed to a factor of its force, less 1. Where the part has a strength
    of its own, the two are one of the `slabs`, unless only one of them is among the `pooled`.
    """

    def __init__(self, scene: Scene, pooled: Array | None = None, slabs: bool = True) -> None:
        self.prior = prior = Prior(scene)
        self._known = scene.known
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
        self.levels = {component: _levels(*prior.levels(component)) for component in prior.chances}
        for component, category in prior.categories.items():
            own = self.levels[component]
            self.levels[component] = own._replace(coordinates=category.coordinates, floor=-np.inf)
        #: Those that say whether a part exists, each with the components that the part reads.
        self.gates = gates_of(scene, prior)
        for gate in self.gates.keys() & self.levels.keys():
            own = self.levels[gate]
            self.levels[gate] = own._replace(coordinates=own.values - 1, spread=1.0, floor=-np.inf)
        #: By their gates. The strength of a slab has a score for its coordinate, and no levels.
        self.slabs = {
            slab.gate: slab
            for slab in (slabs_of(scene, prior) if slabs else ())
            if pooled is None or pooled[slab.gate] == pooled[slab.strength]
        }
        for slab in self.slabs.values():
            self.levels.pop(slab.strength, None)

    def __len__(self) -> int:
        return len(self.prior)

    @cached_property
    def humps(self) -> dict[int, list[tuple[float, float]]]:
        """For each prior that has gaps, the centre and the sd of the score in each of its modes."""
        smooth = np.flatnonzero(~self.prior.discrete).tolist()
        return {k: own for k in smooth if (own := _humps(self.prior.table[k]))}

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
        for gate, slab in self.slabs.items():
            product = slab.product_at(coordinates[..., slab.strength])
            coordinates[..., gate] = unknowns[..., gate] * product
        return coordinates

    def level(self, component: int, coordinate: Array) -> Array:
        """The number of the level at which a discrete component is."""
        if component in self.slabs:
            return (coordinate != 0).astype(np.intp)
        return self.levels[component].nearest(coordinate)

    def log_slopes(self, scores: Array) -> Array:
        """The log of the rate at which each coordinate grows with its score."""
        slopes = np.zeros(scores.shape)
        if len(self._lengths):
            slopes[..., self._lengths] = np.log(self._straight.slope(scores[..., self._lengths]))
        return slopes

    def unknowns(self, coordinates: Array) -> Array:
        """Each unknown's value."""
        unknowns = self.prior.at(self.scores(coordinates))
        for component, levels in self.levels.items():
            category = self.prior.categories.get(component)
            relaxed = levels.at if category is None else category.relaxed
            unknowns[..., component] = relaxed(coordinates[..., component])
        for gate, slab in self.slabs.items():
            own = coordinates[..., gate], coordinates[..., slab.strength]
            unknowns[..., gate], unknowns[..., slab.strength] = slab.relaxed(*own)
        return unknowns

    def values(self, coordinates: Array) -> Array:
        prior = self.prior
        if self.levels or prior.formulas or coordinates.ndim != 2:
            return prior.fill(self.unknowns(coordinates))
        scores = np.ascontiguousarray(self.scores(coordinates))
        return _values(scores, prior.table, SCORES[0], SCORES[1], prior.source, self._known)


@cached(nogil=True, error_model="numpy")
def _values(
    scores: Array, table: Array, lowest: float, second: float, source: Array, known: Array
) -> Array:
    """`Prior.values` of continuous unknowns, which the search asks for thousands of times."""
    values, unknowns = np.empty((len(scores), len(known))), np.empty(len(table))
    for draw in range(len(scores)):
        for component, row in enumerate(table):
            score = min(scores[draw, component], -lowest)
            place = (score - lowest) / (second - lowest) if score > lowest else 0.0
            cell = min(int(place), len(row) - 2)
            unknowns[component] = row[cell] + (place - cell) * (row[cell + 1] - row[cell])
        for column, component in enumerate(source):
            values[draw, column] = known[column] if component < 0 else unknowns[component]
    return values


def _humps(quantiles: Array) -> list[tuple[float, float]]:
    """The median and half the central 68% of the scores, between each two gaps."""
    inner = np.abs(SCORES) <= _STRAIGHT
    scores = SCORES[inner]
    widths = np.diff(quantiles[inner]) / np.diff(ndtr(scores))  # one over the density
    before, after = np.minimum.accumulate(widths), np.minimum.accumulate(widths[::-1])[::-1]
    wide = widths > _GAP * np.maximum(before, after)
    if not wide.any() or widths.min() <= 0:
        return []
    stretches = np.split(np.arange(len(wide)), np.flatnonzero(np.diff(wide)) + 1)
    gaps = np.array([own[widths[own].argmax()] for own in stretches if wide[own[0]]])
    edges = np.concatenate([[0.0], ndtr((scores[gaps] + scores[gaps + 1]) / 2), [1.0]])
    low, middle, high = ndtri(edges[:-1] + np.outer(ndtr([-1, 0, 1]), np.diff(edges)))
    return list(zip(middle.tolist(), ((high - low) / 2).tolist(), strict=True))


def _levels(values: Array, chances: Array, scores: Array) -> Levels:
    """Every level must be within the search's reach, so rare ones count as much as common ones."""
    places = np.log(values) if values[0] > 0 else values
    coordinates = (places - places.mean()) / (places.std() or 1.0)
    floor = 0.0 if values[0] == 0 else -np.inf  # it may be something that cannot be negative
    return Levels(values, coordinates, scores, chances, float(places.std()), floor)
