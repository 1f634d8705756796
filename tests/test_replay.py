"""Learning new conditions without losing the earlier ones."""

import numpy as np
import pyro.distributions as dist
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from test_fit import TIME, beads, coasting, dataset, forecast, quantile

import scmdyn as sd


def coasts(speeds, drag):
    path = coasting(np.array(speeds)[:, None], drag, TIME[:20])
    return dataset(path[..., None, None], TIME[:20], noise=5e-4)


# A ratchet: it drags four times as hard in one direction.
FORWARD, BACKWARD = coasts(np.linspace(0.5, 2.5, 12), 0.4), coasts(-np.linspace(0.5, 2.5, 12), 1.6)


def error(scm, speeds, drag):
    start = {"position": [[0.0]], "velocity": np.reshape(speeds, (-1, 1, 1)).astype(float)}
    found = scm.simulate(TIME[:20], **start, neural_deviation=0).position.values[..., 0, 0]
    return np.abs(found - coasting(np.array(speeds)[:, None], drag, TIME[:20])).max()


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    path = tmp_path_factory.mktemp("replay") / "first.scmdyn"
    scm = beads(sd.NeuralForce(inputs=["velocity"])).fit(FORWARD, memory=2, seed=0)
    scm.save(path)
    return scm, path


def test_counterfactuals_keep_what_the_remembered_runs_alone_do_not(first):
    ways = ({}, {"rehearsals": 0}, {"memory": 0})
    causal, plain, none = (sd.load(first[1]).fit(BACKWARD, seed=1, **way) for way in ways)
    speeds = [0.6, 1.0, 1.5, 2.0, 2.4]
    assert error(causal, speeds, 0.4) < min(3e-3, 0.5 * error(plain, speeds, 0.4))
    assert error(none, speeds, 0.4) > 1e-2
    assert error(causal, [-1.0, -2.0], 1.6) < 2e-3
    assert [int(run.condition) for run in causal.memory["fit"]] == [0, 1]
    assert not none.memory["fit"]
    kept = causal.memory["fit"][1]
    assert_array_equal(kept.position, BACKWARD.position.sel(episode=int(kept.episode)))


def test_a_loaded_memory_teaches_the_same(first):
    scm, path = first
    options = {"steps": 1, "rehearsals": 2, "seed": 1}
    found = [each.fit(BACKWARD.isel(episode=[0, 5]), **options) for each in (sd.load(path), scm)]
    assert_array_equal(*(forecast(each, [[0]], [[1]]).position for each in found))


def test_replayed_runs_do_not_count_twice_for_a_pooled_unknown():
    scm = beads(
        sd.NeuralForce(inputs=["velocity"]), count=2, edge=sd.Contact(dist.Uniform(0.0, 1.0))
    )
    start = {"position": [[0], [0.3]], "velocity": [[1], [0]], "noise": 1e-3, "episodes": 4}
    truth = beads(count=2, edge=sd.Contact(0.7))
    scm.fit(truth.simulate(TIME[:20], **start, seed=0), memory=2, steps=2, seed=0)
    before = scm.fitted.priors["restitution[0-1]"]
    apart = truth.simulate(TIME[:20], **start | {"velocity": [[-1], [0]]}, seed=1)
    assert scm.fit(apart, steps=2, seed=0).fitted.priors["restitution[0-1]"] is before


def test_an_encoder_trains_on_and_keeps_the_earlier_runs_in_range(tmp_path):
    scm = sd.systems.bouncing_balls(2, mass=[1.0, dist.LogNormal(0.0, 0.5)], restitution=0.9)
    sharp, blurred = (scm.simulate(TIME, episodes=4, noise=n, seed=0) for n in (2e-4, 1e-2))
    scm.amortize(sharp, simulations=128, memory=2, seed=0).save(tmp_path / "scm")
    run, before = scm._memories["amortize"].kept[0].run, scm._encoder.weights()
    kept, fresh = (
        sd.load(tmp_path / "scm").amortize(blurred, simulations=128, memory=size, seed=1)
        for size in (None, 0)
    )
    assert "noise" in fresh._encoder.read([run])[0].novelty
    assert "noise" not in kept._encoder.read([run])[0].novelty
    near, far = (
        max(np.abs(each._encoder.weights()[k] - before[k]).max() for k in before)
        for each in (kept, fresh)
    )
    assert 0 < near < 0.01 * far
    assert len(kept.memory["amortize"]) == 2


def test_each_episode_is_fitted_with_its_own_known_values():
    drag = xr.DataArray([0.2, 1.0, 3.0], {"episode": list("abc")})
    rate = drag.values[:, None]
    fall = -3.0 * (TIME - (1 - np.exp(-rate * TIME)) / rate) / rate
    data = dataset(fall[..., None, None], noise=1e-3).assign_coords(episode=list("abc"))
    scm = beads(drag=drag, gravity=(dist.Normal(0.0, 10.0),))
    scm.fit(data.isel(episode=[2, 0, 1]), seed=0)
    assert quantile(scm.fitted.priors["gravity[0]"], 0.5) == pytest.approx(-3.0, abs=0.02)
    assert scm.fitted.error < 1.2e-3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory": -1}, "memory must be"),
        ({"memory": True}, "memory must be"),
        ({"rehearsals": 1.5}, "rehearsals must be"),
        ({"memory": 2}, "for neural parts"),
        ({"memory": 2, "counterfactual": FORWARD}, "pairs"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(sd.InputError, match=message):
        beads(drag=dist.Uniform(0.0, 1.0)).fit(FORWARD, **options)
