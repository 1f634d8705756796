"""Parameters that are functions of others."""

from itertools import combinations

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pyro.distributions as dist
import pytest
import torch
import xarray as xr
from pyro import poutine
from scipy import stats

import scmdyn as sd

pytestmark = pytest.mark.filterwarnings("error::scmdyn.InferenceWarning")

TIME, NOISE = np.arange(30) * 0.015, 0.002
#: Ball 0 strikes ball 1, and nothing meets ball 2.
START = {"position": [(0, 0), (0.3, 0.02), (0, 2)], "velocity": [(1, 0), (0, 0), (0, 0)]}
STEEL, SCATTER = sd.Shared("steel", dist.LogNormal(0.0, 0.5)), 0.1


def weigh(density, volume, z):
    return density * volume * torch.exp(SCATTER * z)


def balls(*masses):
    graph = nx.Graph()
    for body, mass in enumerate((1.0, *masses)):
        graph.add_node(body, part=sd.Ball(0.05, mass))
    graph.add_edges_from(combinations(graph, 2), part=sd.Contact(0.9))
    return sd.SCM(graph)


def of_steel(function=weigh):
    z = dist.Normal(0.0, 1.0)
    return balls(*(sd.Computed(function, density=STEEL, volume=v, z=z) for v in (1.0, 3.0)))


def filmed(scm, **values):
    return scm.simulate(TIME, **START, noise=NOISE, seed=0, **values)[["position"]]


@pytest.fixture(scope="module")
def run():
    return filmed(balls(2.0, 6.0))


@pytest.fixture(scope="module")
def world(run):
    return of_steel().abduct(run, draws=600, seed=0)


def test_what_one_body_teaches_reaches_the_others(world):
    """With the first mass measured, the logs are jointly Gaussian."""
    logs = np.log(world.posterior.mass.stack(each=("chain", "draw")))
    assert abs(logs.sel(body=1).mean() - np.log(2)) < 3 * logs.sel(body=1).std() < SCATTER
    gain = 0.5**2 / (0.5**2 + SCATTER**2)
    assert logs.sel(body=2).mean() == pytest.approx(np.log(3) + gain * np.log(2), abs=0.04)
    assert logs.sel(body=2).std() == pytest.approx(SCATTER * np.sqrt(1 + gain), rel=0.15)
    assert stats.kstest(world.posterior.mass_z.sel(body=2).values.ravel(), "norm").statistic < 0.1
    assert {"mass", "mass_z", "steel"} <= set(world.to_arviz().posterior.data_vars)


def test_do_on_a_parent_reaches_it_and_do_on_it_cuts_it_off(world):
    mass = world.posterior.mass

    def ratios(changed):
        return (changed.posterior.mass / mass).mean(("chain", "draw"))

    doubled = {"steel": sd.scale(2)}
    np.testing.assert_allclose(ratios(world.do(shared=doubled)), [1, 2, 2])
    np.testing.assert_allclose(ratios(world.do(mass_volume={2: 1.5})), [1, 1, 0.5])
    np.testing.assert_allclose(
        ratios(world.do(mass={1: sd.scale(3)}).do(shared=doubled)), [1, 3, 2]
    )
    np.testing.assert_array_equal(world.do(mass={1: 5.0}).posterior.steel, world.posterior.steel)


def test_a_change_of_a_parent_moves_the_bodies_as_that_of_the_parameter_does(run, world):
    by_parent, direct = (
        world.do(**change, at=0.1).predict().draws.position
        for change in ({"shared": {"steel": sd.scale(2)}}, {"mass": {1: sd.scale(2)}})
    )
    xr.testing.assert_allclose(by_parent, direct, atol=1e-9)
    truth = balls(4.0, 12.0).simulate(TIME, **START).position
    assert abs(by_parent.median("draw") - truth).max() < 3 * NOISE
    assert np.sqrt(np.square(world.predict().draws.position - run.position).mean()) < 1.3 * NOISE


@pytest.mark.parametrize("material", [1, 2, 3])
def test_a_parent_may_be_a_label(material):
    masses = torch.tensor([2.7, 2.7, 7.8, 0.7])
    mass = sd.Computed(lambda kind: masses[kind.long()], kind=sd.OneOf(range(4)))
    scm = balls(mass, 1.0)
    world = scm.abduct(filmed(scm, mass_kind={1: material}), draws=400, seed=0)
    shares = [(world.posterior.mass_kind.sel(body=1) == kind).mean() for kind in range(4)]
    alike = (masses == masses[material]).double()
    np.testing.assert_allclose(shares, alike / alike.sum(), atol=0.12)


def test_parents_may_be_nested_vectors_or_those_of_a_variable():
    size = sd.Computed(lambda sides: sides.prod(-1), sides=(2.0, dist.Uniform(1.0, 2.0)))
    graph = balls(sd.Computed(lambda size: size / 2, size=size)).graph
    graph.graph["gravity"] = 0.0, sd.Computed(lambda g: -g, g=9.0)
    run = sd.SCM(graph).simulate(TIME[:2], mass_size_sides={1: (3.0, 4.0)}, gravity_y_g=2.0, seed=0)
    assert run.mass.sel(body=1) == 6 and run.gravity.sel(axis="y") == -2

    rate = sd.Computed(lambda half_life: np.log(2) / half_life, half_life=dist.LogNormal(-1, 0.5))
    graph = nx.DiGraph()
    graph.add_node("x", part=sd.Variable(lambda x, k: -k * x, initial=1.0, parameters={"k": rate}))
    decay = sd.SCM(graph).simulate(TIME, half_life=0.15)
    np.testing.assert_allclose(decay["x"], 0.5 ** (TIME / 0.15), rtol=1e-4)
    noisy = sd.SCM(graph).simulate(TIME, half_life=0.15, noise=0.01, episodes=2, seed=0)
    learned = sd.SCM(graph).fit(noisy[["x"]], seed=0).fitted.priors["half_life"]
    assert abs(learned.mean - 0.15) < 3 * learned.stddev < 0.03
    assert ("U(half_life)", "U(k)") in sd.SCM(graph).causal_graph.edges


def test_fit_learns_a_parent():
    scm = balls(sd.Computed(lambda steel: 2 * steel, steel=STEEL), 1.0)
    runs = scm.simulate(TIME, **START, shared={"steel": 1.5}, episodes=3, noise=NOISE, seed=0)
    prior = scm.fit(runs[["position"]], pool={"mass"}, seed=0).fitted.priors["steel"]
    assert abs(prior.mean - 1.5) < 3 * prior.stddev < 0.1


def test_the_causal_graph_shows_the_parents():
    graph = of_steel().causal_graph
    assert nx.is_path(graph, ["U(steel)", "U(mass_density[2])", "U(mass[2])", "U[2]", "X[2](t+1)"])
    assert (
        graph.nodes["U(mass_z[2])"]["unknown"] and not graph.nodes["U(mass_volume[2])"]["unknown"]
    )
    assert "U(mass[2])" in [text.get_text() for text in of_steel().plot_causal_graph().texts]
    plt.close("all")


def test_the_pyro_model_computes_it_with_its_gradient(run):
    scm, steel = of_steel(), torch.tensor(2.0, dtype=torch.float64, requires_grad=True)
    given = {"steel": steel, "mass_z[1]": torch.tensor(0.0), "mass_z[2]": torch.tensor(0.0)}
    sites = poutine.trace(poutine.condition(scm.model, given)).get_trace(run).nodes
    assert sites["mass[2]"]["value"] == 6
    assert torch.autograd.grad(sites["mass[2]"]["value"], steel)[0] == 3
    assert 7.25 in poutine.do(scm.model, {"mass[2]": torch.tensor(7.25)})()


def test_a_world_keeps_its_function_and_is_saved_like_a_force(run, tmp_path):
    layer = torch.nn.Linear(1, 1)

    def learned(density, volume, z):
        return density * volume * layer(z[:, None])[:, 0].tanh().exp()

    world = of_steel(learned).abduct(run, draws=40, seed=0).do(mass_z={1: 1.0})
    before = world.do(shared={"steel": 2.0}).predict()
    world.save(tmp_path / "world.scmdyn")
    before.save(tmp_path / "forecast.scmdyn")
    layer.weight.data += 1.0
    again = sd.load(tmp_path / "world.scmdyn", functions={"learned": learned})
    for each in (world, again):
        xr.testing.assert_identical(each.do(shared={"steel": 2.0}).predict().draws, before.draws)
    assert sd.load(tmp_path / "forecast.scmdyn").plot().has_data()
    plt.close("all")
    with pytest.raises(sd.InputError, match="'learned' was not given"):
        sd.load(tmp_path / "world.scmdyn")
    with pytest.raises(sd.InputError, match=r"mass\[2\] gives other"):
        sd.load(tmp_path / "world.scmdyn", functions={"learned": weigh})


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda z: 1 + z, "mass of node 1 is computed as -.* must be above zero"),
        (lambda z: 1.0, "returned <class 'float'>"),
        (lambda z: (z / z.std()).exp(), "mixes the draws"),
        (lambda y: y, "reads 'y'"),
        (3.0, "takes a function"),
    ],
)
def test_bad_functions(function, words):
    with pytest.raises(sd.InputError, match=words):
        balls(sd.Computed(function, z=dist.Normal(0.0, 1.0)))


def test_a_change_that_leads_outside_the_range_is_refused(world):
    with pytest.raises(sd.InputError, match=r"mass of node 2 is computed as -.* after this change"):
        world.do(mass_volume={2: -1.0})
