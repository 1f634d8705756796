"""The unknowns of a fit, as linear functions of variables that are standard normal a priori."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.belief import Belief
from scmdyn.graph.learned import as_declared
from scmdyn.graph.prior import Prior, Quantiles, unshared_components
from scmdyn.graph.scene import Scene
from scmdyn.model.coordinates import Coordinates

_NARROWEST = 1e-9  # the sd of a coordinate


class Unknowns:
    """`coordinates[..., component]` are the scores of the *declared* priors, so that runs can lead
    beyond what an earlier fit found. A discrete unknown is relaxed, as in `Coordinates`. After the
    scene's components come the `extra` ones, each with a name and a row of quantiles.

    `belief` is the present prior over them. Least squares works under its `mean` and covariance:

        coordinates = mean + by_pooled @ pooled variables + by_own @ a run's own variables

    The runs are `compared` in what the user pools. All that is `pooled`, unless an earlier fit
    found that it differs between runs.
    """

    def __init__(self, scene: Scene, pool: Array, extra: Mapping[str, Array] | None = None) -> None:
        extra = extra or {}
        self.scene, self.prior = scene, Prior(scene)
        self.names = [*self.prior.names, *extra]
        self.compared = np.append(pool, np.ones(len(extra), bool))
        self.pooled = np.append(pool & ~unshared_components(scene), np.ones(len(extra), bool))
        self._declared = Coordinates(as_declared(scene), self.pooled)
        self._extra = Quantiles([*extra.values()])
        self.levels, self.slabs = self._declared.levels, self._declared.slabs
        self.count = int(self.pooled.sum())
        #: Whether an earlier fit has changed each component's prior.
        self.learned = np.zeros(len(self.names), bool)
        self.learned[: len(self.prior)] = (self.prior.table != self._declared.prior.table).any(1)
        #: Below these coordinates a value would be negative, where its lowest level is zero.
        self.lowest = np.full(len(self.names), -np.inf)
        self.belief = self._belief()
        self.mean, covariance = self.belief.mean.copy(), self.belief.covariance.copy()
        for component, levels in self.levels.items():
            if levels.floor == 0:
                self.lowest[component] = levels.coordinates[0]
            if self.learned[component] and component not in self.slabs:
                chances = self.belief.weights @ self.belief.chances[component]
                self.mean[component] = mean = chances @ levels.coordinates
                covariance[component, component] = chances @ (levels.coordinates - mean) ** 2
        order = np.argsort(~self.pooled, kind="stable")
        covariance += _NARROWEST**2 * np.eye(len(order))
        factor = np.linalg.cholesky(covariance[np.ix_(order, order)])[np.argsort(order)]
        self.by_pooled, self.by_own = np.hsplit(factor, [self.count])

    def at(self, coordinates: Array) -> Array:
        """`[..., component]`: the value of each."""
        scores, extra = np.split(coordinates, [len(self.prior)], axis=-1)
        values = self._declared.unknowns(self._declared.of_scores(scores))
        return np.concatenate([values, self._extra.at(extra)], axis=-1)

    def snapped(self, coordinates: Array) -> Array:
        """With each discrete unknown at its nearest level."""
        found = coordinates.copy()
        for component, levels in self.levels.items():
            found[..., component] = levels.coordinates[levels.nearest(coordinates[..., component])]
        for gate, slab in self.slabs.items():
            relaxed = coordinates[..., gate], coordinates[..., slab.strength]
            found[..., gate], found[..., slab.strength] = slab.snapped(*relaxed)
        return found

    def sizes(self, values: Array) -> Array:
        """What a difference in each of `values[component]` is small or large against.

        That is the length of its parameter's vector, or for a place a typical radius.
        """
        scene, row, sizes = self.scene, self.prior.fill(values), np.abs(values)
        radius = np.median(scene.radii(row))
        for parameter in scene.parameters.values():
            is_place = parameter.domain.is_length and parameter.domain.low < 0
            for columns in parameter.columns.values():
                sources = self.prior.source[columns]
                sizes[sources[sources >= 0]] = radius if is_place else np.linalg.norm(row[columns])
        return sizes

    def _belief(self) -> Belief:
        """The scene's own, with each class carried over along the secant through its ± 1 sd."""
        prior, declared = self.prior, self._declared.prior
        own = prior.belief or Belief.independent(len(prior), prior.chances)
        moved = self.learned[: len(prior)] & ~declared.discrete
        sd = np.maximum(np.sqrt(own.covariances.diagonal(axis1=1, axis2=2)), _NARROWEST)
        steps = np.array([own.means - sd, own.means, own.means + sd])
        low, middle, high = declared.scores_of(prior.at(steps))
        slopes = np.where(moved, (high - low) / (2 * sd), 1.0)
        chances = {}
        for component, levels in self.levels.items():
            kept = prior.levels(component)[0]
            chances[component] = own.chances[component] @ (kept[:, None] == levels.values)
        belief = replace(
            own,
            means=np.where(moved, middle, own.means),
            covariances=own.covariances * slopes[:, None] * slopes[..., None],
            declared=declared.chances,
            chances=chances,
        )
        return belief.embedded(np.arange(len(prior)), len(self.names), declared.chances)
