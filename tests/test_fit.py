"""`SCM.fit` on runs whose laws are known."""

import networkx as nx
import numpy as np
import pyro.distributions as dist
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import scmdyn as sd
from scmdyn.learning.descent import Descent

TIME = np.arange(40) * 0.025


def dataset(position, time=TIME, noise=0.0, seed=0):
    """Noisy runs from `position[episode, time, body, axis]`."""
    position = position + noise * np.random.default_rng(seed).standard_normal(position.shape)
    return xr.Dataset({"position": (("episode", "time", "body", "axis"), position)}, {"time": time})


def beads(*parts, count=1, mass=1.0, radius=0.05, drag=0.0, edge=None, gravity=None):
    graph = nx.Graph(gravity=gravity)
    graph.add_nodes_from(range(count), part=(sd.Ball(radius, mass, drag=drag), *parts))
    if edge is not None:
        graph.add_edge(0, 1, part=edge)
    return sd.SCM(graph)


def coasting(speed, drag, time=TIME):
    """The closed form under quadratic drag, `[..., time]`."""
    return np.sign(speed) * np.log1p(drag * np.abs(speed) * time) / drag


def coasts(episodes=12, drag=0.8, noise=1e-3):
    speed = np.random.default_rng(1).uniform(-2, 2, (episodes, 1))
    return dataset(coasting(speed, drag)[..., None, None], noise=noise)


def forecast(scm, position, velocity, time=TIME, **values):
    start = {"position": np.array(position, float), "velocity": np.array(velocity, float)}
    return scm.simulate(time, **start, episodes=200, seed=0, **values)


def quantile(distribution, share):
    return float(distribution.icdf(torch.tensor(share, dtype=torch.float64)))


def impacts(restitution, closing, noise=1e-4):
    """Two equal beads of radius 0.05 that meet head on, half-way through."""
    since = TIME - 0.49
    gap = np.where(since < 0, -closing * since, restitution * closing * since)
    return dataset(((0.05 + gap / 2)[..., None] * [-1, 1])[..., None], noise=noise)


@pytest.fixture(scope="module")
def learned_drag():
    return beads(sd.NeuralForce(inputs=["velocity"])).fit(coasts(), seed=0)


def test_learns_quadratic_drag(learned_drag):
    draws = forecast(learned_drag, [[0]], [[1.5]]).position.values[..., 0, 0]
    assert_allclose(draws.mean(axis=0), coasting(1.5, 0.8), atol=3e-3)  # without drag, 0.5 off
    assert learned_drag.fitted.error == pytest.approx(1e-3, rel=0.1)
    assert learned_drag.fitted.error < learned_drag.fitted.validation_error < 3e-3


def test_bands_widen_where_the_data_did_not_go(learned_drag):
    seen, unseen = (
        forecast(learned_drag, [[0]], [[speed]]).position.isel(time=-1).std() for speed in (1, 6)
    )
    assert 0 < 10 * seen < unseen


def test_units_change_nothing(learned_drag):
    data = coasts()
    data = (1000 * data).assign_coords(time=data.time / 60)
    other = beads(sd.NeuralForce(inputs=["velocity"]), mass=1e-3, radius=50).fit(data, seed=0)
    theirs = forecast(other, [[0]], [[1.5 * 60_000]], TIME / 60, neural_deviation=0).position
    ours = forecast(learned_drag, [[0]], [[1.5]], neural_deviation=0).position
    assert_allclose(theirs.values / 1000, ours.values, atol=2e-4)


def test_same_seed_same_weights_and_no_global_state(learned_drag):
    before = torch.random.get_rng_state()
    again = beads(sd.NeuralForce(inputs=["velocity"])).fit(coasts(), seed=0)
    assert torch.equal(before, torch.random.get_rng_state())
    assert_array_equal(*(forecast(scm, [[0]], [[1]]).position for scm in (again, learned_drag)))


def test_learns_a_potential_between_bodies():
    rng = np.random.default_rng(0)
    stretch, phase = rng.uniform(0.1, 0.4, (8, 1)), rng.uniform(0, 6, (8, 1))
    half = (1 + stretch * np.cos(4 * TIME + phase)) / 2  # a spring of stiffness 8 and length 1
    scm = beads(count=2, edge=sd.NeuralForce(conservative=True))
    scm.fit(dataset((half[..., None] * [-1, 1])[..., None], noise=1e-3), seed=0)
    position = forecast(scm, [[0], [1.3]], [[0], [0]]).position.mean("episode")
    assert_allclose(position.diff("body").squeeze(), 1 + 0.3 * np.cos(4 * TIME), atol=3e-3)


def test_learns_restitution_that_falls_with_speed():
    closing = np.linspace(0.2, 2.0, 10)[:, None]
    scm = beads(count=2, edge=sd.NeuralContact()).fit(
        impacts(0.9 - 0.25 * closing, closing), seed=0
    )
    for speed in (0.5, 1.1, 1.7):
        end = forecast(scm, [[0], [0.2]], [[speed], [0]]).velocity.isel(time=-1)
        assert float(end.diff("body").mean()) / speed == pytest.approx(0.9 - 0.25 * speed, abs=0.01)


def test_a_latent_stands_for_what_differs_between_bodies():
    rng = np.random.default_rng(0)
    speed, drag = rng.uniform(0.8, 2, (20, 1)), rng.uniform(0.3, 1.5, (20, 1))
    data = dataset(coasting(speed, drag)[..., None, None], noise=1e-3)
    errors = []
    for latent in (0, 1):
        scm = beads(sd.NeuralForce(inputs=["velocity"], latent=latent))
        errors.append(scm.fit(data, pool=False, window=1.0, seed=0).fitted.validation_error)
    assert errors[1] < 1.3e-3 < 3e-3 < errors[0]
    runs = [dataset(coasting(1.2, k)[None, :, None, None], noise=1e-3) for k in (0.5, 1.2)]
    smooth, rough = (scm.abduct(run.isel(episode=0), draws=200, seed=0) for run in runs)
    latent = rough.posterior.neural_force_latent.mean(["chain", "draw"]).values[0]
    end = smooth.do(neural_force_latent={0: latent}).predict(seed=0).mean.position[-1]
    assert end.item() == pytest.approx(coasting(1.2, 1.2)[-1], abs=0.03)  # it was 0.19 further


def test_learns_friction_from_spinning_discs():
    def discs(contact):
        graph = sd.systems.bouncing_balls(2, mass=1.0, inertia=0.5).graph
        nx.set_edge_attributes(graph, contact, "part")
        return sd.SCM(graph)

    data = discs(sd.Contact(0.8, 0.15)).simulate(TIME, episodes=10, noise=1e-3, seed=0)
    scm = discs(sd.NeuralContact()).fit(data, seed=0)
    skid = forecast(scm, [[0.5, 0.15], [0.2, 0.8]], [[2, -1], [0, 0]], [0, 0.1])
    assert_allclose(skid.velocity[:, -1, 0].mean("episode"), [2 - 0.15 * 1.8, 0.8], atol=0.02)


def test_a_pooled_unknown_gets_the_posterior_of_linear_regression():
    fall = -3.0 * TIME**2 / 2
    data = dataset(np.tile(fall[:, None, None], (6, 1, 1, 1)), noise=0.02)
    prior = beads(gravity=(dist.Normal(0.0, 10.0),)).fit(data, seed=0).fitted.priors["gravity[0]"]
    mean = data.position.mean("episode").squeeze()
    coefficients, covariance = np.polyfit(TIME, mean, 2, cov="unscaled")
    sd_ = 2 * 0.02 * np.sqrt(covariance[0, 0] / 6)
    assert float(prior.mean) == pytest.approx(2 * coefficients[0], abs=0.3 * sd_)
    assert float(prior.stddev) == pytest.approx(sd_, rel=0.3)


def test_pools_only_what_is_named_and_copes_with_gaps_and_absence():
    bounce = sd.Shared("bounce", dist.Uniform(0.5, 1.0))
    scm = sd.systems.bouncing_balls(
        3, mass=[1.0] + [dist.LogNormal(0, 0.5)] * 2, restitution=bounce
    )
    time = np.cumsum(np.random.default_rng(0).uniform(0.005, 0.015, 60))
    options = {"episodes": 4, "noise": 0.002, "shared": {"bounce": 0.7}}
    runs = [
        scm.simulate(time, seed=0, **options),
        scm.simulate(time, seed=1, remove=[2], **options),
    ]
    data = xr.concat([run[["position"]] for run in runs], "episode").assign_coords(episode=range(8))
    data["present"] = data.position.notnull().all("axis")
    data.position[:, 20:24, 1] = np.nan
    priors = scm.fit(data, pool={"bounce"}, seed=0).fitted.priors
    low, high = (quantile(priors["bounce"], share) for share in (0.001, 0.999))
    assert list(priors) == ["bounce"]
    assert 0.68 < low < 0.7 < high < 0.72
    fresh = scm.simulate([0.0], episodes=500, seed=0)
    assert float(fresh.bounce.mean()) == pytest.approx(0.7, abs=0.01)
    assert float(np.log(fresh.mass[:, 1]).std()) == pytest.approx(0.5, abs=0.06)


def test_what_the_data_do_not_touch_keeps_its_prior():
    mass = dist.Gamma(3.0, 2.0)
    position = (1 - np.exp(-0.5 * TIME))[None, :, None, None]
    scm = beads(mass=mass, drag=dist.HalfNormal(1.0)).fit(dataset(position, noise=1e-3), seed=0)
    assert scm.fitted.priors["mass[0]"] is mass
    assert quantile(scm.fitted.priors["drag[0]"], 0.5) == pytest.approx(0.5, abs=0.03)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:cvxpylayers")
@pytest.mark.parametrize("options", [{"device": "cpu"}, {"solver": "cvxpylayers"}])
def test_the_differentiable_engine_finds_the_same(options):
    data = impacts(0.6, np.array([[1.0]]), 1e-3).isel(time=slice(14, 26))
    found = []
    for given in ({}, options):
        scm = beads(count=2, edge=sd.Contact(dist.Uniform(0.0, 1.0))).fit(data, seed=0, **given)
        found.append(quantile(scm.fitted.priors["restitution[0-1]"], 0.5))
    assert found[1] == pytest.approx(found[0], abs=1e-3)
    assert found[0] == pytest.approx(0.6, abs=0.03)


@pytest.mark.parametrize("solver", [None, "fast"], ids=["compiled", "torch"])
def test_fits_the_unknowns_of_a_users_force(solver):
    def drag(state, k):
        return -k * state.velocity.abs() * state.velocity

    scm = beads(sd.Force(drag, parameters={"k": dist.LogNormal(0.0, 1.0)}))
    scm.fit(coasts(4, noise=1e-4).isel(time=slice(12)), solver=solver, seed=0)
    assert quantile(scm.fitted.priors["force_k[0]"], 0.5) == pytest.approx(0.8, rel=0.02)


def test_an_interrupted_fit_keeps_the_earlier_weights_and_says_so(monkeypatch):
    scm = beads(sd.NeuralForce(inputs=["velocity"])).fit(coasts(5), steps=1, seed=0)
    before = forecast(scm, [[0]], [[1]]).position

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as caught:
        patch.setattr(Descent, "train", interrupt)
        scm.fit(coasts(drag=2.0), seed=0)
    assert "keeps its earlier weights" in caught.value.__notes__[0]
    assert_array_equal(forecast(scm, [[0]], [[1]]).position, before)
    after = forecast(scm.fit(coasts(drag=2.0), seed=0), [[0]], [[1]]).position.mean("episode")
    assert_allclose(after.squeeze(), coasting(1.0, 2.0), atol=3e-3)


def test_divergence_is_an_error():
    scm = beads(gravity=(1e9,), drag=dist.Uniform(0.0, 1.0))
    with pytest.raises(sd.InputError, match="diverged"):
        scm.fit(coasts(3))
    assert scm.fitted is None


def test_warns_when_the_model_cannot_follow_the_data():
    swings = np.sin(12 * TIME)[None, :, None, None]
    with pytest.warns(sd.InferenceWarning, match="does not follow"):
        beads(drag=dist.Uniform(0.0, 1.0)).fit(dataset(swings, noise=1e-3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pool": False}, "nothing to fit"),
        ({"pool": {"dragg"}}, "Did you mean 'drag'"),
        ({"pool": 1.5}, "pool must be"),
        ({"window": -1}, "window"),
        ({"steps": 0}, "steps"),
        ({"validation": 0.9}, "validation"),
        ({"solver": "slow"}, "cvxpylayers"),
        ({"device": "abacus"}, "device"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(sd.InputError, match=message):
        beads(drag=dist.Uniform(0.0, 1.0)).fit(coasts(2), **options)


@pytest.mark.filterwarnings("ignore::scmdyn.InferenceWarning")
@pytest.mark.parametrize(("speed", "ok"), [(1.0, True), (0.0, False)])
def test_a_run_need_not_teach_again_what_fit_has_taught(speed, ok, tmp_path):
    """Beads at rest show nothing of their drag."""
    runs = dataset(np.tile(coasting(speed, 0.8)[:, None, None], (4, 1, 1, 1)), noise=1e-3)
    scm = beads(drag=dist.LogNormal(0.0, 0.5)).fit(runs, seed=0)
    scm.save(tmp_path / "fitted.scmdyn")
    resting = dataset(np.zeros((1, 40, 1, 1)), noise=1e-3).isel(episode=0)
    for each in (scm, sd.load(tmp_path / "fitted.scmdyn")):
        assert each.abduct(resting, draws=400, seed=0).diagnostics.ok == ok
