"""Balls on a table that are pressed through others hold below Coulomb's limit, and yield above."""

import networkx as nx
import numpy as np
import pytest
import torch
from engine_scenes import all_pairs, known, scene_of, state_of
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp
from test_engines import ENGINES, G, run

import scmdyn as sd
from scmdyn.engines.differentiable.engine import DifferentiableEngine
from scmdyn.engines.interface import Disturbance

R, INERTIA = 0.03, 0.4
ALONG = np.array([0.6, 0.8])
TIME = np.linspace(0, 0.2, 5)
JOINTS = {"contact": sd.Contact(0.5), "rod": sd.Rod(2 * R)}


@pytest.fixture(params=ENGINES)
def engine(request):
    return ENGINES[request.param]


def puck(sliding, mass=1.0):
    return sd.Ball(R, mass), sd.Table(sliding)


def ball(sliding, rolling, mass=1.0):
    return sd.Ball(R, mass, inertia=INERTIA), sd.Table(sliding, rolling)


def row(parts, joint, slope):
    """Bodies at rest in a line that gravity pulls along, and their state."""
    edges = {(i, i + 1): joint for i in range(len(parts) - 1)}
    scene = scene_of(dict(enumerate(parts)), edges, gravity=tuple(slope * ALONG))
    return scene, state_of(scene, np.outer(2 * R * np.arange(len(parts)), ALONG))


def assert_gains(scene, states, acceleration, time=TIME):
    """All bodies move along the line from rest, and if not at all then exactly so."""
    moved = (states - states[0])[..., scene.position]
    if acceleration <= 0:
        assert_array_equal(moved, 0.0)
        assert_array_equal(states[..., scene.velocity], 0.0)
    else:
        expected = acceleration / 2 * time[:, None, None] ** 2 * ALONG
        assert_allclose(moved, np.broadcast_to(expected, moved.shape), rtol=1e-4, atol=1e-9)


def test_a_pressed_puck_never_creeps():
    graph = nx.Graph(gravity=(1.5, 0.0))
    graph.add_node("slick", part=puck(0.05))
    graph.add_node("rough", part=puck(0.5))
    graph.add_edge("slick", "rough", part=sd.Contact(0.0))
    start = {"slick": (0, 0), "rough": (2 * R, 0)}
    position = sd.SCM(graph).simulate(np.arange(900) / 30, position=start, velocity=(0, 0)).position
    assert_array_equal(position[-1], position[0])


@pytest.mark.parametrize("joint", JOINTS)
@pytest.mark.parametrize("load", [0.5, 0.99, 1.01, 2.0])
def test_pucks_hold_or_slide_as_one(engine, joint, load):
    limit = (3 * 0.05 + 0.5) / 4 * G
    scene, state = row([puck(0.05, 3.0), puck(0.5)], JOINTS[joint], load * limit)
    assert_gains(scene, run(engine, scene, state, TIME).states, (load - 1) * limit)


@pytest.mark.parametrize("joint", JOINTS)
@pytest.mark.parametrize("load", [0.99, 1.01, 3.0])
def test_balls_hold_or_roll_as_one(engine, joint, load):
    limit = (1 + INERTIA) * (0.01 + 0.05) / 2 * G
    scene, state = row([ball(0.5, 0.01), ball(0.5, 0.05)], JOINTS[joint], load * limit)
    states = run(engine, scene, state, TIME).states
    assert_gains(scene, states, (load - 1) * limit / (1 + INERTIA))
    assert_allclose(R * states[..., -3:-1], states[..., scene.velocity], atol=1e-9)


def test_a_ball_that_is_pressed_hard_slips(engine):
    scene, state = row([sd.Ball(R, 3.0), ball(0.1, 0.05)], JOINTS["contact"], 8.0)
    states = run(engine, scene, state, TIME).states
    assert_gains(scene, states, 8.0 - 0.1 * G / 4)
    assert_allclose(R * states[-1, 1, -3:-1], 0.1 * G / INERTIA * TIME[-1] * ALONG, rtol=1e-6)


@given(st.integers(0, 10_000), st.sampled_from(list(JOINTS)), st.sampled_from([0.95, 1.05]))
def test_any_row_of_pucks_holds_up_to_the_sum_of_their_friction(seed, joint, load):
    rng = np.random.default_rng(seed)
    mass, sliding = rng.lognormal(0, 1.5, 4), np.sort(rng.uniform(0, 0.6, 4))
    limit = G * np.average(sliding, weights=mass)
    scene, state = row(list(map(puck, sliding, mass)), JOINTS[joint], load * limit)
    for engine in ENGINES.values():
        assert_gains(
            scene, run(engine, scene, state, TIME[:2]).states, (load - 1) * limit, TIME[:2]
        )


@pytest.mark.parametrize("load", [0.95, 1.5])
def test_a_rod_with_mass_adds_its_weight_and_no_friction(engine, load):
    limit = 0.5 * G / 4
    scene, state = row([puck(0.1), puck(0.4)], sd.Rod(2 * R, mass=2.0), load * limit)
    assert_gains(scene, run(engine, scene, state, TIME).states, (load - 1) * limit)


@pytest.mark.parametrize("load", [0.95, 1.05])
def test_a_wall_bears_its_part_of_the_load(engine, load):
    """The pull across the wall is over the table's limit, and adds the wall's own friction."""
    across, limit = np.array([0.8, -0.6]), 0.2 * G + 0.1 * 5.0
    nodes = {0: puck(0.2), "wall": sd.Wall(tuple(R * across), tuple(-across))}
    gravity = tuple(load * limit * ALONG + 5.0 * across)
    scene = scene_of(nodes, all_pairs(nodes, sd.Contact(0.5, 0.1)), gravity=gravity)
    assert_gains(
        scene, run(engine, scene, state_of(scene, [[0, 0]]), TIME).states, (load - 1) * limit
    )


@pytest.mark.parametrize("anchor", [puck(0.5), ball(0.5, 0.3)], ids=["puck", "ball"])
@pytest.mark.parametrize("joint", [sd.Spring(40.0, 0.3), sd.Rod(0.3)], ids=["spring", "rod"])
def test_an_anchor_holds_as_a_pivot_does(engine, anchor, joint):
    def states(anchor):
        scene = scene_of({0: sd.Ball(R, 0.5), 1: anchor}, {(0, 1): joint})
        state = state_of(scene, [[0.3, 0], [0, 0]], [[0, 1], [0, 0]])[: len(scene.bodies)]
        return run(engine, scene, state, np.linspace(0, 0.6, 7)).states[..., :2]

    found = states(anchor)
    assert_array_equal(found[:, 1], 0.0)
    assert_allclose(found[:, 0], states(sd.Pivot((0, 0)))[:, 0], atol=1e-3)


def test_a_puck_holds_until_a_pushed_spring_overcomes_it(engine):
    speed, stiffness, limit = 0.1, 50.0, 0.2 * G
    hand = sd.Driven(([0, 1], [(-2 * R, 0), (speed - 2 * R, 0)]), R)
    nodes = {0: puck(0.3), 1: puck(0.2), "hand": hand}
    scene = scene_of(nodes, {(0, "hand"): sd.Contact(0.0), (0, 1): sd.Spring(stiffness, 0.5)})
    time = np.linspace(0, 0.7, 15)
    moved = run(engine, scene, state_of(scene, [[0, 0], [0.5, 0]]), time).states[:, 1, 0] - 0.5
    since, frequency = np.maximum(time - limit / (stiffness * speed), 0), np.sqrt(stiffness)
    assert_array_equal(moved[since == 0], 0.0)
    assert_allclose(moved, speed * (since - np.sin(frequency * since) / frequency), atol=1e-4)


def test_a_puck_holds_a_force_that_changes_below_its_limit(engine):
    def shove(state):
        return 0.9 * 0.3 * G * torch.sin(9 * state.time) * torch.tensor(ALONG)

    scene = scene_of({0: (*puck(0.3), sd.Force(shove))})
    found = run(engine, scene, state_of(scene, [[0, 0]]), np.linspace(0, 0.4, 3))
    assert_array_equal(found.states[..., scene.position], 0.0)


def test_pucks_on_a_rod_slow_down_together_and_then_hold(engine):
    scene, state = row([puck(0.05), puck(0.5)], JOINTS["rod"], 1.5)
    state[:, scene.velocity] = -0.5 * ALONG
    states = run(engine, scene, state, [0, 0.2, 0.4]).states
    distance = 0.5**2 / (2 * (0.275 * G + 1.5))
    assert_allclose(states[1, :, :2], state[:, :2] - distance * ALONG, atol=1e-3 * R)
    assert_array_equal(states[2], states[1])


def test_a_sliding_dumbbell_matches_an_ode_solver(engine):
    def slope(_, y):
        span, velocity = y[2:4] - y[:2], y[4:].reshape(2, 2)
        gain = -G * np.array([[0.05], [0.2]]) * velocity / np.linalg.norm(velocity, axis=1)[:, None]
        pull = span @ (gain[1] - gain[0]) + np.sum((velocity[1] - velocity[0]) ** 2)
        return *y[4:], *(gain + np.outer([1, -1], span) * pull / (2 * span @ span)).ravel()

    scene = scene_of({0: puck(0.05), 1: puck(0.2)}, {(0, 1): sd.Rod(0.3)})
    state = state_of(scene, [[0, 0], [0.3, 0]], [[0.8, 0], [0.8, 1]])
    start = np.concatenate([state[:, :2], state[:, 2:]]).ravel()
    expected = solve_ivp(slope, (0, 0.3), start, rtol=1e-9, atol=1e-9).y[:4, -1]
    assert_allclose(
        run(engine, scene, state, [0, 0.3]).states[-1, :, :2].ravel(), expected, atol=5e-4
    )


def test_drift_does_not_move_pucks_that_hold(engine):
    scene, state = row([puck(0.05), puck(0.5)], JOINTS["contact"], 1.5)
    drift = np.full((1, 2, 2), 5.0)
    assert_gains(scene, run(engine, scene, state, TIME, Disturbance(drift, drift)).states, 0.0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:cvxpylayers")
@pytest.mark.parametrize("solver", ["fast", "cvxpylayers"])
def test_the_gradient_of_a_pressed_puck_is_that_of_coulombs_law(solver):
    if solver == "cvxpylayers":
        pytest.importorskip(solver)
    scene, state = row([puck(0.05), puck(0.5)], JOINTS["contact"], 4.0)
    values, span = torch.tensor(known(scene), requires_grad=True), 0.01
    engine = DifferentiableEngine(scene, solver=solver)
    final = engine.rollout(values, torch.tensor(state[None]), np.array([0, span]))[0, -1, 0]
    (final[scene.velocity] @ torch.tensor(ALONG)).backward()
    columns = [ground.roles["sliding"][0] for ground in scene.grounds]
    assert_allclose(values.grad[0, columns], -G * span / 2, rtol=1e-4)
