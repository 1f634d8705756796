"""Solids that stick, hang on heavy rods, or stand beside variables and networks."""

import networkx as nx
import numpy as np
import pyro.distributions as dist
import pytest
import torch
from engine_scenes import all_pairs, floor, known, scene_of
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import scmdyn as sd
from scmdyn.engines.interface import Disturbance
from scmdyn.engines.rigid.engine import RigidEngine

SIDES, POSE = np.array([[0.2, 0.3, 0.4], [0.3, 0.1, 0.2]]), ["position", "orientation"]
LEVEL = {"orientation": (1, 0, 0, 0), "angular_velocity": (0, 0, 0)}
TIME = np.arange(31) / 30


def rotations(orientation):
    return Rotation.from_quat(np.roll(np.reshape(orientation.values, (-1, 4)), -1, axis=1))


def sticky_pair(first, second):
    graph = nx.Graph(gravity=(0, 0, 0))
    graph.add_nodes_from([(0, {"part": first}), (1, {"part": second})])
    graph.add_edge(0, 1, part=sd.Contact(0.8, stick=True))
    return sd.SCM(graph)


MEETING = {
    "position": {0: (-0.4, 0.05, 0.03), 1: (0.1, 0, 0)},
    "velocity": {0: (1.5, 0, 0), 1: (0, 0, 0.1)},
}


@pytest.mark.parametrize("seed", range(3))
def test_tumbling_boxes_that_stick_move_on_as_one_rigid_body(seed):
    rng, mass = np.random.default_rng(seed), np.array([1.0, 3.0])
    turns = np.roll(Rotation.random(2, rng).as_quat(), 1, axis=1)
    run = sticky_pair(*map(sd.Box, map(tuple, SIDES), mass)).simulate(
        3 * TIME, orientation=turns, angular_velocity=2 * rng.standard_normal((2, 3)), **MEETING
    )
    turn = rotations(run.orientation).as_matrix().reshape(-1, 2, 3, 3)
    moments = mass[:, None] * ((SIDES**2).sum(axis=1, keepdims=True) - SIDES**2) / 12
    spin, position, velocity = (run[k].values for k in ("angular_velocity", "position", "velocity"))
    own = np.einsum("tbij,bj,tbkj,tbk->tbi", turn, moments, turn, spin)
    momentum = mass[:, None] * velocity
    assert np.ptp(momentum.sum(axis=1), axis=0).max() < 1e-6
    assert np.ptp((own + np.cross(position, momentum)).sum(axis=1), axis=0).max() < 1e-3
    energy = (own * spin + momentum * velocity).sum(axis=(1, 2)) / 2
    assert energy[5] < 0.8 * energy[0]
    assert_allclose(energy[5:], energy[5], rtol=2e-3)
    arm = np.einsum("tji,tj->ti", turn[:, 0], position[:, 1] - position[:, 0])
    assert np.ptp(arm[5:], axis=0).max() < 2e-4
    assert np.ptp((turn[:, 0].mT @ turn[:, 1])[5:], axis=0).max() < 2e-3


def test_hard_kicks_do_not_fling_a_stuck_pair_off_the_floor():
    nodes = {0: sd.Box(0.1, 1.0), 1: sd.Box(0.1, 3.0), "floor": floor(3)}
    edges = all_pairs(nodes, sd.Contact(0.8)) | {(0, 1): sd.Contact(0.8, stick=True)}
    scene = scene_of(nodes, edges, axes=3, gravity=(0, 0, -5))
    rng, count = np.random.default_rng(0), 300
    turn = Rotation.random(count, rng)
    state = np.zeros((count, 2, 12))
    state[..., 2], state[..., 3:6] = 0.3, turn.as_rotvec()[:, None]
    state[:, 1, :3] += turn.apply([0.1, 0.02, 0.01])
    kicks = rng.standard_normal((count, 2, 6))
    motion = RigidEngine(scene).advance(
        known(scene, count), state, TIME, Disturbance(0 * kicks, kicks)
    )
    falling = np.sqrt(2 * 5 * 0.4)
    assert np.linalg.norm(motion.states[..., 6:9], axis=-1).max() < 4 * falling


@pytest.mark.parametrize("inertias", [(None, None), (0.4, None), (None, 0.4), (0.4, 0.4)])
def test_balls_stick_beside_a_solid_as_they_do_alone(inertias):
    alone = sticky_pair(
        *(sd.Ball(0.1, m, inertia=k) for m, k in zip((1, 2), inertias, strict=True))
    )
    graph = nx.Graph(alone.graph)
    graph.add_node(2, part=sd.Box(0.1, 1.0))
    start = {name: given | {2: (0, 0, 5)} for name, given in MEETING.items()}
    beside = sd.SCM(graph).simulate(TIME, angular_velocity=0.0, **start)
    spins = {"angular_velocity": 0.0} if any(inertias) else {}
    assert_allclose(
        beside.position[:, :2], alone.simulate(TIME, **MEETING, **spins).position, atol=1e-3
    )


def test_a_box_stays_on_the_ceiling_through_noise_and_would_have_fallen_back(tmp_path):
    def ceiling(stick):
        graph = nx.Graph(gravity=(0, 0, -2.0))
        graph.add_node(0, part=sd.Box(0.1, 1.0))
        graph.add_node("ceiling", part=sd.Wall((0, 0, 0.5), (0, 0, -1)))
        graph.add_edge(0, "ceiling", part=sd.Contact(0.0, stick=stick))
        return sd.SCM(graph)

    start = {"position": (0, 0, 0), "velocity": (0.3, 0, 2), **LEVEL}
    run = ceiling(True).simulate(TIME, noise=3e-4, seed=0, **start)
    world = ceiling(True).abduct(run[POSE], draws=100, seed=0)
    assert world.diagnostics.ok
    world.save(tmp_path / "world.nc")
    world = sd.load(tmp_path / "world.nc")
    assert_allclose(world.predict([3.0]).draws.position.sel(axis="z"), 0.45, atol=0.005)
    lower, upper = world.do(stick=False).predict().band(0.98).position[:, -1, 0, 2]
    assert lower < ceiling(False).simulate(TIME, **start).position[-1, 0, 2] < upper < 0


def test_a_chain_of_heavy_rods_swings_and_strikes_as_it_does_with_balls():
    def swung(shape):
        graph = nx.Graph(gravity=(0, 0, -10))
        graph.add_node("pivot", part=sd.Pivot((0, 0, 0)))
        graph.add_node("wall", part=sd.Wall((-0.3, 0, 0), (1, 0, 0)))
        graph.add_nodes_from([(0, {"part": sd.Ball(0.05, 0.0)}), (1, {"part": shape})])
        graph.add_edge("pivot", 0, part=sd.Rod(0.5, mass=2.0, centre=0.3))
        graph.add_edge(0, 1, part=sd.Rod(0.5, mass=1.5, centre=0.6, inertia=0.05))
        graph.add_edge(1, "wall", part=sd.Contact(0.7))
        start = {"position": {0: (0.3, 0, -0.4), 1: (0.3, 0.3, -0.8)}, "velocity": 0.0}
        return sd.SCM(graph).simulate(TIME, **start, **LEVEL if shape._axes else {}).position

    with_ball = swung(sd.Ball(0.05, 0.2))
    assert with_ball[:, 1, 0].min() < -0.22
    assert_allclose(swung(sd.Box(0.1, 0.2)), with_ball, atol=0.004)


def sliding_beside(**variables):
    graph = nx.DiGraph(gravity=(0, 0, -10))
    graph.add_node("box", part=sd.Box(0.1, 1.0))
    graph.add_node("floor", part=sd.Wall((0, 0, 0), (0, 0, 1)))
    graph.add_edge("box", "floor", part=sd.Contact(0.0, 0.2))
    graph.add_nodes_from((name, {"part": part}) for name, part in variables.items())
    return graph


SLIDE = {"position": {"box": (0, 0, 0.05)}, "velocity": {"box": (1.5, 0, 0)}, **LEVEL}


@pytest.mark.parametrize("frames", [2, 31])
def test_variables_beside_a_solid_follow_their_closed_forms(frames):
    graph = sliding_beside(
        heat=sd.Variable(lambda box: 2.0 * box.velocity[..., 0], initial=0.0),
        sine=sd.Variable(lambda cosine: 20 * cosine, initial=0.0),
        cosine=sd.Variable(lambda sine: -20 * sine, initial=1.0),
        cooling=sd.Variable(lambda cooling: 40 * (300 - cooling), initial=301.0),
    )
    graph.add_edges_from([("box", "heat"), ("sine", "cosine"), ("cosine", "sine")])
    time = np.linspace(0, 1, frames)
    run = sd.SCM(graph).simulate(time, **SLIDE)
    assert_allclose(run.heat, (1.5**2 - np.maximum(1.5 - 2 * time, 0) ** 2) / 2, atol=2e-3)
    assert_allclose(run.sine, np.sin(20 * time), atol=0.01)
    assert_allclose(run.cooling, 300 + np.exp(-40 * time), atol=0.002)


def leaking(tank, leak):
    return -leak * tank


def thrust(state, tank):
    return tank * torch.tensor([3.0, 0.0, 0.0])


def thrusting(leak, initial=1.0, error="absolute"):
    """A box that a leaking tank pushes."""
    tank = sd.Variable(leaking, initial=initial, parameters={"leak": leak}, error=error)
    graph = sliding_beside(tank=tank)
    graph.add_node("box", part=(sd.Box(0.1, 1.0), sd.Force(thrust)))
    graph.add_edge("tank", "box")
    return sd.SCM(graph)


@pytest.mark.parametrize(("every", "error"), [(1, "relative"), (4, "absolute"), (0, "absolute")])
def test_a_variable_beside_a_solid_is_abducted_held_and_saved(every, error, tmp_path):
    time = TIME[:13]
    run = thrusting(2.0).simulate(time, noise=1e-4, seed=0, **SLIDE)
    seen, exact = run[POSE], np.exp(-2 * time)
    if every:
        tank = exact * np.exp(0.003 * np.random.default_rng(0).standard_normal(len(time)))
        seen["tank"] = "time", np.where(np.arange(len(time)) % every, np.nan, tank)
    vague = dist.LogNormal(0.0, 0.5)
    scm = thrusting(vague, vague, error) if every else thrusting(2.0, vague)
    draws = 600 if every > 1 else 100  # four readings leave a wide posterior, and a noisy median
    scm.abduct(seen, draws=draws, seed=0).save(tmp_path / "world.nc")
    world = sd.load(tmp_path / "world.nc", functions={"leaking": leaking, "thrust": thrust})
    assert world.diagnostics.ok
    assert_allclose(world.predict().median.tank, exact, rtol=0.02 if every else 0.1)
    held = world.do(hold={"tank": 2 / 3}, at=0.2).predict([0.2, 1.0]).median  # it matches friction
    coasted = run.true_position[6, 0, 0].item() + np.array([0, 0.8]) * run.velocity[6, 0, 0].item()
    assert_allclose(held.position[:, 0, 0], coasted, atol=0.01)
    slower, truth = world.do(leak=0.5).predict().median, thrusting(0.5).simulate(time, **SLIDE)
    assert_allclose(slower.position[:, 0], truth.position[:, 0], atol=0.004)
    if every == 1:
        assert world.posterior.leak.median() == pytest.approx(2.0, abs=0.05)
        assert world.abduct(seen.isel(time=slice(4)), draws=20, seed=0).diagnostics.ok


def test_a_wrong_rate_beside_a_solid_is_flagged():
    run = sd.SCM(sliding_beside()).simulate(TIME, noise=2e-4, seed=0, **SLIDE)[POSE]
    scm = sd.SCM(sliding_beside(level=sd.Variable(lambda level: level, initial=1.0)))
    with pytest.warns(sd.InferenceWarning, match="rate of 'level'"):
        scm.abduct(run.assign(level=np.exp(-3 * run.time)), draws=20, seed=0)


class Drag(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.rate = torch.nn.Parameter(torch.tensor(0.1))

    def forward(self, state):
        return -self.rate * state.velocity


@pytest.mark.parametrize(
    "learned", [sd.Force(Drag()), sd.NeuralForce(inputs=("velocity",), hidden=(4, 4))]
)
def test_a_module_and_a_deep_network_learn_the_drag_on_a_sliding_box(learned):
    def dragged(force):
        graph = sliding_beside()
        graph.add_node("box", part=(sd.Box(0.1, 1.0), force))
        return sd.SCM(graph)

    true = dragged(sd.Force(lambda state: -1.0 * state.velocity))
    run = true.simulate(TIME[:16], noise=2e-4, seed=0, **SLIDE)
    fitted = dragged(learned).fit(run[POSE], steps=10, validation=0, seed=0)
    slower = SLIDE | {"velocity": {"box": (1.2, 0, 0)}}
    path = fitted.simulate(TIME[:10], episodes=20, seed=0, **slower).position.median("episode")
    assert_allclose(path, true.simulate(TIME[:10], **slower).position, atol=0.003)
    assert (
        abs(fitted.abduct(run[POSE], draws=20, seed=0).predict().median - run).position.max()
        < 0.002
    )


@pytest.mark.parametrize(("friction", "found"), [(0.2, "none"), (0.3, "friction[box-floor]")])
def test_a_rougher_floor_is_what_changed(friction, found):
    scm = sd.SCM(sliding_beside())
    today = scm.simulate(TIME[:16], noise=2e-4, seed=0, friction=friction, **SLIDE)
    assert sd.what_changed(scm, today[POSE], among=["friction", "mass"], seed=0).mechanism == found
