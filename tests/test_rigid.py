"""Boxes and cylinders against closed forms, and against scipy's rotations."""

import sys

import networkx as nx
import numpy as np
import pyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.spatial.transform import Rotation

import scmdyn as sd

G = 10.0
STILL = {"velocity": (0, 0, 0)}
seeds = st.integers(0, 2**32 - 1)
SHAPES = {
    "box": (sd.Box((1.0, 0.6, 0.4), 2.0), 0.2),
    "cylinder on end": (sd.Cylinder(0.5, 0.6, 2.0), 0.3),
    "cylinder lying": (sd.Cylinder(0.25, 2.0, 2.0, axis="y"), 0.25),
}


def on_floor(*parts, contact=None, gravity=(0, 0, -G), **options):
    graph = nx.Graph(gravity=gravity)
    graph.add_nodes_from((i, {"part": part}) for i, part in enumerate(parts))
    graph.add_node("floor", part=sd.Wall((0, 0, 0), (0, 0, 1)))
    graph.add_edges_from(list(nx.non_edges(graph)), part=contact or sd.Contact(0.0, 0.5))
    return sd.SCM(graph, **options)


def rotations(orientation):
    return Rotation.from_quat(np.roll(np.reshape(orientation.values, (-1, 4)), -1, axis=1))


def quaternion(rotation):
    return tuple(np.roll(rotation.as_quat(), 1).tolist())


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("restitution", [0.0, 0.3, 0.7, 1.0])
@pytest.mark.parametrize("height", [0.3, 20.0])
def test_the_rebound_is_the_declared_one(shape, restitution, height):
    (part, rest), fall = SHAPES[shape], np.sqrt(2 * height / G)
    time = [0, fall * (1 + max(restitution, 0.1))]  # the top of the bounce
    scm = on_floor(part, contact=sd.Contact(restitution, 0.5))
    top = scm.simulate(time, position=(0, 0, rest + height), **STILL).position.values[-1, 0]
    assert_allclose(top, (0, 0, rest + restitution**2 * height), atol=0.003 * height)


def test_a_corner_impact_follows_the_impulse_law():
    size, tilt = np.array([1.0, 0.6, 0.4]), Rotation.from_rotvec([0.3, 0.5, 0.1])
    corners = tilt.apply((np.indices((2, 2, 2)).reshape(3, -1).T - 0.5) * size)
    arm, up = corners[corners[:, 2].argmin()], np.array([0, 0, 1.0])
    turning = tilt.as_matrix() / ((size @ size - size**2) / 12) @ tilt.as_matrix().T
    impulse = 1.6 * 2 / (1 + np.cross(arm, up) @ turning @ np.cross(arm, up))
    run = on_floor(sd.Box(tuple(size), 3.0), contact=sd.Contact(0.6), gravity=(0, 0, 0)).simulate(
        [0, 0.0505],
        position=(0, 0, 0.1 - arm[2]),
        velocity=(0, 0, -2),
        orientation=quaternion(tilt),
    )
    assert_allclose(run.velocity[-1, 0], (0, 0, impulse - 2), atol=0.005)
    assert_allclose(run.angular_velocity[-1, 0], turning @ np.cross(arm, up) * impulse, atol=0.03)


def test_a_box_tumbles_as_eulers_equations_say():
    moments, spin = np.array([1.0, 2.0, 2.5]), np.array([0.3, 4.0, 0.2])

    def rates(_, y):
        own, matrix = y[:3], y[3:].reshape(3, 3)
        return *np.cross(moments * own, own) / moments, *np.cross(matrix, own).ravel()

    expected = solve_ivp(rates, (0, 3), [*spin, *np.eye(3).ravel()], rtol=1e-9, atol=1e-9).y[3:, -1]
    scm = on_floor(sd.Box(1.0, 1.0, inertia=tuple(moments)), gravity=(0, 0, 0))
    run = scm.simulate(np.linspace(0, 3, 61), position=(0, 0, 9), angular_velocity=spin, **STILL)
    assert_allclose(rotations(run.orientation[-1]).as_matrix().ravel(), expected, atol=0.01)
    assert (np.sum(run.orientation.values[1:] * run.orientation.values[:-1], axis=-1) > 0.9).all()


@given(st.floats(0.1, 0.8), st.floats(0, 2 * np.pi))
def test_a_sliding_box_stops_where_coulomb_says(friction, bearing):
    along = np.array([np.cos(bearing), np.sin(bearing), 0])
    scm = on_floor(sd.Box((1.0, 1.0, 0.4), 2.0), contact=sd.Contact(0.5, friction))
    run = scm.simulate(np.linspace(0, 4, 41), position=(0, 0, 0.2), velocity=3 * along)
    assert_allclose(run.position[-1, 0], along * 9 / (2 * friction * G) + (0, 0, 0.2), atol=0.01)
    assert abs(run.position[:, 0, 2] - 0.2).max() < 0.003  # it does not skip
    assert not run.velocity[-1].any()


def test_a_cylinder_rolls_down_a_slope_at_two_thirds_of_its_pull():
    scm = on_floor(sd.Cylinder(0.25, 2.0, 2.0, axis="y"), gravity=(3, 0, -G))
    end = scm.simulate(np.linspace(0, 1, 11), position=(0, 0, 0.25), **STILL).isel(time=-1, body=0)
    assert_allclose(end.position, (1, 0, 0.25), atol=0.005)
    assert_allclose(end.angular_velocity, (0, 8, 0), atol=0.05)


@given(st.floats(0.02, 0.2), st.sampled_from([1.0, 10.0]), st.booleans())
def test_a_stack_falls_once_its_weight_is_past_the_edge(margin, top, past):
    first = 0.3
    second = first + (0.5 + (margin if past else -margin) - first) * (1 + top) / top
    position = [(0, 0, 0.5), (first, 0, 1.5), (second, 0, 2.5)]
    scm = on_floor(sd.Box(1.0, 20.0), sd.Box(1.0, 1.0), sd.Box(1.0, top))
    run = scm.simulate([0, 3], position=position, **STILL)
    assert (run.position[-1, 2, 2] < 2.4) == past


@given(seeds)
def test_tumbling_never_adds_energy_and_ends_on_a_face(seed):
    rng = np.random.default_rng(seed)
    run = on_floor(sd.Box(1.0, 1.0), contact=sd.Contact(rng.uniform(0, 0.6), 0.5)).simulate(
        np.linspace(0, 8, 81),
        position=(0, 0, 2),
        orientation=quaternion(Rotation.random(random_state=seed)),
        angular_velocity=3 * rng.standard_normal(3),
        seed=seed,
    )
    moving = (run.velocity**2 / 2 + run.angular_velocity**2 / 12).sum("axis")
    assert np.diff((moving + G * run.position.sel(axis="z")).values[:, 0]).max() < 0.1
    assert_allclose(run.position[-1, 0, 2], 0.5, atol=0.002)
    assert abs(rotations(run.orientation[-1]).as_matrix()[0, 2]).max() > 0.999


@given(seeds, st.sampled_from(list(SHAPES)), st.sampled_from(list(SHAPES)))
def test_two_solids_keep_their_momentum(seed, first, second):
    scm = on_floor(
        SHAPES[first][0], SHAPES[second][0], contact=sd.Contact(0.5, 0.4), gravity=(0, 0, 0)
    )
    run = scm.simulate(
        np.linspace(0, 1, 5),
        position=[(-1.5, 0, 50), (1.5, 0.1, 50)],
        velocity=[(5, 0, 0), (-1, 0, 0)],
        orientation=[quaternion(r) for r in Rotation.random(2, random_state=seed)],
        mass=[1.0, 3.0],
    )
    assert run.velocity[-1, 0, 0] < 4.9
    assert_allclose((run.velocity * run.mass).sum("body"), [(2, 0, 0)] * 5, atol=1e-3)


def test_a_fast_ball_does_not_pass_through_a_thin_plate():
    scm = on_floor(
        sd.Ball(0.01, 1.0), sd.Box((0.02, 1, 1), 1.0), contact=sd.Contact(1.0), gravity=(0, 0, 0)
    )
    run = scm.simulate([0, 1], position=[(-9, 0, 5), (0, 0, 5)], velocity=[(500, 0, 0), (0, 0, 0)])
    assert_allclose(run.velocity[-1, :, 0], (0, 500), atol=0.5)


@given(seeds)
def test_overlap_is_judged_by_the_turned_shapes(seed):
    turn = Rotation.random(random_state=seed)
    low = 1.5 * abs(turn.as_matrix()[2, 2]) + 0.5 * np.hypot(*turn.as_matrix()[2, :2])
    scm = on_floor(sd.Cylinder(0.5, 3.0, 1.0), sd.Ball(0.2, 1.0))

    def placed(height, beside):
        ball = turn.apply((beside, 0, 1.0)) + np.array([0, 0, 9])
        where = [(0, 0, height), ball]
        return scm.simulate([0.0], position=where, orientation={0: quaternion(turn)})

    placed(low + 0.01, 0.0), placed(9, 0.71)
    with pytest.raises(sd.InputError, match="body 0 beyond the wall 'floor'"):
        placed(low - 0.05, 0.0)
    with pytest.raises(sd.InputError, match="inside"):
        placed(9, 0.65)


def test_spin_in_body_axes_is_turned_into_world_axes():
    turn, own = Rotation.random(6, random_state=0), np.arange(18.0).reshape(6, 1, 3)
    orientation = np.roll(turn.as_quat(), 1, axis=1)[:, None]
    run = sd.trajectory(
        own, range(6), orientation=orientation, angular_velocity=own, angular_frame="body"
    )
    assert_allclose(run.angular_velocity[:, 0], turn.apply(own[:, 0]), atol=1e-12)
    assert run.quaternion.values.tolist() == ["w", "x", "y", "z"]


def test_a_quaternion_that_is_not_of_unit_length_names_its_body():
    orientation = np.tile([1.0, 0, 0, 0], (5, 2, 1))
    orientation[1, 0], orientation[3, 1] = np.nan, (1, 1, 0, 0)
    given_ = {"position": np.ones((5, 2, 3)), "time": range(5), "bodies": ["a", "b"]}
    with pytest.raises(sd.InputError, match=r"body 'b' in frame 3 has the length 1\.41"):
        sd.trajectory(orientation=orientation, **given_)
    sd.trajectory(orientation=orientation, present=orientation[..., 1] != 1, **given_)
    scm = sd.systems.block_tower(2)
    with pytest.raises(sd.InputError, match="body 1 has the length 2"):
        scm.simulate([0, 1], orientation={1: (2, 0, 0, 0)})
    run = scm.simulate(range(4), seed=0)
    with pytest.raises(sd.InputError, match="body 0 in frame 0"):
        scm.abduct(run.assign(orientation=run.orientation / 2))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: on_floor(sd.Box((1, 1), 1.0)), "axes disagree"),
        (lambda: on_floor(sd.Cylinder(1, 1, 1.0), gravity=(0, -1)), "the Cylinder of node 0 has 3"),
        (lambda: on_floor(sd.Box((1, -1, 1), 1.0)), "box_size of node 0 is -1"),
        (lambda: on_floor(sd.Cylinder(1, 1, dist.Normal(1.0, 1.0))), "mass of node 0"),
        (lambda: sd.Cylinder(1, 1, 1, axis="w"), "no axis 'w'"),
        (lambda: on_floor(sd.Box(1, 1.0), timing="step"), 'Use timing="event"'),
        (lambda: on_floor(sd.Box(1, 1.0), contact=sd.NeuralContact()), "untrained"),
    ],
)
def test_what_the_engine_cannot_serve_is_refused(build, message):
    with pytest.raises(sd.InputError, match=message):
        build().simulate([0, 1])


def test_without_mujoco_the_error_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco", None)
    with pytest.raises(ImportError, match='pip install "mujoco'):
        sd.systems.block_tower(2).simulate([0, 1])


def test_node_names_never_reach_mujoco():
    graph = nx.relabel_nodes(
        on_floor(sd.Box(1.0, 1.0)).graph, {0: '"/><include file="x', "floor": "<&"}
    )
    run = sd.SCM(graph).simulate([0, 2], position=(0, 0, 1), **STILL)
    assert_allclose(run.position[-1, 0], (0, 0, 0.5), atol=0.002)
