"""The part that the manual adds works everywhere, with no other change."""

from pathlib import Path

import networkx as nx
import numpy as np
import pyro.distributions as dist
import pytest
from engine_scenes import state_of
from test_engines import ENGINES, run

import scmdyn as sd
from scmdyn.graph.flatten import flatten

PAGE, NAMES = Path(__file__).parents[1] / "docs" / "adding-a-part.md", {"__name__": __name__}
exec(PAGE.read_text("utf-8").split("```python")[1].split("```")[0], NAMES)
Magnets = NAMES["Magnets"]
TIME = np.linspace(0, 1, 21)


def pair(part, body=None):
    graph = nx.Graph()
    graph.add_nodes_from("ab", part=body or sd.Ball(0.1, 1.0))
    graph.add_edge("a", "b", part=part)
    return graph


def energy(position, velocity, strength=2.0):
    distance = np.linalg.norm(position[:, 0] - position[:, 1], axis=-1)
    return np.square(velocity).sum(axis=(1, 2)) / 2 + strength / (3 * distance**3)


@pytest.mark.parametrize("engine", ENGINES)
def test_it_conserves_energy_on_each_engine(engine):
    scene = flatten(pair(Magnets(2.0)), 2, "event")
    states = run(ENGINES[engine], scene, state_of(scene, [[0, 0], [1, 0]]), TIME).states
    assert states[-1, 1, 0] > 1.3
    found = energy(states[..., scene.position], states[..., scene.velocity])
    np.testing.assert_allclose(found, 2 / 3, rtol=1e-3)


@pytest.mark.parametrize("beside", ["boxes", "a variable"])
def test_it_conserves_energy_in_other_scenes(beside):
    graph = pair(Magnets(2.0), sd.Box((0.1, 0.1, 0.1), 1.0) if beside == "boxes" else None)
    if beside == "a variable":
        graph.add_node("clock", part=sd.Variable(lambda: 1.0, initial=0.0))
    start = {"position": [[0, 0, 0], [1, 0, 0]], "velocity": np.zeros((2, 3))}
    found = sd.SCM(graph).simulate(TIME, **start)
    assert found.position[-1, 1, 0] > 1.3
    np.testing.assert_allclose(energy(found.position.values, found.velocity.values), 2 / 3, 5e-3)


def test_its_parameter_is_inferred_and_changed():
    scm = sd.SCM(pair(Magnets(dist.LogNormal(0, 1))))
    start = {"position": [[0.0], [1.0]], "velocity": [[0.0], [0.0]]}
    seen = scm.simulate(TIME, **start, magnet_strength=2.0, noise=0.002, seed=0)
    world = scm.abduct(seen, draws=100, seed=0)
    assert world.posterior["magnet_strength"].median() == pytest.approx(2.0, rel=0.1)
    still = world.do(magnet_strength=0.0).predict().median.position
    np.testing.assert_allclose(still[-1], start["position"], atol=0.05)
