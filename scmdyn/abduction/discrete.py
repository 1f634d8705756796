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
from scmdyn.model.gaussians import Gaussian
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

    `spreads[atom]` are factors of their covariance, and `point` is where they are linearised. Slabs
    come last, and of them the strongest last, as each absent edge tells more about the others.
    """

    def __init__(self, start: Start, spreads: Array, point: Array) -> None:
        self._start, covariances = start, spreads @ spreads.mT
        sds = np.sqrt(covariances[0].diagonal())
        correlated = np.abs(covariances[0]) > _CORRELATED * np.outer(sds, sds)
        _, clusters = connected_components(correlated)
        is_slab = np.isin(start.discrete, list(start.coordinates.slabs))
        self._order = np.lexsort([np.where(is_slab, np.abs(point) / sds, clusters), is_slab])
        ordered = covariances[:, self._order[:, None], self._order] + 1e-14 * np.eye(len(sds))
        self._whiteners = np.linalg.inv(np.linalg.cholesky(ordered))
        # The Gaussian holds the relaxed prior, which the true one replaces.
        relaxed = start.gaussian or Gaussian.standard(len(start.owns))
        self._relaxed_means = relaxed.mean[-len(sds) :][self._order]
        self._relaxed_sds = relaxed.cholesky.diagonal()[-len(sds) :][self._order]
        self._groups = list(self._grouped(start, clusters[self._order[: np.sum(~is_slab)]]))

    def __len__(self) -> int:
        return len(self._start.enumerated)

    def chosen(
        self, means: Array, normals: Array | None, atoms: Array | None = None
    ) -> tuple[Array, Array]:
        """Coordinates `[draw, enumerated]` and the log of their probability, for Gaussians with
        those `means`. Each group is picked by one of the `normals`, or without them is at its best.
        """
        start, result, rows = self._start, means.copy(), np.arange(len(means))
        atoms = np.zeros(len(means), np.intp) if atoms is None else atoms
        places = len(self) - len(self._order) + self._order
        means = means[:, places]
        found, log_chance = means.copy(), np.zeros(len(means))

        def likelihood(members: slice) -> tuple[Array, Array]:
            """Given the earlier choices: its pull in each draw, and its precision for each atom."""
            found[:, members] = 0.0
            whiteners, own = self._whiteners[:, members], self._whiteners[:, members, members]
            pull = np.einsum("dmn,dn->dm", (own.mT @ whiteners)[atoms], means - found)
            relaxed = self._relaxed_sds[members] ** -2.0
            return pull - relaxed * self._relaxed_means[members], own.mT @ own - np.diag(relaxed)

        for members, settings, log_prior in self._groups:
            pull, precision = likelihood(members)
            squares = np.sum(settings @ precision * settings, axis=-1)[atoms]
            heights = log_softmax(log_prior + pull @ settings.T - squares / 2, axis=1)
            if normals is None:
                picked = heights.argmax(axis=1)
            else:
                shares = ndtr(normals[:, places[members.start], None])
                picked = np.sum(np.exp(heights).cumsum(axis=1)[:, :-1] < shares, axis=1)
            found[:, members] = settings[picked]
            log_chance += heights[rows, picked]
        for row, place in enumerate(places):
            if slab := start.coordinates.slabs.get(start.enumerated[place]):
                pull, precision = likelihood(slice(row, row + 1))
                strength, prior = (
                    start.enumerated.index(slab.strength),
                    start.gate_priors[slab.gate],
                )
                own = None if normals is None else normals[:, [place, strength]]
                drawn = slab.drawn(pull[:, 0], precision[atoms, 0, 0], prior, own)
                found[:, row], result[:, strength] = drawn.product, drawn.score
                log_chance += drawn.log_density
        result[:, places] = found
        return result, log_chance

    def _grouped(self, start: Start, clusters: Array) -> Iterator[_Group]:
        listed = (start.discrete[i] for i in self._order[: len(clusters)])
        counts = [len(start.coordinates.levels[component].values) for component in listed]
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
        log_prior = np.log(chances).sum(axis=1)
        if start.belief is not None:
            own = len(start.owns) - len(start.discrete) + self._order[members]
            log_prior += start.belief.marginal(own).log_ratio(scores)
        sure = np.isin(np.take(start.discrete, self._order[members]), start.sure)
        possible = (settings[:, sure] == settings[-1, sure]).all(axis=1)
        return _Group(members, settings[possible], log_prior[possible])
