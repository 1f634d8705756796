"""The prior as a map from independent standard normal scores to parameter values."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from scmdyn._arrays import Array
from scmdyn._errors import InputError, not_among
from scmdyn._plain import listed
from scmdyn.graph.categories import Category, interpolated
from scmdyn.graph.choices import MOST_VALUES
from scmdyn.graph.quantiles import NEGLIGIBLE, SCORES
from scmdyn.graph.scene import Scene
from scmdyn.physics.neural import DEVIATION_NAME

_SPACING = SCORES[1] - SCORES[0]
_TRIED, _WIDENED = 1000, 1.5  # draws that a formula is checked on, and the sd of their scores


class Quantiles:
    """Maps `scores[..., component]` to values and back. Each component has a row of `table`."""

    def __init__(self, rows: Sequence[Array] | Array) -> None:
        self.table = np.reshape(rows, (-1, len(SCORES)))
        self._components = np.arange(len(self.table))

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def discrete(self) -> Array:
        """Whether each component has a few possible values, so that its row is a staircase."""
        return np.count_nonzero(self.table[:, 1:] != self.table[:, :-1], axis=1) < MOST_VALUES

    def levels(self, component: int) -> tuple[Array, Array, Array]:
        """A discrete component's values, their probabilities, and the middle score of each."""
        values, firsts = np.unique(self.table[component], return_index=True)
        edges = np.concatenate([[0.0], ndtr(SCORES[firsts[1:]]), [1.0]])
        return values, np.diff(edges), ndtri((edges[1:] + edges[:-1]) / 2)

    @cached_property
    def chances(self) -> dict[int, Array]:
        """The probabilities of each discrete component's levels."""
        return {i: self.levels(i)[1] for i in np.flatnonzero(self.discrete).tolist()}

    def at(self, scores: Array) -> Array:
        cell, within = self._cells(scores)
        within *= ~self.discrete
        low = self.table[self._components, cell]
        return low + within * (self.table[self._components, cell + 1] - low)

    def slope(self, scores: Array) -> Array:
        cell, _ = self._cells(scores)
        rise = self.table[self._components, cell + 1] - self.table[self._components, cell]
        return rise / _SPACING

    def scores_of(self, values: Array) -> Array:
        scores = np.empty(values.shape)
        for component, row in enumerate(self.table):
            places, _, at = self.levels(component) if self.discrete[component] else (row, 0, SCORES)
            scores[..., component] = np.interp(values[..., component], places, at)
        return scores

    @staticmethod
    def _cells(scores: Array) -> tuple[Array, Array]:
        place = (np.fmin(np.fmax(scores, SCORES[0]), SCORES[-1]) - SCORES[0]) / _SPACING
        cell = np.minimum(place.astype(np.intp), len(SCORES) - 2)
        return cell, place - cell


class Prior(Quantiles):
    """The unknowns of a scene, one score for each component of each site, in the scene's order."""

    def __init__(self, scene: Scene) -> None:
        super().__init__([row for unknown in scene.unknowns for row in unknown.table])
        self._known, self.belief, self.formulas = scene.known, scene.belief, scene.formulas
        filled = [columns for unknown in scene.unknowns for columns in unknown.columns]
        #: For each column of `values`, the component that fills it. It is -1 if there is none.
        self.source = np.full(len(scene.known), -1)
        for component, columns in enumerate(filled):
            self.source[columns] = component
        self._filled = np.flatnonzero(self.source >= 0)
        #: For each component, the first column that it fills.
        self.column = np.array([columns[0] for columns in filled], dtype=np.intp)
        ends = np.cumsum([0] + [len(unknown.columns) for unknown in scene.unknowns])
        #: The components of each site.
        self.sites = {u.site: slice(*ends[i : i + 2]) for i, u in enumerate(scene.unknowns)}

    @cached_property
    def uses(self) -> Array:
        """How many columns each component fills."""
        return np.bincount(self.source[self._filled], minlength=len(self))

    def chance(self, column: int) -> float:
        """The probability that a column which is 0 or 1 is 1."""
        if (component := int(self.source[column])) < 0:
            return float(self._known[column])
        levels, chances, _ = self.levels(component)
        if self.belief is not None:
            chances = self.belief.weights @ self.belief.chances[component]
        return float(levels @ chances)

    @property
    def names(self) -> list[str]:
        """Each component's site, with its index where the site has several."""
        return [
            site + (f"[{i}]" if at.stop - at.start > 1 else "")
            for site, at in self.sites.items()
            for i in range(at.stop - at.start)
        ]

    def fill(self, unknowns: Array) -> Array:
        """`values[..., column]` from the unknowns' own values, `unknowns[..., component]`."""
        values = np.empty((*unknowns.shape[:-1], len(self._known)))
        values[...] = self._known
        values[..., self._filled] = unknowns[..., self.source[self._filled]]
        return self.computed(values)

    def computed(self, values: Array) -> Array:
        """`values`, in which each formula's column is brought up to date in place."""
        for formula in self.formulas:
            read = zip(formula.read.tolist(), self.source[formula.read].tolist(), strict=True)
            categories = [(c, self.categories[own]) for c, own in read if own in self.categories]
            found = interpolated(formula, values, categories)
            values[..., formula.column] = np.clip(found, *formula.bounds)
        return values

    @cached_property
    def categories(self) -> dict[int, Category]:
        """The discrete components that only formulas read. The first of those lays each out."""
        read = np.zeros(len(self.source), bool)
        read[[column for formula in self.formulas for column in formula.read]] = True
        direct, found = self.source[~read], dict[int, Category]()
        typical = np.where(
            self.source >= 0, np.append(self.at(np.zeros(len(self))), 0)[self.source], self._known
        )
        for formula in self.formulas:
            for component in set(self.source[formula.read].tolist()) & self.chances.keys():
                levels = self.levels(component)[0]
                if len(levels) > 1 and component not in direct and component not in found:
                    rows = np.where(self.source == component, levels[:, None], typical)
                    found[component] = Category.of(levels, formula.at(rows))
            typical[formula.column] = formula.at(typical)
        return found

    def values(self, scores: Array) -> Array:
        return self.fill(self.at(scores))

    def sample_scores(self, draws: int, rng: np.random.Generator) -> Array:
        if self.belief is not None:
            return self.belief.sample(draws, rng)
        return rng.standard_normal((draws, len(self)))

    def sample(self, draws: int, rng: np.random.Generator) -> Array:
        return self.values(self.sample_scores(draws, rng))


def check_formulas(scene: Scene) -> None:
    """Tries each on draws from the priors, which are widened so as to reach their tails."""
    if not scene.formulas:
        return
    prior, rng = Prior(scene), np.random.default_rng(0)
    scores = np.clip(_WIDENED * rng.standard_normal((_TRIED, len(prior))), -NEGLIGIBLE, NEGLIGIBLE)
    values = Prior(replace(scene, formulas=())).values(scores)
    for formula in scene.formulas:
        cure = "Change the function, or narrow their priors."
        values[:, formula.column] = formula.checked(values, "at some values of its parents", cure)
        if not np.allclose(formula.at(values[:2]), values[:2, formula.column], rtol=1e-4, atol=0):
            raise InputError(
                f"{formula.what} is computed by a function that mixes the draws, or draws random "
                "numbers. Reduce over the last dimension of a vector alone, and make any "
                "randomness a parent, as in z=dist.Normal(0, 1)."
            )


def unshared_components(scene: Scene) -> Array:
    """Which components of the scene's `Prior` are known to differ from run to run."""
    each = [np.isin(np.arange(len(u.table)), u.unshared) for u in scene.unknowns]
    return np.concatenate([np.zeros(0, bool), *each])


def pooled_components(scene: Scene, pool: bool | Iterable[str]) -> Array:
    """Which components of the scene's `Prior` all episodes share."""
    prior = Prior(scene)
    if isinstance(pool, bool | np.bool_):
        return np.full(len(prior), pool)
    if not isinstance(pool, Iterable):
        raise InputError(f'pool must be True, False or names such as {{"mass"}}, not {pool!r}.')
    named = {u.site: np.concatenate(u.columns) for u in scene.unknowns if u.shared}
    for name, parameter in scene.parameters.items():
        columns = scene.with_ancestors(np.concatenate(list(parameter.columns.values())))
        if name != DEVIATION_NAME and (prior.source[columns] >= 0).any():
            named[name] = columns
    pooled = np.zeros(len(prior), bool)
    for name in listed("pool", pool):
        if not isinstance(name, str) or name not in named:
            raise not_among("unknown", name, named)
        for at in prior.sites.values():
            pooled[at] |= np.isin(prior.source[named[name]], np.arange(len(prior))[at]).any()
    return pooled
