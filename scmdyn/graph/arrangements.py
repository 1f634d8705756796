"""Random first states on a floor, which a graph asks for with `start="stacked"` or `"thrown"`."""

import numpy as np

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.graph.rotations import turned
from scmdyn.graph.scene import Scene
from scmdyn.physics.wall import Wall

_OVERHANG = 0.6  # of a side: the most by which a body is offset from the one below
_THROW = (1.5, 2.5)  # the distance of a throw, in reaches of the largest body


def stacked(scene: Scene, values: Array, rng: np.random.Generator) -> Array:
    """A pile at rest, in any order, with each body turned about z and a little off centre."""
    state, halves = _upright(scene, values, rng), scene.halves(values)
    order = rng.random(state.shape[:2]).argsort(axis=1)[..., None]
    halves = np.take_along_axis(halves, order, axis=1)
    steps = rng.uniform(-1, 1, halves.shape) * rng.random((*order.shape[:2], 1)) ** 0.25
    places = np.cumsum(2 * _OVERHANG * halves * steps, axis=1)
    places[..., 2] = _floor(scene, values) + 2 * halves[..., 2].cumsum(axis=1) - halves[..., 2]
    np.put_along_axis(state[..., scene.position], order, places, axis=1)
    return state


def thrown(scene: Scene, values: Array, rng: np.random.Generator) -> Array:
    """One body at rest at the origin, lying or on end, and the others thrown down towards it."""
    state, halves = _upright(scene, values, rng), scene.halves(values)
    draws, bodies = state.shape[:2]
    rows, target = np.arange(draws), rng.integers(bodies, size=draws)
    reach, floor = np.linalg.norm(halves, axis=-1).max(axis=1)[:, None], _floor(scene, values)
    bearing = 2 * np.pi * (rng.random((draws, 1)) + np.arange(bodies) / bodies)
    away = np.stack([np.cos(bearing), np.sin(bearing), 0 * bearing], axis=-1)
    offset = away * (reach * rng.uniform(*_THROW, bearing.shape))[..., None]
    offset[..., 2] = reach * rng.uniform(1.0, 1.8, bearing.shape)
    aim = -offset / np.linalg.norm(offset, axis=-1, keepdims=True)
    pace = scene.speed * rng.uniform(0.8, 1.2, (draws, bodies, 1))
    state[..., scene.velocity] = pace * (aim + 0.05 * rng.standard_normal(aim.shape))
    state[..., scene.position] = offset
    up = np.where(rng.random(draws) < 0.5, halves[rows, target].argmax(axis=1), 2)
    tipped = np.pi / 2 * np.array([[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 0.0]])[up]
    resting = turned(tipped, state[rows, target, scene.orientation])
    state[..., scene.orientation] = turned(np.zeros(3), 3 * rng.standard_normal(aim.shape))
    state[rows, target] = 0.0
    state[rows, target, scene.orientation] = resting
    state[rows, target, 2] = halves[rows, target, up]
    state[..., 2] += floor
    state[:, ~scene.spinning, scene.orientation] = 0.0
    return state


ARRANGEMENTS = {"stacked": stacked, "thrown": thrown}


def _upright(scene: Scene, values: Array, rng: np.random.Generator) -> Array:
    if not scene.rigid:
        raise InputError(f'start="{scene.start}" is for a graph with a Box or a Cylinder.')
    state = np.zeros((len(values), len(scene.bodies), 2 * scene.freedoms))
    state[..., scene.orientation.stop - 1] = rng.uniform(-np.pi, np.pi, state.shape[:2])
    state[:, ~scene.spinning] = 0.0
    return state


def _floor(scene: Scene, values: Array) -> Array:
    """`[draw, 1]`: the height of the first wall that faces straight up."""
    for wall in scene.placed(Wall):
        own = wall.own(values)
        if not own["wall_normal"][:, :2].any() and (own["wall_normal"][:, 2] > 0).all():
            return own["wall_point"][:, 2:]
    raise InputError(f'start="{scene.start}" needs a floor. Add a Wall with the normal (0, 0, 1).')
