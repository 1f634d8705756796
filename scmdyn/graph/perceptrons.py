"""The networks of any depth that a scene's equations hold, and what they have learned."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from math import prod

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from scmdyn._arrays import Array
from scmdyn.graph.binding import readable
from scmdyn.graph.quantiles import quantiles
from scmdyn.graph.scene import Parameter, Placement, Scene, Unknown
from scmdyn.graph.variables import NeuralRate
from scmdyn.parameters.domains import REAL
from scmdyn.physics.neural import WEIGHT_DEVIATION, NeuralForce, Weights

_FIRST_GAIN = 1.5  # the sd of a unit's input, so that some units bend within the data
# The share of units that keep to one feature, their range in sd, and their weights on the others.
_ON_ONE, _SPREAD, _ASIDE = 0.8, 2.0, 0.1


@dataclass(frozen=True, eq=False)
class Perceptron:
    """One `NeuralRate` or deep `NeuralForce`, for the `placements` that give it as many `features`.

    Half of its units are steps, s / √(1 + s²), and half are bends, √(1 + s²) − 1. The last layer
    reads the features too, so a linear term is exact, and holds beyond the data. Each layer is a
    matrix, whose last column is its bias.
    """

    part: NeuralRate | NeuralForce
    features: int
    outputs: int
    placements: tuple[Placement, ...]

    @property
    def shapes(self) -> list[tuple[int, int]]:
        widths = [self.features, *self.part.hidden]
        hidden = [(after, before + 1) for before, after in pairwise(widths)]
        return [*hidden, (self.outputs, widths[-1] + self.features + 1)]

    @property
    def vectors(self) -> list[slice]:
        """The features that are the components of a force's position or velocity."""
        fields = fields_of(self.part) if isinstance(self.part, NeuralForce) else ()
        count = len({"position", "velocity"}.intersection(fields))
        return [slice(i * self.outputs, (i + 1) * self.outputs) for i in range(count)]

    @property
    def count(self) -> int:
        return sum(map(prod, self.shapes))

    @property
    def prior_sds(self) -> Array:
        gains = [_FIRST_GAIN] * len(self.part.hidden) + [1.0]
        each = [
            np.full(s, gain / np.sqrt(s[1])) for s, gain in zip(self.shapes, gains, strict=True)
        ]
        for unit, feature, _ in self._on_one_feature():
            each[0][unit, :-1] *= np.where(np.arange(self.features) == feature, 1.0, _ASIDE)
        return np.concatenate([layer.ravel() for layer in each])

    @property
    def kinds(self) -> list[Array]:
        """The places of weights that are all needed or all not: those that pass on the units of
        one feature, those that pass on the other units, and those that mix a feature into a unit.
        """
        places, kept_to = np.arange(self.count), np.full(self.part.hidden[0], -1)
        for unit, feature, _ in self._on_one_feature():
            kept_to[unit] = feature
        first = places[: prod(self.shapes[0])].reshape(self.shapes[0])
        last = places[-prod(self.shapes[-1]) :].reshape(self.shapes[-1])[:, : self.part.hidden[-1]]
        found = [first[(kept_to >= 0) & (kept_to != each), each] for each in range(self.features)]
        if len(self.part.hidden) > 1:
            return [*found, last.ravel()]
        return found + [last[:, kept_to == each].ravel() for each in np.unique(kept_to)]

    def first_weights(self, rng: np.random.Generator) -> Array:
        """Its output starts at zero."""
        weights = self.prior_sds * rng.standard_normal(self.count)
        first = weights[: prod(self.shapes[0])].reshape(self.shapes[0])
        for unit, feature, place in self._on_one_feature():
            first[unit] = _FIRST_GAIN * np.eye(self.features + 1)[feature]
            first[unit, -1] = -_FIRST_GAIN * place
        weights[-prod(self.shapes[-1]) :] = 0.0
        return weights

    def _on_one_feature(self) -> Iterator[tuple[int, int, float]]:
        """Laws are mostly sums of terms in one thing each. So most first units keep to one feature,
        and turn at places that are spread over its range. This gives each unit, feature and place.
        """
        width = self.part.hidden[0]
        for units in (range(width // 2), range(width // 2, width)):
            places = int(_ON_ONE * len(units)) // self.features
            for unit, (feature, place) in zip(
                units, np.ndindex(self.features, places), strict=False
            ):
                yield unit, feature, _SPREAD * ((2 * place + 1) / places - 1)

    def __call__(self, weights: Tensor, features: Tensor) -> Tensor:
        """`[output]`, for standardised `features[feature]`."""
        pieces = weights.split([prod(shape) for shape in self.shapes])
        *hidden, last = (each.view(shape) for each, shape in zip(pieces, self.shapes, strict=True))
        units = features
        for layer in hidden:
            units = layer[:, :-1] @ units + layer[:, -1]
            roots, half = torch.sqrt(1 + units * units), len(units) // 2
            units = torch.cat([units[:half] / roots[:half], roots[half:] - 1])
        width = len(units)
        return last[:, :width] @ units + last[:, width:-1] @ features + last[:, -1]


def perceptrons_of(scene: Scene) -> list[Perceptron]:
    """In the order of their weights."""
    groups: dict[tuple[NeuralRate | NeuralForce, int, int], list[Placement]] = {}
    for placement in scene.placements:
        part = placement.part
        if isinstance(part, NeuralRate):
            each = [a.kind == "body" for a in readable(scene, placement).values()]
            sizes = sum(2 * scene.axes if body else 1 for body in each) + int(part.latent), 1
        elif isinstance(part, NeuralForce) and placement in scene.perceptron_forces:
            axes = scene.axes if placement.edge is None else 1
            widths = [axes if name in ("position", "velocity") else 1 for name in fields_of(part)]
            sizes = sum(widths) + len(readable(scene, placement)), axes
        else:
            continue
        groups.setdefault((part, *sizes), []).append(placement)
    return [Perceptron(*key, tuple(placements)) for key, placements in groups.items()]


def fields_of(part: NeuralForce) -> Iterator[str]:
    return (name for name in ("position", "velocity", "mass", "time") if part._reads(name))


def with_weights(scene: Scene, weights: Weights) -> Scene:
    """The scene with these weights. Each of their deviations gets an unknown, in new columns."""
    parameters, known = dict(scene.parameters), scene.known
    unknowns = tuple(unknown for unknown in scene.unknowns if unknown.site != WEIGHT_DEVIATION)
    if old := parameters.pop(WEIGHT_DEVIATION, None):
        known = known[: -len(old.columns[None])]
    if count := len(weights.deviations):
        columns = len(known) + np.arange(count)
        normal = dist.Normal(torch.zeros(count, dtype=torch.float64), 1.0)
        table, filled = quantiles(normal, REAL, WEIGHT_DEVIATION), tuple(columns[:, None].tolist())
        parameters[WEIGHT_DEVIATION] = Parameter(
            WEIGHT_DEVIATION, None, REAL, count, {None: columns}
        )
        unknowns += (Unknown(WEIGHT_DEVIATION, normal, table, filled, False, np.inf),)
        known = np.append(known, np.full(count, np.nan))
    changes = {"parameters": parameters, "known": known, "unknowns": unknowns, "belief": None}
    return replace(scene, weights=weights, **changes)  # type: ignore[arg-type]
