"""Declaring a system, and the errors for bad graphs and bad data."""

import networkx as nx
import numpy as np
import pyro.distributions as dist
import pytest
from scenes import TIME, relay, three_balls

import scmdyn as sd


def pair(first=None, contact=None):
    graph = nx.Graph()
    graph.add_node("a", part=first() if first else sd.Ball(0.1, 1.0))
    graph.add_node("b", part=sd.Ball(0.1, dist.LogNormal(0.0, 1.0)))
    graph.add_edge("a", "b", part=contact() if contact else sd.Contact(0.9))
    return graph


def test_the_graph_is_copied():
    graph = pair()
    scm = sd.SCM(graph)
    graph.remove_node("b")
    scm.graph.remove_node("a")
    assert list(scm.graph) == ["a", "b"]


def test_the_causal_graph_follows_the_edges():
    graph = pair()
    graph.add_node("c", part=sd.Ball(0.1, 1.0))
    causal = sd.SCM(graph).causal_graph
    named = {(data["kind"], data["owner"]): node for node, data in causal.nodes(data=True)}
    assert nx.is_directed_acyclic_graph(causal)
    for cause, effect in ("aa", "ab", "ba", "ac", "ca", "cc"):
        reaches = nx.has_path(causal, named["X(t)", cause], named["X(t+1)", effect])
        assert reaches == (cause == effect or graph.has_edge(cause, effect))


def test_simulate_takes_values_over_a_given_first_frame():
    scm = three_balls()
    run = scm.simulate(TIME, initial=relay(scm, noise=0).isel(time=0), position={1: (0.5, 0.8)})
    np.testing.assert_array_equal(run.position[0], [[0.15, 0.3], [0.5, 0.8], [0.8, 0.55]])


@pytest.mark.parametrize(
    ("first", "contact", "message"),
    [
        (lambda: None, None, "'a'.*part"),
        (lambda: sd.Ball(0.1, 0.0), None, "'a'.*mass|mass.*'a'"),
        (lambda: sd.Ball(0.1, -1.0), None, "mass.*'a'"),
        (lambda: sd.Ball(0.1, dist.Normal(1.0, 0.5)), None, "mass.*'a'"),
        (lambda: sd.Ball(-0.1, 1.0), None, "radius.*'a'"),
        (None, lambda: sd.Contact(1.2), "restitution.*'a', 'b'"),
        (None, lambda: sd.Contact(dist.Uniform(0.5, 1.5)), "restitution.*'a', 'b'"),
        (None, lambda: None, "'a', 'b'.*part"),
    ],
)
def test_bad_graph(first, contact, message):
    with pytest.raises(sd.InputError, match=message):
        sd.SCM(pair(first, contact))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda run: run.assign_coords(body=[0, 1, 7]), "7"),
        (lambda run: run.isel(body=[0, 1]), "2"),
        (lambda run: run.isel(axis=[0]), "axes"),
        (lambda run: run.isel(time=[0, 2, 1, 3]), "increase"),
        (lambda run: run.isel(time=[0, 1, 1, 3]), "increase"),
        (lambda run: run.isel(time=[0, 1]), "frames"),
        (lambda run: run.where(run.body != 1), "Body 1 is not seen"),
        (lambda run: run.position.values, "sd.trajectory"),
    ],
)
@pytest.mark.parametrize("method", ["abduct", "amortize"])
def test_bad_data(spoil, message, method):
    scm = three_balls()
    with pytest.raises(sd.InputError, match=message):
        getattr(scm, method)(spoil(relay(scm)[["position"]]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 0}, "draws"),
        ({"draws": 10**9}, "limit"),
        ({"noise": -1.0}, "noise"),
        ({"model_error": "some"}, "model_error"),
        ({"seed": -1}, "seed"),
        ({"refine": False}, "amortize"),
        ({"pool": {"mas"}}, "'mass'"),
    ],
)
def test_bad_option(options, message):
    scm = three_balls()
    with pytest.raises(sd.InputError, match=message):
        scm.abduct(relay(scm), **options)


def test_random_starts_where_springs_leave_no_room_at_their_own_length():
    graph = three_balls().graph
    graph.add_node("dip", part=sd.Pivot((0.5, 0.5)))
    graph.add_edges_from([("dip", 0), ("dip", 1)], part=sd.Spring(1.0, 0.0))
    first = sd.SCM(graph).simulate([0.0], episodes=20, seed=0).position
    assert ((first.sel(body=0) - first.sel(body=1)) ** 2).sum("axis").min() >= 0.2**2


@pytest.mark.parametrize("noise", [-1.0, "low", np.array([0.1, 0.2])])
def test_an_option_that_takes_no_prior_offers_none(noise):
    with pytest.raises(sd.InputError, match="noise") as caught:
        sd.systems.bouncing_balls(2).simulate([0, 1], noise=noise)
    assert "distribution" not in str(caught.value)
