"""The forces and contact laws of neural parts. `scmdyn.physics.neural` gives the formulas."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from scmdyn.engines.differentiable.bodies import Bodies, Pairs
from scmdyn.graph.learned import trained
from scmdyn.graph.scene import Placement
from scmdyn.physics.algebra import dot, norm, ratio
from scmdyn.physics.neural import (
    ALONG,
    BIAS,
    DEVIATION_NAME,
    FEATURES,
    GRIP,
    LATENT,
    LATENT_NAME,
    OUTPUT,
    POWER,
    SPEED,
    SWEEP,
    TIME,
    VELOCITY,
    Network,
)


def neural_terms(bodies: Bodies) -> Iterator["_NodeForce | _EdgeForce"]:
    for kind, term in (("node", _NodeForce), ("edge", _EdgeForce)):
        yield from (term(bodies, layer) for layer in _layers(bodies, kind))


def neural_laws(bodies: Bodies) -> Iterator["_ContactLaw"]:
    yield from map(_ContactLaw, _layers(bodies, "contact"))


def _layers(bodies: Bodies, kind: str) -> Iterator["_Layer"]:
    for index, (network, placements) in enumerate(bodies.scene.networks.items()):
        acting = [p for p in placements if bodies.scene.acts(p)]
        if network.kind == kind and acting:
            yield _Layer(bodies, index, network, acting)


def _weights(bodies: Bodies) -> Tensor:
    """`[draw or 1, row, unit]`"""
    if bodies.weights is not None:
        return bodies.weights.reshape(-1, *bodies.weights.shape[-2:])
    scene, training = bodies.scene, trained(bodies.scene)
    weights = bodies.constant(training.weights.copy())[None]
    if not training.deviations.any():
        return weights
    deviation = bodies.values[:, bodies.index(scene.parameters[DEVIATION_NAME].columns[None])]
    return weights + torch.tensordot(deviation, bodies.constant(training.deviations.copy()), 1)


class _Layer:
    """One network at its placements, with the scales of the data folded into its weights."""

    def __init__(
        self, bodies: Bodies, index: int, network: Network, placements: Sequence[Placement]
    ) -> None:
        training = trained(bodies.scene)
        weights = _weights(bodies)[:, network.rows]
        weights = weights * bodies.constant(network.used(training.axes))[:, None]
        self.placements = placements
        self._inner = weights[:, :FEATURES] / bodies.constant(
            training.spread[index, :, None].copy()
        )
        self._centre = bodies.constant(training.centre[index].copy())
        outer, along = weights[:, OUTPUT:ALONG], weights[:, ALONG, None]
        if network.conservative:
            outer = outer[:, :1] * weights[:, :VELOCITY]
        along = along / float(training.spread[index, SPEED])
        self._outer = torch.cat([outer, along], 1) * float(training.size[index])
        self._bias, self._gain = weights[:, BIAS, None], torch.ones_like(weights[:, :1])
        if network.kind != "contact":
            for ends in zip(*(p.ends for p in placements), strict=True):
                self._act_on(bodies, ends, weights, float(training.mass[index]))

    def _act_on(self, bodies: Bodies, ends: Sequence[int], weights: Tensor, mass: float) -> None:
        """Let one end of each placement change the units. A fixed end changes nothing."""
        scene = bodies.scene
        share = pad(bodies.mass / mass, (0, len(scene.nodes) - bodies.count))[:, bodies.index(ends)]
        log_mass = share.masked_fill(share == 0, 1.0).log()[..., None]
        self._gain = self._gain * (log_mass * weights[:, POWER, None]).exp()
        if count := (weights.shape[1] - LATENT) // 2:
            owned, none = scene.parameters[LATENT_NAME].columns, np.full(count, -1)
            columns = np.array([owned.get(scene.nodes[end], none)[:count] for end in ends])
            latent = pad(bodies.values, (0, 1))[:, bodies.index(columns)]
            self._bias = self._bias + latent @ weights[:, LATENT::2]
            self._gain = self._gain * (1 + latent @ weights[:, LATENT + 1 :: 2])

    def __call__(self, features: Tensor) -> Tensor:
        """`[draw, placement, output]` from `features[draw, placement, feature]`."""
        total = _times(features - self._centre, self._inner) + self._bias
        return _times(self._gain * total * (1 + total * total).rsqrt(), self._outer.mT)

    def rate(self, lightness: Tensor, speed: Tensor) -> Tensor:
        """The frequency that the units' slopes imply, or how fast the motion sweeps over them."""
        squared = self._inner**2
        strength = self._gain**2 * (self._outer[:, :-1] ** 2).sum(1, keepdim=True)
        by_place = squared[:, :VELOCITY].sum(1, keepdim=True)
        stiffness = (strength * by_place).sum(-1).sqrt()
        by_motion = squared[:, VELOCITY:TIME].sum(1, keepdim=True)
        damping = (strength * by_motion + (self._gain * self._outer[:, -1:]) ** 2).sum(-1).sqrt()
        sweep = by_place.amax(-1).sqrt() * speed + squared[:, TIME, None].amax(-1).sqrt()
        own = torch.maximum((stiffness * lightness).sqrt(), damping * lightness)
        return torch.maximum(own, sweep / SWEEP)


def _times(rows: Tensor, matrix: Tensor) -> Tensor:
    """One large product is much faster than one for each draw, where all have the same weights."""
    return rows @ (matrix[0] if len(matrix) == 1 else matrix)


def _force(
    layer: _Layer, place: Tensor, rates: Tensor, motion: Tensor, time: Tensor
) -> tuple[Tensor, Tensor]:
    """The first three outputs, and the force along `motion`."""
    padded = [pad(part, (0, 3 - part.shape[-1])) for part in (place, rates)]
    clock = time[:, None, None].expand(-1, place.shape[1], 1)
    found = layer(torch.cat([*padded, norm(motion)[..., None], clock], -1))
    return found[..., :-1], found[..., -1:] * motion


class _NodeForce:
    def __init__(self, bodies: Bodies, layer: _Layer) -> None:
        self._bodies, self._layer = bodies, layer
        self._ends = bodies.index([p.ends[0] for p in layer.placements])

    def force(self, time: Tensor, position: Tensor, velocity: Tensor) -> Tensor:
        place, motion = position.index_select(1, self._ends), velocity.index_select(1, self._ends)
        place, time = self._bodies.origin.true_position(place), self._bodies.origin.true_time(time)
        outputs, drag = _force(self._layer, place, motion, motion, time)
        force = outputs[..., : position.shape[-1]] + drag
        return torch.zeros_like(position).index_add(1, self._ends, force)

    def rate(self, position: Tensor, velocity: Tensor) -> Tensor:
        lightness = self._bodies.lightness[:, self._ends]
        return self._layer.rate(lightness, norm(velocity)[:, self._ends])


class _EdgeForce:
    def __init__(self, bodies: Bodies, layer: _Layer) -> None:
        self._bodies, self._layer = bodies, layer
        self._pairs = Pairs(bodies, layer.placements)

    def force(self, time: Tensor, position: Tensor, velocity: Tensor) -> Tensor:
        along, moving = self._pairs.separation(position), self._pairs.relative(velocity)
        distance = norm(along)[..., None]
        along = ratio(along, distance)
        parting = dot(along, moving)[..., None]
        time = self._bodies.origin.true_time(time)
        outputs, drag = _force(self._layer, distance, parting, moving - parting * along, time)
        return self._pairs.spread(outputs[..., :1] * along + drag)

    def rate(self, position: Tensor, velocity: Tensor) -> Tensor:
        lightness = self._pairs.total(self._bodies.lightness)
        return self._layer.rate(lightness, norm(self._pairs.relative(velocity)))


class _ContactLaw:
    def __init__(self, layer: _Layer) -> None:
        self._layer = layer
        self.placements = layer.placements

    def coefficients(self, approach: Tensor) -> tuple[Tensor, Tensor]:
        found = self._layer(pad(approach[..., None], (VELOCITY, FEATURES - VELOCITY - 1)))
        return found[..., 0].sigmoid(), (GRIP * (1 + found[..., 1])) ** 2
