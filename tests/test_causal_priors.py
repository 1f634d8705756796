"""Causal priors, on laws whose effects can be worked out on paper."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from test_fit import TIME, beads, coasts, dataset, impacts

import scmdyn as sd
from scmdyn.graph.learned import with_training
from scmdyn.learning.effects import effects_of
from scmdyn.learning.laws import Law
from scmdyn.learning.networks import first_training
from scmdyn.model.reading import runs_of
from scmdyn.physics.neural import OUTPUT, POWER, VELOCITY

Prior = sd.CausalPrior


def force(scm, position, velocity):
    """What the engine makes of a bead of unit mass at each place and velocity."""
    start = np.reshape(np.broadcast_arrays(position, velocity), (2, -1, 1, 1)).astype(float)
    run = scm.simulate([0, 1e-5], position=start[0], velocity=start[1], neural_deviation=0)
    return run.velocity.diff("time").values.ravel() / 1e-5


def at_random(scm, data, seed=0):
    """The SCM with random weights in every layer."""
    rng, scene = np.random.default_rng(seed), scm._scene_of(data)
    training = first_training(scene, runs_of(scene, data), rng)
    weights = training.weights + 0.2 * rng.standard_normal(training.weights.shape)
    weights *= np.concatenate([network.used(scene.axes) for network in scene.networks])[:, None]
    assert weights[OUTPUT:POWER].any()
    scm._scene = with_training(scene, replace(training, weights=weights))
    return scm._scene


@pytest.fixture(scope="module")
def runaway():
    """x = x₀ exp(t), so v = x and the force is x: any mix of x and v explains it as well."""
    first = np.linspace(-1, 1, 12)[:, None]
    return dataset((first * np.exp(TIME[:24]))[..., None, None], TIME[:24], noise=2e-4)


class Product(Law):
    """The law f = x v."""

    def __call__(self, weights, inputs):
        return inputs[:, [0]] * inputs[:, [VELOCITY]]


@pytest.mark.parametrize("through", [["velocity"], {"velocity": 2.0}])
def test_the_three_effects_differ_where_one_input_causes_another(runaway, through):
    """With v = 2 x + u, the slopes of x v are any v, then 2 × baseline + u, and then 4 x + u."""
    scene, rng = at_random(beads(sd.NeuralForce()), runaway), np.random.default_rng(0)
    law, inputs = Product(scene, next(iter(scene.networks))), np.ones((4000, 10))
    x, u = rng.uniform(-1, 1, 4000), 0.1 * rng.standard_normal(4000)
    inputs[:, 0], inputs[:, VELOCITY] = x, 2 * x + u

    def slopes(effect):
        prior = Prior("position", sign=1, effect=effect, through=through, baseline=0.5)
        (found,) = effects_of(law, prior, inputs, np.arange(4000), rng)
        return found.above[:, 0], found.slopes(None)[:, 0]

    assert_allclose(slopes("natural")[1], 1 + u, atol=0.02)
    assert_allclose(slopes("total")[1], 4 * x + u, atol=0.02)
    place, controlled = slopes("controlled")
    assert abs(np.corrcoef(place, controlled)[0, 1]) < 0.05 and np.ptp(controlled) > 4


def test_a_controlled_zero_leaves_the_force_to_the_other_input(runaway):
    scm = beads(sd.NeuralForce(priors=[Prior("position", slope=0)])).fit(runaway, seed=0)
    assert_allclose(force(scm, [-1, 0, 1, 1], [1, 1, 0, -1]), [1, 1, 0, -1], atol=0.06)
    low, high = scm.fitted.effects["controlled direct effect of position[x] on x"]
    assert -0.05 < low < high < 0.05
    draws = scm.simulate([0, 0.01], position=[[1.0]], velocity=[[-1.0]], episodes=50, seed=0)
    assert draws.velocity[:, 1].std() < 0.1 * 0.01  # the ensemble obeys it too


def test_a_natural_slope_binds_only_where_the_mediator_stays_at_its_baseline(runaway):
    prior = Prior("position", slope=-1, effect="natural", through="velocity", baseline=0.5)
    scm = beads(sd.NeuralForce(priors=[prior])).fit(runaway, seed=0)
    assert_allclose(force(scm, [-1, 0, 0.5, 1], 0.5), [2, 1, 0.5, 0], atol=0.08)
    assert_allclose(force(scm, [-1, 0, 1], [-1, 0, 1]), [-1, 0, 1], atol=0.05)


def test_a_total_slope_counts_the_path_through_the_mediator(runaway):
    """Along v = x the slope is 1, and along v = 3 x it must be 0. So the force is (3 x − v) / 2."""
    prior = Prior("position", slope=0, effect="total", through={"velocity": 3.0})
    scm = beads(sd.NeuralForce(priors=[prior])).fit(runaway, seed=0)
    x, v = np.array([[0.05, -0.05, 0, 0], [0, 0, 0.05, -0.05]])
    found = force(scm, x, v)
    assert_allclose([found[0] - found[1], found[2] - found[3]], [0.15, -0.05], atol=0.01)


def test_a_sign_holds_where_the_data_leave_it_open(runaway):
    scm = beads(sd.NeuralForce(priors=[Prior("velocity", sign=-1)])).fit(runaway, seed=0)
    plain = beads(sd.NeuralForce()).fit(runaway, seed=0)
    speeds = np.linspace(-1.5, 1.5, 13)
    for place in (-1.0, 0.0, 1.0):
        assert np.diff(force(scm, place, speeds)).max() < 0.01
    assert np.diff(force(plain, 0.0, speeds)).max() > 0.02
    assert scm.fitted.error < 1.2 * 2e-4


def test_a_prior_that_the_runs_contradict_is_doubted():
    scm = beads(sd.NeuralForce(inputs=["velocity"], priors=[Prior("speed", sign=1)]))
    with pytest.warns(sd.InferenceWarning, match="may contradict"):
        scm.fit(coasts(6), steps=5, seed=0)


def test_a_contact_law_carries_its_slope_past_the_speeds_of_its_impacts(tmp_path):
    scm = beads(count=2, edge=sd.NeuralContact(priors=[Prior("speed", slope=-0.25)]))
    scm.fit(impacts(0.4, np.full((3, 1), 2.0)), seed=0).save(tmp_path / "scm")
    loaded, start = sd.load(tmp_path / "scm"), {"position": [[0], [0.2]], "velocity": [[1], [0]]}
    end = loaded.simulate(TIME, **start, neural_deviation=0).velocity[-1]
    assert end.diff("body").item() == pytest.approx(0.65, abs=0.02)
    assert vars(loaded.graph.edges[0, 1]["part"].priors[0]) == vars(Prior("speed", slope=-0.25))
    assert loaded.fitted.effects == scm.fitted.effects


def test_a_fit_on_pairs_holds_priors_too(runaway):
    scm = beads(sd.NeuralForce(priors=[Prior("velocity", slope=0)]))
    exact = dataset(
        (np.linspace(-1, 1, 6)[:, None] * np.exp(TIME[:12]))[..., None, None], TIME[:12]
    )
    exact["velocity"] = exact.position
    scm.fit(exact, 0.7 * exact, steps=5, seed=0)
    assert_allclose(force(scm, 0.5, [-0.5, 0.5]), 0.5, atol=0.05)


@pytest.mark.parametrize("place", ["node", "edge"])
@pytest.mark.parametrize("options", [{"latent": 1}, {"conservative": True}])
def test_the_law_is_the_one_that_the_engine_runs(place, options):
    graph, part = nx.Graph(gravity=(0, 0)), sd.NeuralForce(**options)
    graph.add_nodes_from([0, 1], part=sd.Ball(0.01, dist.LogNormal(0.0, 0.5)))
    data = sd.SCM(graph).simulate(TIME, position=[[0, 0], [1, 0]], episodes=3, seed=0)
    if place == "node":
        graph.nodes[0]["part"] = graph.nodes[0]["part"], part
    else:
        graph.add_edge(0, 1, part=part)
    scene = at_random(scm := sd.SCM(graph), data)
    law, latent = Law(scene, next(iter(scene.networks))), [0.7, -0.3][: 2 * part.latent]
    given = {"neural_force_latent": {0: [0.7], 1: [-0.3]}} if latent and place == "edge" else {}
    given = {"neural_force_latent": [0.7]} if latent and place == "node" else given
    start = {"position": [[0.4, 0], [0, 0]], "velocity": [[0.3, 0.5], [0, 0]]}
    run = scm.simulate([0, 1e-7], **start, mass={0: 1.5, 1: 0.6}, **given)
    far = 0.6 if place == "edge" else scene.training.mass[0]
    latent = latent if place == "edge" else [0.7, 0.0][: len(latent)]
    inputs = law.consistent(np.array([[0.4, 0, 0, 0.3, 0.5, 0, 0, 0, 1.5, far, *latent]]))
    pushed = 1.5 * run.velocity.diff("time").values[0, 0] / 1e-7
    assert_allclose(law(scene.training.weights, inputs)[0, :2], pushed, atol=1e-5)


@pytest.mark.parametrize(
    ("of", "options", "message"),
    [
        ("position", {}, "either slope"),
        ("position", {"slope": 0, "sign": 1}, "either slope"),
        ("position", {"sign": 0}, "1 or -1"),
        ("position", {"slope": float("nan")}, "finite"),
        ("position", {"slope": 0, "tolerance": -1}, "zero or more"),
        ("position", {"slope": 0, "effect": "totl"}, "Did you mean 'total'"),
        ("position", {"slope": 0, "effect": "total"}, "through="),
        ("postion", {"slope": 0}, "Did you mean 'position'"),
        ("position", {"slope": 0, "on": "y"}, "no output 'y'"),
        ("speed", {"slope": 0, "effect": "total", "through": "velocity"}, "part of itself"),
        ("time", {"slope": 1}, "does not read"),
        ("mass", {"sign": 1}, "the same throughout"),
    ],
)
def test_bad_priors(of, options, message):
    with pytest.raises(sd.InputError, match=message):
        beads(sd.NeuralForce(priors=[Prior(of, **options)])).fit(coasts(3))


def test_priors_must_be_causal_priors():
    with pytest.raises(sd.InputError, match="CausalPrior"):
        sd.NeuralForce(priors={"position": 0})
