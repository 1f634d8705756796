"""The contract that both encoders keep. Truths are the scores behind simulated runs."""

import json
import pickle
from dataclasses import replace
from functools import cache

import networkx as nx
import numpy as np
import pyro.distributions as dist
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import scmdyn as sd
from scmdyn.encoders.amortized import Encoder, network_for
from scmdyn.encoders.readers import evidence_of
from scmdyn.encoders.training import _step, train_encoder
from scmdyn.engines.choice import engine_for
from scmdyn.graph.geometry import Geometry
from scmdyn.graph.learned import with_training
from scmdyn.graph.prior import Prior
from scmdyn.graph.starts import draw_states
from scmdyn.learning.networks import first_training
from scmdyn.model.run import Run
from scmdyn.physics.neural import LATENT, OUTPUT, NeuralForce

TIME = np.arange(100) * 0.01
NOISE = 0.004
MASS = dist.LogNormal(0.0, 0.5)
BOUNCE = sd.Shared("bounce", dist.Uniform(0.5, 0.99))
KINDS = ["transformer", "gru"]


def balls(n=4, **changes):
    arguments = {"mass": [1.0] + [MASS] * (n - 1), "restitution": BOUNCE, "radius": 0.11}
    return sd.systems.bouncing_balls(n, **arguments | changes)._scene


def simulated(scene, count, seed=1, time=TIME, noise=NOISE):
    """Runs with noisy positions and angles, and the scores behind them."""
    rng, prior = np.random.default_rng(seed), Prior(scene)
    scores = rng.standard_normal((count, len(prior)))
    values = prior.values(scores)
    start = Geometry(scene).settle(values, draw_states(scene, values, rng))
    seen = engine_for(scene).advance(values, start, time).states
    seen[..., scene.angle] += 5 * noise * rng.standard_normal(seen[..., scene.angle].shape)
    seen[..., scene.position] += noise * rng.standard_normal(seen[..., scene.position].shape)
    seen[..., scene.freedoms :] = np.nan
    return [Run(scene, time, each, np.ones(each.shape[:2], bool)) for each in seen], scores


def train(like, kind="transformer", simulations=300, seed=0, **options):
    entropy = np.random.SeedSequence(seed)
    return train_encoder(like, kind=kind, simulations=simulations, seed=entropy, **options)


@cache
def trained(kind):
    return train(simulated(balls(), 1, seed=0)[0], kind, simulations=2500)


@pytest.fixture(params=KINDS, scope="module")
def encoder(request):
    return trained(request.param)


def judged(encoder, runs, truth):
    """The coverage of 90% intervals, and each unknown's typical error over its prior's."""
    mean, cholesky = encoder.posterior(runs)
    errors = np.abs(truth - mean)
    coverage = np.mean(errors < 1.645 * np.linalg.norm(cholesky, axis=2))
    return coverage, np.median(errors, axis=0) / np.median(np.abs(truth), axis=0)


def covariance_of(cholesky):
    return cholesky @ cholesky.mT


def test_posterior_is_calibrated_and_narrower_than_the_prior(encoder):
    coverage, errors = judged(encoder, *simulated(balls(), 300))
    assert 0.85 < coverage < 0.95
    assert errors.max() < 0.5


def test_training_improves_on_an_untrained_network(encoder):
    runs, truth = simulated(balls(), 300)

    def surprise(encoder):
        mean, cholesky = encoder.posterior(runs)
        whitened = np.linalg.solve(cholesky, (truth - mean)[..., None])[..., 0]
        return np.mean(whitened**2 / 2 + np.log(np.einsum("rii->ri", cholesky)))

    assert surprise(encoder) < surprise(train(runs[:1], encoder.kind, simulations=1)) - 0.1


def test_an_encoder_trained_on_four_balls_reads_eight(encoder):
    coverage, errors = judged(encoder, *simulated(balls(8, box=(1.4, 1.4)), 150))
    assert 0.85 < coverage < 0.95
    assert errors.max() < 0.7


def test_gaps_and_uneven_frames_and_another_length(encoder):
    rng = np.random.default_rng(2)
    runs, truth = simulated(balls(), 150, time=np.cumsum(rng.uniform(0.005, 0.015, 170)))
    for run in runs:
        run.seen[rng.random(run.seen.shape[:2]) < 0.1] = np.nan
        run.seen[rng.integers(150) + np.arange(15), rng.integers(4)] = np.nan
    coverage, errors = judged(encoder, runs, truth)
    assert 0.82 < coverage < 0.96
    assert errors.max() < 0.5


def test_stray_points_cost_little(encoder):
    rng, (runs, truth) = np.random.default_rng(3), simulated(balls(), 150)
    _, clean = judged(encoder, runs, truth)
    for run in runs:
        stray = rng.random((100, 4, 1)) < 0.02
        run.seen[..., :2] += stray * 20 * NOISE * rng.standard_normal((100, 4, 2))
    coverage, errors = judged(encoder, runs, truth)
    assert coverage > 0.85
    assert errors.mean() < 1.2 * clean.mean()


def test_balls_that_slide_on_a_floor_read_as_they_do_in_a_plane(encoder):
    runs, truth = simulated(balls(), 100)
    table, raised = balls(box=(1.0, 1.0, 1.0), gravity=(0.0, 0.0, -9.8)), []
    heights = 0.11 + NOISE * np.random.default_rng(4).standard_normal((100, 100, 4, 1))
    for run, height in zip(runs, heights, strict=True):
        seen = np.concatenate([run.seen[..., :2], height, np.full((100, 4, 3), np.nan)], axis=2)
        raised.append(replace(run, scene=table, seen=seen))
    coverage, errors = judged(encoder, raised, truth)
    assert coverage > 0.8
    assert errors.mean() < 1.3 * judged(encoder, runs, truth)[1].mean()


def test_a_run_gets_the_same_answer_in_any_batch(encoder):
    runs = simulated(balls(), 4)[0]
    runs[1] = replace(runs[1], time=TIME[:60], seen=runs[1].seen[:60], present=runs[1].present[:60])
    mean, cholesky = encoder.posterior(runs)
    assert mean.dtype == cholesky.dtype == np.float64
    assert not np.triu(cholesky, 1).any()
    for index, run in enumerate(runs):
        alone = encoder.posterior([run])
        np.testing.assert_allclose(alone[0][0], mean[index], atol=1e-4)
        np.testing.assert_allclose(alone[1][0], cholesky[index], atol=1e-4)


def mixed_scene(order=(0, 1, 2), length=1.0, time=1.0, mass=1.0):
    """Three balls in a box under gravity, two of them on a spring, in any order and units."""

    def positive(median, spread=0.5):
        return dist.LogNormal(torch.tensor(np.log(median)), spread)

    graph = nx.Graph(gravity=(0.0, -2 * length / time**2))
    for body in order:
        ball = sd.Ball(positive(0.12 * length, 0.05), positive(mass), drag=positive(0.3 / time))
        graph.add_node(body, part=ball)
    for name, (side, normal) in enumerate([(0, (1, 0)), (0, (0, 1)), (1, (-1, 0)), (1, (0, -1))]):
        graph.add_node(f"wall {name}", part=sd.Wall((side * length,) * 2, normal))
    contact = sd.Contact(BOUNCE, sd.Shared("grip", dist.Uniform(0.0, 0.3)))
    graph.add_edges_from([(a, b) for a in order for b in graph if a != b], part=contact)
    spring = sd.Spring(sd.Shared("k", positive(5 * mass / time**2)), 0.4 * length)
    graph.add_edge(0, 1, part=(contact, spring))
    return sd.SCM(graph)._scene


@given(
    order=st.permutations(range(3)),
    units=st.tuples(*[st.sampled_from([1e-3, 1.0, 37.0, 1e4])] * 3),
    seed=st.integers(0, 100),
)
def test_order_and_units_change_nothing(encoder, order, units, seed):
    (run,), _ = simulated(mixed_scene(), 1, seed)
    scene = mixed_scene(order, *units)
    other = Run(scene, (TIME + 3) * units[1], run.seen[:, order] * units[0], run.present)
    same = [Prior(scene).sites[site].start for site in Prior(run.scene).sites]
    (mean, cholesky), (found, factor) = encoder.posterior([run]), encoder.posterior([other])
    np.testing.assert_allclose(found[0, same], mean[0], atol=5e-3)
    covariance = covariance_of(factor[0])[np.ix_(same, same)]
    np.testing.assert_allclose(covariance, covariance_of(cholesky[0]), atol=5e-3)


def test_the_common_mass_scale_keeps_its_prior(encoder):
    scene = mixed_scene()
    common = np.array([site == "k" or site.startswith("mass") for site in Prior(scene).sites]) / 2
    mean, cholesky = encoder.posterior(simulated(scene, 20)[0])
    np.testing.assert_allclose(mean @ common, 0, atol=0.01)
    np.testing.assert_allclose(covariance_of(cholesky) @ common @ common, 1, atol=0.01)
    assert np.median(np.linalg.norm(cholesky, axis=2)[:, common > 0]) < 0.8


def test_a_ball_that_meets_nothing_keeps_its_prior(encoder):
    scene = balls(3, box=None)
    start = np.array([[[0, 0, 1, 0], [0.7, 0.05, 0, 0], [0, 5, 1, 0]]], float)
    seen = engine_for(scene).advance(Prior(scene).values(np.ones((1, 3))), start, TIME).states[0]
    seen += NOISE * np.random.default_rng(0).standard_normal(seen.shape)
    (mean,), (cholesky,) = encoder.posterior([Run(scene, TIME, seen, np.ones((100, 3), bool))])
    assert (mean[1], *covariance_of(cholesky)[1]) == pytest.approx((0, 0, 1, 0), abs=1e-12)
    assert mean[0] == pytest.approx(1, abs=0.3)


def springs():
    graph = nx.Graph(gravity=(0.0, dist.Normal(-9.8, 1.0)))
    graph.add_node("hook", part=sd.Pivot((0.0, 0.0)))
    graph.add_node(0, part=sd.Ball(0.05, 1.0, drag=dist.LogNormal(-1.0, 0.7)))
    graph.add_node(1, part=sd.Ball(0.05, MASS))
    graph.add_edge("hook", 0, part=sd.Spring(dist.LogNormal(4.0, 0.7), dist.Uniform(0.4, 0.6)))
    graph.add_edge(0, 1, part=sd.Spring(50.0, 0.5, damping=dist.LogNormal(0.0, 0.7)))
    return sd.SCM(graph)._scene


def driven():
    def pull(state, stiffness, drive):
        return drive * torch.sin(5 * state.time) - stiffness * state.position

    parameters = {"stiffness": dist.LogNormal(2.0, 0.7), "drive": dist.Normal(0.0, 2.0)}
    graph = nx.Graph()
    graph.add_node(0, part=(sd.Ball(0.1, 1.0), sd.Force(pull, parameters=parameters)))
    return sd.SCM(graph)._scene


def confounded():
    """Two balls under a neural force with random weights, which a latent of each ball scales."""
    graph, force = nx.Graph(), NeuralForce(latent=1)
    graph.add_nodes_from([0, 1], part=(sd.Ball(0.1, 1.0), force))
    scene, rng = sd.SCM(graph)._scene, np.random.default_rng(0)
    free = simulated(balls(2, mass=1.0, box=None), 5)[0]
    training = first_training(scene, [replace(run, scene=scene) for run in free], rng)
    weights = training.weights.copy()
    weights[OUTPUT : OUTPUT + 2] = rng.standard_normal((2, weights.shape[1]))
    weights[LATENT + 1] = 0.5
    return with_training(scene, replace(training, weights=weights))


SCENES = {
    "one axis": lambda: balls(3, radius=0.05, mass=[1.0, MASS, dist.Uniform(0.5, 2)], box=(1.0,)),
    "three axes, gravity and drag": lambda: balls(
        2,
        mass=1.0,
        drag=sd.Shared("air", dist.LogNormal(-0.5, 0.7)),
        box=(1.0, 1.0, 1.0),
        gravity=(0.0, 0.0, dist.Normal(-9.8, 1.0)),
    ),
    "spin and friction": lambda: balls(
        4,
        friction=sd.Shared("grip", dist.Uniform(0.0, 0.2)),
        inertia=sd.Shared("shape", dist.Uniform(0.2, 1.0)),
    ),
    "radii and a wall": lambda: balls(
        3, radius=dist.LogNormal(-2.1, 0.15), mass=1.0, box=(dist.Normal(1.0, 0.03), 1.0)
    ),
    "rods": lambda: (
        sd.systems.chained_pendulums(
            2,
            length=[dist.Normal(0.7, 0.02), 0.7],
            mass=[1.0, MASS],
            gravity=dist.Normal(9.8, 1.0),
            floor=None,
        )._scene
    ),
    "springs": springs,
    "a force of the user's": driven,
    "latent confounders": confounded,
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", SCENES)
def test_every_kind_of_unknown_is_read(kind, name):
    runs, truth = simulated(SCENES[name](), 101)
    coverage, errors = judged(train(runs[:1], kind, simulations=500), runs[1:], truth[1:])
    assert coverage > 0.75  # so short a training leaves it rough
    assert errors.max() < 0.6


@pytest.mark.parametrize("frames", [3, 4, 7])
@pytest.mark.parametrize("make", [balls, mixed_scene, SCENES["rods"]])
def test_very_short_runs(make, frames):
    runs, _ = simulated(make(), 5, time=TIME[:frames])
    mean, cholesky = train(runs, simulations=40).posterior(runs)
    assert np.isfinite(mean).all()
    assert (np.linalg.norm(cholesky, axis=2) < 1 + 1e-9).all()


def test_an_absent_body_keeps_its_prior(encoder):
    runs, _ = simulated(balls().without(bodies=[2]), 10)
    for run in runs:
        run.seen[:, 2], run.present[:, 2] = np.nan, False
    runs = [replace(run, scene=balls()) for run in runs]
    for each in (encoder, train(runs, encoder.kind, simulations=100)):
        mean, cholesky = each.posterior(runs)
        np.testing.assert_allclose(mean[:, 1], 0, atol=1e-12)
        np.testing.assert_allclose(np.linalg.norm(cholesky[:, 1], axis=1), 1)


def test_a_scene_without_unknowns():
    runs, _ = simulated(balls(2, mass=1.0, restitution=0.9), 2)
    mean, cholesky = train(runs, simulations=20).posterior(runs)
    assert (mean.shape, cholesky.shape) == ((2, 0), (2, 0, 0))


def test_novelty_is_rare_for_familiar_runs():
    found = trained("transformer").read(simulated(balls(), 300)[0])
    assert sum(bool(each.novelty) for each in found) <= 6


@pytest.mark.parametrize(
    ("truth", "options", "words"),
    [
        ({}, {"noise": 5 * NOISE}, "noise"),
        ({}, {"time": TIME / 20}, "radii a frame"),
        ({"radius": 0.07}, {}, "overlap"),
        ({"gravity": (0.0, -9.8)}, {}, "than theirs"),
    ],
)
def test_novelty_says_what_differs(truth, options, words):
    runs = [replace(run, scene=balls()) for run in simulated(balls(**truth), 20, **options)[0]]
    assert sum(words in each.novelty for each in trained("transformer").read(runs)) >= 16


def test_novelty_names_a_kind_of_part_that_training_lacked():
    assert "a Spring" in trained("transformer").read(simulated(mixed_scene(), 1)[0])[0].novelty


def same_weights(one, other):
    theirs = other.weights()
    return all(np.array_equal(each, theirs[name]) for name, each in one.weights().items())


@pytest.mark.parametrize("kind", KINDS)
def test_weights_depend_on_the_seed_alone(kind):
    def elsewhere(function, tasks):
        function, tasks = pickle.loads(pickle.dumps((function, tasks)))
        return pickle.loads(pickle.dumps([function(task) for task in tasks[::-1]][::-1]))

    like, seed = simulated(balls(), 2)[0], np.random.SeedSequence(5)
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    first = train_encoder(like, kind=kind, simulations=300, seed=seed)
    assert torch.equal(state, torch.get_rng_state())
    assert torch.get_num_threads() == threads
    with torch.no_grad():
        again = train_encoder(like, kind=kind, simulations=300, seed=seed, simulate_map=elsewhere)
    assert same_weights(first, again)
    assert not same_weights(first, train(like, kind, seed=6))


class OneDevice(TorchDispatchMode):
    """Refuses to mix devices, as an accelerator does and "meta" does not."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        assert len({each.device for each in tensors if each.ndim}) <= 1, function
        return function(*args, **kwargs or {})


@pytest.mark.parametrize(("kind", "reader"), [("transformer", "contacts"), ("gru", "steps")])
def test_a_step_of_training_stays_on_its_device_and_reads_nothing_back(kind, reader):
    """A tensor on "meta" has no numbers, so whatever would wait for one fails."""
    runs, scores = simulated(balls(), 2, time=TIME[:30])
    network = network_for(reader, kind, 8, 1).to("meta")
    optimiser, truth = torch.optim.SGD(network.parameters()), torch.tensor(scores, device="meta")
    evidence = evidence_of(reader, runs)[0]
    with OneDevice():
        assert _step(network, optimiser, evidence, truth).shape == scores.shape
    assert network.verdict.weight.grad.is_meta


def test_amortize_takes_a_device():
    scm = sd.systems.bouncing_balls(2, mass=[1.0, MASS])
    runs = scm.simulate(TIME[:30], episodes=2, noise=NOISE, seed=0)
    usual = scm.amortize(runs, simulations=40, seed=0)._encoder
    assert same_weights(usual, scm.amortize(runs, simulations=40, seed=0, device="cpu")._encoder)
    with pytest.raises(sd.InputError, match="device 'abacus'"):
        scm.amortize(runs, device="abacus")


def test_settings_and_weights_restore_the_encoder(encoder):
    runs, settings = simulated(balls(), 3)[0], json.loads(json.dumps(encoder.settings))
    copy = Encoder.restored(settings, encoder.weights())
    for found, expected in zip(copy.posterior(runs), encoder.posterior(runs), strict=True):
        np.testing.assert_array_equal(found, expected)
    with pytest.raises(sd.InputError, match="Train it again"):
        Encoder.restored(settings | {"width": 8}, encoder.weights())


@pytest.mark.parametrize(
    ("options", "words"), [({"kind": "lstm"}, "'transformer'"), ({"simulations": 0}, "simulations")]
)
def test_bad_arguments(options, words):
    with pytest.raises(sd.InputError, match=words):
        train(simulated(balls(), 1)[0], **options)
