"""Untrained networks at the scales of the data, and the prior over their weights."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.geometry import Geometry
from scmdyn.graph.learned import trained
from scmdyn.graph.scene import Scene
from scmdyn.model.run import Run
from scmdyn.physics.neural import (
    ALONG,
    BIAS,
    FEATURES,
    LATENT,
    MODES,
    OBLIQUITY,
    OUTPUT,
    POWER,
    SPEED,
    TIME,
    VELOCITY,
    WIDTH,
    Network,
    Training,
)
from scmdyn.physics.rod import Rod

# Forces are mostly sums of terms in position and terms in velocity, each either independent of
# mass or proportional to it. So units start as specialists, and the data may change them.
_DRAGS = np.arange(WIDTH) % 8 == 0  # these read speed and push along the motion
_READS_POSITION = np.arange(WIDTH) % 8 >= 2
_READS_VELOCITY = np.arange(WIDTH) % 8 <= 2
_POWERS = np.arange(WIDTH) // 8 % 2
ASIDE = 0.2  # the prior sd of a weight outside a unit's speciality
STEADY = 13  # the first of three units that read position and are proportional to mass
OBLIQUITIES = 0.5, 0.3  # the mean and sd of a sine that is uniform
_SATURATED = 50.0
_OUTGROWN = 1.5  # a feature's root mean square, in the network's own scale


def first_training(scene: Scene, runs: Sequence[Run], rng: np.random.Generator) -> Training:
    """Where learning starts: the scene's own weights, or else random units with no output."""
    if scene.training is not None:
        earlier = trained(scene)
        scales = earlier.centre, earlier.spread, earlier.size, earlier.mass
        return Training(scene.axes, earlier.weights, 0 * earlier.deviations, *scales)
    weights = np.concatenate(
        [random_weights(network, scene.axes, rng) for network in scene.networks]
    )
    found = [_scales(scene, network, runs) for network in scene.networks]
    deviations = np.zeros((MODES, *weights.shape))
    return Training(scene.axes, weights, deviations, *map(np.array, zip(*found, strict=True)))


def regrown(
    scene: Scene, runs: Sequence[Run], replayed: Sequence[Run], rng: np.random.Generator
) -> Training:
    """The scene's training, with fresh units for each network that the runs have outgrown.

    Units turn where the first runs were, and learn poorly far from there. Only a network that
    acts in the `replayed` runs starts again, since those teach it what it knew.
    """
    old, present = trained(scene), np.array([run.present.any(axis=0) for run in replayed])
    arrays = {k: getattr(old, k).copy() for k in ("weights", "centre", "spread", "size", "mass")}
    for index, (network, placements) in enumerate(scene.networks.items()):
        ends = [[end for end in p.ends if end < len(scene.bodies)] for p in placements]
        if network.kind == "contact" or not any(present[:, own].all(axis=1).any() for own in ends):
            continue
        centre, spread, *_ = scales = _scales(scene, network, [*runs, *replayed])
        growth = np.hypot(centre - old.centre[index], spread) / old.spread[index]
        if growth[network.used(scene.axes)[:FEATURES]].max(initial=0.0) > _OUTGROWN:
            arrays["weights"][network.rows] = random_weights(network, scene.axes, rng)
            for name, scale in zip(("centre", "spread", "size", "mass"), scales, strict=True):
                arrays[name][index] = scale
    return replace(old, **arrays)


def prior_spread(scene: Scene) -> Array:
    """The prior sd of each weight, `[row, unit]`, about its first value. Unused ones have zero."""
    return np.concatenate([_spread(network, scene.axes) for network in scene.networks])


def _spread(network: Network, axes: int) -> Array:
    used = network.used(axes)
    spread = np.ones((len(used), WIDTH))
    if used[0] and used[VELOCITY]:
        spread[:VELOCITY, ~_READS_POSITION] = ASIDE
        spread[VELOCITY:TIME, ~_READS_VELOCITY] = ASIDE
    spread[OUTPUT:POWER] = 2 / np.sqrt(WIDTH)
    spread[POWER:] = 0.5
    if network.kind == "node" and used[SPEED]:
        spread[SPEED, ~_DRAGS] = spread[ALONG, ~_DRAGS] = 0.0
        spread[VELOCITY:SPEED, _DRAGS] = spread[OUTPUT:ALONG, _DRAGS] = 0.0
    return spread * used[:, None]


def random_weights(network: Network, axes: int, rng: np.random.Generator) -> Array:
    spread = _spread(network, axes)
    weights = rng.standard_normal(spread.shape) * spread
    weights[:FEATURES] *= spread[:FEATURES] == 1
    weights[:FEATURES] /= np.sqrt(np.maximum(np.count_nonzero(weights[:FEATURES], axis=0), 1))
    weights[BIAS] *= 1.5  # some units turn only beyond the data, which widens the bands there
    # Saturated units give a steady output. A conservative force needs one for each direction.
    for axis in range(axes if network.conservative and network.kind == "node" else 1):
        weights[:FEATURES, STEADY + axis] = np.eye(FEATURES)[axis] * network.conservative
        weights[BIAS, STEADY + axis] = _SATURATED
    weights[OUTPUT:POWER] = 0.0
    weights[POWER] = _POWERS * (spread[POWER] > 0)
    weights[LATENT::2] = 0.0
    return weights


def _scales(
    scene: Scene, network: Network, runs: Sequence[Run]
) -> tuple[Array, Array, float, float]:
    """The centre and spread of each feature, the size of an output, and a typical mass."""
    values, ends = runs[0].typical_values, np.array([p.ends for p in scene.networks[network]])
    position = np.concatenate([run.seen[..., scene.position] for run in runs])
    places = Geometry(scene).places(np.broadcast_to(values, (len(position), len(values))), position)
    speed = float(np.sqrt(np.mean([run.speed**2 for run in runs])))
    time = np.concatenate([run.time for run in runs])
    centre, spread = np.zeros(FEATURES), np.full(FEATURES, speed)
    centre[SPEED] = 1.5 * speed
    centre[TIME], spread[TIME] = time.mean(), time.std()
    if network.kind == "contact":
        centre[VELOCITY], spread[VELOCITY] = 1.5 * speed, 1.5 * speed
        centre[OBLIQUITY], spread[OBLIQUITY] = OBLIQUITIES
        return centre, spread, 1.0, 1.0
    where = places[:, ends[:, 0]]
    if network.kind == "edge":
        where = np.linalg.norm(where - places[:, ends[:, 1]], axis=-1, keepdims=True)
    where = where[np.isfinite(where).all(axis=-1)]
    spread[:VELOCITY] = extent = float(np.median([run.extent for run in runs]))
    if len(where):
        centre[: where.shape[1]] = where.mean(axis=0)
        spread[:VELOCITY] = max(np.sqrt(where.var(axis=0).mean()), 0.01 * extent)
    mass = _typical_mass(scene, values, ends[ends < len(scene.bodies)])
    return centre, spread, mass * speed**2 / max(spread[0], extent), mass


def _typical_mass(scene: Scene, values: Array, bodies: Array) -> float:
    masses = values[scene.of_bodies("mass")[bodies]]
    if not masses.any():
        masses = values[[rod.columns["rod_mass"][0] for rod in scene.placed(Rod, masked=True)]]
    return float(np.exp(np.log(masses[masses > 0]).mean()))
