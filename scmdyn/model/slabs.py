"""An edge's existence and its strength, as one spike and slab (Mitchell and Beauchamp 1988).

The motion depends on their product, so in the two of them the likelihood is a curved ridge. In the
product it is close to a Gaussian, which tells both whether the part is there and how strong it is.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import log_expit, logit, ndtr, ndtri

from scmdyn._arrays import Array
from scmdyn.engines.probing import proportional
from scmdyn.graph.maybe import EXISTS
from scmdyn.graph.prior import Prior, Quantiles
from scmdyn.graph.quantiles import SCORES
from scmdyn.graph.scene import Scene
from scmdyn.physics.spring import Spring

_CELLS = 48  # of the histogram that strengths are drawn from
_REACH = 6.0  # sd of the likelihood that the histogram spans, to each side
_NARROWEST = 1e-9  # span of scores
_VAGUEST = 1e-6  # precision of a likelihood, against that of the relaxed prior
_STRONG = 1.5  # the score of the strength that is the unit of the product
_LOG_PEAK = -np.log(2 * np.pi) / 2
_WEAK = -2.0  # the score of the weakest likely strength
_TINY = 1e-100  # stands in for a strength of zero, so that the product can be divided by it


class GatePrior(NamedTuple):
    """The `log_odds` that the part is there, and the Gaussian over its strength's score."""

    log_odds: float
    mean: float = 0.0
    sd: float = 1.0


class SlabDraws(NamedTuple):
    """Coordinates `[draw]`, and their `log_density` in units of the standard normal's peak.

    `log_mass` is that of the likelihood under the prior, over the likelihood of a product of zero.
    """

    product: Array
    score: Array
    log_density: Array
    log_mass: Array


@dataclass(frozen=True, eq=False)
class Slab:
    """Two components of the prior, and the quantiles of the second.

    The coordinate of the `gate` is the product. That of the `strength` is its score, on which the
    motion then hardly depends.
    """

    gate: int
    strength: int
    quantiles: Quantiles

    @cached_property
    def unit(self) -> float:
        return float(np.abs(self.quantiles.at(np.array([[-_STRONG], [_STRONG]]))).max()) or 1.0

    def strength_at(self, score: Array) -> Array:
        strength = self.quantiles.at(score[..., None])[..., 0]
        return np.where(strength == 0, _TINY * self.unit, strength)

    def product_at(self, score: Array) -> Array:
        """The gate's coordinate where the part is there."""
        return self.strength_at(score) / self.unit

    def score_of(self, product: Array) -> Array:
        return np.interp(product * self.unit, self.quantiles.table[0], SCORES)

    def relaxed(self, product: Array, score: Array) -> tuple[Array, Array]:
        """`exists` and the strength, which multiply to the product whatever it is.

        Beyond the weakest likely strength the part is wholly there, so its damping does not grow.
        """
        strength, own = self.strength_at(score), self.product_at(score)
        if self.quantiles.table[0, 0] < 0:
            return product / own, strength
        weakest = self.product_at(np.minimum(score, _WEAK))
        between = self.unit * np.maximum(product, weakest)
        is_drawn = (product == 0) | (product == own)
        return np.minimum(product / weakest, 1.0), np.where(is_drawn, strength, between)

    def snapped(self, product: Array, score: Array) -> tuple[Array, Array]:
        """The nearest coordinates at which the part is either there or not."""
        implied = np.where(product == self.product_at(score), score, self.score_of(product))
        nearest = self.product_at(implied)
        there = np.abs(product - nearest) < np.abs(product)
        return np.where(there, nearest, 0.0), np.where(there, implied, score)

    def weighed(self, pull: float, precision: float, prior: GatePrior) -> tuple[Array, Array]:
        """The posterior of the product, as points and their log weights. The first is the spike.

        The log likelihood is `pull` × product − `precision` × product² / 2.
        """
        (edges,), (products,), (heights,) = self._histogram(np.array([pull]), precision, prior)
        log_weights = prior.log_odds + heights + np.log(np.diff(edges))
        return np.append(0.0, products), np.append(0.0, log_weights)

    def drawn(
        self, pull: Array, precision: Array | float, prior: GatePrior, normals: Array | None
    ) -> SlabDraws:
        """From the posterior, with such a likelihood for each draw.

        `normals[draw, 2]` decide whether the part is there, and its strength. Without them each
        takes its likeliest value.
        """
        edges, _, heights = self._histogram(pull, precision, prior)
        widths, top = np.diff(edges), heights.max(axis=1, keepdims=True)
        masses = np.exp(heights - top) * widths
        log_factor = top[:, 0] + np.log(masses.sum(axis=1))  # Bayes's, in favour of the part
        log_odds = prior.log_odds + log_factor
        if normals is None:
            there, white = log_odds > 0, np.zeros(len(pull))
            cell, within = masses.argmax(axis=1), np.full(len(pull), 0.5)
        else:
            there, white = normals[:, 0] > -ndtri(np.exp(log_expit(log_odds))), normals[:, 1]
            cell, within = _quantile(masses / masses.sum(axis=1, keepdims=True), ndtr(white))
        at = np.arange(len(pull)), cell
        score = np.where(there, edges[at] + within * widths[at], prior.mean + prior.sd * white)
        if_there = log_expit(log_odds) + heights[at] - log_factor - _LOG_PEAK
        if_not = log_expit(-log_odds) - white**2 / 2 - np.log(prior.sd)
        return SlabDraws(
            np.where(there, self.product_at(score), 0.0),
            score,
            np.where(there, if_there, if_not),
            log_expit(-prior.log_odds) - log_expit(-log_odds),
        )

    def _histogram(
        self, pull: Array, precision: Array | float, prior: GatePrior
    ) -> tuple[Array, Array, Array]:
        """The edges of cells of scores, each cell's product, and its log prior × likelihood."""
        pull, precision = pull[:, None], np.maximum(precision, _VAGUEST).reshape(-1, 1)
        edges = self._edges(pull / precision, precision**-0.5, prior)
        middles = (edges[:, 1:] + edges[:, :-1]) / 2
        products, white = self.product_at(middles), (middles - prior.mean) / prior.sd
        log_prior = _LOG_PEAK - white**2 / 2 - np.log(prior.sd)
        return edges, products, log_prior + (pull - precision * products / 2) * products

    def _edges(self, centre: Array, sd: Array, prior: GatePrior) -> Array:
        """`[draw, edge]`: scores that span the likelihood, or part a strength's listed values."""
        if self.quantiles.discrete[0]:
            steps = SCORES[1:][np.diff(self.quantiles.table[0]) > 0]
            edges = np.union1d(np.linspace(SCORES[0], SCORES[-1], _CELLS), steps)
            return np.tile(edges, (len(centre), 1))
        ends = self.score_of(centre + _REACH * sd * np.array([-1.0, 1.0]))
        low, high = np.clip(ends, *(prior.mean + prior.sd * SCORES[[0, -1]])).T
        return np.linspace(low, np.maximum(high, low + _NARROWEST), _CELLS + 1, axis=1)


def _quantile(chances: Array, shares: Array) -> tuple[Array, Array]:
    """The cell of each row's histogram in which its share ends, and how far through that cell."""
    below = chances.cumsum(axis=1) - chances
    cell = np.maximum(np.sum(below < shares[:, None], axis=1) - 1, 0)
    at = np.arange(len(cell)), cell
    return cell, np.clip((shares - below[at]) / np.maximum(chances[at], _TINY), 0.0, 1.0)


def gate_prior(gate: int, slab: Slab | None, prior: Prior) -> GatePrior:
    """As it was declared, or as earlier runs taught it."""
    if (belief := prior.belief) is None:
        return GatePrior(logit(prior.chances[gate][1]))
    log_odds = logit(belief.weights @ belief.chances[gate][:, 1])
    if slab is None:
        return GatePrior(log_odds)
    own = slab.strength
    return GatePrior(log_odds, belief.mean[own], np.sqrt(belief.covariance[own, own]))


def gates_of(scene: Scene, prior: Prior) -> dict[int, Array]:
    """Each component that says whether a part is there, with the others that this part reads."""
    found = {}
    for placement in (p for p in scene.placements if EXISTS in p.columns):
        columns = np.concatenate(list(placement.columns.values()))
        sources = prior.source[scene.with_ancestors(columns)]
        if (gate := int(prior.source[placement.columns[EXISTS][0]])) >= 0:
            found[gate] = np.setdiff1d(sources, [-1, gate])
    return found


def slabs_of(scene: Scene, prior: Prior) -> Iterator[Slab]:
    """One for each `Maybe` whose force is in proportion to an unknown that nothing else reads."""
    strengths = dict[object, list[str]]()
    for placement in (p for p in scene.placements if EXISTS in p.columns):
        if (key := id(placement.part)) not in strengths:
            is_spring = isinstance(placement.part, Spring)
            strengths[key] = ["spring_stiffness"] if is_spring else proportional(scene, placement)
        gate, *sources = (
            int(prior.source[placement.columns[n][0]]) for n in (EXISTS, *strengths[key])
        )
        own = [source for source in sources if source >= 0 and prior.uses[source] == 1]
        if gate >= 0 and own:
            yield Slab(gate, own[0], Quantiles(prior.table[own[0]]))
