"""Small scenes for the tests of engines."""

from itertools import combinations

import networkx as nx
import numpy as np

import scmdyn as sd
from scmdyn.graph.flatten import flatten
from scmdyn.graph.structure import checked_copy


def scene_of(nodes, edges=(), *, axes=2, gravity=None, timing="event"):
    """`nodes` and `edges` map keys to parts."""
    graph = nx.Graph(gravity=gravity)
    graph.add_nodes_from((key, {"part": part}) for key, part in nodes.items())
    graph.add_edges_from((*ends, {"part": part}) for ends, part in dict(edges).items())
    return flatten(checked_copy(graph), axes, timing)


def all_pairs(nodes, contact):
    return dict.fromkeys(combinations(nodes, 2), contact)


def floor(axes=2, height=0.0):
    """A wall under the last axis, with a normal that is not of unit length."""
    up = np.eye(axes)[-1]
    return sd.Wall(tuple(height * up), tuple(3 * up))


def box(masses, contact, *, size=1.0, inertia=None, **options):
    nodes = {i: sd.Ball(0.1 * size, mass, inertia=inertia) for i, mass in enumerate(masses)}
    nodes |= {
        "left": sd.Wall((0, 0), (1, 0)),
        "bottom": sd.Wall((0, 0), (0, 1)),
        "right": sd.Wall((size, size), (-1, 0)),
        "top": sd.Wall((size, size), (0, -1)),
    }
    return scene_of(nodes, all_pairs(nodes, contact), **options)


def chain(masses, contact, *, rod=None, **options):
    """Bobs on rods of length 0.7 above a floor at -1, which is all that they touch."""
    nodes = {i: sd.Ball(0.1, mass) for i, mass in enumerate(masses)}
    edges = {(i, "floor"): contact for i in nodes}
    edges |= {(i - 1 if i else "pivot", i): rod or sd.Rod(0.7) for i in nodes}
    nodes |= {"pivot": sd.Pivot((0, 0)), "floor": floor(height=-1.0)}
    return scene_of(nodes, edges, gravity=(0, -9.81), **options)


def state_of(scene, position, velocity=0.0, spin=0.0):
    """`state[..., body, :]`"""
    position = np.asarray(position, dtype=float)
    state = np.zeros((*position.shape[:-1], 2 * scene.freedoms))
    state[..., scene.position], state[..., scene.velocity] = position, velocity
    state[..., scene.angular_velocity] = spin
    return state


def scattered(scene, draws, rng):
    """Up to nine balls apart in the unit box, with standard normal velocities."""
    cells = np.array([(x, y) for x in (0.2, 0.5, 0.8) for y in (0.2, 0.5, 0.8)])
    position = np.array([rng.permutation(cells)[: len(scene.bodies)] for _ in range(draws)])
    position += rng.uniform(-0.045, 0.045, position.shape)
    return state_of(scene, position, rng.standard_normal(position.shape))


def swung(scene, draws, rng):
    """States of a `chain` that keep to its rods and are clear of its floor."""
    angle = rng.uniform(1.2, 2.2, (draws, len(scene.bodies), 1))
    turning = rng.standard_normal(angle.shape)
    position = 0.7 * np.concatenate([np.sin(angle), -np.cos(angle)], -1)
    velocity = 0.7 * turning * np.concatenate([np.cos(angle), np.sin(angle)], -1)
    return state_of(scene, position.cumsum(1), velocity.cumsum(1))


def known(scene, draws=1):
    return np.tile(scene.known, (draws, 1))
