"""The model and its guides under Pyro's own tools."""

import networkx as nx
import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
import xarray as xr
from pyro import poutine
from pyro.infer import MCMC, NUTS, SVI, EmpiricalMarginal, Importance, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoDelta, AutoNormal
from scenes import TIME, relay, three_balls
from scipy import stats
from scipy.signal import lfilter

import scmdyn as sd
from scmdyn.abduction.guided_rollout import guided_rollout
from scmdyn.abduction.riccati import Policy, linearised
from scmdyn.model.stage import Point

pytestmark = pytest.mark.filterwarnings("ignore::scmdyn.InferenceWarning")

SCM = three_balls()
RUN = relay(SCM)


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(), pyro.get_param_store().scope():
        torch.manual_seed(0)
        yield


def test_the_model_has_a_site_for_each_source_of_doubt():
    trace = poutine.trace(SCM.model).get_trace(RUN)
    latent = {"mass[1]", "mass[2]", "bounce", "start", "noise", "drift", "model_error"}
    assert set(trace.stochastic_nodes) == latent | {"disturbance"}
    np.testing.assert_array_equal(trace.nodes["position"]["value"], RUN.position)


def test_prior_predictive():
    drawn = Predictive(SCM.model, num_samples=2000, parallel=True)()
    assert drawn["mass[1]"].log().std() == pytest.approx(0.5, rel=0.1)


def untidy_world():
    """A run with gaps, strays, correlated noise, a slow force, a rail and a dropped frame."""
    run = relay(three_balls(drag=0.15), np.arange(121) * 0.01, noise=0.0)
    errors = lfilter(
        [0.6], [1, -0.8], np.random.default_rng(0).normal(0, 1e-3, (121, 3, 2)), axis=0
    )
    seen = np.delete(run.position.values + errors, 40, axis=0)
    seen[5:9, 1], seen[30, 2] = np.nan, 0.9
    graph = SCM.graph
    graph.remove_node("right")
    world = sd.SCM(graph).abduct(sd.trajectory(seen, np.arange(120) * 0.01), draws=20, seed=0)
    (draws,) = world._draws
    assert draws.correlation and draws.drift_time and draws.run.outside.any()
    assert draws.run.lag is not None
    return world


def carried_world():
    scm = three_balls(mass=[1.0, dist.LogNormal(0.0, 0.5), sd.OneOf([0.7, 0.72, 2.0])])
    return scm.abduct(RUN, draws=200, seed=0).abduct(relay(SCM, seed=1), draws=20)


def remeasured_world():
    world = three_balls(radius=[0.1, 0.09, 0.1]).abduct(RUN, draws=20, seed=0)
    assert world._draws[0].remeasured
    return world


def pooled_world():
    return SCM.abduct(relay(SCM, episodes=2), pool={"bounce"}, draws=20, seed=0)


def sunk_world():
    graph = nx.Graph()
    graph.add_node(0, part=(sd.Ball(0.03, 1.0), sd.Table(dist.Uniform(0.01, 0.05))))
    graph.add_node("hole", part=sd.Sink((0.5, 0.0), dist.Uniform(0.05, 0.15)))
    graph.add_edge(0, "hole", part=sd.Contact(0.0))
    scm = sd.SCM(graph)
    run = scm.simulate(TIME, position=[(0, 0)], velocity=(1, 0), noise=0.002, seed=0)
    return scm.abduct(run, draws=20, seed=0)


def untraceable_world():
    """A force with a branch on a tensor runs on the differentiable engine."""

    def spring(state):
        return -4 * state.position if state.position.abs().max() < 1e6 else state.position

    graph = nx.Graph()
    graph.add_node(0, part=(sd.Ball(0.1, dist.LogNormal(0.0, 0.3)), sd.Force(spring)))
    time = np.arange(7) * 0.1
    seen = np.cos(2 * time) + np.random.default_rng(0).normal(0, 0.002, 7)
    return sd.SCM(graph).abduct(sd.trajectory(seen[:, None, None], time), draws=4, seed=0)


def samplers_density(model, sites):
    """The log density that abduction gives the sites' values, over the unknowns' coordinates."""
    stages, coordinates = model.stages, model.stages[0].coordinates
    sites = {name: value.numpy() for name, value in sites.items()}
    sds = model.scales.sds(np.zeros(len(model.scales.unknown)))
    sds[model.scales.free] = [sites[name] for name in model.scales.unknown]
    unknowns = np.zeros((len(model.runs), len(coordinates)))
    for name, at in coordinates.prior.sites.items():
        unknowns[:, at] = sites[name].reshape(-1, 1)
    controls, log_prior = [], 0.0
    each = zip(*np.atleast_2d(sites["start"], sites["disturbance"]), strict=True)
    for (start, transitions), own, (first, later) in zip(
        model.episodes, unknowns, each, strict=True
    ):
        width = sum(stage.width for stage in transitions)
        at = coordinates.of_unknowns(own)
        controls += [first[: len(start.initial)], at[start.owns], later[:width]]
        smooth = start.owns[~coordinates.prior.discrete[start.owns]]
        scores = coordinates.scores(at)
        log_prior += (stats.norm.logpdf(scores) - coordinates.log_slopes(scores))[smooth].sum()
    scale = np.concatenate([sds[stage.residuals.groups[: stage.width]] for stage in stages])
    policy = Policy([], sds[None], [], [], np.zeros(1), np.zeros(1))
    paths = guided_rollout(stages, policy, np.concatenate(controls)[None] / scale, levels={})
    linear = [
        linearised(s, Point(v[0], c[0]))
        for s, v, c in zip(stages, paths.vectors, paths.controls, strict=False)
    ]
    density = policy._replace(linear=linear).log_norm + paths.log_factors.sum() - paths.cost
    return density.item() - log_prior


@pytest.mark.parametrize(
    "make",
    [untidy_world, carried_world, remeasured_world, pooled_world, sunk_world, untraceable_world],
)
def test_the_samplers_density_is_that_of_the_pyro_program(make):
    world, differences, densities = make(), [], []
    model = world._program.model
    smooth = {
        u.site for u in model.runs[0].scene.unknowns if not isinstance(u.distribution, sd.OneOf)
    }
    for _ in range(5):
        trace = poutine.trace(
            poutine.replay(world.model, poutine.trace(world.guide).get_trace())
        ).get_trace()
        sites = {name: trace.nodes[name]["value"] for name in trace.stochastic_nodes}
        # Both leave out the priors of the scales and of the continuous unknowns.
        densities.append(
            trace.log_prob_sum(lambda name, _: name not in {*smooth, *model.scales.unknown}).item()
        )
        differences.append(densities[-1] - samplers_density(model, sites))
    # The sampler reads priors from tables of quantiles, which round a level's chance by 0.3%.
    assert np.ptp(densities) > 1 and np.ptp(differences) < 5e-3


def test_importance_sampling_with_the_smoother_gives_the_posterior():
    found = Importance(SCM.model, SCM.guide, num_samples=300).run(RUN)
    posterior = SCM.abduct(RUN, seed=0).posterior
    assert found.get_ESS() > 60
    for site, draws in (("mass[1]", posterior.mass.sel(body=1)), ("bounce", posterior.bounce)):
        marginal, draws = EmpiricalMarginal(found, site), draws.values
        assert marginal.mean.item() == pytest.approx(draws.mean(), abs=0.4 * draws.std())
        assert marginal.stddev.item() == pytest.approx(draws.std(), rel=0.3)


def falling(prior):
    """A ball falls with an acceleration of -2."""
    graph = nx.Graph(gravity=(prior,))
    graph.add_node(0, part=sd.Ball(0.1, 1.0))
    time = np.arange(12) * 0.1
    seen = -(time**2) + np.random.default_rng(0).normal(0, 0.05, 12)
    return sd.SCM(graph), sd.trajectory(seen[:, None, None], time)


@pytest.mark.parametrize("guide", [AutoNormal, AutoDelta])
def test_automatic_guides_run_with_the_defaults(guide):
    scm, run = falling(dist.Normal(-1.0, 1.0))
    svi = SVI(scm.model, guide(scm.model), pyro.optim.Adam({"lr": 0.05}), Trace_ELBO())
    losses = [svi.step(run) for _ in range(120)]
    assert np.isfinite(losses).all() and np.mean(losses[-20:]) < np.mean(losses[:5]) - 5


def test_nuts_runs_with_the_defaults_and_agrees_with_abduct():
    scm, run = falling(dist.Normal(-1.0, 1.0))
    chain = MCMC(NUTS(scm.model, max_tree_depth=2), 3, warmup_steps=3, disable_progbar=True)
    chain.run(run)
    assert chain.get_samples()["drift"].isfinite().all()
    known = {"noise": 0.05, "model_error": 0}
    chain = MCMC(NUTS(scm.model, full_mass=True, max_tree_depth=4), 60, 60, disable_progbar=True)
    chain.run(run, **known)
    gravity = scm.abduct(run, **known, seed=0).posterior.gravity
    found = chain.get_samples()["gravity[0]"].mean().item()
    assert found == pytest.approx(gravity.mean().item(), abs=gravity.std().item())


def test_a_mixture_is_a_prior():
    mixture = dist.MixtureSameFamily(
        dist.Categorical(torch.ones(2)), dist.Normal(torch.tensor([-2.2, 3.0]), 0.2)
    )
    scm, run = falling(mixture)
    assert np.isfinite(Trace_ELBO().loss(scm.model, AutoNormal(scm.model), run))
    # The other mode has no chance, so this is a regression with one normal prior.
    time, seen = run.time.values, run.position.values.ravel()
    design = np.column_stack([np.ones(len(time)), time, time**2 / 2]) / 0.05
    prior = np.diag([0, 0, 0.2**-2])
    covariance = np.linalg.inv(design.T @ design + prior)
    mean = covariance @ (design.T @ seen / 0.05 + prior @ [0, 0, -2.2])
    for seed in range(3):
        gravity = scm.abduct(run, noise=0.05, model_error=0, seed=seed).posterior.gravity
        assert gravity.mean() == pytest.approx(mean[2], abs=0.04)
        assert gravity.std() == pytest.approx(covariance[2, 2] ** 0.5, rel=0.15)


def test_weak_data_leave_both_modes_of_a_mixture():
    """By regression on five frames, the odds of the two modes are 5.7 to 1."""
    chances, centres = torch.tensor([0.25, 0.75]), torch.tensor([-2.2, 3.0])
    scm, run = falling(dist.MixtureSameFamily(dist.Categorical(chances), dist.Normal(centres, 0.2)))
    world = scm.abduct(run.isel(time=slice(5)), noise=0.05, model_error=0, seed=0)
    assert (world.posterior.gravity < 0).mean() == pytest.approx(0.85, abs=0.08)


def test_episodes_lie_along_a_plate():
    runs = relay(SCM, episodes=3)
    nodes = poutine.trace(SCM.model).get_trace(runs, pool={"bounce"}).nodes
    shapes = {name: nodes[name]["fn"].batch_shape for name in ("mass[1]", "start", "bounce")}
    assert shapes["mass[1]"] == shapes["start"] == (3,) and shapes["bounce"] == ()
    drawn = Predictive(SCM.model, num_samples=5, parallel=True, return_sites=["forecast"])
    assert drawn(runs, time=[0.1, 1.0])["forecast"].shape == (5, 3, 2, 3, 4)


@pytest.mark.parametrize(
    ("sites", "change"),
    [
        ({"removed": torch.tensor([False, True, False])}, {"remove": [1]}),
        ({"removed@0.3": torch.tensor([False, False, True])}, {"remove": [2], "at": 0.3}),
        ({"cut@0.3": torch.ones(15, dtype=bool)}, {"cut": list(SCM.graph.edges), "at": 0.3}),
    ],
)
def test_pyros_do_gives_what_the_worlds_does(sites, change):
    options = {"time": [0.1, 0.7], "at": [0.3]}
    drawn = Predictive(
        poutine.do(SCM.model, sites),
        guide=SCM.guide,
        num_samples=200,
        parallel=True,
        return_sites=["forecast"],
    )(RUN, **options)["forecast"]
    expected = SCM.abduct(RUN, seed=0).do(**change).predict(options["time"]).draws.position
    assert (
        abs(expected[:, -1].mean("draw") - RUN.position.sel(time=0.7, method="nearest")).max()
        > 0.02
    )
    np.testing.assert_allclose(drawn.squeeze()[..., :2].mean(0), expected.mean("draw"), atol=0.003)


def test_gradients_pass_through_the_impacts():
    guide = poutine.trace(SCM.guide).get_trace(RUN)
    sites = {name: guide.nodes[name]["value"] for name in guide.stochastic_nodes}

    def density(mass):
        model = poutine.condition(SCM.model, sites | {"mass[1]": mass})
        return poutine.trace(model).get_trace(RUN).log_prob_sum()

    mass = (1.02 * sites["mass[1]"]).requires_grad_()
    (slope,) = torch.autograd.grad(density(mass), mass)
    expected = (density(mass + 1e-4) - density(mass - 1e-4)) / 2e-4
    assert slope.item() == pytest.approx(expected.item(), rel=1e-3)


def test_the_guide_of_an_amortized_scm_is_the_encoder():
    scm = three_balls()
    with pytest.raises(sd.InputError, match="amortize"):
        scm.guide(RUN, smoother=False)
    scm.amortize(RUN, simulations=1000, seed=0)
    drawn = Predictive(scm.guide, num_samples=2000, parallel=True)(RUN)["mass[1]"].log()
    # Half of its draws are the network's, which separate episodes get, and half the smoother's.
    halves = [
        scm.abduct(run, refine=False, seed=0).posterior.mass.sel(body=1).values.ravel()
        for run in (RUN, xr.concat([RUN, RUN], "episode"))
    ]
    expected = np.log(np.concatenate([half[:1000] for half in halves]))
    assert drawn.mean() == pytest.approx(expected.mean(), abs=0.01)
    assert drawn.std() == pytest.approx(expected.std(), rel=0.15)
    assert np.isfinite(Trace_ELBO(num_particles=2).loss(scm.model, scm.guide, RUN))
