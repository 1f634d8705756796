"""The parts that are learned, the layout of their weights, and their laws.

Each is a network with one hidden layer of `WIDTH` units and the activation σ(s) = s / √(1 + s²):

    output[k] = size × Σⱼ weights[OUTPUT + k, j] × gainⱼ × σ(sⱼ)
    sⱼ = Σᵢ weights[i, j] × (featureᵢ − centreᵢ) / spreadᵢ + weights[BIAS, j] + shiftⱼ

Each body that a force acts on multiplies gainⱼ by (its mass / a typical mass) to the power
weights[POWER, j]. Its latent l adds latent × weights[LATENT + 2 l] to the shift, and those times
weights[LATENT + 2 l + 1] add up to a relative change of the gain.

| kind    | features 0-2 | 3-5            | 6             | 7    | outputs 0-2           |
|---------|--------------|----------------|---------------|------|-----------------------|
| node    | position     | velocity       | speed         | time | force                 |
| edge    | distance     | parting speed  | sliding speed | time | force along the edge  |
| contact |              | approach speed,|               |      | restitution, friction |
|         |              | obliquity      |               |      |                       |

Output 3 adds a force along the motion: itself times the velocity, or on an edge the sliding
velocity, over that feature's spread. Drag and friction of any law then need only a few units.

A conservative force uses weights[OUTPUT] × weights[k] for output k, which makes it the gradient
of a sum of terms √(1 + sⱼ²). Restitution is the logistic function of its output, and friction is
(`GRIP` × (1 + output))².
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from scmdyn._arguments import check_limit, checked_flag, is_whole
from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn._plain import index_among, listed
from scmdyn.parameters.causal_priors import CausalPrior, checked_priors
from scmdyn.physics.algebra import (
    Number,
    Vec,
    dot,
    exp,
    law,
    log,
    maximum,
    norm,
    plus,
    ratio,
    sqrt,
    tanh,
    unit,
    vector,
    where,
)
from scmdyn.physics.part import Part

WIDTH = 32
# The rows of a network's weights.
VELOCITY, SPEED, TIME, BIAS, OUTPUT, ALONG, POWER, LATENT = 3, 6, 7, 8, 9, 12, 13, 14
FEATURES, OBLIQUITY = BIAS, VELOCITY + 1
GRIP = 0.3
# A step may carry a unit's input this many times further than it may turn an oscillator.
SWEEP = 10.0

#: The parameter that holds each body's learned confounders.
LATENT_NAME = "neural_force_latent"
#: The parameter that says how far a draw's weights lie from the best ones, along `MODES` modes.
DEVIATION_NAME = "neural_deviation"
MODES = 8
#: The same for the networks in a scene's equations, whose `Weights` have their own modes.
WEIGHT_DEVIATION = "weight_deviation"

_MOST_LATENTS, _MOST_UNITS = 1000, 2048
_FIELDS = ("time", "position", "velocity", "mass")


@dataclass(frozen=True, eq=False, kw_only=True)
class NeuralForce(Part):
    """A force that `SCM.fit` learns. One object on several nodes or edges is one network.

    On a node it is any function of the ball's state. On an edge it depends on the distance and
    the relative velocity, and the two ends get opposite forces. With `conservative` it is the
    gradient of a potential. With `latent=k` each body that it acts on has k more unknowns,
    `neural_force_latent`, which stand for whatever else makes bodies differ.

    `inputs` names what it reads, from "position", "velocity", "mass" and "time". By default that
    is all but time, and a conservative force never reads velocity. `fit` holds it to its
    `priors`, which are `CausalPrior`s.

    `hidden` lists the widths of its layers. With other layers than the default, or in a graph with
    a `Variable` or an `Input`, it is a plain perceptron. That acts along an edge, also reads the
    variables and inputs that have an edge into its body, and takes none of `conservative`,
    `latent` and `priors`.
    """

    hidden: Sequence[int] = (WIDTH,)
    conservative: bool = False
    latent: int = 0
    inputs: Iterable[str] | None = None
    priors: Sequence[CausalPrior] = ()
    _places = ("node", "edge")
    _repeats = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "priors", checked_priors(self.priors))
        checked_flag("conservative", self.conservative)
        checked_latent(self.latent)
        object.__setattr__(self, "hidden", checked_hidden(self.hidden))
        if self.inputs is None:
            return
        object.__setattr__(self, "inputs", tuple(listed("inputs", self.inputs)))
        for name in self.inputs:
            index_among("input", name, _FIELDS)
        if self.conservative and (self._reads("velocity") or not self._reads("position")):
            raise InputError(
                "A conservative force is the gradient of a potential, so its inputs must hold "
                '"position" and cannot hold "velocity". Add a second NeuralForce for drag.'
            )

    @property
    def _deep(self) -> bool:
        return self.hidden != (WIDTH,)

    def _reads(self, field: str) -> bool:
        if self.inputs is None:
            return field != "time" and not (self.conservative and field == "velocity")
        return field in self.inputs


@dataclass(frozen=True, eq=False, kw_only=True)
class NeuralContact(Part):
    """A contact whose restitution and friction `SCM.fit` learns, as functions of approach speed.

    The impulse comes from the same problem as that of `Contact`, with a restitution that cannot
    leave 0 to 1, so it conserves momentum and adds no energy whatever the weights are. One object
    on several edges is one law. `fit` holds it to its `priors`, which are `CausalPrior`s.

    With `oblique`, in two axes, it also reads the angle at which the two surfaces meet, spin
    included. Rubber, which gives sideways too, needs that.
    """

    oblique: bool = False
    priors: Sequence[CausalPrior] = ()
    _places = ("edge",)
    _touches = True

    def __post_init__(self) -> None:
        checked_flag("oblique", self.oblique)
        object.__setattr__(self, "priors", checked_priors(self.priors))


@dataclass(frozen=True)
class Network:
    """One object on nodes, on edges or as a contact. It has the `rows` of the scene's weights."""

    part: NeuralForce | NeuralContact
    kind: str
    first: int

    @property
    def latent(self) -> int:
        return int(self.part.latent) if isinstance(self.part, NeuralForce) else 0

    @property
    def conservative(self) -> bool:
        return isinstance(self.part, NeuralForce) and bool(self.part.conservative)

    @property
    def rows(self) -> slice:
        return slice(self.first, self.first + LATENT + 2 * self.latent)

    def used(self, axes: int) -> Array:
        """Which of its rows count. The others hold zeros."""
        used = np.zeros(LATENT + 2 * self.latent, bool)
        used[BIAS], used[LATENT:] = True, True
        if isinstance(self.part, NeuralContact):
            used[VELOCITY], used[OUTPUT : OUTPUT + min(axes, 2)] = True, True
            used[OBLIQUITY] = self.part.oblique
            return used
        count = axes if self.kind == "node" else 1
        used[:count] = self.part._reads("position")
        used[VELOCITY : VELOCITY + count] = self.part._reads("velocity")
        used[[SPEED, ALONG]] = used[VELOCITY] and (self.kind == "node" or axes > 1)
        used[TIME], used[POWER] = self.part._reads("time"), self.part._reads("mass")
        used[OUTPUT : OUTPUT + (1 if self.conservative else count)] = True
        return used


@dataclass(frozen=True, eq=False)
class Training:
    """What a scene's networks have learned, as plain read-only arrays.

    A draw's weights are `weights[row, unit]` plus its `neural_deviation` times
    `deviations[mode, row, unit]`. The scales of the data are `centre[network, feature]`,
    `spread[network, feature]`, the `size[network]` of an output, and a typical `mass[network]`.
    """

    axes: int
    weights: Array
    deviations: Array
    centre: Array
    spread: Array
    size: Array
    mass: Array

    def __post_init__(self) -> None:
        for name in ("weights", "deviations", "centre", "spread", "size", "mass"):
            array = np.array(getattr(self, name), dtype=float)
            array.flags.writeable = False
            object.__setattr__(self, name, array)


@dataclass(frozen=True, eq=False)
class Weights:
    """What the networks in a scene's equations have learned: users' modules, then perceptrons.

    A draw's weights are `best[weight]` plus its `weight_deviation` times `deviations[mode, :]`.
    Each perceptron's `units` hold its features' centres, their spreads, and its output's size.

    With a `reach`, the equations are linearised in the weights about the best, and a draw changes
    each variable's rate, and then each body's force, by at most that much. Beyond the data the
    change grows with the state, so with no bound some draws would feed on themselves and blow up.
    """

    best: Array
    deviations: Array
    units: tuple[Array, ...]
    reach: Array | None = None


@law
def activation(total: Number) -> Number:
    return total / sqrt(1 + total * total)


@law
def output_weight(own: Number, first: Number, on_position: Number, conservative: Any) -> Number:
    """A unit's weight in an output. `first` is its own weight in the first output."""
    return where(conservative, first * on_position, own)


@law
def end_gain(mass: Number, power: Number, latent: Number) -> Number:
    """What one end multiplies a unit by. Its `mass` is in typical masses, and 0 if it is fixed."""
    return exp(power * log(where(mass == 0, 1.0, mass))) * (1 + latent)


@law
def edge_features(span: Vec, velocity: Vec) -> tuple[Number, Number, Vec, Vec]:
    """The distance and the parting speed, the direction of the edge, and the sliding velocity."""
    along = unit(span)
    parting = dot(along, velocity)
    return norm(span), parting, along, plus(velocity, -parting, along)


@law
def neural_force(push: Vec, drag: Number, motion: Vec) -> Vec:
    """From the first outputs, and the last, which acts along the velocity or the sliding."""
    return plus(push, drag, motion)


@law
def obliquity(approach: Number, sideways: Number) -> Number:
    """The sine of the angle at which two surfaces meet, from their speeds in the scene's plane."""
    return ratio(abs(sideways), norm(vector(approach, sideways, 0.0)))


@law
def neural_contact(first: Number, second: Number) -> tuple[Number, Number]:
    """Restitution and friction, from the first two outputs."""
    return (1 + tanh(first / 2)) / 2, (GRIP * (1 + second)) ** 2


@law
def network_rate(slopes: tuple[Number, ...], mobility: Number, speed: Number) -> Number:
    """The frequency that the units' `slopes` imply, or how fast the motion sweeps over them.

    Those are the force's in place and in velocity, and the steepest input's in place and in time.
    """
    stiffness, damping, sharpness, haste = slopes
    own = maximum(sqrt(stiffness * mobility), damping * mobility)
    return maximum(own, (sharpness * speed + haste) / SWEEP)


class Units:
    """A network's units at some points, in torch or in numpy, with the data's scales folded in.

    `weights[..., row, unit]` are its own. Each of `ends` has a mass, as `end_gain` takes it, and
    latents, both `[..., point, :]`. The outputs are `active @ push`, and then `active @ drag`.
    """

    def __init__(
        self,
        network: Network,
        weights: Any,
        scales: tuple[Any, Any, float],
        ends: Iterable[tuple[Any, Any]],
    ) -> None:
        self._centre, spread, size = scales
        #: `[..., feature, unit]`
        self.inner = weights[..., :FEATURES, :] / spread[:, None]
        own, on_position = weights[..., OUTPUT:ALONG, :], weights[..., :VELOCITY, :]
        push = output_weight(own, own[..., :1, :], on_position, network.conservative)
        #: `[..., unit, output]`
        self.push = (size * push).mT
        self.drag = (size / spread[SPEED] * weights[..., ALONG, None, :]).mT
        self._bias, self.gain = weights[..., BIAS, None, :], 1.0
        for mass, latent in ends:
            self._bias = self._bias + latent @ weights[..., LATENT::2, :]
            change = latent @ weights[..., LATENT + 1 :: 2, :]
            self.gain = self.gain * end_gain(mass, weights[..., POWER, None, :], change)

    def active(self, features: Any) -> Any:
        """`[..., point, unit]`, from `features[..., point, feature]`."""
        return self.gain * activation((features - self._centre) @ self.inner + self._bias)


def checked_latent(latent: Any) -> None:
    if not is_whole(latent):
        raise InputError(f"latent must be a whole number, zero or more, not {latent!r}.")
    check_limit(int(latent), _MOST_LATENTS, "latents", "A few are usually enough.")


def checked_hidden(hidden: Any) -> tuple[int, ...]:
    widths = tuple(hidden) if np.iterable(hidden) else (hidden,)
    if not widths or not all(is_whole(width) and width > 0 for width in widths):
        raise InputError(f"hidden must list the layers' widths, such as (32, 32), not {hidden!r}.")
    check_limit(sum(widths), _MOST_UNITS, "hidden units", "A few dozen are usually enough.")
    return tuple(map(int, widths))
