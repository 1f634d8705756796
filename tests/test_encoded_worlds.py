"""Worlds and guides from an encoder: the six laws with `refine=False`, any system, and Pyro."""

from dataclasses import replace
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
import xarray as xr
from equations import RATES, YEARS, cycle, lag, lone, motor, pelts, predators
from mechanisms import arm, arm_log
from pyro.infer import SVI, Importance, Trace_ELBO
from saved_samples import collision
from scenes import TIME, covers, head_on, relay, three_balls
from scipy import stats

import scmdyn as sd
from scmdyn.encoders.amortized import Encoder
from scmdyn.encoders.mixture import Mixture
from scmdyn.model.gaussians import Gaussian

pytestmark = pytest.mark.filterwarnings("ignore::scmdyn.InferenceWarning")

NOISE = 0.002
RUN = relay(three_balls(), noise=NOISE, seed=1)


@pytest.fixture(scope="module")
def balls():
    return three_balls().amortize(relay(three_balls()), simulations=600, seed=0)


@pytest.fixture(scope="module")
def rates():
    return predators().amortize(pelts(1), simulations=96, seed=0)


@pytest.fixture(scope="module")
def world(balls):
    return balls.abduct(RUN, refine=False, seed=0)


@pytest.fixture
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def borrowed(scm, trained, like=RUN):
    return scm.amortize(like, encoder=trained)


# The six laws


def test_consistency_alone_and_in_a_batch(balls):
    runs = balls.simulate(TIME / 2, episodes=4, noise=NOISE, seed=0)
    for run in (runs, runs.isel(episode=0)):
        world = balls.abduct(run, refine=False, draws=100, seed=0)
        errors = world.predict().draws.position - run.position
        assert np.sqrt(np.square(errors).mean(["draw", "time", "body", "axis"])).max() < 1.3 * NOISE


def test_locality(world):
    moved = abs(world.do(mass={2: 3.0}).predict().draws - world.predict().draws).position
    assert moved.sel(time=slice(0, 0.4)).max() == 0
    assert moved.sel(body=0).max() < 1e-9
    assert moved.isel(time=-1).sel(body=[1, 2]).max("axis").min() > 0.005


def test_removal_is_masking(world):
    removed = world.do(remove=[1], at=0.1).predict()
    cut = world.do(cut=list(three_balls().graph.edges(1)), at=0.1).predict()
    xr.testing.assert_equal(*(each.draws.position.sel(body=[0, 2]) for each in (removed, cut)))


def test_symmetry(balls, world):
    """Millimetres, minutes and grams, on another clock and with the bodies in reverse."""
    masses = [dist.LogNormal(np.log(1e3), 0.5)] * 2 + [1e3]
    scm = three_balls(mass=masses, radius=100.0, box=(1e3, 1e3))
    run = sd.trajectory(RUN.position.values[:, ::-1] * 1e3, (TIME + 5) / 60)
    other = borrowed(scm, balls, run).abduct(run, refine=False, seed=1)
    found = other.do(mass={0: 3e3}).predict().draws.position.values[:, :, ::-1] / 1e3
    expected = world.do(mass={2: 3.0}).predict().draws.position.values
    assert (abs(found.mean(axis=0) - expected.mean(axis=0)) < 0.4 * expected.std(axis=0)).all()
    np.testing.assert_allclose(found.std(axis=0), expected.std(axis=0), rtol=0.3)


def test_ignorance_shows_and_a_silent_run_forgets_nothing(balls, world):
    early = RUN.isel(time=slice(20))
    mass = balls.abduct(early, refine=False, seed=0).posterior.mass
    assert stats.kstest(mass.sel(body=2).values.ravel(), stats.lognorm(0.5).cdf).statistic < 0.1
    before, after = (
        np.log(each.posterior.mass.sel(body=2)) for each in (world, world.abduct(early, seed=0))
    )
    assert abs(after.mean() - before.mean()) < before.std()
    assert after.std() < 1.3 * before.std() < 0.2


def test_same_seed_same_answer(balls, world):
    state = torch.get_rng_state()
    again, other = (balls.abduct(RUN, refine=False, seed=seed).posterior for seed in (0, 1))
    xr.testing.assert_equal(again, world.posterior)
    assert not other.mass.equals(again.mass)
    assert torch.equal(state, torch.get_rng_state())


# Queries


@pytest.mark.parametrize("refine", [False, True])
def test_the_answer_is_the_one_without_an_encoder(balls, refine):
    found, expected = (
        np.log(scm.abduct(RUN, refine=how, seed=0).posterior.mass.sel(body=[1, 2]))
        for scm, how in ((balls, refine), (three_balls(), True))
    )
    dims = "chain", "draw"
    assert covers(found, np.log([1.5, 0.7]))
    assert (abs(found.mean(dims) - expected.mean(dims)) < 0.4 * expected.std(dims)).all()
    np.testing.assert_allclose(found.std(dims), expected.std(dims), rtol=0.3)


def test_an_encoder_that_is_sure_and_wrong_is_overruled():
    scm = three_balls().amortize(RUN, simulations=32, seed=0)
    with torch.no_grad():
        scm._encoder.network.verdict.bias[1::2] += 8.0  # shifts every message
    alone = scm.abduct(xr.concat([RUN, RUN], "episode"), refine=False, seed=0)
    assert alone.posterior.bounce.min() > 0.9
    for refine in (False, True):
        posterior = scm.abduct(RUN, refine=refine, draws=400, seed=0).posterior
        assert covers(posterior.bounce, 0.8) and posterior.bounce.max() < 0.9


def test_episodes_pool(balls, world):
    runs = xr.concat([relay(balls, seed=seed) for seed in range(4)], "episode")
    pooled = balls.abduct(runs, refine=False, pool=True, draws=400, seed=0).posterior.mass
    assert covers(pooled.sel(body=1), 1.5)
    assert pooled.sel(body=1).std() < 0.75 * world.posterior.mass.sel(body=1).std()


def test_the_network_reads_the_parents_of_a_computed_mass(balls):
    mass = sd.Computed(lambda size: size**3, size=sd.Shared("size", dist.LogNormal(0.0, 0.2)))
    scm = borrowed(three_balls(mass=[1.0, mass, dist.LogNormal(0.0, 0.5)]), balls)
    posterior = scm.abduct(xr.concat([RUN, RUN], "episode"), refine=False, seed=0).posterior
    found = posterior.mass.sel(body=1)
    np.testing.assert_allclose(found, posterior["size"] ** 3, rtol=1e-5)
    assert covers(found, 1.5) and np.log(found).std() < 0.15  # the prior's is 0.6


# Variables and inputs


def test_the_network_reads_rates(rates):
    runs = rates.simulate(YEARS, episodes=40, noise=0.05, seed=3)
    posterior = rates.abduct(runs[["hare", "lynx"]], refine=False, draws=200, seed=0).posterior
    errors = np.log(posterior[list(RATES)] / runs[list(RATES)]).to_array()
    low, middle, high = errors.quantile([0.05, 0.5, 0.95], ("chain", "draw"))
    assert ((low < 0) & (high > 0)).mean() > 0.8
    assert abs(middle).median() < 0.05  # the prior's is 0.34


def test_a_counterfactual_of_variables(rates):
    world = rates.abduct(pelts(), refine=False, draws=200, seed=0)
    factual, halved = world.predict(), world.do(value={"lynx": sd.scale(0.5)}, at=10).predict()
    assert abs(np.log(factual.median["hare"] / cycle()[0])).max() < 0.06
    xr.testing.assert_equal(*(each.draws.sel(time=slice(9.9)) for each in (factual, halved)))
    draws = halved.draws["lynx"].sel(time=YEARS[20:30])
    truth = cycle(YEARS[20:30], cycle()[:, 20] * [1, 0.5])[1]
    assert (abs(draws.mean("draw") - truth) < 3.5 * draws.std("draw")).all()


def test_it_reads_a_run_with_another_input():
    time = np.linspace(0, 6, 61)
    like = lag().simulate(time, u=np.sin, noise=0.01, seed=0)
    scm = lag().amortize(like, encoder="gru", simulations=32, seed=0)
    step = 1 - np.exp(-time / 0.7) + np.random.default_rng(0).normal(0, 0.01, len(time))
    run = pd.DataFrame({"time": time, "u": 1.0, "x": step})
    tau = scm.abduct(run, refine=False, draws=200, seed=0).posterior["tau"]
    assert covers(tau, 0.7) and tau.std() < 0.05


def test_a_variable_beside_a_body():
    start = {"position": [[0.0]], "velocity": [[0.0]]}
    run = motor().simulate(np.linspace(0, 2, 41), voltage=1.5, noise=0.003, seed=0, **start)
    scm = motor(dist.LogNormal(0, 1)).amortize(run, simulations=32, seed=0)
    mass = scm.abduct(run, refine=False, draws=200, seed=0).posterior.mass
    assert covers(mass, 2.0) and mass.std() < 0.2


def test_the_network_reads_a_mujoco_model(tmp_path):
    (tmp_path / "arm.xml").write_text(arm())
    scm = sd.read_mjcf(tmp_path / "arm.xml", mass={"forearm": dist.LogNormal(-0.7, 0.4)})
    logs = pd.concat([arm_log(arm(m))[:20].assign(episode=i) for i, m in enumerate([0.4, 0.8])])
    world = scm.amortize(logs, simulations=4, seed=0).abduct(logs, refine=False, seed=0)
    found = world.posterior.mass.sel(body="forearm").median(("chain", "draw"))
    np.testing.assert_allclose(found, [0.4, 0.8], rtol=0.1)


@pytest.mark.parametrize("refine", [False, True])
def test_two_modes_are_kept(refine):
    """Decay at the rate k² cannot tell k from −k."""
    scm = lone(lambda x, k: -(k**2) * x, 1.0, parameters={"k": dist.Normal(0.0, 1.0)})
    time = np.linspace(0, 3, 31)
    x = np.exp(-(0.9**2) * time) + np.random.default_rng(0).normal(0, 0.01, len(time))
    run = pd.DataFrame({"time": time, "x": x})
    k = scm.amortize(run, simulations=32, seed=0).abduct(run, refine=refine, seed=0).posterior["k"]
    assert 0.35 < (k > 0).mean() < 0.65
    assert covers(abs(k), 0.9) and abs(k).std() < 0.05


def test_an_encoder_that_failed_its_training_says_so(balls):
    scm, runs = three_balls(), xr.concat([RUN, RUN], pd.Index([0, 1], name="episode"))
    scm._encoder = replace(balls._encoder, settings={**balls._encoder.settings, "coverage": 0.5})
    with pytest.warns(sd.InferenceWarning, match="intervals held only 50%"):
        assert not scm.abduct(runs, refine=False, seed=0).diagnostics.ok


def two_bodies(part, axes, *nodes):
    """Body 0 strikes body 1, whose mass is not known."""
    graph, along = nx.Graph(), np.eye(axes)[0]
    graph.add_node(0, part=part(1.0))
    graph.add_node(1, part=part(dist.LogNormal(0.0, 0.5)))
    graph.add_nodes_from(nodes)
    graph.add_edge(0, 1, part=sd.Contact(0.5, friction=0.2))
    start = {"position": [0 * along, 0.3 * along + 0.02], "velocity": [2 * along, 0 * along]}
    return sd.SCM(graph), start


HEAT = "heat", {"part": sd.Variable(lambda heat: -heat, initial=1.0)}
STRUCK = {
    "boxes in a plane": lambda: two_bodies(lambda mass: sd.Box((0.1, 0.15), mass), 2),
    "solids": lambda: two_bodies(lambda mass: sd.Box(0.1, mass), 3),
    "beside a variable": lambda: two_bodies(lambda mass: sd.Ball(0.05, mass), 2, HEAT),
}


@pytest.mark.parametrize("name", STRUCK)
def test_the_network_reads_any_impact(name):
    scm, start = STRUCK[name]()
    runs = scm.simulate(TIME[:30], episodes=40, noise=0.001, seed=0, **start)
    scm.amortize(runs.isel(episode=0), simulations=48, seed=0)
    draws = np.log(scm.abduct(runs, refine=False, seed=0).posterior.mass.sel(body=1))
    low, high = draws.quantile([0.05, 0.95], ("chain", "draw"))
    truth = np.log(runs.mass.sel(body=1))
    assert ((low < truth) & (truth < high)).mean() > 0.75
    assert draws.std(("chain", "draw")).median() < 0.2  # the prior's is 0.5


SPOILED = {
    "three frames": lambda run: run.isel(time=slice(3)),
    "positions alone": lambda run: run[["position"]],
    "a long gap": lambda run: run[["position"]].where((run.time < 0.05) | (run.time > 0.2)),
    "a body seen late": lambda run: run[["position"]].where((run.body == 0) | (run.time > 0.15)),
}


@pytest.mark.parametrize("how", SPOILED)
@pytest.mark.parametrize("name", ["boxes in a plane", "solids"])
def test_windows_take_poor_runs(name, how):
    scm, start = STRUCK[name]()
    runs = SPOILED[how](scm.simulate(TIME[:30], episodes=2, noise=0.001, seed=0, **start))
    mass = scm.amortize(runs, simulations=4, seed=0).abduct(runs, refine=False).posterior.mass
    assert 0 < np.log(mass.sel(body=1)).std(("chain", "draw")).max() < 0.6  # the prior's is 0.5


def test_windows_with_nothing_unknown_and_after_saving(tmp_path):
    scm, start = two_bodies(lambda mass: sd.Box((0.1, 0.15), 1.0), 2)
    runs = scm.simulate(TIME[:30], episodes=2, noise=0.001, seed=0, **start)
    scm.amortize(runs, encoder="gru", simulations=4, seed=0).save(tmp_path / "scm")
    forecast = sd.load(tmp_path / "scm").abduct(runs, refine=False, draws=20, seed=0).predict()
    assert abs(forecast.mean.position - runs.true_position).max() < 0.005


@pytest.mark.parametrize("refine", [False, True])
def test_solids_take_the_encoders_draws_if_the_likelihood_agrees(refine, monkeypatch):
    scm, start = STRUCK["solids"]()
    run = scm.simulate(TIME[:30], mass={1: 2.0}, noise=0.001, seed=0, **start)
    expected = scm.abduct(run, draws=200, seed=0).posterior.mass.sel(body=1)
    scm.amortize(run, simulations=16, seed=0)
    monkeypatch.delattr("scmdyn.inference.solids.sample")
    found = scm.abduct(run, refine=refine, draws=200, seed=0).posterior.mass.sel(body=1)
    assert abs(found.mean() - expected.mean()) < expected.std() / 2
    assert 0.6 < found.std() / expected.std() < 1.6


def test_a_wrong_encoder_of_solids_is_overruled(monkeypatch):
    scm, start = STRUCK["solids"]()
    run = scm.simulate(TIME[:30], mass={1: 2.0}, noise=0.001, seed=0, **start)
    wrong = Mixture(np.ones(1), [Gaussian(np.array([-1.0]), np.array([[0.2]]))])
    scm.amortize(run, simulations=4, seed=0)
    monkeypatch.setattr(Encoder, "read", lambda self, runs: [wrong])
    for refine in (False, True):
        assert covers(scm.abduct(run, refine=refine, draws=200, seed=0).posterior.mass[..., 1], 2.0)


def test_encoders_of_bodies_and_of_variables_are_not_swapped(balls):
    with pytest.raises(sd.InputError, match="cannot share"):
        predators().amortize(pelts(), encoder=balls)


def test_svi_trains_on_the_listed_values_of_solids(seeded):
    scm = sd.systems.block_tower(2)
    run = scm.simulate(np.arange(6) / 5, noise=1e-3, seed=1)
    scm.amortize(run, simulations=16, seed=0)
    SVI(scm.model, scm.guide, pyro.optim.Adam({}), Trace_ELBO()).step(run)
    assert scm._encoder.tuned


# Pyro


def test_importance_sampling_gives_the_posterior(balls, world, seeded):
    sampler = Importance(balls.model, balls.guide, num_samples=30).run(RUN)
    masses = torch.stack([trace.nodes["mass[1]"]["value"] for trace in sampler.exec_traces])
    expected = world.posterior.mass.sel(body=1).values
    assert sampler.get_ESS() > 8
    assert abs(sampler.get_normalized_weights() @ masses - expected.mean()) < expected.std()


def test_svi_trains_this_scm_and_no_other(balls, seeded, tmp_path):
    scm = borrowed(three_balls(), balls)
    (run,) = scm.abduct(RUN, refine=False, draws=8, seed=0)._runs

    def spread(each):
        return np.linalg.slogdet(each._encoder.read([run])[0].overall.covariance).logabsdet

    before, elbo = spread(balls), Trace_ELBO(8, max_plate_nesting=0, vectorize_particles=True)
    svi = SVI(scm.model, scm.guide, pyro.optim.Adam({"lr": 3e-3}), elbo)
    losses = [svi.step(RUN) for _ in range(30)]
    assert np.mean(losses[-10:]) < np.mean(losses[:10])
    scm.save(tmp_path / "scm")
    assert spread(sd.load(tmp_path / "scm")) == spread(scm) < before - 1
    assert spread(balls) == before
    assert not list(pyro.get_param_store())


# Saved files


def test_an_encoder_of_version_1_works():
    scm = sd.load(Path(__file__).with_name("saved") / "scm-1.scmdyn")
    run = collision(seed=1)
    forecast = scm.abduct(run, refine=False, draws=200, seed=0).do(mass={7: 4.0}).predict()
    expected = head_on(run.time.values, 4.0, 0.8)
    np.testing.assert_allclose(forecast.mean.position[..., 0], expected, atol=0.02)


def test_an_encoder_of_variables_is_saved(rates, tmp_path):
    rates.save(tmp_path / "scm")
    parts = dict(rates.graph.nodes(data="part"))
    functions = {part.rate.__name__: part.rate for part in parts.values()}
    loaded = sd.load(tmp_path / "scm", functions=functions)
    found = (each.abduct(pelts(), refine=False, draws=20, seed=0) for each in (rates, loaded))
    xr.testing.assert_equal(*(each.posterior for each in found))
