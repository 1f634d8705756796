"""Edges that may be there or not."""

from itertools import combinations

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pyro.distributions as dist
import pytest
import xarray as xr
from pyro import poutine
from scipy import stats

import scmdyn as sd

pytestmark = pytest.mark.filterwarnings("error::scmdyn.InferenceWarning")

TIME, NOISE = np.arange(30) * 0.05, 0.003
PLACES = [(0.0, 0.0), (0.8, 0.1), (0.3, 0.9), (-0.5, 0.6)]
SPEEDS = [(0.2, -0.3), (0.0, 0.4), (-0.4, 0.1), (0.3, 0.3)]
STIFFNESS = dist.LogNormal(0.5, 0.5)
#: In the order 0-1, 0-2, 0-3, 1-2, 1-3, 2-3. Nothing joins body 3 to the others.
EXISTS = [1, 0, 0, 1, 0, 0]


def joined(part, names=range(4)):
    graph = nx.Graph()
    graph.add_nodes_from(names, part=sd.Ball(0.05, 1.0))
    graph.add_edges_from(combinations(names, 2), part=part)
    return sd.SCM(graph)


def springs(stiffness=STIFFNESS, names=range(4), metre=1.0):
    return joined(sd.Maybe(sd.Spring(stiffness, 0.3 * metre, damping=0.2)), names)


def filmed(scm, exists=EXISTS, **values):
    start = {"position": PLACES, "velocity": SPEEDS}
    return scm.simulate(TIME, **start, exists=exists, noise=NOISE, seed=0, **values)


def chances(world):
    return world.posterior["exists"].mean(("chain", "draw")).values


def push(state, strength):
    return strength + 0 * state.position


@pytest.fixture(scope="module")
def run():
    return filmed(springs(), spring_stiffness=[1.2, 1, 1, 2.5, 1, 1])


@pytest.fixture(scope="module")
def world(run):
    return springs().abduct(run[["position"]], draws=400, seed=0)


def test_it_moves_as_the_graph_with_just_those_edges_does(run):
    graph = nx.Graph()
    graph.add_nodes_from(range(4), part=sd.Ball(0.05, 1.0))
    graph.add_edge(0, 1, part=sd.Spring(1.2, 0.3, damping=0.2))
    graph.add_edge(1, 2, part=sd.Spring(2.5, 0.3, damping=0.2))
    plain = sd.SCM(graph).simulate(TIME, position=PLACES, velocity=SPEEDS)
    np.testing.assert_allclose(run.true_position, plain.position, atol=1e-9)


def test_it_finds_the_edges_and_their_strengths(world):
    assert set(np.unique(world.posterior["exists"])) == {0.0, 1.0}
    np.testing.assert_allclose(chances(world), EXISTS, atol=0.01)
    stiffness = world.posterior.spring_stiffness.stack(each=("chain", "draw"))
    np.testing.assert_allclose(stiffness.sel(edge=["0-1", "1-2"]).mean("each"), [1.2, 2.5], 0.03)
    idle = stiffness.sel(edge="0-3").values
    assert stats.kstest(idle, stats.lognorm(0.5, scale=np.exp(0.5)).cdf).statistic < 0.12
    assert not world.diagnostics.notes


@pytest.mark.parametrize("stiffness", [0.5, sd.Shared("k", STIFFNESS), sd.OneOf([0.5, 2, 5])])
def test_a_strength_may_be_known_shared_or_listed(stiffness):
    scm = springs(stiffness)
    world = scm.abduct(filmed(scm, spring_stiffness=0.5)[["position"]], draws=200, seed=0)
    np.testing.assert_allclose(chances(world), EXISTS, atol=0.01)
    assert world.posterior.spring_stiffness.sel(edge="0-1").mean() == pytest.approx(0.5, rel=0.05)


@pytest.mark.parametrize("strength", [0.0, 0.012])
def test_the_probability_is_that_of_bayes_rule(strength):
    """A steady push makes the run a linear regression, whose Bayes factor has a closed form."""
    spread, before = 0.02, 0.3
    graph = nx.Graph()
    graph.add_node("bead", part=sd.Ball(0.05, 1.0))
    graph.add_node("post", part=sd.Pivot((-1.0,)))
    force = sd.Force(push, parameters={"strength": dist.Normal(0.0, spread)})
    graph.add_edge("bead", "post", part=sd.Maybe(force, before))
    seen = TIME + strength * TIME**2 / 2 + 0.005 * np.random.default_rng(0).normal(size=len(TIME))
    data = sd.trajectory(seen[:, None, None], TIME, bodies=["bead"])
    world = sd.SCM(graph).abduct(data, draws=2000, noise=0.005, model_error=0, seed=0)
    design = np.column_stack([TIME**2 / 2, TIME, TIME**0])
    estimate = np.linalg.lstsq(design, seen)[0][0]
    error = 0.005 * np.sqrt(np.linalg.inv(design.T @ design)[0, 0])
    factor = stats.norm.pdf(estimate, 0, np.hypot(error, spread)) / stats.norm.pdf(
        estimate, 0, error
    )
    expected = before * factor / (before * factor + 1 - before)
    assert 0.05 < expected < 0.95
    assert chances(world)[0] == pytest.approx(expected, abs=0.05)


def test_it_serves_boxes():
    graph = nx.Graph()
    graph.add_nodes_from(range(3), part=sd.Box(0.1, 1.0))
    graph.add_edges_from([(0, 1), (1, 2)], part=sd.Maybe(sd.Spring(STIFFNESS, 0.3)))
    scm, start = sd.SCM(graph), {"position": np.eye(3), "velocity": np.zeros((3, 3))}
    run = scm.simulate(TIME[:12], **start, exists=[1, 0], noise=0.001, seed=0)
    world = scm.abduct(run[["position", "orientation"]], draws=40, seed=0)
    np.testing.assert_allclose(chances(world), [1, 0], atol=0.05)


def test_the_forecast_retraces_the_run(run, world):
    errors = world.predict().draws.position - run.position
    assert np.sqrt(np.square(errors).mean()) < 1.3 * NOISE


def test_interventions_act_through_the_edges_that_exist(run, world):
    factual = world.predict().draws.position
    absent, cut = (
        world.do(**change, at=0.5).predict().draws.position
        for change in ({"exists": {(0, 1): False}}, {"cut": [(0, 1)]})
    )
    xr.testing.assert_allclose(absent, cut, atol=1e-9)
    assert abs(absent - factual).sel(body=0).isel(time=-1).max("axis").min() > 0.01
    xr.testing.assert_allclose(absent.sel(body=3), factual.sel(body=3), atol=1e-9)
    removed = world.do(remove=[3]).predict().draws.position
    xr.testing.assert_allclose(removed.drop_sel(body=3), factual.drop_sel(body=3), atol=1e-6)
    added = world.do(exists={(2, 3): 1}, spring_stiffness={(2, 3): 2.0}).predict().median
    truth = filmed(springs(), [1, 0, 0, 1, 0, 1], spring_stiffness=[1.2, 1, 1, 2.5, 1, 2])
    assert abs(added.position - truth.true_position).max() < 5 * NOISE


def test_names_order_and_units_change_nothing(run):
    other = sd.trajectory(1000 * run.position[:, ::-1], TIME, bodies=list("dcba"))
    world = springs(names="dbca", metre=1000.0).abduct(other, draws=200, seed=1)
    there = world.posterior["exists"].mean(("chain", "draw")) > 0.5
    assert {"".join(sorted(edge[::2])) for edge in there.edge[there].values} == {"ab", "bc"}


def test_a_later_run_keeps_what_an_earlier_one_taught(run, world):
    blurred = run.position[:12] + np.random.default_rng(0).normal(0, 0.1, (12, 4, 2))
    later = world.abduct(blurred.to_dataset(), seed=0)
    np.testing.assert_allclose(chances(later), EXISTS, atol=0.02)
    assert later.posterior.spring_stiffness.sel(edge="1-2").std() < 0.1


@pytest.mark.parametrize("pool", [True, {"exists"}])
def test_runs_may_share_their_graph(pool):
    scm = springs(names=range(3))
    stiffness = 1.5 if pool is True else STIFFNESS
    runs = scm.simulate(
        TIME, episodes=2, exists=[1, 0, 1], spring_stiffness=stiffness, noise=NOISE, seed=0
    )
    world = scm.abduct(runs[["position"]], pool=pool, draws=200, seed=0)
    np.testing.assert_allclose(chances(world), [[1, 0, 1]] * 2, atol=0.01)
    found = world.posterior.spring_stiffness.mean(("chain", "draw"))
    np.testing.assert_allclose(found[:, ::2], runs.spring_stiffness[:, ::2], rtol=0.15)


@pytest.mark.parametrize("stiffness", [STIFFNESS, sd.Shared("k", STIFFNESS)])
def test_fit_learns_the_graph(stiffness):
    scm = springs(stiffness)
    runs = scm.simulate(TIME, episodes=3, exists=EXISTS, spring_stiffness=0.8, noise=NOISE, seed=0)
    assert set(nx.get_node_attributes(scm.causal_graph, "probability").values()) == {0.5}
    scm.fit(runs[["position"]], seed=0)
    found = nx.get_node_attributes(scm.causal_graph, "probability")
    np.testing.assert_allclose(list(found.values()), EXISTS, atol=0.01)
    fresh = scm.simulate(TIME[:2], episodes=200, seed=0).spring_stiffness.sel(edge="0-1")
    assert abs(fresh.mean() - 0.8) < 3 * fresh.std() < 0.06


def test_the_causal_graph_and_the_plots_show_the_probabilities(world):
    graph = world.causal_graph
    assert graph.nodes["E[0-1]"]["probability"] == graph["E[0-1]"]["X[0](t+1)"]["probability"] == 1
    assert "E[0-1]" not in world.do(cut=[(0, 1)]).causal_graph
    table = world.plot_edges().images[0].get_array()
    np.testing.assert_allclose(table[np.triu_indices(4, 1)], chances(world))
    assert "E[1-2]  100%" in [text.get_text() for text in world.plot_causal_graph().texts]
    lines = world.predict().plot().collections[-1]
    assert len(lines.get_segments()) == sum(EXISTS)
    plt.close("all")


def test_a_saved_world_gives_the_same_draws(world, tmp_path):
    changed = world.do(exists={(0, 3): 1})
    changed.save(tmp_path / "world.scmdyn")
    again = sd.load(tmp_path / "world.scmdyn")
    xr.testing.assert_identical(again.predict().draws, changed.predict().draws)


def test_the_pyro_guide_weighs_evenly_against_the_model(world):
    weights = []
    for _ in range(12):
        guide = poutine.trace(world.guide).get_trace()
        model = poutine.trace(poutine.replay(world.model, guide)).get_trace()
        assert model.nodes["exists[0-1]"]["value"] == 1
        weights.append(float(model.log_prob_sum() - guide.log_prob_sum()))
    assert stats.iqr(weights) < 3


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: sd.Maybe(sd.Contact(0.5)), "one Spring or one Force, not Contact"),
        (lambda: sd.Maybe(sd.Spring(1, 1), 1.5), "from 0 to 1"),
        (lambda: sd.Maybe(sd.Force(push, parameters={"exists": 1})), "uses the name"),
        (lambda: springs().simulate(TIME, exists=0.5), "must be True or False"),
        (lambda: joined(sd.Spring(1, 1)).plot_edges(), "No edge is in doubt"),
    ],
)
def test_bad_input(make, words):
    with pytest.raises(sd.InputError, match=words):
        make()
