"""Draws discrete unknowns by enumeration, each setting with its Laplace evidence.

The smoother treats them as continuous. Its Gaussian, over their relaxed prior, is then their
likelihood, with the state and all other unknowns integrated out.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import log_softmax, ndtr

from scmdyn._arrays import Array
from scmdyn.model.start import Start

_MOST_SETTINGS = 256  # of the unknowns that are enumerated together
_CORRELATED = 0.1


class _Group(NamedTuple):
    """Unknowns, as a slice of all in their order, and each setting's coordinates and log prior."""

    members: slice
    settings: Array
    log_prior: Array


class Enumeration:
    """Chooses a start's discrete unknowns a group at a time, each given those before it.

    `spread` is a factor of their covariance.
    """

    def __init__(self, start: Start, spread: Array) -> None:
        covariance = spread @ spread.T
        sds = np.sqrt(covariance.diagonal())
        _, clusters = connected_components(np.abs(covariance) > _CORRELATED * np.outer(sds, sds))
        self._order = np.argsort(clusters, kind="stable")
        ordered = covariance[np.ix_(self._order, self._order)]
        self._whitener = np.linalg.inv(np.linalg.cholesky(ordered + 1e-14 * np.eye(len(sds))))
        self._groups = list(self._grouped(start, clusters[self._order]))

    def __len__(self) -> int:
        return len(self._order)

    def chosen(self, means: Array, normals: Array | None) -> tuple[Array, Array]:
        """Coordinates `[draw, unknown]` and the log of their probability, for Gaussians with those
        `means`. Each group is picked by one of the `normals`, or without them is at its best.
        """
        means, rows = means[:, self._order], np.arange(len(means))
        found, log_chance = means.copy(), np.zeros(len(means))
        for members, settings, log_prior in self._groups:
            found[:, members] = 0.0
            centres = (means - found) @ self._whitener[members].T
            white = settings @ self._whitener[members, members].T
            squares = np.square(white).sum(axis=1) - 2 * centres @ white.T
            heights = log_softmax(log_prior - squares / 2, axis=1)
            if normals is None:
                picked = heights.argmax(axis=1)
            else:
                shares = ndtr(normals[:, members.start, None])
                picked = np.sum(np.exp(heights).cumsum(axis=1)[:, :-1] < shares, axis=1)
            found[:, members] = settings[picked]
            log_chance += heights[rows, picked]
        return found[:, np.argsort(self._order)], log_chance

    def _grouped(self, start: Start, clusters: Array) -> Iterator[_Group]:
        counts = [len(start.coordinates.levels[start.discrete[i]].values) for i in self._order]
        first = 0
        for end in range(1, len(counts) + 1):
            full = np.prod(counts[first : end + 1]) > _MOST_SETTINGS
            if end == len(counts) or full or clusters[end] != clusters[first]:
                yield self._group(start, slice(first, end))
                first = end

    def _group(self, start: Start, members: slice) -> _Group:
        levels = [start.coordinates.levels[start.discrete[i]] for i in self._order[members]]
        settings, scores, chances = (
            np.array(list(product(*(getattr(each, name) for each in levels))))
            for name in ("coordinates", "scores", "chances")
        )
        # The Gaussian holds the relaxed prior, a standard normal, which the true one replaces.
        log_prior = np.log(chances).sum(axis=1) + np.square(settings).sum(axis=1) / 2
        if start.belief is not None:
            own = len(start.owns) - len(start.discrete) + self._order[members]
            log_prior += start.belief.marginal(own).log_ratio(scores)
        return _Group(members, settings, log_prior)
