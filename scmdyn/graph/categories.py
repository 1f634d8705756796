"""A discrete unknown that is read by formulas alone, such as the number of a material.

Its values may be mere labels, which a function cannot take between and whose order means nothing.
The smoother needs a slope along it all the same. So its levels are laid out by what is computed
from them, and between two levels it is the computed values that are interpolated.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.parameters.computed import Formula

# A relaxed value is its nearest level, plus this share of the least gap between levels for each
# unit of the coordinate beyond that level's. So it never reaches another level.
_OFFSET = 1e-2
_FARTHEST = 10.0  # that a coordinate is taken beyond the outermost levels
_APART = 1e-3  # the least gap between coordinates, which parts levels that compute the same


class Category(NamedTuple):
    """The possible `values`, in ascending order, and each one's coordinate."""

    values: Array
    coordinates: Array

    @classmethod
    def of(cls, values: Array, computed: Array) -> "Category":
        """The coordinates are the standardised logs of what is `computed`, where it has logs."""
        places = np.log(computed) if (computed > 0).all() else computed
        ranks = places.argsort(kind="stable").argsort()
        return cls(values, (places - places.mean()) / (places.std() or 1.0) + _APART * ranks)

    def relaxed(self, coordinate: Array) -> Array:
        level = _nearest(self.coordinates, coordinate)
        beyond = np.clip(coordinate - self.coordinates[level], -_FARTHEST, _FARTHEST)
        return self.values[level] + self._unit * beyond

    def between(self, relaxed: Array) -> tuple[Array, Array, Array]:
        """The nearest level, the next one on its side, and the share of the way to that."""
        level, order = _nearest(self.values, relaxed), self.coordinates.argsort()
        beyond, rank = (relaxed - self.values[level]) / self._unit, order.argsort()[level]
        upwards = ((beyond > 0) & (rank < len(order) - 1)) | (rank == 0)
        other = order[np.where(upwards, rank + 1, rank - 1)]
        share = beyond / (self.coordinates[other] - self.coordinates[level])
        return self.values[level], self.values[other], share

    @property
    def _unit(self) -> float:
        return _OFFSET * float(np.diff(self.values).min())


def interpolated(
    formula: Formula, values: Array, categories: Sequence[tuple[int, Category]]
) -> Array:
    """The formula, where its `categories`, each with a column, may lie between their levels."""
    placed = [(column, *category.between(values[..., column])) for column, category in categories]
    nearest = values.copy() if placed else values
    for column, level, _, _ in placed:
        nearest[..., column] = level
    found = here = formula.at(nearest)
    for column, level, other, share in placed:
        if share.any():
            nearest[..., column] = other
            there = formula.at(nearest)
            nearest[..., column] = level
            positive = (here > 0) & (there > 0)
            logs = np.log(np.divide(there, here, out=np.ones_like(here), where=positive))
            grown = found * np.exp(np.clip(share * logs, -_FARTHEST, _FARTHEST))
            found = np.where(positive, grown, found + share * (there - here))
    return found


def _nearest(places: Array, points: Array) -> Array:
    return np.abs(points[..., None] - places).argmin(axis=-1)
