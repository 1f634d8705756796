"""What is said, drawn and asked does not depend on where the clock or the coordinates start."""

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pyro.distributions as dist
import pytest
from numpy.testing import assert_allclose

import scmdyn as sd

pytestmark = pytest.mark.filterwarnings("ignore::scmdyn.InferenceWarning")

CLOCK, PLACE = 1_700_000_000, 500_000
SINCE = np.arange(33) / 32


@pytest.fixture(scope="module")
def scm():
    graph = nx.Graph()
    graph.add_node(0, part=sd.Ball(0.125, 1.0))
    graph.add_node("wall", part=sd.Wall((dist.Normal(PLACE + 0.625, 0.01),), (-1.0,)))
    graph.add_edge(0, "wall", part=sd.Contact(1.0))
    return sd.SCM(graph)


@pytest.fixture(scope="module")
def run():
    """Out at a speed of 1 for half a second, and back."""
    position = PLACE + 0.5 - abs(SINCE - 0.5) + np.random.default_rng(0).normal(0, 1e-3, 33)
    return sd.trajectory(position[:, None, None], CLOCK + SINCE)


@pytest.fixture(scope="module")
def world(scm, run):
    return scm.abduct(run, draws=40, model_error=0, seed=0)


def test_outcomes_and_questions(world):
    forecast = world.predict()
    between = sd.outcomes.position(0, "x", at=CLOCK + 0.26)
    assert_allclose(between(forecast.draws).mean() - PLACE, 0.26, atol=0.002)
    with pytest.raises(sd.InputError, match=r"at=1700000001\.5 .* 1700000000 to 1700000001\."):
        sd.outcomes.position(0, "x", at=CLOCK + 1.5)(forecast.draws)
    end = sd.outcomes.position(0, "x")
    assert_allclose(world.effect(end, cut=[(0, "wall")], at=CLOCK + 0.25), 1, atol=0.005)
    assert forecast.probability(sd.outcomes.touches(0, "wall")) == 1
    chain = sd.contact_chain(world, restitution=0.5)
    assert chain.nodes[0]["time"] - CLOCK == pytest.approx(0.5, abs=0.002)


def test_words_keep_their_digits(scm, run, world):
    changed = world.do(position={0: PLACE + 0.125}, at=CLOCK + 0.25)
    assert "do(position={0: 500000.125}, at=1700000000.25)" in repr(changed)
    assert "[500000.62" in repr(world)
    assert "from 1700000000 to 1700000001" in repr(changed.predict())
    assert "t = 1700000000.25" in repr(sd.outcomes.position(0, "x", at=CLOCK + 0.25))
    assert "from time 1700000000 to 1700000001" in scm.plot(run).get_title()
    plt.close()
    for call in (
        lambda: world.predict(CLOCK - 0.5),
        lambda: world.do(remove=[0], at=CLOCK - 0.5),
        lambda: world.predict([CLOCK, CLOCK - 0.5]),
    ):
        with pytest.raises(sd.InputError, match=r"1699999999\.5.* 1700000000\b"):
            call()
