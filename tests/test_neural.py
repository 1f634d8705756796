"""What neural parts keep to whatever their weights are, in both engines."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
import torch
from engine_scenes import all_pairs, floor, scattered, scene_of, state_of
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import scmdyn as sd
from scmdyn.engines.choice import engine_for
from scmdyn.engines.compiled.engine import CompiledEngine
from scmdyn.engines.differentiable.engine import DifferentiableEngine
from scmdyn.graph.learned import carried_over, with_training
from scmdyn.graph.prior import Prior
from scmdyn.learning.networks import prior_spread
from scmdyn.physics.neural import BIAS, FEATURES, MODES, OUTPUT, POWER, TIME, Training

engines = pytest.mark.parametrize("engine", [CompiledEngine, DifferentiableEngine])
seeds = st.integers(0, 2**32 - 1)
FRAMES = np.linspace(0, 0.3, 11)
EVERYTHING = ("time", "position", "velocity", "mass")


def trained_at_random(scene, seed=0, size=0.3):
    rng, spread, count = np.random.default_rng(seed), prior_spread(scene), len(scene.networks)
    weights = spread * rng.standard_normal(spread.shape)
    deviations = 0.1 * spread * rng.standard_normal((MODES, *spread.shape))
    forces = np.array([network.kind != "contact" for network in scene.networks])
    scales = np.full((count, FEATURES), 0.4), np.full((count, FEATURES), 0.8)
    sizes = np.where(forces, size, 1.0), np.full(count, 1.5)
    return with_training(scene, Training(scene.axes, weights, deviations, *scales, *sizes))


def balls(masses, on_nodes=(), on_edges=(), *, inertia=None, **options):
    nodes = {k: (sd.Ball(0.1, m, inertia=inertia), *on_nodes) for k, m in masses.items()}
    return scene_of(nodes, all_pairs(nodes, tuple(on_edges)) if on_edges else {}, **options)


def spread_out(scene, draws, rng):
    position = 0.25 * np.arange(len(scene.bodies))[:, None] * np.eye(scene.axes)[0]
    position = position + rng.uniform(-0.02, 0.02, (draws, *position.shape))
    velocity = 0.5 * rng.standard_normal(position.shape) - 4 * position
    return state_of(scene, position, velocity)


@pytest.mark.parametrize(
    ("axes", "timing"), [(1, "event"), (2, "event"), (3, "event"), (2, "step")]
)
def test_engines_agree(axes, timing):
    on_nodes = [sd.NeuralForce(latent=2, inputs=EVERYTHING), sd.NeuralForce(conservative=True)]
    on_edges = [sd.NeuralContact(), sd.NeuralForce(latent=1), sd.NeuralForce(conservative=True)]
    nodes = {i: (sd.Ball(0.1, 1.0 + i, inertia=0.5), *on_nodes) for i in range(3)}
    edges = all_pairs(nodes, tuple(on_edges)) | {(0, "pivot"): on_edges[1]}
    nodes["pivot"] = sd.Pivot((-1.0,) * axes)
    scene = trained_at_random(scene_of(nodes, edges, axes=axes, timing=timing))
    rng = np.random.default_rng(1)
    start = Prior(scene).sample(6, rng), spread_out(scene, 6, rng), 2 + FRAMES
    compiled = CompiledEngine(scene).advance(*start)
    assert compiled.hits.sum() >= 6
    assert_allclose(compiled.states, DifferentiableEngine(scene).advance(*start).states, atol=2e-4)


@engines
def test_a_force_that_grows_with_time_has_its_closed_form(engine):
    scene = trained_at_random(balls({0: 3.0}, [sd.NeuralForce(inputs=["time"])], axes=1))
    weights = np.zeros_like(scene.training.weights)
    weights[[TIME, BIAS, OUTPUT], 0] = 0.8, 0.4, 10.0  # the force is 3 t / √(1 + t²)
    scene = with_training(
        scene, replace(scene.training, weights=weights, deviations=0 * weights[None])
    )
    time = np.linspace(1, 3, 5)
    states = engine(scene).advance(scene.known[None], np.zeros((1, 1, 2)), time).states
    assert_allclose(states[0, :, 0, 1], np.hypot(1, time) - np.sqrt(2), atol=1e-3)


@engines
def test_a_network_sees_the_true_clock_and_place(engine):
    scene = trained_at_random(balls({0: 1.0}, [sd.NeuralForce(inputs=EVERYTHING)], axes=1))
    shift, time = np.zeros(FEATURES), np.arange(9) / 8
    shift[0], shift[TIME] = 1e6, 1.7e9
    far = with_training(scene, replace(scene.training, centre=scene.training.centre + shift))
    values = Prior(scene).sample(1, np.random.default_rng(0))
    expected = engine(scene).advance(values, np.array([[[0.0, 1.0]]]), time).states
    found = engine(far).advance(values, np.array([[[1e6, 1.0]]]), 1.7e9 + time).states
    assert abs(expected[0, -1, 0, 1] - 1) > 0.01
    assert_allclose(found - (1e6, 0), expected, atol=1e-6)


@engines
@pytest.mark.parametrize("where", ["on_nodes", "on_edges"])
def test_a_conservative_force_keeps_its_energy(engine, where):
    masses = np.array([1.0, 2.5])
    parts = {where: [sd.NeuralForce(conservative=True)]}
    scene = trained_at_random(balls(dict(enumerate(masses)), **parts), size=3.0)
    values = Prior(scene).values(np.zeros((1, MODES)))
    start = state_of(scene, [[[0.0, 0.0], [1.0, 0.3]]], [[0.3, -0.2], [0.1, 0.4]])
    states = engine(scene).advance(values, start, np.linspace(0, 1, 21)).states[0]
    weights, place = scene.training.weights, states[..., :2]
    gain = (masses[:, None] / 1.5) ** weights[POWER]
    if where == "on_edges":
        place = np.linalg.norm(np.diff(place, axis=1), axis=-1, keepdims=True)
        gain = gain.prod(axis=0)
    total = (place - 0.4) / 0.8 @ weights[: place.shape[-1]] + weights[BIAS]
    potential = -3.0 * 0.8 * (weights[OUTPUT] * gain * np.hypot(1, total)).sum(axis=(1, 2))
    kinetic = (masses[:, None] * states[..., 2:] ** 2).sum(axis=(1, 2)) / 2
    assert np.ptp(kinetic) > 0.05
    assert np.ptp(kinetic + potential) < 1e-5 * np.ptp(kinetic)


@engines
@settings(max_examples=5)
@given(seed=seeds)
def test_contacts_add_no_energy_and_keep_momentum(engine, seed):
    masses, rng = np.array([0.05, 3.0, 0.4, 1.0]), np.random.default_rng(seed)
    scene = balls(dict(enumerate(masses)), on_edges=[sd.NeuralContact()], inertia=0.5)
    scene = trained_at_random(scene, seed)
    wild = replace(scene.training, weights=4 * scene.training.weights)
    scene = with_training(scene, wild)
    start = spread_out(scene, 8, rng)
    start[..., -1] = 20 * rng.standard_normal((8, 4))
    start[:4, :, :2] = 0.2 * np.arange(4)[:, None] * [1, 0]  # several impacts at once
    motion = engine(scene).advance(Prior(scene).sample(8, rng), start, FRAMES[:5])
    velocity, spin = motion.states[..., scene.velocity], motion.states[..., -1]
    energy = (masses * ((velocity**2).sum(-1) + 0.5 * 0.1**2 * spin**2)).sum(-1)
    assert motion.hits.sum() > 8
    assert (np.diff(energy) <= 1e-9 * energy[:, :1]).all()
    assert_allclose(np.diff(masses @ velocity, axis=1), 0, atol=1e-9)


@engines
def test_forces_on_edges_keep_momentum(engine):
    masses, rng = np.array([1.0, 2.0, 0.5]), np.random.default_rng(0)
    scene = trained_at_random(balls(dict(enumerate(masses)), on_edges=[sd.NeuralForce(latent=1)]))
    states = engine(scene).advance(Prior(scene).sample(3, rng), scattered(scene, 3, rng), FRAMES)[0]
    assert np.abs(np.diff(states[..., 2:], axis=1)).max() > 1e-3
    assert_allclose(np.diff(masses @ states[..., 2:], axis=1), 0, atol=1e-12)


@engines
def test_renaming_and_reordering_change_nothing(engine):
    parts = [sd.NeuralForce(latent=1)], [sd.NeuralContact(), sd.NeuralForce(latent=2)]
    rng, order = np.random.default_rng(0), [2, 0, 1]
    latent, deviation = rng.standard_normal((3, 2)), rng.standard_normal(MODES)
    start, found = spread_out(balls({0: 1, 1: 1, 2: 1}), 4, rng), []
    for masses, at in (
        ({0: 1.0, 1: 2.0, 2: 3.0}, [0, 1, 2]),
        ({"c": 3.0, "a": 1.0, "b": 2.0}, order),
    ):
        scene = trained_at_random(balls(masses, *parts))
        values = Prior(scene).fill(np.tile([*latent[at].ravel(), *deviation], (4, 1)))
        found.append(engine(scene).advance(values, start[:, at], FRAMES).states)
    assert_allclose(found[0][:, :, order], found[1], atol=1e-9)


@engines
def test_removal_is_masking(engine):
    parts = [sd.NeuralForce()], [sd.NeuralContact(), sd.NeuralForce()]
    three = trained_at_random(balls({0: 1.0, 1: 2.0, 2: 3.0}, *parts))
    two = trained_at_random(balls({0: 1.0, 1: 2.0}, *parts))
    start = spread_out(three, 3, np.random.default_rng(0))

    def roll(scene):
        values = Prior(scene).values(np.ones((3, MODES)))
        return engine(scene).advance(values, start[:, : len(scene.bodies)], FRAMES).states[:, :, :2]

    cut = [three.edge_index((2, other)) for other in (0, 1)]
    assert np.abs(roll(three) - roll(two)).max() > 0.01
    assert_allclose(roll(three.without(bodies=[2])), roll(two), atol=1e-6)
    assert_allclose(roll(three.without(edges=cut)), roll(two), atol=1e-6)


@pytest.mark.parametrize("field", EVERYTHING)
def test_inputs_limit_what_a_force_reads(field):
    def force(inputs, changed):
        scene = balls({0: 1.0 + (changed == "mass")}, [sd.NeuralForce(inputs=inputs)])
        scene = trained_at_random(scene)
        state = state_of(scene, [[[changed == "position", 0]]], 1.0 + (changed == "velocity"))
        values = torch.tensor(Prior(scene).values(np.ones((1, MODES))))
        slope = (
            DifferentiableEngine(scene)
            .bind(values)
            .derivative(float(changed == "time"), torch.tensor(state))
        )
        return slope[0, 0, 2:].numpy() * (1.0 + (changed == "mass"))

    others = [name for name in EVERYTHING if name != field]
    assert_allclose(force(others, field), force(others, None))
    assert np.abs(force(EVERYTHING, field) - force(EVERYTHING, None)).max() > 1e-3


def test_gradients_in_the_weights_match_finite_differences():
    scene = balls({0: 1.0, 1: 2.0}, [sd.NeuralForce(latent=1)], [sd.NeuralContact()])
    scene, rng = trained_at_random(scene), np.random.default_rng(0)
    values, start = Prior(scene).sample(2, rng), spread_out(scene, 2, rng)
    weights = torch.tensor(scene.training.weights, requires_grad=True)
    inputs = torch.tensor(values), torch.tensor(start), FRAMES
    DifferentiableEngine(scene).rollout(*inputs, weights=weights)[:, -1].square().sum().backward()
    for network in scene.networks:
        step = np.zeros(weights.shape)
        step[network.rows] = (
            1e-5 * (prior_spread(scene) * rng.standard_normal(step.shape))[network.rows]
        )
        ends = [
            CompiledEngine(scene).advance(values, start, FRAMES, weights=scene.training.weights + d)
            for d in (step, -step)
        ]
        rise = np.subtract(*((end.states[:, -1] ** 2).sum() for end in ends)) / 2
        assert abs(rise) > 1e-8
        assert_allclose((weights.grad.numpy() * step).sum(), rise, rtol=1e-3)


def test_one_object_is_one_network():
    shared = sd.NeuralForce()
    nodes = {
        i: (sd.Ball(0.1, 1.0), part) for i, part in enumerate([shared, sd.NeuralForce(), shared])
    }
    scene = trained_at_random(scene_of(nodes))
    values = Prior(scene).values(np.ones((1, MODES)))
    end = engine_for(scene).advance(values, np.ones((1, 3, 4)), FRAMES).states[0, -1]
    assert_array_equal(end[0], end[2])
    assert np.abs(end[0] - end[1]).max() > 1e-3


def test_weights_are_read_only_and_carry_over_where_they_can():
    contact, force = [sd.NeuralContact()], [sd.NeuralForce()]
    line = trained_at_random(balls({0: 1.0, 1: 2.0}, on_edges=contact, axes=1))
    plane = carried_over(line, balls({0: 1.0, 1: 2.0}, on_edges=contact))
    ends = []
    for scene in (line, plane):
        start = state_of(scene, np.outer([0, 0.3], np.eye(scene.axes)[0])[None])
        start[:, 0, scene.velocity.start] = 1.0
        motion = engine_for(scene).advance(Prior(scene).values(np.ones((1, MODES))), start, FRAMES)
        ends.append(motion.states[0, -1, :, scene.velocity.start])
    assert ends[0][1] > 0.3
    assert_allclose(*ends)
    with pytest.raises(ValueError, match="read-only"):
        line.training.weights[0] = 1
    line = trained_at_random(balls({0: 1.0}, force, axes=1))
    with pytest.raises(sd.InputError, match="trained in 1 axes"):
        engine_for(carried_over(line, balls({0: 1.0}, force)))


def test_untrained_parts_say_so():
    graph = nx.Graph()
    graph.add_nodes_from([("ball", {"part": sd.Ball(0.1, 1.0)}), ("floor", {"part": floor()})])
    graph.add_edge("ball", "floor", part=sd.NeuralContact())
    with pytest.raises(sd.InputError, match=r"NeuralContact on edge \('ball', 'floor'\).*scm.fit"):
        sd.SCM(graph).simulate(FRAMES)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": ["positon"]}, "Did you mean 'position'"),
        ({"inputs": 3}, "no input 3"),
        ({"latent": -1}, "latent must be"),
        ({"latent": 1.5}, "latent must be"),
        ({"conservative": "yes"}, "True or False"),
        ({"conservative": True, "inputs": ["position", "velocity"]}, "gradient of a potential"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(sd.InputError, match=message):
        sd.NeuralForce(**arguments)
