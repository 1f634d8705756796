"""Runs the networks of `scmdyn.physics.neural` for a batch of draws."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from scmdyn.engines.differentiable.bodies import Bodies, Pairs
from scmdyn.graph.learned import trained
from scmdyn.graph.scene import Placement
from scmdyn.physics.algebra import norm, times
from scmdyn.physics.neural import (
    DEVIATION_NAME,
    FEATURES,
    LATENT_NAME,
    TIME,
    VELOCITY,
    Network,
    Units,
    edge_features,
    network_rate,
    neural_contact,
    neural_force,
    obliquity,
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
    """`[[draw,] row, unit]`. One large product is much faster than one for each draw."""
    if bodies.weights is not None:
        return bodies.weights.squeeze(0)
    scene, training = bodies.scene, trained(bodies.scene)
    weights = bodies.constant(training.weights.copy())
    if not training.deviations.any():
        return weights
    deviation = bodies.values[:, bodies.index(scene.parameters[DEVIATION_NAME].columns[None])]
    return weights + torch.tensordot(deviation, bodies.constant(training.deviations.copy()), 1)


class _Layer(Units):
    """One network at its placements, which are the points of its units."""

    def __init__(
        self, bodies: Bodies, index: int, network: Network, placements: Sequence[Placement]
    ) -> None:
        training, self.placements = trained(bodies.scene), placements
        used = bodies.constant(network.used(training.axes))[:, None]
        weights = _weights(bodies)[..., network.rows, :] * used
        centre, spread = (
            bodies.constant(x[index].copy()) for x in (training.centre, training.spread)
        )
        nodes = zip(*(p.ends for p in placements), strict=True) if network.kind != "contact" else ()
        ends = [_end(bodies, own, float(training.mass[index]), network.latent) for own in nodes]
        super().__init__(network, weights, (centre, spread, float(training.size[index])), ends)

    def rate(self, lightness: Tensor, speed: Tensor) -> Tensor:
        squared = self.inner**2
        strength = self.gain**2 * (self.push.mT**2).sum(-2, keepdim=True)
        by_place = squared[..., :VELOCITY, :].sum(-2, keepdim=True)
        by_motion = squared[..., VELOCITY:TIME, :].sum(-2, keepdim=True)
        stiffness = (strength * by_place).sum(-1)
        damping = (strength * by_motion + (self.gain * self.drag.mT) ** 2).sum(-1)
        slopes = stiffness, damping, by_place.amax(-1), squared[..., TIME, None, :].amax(-1)
        return network_rate(tuple(each.sqrt() for each in slopes), lightness, speed)


def _end(bodies: Bodies, nodes: Sequence[int], mass: float, latents: int) -> tuple[Tensor, Tensor]:
    """The masses and the latents at one end of each placement. A fixed end has zeros."""
    scene, columns = bodies.scene, np.full((len(nodes), latents), -1)
    shares = pad(bodies.mass / mass, (0, len(scene.nodes) - bodies.count))
    for row, node in zip(columns, nodes, strict=True) if latents else ():
        row[:] = scene.parameters[LATENT_NAME].columns.get(scene.nodes[node], row)[:latents]
    return shares[:, bodies.index(nodes), None], pad(bodies.values, (0, 1))[
        :, bodies.index(columns)
    ]


def _outputs(
    layer: _Layer, place: Tensor, rates: Tensor, motion: Tensor, time: Tensor
) -> tuple[Tensor, Tensor]:
    """The first three outputs, and the last."""
    padded = [pad(part, (0, 3 - part.shape[-1])) for part in (place, rates)]
    clock = time[:, None, None].expand(-1, place.shape[1], 1)
    active = layer.active(torch.cat([*padded, norm(motion)[..., None], clock], -1))
    return active @ layer.push, (active @ layer.drag)[..., 0]


class _NodeForce:
    def __init__(self, bodies: Bodies, layer: _Layer) -> None:
        self._bodies, self._layer = bodies, layer
        self._ends = bodies.index([p.ends[0] for p in layer.placements])

    def force(self, time: Tensor, position: Tensor, velocity: Tensor) -> Tensor:
        place, motion = position.index_select(1, self._ends), velocity.index_select(1, self._ends)
        place, time = self._bodies.origin.true_position(place), self._bodies.origin.true_time(time)
        outputs, drag = _outputs(self._layer, place, motion, motion, time)
        force = neural_force(outputs[..., : position.shape[-1]], drag, motion)
        return torch.zeros_like(position).index_add(1, self._ends, force)

    def rate(self, position: Tensor, velocity: Tensor) -> Tensor:
        lightness = self._bodies.lightness[:, self._ends]
        return self._layer.rate(lightness, norm(velocity)[:, self._ends])


class _EdgeForce:
    def __init__(self, bodies: Bodies, layer: _Layer) -> None:
        self._bodies, self._layer = bodies, layer
        self._pairs = Pairs(bodies, layer.placements)

    def force(self, time: Tensor, position: Tensor, velocity: Tensor) -> Tensor:
        span, moving = self._pairs.separation(position), self._pairs.relative(velocity)
        distance, parting, along, sliding = edge_features(span, moving)
        time = self._bodies.origin.true_time(time)
        outputs, drag = _outputs(
            self._layer, distance[..., None], parting[..., None], sliding, time
        )
        return self._pairs.spread(neural_force(times(outputs[..., 0], along), drag, sliding))

    def rate(self, position: Tensor, velocity: Tensor) -> Tensor:
        lightness = self._pairs.total(self._bodies.lightness)
        return self._layer.rate(lightness, norm(self._pairs.relative(velocity)))


class _ContactLaw:
    def __init__(self, layer: _Layer) -> None:
        self._layer = layer
        self.placements = layer.placements

    def coefficients(self, approach: Tensor, sideways: Tensor) -> tuple[Tensor, Tensor]:
        read = torch.stack([approach, obliquity(approach, sideways)], -1)
        features = pad(read, (VELOCITY, FEATURES - VELOCITY - 2))
        found = self._layer.active(features) @ self._layer.push
        return neural_contact(found[..., 0], found[..., 1])
