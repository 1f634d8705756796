"""Many runs: batches, pooling, and carrying what was learned to another run."""

import arviz as az
import numpy as np
import pyro.distributions as dist
import pytest
import xarray as xr
from scenes import TIME, covers, relay, three_balls

import scmdyn as sd

SCM = three_balls()
OPTIONS = {"draws": 400, "seed": 0}


def batch(count, **values):
    runs = relay(SCM, noise=0.004, episodes=count, **values)
    return runs.assign_coords(episode=list("abcdefgh")[:count])


def spread(world, body=1):
    return float(np.log(world.posterior.mass.sel(body=body)).std(("chain", "draw")).mean())


def test_episodes_are_separate_worlds():
    runs = batch(3, mass={1: xr.DataArray([0.8, 1.2, 1.6], dims="episode"), 2: 0.7})
    world = SCM.abduct(runs, **OPTIONS)
    assert world.diagnostics.ok and covers(world.posterior.mass, runs.mass)
    new = xr.DataArray([1.0, 2.0, 3.0], {"episode": ["c", "b", "a"]})
    changed = world.do(mass={2: new})
    assert (changed.posterior.mass.sel(body=2) == new).all()
    forecast = changed.predict()
    assert forecast.draws.position.dims == ("episode", "draw", "time", "body", "axis")
    assert set(forecast.contacts.episode) == set("abc")
    assert (
        forecast.probability(lambda d: d.position.notnull().all(["time", "body", "axis"])).size == 3
    )


def test_pooling_narrows_as_the_root_of_the_number_of_runs():
    runs = batch(4)
    apart, pooled = (SCM.abduct(runs, pool=p, model_error=0, **OPTIONS) for p in (False, True))
    assert covers(pooled.posterior.mass, runs.mass)
    assert (pooled.posterior.mass.std("episode") < 1e-12).all()
    assert spread(pooled) == pytest.approx(spread(apart) / 2, rel=0.2)
    rows = az.summary(pooled.to_arviz(), var_names=["mass", "bounce"]).index
    assert set(rows) == {"mass[1]", "mass[2]", "bounce"}


def test_pooling_some_unknowns():
    runs = batch(3, mass={1: xr.DataArray([0.8, 1.2, 1.6], dims="episode"), 2: 0.7})
    posterior = SCM.abduct(runs, pool={"bounce"}, **OPTIONS).posterior
    assert covers(posterior.mass, runs.mass) and (posterior.bounce.std("episode") < 1e-12).all()


@pytest.mark.parametrize("pool", [False, {"bounce"}])
def test_a_known_value_for_each_episode(pool):
    weighed = xr.DataArray([1.0, 2.0], {"episode": ["light", "heavy"]})
    scm = three_balls(mass=[weighed, dist.LogNormal(0.0, 0.5), dist.LogNormal(0.0, 0.5)])
    runs = relay(scm)
    assert (runs.mass.sel(body=0) == weighed).all()
    world = scm.abduct(runs.isel(episode=[1, 0]), pool=pool, **OPTIONS)
    assert world.diagnostics.ok and covers(world.posterior.mass, runs.mass)
    assert covers(scm.abduct(runs.sel(episode="heavy"), **OPTIONS).posterior.mass, runs.mass[1])
    with pytest.raises(sd.InputError, match="'light', 'heavy'"):
        scm.abduct(relay(SCM))


def test_update_takes_a_run_with_other_frames():
    first = SCM.abduct(relay(SCM, noise=0.004), model_error=0, **OPTIONS)
    second = relay(SCM, 5 + np.arange(50) * 0.017, noise=0.004, seed=1)
    both = first.update(second)
    assert both.posterior.episode.values.tolist() == [0, 1]
    assert covers(both.posterior.mass, second.mass) and spread(both) < 0.8 * spread(first)
    mean = both.predict().mean.position.sel(episode=1).dropna("time")
    xr.testing.assert_allclose(mean.drop_vars("episode"), second.true_position, atol=0.005)
    assert both.to_arviz().observed_data.sizes["time"] == 90
    assert both.update(second).posterior.episode.values.tolist() == [0, 1, 2]


def test_a_world_carries_its_posterior_to_another_run():
    taught = SCM.abduct(relay(SCM), seed=0)
    opening = relay(SCM, TIME[:8], seed=1)  # which ends before the first impact
    carried = taught.abduct(opening)
    assert "episode" not in carried.posterior.dims and carried.diagnostics.ok
    assert spread(carried) == pytest.approx(spread(taught), rel=0.15)
    later = carried.predict(TIME).median.position
    assert abs(later - relay(SCM).true_position).max() < 0.05
    with pytest.raises(sd.InputError, match="pool=True"):
        SCM.abduct(batch(2), draws=50, seed=0).abduct(opening)


def unseen(position):
    position[:, 1] = np.nan


def infinite(position):
    position[3, 1] = np.inf


def swapped(position):
    position[25:] = position[25:, [0, 2, 1]]


@pytest.mark.parametrize("pool", [False, True])
@pytest.mark.parametrize("spoil", [unseen, infinite, swapped])
def test_one_bad_episode_is_named_and_loses_no_other(spoil, pool):
    runs = batch(3)
    spoil(runs.position.values[1])
    with pytest.warns(sd.InferenceWarning, match="Episode 'b'"):
        world = SCM.abduct(runs, pool=pool, **OPTIONS)
    good = {"episode": ["a", "c"]}
    assert world.diagnostics.flagged == ("b",)
    assert world.posterior.episode.values.tolist() == ["a", "b", "c"]
    assert covers(world.posterior.mass.sel(good), runs.mass.sel(good))
    assert np.log(world.posterior.mass.sel(good)).std(("chain", "draw")).max() < 0.1
    assert world.do(mass={2: 3.0}).predict().mean.position.sel(good).notnull().all()
