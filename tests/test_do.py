"""Each kind of intervention, against a fresh simulation of the true world."""

import numpy as np
import pyro.distributions as dist
import pytest
import xarray as xr
from scenes import TIME, relay, three_balls

import scmdyn as sd

SCM = three_balls()
RUN = relay(SCM, noise=2e-4)


@pytest.fixture(scope="module")
def world():
    return SCM.abduct(RUN, draws=200, model_error=0, seed=0)


def truth(time=TIME, start=0, **changes):
    first = relay(SCM, noise=0.0).isel(time=start)
    values = {"initial": first, "mass": {1: 1.5, 2: 0.7}, "shared": {"bounce": 0.8}}
    return SCM.simulate(time, **(values | changes)).position


def assert_follows(world, expected):
    found = world.predict(expected.time).median.position
    np.testing.assert_allclose(found, expected, atol=0.01)


@pytest.mark.parametrize(
    ("change", "same"),
    [
        ({"velocity": {0: (1.0, 0.1)}}, None),
        ({"velocity": {0: sd.scale(1.5)}}, {"velocity": {0: (1.2, 0.0)}}),
        ({"position": {1: sd.shift((0.0, -0.1))}}, {"position": {1: (0.5, 0.25)}}),
        ({"mass": {2: 3.0}}, {"mass": {1: 1.5, 2: 3.0}}),
        ({"mass": {1: sd.scale(2)}}, {"mass": {1: 3.0, 2: 0.7}}),
        ({"radius": {2: 0.13}}, None),
        ({"restitution": {(1, 0): 0.2}}, None),
        ({"friction": 0.3}, None),
        ({"drag": {0: 2.0}}, None),
        ({"gravity": (0, -0.5)}, None),
        ({"shared": {"bounce": 0.5}}, None),
        ({"remove": [1]}, None),
        ({"cut": [(1, 2)]}, None),
    ],
    ids=str,
)
def test_intervention(world, change, same):
    expected = truth(**(same or change))
    assert not np.allclose(expected, RUN.position, atol=0.02)
    assert_follows(world.do(**change), expected)


def test_a_later_intervention_leaves_the_past_alone(world):
    later = world.do(mass={1: 0.3}, at=TIME[20])
    past, mass = {"time": slice(None, TIME[20])}, {1: 0.3, 2: 0.7}
    xr.testing.assert_equal(later.predict().draws.sel(past), world.predict().draws.sel(past))
    assert_follows(later, truth(TIME[20:], 20, mass=mass))


def test_calls_chain_and_leave_the_old_world_unchanged(world):
    before = world.predict().draws
    assert_follows(world.do(mass={2: 1.0}).do(mass={2: sd.scale(3)}), truth(mass={1: 1.5, 2: 3.0}))
    xr.testing.assert_identical(world.predict().draws, before)


def test_setting_an_edge_detaches_it_from_its_shared(world):
    changed = world.do(restitution={(0, 1): 0.2}).do(shared={"bounce": 0.5}).posterior
    detached = (changed.edge_a == 0) & (changed.edge_b == 1)
    assert (changed.restitution == xr.where(detached, 0.2, 0.5)).all()


def test_a_distribution_is_drawn_from(world):
    mass = world.do(mass={2: dist.Uniform(2.0, 4.0)}).posterior.mass.sel(body=2)
    np.testing.assert_allclose(mass.quantile([0, 0.5, 1]), [2, 3, 4], atol=0.2)


def test_initial_keeps_what_the_frame_lacks_and_removes_who_is_absent(world):
    frame = sd.trajectory([[[0.15, 0.6], [0.6, 0.65]]], [0.0], bodies=[0, 2]).isel(time=0)
    expected = truth(position={0: (0.15, 0.6), 2: (0.6, 0.65)}, remove=[1])
    assert_follows(world.do(initial=frame), expected)
    with pytest.warns(sd.InferenceWarning, match="1"):
        hidden = world.do(initial=frame.reindex(body=[0, 1, 2]))
    assert_follows(hidden, expected)


def test_a_longer_rod_gives_a_longer_period():
    scm = sd.systems.chained_pendulums(1, length=1.0, mass=1.0, floor=None)
    start = {"position": [[np.sin(0.1), -np.cos(0.1)]], "velocity": [[0.0, 0.0]]}
    run = scm.simulate(np.arange(60) * 0.04, **start, noise=1e-4, seed=0)
    world = scm.abduct(run, draws=100, seed=0).do(rod_length={("pivot", 0): 2.0})
    swing = world.predict().median.position.sel(body=0, axis="x")
    np.testing.assert_allclose(swing, 0.2 * np.cos(np.sqrt(9.81 / 2) * run.time), atol=0.003)


def test_a_mass_given_as_a_number_warns_when_no_mass_is_known():
    scm = three_balls(mass=dist.LogNormal(0.0, 0.5))
    world = scm.abduct(relay(scm), draws=100, seed=0)
    with pytest.warns(sd.InferenceWarning, match=r"State one body's mass.*sd\.scale"):
        world.do(mass={2: 3.0}).predict()
    world.do(mass={2: sd.scale(3)}).predict()


def test_a_clash_in_a_few_draws_is_moved_apart(world):
    with pytest.warns(sd.InferenceWarning, match="apart"):
        moved = world.do(position={0: (dist.Normal(0.13, 0.02), 0.3)})
    assert moved.predict().draws.position.min() > 0.1 - 1e-6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mas": {2: 3.0}}, "Did you mean 'mass'"),
        ({"mass": {5: 3.0}}, "body 5.*0, 1, 2"),
        ({"mass": {2: -1.0}}, "mass.*2"),
        ({"mass": {2: dist.Normal(1.0, 1.0)}}, "mass.*2"),
        ({"restitution": {(0, 1): 1.5}}, "restitution"),
        ({"cut": [(0, 9)]}, r"\(0, 9\)"),
        ({"remove": ["x"]}, "'x'"),
        ({"shared": {"bonce": 0.5}}, "'bounce'"),
        ({"velocity": {0: (1.0, 0.0, 0.0)}}, "velocity"),
        ({"position": {0: (0.45, 0.35)}}, "0.*1"),
        ({"position": {0: (-0.5, 0.35)}}, "0.*'left'"),
        ({"radius": {1: 0.3}}, "1"),
        ({"position": {0: (0.5, 0.35)}, "at": 0.1}, "0.*1"),
        ({"mass": {2: 3.0}, "at": -1.0}, "at=-1"),
    ],
    ids=str,
)
def test_bad_intervention(world, change, message):
    with pytest.raises(sd.InputError, match=message):
        world.do(**change)
