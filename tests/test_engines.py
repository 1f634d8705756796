"""The contract that every engine keeps, checked against what is known without any engine."""

import numpy as np
import pytest
from engine_scenes import (
    InThreeAxes,
    all_pairs,
    box,
    chain,
    floor,
    known,
    scattered,
    scene_of,
    state_of,
    swung,
)
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp
from scipy.special import ellipk

import scmdyn as sd
from scmdyn.engines.compiled.engine import CompiledEngine
from scmdyn.engines.differentiable.engine import DifferentiableEngine
from scmdyn.engines.interface import PUSH_OUT_FRAMES, Disturbance

ENGINES = {"compiled": CompiledEngine, "differentiable": DifferentiableEngine}
both_timings = pytest.mark.parametrize("timing", ["event", "step"])
seeds = st.integers(0, 2**32 - 1)
G = 9.81
RIGID = 2e-3  # the rigid engine takes steps, and its contacts give a little


@pytest.fixture(params=[*ENGINES, "rigid"], scope="module")
def engine(request):
    if request.param != "rigid":
        yield ENGINES[request.param]
        return

    def served(scene):
        try:
            return InThreeAxes(scene)
        except sd.InputError as refusal:
            pytest.skip(str(refusal))

    def nearly(found, expected, rtol=0.0, atol=0.0):
        np.testing.assert_allclose(found, expected, max(rtol, RIGID), max(atol, RIGID))

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(globals(), "assert_allclose", nearly)
        yield served


def run(engine, scene, state, time, disturbance=None):
    """The motion of one draw, or of a batch if `state` has a leading dimension."""
    batch = state.reshape(-1, *state.shape[-2:])
    time = np.asarray(time, dtype=float)
    motion = engine(scene).advance(known(scene, len(batch)), batch, time, disturbance, record=True)
    if state.ndim == 2:
        return motion._replace(states=motion.states[0], hits=motion.hits[0])
    return motion


def pair(restitution, *, axes=1, **options):
    balls = {0: sd.Ball(0.1, 1.0), 1: sd.Ball(0.2, 3.0)}
    return scene_of(balls, {(0, 1): sd.Contact(restitution)}, axes=axes, **options)


def on_floor(contact, *, axes=2, inertia=None, **options):
    nodes = {0: sd.Ball(0.1, 2.0, inertia=inertia), "floor": floor(axes)}
    return scene_of(nodes, {(0, "floor"): contact}, axes=axes, **options)


# Between contacts


@both_timings
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_drag_and_gravity(engine, timing, axes):
    gravity, velocity = np.array([-3.0, 1.0, 2.0])[:axes], np.array([1.0, 2.0, -1.0])[:axes]
    ball = sd.Ball(0.1, 2.0, drag=1.5, inertia=0.5)
    scene = scene_of({0: ball}, axes=axes, gravity=tuple(gravity), timing=timing)
    time = np.linspace(0, 1, 41)
    states = run(engine, scene, state_of(scene, np.zeros((1, axes)), velocity, 2.0), time).states
    t, terminal = time[:, None], gravity / 1.5
    expected = terminal * t + (velocity - terminal) * (1 - np.exp(-1.5 * t)) / 1.5
    assert_allclose(states[:, 0, scene.position], expected, atol=1e-6)
    assert_allclose(states[-1, 0, scene.angle], 2.0)


@pytest.mark.parametrize(("timing", "frames"), [("event", 3), ("step", 101)])
def test_damped_spring(engine, timing, frames):
    balls = {0: sd.Ball(0.1, 1.0), 1: sd.Ball(0.1, 3.0)}
    scene = scene_of(balls, {(0, 1): sd.Spring(60, 1, damping=0.9)}, axes=1, timing=timing)
    time = np.linspace(0, 1, frames)
    states = run(engine, scene, state_of(scene, [[0], [1.2]]), time).states
    decay = 0.9 / 0.75 / 2
    phase = (frequency := np.sqrt(60 / 0.75 - decay**2)) * time
    stretch = 0.2 * np.exp(-decay * time) * (np.cos(phase) + decay / frequency * np.sin(phase))
    assert_allclose(states[:, 1, 0] - states[:, 0, 0], 1 + stretch, atol=1e-5)


@pytest.mark.parametrize(("timing", "frames"), [("event", 5), ("step", 161)])
@pytest.mark.parametrize(
    ("bob", "rod", "equivalent_length"),
    [
        (1.0, sd.Rod(0.7), 0.7),
        (0.0, sd.Rod(0.7, mass=2.0), 0.7 * 2 / 3),
        (0.5, sd.Rod(0.7, mass=2.0, centre=0.3, inertia=0.05), 0.7 * (0.5 + 0.28) / (0.5 + 0.6)),
    ],
    ids=["simple", "uniform", "compound"],
)
def test_pendulum_period(engine, timing, frames, bob, rod, equivalent_length):
    nodes = {0: sd.Ball(0.1, bob), "pivot": sd.Pivot((1, 2))}
    scene = scene_of(nodes, {(0, "pivot"): rod}, gravity=(0, -G), timing=timing)
    period = 4 * np.sqrt(equivalent_length / G) * ellipk(np.sin(1.2 / 2) ** 2)
    x, y = 0.7 * np.sin(1.2), -0.7 * np.cos(1.2)
    time = np.linspace(0, period, frames)
    states = run(engine, scene, state_of(scene, [[1 + x, 2 + y]]), time).states
    expected = [(x, y), (0, -0.7), (-x, y), (0, -0.7), (x, y)]
    assert_allclose(states[:: frames // 4, 0, :2] - (1, 2), expected, atol=1e-4)


@both_timings
@pytest.mark.parametrize("axes", [2, 3])
def test_rod_and_joint_damping_match_the_equations_in_angles(engine, timing, axes):
    def in_angles(_, y):
        (a, b), turning = y[:2], y[2:]
        mass = np.array([[3, 2 * np.cos(a - b)], [2 * np.cos(a - b), 2]])
        hinge = 0.4 * (turning[1] - turning[0])
        torque = np.array([hinge - 0.3 * turning[0], -hinge - 0.2 * turning[1]])
        torque += 2 * np.sin(a - b) * np.array([-(turning[1] ** 2), turning[0] ** 2])
        torque -= G * np.array([3 * np.sin(a), 2 * np.sin(b)])
        return *turning, *np.linalg.solve(mass, torque)

    def placed(angles):
        across = np.array([0.6, 0.8]) if axes == 3 else np.ones(1)
        angles = np.asarray(angles)[:, None]
        return np.hstack([np.sin(angles) * across, -np.cos(angles)]).cumsum(0)

    nodes = {
        0: (sd.Ball(0.1, 1.0), sd.Joint(0.4)),
        1: sd.Ball(0.1, 2.0),
        "pivot": (sd.Pivot((0,) * axes), sd.Joint(0.3)),
    }
    edges = {("pivot", 0): sd.Rod(1.0), (0, 1): sd.Rod(1.0, damping=0.2)}
    scene = scene_of(nodes, edges, axes=axes, gravity=(0, 0, -G)[-axes:], timing=timing)
    states = run(engine, scene, state_of(scene, placed([1, 0.2])), np.linspace(0, 1, 101)).states
    angles = solve_ivp(in_angles, (0, 1), [1, 0.2, 0, 0], rtol=1e-10, atol=1e-10).y[:2, -1]
    assert_allclose(states[-1, :, scene.position], placed(angles), atol=1e-4)


# Impacts


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("restitution", [0.0, 0.6, 1.0])
def test_two_body_impact(engine, axes, restitution):
    scene, line = pair(restitution, axes=axes), np.ones(axes) / np.sqrt(axes)
    state = state_of(scene, np.outer([0, 1], line), np.outer([2, -1], line))
    motion = run(engine, scene, state, [5.0, 5.1, 6.0])
    when, impulse = 0.7 / 3, (1 + restitution) * 0.75 * 3
    after = np.array([2 - impulse, -1 + impulse / 3])
    place = np.array([2 * when, 1 - when]) + (1 - when) * after
    assert_array_equal(motion.states[0], state)
    expected = state_of(scene, np.outer(place, line), np.outer(after, line))
    assert_allclose(motion.states[-1], expected, atol=1e-6)
    assert motion.hits.tolist() == [1]
    assert_allclose(motion.impacts[["time", "impulse"]].tolist(), [(5 + when, impulse)], rtol=1e-6)


@pytest.mark.parametrize("axes", [2, 3])
@pytest.mark.parametrize("friction", [0.05, 2.0], ids=["slides", "grips"])
def test_oblique_impact_with_friction_and_spin(engine, axes, friction):
    scene = on_floor(sd.Contact(0.5, friction), axes=axes, inertia=0.4)
    along = np.array([0.6, 0.8, 0]) if axes == 3 else np.array([1.0, 0])
    up = np.eye(axes)[-1]
    forward = np.cross(up, along) if axes == 3 else -1.0  # the spin of a ball that rolls along
    state = state_of(scene, [0.3 * up], 2 * along - up, -5 * forward)
    final = run(engine, scene, state, [0, 0.5]).states[-1, 0]
    lost = min(friction * 1.5, (2 + 0.5) / (1 + 1 / 0.4))
    assert_allclose(final[scene.velocity], (2 - lost) * along + 0.5 * up, atol=1e-6)
    assert_allclose(final[scene.angular_velocity], (lost / 0.04 - 5) * forward, atol=1e-5)


def test_a_ball_bounces_off_a_pivot_as_off_a_point(engine):
    nodes = {0: sd.Ball(0.5, 1.0), "peg": sd.Pivot((1, 0))}
    scene = scene_of(nodes, {(0, "peg"): sd.Contact(1.0)})
    final = run(engine, scene, state_of(scene, [[-1, 0.3]], (1, 0)), [0, 3]).states[-1, 0]
    normal = np.array([-0.8, 0.6])
    assert_allclose(final[2:], (1, 0) + 1.6 * normal, atol=1e-5)


def test_newtons_cradle(engine):
    balls = {i: sd.Ball(0.1, 1.0) for i in range(5)}
    scene = scene_of(balls, all_pairs(balls, sd.Contact(1.0)), axes=1)
    state = state_of(scene, [[-0.35], [0.2], [0.4], [0.6], [0.8]], np.eye(5)[:, :1])
    final = run(engine, scene, state, [0, 1]).states[-1]
    assert_allclose(final, [[0, 0], [0.2, 0], [0.4, 0], [0.6, 0], [1.45, 1]], atol=1e-6)


def test_symmetric_double_impact(engine):
    balls = {i: sd.Ball(0.1, 1.0) for i in range(3)}
    scene = scene_of(balls, all_pairs(balls, sd.Contact(1.0)))
    state = state_of(scene, [[-1, 0], [0, 0.1], [0, -0.1]], [[1, 0], [0, 0], [0, 0]])
    final = run(engine, scene, state, [0, 1]).states[-1]
    side = np.sqrt(3) / 5
    assert_allclose(final[:, 2:], [[-0.2, 0], [0.6, side], [0.6, -side]], atol=1e-6)


def test_a_rod_passes_an_impulse_on(engine):
    balls = {i: sd.Ball(0.1, 1.0) for i in range(3)}
    scene = scene_of(balls, {(0, 1): sd.Contact(1.0), (1, 2): sd.Rod(1.0)})
    rod = np.array([0.6, 0.8])
    state = state_of(scene, [[-0.7, 0], [0, 0], rod], [[1, 0], [0, 0], [0, 0]])
    final = run(engine, scene, state, [0, 0.5 + 1e-6]).states[-1]
    impulse = 2 / (1 + 0.6**2 / 2 + 0.8**2)
    shared = impulse * 0.6 / 2 * rod
    expected = [(1 - impulse, 0), (impulse, 0) - shared, shared]
    assert_allclose(final[:, 2:], expected, atol=1e-5)


@pytest.mark.parametrize("offset", [0.0, 0.29])
def test_no_tunnelling(engine, offset):
    scene = pair(1.0, axes=2)
    state = state_of(scene, [[-50, offset], [0, 0]], [[1e4, 0], [0, 0]])
    motion = run(engine, scene, state, [0, 1])
    assert motion.hits.tolist() == [1]
    struck = np.linalg.norm(motion.states[-1, 1, 2:])
    assert_allclose(struck, 0.5e4 * np.sqrt(1 - (offset / 0.3) ** 2), rtol=1e-4)


@pytest.mark.parametrize("engine", ENGINES, indirect=True)  # the rigid engine undoes overlaps
def test_an_overlap_collides_at_once_or_is_left_alone(engine):
    scene = pair(1.0)
    state = state_of(scene, [[[0], [0.2]]] * 2, [[[1], [0]], [[-1], [0]]])
    motion = run(engine, scene, state, [0, 0.01])
    assert motion.hits.tolist() == [[1], [0]]
    expected = [[[-0.005, -0.5], [0.205, 0.5]], [[-0.01, -1], [0.2, 0]]]
    assert_allclose(motion.states[:, -1], expected, atol=1e-9)


@pytest.mark.parametrize("engine", ENGINES, indirect=True)
def test_a_ball_that_leaves_an_overlap_next_bounces_on_the_surface(engine):
    scene = on_floor(sd.Contact(1.0), axes=1, gravity=(-10.0,))
    motion = run(engine, scene, state_of(scene, [[0.05]], [[2.0]]), np.arange(6) / 10)
    assert_allclose(motion.impacts["time"], [(2 + np.sqrt(3)) / 10], rtol=1e-6)


def test_step_timing_resolves_overlap_at_the_end_of_the_frame(engine):
    scene = on_floor(sd.Contact(0.5), axes=1, timing="step")
    state = state_of(scene, [[[0.105]], [[0.02]]], [[[-1.0]], [[0.0]]])
    final = run(engine, scene, state, [0, 0.01]).states[:, -1, 0]
    assert_allclose(final, [[0.095, 0.5], [0.02, 0.08 / (PUSH_OUT_FRAMES * 0.01)]], atol=1e-8)


def test_step_timing_lets_sliding_add_to_the_rebound(engine):
    scene = on_floor(sd.Contact(0.0, 0.3), timing="step")
    final = run(engine, scene, state_of(scene, [[0, 0.11 - 1e-9]], (2, -1)), [0, 0.01]).states[-1]
    impulse = (1 + 0.3 * 2) / (1 + 0.3**2)  # the projection of -velocity onto the cone
    assert_allclose(final[0, 2:], (2 - 0.3 * impulse, impulse - 1), atol=1e-6)


# Rest


@pytest.mark.parametrize("frames", [4, 61])
def test_bounces_come_to_rest(engine, frames):
    scene = on_floor(sd.Contact(0.5), axes=1, gravity=(-G,))
    motion = run(engine, scene, state_of(scene, [[1.1]]), np.linspace(0, 2, frames))
    fall = np.sqrt(2 / G)
    count = 6 if engine in ENGINES.values() else 5  # the rigid engine drops the smallest bounces
    expected = fall * (3 - 2 * 0.5 ** np.arange(count))
    assert_allclose(motion.impacts["time"][:count], expected, atol=1e-5)
    assert motion.impacts["time"].max() < 3 * fall
    assert_allclose(motion.states[-1, 0], (0.1, 0), atol=1e-6)


@pytest.mark.parametrize("axes", [2, 3])
def test_sliding_turns_into_rolling(engine, axes):
    scene = on_floor(sd.Contact(0.5, 0.2), axes=axes, inertia=0.4, gravity=(0, 0, -G)[-axes:])
    along, up = np.array([0.6, 0.8, 0]) if axes == 3 else np.array([1.0, 0]), np.eye(axes)[-1]
    time = np.linspace(0, 1, 51)
    motion = run(engine, scene, state_of(scene, [0.1 * up], 2 * along), time)
    sliding = np.minimum(time, 2 * (2 / 7) / (0.2 * G))
    speed = 2 - 0.2 * G * sliding
    distance = (2 + speed) / 2 * sliding + speed * (time - sliding)
    states = motion.states[:, 0]
    assert_allclose(states[:, scene.velocity], np.outer(speed, along), atol=1e-5)
    assert_allclose(states[:, scene.position], np.outer(distance, along) + 0.1 * up, atol=2e-4)
    assert_allclose(np.linalg.norm(states[-1, scene.angular_velocity]), 100 / 7, rtol=1e-5)
    assert motion.hits.tolist() == [0]


@pytest.mark.parametrize(("friction", "acceleration"), [(0.8, 0.0), (0.5, 2.0)])
def test_friction_holds_on_a_slope_or_gives_way(engine, friction, acceleration):
    scene = on_floor(sd.Contact(0.5, friction), gravity=(6, -8))
    final = run(engine, scene, state_of(scene, [[0, 0.1]]), np.linspace(0, 1, 11)).states[-1, 0]
    assert_allclose(final, (acceleration / 2, 0.1, acceleration, 0), atol=1e-5)


def test_a_stack_stays_at_rest(engine):
    nodes = {0: sd.Ball(0.1, 1.0), 1: sd.Ball(0.1, 5.0), 2: sd.Ball(0.1, 2.0), "floor": floor()}
    scene = scene_of(nodes, all_pairs(nodes, sd.Contact(0.9, 0.3)), gravity=(0, -G))
    state = state_of(scene, [[0, 0.1], [0, 0.3], [0, 0.5]])
    motion = run(engine, scene, state, np.linspace(0, 0.3, 16))
    assert_allclose(motion.states[-1], state, atol=1e-5)
    assert not motion.hits.any()


def test_a_ball_slides_off_a_dome_at_two_thirds_of_its_height(engine):
    nodes = {0: sd.Ball(1.0, 1.0), "peg": sd.Pivot((0, 0))}
    scene = scene_of(nodes, {(0, "peg"): sd.Contact(0.5)}, gravity=(0, -G))
    state = state_of(scene, [[np.sin(0.2), np.cos(0.2)]])
    final = run(engine, scene, state, np.linspace(0, 1, 101)).states[-1, 0]
    height = 2 / 3 * np.cos(0.2)
    assert_allclose(final[2], np.sqrt(G * height) * height, rtol=2e-3)


# Conservation and symmetry


@both_timings
@given(seed=seeds, axes=st.integers(2, 3))
def test_momentum_and_angular_momentum_are_conserved(engine, timing, seed, axes):
    rng = np.random.default_rng(seed)
    mass = rng.lognormal(0, 1, 4)
    balls = {i: sd.Ball(0.3, m, inertia=0.4) for i, m in enumerate(mass)}
    edges = all_pairs(balls, sd.Contact(rng.uniform(), rng.uniform()))
    edges |= {(0, 1): sd.Rod(np.sqrt(2)), (1, 2): sd.Spring(2, 1, damping=0.5)}
    scene = scene_of(balls, edges, axes=axes, timing=timing)
    position = np.array([[1, 0, 0], [0, 1, 0], [-1, 0, 0.2], [0, -1, 0.1]])[:, :axes]
    velocity = 0.2 * rng.standard_normal((4, axes)) - 3 * position
    velocity[:2] = velocity[:2].mean(0)
    spin = rng.standard_normal((4, scene.spins))
    motion = run(engine, scene, state_of(scene, position, velocity, spin), np.arange(21) / 50)
    assert motion.hits.any()
    x, p = motion.states[..., scene.position], mass[:, None] * motion.states[..., scene.velocity]
    assert np.ptp(p.sum(1), axis=0).max() < 1e-8 * mass.sum()
    if timing == "event":  # in an overlap, friction acts at two different points
        own = 0.4 * 0.3**2 * mass * motion.states[..., scene.angular_velocity][..., -1]
        about_z = (x[..., 0] * p[..., 1] - x[..., 1] * p[..., 0] + own).sum(1)
        assert np.ptp(about_z) < 1e-3 * mass.sum()


def energy(scene, states, mass, gravity=0.0, inertia=0.0):
    each = (states[..., scene.velocity] ** 2).sum(-1) / 2 + gravity * states[..., 1]
    each += inertia * 0.1**2 * (states[..., scene.angular_velocity] ** 2).sum(-1) / 2
    return each @ mass


@given(seed=seeds)
def test_elastic_impacts_conserve_energy(engine, seed):
    rng = np.random.default_rng(seed)
    mass = rng.lognormal(0, 1, 5)
    scene = box(mass, sd.Contact(1.0), gravity=(0, -2))
    motion = run(engine, scene, scattered(scene, 2, rng), np.linspace(0, 0.6, 4))
    total = energy(scene, motion.states, mass, gravity=2)
    assert motion.hits.any()
    assert_allclose(total / total[:, :1], 1, atol=1e-6)


@given(seed=seeds)
def test_friction_never_adds_energy(engine, seed):
    rng = np.random.default_rng(seed)
    mass = rng.lognormal(0, 1, 5)
    scene = box(mass, sd.Contact(rng.uniform(), rng.uniform()), inertia=0.5)
    states = run(engine, scene, scattered(scene, 2, rng), np.linspace(0, 0.5, 11)).states
    total = energy(scene, states, mass, inertia=0.5)
    assert (np.diff(total) < 1e-7 * total[:, :1]).all()
    assert (total[:, -1] < total[:, 0]).any()


def test_a_chain_that_bounces_keeps_its_energy_and_its_lengths(engine):
    mass = np.array([0.3, 0.1, 0.2])
    scene = chain(mass, sd.Contact(1.0))
    motion = run(engine, scene, swung(scene, 6, np.random.default_rng(0)), np.linspace(0, 1, 21))
    assert motion.hits.any(1).all()
    lost = np.ptp(energy(scene, motion.states, mass, G), axis=1).max() / (G * mass.sum())
    assert lost < (1e-3 if engine in ENGINES.values() else 1e-2)
    links = np.diff(motion.states[..., :2], axis=2, prepend=0)
    assert_allclose(np.linalg.norm(links, axis=-1), 0.7, atol=1e-6)


@both_timings
@pytest.mark.parametrize(("length", "second", "kilogram"), [(1e4, 1e-3, 1e-6), (1e-5, 1e3, 1e7)])
def test_units_change_nothing(engine, timing, length, second, kilogram):
    def final(metre, second, kilogram):
        mass, gravity = kilogram * np.array([1, 2, 3]), (0, -G * metre / second**2)
        scene = box(mass, sd.Contact(0.3, 0.3), size=metre, gravity=gravity, timing=timing)
        units = metre / np.array([1, 1, second, second])
        state = scattered(scene, 3, np.random.default_rng(0)) * units
        return run(engine, scene, state, second * np.linspace(0, 0.6, 31)).states[:, -1] / units

    assert_allclose(final(length, second, kilogram), final(1, 1, 1), atol=1e-5)


@both_timings
def test_a_draw_does_not_depend_on_its_batch(engine, timing):
    scene = chain([0.3, 0.1, 0.2], sd.Contact(0.5, 0.5), timing=timing)
    state, time = swung(scene, 4, np.random.default_rng(1)), np.linspace(0, 0.8, 41)
    state[3, 0, 2] = np.nan
    together = run(engine, scene, state, time).states
    assert_allclose(together[1], run(engine, scene, state[1], time).states, atol=1e-8)
    assert np.isfinite(together[:3]).all()
    assert np.isnan(together[3, 1:]).all()


@both_timings
def test_masks(engine, timing):
    def build(bodies):
        balls = {i: sd.Ball(0.1, 1.0 + i) for i in bodies}
        edges = all_pairs(balls, sd.Contact(0.8))
        if 1 in bodies:
            edges |= {(0, 1): sd.Spring(5, 0.2), (1, 2): sd.Rod(0.5, mass=1.0)}
        return scene_of(balls, edges, gravity=(0, -1), timing=timing)

    whole, time = build([0, 1, 2]), np.linspace(0, 1, 51)
    state = state_of(whole, [[0, 0], [0.5, 0.05], [1, 0.05]], [[1.5, 0], [0, 0], [0, 0]])
    removed = run(engine, whole.without(bodies=[1]), state, time)
    edges = [whole.edge_index(edge) for edge in [(0, 1), (1, 2)]]
    cut = run(engine, whole.without(edges=edges), state, time)
    never_there = run(engine, build([0, 2]), state[[0, 2]], time)
    assert never_there.hits.any()
    assert_allclose(removed.states, cut.states, atol=1e-9)
    assert_allclose(removed.states[:, [0, 2]], never_there.states, atol=1e-7)
    assert_allclose(removed.states[-1, 1], (0.5, -0.45, 0, -1), atol=1e-9)


def test_contacts_keep_their_numbers_under_a_mask(engine):
    balls = {i: sd.Ball(0.1, 1.0) for i in range(3)}
    scene = scene_of(balls, all_pairs(balls, sd.Contact(1.0)), axes=1).without(bodies=[1])
    motion = run(engine, scene, state_of(scene, [[0], [0.5], [1]], [[1], [0], [0]]), [0, 1])
    assert motion.hits.tolist() == [0, 1, 0]
    assert motion.impacts["contact"].tolist() == [1]


# Disturbances


@both_timings
def test_drift_is_a_steady_acceleration(engine, timing):
    balls = {0: sd.Ball(0.1, 2.0, inertia=0.5), 1: sd.Ball(0.1, 3.0)}
    scene = scene_of(balls, timing=timing)
    drift = np.array([[[1.0, 2, 3], [4, 5, 6]]])
    state = state_of(scene, [[0, 0], [0, 0]])
    final = run(engine, scene, state, np.linspace(0, 2, 9), Disturbance(drift, 0 * drift)).states[
        -1
    ]
    assert_allclose(final, [[2, 4, 6] * 2, [8, 10, 0] * 2], atol=1e-9)


@both_timings
@pytest.mark.parametrize("seen", [None, True, False])
def test_kicks_scale_with_the_impulse(engine, timing, seen):
    mass, radius = np.array([[1.0], [3.0]]), np.array([[0.1], [0.2]])
    balls = {i: sd.Ball(radius[i, 0], mass[i, 0], inertia=0.5) for i in range(2)}
    scene = scene_of(balls, {(0, 1): sd.Contact(1.0)}, timing=timing)
    state, time = state_of(scene, [[0, 0], [0.305, 0]], [[1, 0], [0, 0]]), [0, 0.01]
    kick, fresh = 0.05 * np.random.default_rng(0).standard_normal((2, 1, 2, 3))
    extras = () if seen is None else (fresh, np.array([[seen]]))
    kicked = run(engine, scene, state, time, Disturbance(0 * kick, kick, *extras)).states[-1]
    change = kicked[:, 3:] - run(engine, scene, state, time).states[-1, :, 3:]
    response = np.hstack([1 / mass, 1 / mass, radius / (0.5 * mass * radius**2)])
    assert_allclose(change, 1.5 * (fresh if seen is False else kick)[0] * response, atol=1e-7)


def test_resting_contacts_give_no_kicks(engine):
    scene = on_floor(sd.Contact(0.5), gravity=(0, -G))
    state, kick = state_of(scene, [[0, 0.1]]), np.ones((1, 1, 2))
    final = run(engine, scene, state, [0, 0.1, 0.2], Disturbance(0 * kick, kick)).states[-1]
    assert_allclose(final, state, atol=1e-6)


# Against each other, and against another simulator


@both_timings
@pytest.mark.parametrize("system", ["box", "chain"])
def test_the_engines_agree(timing, system):
    rng = np.random.default_rng(2)
    if system == "box":
        scene = box([1, 2, 3, 4, 5], sd.Contact(0.8, 0.3), inertia=0.5, timing=timing)
        state, time = scattered(scene, 12, rng), np.linspace(0, 0.5, 51)
    else:
        rod = sd.Rod(0.7, mass=0.1, damping=0.01)
        scene = chain([0.3, 0.1, 0.2], sd.Contact(0.7, 0.2), rod=rod, timing=timing)
        state, time = swung(scene, 12, rng), np.linspace(0, 0.8, 81)
    noise = 0.02 * rng.standard_normal((2, *state.shape[:2], scene.freedoms))
    first, second = (run(e, scene, state, time, Disturbance(*noise)) for e in ENGINES.values())
    assert first.hits.sum() >= 12
    assert_array_equal(first.hits, second.hits)
    assert_allclose(first.states, second.states, atol=2e-3 if system == "chain" else 1e-4)


@pytest.mark.parametrize("run_name", ["factual", "counterfactual"])
@pytest.mark.parametrize("kind", ["type1", "type2", "type3", "hetero"])
@pytest.mark.parametrize("system", ["bp5", "cp3"])
def test_step_timing_reproduces_the_papers_simulator(engine, data_folder, system, kind, run_name):
    data = np.load(data_folder / "paper" / f"{system}_{kind}.npz")
    truth = np.concatenate([data[f"{run_name}_{x}"] for x in ("position", "velocity")], -1)
    truth, mass = truth[:, :51].astype(float), data[f"{run_name}_mass"]
    scene = {"bp5": box, "cp3": chain}[system](mass[0], sd.Contact(1.0), timing="step")
    values = known(scene, len(truth))
    values[:, scene.of_bodies("mass")] = mass
    for name in ("restitution", "friction"):
        columns = np.concatenate(list(scene.parameters[name].columns.values()))
        values[:, columns] = data[name][:, None]
    states = engine(scene).advance(values, truth[:, 0], np.arange(51) / 100).states
    rmse = np.linalg.norm((states - truth)[:, 1:], axis=(2, 3)).mean(1)
    assert np.median(rmse) <= 0.005


@given(st.integers(0, 10_000), st.integers(1, 3))
def test_coasting_obeys_the_same_laws_as_stepping(seed, axes):
    """Any drag at all turns the fast path off."""
    coasting, stepping = (
        sd.systems.bouncing_balls(
            3, friction=0.2, inertia=0.4, drag=drag, box=(1.0,) * axes, gravity=(-3.0,) * axes
        ).simulate(np.arange(40) * 0.01, seed=seed)
        for drag in (0.0, 1e-14)
    )
    np.testing.assert_allclose(coasting.position, stepping.position, atol=1e-6)
