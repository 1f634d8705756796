"""Tokens, the noisy measurements of unknowns that they carry, and a first fit to those."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.prior import Prior

_SECANT = 0.25  # half the step in a score over which a slope is taken
_TOLERATED = 3.0  # a reading this many sd from the fit has half its weight
_LONGEST_STEP = 1.5  # in any one score


class Channel(IntEnum):
    """What a reading measures."""

    MASS_RATIO = 0
    RESTITUTION = 1
    FRICTION = 2
    REACH = 3
    INERTIA = 4
    ROD_LENGTH = 5
    BEND_2 = 6  # the part of a flight's path that has this polynomial degree
    BEND_3 = 7
    BEND_4 = 8
    BEND_5 = 9


class Tokens(NamedTuple):
    """Moments in the life of a body. `twin` is the other body's token of a contact, or its own."""

    run: Array
    body: Array
    time: Array
    twin: Array
    features: Array


class Readings(NamedTuple):
    """Each says that `coefficients[reading] @ coordinates` is `target`, give or take `sd`.

    The coordinates are the unknowns' values, or for a `logarithmic` reading the logarithms of
    those that are positive. They are counted from the prior's median.
    """

    run: Array
    token: Array
    channel: Array
    logarithmic: Array
    coefficients: Array
    target: Array
    sd: Array

    @classmethod
    def joined(cls, parts: Sequence["Readings"]) -> "Readings":
        """All the readings, in order of run."""
        order = np.argsort(np.concatenate([part.run for part in parts]), kind="stable")
        return cls(*(np.concatenate(field)[order] for field in zip(*parts, strict=True)))


def positive(prior: Prior) -> Array:
    return prior.table[:, 0] > 0


def coordinates(prior: Prior, scores: Array) -> tuple[Array, Array]:
    """The coordinates and their slopes against the scores, as `[logarithmic, run, component]`."""
    logged = positive(prior)
    points = [np.zeros_like(scores), scores, scores - _SECANT, scores + _SECANT]
    values = prior.at(np.stack(points))
    logs = np.where(logged, np.log(np.where(logged, values, 1.0)), values)
    slope = (logs[3] - logs[2]) / (2 * _SECANT)
    plain_slope = np.where(logged, values[1], 1.0) * slope
    return np.stack([values[1] - values[0], logs[1] - logs[0]]), np.stack([plain_slope, slope])


def coefficients_of(
    prior: Prior, columns: Array, weights: Array, logarithmic: bool = False
) -> Array:
    """`weights[reading, term]` on `columns[reading, term]` (-1 for none), by unknown."""
    source = np.append(prior.source, -1)[columns]
    found = np.zeros((len(columns), len(prior) + 1))
    for term in range(columns.shape[1]):
        found[np.arange(len(columns)), source[:, term]] += weights[:, term]
    for column, slopes in _formula_slopes(prior, logarithmic).items():
        found[:, :-1] += np.outer((weights * (columns == column)).sum(axis=1), slopes)
    return found[:, :-1]


def _formula_slopes(prior: Prior, logarithmic: bool) -> dict[int, Array]:
    """Each computed column against the coordinates, by secants over one prior sd to each side."""
    if not prior.formulas:
        return {}
    scores = np.stack([np.eye(len(prior)), -np.eye(len(prior))])
    high, low = prior.values(scores)
    ends = coordinates(prior, scores)[0][int(logarithmic)].diagonal(axis1=1, axis2=2)
    with np.errstate(all="ignore"):
        slopes = (np.log(high / low) if logarithmic else high - low).T / (ends[0] - ends[1])
    slopes = np.where(np.isfinite(slopes) & ~prior.discrete, slopes, 0.0)
    return {formula.column: slopes[formula.column] for formula in prior.formulas}


def linearised(prior: Prior, readings: Readings, scores: Array) -> tuple[Array, Array]:
    """Each reading's slopes against the scores and its residual, in units of its sd."""
    where = readings.logarithmic.astype(np.intp), readings.run
    place, slope = (array[where] for array in coordinates(prior, scores))
    residual = readings.target - np.einsum("np,np->n", readings.coefficients, place)
    return readings.coefficients * slope / readings.sd[:, None], residual / readings.sd


def ranks(groups: Array) -> Array:
    """Each entry's place among its equals in the sorted `groups`."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)


def first_fit(prior: Prior, readings: Readings, scores: Array, rounds: int) -> Array:
    """Moves `scores[run, component]` towards the mode, by Gauss–Newton with Cauchy errors."""
    useful = readings.coefficients.any(axis=1)
    readings = Readings(*(field[useful] for field in readings))
    rank = ranks(readings.run)
    rows = np.zeros((len(scores), rank.max(initial=0) + 1, len(prior) + 1))
    for done in range(rounds):
        slopes, residual = linearised(prior, readings, scores)
        weight = (1 + (residual / _TOLERATED) ** 2) ** -0.5
        if not done:  # a reading is no outlier merely because the fit has not yet moved
            weight = (1 + (residual / _TOLERATED) ** 2 + 0.01 * (slopes**2).sum(axis=1)) ** -0.5
        rows[readings.run, rank] = np.column_stack([slopes, residual]) * weight[:, None]
        gram = rows.mT @ rows
        pull = gram[:, :-1, -1:] - scores[..., None]
        step = np.linalg.solve(gram[:, :-1, :-1] + np.eye(len(prior)), pull)[..., 0]
        longest = np.abs(step).max(axis=1, initial=_LONGEST_STEP, keepdims=True)
        scores = scores + step * _LONGEST_STEP / longest
    return scores
