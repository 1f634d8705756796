"""Unknowns with a few possible values."""

from itertools import combinations

import arviz as az
import networkx as nx
import numpy as np
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from scipy import stats

import scmdyn as sd
from scmdyn.encoders.levels import Levelled
from scmdyn.graph.prior import Prior
from scmdyn.model.gaussians import Gaussian
from scmdyn.model.smoothing import _fitted

pytestmark = pytest.mark.filterwarnings("ignore::scmdyn.InferenceWarning")

TIME = np.arange(50) * 0.02
LIGHT_OR_HEAVY = sd.OneOf([1, 10], [3, 1])


def balls(mass=LIGHT_OR_HEAVY, restitution=0.9):
    return sd.systems.bouncing_balls(3, mass=mass, restitution=restitution, box=None)


def hit(scm, **values):
    """Ball 0 hits ball 1, and ball 2 meets neither."""
    start = {"position": [[0, 0], [0.6, 0.05], [0, 3]], "velocity": [[1, 0], [0, 0], [0.3, 0]]}
    return scm.simulate(TIME, noise=0.003, seed=0, **start, **values)


@pytest.mark.parametrize(
    "prior",
    [
        LIGHT_OR_HEAVY,
        dist.TransformedDistribution(dist.Bernoulli(0.25), dist.transforms.AffineTransform(1, 9)),
        dist.Empirical(torch.tensor([1.0, 10, 1, 1]), torch.zeros(4)),
    ],
    ids=["OneOf", "Bernoulli", "Empirical"],
)
def test_draws_take_the_listed_values_only(prior):
    mass = balls(prior).simulate([0.0], episodes=4000, seed=0).mass
    assert set(np.unique(mass)) == {1, 10}
    assert abs((mass == 10).mean() - 0.25) < 0.015


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (lambda: sd.OneOf([0, 1]), "allows 0, but it must be above zero"),
        (lambda: sd.OneOf([1, 1]), "different numbers"),
        (lambda: sd.OneOf(["a"]), "list of numbers"),
        (lambda: sd.OneOf([1, 2], [1]), "each of its 2 values"),
        (lambda: sd.OneOf(range(1, 100)), "over 64 values"),
        (lambda: dist.Poisson(3.0), "sd.OneOf"),
    ],
)
def test_bad_priors(prior, message):
    with pytest.raises(sd.InputError, match=message):
        balls(prior())


def test_equal_masses_are_weighed_by_their_prior():
    world = balls().abduct(hit(balls(), mass=10.0), draws=12_000, seed=0)
    heavy = world.posterior.mass == 10
    assert (heavy.sel(body=0) == heavy.sel(body=1)).all()
    assert abs(heavy.sel(body=0).mean() - 0.25**2 / (0.25**2 + 0.75**2)) < 0.01
    assert abs(heavy.sel(body=2).mean() - 0.25) < 0.03
    data = world.to_arviz()
    assert set(np.unique(data.prior.mass)) == {1, 10}
    assert abs(az.summary(data).loc["mass[2]", "mean"] - 3.25) < 0.3


def test_they_mix_with_continuous_unknowns_and_carry_over():
    scm = balls(restitution=sd.Shared("bounce", dist.Uniform(0.2, 1.0)))
    run = hit(scm, mass=[1.0, 10.0, 1.0], restitution=0.6)
    world = scm.abduct(run, draws=400, seed=0)
    posterior = world.posterior
    assert (posterior.mass.sel(body=[0, 1]) == [1, 10]).all()
    assert abs(posterior.bounce.mean() - 0.6) < 3 * posterior.bounce.std() < 0.15
    factual, lighter = (each.predict().draws.position for each in (world, world.do(mass={1: 1.0})))
    assert np.sqrt(np.square(factual - run.position).mean()) < 1.5 * 0.003
    assert abs(lighter - factual).sel(time=slice(0, 0.35)).max() < 1e-9
    truth = hit(scm, mass=1.0, restitution=0.6).true_position
    assert abs(lighter.mean("draw") - truth).max() < 0.03
    later = world.abduct(run.isel(time=slice(10))).posterior
    assert (later.mass.sel(body=1) == 10).all() and later.bounce.std() < 0.06


def test_pooling_shares_only_what_it_names():
    scm = balls(restitution=sd.Shared("bounce", dist.Uniform(0.2, 1.0)))
    mass = np.array([[1.0, 10, 1], [10, 1, 1]])
    runs = hit(scm, mass=mass, restitution=0.6, episodes=2)
    posterior = scm.abduct(runs, pool={"bounce"}, draws=200, seed=0).posterior
    assert (posterior.mass.sel(body=[0, 1]) == mass[:, :2]).mean() > 0.99
    assert (posterior.bounce.diff("episode") == 0).all()


def test_a_gaussian_message_weighs_the_listed_values_by_bayes_rule():
    prior = Prior(balls([LIGHT_OR_HEAVY, LIGHT_OR_HEAVY, dist.LogNormal(0.0, 1.0)])._scene)
    slopes, (_, chances, levels) = np.array([1.0, -1.0, 0.5]), prior.levels(0)
    covariance = np.linalg.inv(np.eye(3) + np.outer(slopes, slopes))  # seen as 1, with unit noise
    drawn = Levelled(prior, Gaussian.of(covariance @ slopes, covariance)).sample(
        20_000, np.random.default_rng(0)
    )
    likely = stats.norm(levels[:, None] - levels, np.hypot(1, 0.5)).pdf(1) * np.outer(
        chances, chances
    )
    found = np.histogram2d(*drawn[:, :2].T, bins=2)[0]
    np.testing.assert_allclose(found / found.sum(), likely / likely.sum(), atol=0.01)


def test_the_density_of_levelled_draws_weighs_them_back_to_the_prior(monkeypatch):
    monkeypatch.setattr("scmdyn.encoders.levels._MOST_SETTINGS", 2)  # two groups
    mass = [sd.OneOf([1, 10], [3, 1]), sd.OneOf([1, 10]), dist.LogNormal(0.0, 1.0)]
    prior = Prior(sd.systems.bouncing_balls(3, mass=mass, restitution=1.0)._scene)
    levelled = Levelled(prior, Gaussian.of(np.array([0.5, -0.4, 0.3]), 0.3 + 0.6 * np.eye(3)))
    drawn = levelled.sample(20_000, np.random.default_rng(0))
    weights = np.exp(-levelled.log_ratio(drawn))
    assert weights.mean() == pytest.approx(1, abs=0.03)
    found = np.average(np.log10(prior.at(drawn)), axis=0, weights=weights)
    np.testing.assert_allclose(found, [0.25, 0.5, 0.0], atol=0.03)


def test_the_encoder_and_the_guide_give_listed_values():
    scm, run = balls(), hit(balls(), mass=[1.0, 10.0, 1.0])
    scm.amortize(run, simulations=600, seed=0)
    mass = scm.abduct(run, refine=False, seed=0).posterior.mass
    assert set(np.unique(mass)) == {1, 10}
    assert (mass.sel(body=[0, 1]) == [1, 10]).all("body").mean() > 0.9
    guide = poutine.trace(scm.guide).get_trace(run)
    model = poutine.trace(poutine.replay(scm.model, guide)).get_trace(run)
    assert (model.log_prob_sum() - guide.log_prob_sum()).isfinite()


def test_weak_springs_get_calibrated_verdicts():
    graph = nx.Graph()
    graph.add_nodes_from(range(4), part=sd.Ball(0.05, 1.0))
    graph.add_edges_from(combinations(range(4), 2), part=sd.Spring(sd.OneOf([0.0, 0.1]), 0.5))
    scm, errors = sd.SCM(graph), []
    for seed in range(8):
        position, velocity = np.random.default_rng(seed).normal(0, 0.4, (2, 4, 2))
        run = scm.simulate(2 * TIME, position=position, velocity=velocity, noise=0.005, seed=seed)
        there = scm.abduct(run, draws=200, seed=0).posterior.spring_stiffness > 0
        errors += abs(there.mean(("chain", "draw")) - (run.spring_stiffness > 0)).values.tolist()
    assert max(errors) < 0.99 and np.mean(np.array(errors) < 0.05) > 0.7


def test_a_later_run_keeps_the_ratio_that_an_earlier_one_fixed():
    scm = balls(sd.OneOf([1, 2, 4, 8]))
    first = hit(scm, mass=[2.0, 4.0, 1.0])
    later = scm.abduct(first, seed=0).abduct(first.isel(time=slice(10)))
    mass = later.posterior.mass
    assert (mass.sel(body=1) == 2 * mass.sel(body=0)).mean() > 0.99 and later.diagnostics.ok
    for body, values in ((0, [1, 2, 4]), (2, [1, 2, 4, 8])):
        shares = [float((mass.sel(body=body) == value).mean()) for value in values]
        assert shares == pytest.approx([1 / len(values)] * len(values), abs=0.1)


def test_a_later_run_keeps_two_modes_apart():
    modes = dist.MixtureSameFamily(
        dist.Categorical(torch.ones(2)), dist.LogNormal(torch.tensor([-1.0, 1.0]), 0.1)
    )
    scm = balls([1.0, dist.LogNormal(0.0, 0.5), modes])
    run = hit(scm, mass=[1.0, 1.5, 1.0])
    mass = scm.abduct(run, seed=0).abduct(run.isel(time=slice(10))).posterior.mass
    assert (abs(np.log(mass.sel(body=2))) > 0.5).mean() > 0.98
    assert (mass.sel(body=2) > 1).mean() == pytest.approx(0.5, abs=0.1)
    assert abs(mass.sel(body=1).mean() - 1.5) < 3 * mass.sel(body=1).std() < 0.3


@pytest.mark.parametrize("unit", [1e-3, 0.7, 3.0, 1e4])
def test_beside_an_impact_the_smoothed_velocity_does_not_hang_on_rounding(unit):
    time, rng = np.arange(41) * 0.1, np.random.default_rng(0)
    tracks = np.abs(time - 2.005)[:, None] + rng.normal(0, 0.02, (10, 41, 2))
    for track in tracks:
        one, other = _fitted(time, track, 0.02), _fitted(time * 3, track * unit, 0.02 * unit)
        np.testing.assert_allclose(other.estimate[:, 1] * 3 / unit, one.estimate[:, 1], atol=1e-6)


def early_bounce(frames, friction=0.0):
    """A ball meets the left wall after so many frames, and leaves at 0.8 of its speed."""
    scm = sd.systems.bouncing_balls(
        1, radius=0.1, mass=LIGHT_OR_HEAVY, restitution=0.8, friction=friction
    )
    start = {"position": [[0.1 + 0.02 * frames, 0.2]], "velocity": [[-1.0, 0.5]]}
    factual = scm.simulate(TIME[:30], **start, noise=5e-4, seed=0)[["position"]]
    velocity = scm.abduct(factual, draws=200, seed=0).posterior.initial_velocity
    return velocity.values.reshape(-1, 2) - [-1.0, 0.5]


@pytest.mark.filterwarnings("ignore::scmdyn.InferenceWarning")
@pytest.mark.parametrize("frames", [0.3, 0.7, 1.5, 2.5, 3.5])
def test_an_impact_in_the_first_frames_is_undone_by_the_equations(frames):
    assert np.median(abs(early_bounce(frames)), axis=0).max() < 0.02


@pytest.mark.filterwarnings("ignore::scmdyn.InferenceWarning")
@pytest.mark.parametrize("frames", [0.5, 0.8, 1.5])
def test_one_that_friction_keeps_from_being_undone_leaves_the_first_velocity_in_doubt(frames):
    errors = early_bounce(frames, friction=0.3)
    assert (abs(errors.mean(axis=0)) < 3 * errors.std(axis=0)).all()


@pytest.mark.parametrize("gap", [False, True])
def test_a_chaotic_run_keeps_its_fit_whatever_the_shape_of_a_prior(gap):
    """Its 35 impacts are lost if the restitution is moved to the middle of any range."""
    even, humps = dist.Categorical(torch.ones(2)), dist.Beta(torch.tensor([10.0, 100.0]), 8.0)
    priors = dist.Uniform(0.6, 0.99), dist.MixtureSameFamily(even, humps)
    masses = [1.0] + [dist.LogNormal(0.0, 0.5)] * 4
    scms = [
        sd.systems.bouncing_balls(5, radius=0.1, mass=masses, restitution=sd.Shared("bounce", each))
        for each in priors
    ]
    run = scms[0].simulate(np.arange(100) * 0.01, noise=0.005, seed=20_072)
    world = scms[gap].abduct(run, draws=200, seed=0)
    assert world.diagnostics.ok, world.diagnostics
    assert abs(np.log(world.posterior.mass / run.mass).mean(("chain", "draw"))).max() < 0.04
