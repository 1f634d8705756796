"""The parts that the manual adds work everywhere, with no other change."""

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
for code in PAGE.read_text("utf-8").split("```python")[1:]:
    exec(code.split("```")[0], NAMES)
Magnets, Block = NAMES["Magnets"], NAMES["Block"]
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


def by_a_block(block, contact=None, ball=None, gravity=(0.0, 0.0)):
    graph = nx.Graph(gravity=gravity)
    graph.add_node("ball", part=ball or sd.Ball(0.1, 1.0))
    graph.add_node("block", part=block)
    graph.add_edge("ball", "block", part=contact or sd.Contact(0.5))
    return graph


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("height", "normal", "struck_at"), [(0.1, (-1.0, 0.0), 0.6), (0.26, (-0.8, 0.6), 0.62)]
)
def test_a_ball_rebounds_from_the_face_or_the_corner(engine, height, normal, struck_at):
    scene = flatten(by_a_block(Block((1.0, 0.0), (0.6, 0.4))), 2, "event")
    states = run(ENGINES[engine], scene, state_of(scene, [[0, height]], [[1, 0]]), TIME).states
    velocity = [1, 0] - 1.5 * normal[0] * np.array(normal)
    place = [struck_at, height] + (1 - struck_at) * velocity
    np.testing.assert_allclose(states[-1, 0], [*place, *velocity], atol=1e-5)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_ball_slides_to_rest_on_the_block(engine):
    graph = by_a_block(Block((0.0, -0.5), (2.0, 1.0)), sd.Contact(0.0, 0.2), gravity=(0.0, -10.0))
    scene = flatten(graph, 2, "event")
    states = run(ENGINES[engine], scene, state_of(scene, [[0, 0.1]], [[1, 0]]), TIME).states
    np.testing.assert_allclose(states[-1, 0], [1 / (2 * 0.2 * 10), 0.1, 0, 0], atol=1e-4)


def test_the_size_of_the_block_is_inferred_changed_and_drawn():
    scm = sd.SCM(by_a_block(Block((1.0, 0.0), (dist.Uniform(0.2, 1.0), 0.4))))
    start = {"position": [[0.0, 0.0]], "velocity": [[1.0, 0.0]]}
    seen = scm.simulate(TIME, **start, block_size=(0.6, 0.4), noise=0.002, seed=0)
    world = scm.abduct(seen, draws=100, seed=0)
    assert world.posterior["block_size"].sel(axis="x").median() == pytest.approx(0.6, abs=0.02)
    forecast = world.do(block_size=(0.2, 0.4)).predict()
    np.testing.assert_allclose(forecast.median.position[-1], [[0.7, 0.0]], atol=0.03)
    outlines = [each.get_path().vertices for each in forecast.plot().patches]
    corners = [[*each.min(axis=0), *each.max(axis=0)] for each in outlines]
    assert any(np.allclose(each, [0.9, -0.2, 1.1, 0.2]) for each in corners)


def test_a_box_is_refused_beside_the_block():
    with pytest.raises(sd.InputError, match="Block, which only balls can touch"):
        sd.SCM(by_a_block(Block((1.0, 0.0), (0.6, 0.4)), ball=sd.Box((0.1, 0.1), 1.0)))
