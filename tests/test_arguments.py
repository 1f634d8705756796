"""Arguments are read as they were meant, by label where they have one, or else refused."""

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scenes import TIME, relay, three_balls

import scmdyn as sd

pytestmark = pytest.mark.filterwarnings("error", "ignore::scmdyn.InferenceWarning")

SCM = three_balls()
END, GOAL = sd.outcomes.position(2, "x"), sd.outcomes.touches(1, 2)
YX = {"y": 0.2, "x": 0.1}


def learned(value):
    """A tensor with a gradient, as a network gives it."""
    return torch.tensor(value, dtype=torch.float64, requires_grad=True) * 1


def along(dim, values):
    return xr.DataArray(list(values.values()), {dim: list(values)})


def alone(*parts, **attributes):
    graph = nx.Graph(**attributes)
    graph.add_node(0, part=parts)
    return sd.SCM(graph)


@pytest.fixture(scope="module")
def run():
    return relay(SCM)


@pytest.fixture(scope="module")
def world(run):
    return SCM.abduct(run, draws=40, seed=0)


@pytest.fixture(autouse=True)
def closed():
    yield
    plt.close("all")


@given(st.permutations(range(3)), st.sampled_from([dict, pd.Series, lambda v: along("body", v)]))
def test_values_go_to_the_bodies_that_label_them(world, order, kind):
    masses = kind({body: 1.0 + body for body in order})
    assert_array_equal(world.do(mass=masses).posterior.mass[0, 0], [1, 2, 3])
    for scm, values in ((SCM, {"mass": masses}), (three_balls(mass=masses), {})):
        assert_array_equal(scm.simulate([0], seed=0, **values).mass, [1, 2, 3])


@pytest.mark.parametrize(
    "vector",
    [YX, pd.Series(YX), along("axis", YX), pd.Series([0.1, 0.2]), learned([0.1, 0.2])],
    ids=lambda vector: type(vector).__name__,
)
def test_components_go_to_the_axes_that_label_them(world, vector, tmp_path):
    changed = world.do(velocity={1: vector}, gravity=sd.shift(vector))
    changed.save(tmp_path / "world")
    for each in (changed, sd.load(tmp_path / "world")):
        assert_array_equal(each.posterior.initial_velocity[0, 0, 1], [0.1, 0.2])
        assert_array_equal(each.posterior.gravity[0, 0], [0.1, 0.2])
    run = alone(sd.Ball(0.1, 1.0), gravity=vector).simulate([0, 1], position=0, velocity=0)
    assert_allclose(run.position[1, 0], [0.05, 0.1])
    event = sd.outcomes.enters(0, centre=vector, radius=1e-6)
    assert event(run.assign(position=2 * run.position))


def test_tables_and_series_over_edges_and_episodes(world):
    table = pd.DataFrame({"y": [4.0, 2.0], "x": [3.0, 1.0]}, index=[2, 0])
    start = world.do(velocity=table).posterior.initial_velocity[0, 0]
    assert_array_equal(start[[0, 2]], [[1, 2], [3, 4]])
    bounce = world.do(restitution=pd.Series({(2, 1): 0.3, (0, 1): 0.1})).posterior.restitution
    assert_array_equal(bounce.sel(edge=["0-1", "1-2"])[0, 0], [0.1, 0.3])
    masses = pd.Series({1: 5.0, 0: 4.0}).rename_axis("episode")
    assert_array_equal(SCM.simulate([0], episodes=2, mass={1: masses}, seed=0).mass[:, 1], [4, 5])
    path = sd.Driven((pd.Series([0.0, 1.0]), table), 0.1).path
    assert_array_equal(path[1], [[3, 4], [1, 2]])
    assert sd.OneOf([0, 1], pd.Series({1: 0.9, 0: 0.1})).mean == pytest.approx(0.9)


def test_a_body_may_be_named_in_many_ways(world, run):
    expected = world.do(remove=[1]).predict().draws
    for names in (1, run.body[1], run.body[[1]], pd.Series([1], [5]), torch.tensor([1]), iter([1])):
        xr.testing.assert_identical(world.do(remove=names).predict().draws, expected)
    assert world.do(cut=np.array([[0, 1]])).predict().probability(GOAL) == 0
    assert [text.get_text() for text in world.predict().plot(bodies=1).texts] == ["1"]
    assert sd.blame(world, GOAL, np.array([[0, 1]]), about=run.body[2]).necessary.item() == 1


def test_a_tensor_with_a_gradient_stands_for_its_value(world, run):
    plain = world.do(mass={1: 3.0}, velocity={0: sd.scale(1.1)}, at=0.1).predict([0.5, 0.6])
    changes = {"mass": {1: learned(3.0)}, "velocity": {0: sd.scale(learned(1.1))}}
    other = world.do(**changes, at=learned(0.1)).predict(learned([0.5, 0.6]))
    xr.testing.assert_identical(plain.band(0.5), other.band(learned(0.5)))
    masses = [learned(1.0), dist.LogNormal(learned(0.0), 0.5), sd.OneOf(learned([0.7]))]
    places = learned([[[0.2, 0.2], [0.5, 0.5], [0.8, 0.8]]] * 2)
    runs = three_balls(mass=masses).simulate(learned(TIME), position=places, noise=learned(0.0))
    assert_array_equal(runs.position[:, 0], places.detach())
    prior = dist.LogNormal(learned(0.0), 0.5)
    again = three_balls(mass=[1.0, prior, prior]).abduct(
        run, draws=20, noise=learned(0.002), seed=0
    )
    assert_allclose(again.do(mass={2: prior}).posterior.mass[..., 1].mean(), 1.5, rtol=0.1)


REFUSED = [
    # True is not 1
    (lambda w, r: w.do(remove=[False, True]), "not true or false"),
    (lambda w, r: w.do(remove=r.body > 1), "not true or false"),
    (lambda w, r: w.do(remove=pd.Series([False, True, False])), "not true or false"),
    (lambda w, r: w.do(remove={0: False, 1: True}), "or a dict"),
    (lambda w, r: w.do(cut=[(True, False)]), "no edge"),
    (lambda w, r: w.do(mass={True: 2.0}), "no mass for body True"),
    (lambda w, r: w.do(velocity={True: (0, 0)}), "no body True"),
    (lambda w, r: w.do(friction=True), "must be a number"),
    (lambda w, r: w.do(mass={1: sd.scale(True)}), "must be a number"),
    (lambda w, r: w.do(mass={1: 2.0}, at=True), "one time"),
    (lambda w, r: w.predict(seed=True), "seed must"),
    (lambda w, r: w.predict().plot(bodies=[True, False, True]), "not true or false"),
    (lambda w, r: w.predict().probability(sd.outcomes.touches(True, 2)), "no body"),
    (lambda w, r: w.effect(sd.outcomes.position(True, "x"), friction=0.1), "no body True"),
    (lambda w, r: sd.outcomes.position(1, "x", at=True), "at must be a number"),
    (lambda w, r: sd.outcomes.falls([True, False]), "not true or false"),
    (lambda w, r: sd.blame(w, GOAL, [True]), "not true or false"),
    (lambda w, r: sd.what_would_it_take(w, GOAL, "mass", probability=True), "must be a number"),
    (lambda w, r: SCM.abduct(r, noise=True), "noise must be a number"),
    (lambda w, r: SCM.abduct(r, model_error=True), "model_error must be a number"),
    (lambda w, r: SCM.abduct(r, pool={"mass": False}), "or a dict"),
    (lambda w, r: SCM.simulate(TIME, noise=True), "noise must be a number"),
    (lambda w, r: sd.what_changed(SCM, r, among={"mass": False}), "or a dict"),
    (lambda w, r: sd.systems.chained_pendulums(1, floor=False), "must be a number"),
    (lambda w, r: sd.systems.chained_pendulums(1, gravity=True), "must be a number"),
    (lambda w, r: alone(sd.Ball(0.1, 1.0, inertia=True)), "must be a number"),
    (lambda w, r: sd.NeuralForce(latent=True), "whole number"),
    (lambda w, r: sd.CausalPrior("speed", slope=False), "finite number"),
    (lambda w, r: sd.Driven(([0, 1], [0, 1]), 0.1, noise=True), "must be a number"),
    # and 1 is not True
    (lambda w, r: w.predict(noise=0.05), "True or False"),
    (lambda w, r: w.abduct(r, refine="no"), "True or False"),
    (lambda w, r: SCM.abduct(r, refine=None), "True or False"),
    (lambda w, r: SCM.calibrate(r, refine="no"), "True or False"),
    (lambda w, r: alone(sd.Ball(0.1, 1.0), mend_frames="no"), "True or False"),
    # Labels that do not fit, and no order
    (lambda w, r: w.do(mass=pd.Series({"a": 1.0, "b": 1.0, "c": 1.0})), "no mass for body 'a'"),
    (lambda w, r: w.do(mass=pd.Series([1.0, 2.0], [1, 1])), "more than one value"),
    (lambda w, r: w.do(mass=along("ball", {2: 1.0, 1: 2.0, 0: 3.0})), "none of those is 'body'"),
    (lambda w, r: w.do(gravity={0.0, -9.8}), "tuple in order"),
    (lambda w, r: w.do(gravity=pd.Series({"z": -9.8, "x": 0})), "tuple in order"),
    (lambda w, r: three_balls(mass={1.0, 2.0, 3.0}), "in order"),
    (lambda w, r: three_balls(mass=pd.Series([1.0, 2.0, 3.0], [1, 2, 3])), "labels 0 to 2"),
    (lambda w, r: SCM.abduct(r.assign(present=r.mass.astype(str))), "holds text"),
    # One thing in place of another
    (lambda w, r: w.predict(r), r'run\["time"\]'),
    (lambda w, r: w.predict([[0.1], [0.2, 0.3]]), "list of numbers"),
    (lambda w, r: w.predict(pd.date_range("2020-01-01", periods=3)), "holds dates"),
    (lambda w, r: SCM.simulate(r), r'run\["time"\]'),
    (lambda w, r: SCM.calibrate(r, time=r), r'run\["time"\]'),
    (lambda w, r: w.do(mass={1: 2.0}, at=np.inf), "one time"),
    (lambda w, r: w.do(mass={1: 2.0}, at=np.timedelta64(1, "s")), "one time"),
    (lambda w, r: w.do(mass={1: 1j}), "must be a number"),
    (lambda w, r: w.predict().plot("x.png"), "savefig"),
    (lambda w, r: w.predict().animate("x.gif"), "savefig"),
    (lambda w, r: w.predict().plot(plt.figure()), "not this Figure"),
    (lambda w, r: w.predict().plot(plt.subplot(projection="3d")), "is flat"),
    (lambda w, r: w.predict().plot(axes=plt.subplot()), "two axes"),
    (lambda w, r: w.predict().plot(bodies=[]), "is empty"),
    (lambda w, r: w.predict().plot(episode=np.arange(2)), "no episode"),
    (lambda w, r: SCM.plot(r, "x.png"), "savefig"),
    (lambda w, r: SCM.plot_causal_graph("x.png"), "savefig"),
    (lambda w, r: sd.contact_chain(w, friction=0.1).plot(least="5%"), "must be a number"),
    (lambda w, r: sd.attribute(w, END, "mass[1]", points=2).plot("x.png"), "savefig"),
    (lambda w, r: sd.attribute(w, END, "mass[1]", points=2).plot(variable=["a"]), "no variable"),
    (lambda w, r: w.predict().probability(lambda d: d.position.sel(body=9) > 0), "the bodies"),
    (lambda w, r: sd.Force((0.0, -9.8)), "function of the state"),
    (lambda w, r: sd.Force(torch.nn.Identity), "has been made"),
    (lambda w, r: sd.Force(abs, parameters=[2.0]), "must be a dict"),
    (lambda w, r: sd.Shared(dist.Uniform(0, 1), "bounce"), "name first"),
    (lambda w, r: sd.Driven((np.arange(2).astype("M8[s]"), [0, 1]), 0.1), "cannot be"),
    # No engine can run it
    (lambda w, r: alone(sd.Box(1.0, 1.0), sd.Table(0.3)), "holds a Table"),
]


@pytest.mark.parametrize(("call", "words"), REFUSED)
def test_what_would_be_misread_is_refused(world, run, call, words):
    with pytest.raises(sd.InputError, match=words):
        call(world, run)
