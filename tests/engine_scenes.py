"""Small scenes for the tests of engines."""

from dataclasses import replace
from itertools import combinations, pairwise

import networkx as nx
import numpy as np

import scmdyn as sd
from scmdyn.engines.interface import Disturbance
from scmdyn.engines.rigid.engine import RigidEngine
from scmdyn.graph.flatten import flatten
from scmdyn.graph.rotations import unwound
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


def billiards(metre=1.0, second=1.0):
    """Three balls on a unit table with a pocket at each corner, and a hand that sweeps in."""
    cloth = sd.Table(
        0.1, 0.02, spinning=0.02, cushion_height=1.27, gravity=9.81 * metre / second**2
    )
    nodes = {i: (sd.Ball(0.06 * metre, 1.0 + i, inertia=0.4), cloth) for i in range(3)}
    corners = metre * np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)])
    for i, (a, b) in enumerate(pairwise(corners)):
        nodes[f"cushion {i}"] = sd.Segment(tuple(0.85 * a + 0.15 * b), tuple(0.15 * a + 0.85 * b))
        nodes[f"pocket {i}"] = sd.Sink(tuple(a), 0.16 * metre)
    path = metre * np.array([(0.5, -0.1), (0.4, 0.3), (0.6, 0.4)])
    nodes["hand"] = sd.Driven((second * np.array([0.03, 0.42, 0.77]), path), 0.04 * metre)
    return scene_of(nodes, all_pairs(nodes, sd.Contact(0.8, 0.1)))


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


class InThreeAxes:
    """The rigid engine on a scene of balls, which is given three axes and a box with no edges."""

    def __init__(self, scene):
        def padded(vector):
            return (*vector, 0.0, 0.0)[:3]

        nodes, edges = {}, {}
        for p in scene.placements:
            vectors = {"point", "normal", "position"} & vars(p.part).keys()
            part = replace(p.part, **{name: padded(getattr(p.part, name)) for name in vectors})
            if scene.axes == 1 and isinstance(part, sd.Ball):
                part = replace(part, inertia=None)
            key = scene.nodes[p.ends[0]] if p.edge is None else scene.edges[p.edge]
            (nodes if p.edge is None else edges).setdefault(key, []).append(part)
        gravity = padded(scene.known[scene.parameters["gravity"].columns[None]])
        nodes["box"] = sd.Box(1.0, 1.0)
        lifted = scene_of(nodes, edges, axes=3, gravity=gravity, timing=scene.timing)
        cut = [lifted.edge_index(scene.edges[edge]) for edge in scene.cut]
        self._scene = lifted.without(bodies=scene.removed, edges=cut)
        self._freedoms = [*range(scene.axes), *range(6 - scene.spins, 6)]

    def advance(self, values, state, time, disturbance=None, *, record=False):
        entries = self._freedoms + [6 + each for each in self._freedoms]

        def lifted(array, places, count):
            whole = np.zeros((len(state), len(self._scene.bodies), count))
            whole[:, :-1, places] = array
            return whole

        if disturbance is not None:
            pushes = [x if x is None else lifted(x, self._freedoms, 6) for x in disturbance[:3]]
            disturbance = Disturbance(*pushes, disturbance.seen)
        start = known(self._scene, len(state)), lifted(state, entries, 12)
        motion = RigidEngine(self._scene).advance(*start, time, disturbance, record=record)
        turns = motion.states[..., 3:6].swapaxes(0, 1)
        turns[...] = unwound(turns)
        return motion._replace(states=motion.states[:, :, :-1, entries])
