"""Scenes of many bodies, runs of many frames, and many runs."""

import numpy as np
import pyro.distributions as dist
import pytest
from scenes import covers

import scmdyn as sd

pytestmark = pytest.mark.filterwarnings("ignore:.*off its factual path:scmdyn.InferenceWarning")

NOISE = 0.005


def gas(balls, **changes):
    masses, box = [1.0] + [dist.LogNormal(0.0, 0.5)] * (balls - 1), (np.sqrt(balls / 5),) * 2
    options = {"restitution": sd.Shared("bounce", dist.Uniform(0.9, 1.0))} | changes
    return sd.systems.bouncing_balls(balls, radius=0.1, mass=masses, box=box, **options)


def scores(world, run):
    """How many posterior sd each unknown log mass is off by, and those sds."""
    found = np.log(world.posterior.mass / run.mass).isel(body=slice(1, None))
    sds = found.std(("chain", "draw"))
    return (found.mean(("chain", "draw")) / sds).values.ravel(), sds.values.ravel()


def assert_retraces(world, run):
    errors = world.predict().draws.position - run.true_position
    assert errors.notnull().all() and np.sqrt(np.square(errors).mean()) < 0.7 * NOISE


def test_a_crowd():
    scm = gas(24)
    run = scm.simulate(np.arange(60) * 0.01, noise=NOISE, seed=0)
    world = scm.abduct(run, draws=200, seed=0)
    off, sds = scores(world, run)
    assert world.diagnostics.ok, world.diagnostics
    assert abs(off).max() < 4 and np.median(sds) < 0.25
    assert_retraces(world, run)
    factual, changed = (each.predict() for each in (world, world.do(mass={2: 3.0})))
    same = (abs(factual.draws.position - changed.draws.position) < 1e-9).all("axis")
    assert same.isel(time=10).mean() > 0.7 and same.isel(time=-1).mean() < 0.98


def test_a_patch_of_a_large_crowd_tells_its_noise():
    scm = gas(66)
    run = scm.simulate(np.arange(8) * 0.01, noise=NOISE, seed=0)
    world = scm.abduct(run, draws=40, seed=0)
    assert world.diagnostics.ok, world.diagnostics
    assert world.posterior.noise.median() == pytest.approx(NOISE, rel=0.1)
    assert abs(scores(world, run)[0]).max() < 4.5


def test_a_long_chaotic_run_is_retraced_also_from_its_file(tmp_path):
    scm = gas(4)
    run = scm.simulate(np.arange(800) * 0.01, shared={"bounce": 0.99}, noise=NOISE, seed=0)
    world = scm.abduct(run, draws=100, seed=0)
    off, sds = scores(world, run)
    assert world.diagnostics.ok, world.diagnostics
    assert abs(off).max() < 4 and sds.max() < 0.01 and covers(world.posterior.bounce, 0.99)
    world.save(tmp_path / "world")
    assert_retraces(sd.load(tmp_path / "world"), run)


def test_many_pooled_episodes():
    scm = gas(3)
    true = {"mass": [1.0, 1.5, 0.7], "shared": {"bounce": 0.95}}
    runs = scm.simulate(np.arange(80) * 0.01, episodes=8, noise=NOISE, seed=0, **true)
    world = scm.abduct(runs, pool=True, draws=200, seed=0)
    off, sds = scores(world, runs)
    assert world.diagnostics.ok, world.diagnostics
    assert abs(off).max() < 4 and sds.max() < 0.02
    assert_retraces(world, runs)
