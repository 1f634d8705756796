"""Boxes in a plane, curves, sticking and bodies that come back, through the three steps."""

from functools import cache

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pyro.distributions as dist
import pytest
import xarray as xr
from scipy import stats

import scmdyn as sd

pytestmark = pytest.mark.filterwarnings("ignore::scmdyn.InferenceWarning")

TIME, NOISE, DRAWS = np.arange(30) / 50, 0.001, 200
KINDS = ["box", "stick", "curve"]


def scm_of(kind, metre=1.0, order=1):
    """The ball "a" strikes "b", whose mass is unknown. Nothing comes near "far"."""
    unknown, radius = dist.LogNormal(0.0, 0.5), 0.05 * metre
    nodes = {name: sd.Ball(radius, unknown, inertia=0.4) for name in ("a", "b", "far")}
    nodes["a"] = sd.Ball(radius, 1.0, inertia=0.4)
    graph = nx.Graph(gravity=(0.0, -9.81 * metre * (kind == "curve")))
    if kind == "box":
        nodes["b"] = sd.Box((0.1 * metre, 0.2 * metre), unknown), sd.Table(0.05, gravity=9 * metre)
    graph.add_nodes_from((name, {"part": part}) for name, part in list(nodes.items())[::order])
    graph.add_edge("a", "b", part=sd.Contact(0.6, 0.2, stick=kind == "stick"))
    graph.add_edge("b", "far", part=sd.Contact(0.6))
    if kind == "curve":
        x = np.linspace(-1, 1, 21)
        graph.add_node("bowl", part=sd.Curve(metre * np.column_stack([x, x**2 / 2 - 0.06])))
        graph.add_edges_from([("a", "bowl"), ("b", "bowl")], part=sd.Contact(0.0, 1.0))
    return sd.SCM(graph)


def simulated(kind, noise=0.0, **change):
    start = {
        "position": {"a": (-0.3, 0.04), "b": (0.0, 0.0), "far": (3.0, 0.0)},
        "velocity": {"a": (1.0, 0.0), "b": (0.0, 0.0), "far": (0.1, 0.0)},
        "angle": {"a": 0.0, "b": 0.2, "far": 0.0},
        "angular_velocity": 0.0,
        "mass": {"b": 1.5},
    }
    return scm_of(kind).simulate(TIME, noise=noise, seed=0, **start | change)[["position", "angle"]]


@cache
def abducted(kind):
    run = simulated(kind, NOISE)
    return run, scm_of(kind).abduct(run, draws=DRAWS, seed=0)


@pytest.mark.parametrize("kind", KINDS)
def test_the_mass_is_found_and_the_counterfactual_is_the_simulated_one(kind):
    _, world = abducted(kind)
    assert world.diagnostics.ok
    assert world.posterior.mass.sel(body="b").median() == pytest.approx(1.5, rel=0.05)
    truth, forecast = simulated(kind, mass={"b": 4.0}), world.do(mass={"b": 4.0}).predict()
    assert abs(forecast.median.position - truth.position).max() < 0.01
    assert abs(world.predict().median.position - truth.position).max() > 0.03


@pytest.mark.parametrize("kind", KINDS)
def test_consistency_locality_masking_and_ignorance(kind):
    run, world = abducted(kind)
    factual = world.predict()
    assert np.sqrt(np.square(factual.draws.position - run.position).mean()) < 1.3 * NOISE

    changed = world.do(mass={"b": 4.0}).predict().draws.position
    first = factual.contacts.query("a in ('a', 'b') and b in ('a', 'b')").time.min()
    moved = abs(changed - factual.draws.position)
    assert moved.sel(body="far").max() < 1e-9
    assert moved.sel(body="a", time=slice(None, first)).max() < 1e-6

    edges = list(scm_of(kind).graph.edges("b"))
    removed, cut = world.do(remove=["b"]).predict(), world.do(cut=edges).predict()
    xr.testing.assert_equal(*(each.draws.position.sel(body="a") for each in (removed, cut)))

    unseen = world.posterior.mass.sel(body="far").values.ravel()
    assert stats.kstest(unseen, stats.lognorm(0.5).cdf).statistic < 0.15


@pytest.mark.parametrize("kind", KINDS)
def test_symmetry_under_units_and_order(kind):
    run, world = abducted(kind)
    converted = run.assign(position=100 * run.position)
    other = scm_of(kind, metre=100.0, order=-1).abduct(converted, draws=DRAWS, seed=1)
    one, two = (each.posterior.mass.sel(body="b") for each in (world, other))
    assert abs(one.mean() - two.mean()) < 0.6 * one.std()


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_world_gives_the_same_answer_and_is_drawn(kind, tmp_path):
    run, world = abducted(kind)
    world.save(tmp_path / "world.scmdyn")
    forecast, again = (
        each.do(mass={"b": 4.0}).predict() for each in (world, sd.load(tmp_path / "world.scmdyn"))
    )
    xr.testing.assert_equal(forecast.draws, again.draws)
    for ax in (forecast.plot(), scm_of(kind).plot(run)):
        corners = {len(p.get_xy()) for p in ax.patches if isinstance(p, plt.Polygon)}
        assert kind != "curve" or max(corners) > 20
        assert kind != "box" or 5 in corners
        plt.close(ax.figure)


def test_had_they_not_stuck_they_would_have_bounced():
    _, world = abducted("stick")
    truth, forecast = simulated("stick", stick=False), world.do(stick=False).predict()
    assert abs(forecast.median.position - truth.position).max() < 0.01
    assert abs(world.predict().median.position - truth.position).max() > 0.05


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sd.Curve([(0, 0)]), "two points that differ"),
        (lambda: sd.Curve([(0, 0, 0), (1, 1, 1)]), "rows of two finite numbers"),
        (lambda: sd.Curve([(0, 0), (1, np.nan)]), "rows of two finite numbers"),
        (lambda: sd.Contact(0.5, stick=dist.Bernoulli(0.5)), "True or False"),
        (lambda: sd.SCM(scm_of("box").graph, timing="step"), "Node 'b' holds a Box"),
        (lambda: scm_of("curve").fit(simulated("curve"), solver="fast"), "differentiable engine"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(sd.InputError, match=message):
        make()


@pytest.mark.parametrize("body", [sd.Ball(0.05, 1.0), sd.Box(0.1, 1.0)], ids=["ball", "solid"])
def test_a_body_that_is_put_back_starts_afresh(body):
    graph = nx.Graph()
    graph.add_node(0, part=body)
    graph.add_node("wall", part=sd.Wall((0.2, 0, 0), (-1, 0, 0)))
    graph.add_edge(0, "wall", part=sd.Contact(dist.Uniform(0.1, 0.9)))
    time = np.arange(60) / 50
    early, late = time < 0.3, time > 0.5

    def path(bounce):
        x = np.where(early, -0.2 * time, np.minimum(time - 0.7, 0.15 - bounce * (time - 0.85)))
        return np.column_stack([x, 0.4 * late, 0 * time])[:, None]

    position = path(0.5) + NOISE * np.random.default_rng(0).standard_normal((60, 1, 3))
    turns = {"orientation": np.tile([1.0, 0, 0, 0], (60, 1, 1))} if type(body) is sd.Box else {}
    run = sd.trajectory(position, time, present=(early | late)[:, None], **turns)
    world = sd.SCM(graph).abduct(run, draws=600, seed=0)
    assert world.diagnostics.ok
    assert world.posterior.restitution.median() == pytest.approx(0.5, abs=0.03)

    found = world.do(restitution=0.8).predict().median.position.values
    assert np.isnan(found[~early & ~late]).all()
    np.testing.assert_allclose(found[early | late], path(0.8)[early | late], atol=0.02)
    with pytest.warns(sd.InferenceWarning, match="come back as it did in the run"):
        pushed = world.do(velocity=(-2.0, 0, 0)).predict().median.position.values
    assert pushed[early][-1, 0, 0] < -0.5
    np.testing.assert_allclose(pushed[late], path(0.5)[late], atol=0.01)

    hidden = run.assign(position=run.position.where(run.time < 0.3))
    with pytest.raises(sd.InputError, match=r"enters the scene at t = 0\.52 and is not seen"):
        sd.SCM(graph).abduct(hidden)
