"""Where each kind of causal effect of an input is measured, after Reddy et al.'s CREDO.

For an input t that causes the inputs z = g(t) + u, and other inputs w, the slopes of a law f are

    controlled direct   ∂f/∂t at (t, z, w), with z and w set apart from t
    natural direct      ∂f/∂t at (t, g(baseline) + u, w)
    total               ∂f/∂t + ∂f/∂z × g′(t) at (t, z, w)
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from scmdyn._arrays import Array
from scmdyn._errors import InputError, not_among
from scmdyn.learning.laws import Law
from scmdyn.parameters.causal_priors import CausalPrior
from scmdyn.physics.neural import SPEED, VELOCITY

_STEP = 0.01  # of the input's spread
_ROUNDING = 1e3  # a spread of fewer steps of a float is none
_DEGREES = (1, 2, 3)
_FOLDS = 4
_SIMPLER = 0.8  # a higher degree must bring the held-out squared error below this share


class Effect(NamedTuple):
    """The slope at each point is that from the inputs `below` to those `above`."""

    law: Law
    name: str
    outputs: dict[str, int]
    below: Array
    above: Array
    spread: float  # of the input
    bounds: tuple[float, float]

    def slopes(self, weights: Array) -> Array:
        """`[point, output]`, from the network's own weights."""
        rise = self.law(weights, self.above) - self.law(weights, self.below)
        return rise[:, list(self.outputs.values())] / (2 * _STEP * self.spread)

    def by_weights(self, weights: Array, spread: Array) -> Array:
        """`[row, unit, point, output]`: how the slopes change with each weight, over its spread."""
        above, below = (self.law.slopes(weights, at, spread) for at in (self.above, self.below))
        return (above - below)[..., list(self.outputs.values())] / (2 * _STEP * self.spread)


def effects_of(
    law: Law, prior: CausalPrior, inputs: Array, groups: Array, rng: np.random.Generator
) -> Iterator[Effect]:
    """One for each component of the prior's input, at the `inputs` that the runs show."""
    causes, through = _named(law, prior.of), _mediators(law, prior)
    if not len(inputs):
        raise InputError(f"The prior on {prior.of!r} is about bodies that none of these runs has.")
    for name in causes:
        column, outputs = law.inputs[name], _outputs(law, prior, name)
        reaching = [column, *(through if prior.effect == "total" else ())]
        low, high = prior._bounds
        if not any(map(law.reads, reaching)):
            if low <= 0 <= high:
                continue
            raise InputError(
                f"A prior gives {name!r} a slope, but the network does not read it. Add it to the "
                "part's inputs=."
            )
        spread = float(inputs[:, column].std())
        if not spread > _ROUNDING * np.spacing(np.abs(inputs[:, column]).max()):
            raise InputError(
                f"{name!r} is the same throughout these runs, so its effect has no range to hold "
                "over. Add runs in which it differs, or leave it out of the part's inputs=."
            )
        links = {
            other: _link(inputs[:, column], inputs[:, other], groups, slope)
            for other, slope in through.items()
            if prior.effect != "controlled"
        }
        below, above = _points(law, prior, inputs, column, links, _STEP * spread, rng)
        words = "total" if prior.effect == "total" else f"{prior.effect} direct"
        yield Effect(law, f"{words} effect of {name}", outputs, below, above, spread, (low, high))


def _points(
    law: Law,
    prior: CausalPrior,
    inputs: Array,
    column: int,
    links: Mapping[int, Polynomial],
    step: float,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    def following(points: Array, old: Array, new: Array | float) -> Array:
        for other, link in links.items():
            points = law.with_value(points, other, points[:, other] + link(new) - link(old))
        return points

    if prior.effect == "controlled":
        # Shuffling cuts every tie between the inputs. The extremes are where a network strays.
        mixed = rng.permuted(inputs, axis=0)
        low, high, half = inputs.min(axis=0), inputs.max(axis=0), len(inputs) // 2
        mixed[:half] = low + (high - low) * rng.beta(0.5, 0.5, mixed[:half].shape)
        inputs = law.consistent(mixed)
    cause = inputs[:, column]
    if prior.effect == "natural":
        inputs = following(
            inputs, cause, cause.mean() if prior.baseline is None else prior.baseline
        )
    if column == SPEED:
        cause = np.maximum(cause, 2 * step)
    below, above = (law.with_value(inputs, column, cause + k) for k in (-step, step))
    if prior.effect != "total":
        return below, above
    return following(below, cause, cause - step), following(above, cause, cause + step)


def _link(cause: Array, mediator: Array, groups: Array, slope: float | None) -> Polynomial:
    """The mediator's equation. Points of one run are alike, so whole runs test its degree."""
    if slope is not None:
        return Polynomial([0.0, slope])
    folds = np.unique(groups, return_inverse=True)[1] % _FOLDS
    degree, least = 1, np.inf
    for tried in _DEGREES if folds.any() else ():
        error = 0.0
        for out in (folds == fold for fold in np.unique(folds)):
            link = Polynomial.fit(cause[~out], mediator[~out], tried, full=True)[0]
            error += np.sum((link(cause[out]) - mediator[out]) ** 2)
        if error < _SIMPLER * least:
            degree, least = tried, error
    return Polynomial.fit(cause, mediator, degree, full=True)[0]


def _named(law: Law, name: str) -> list[str]:
    if name not in law.inputs and name not in law.groups:
        raise not_among("input", name, [*law.groups, *law.inputs])
    return law.groups.get(name, [name])


def _mediators(law: Law, prior: CausalPrior) -> dict[int, float | None]:
    causes = {law.inputs[name] for name in _named(law, prior.of)}
    velocity, found = set(range(VELOCITY, SPEED + 1)), dict[int, float | None]()
    through: Any = prior.through
    for given, slope in through.items():
        columns = {law.inputs[name] for name in _named(law, given)}
        both = causes | columns
        if causes & columns or (SPEED in both and both <= velocity):
            raise InputError(f"{prior.of!r} cannot act through {given!r}, which is part of itself.")
        if slope is not None and len(both) > 2:
            raise InputError(
                f"The slope of {given!r} on {prior.of!r} is one number, so name one component of "
                'each, such as "position[x]".'
            )
        found |= dict.fromkeys(columns, slope)
    return found


def _outputs(law: Law, prior: CausalPrior, name: str) -> dict[str, int]:
    if prior.on is None and prior.slope == 0:
        return {output: at for output, at in law.outputs.items() if output != "motion"}
    output = prior.on or law.own.get(name)
    if output is None:
        raise InputError(f"Say what {name!r} has that effect on, with on= one of {[*law.outputs]}.")
    if output not in law.outputs:
        raise not_among("output", output, law.outputs)
    return {output: law.outputs[output]}
