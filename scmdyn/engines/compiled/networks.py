"""Runs the networks of `scmdyn.physics.neural` for one draw, a unit at a time."""

from math import sqrt

from scmdyn._arrays import Array
from scmdyn.engines.compiled.jit import inline, kernel, optional
from scmdyn.engines.compiled.records import World
from scmdyn.engines.compiled.vectors import Record, add, get, less
from scmdyn.physics.algebra import ZERO, Vec, dot, norm, times
from scmdyn.physics.neural import (
    ALONG,
    BIAS,
    FEATURES,
    LATENT,
    OUTPUT,
    POWER,
    SPEED,
    TIME,
    VELOCITY,
    WIDTH,
    activation,
    edge_features,
    end_gain,
    network_rate,
    neural_contact,
    neural_force,
    obliquity,
    output_weight,
)


@optional
@kernel
def load_networks(world: World, values: Array, modes: Array, weights: Array) -> None:
    """Fill the layers for one draw. `modes[mode, weight]` starts with the best weights."""
    settings, flat = world.settings[0], weights.size
    for i in range(flat):
        weights[i] = modes[0, i]
    for mode in range(1, len(modes)):
        deviation = values[settings.deviation_at + mode - 1]
        for i in range(flat):
            weights[i] += deviation * modes[mode, i]
    for index in range(len(world.layers)):
        layer = world.layers[index]
        own = weights[layer.first * WIDTH :]
        force = index < settings.forces
        origin = get(settings.origin) if force and layer.b < 0 else ZERO
        _fold_scales(layer, own, origin, settings.epoch if force else 0.0)
        if force:
            _act_on(layer, own, values, layer.mass_a_at, layer.latent_a_at)
            _act_on(layer, own, values, layer.mass_b_at, layer.latent_b_at)
            _measure_slopes(layer)


@inline
def _fold_scales(layer: Record, weights: Array, origin: Vec, epoch: float) -> None:
    """The units then take place and time as the kernels count them, from `origin` and `epoch`."""
    units = layer.units
    for j in range(WIDTH):
        units[BIAS, j] = weights[BIAS * WIDTH + j]
    for i in range(FEATURES):
        zero = origin[i] if i < VELOCITY else epoch if i == TIME else 0.0
        scale, centre = 1 / layer.spread[i], layer.centre[i] - zero
        for j in range(WIDTH):
            units[i, j] = weights[i * WIDTH + j] * scale
            units[BIAS, j] -= units[i, j] * centre
    for k in range(3):
        for j in range(WIDTH):
            own, first = weights[(OUTPUT + k) * WIDTH + j], weights[OUTPUT * WIDTH + j]
            weight = output_weight(own, first, weights[k * WIDTH + j], layer.conservative)
            units[OUTPUT + k, j] = layer.scale * weight
    for j in range(WIDTH):
        units[ALONG, j] = layer.scale / layer.spread[SPEED] * weights[ALONG * WIDTH + j]


@kernel
def _act_on(layer: Record, weights: Array, values: Array, mass_at: int, latent_at: int) -> None:
    """Let one end of the placement change the units. A fixed end changes nothing."""
    if mass_at < 0:
        return
    mass = values[mass_at] / layer.mass
    for j in range(WIDTH):
        change = 0.0
        for i in range(layer.latent):
            row = (LATENT + 2 * i) * WIDTH
            layer.units[BIAS, j] += values[latent_at + i] * weights[row + j]
            change += values[latent_at + i] * weights[row + WIDTH + j]
        gain = end_gain(mass, weights[POWER * WIDTH + j], change)
        for k in range(OUTPUT, POWER):
            layer.units[k, j] *= gain


@inline
def _squared(units: Array, row: int, j: int) -> float:
    return units[row, j] ** 2 + units[row + 1, j] ** 2 + units[row + 2, j] ** 2


@inline
def _measure_slopes(layer: Record) -> None:
    units, stiffness, damping, sharpness, haste = layer.units, 0.0, 0.0, 0.0, 0.0
    for j in range(WIDTH):
        stiffness += _squared(units, OUTPUT, j) * _squared(units, 0, j)
        by_motion = _squared(units, VELOCITY, j) + units[SPEED, j] ** 2
        damping += _squared(units, OUTPUT, j) * by_motion + units[ALONG, j] ** 2
        sharpness, haste = max(sharpness, _squared(units, 0, j)), max(haste, abs(units[TIME, j]))
    layer.stiffness, layer.damping = sqrt(stiffness), sqrt(damping)
    layer.sharpness, layer.haste = sqrt(sharpness), haste


@inline
def _outputs(layer: Record, place: Vec, rates: Vec, speed: float, time: float) -> tuple[Vec, float]:
    """The loop stores nothing and has a fixed length, so that it vectorises."""
    units, first, second, third, along = layer.units, 0.0, 0.0, 0.0, 0.0
    for j in range(WIDTH):
        total = units[BIAS, j] + time * units[TIME, j] + speed * units[SPEED, j]
        total += dot(place, (units[0, j], units[1, j], units[2, j]))
        total += dot(rates, (units[VELOCITY, j], units[VELOCITY + 1, j], units[VELOCITY + 2, j]))
        active = activation(total)
        first += active * units[OUTPUT, j]
        second += active * units[OUTPUT + 1, j]
        third += active * units[OUTPUT + 2, j]
        along += active * units[ALONG, j]
    return (first, second, third), along


@optional
@kernel
def push_neural(nodes: Array, layers: Array, count: int, time: float) -> None:
    """Add the forces of the first `count` layers to the nodes' `push`."""
    for index in range(count):
        layer = layers[index]
        a = nodes[layer.a]
        if layer.b < 0:
            force, drag = _outputs(layer, get(a.x), get(a.v), norm(get(a.v)), time)
            add(a.push, 1.0, neural_force(force, drag, get(a.v)))
            continue
        b = nodes[layer.b]
        distance, parting, along, sliding = edge_features(less(a.x, b.x), less(a.v, b.v))
        place, rates = (distance, 0.0, 0.0), (parting, 0.0, 0.0)
        found, drag = _outputs(layer, place, rates, norm(sliding), time)
        force = neural_force(times(found[0], along), drag, sliding)
        add(a.push, 1.0, force)
        add(b.push, -1.0, force)


@optional
@inline
def neural_rate(nodes: Array, layer: Record) -> float:
    a = nodes[layer.a]
    mobility, speed = a.mobility, norm(get(a.v))
    if layer.b >= 0:
        mobility, speed = mobility + nodes[layer.b].mobility, norm(less(a.v, nodes[layer.b].v))
    slopes = layer.stiffness, layer.damping, layer.sharpness, layer.haste
    return network_rate(slopes, mobility, speed)


@optional
@kernel
def neural_law(layer: Record, approach: float, sideways: float) -> tuple[float, float]:
    """Restitution and friction."""
    found, _ = _outputs(layer, ZERO, (approach, obliquity(approach, sideways), 0.0), 0.0, 0.0)
    return neural_contact(found[0], found[1])
