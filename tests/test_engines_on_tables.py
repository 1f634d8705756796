"""The engines' contract for segments, sinks, driven bodies and tables, against closed forms."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from engine_scenes import all_pairs, billiards, known, scattered, scene_of, state_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp
from test_engines import ENGINES, G, run

import scmdyn as sd
from scmdyn.engines.differentiable.engine import DifferentiableEngine
from scmdyn.engines.interface import Disturbance
from scmdyn.graph.sinking import vanished
from scmdyn.parameters.declared import AXES, Declared
from scmdyn.parameters.domains import PLACE
from scmdyn.physics.driven import Driven

R, SLIDING, ROLLING = 0.03, 0.2, 0.02
BALL = sd.Ball(R, 2.0, inertia=0.4), sd.Table(SLIDING, ROLLING)
PUSH = [0.0, 1.0], [(-0.1, 0.0), (0.4, 0.0)]


@pytest.fixture(params=ENGINES)
def engine(request):
    return ENGINES[request.param]


def touching(nodes, restitution, friction=0.0, **options):
    return scene_of(nodes, all_pairs(nodes, sd.Contact(restitution, friction)), **options)


# Segment


@pytest.mark.parametrize("axes", [2, 3])
@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("drag", [0.0, 1e-14], ids=["coasting", "stepping"])
def test_a_ball_bounces_off_either_side_of_a_segment(engine, axes, side, drag):
    x, y = np.eye(axes)[:2]
    nodes = {0: sd.Ball(0.1, 1.0, drag=drag), "bar": sd.Segment(tuple(-x), tuple(x), radius=0.05)}
    scene = touching(nodes, 0.5, axes=axes)
    motion = run(
        engine, scene, state_of(scene, [side * 1.15 * y - 2 * x], 2 * x - side * y), [0, 2]
    )
    assert_allclose(
        motion.states[-1, 0], [*(2 * x + side * 0.65 * y), *(2 * x + side * y / 2)], atol=1e-7
    )
    assert_allclose(motion.impacts[["time", "impulse"]].tolist(), [(1.0, 1.5)], rtol=1e-6)


@pytest.mark.parametrize("speed", [1.0, 1e4])
def test_a_ball_bounces_off_the_end_of_a_segment_or_passes_it(engine, speed):
    scene = touching({0: sd.Ball(0.5, 1.0), "gate": sd.Segment((1, 0), (1, -4))}, 1.0)
    position = [[[-1, 0.3]], [[-1, -4.3]], [[-1, 0.501]]]
    motion = run(engine, scene, state_of(scene, position, (speed, 0)), [0, 3])
    expected = [(1 - 1.28, 0.96), (1 - 1.28, -0.96), (1, 0)]
    assert_allclose(motion.states[:, -1, 0, 2:] / speed, expected, atol=1e-5)


def test_a_segment_under_step_timing_is_a_wall_along_its_side(engine):
    def final(barrier):
        scene = touching({0: sd.Ball(0.1, 1.0), "floor": barrier}, 0.5, 0.2, timing="step")
        return run(
            engine, scene, state_of(scene, [[0, 0.205]], (1, -1)), np.arange(30) / 100
        ).states

    assert_allclose(final(sd.Segment((-1, 0), (1, 0))), final(sd.Wall((0, 0), (0, 1))), atol=1e-9)


def test_a_ball_slides_along_a_shelf_and_falls_off_its_end(engine):
    scene = touching(
        {0: sd.Ball(0.1, 1.0), "shelf": sd.Segment((0, 0), (1, 0))}, 0.5, gravity=(0, -G)
    )
    states = run(engine, scene, state_of(scene, [[0.8, 0.1]], (2, 0)), [0, 0.05, 0.3]).states
    assert_allclose(states[1:, 0, :2], [(0.9, 0.1), (1.4, 0.1 - G * 0.2**2 / 2)], atol=1e-3)


# Sink


@pytest.mark.parametrize("drag", [0.0, 1e-14], ids=["coasting", "stepping"])
def test_a_sunk_ball_stays_sunk_and_touches_nothing(engine, drag):
    nodes = {i: sd.Ball(0.1, 2.0, drag=drag) for i in range(2)} | {"hole": sd.Sink((1, 0), 0.05)}
    edges = dict.fromkeys([(0, 1), (0, "hole")], sd.Contact(1.0))
    scene, time = scene_of(nodes, edges, gravity=(2.0, 0.0)), np.linspace(0, 2, 11)
    motion = run(engine, scene, state_of(scene, [[0, 0.03], [-1, 0]]), time)
    assert motion.hits.tolist() == [0, 1]
    when = np.sqrt(0.96)
    assert_allclose(motion.impacts[["time", "impulse"]].tolist(), [(when, 4 * when)], rtol=1e-6)
    assert_allclose(motion.states[:, 1, 0], time**2 - 1, atol=1e-6)
    shown = vanished(scene, known(scene), motion.states[None])[0]
    assert_array_equal(np.isnan(shown[:, 0, 0]), time > when)
    for middle in (motion.states[6], shown[6]):  # a later call knows, from the state alone
        later = run(engine, scene, middle, time[6:])
        assert not later.hits.any()
        assert_allclose(later.states[-1], [middle[0], motion.states[-1, 1]], atol=1e-6)


def test_a_fast_ball_is_sunk_if_its_centre_crosses_the_rim(engine):
    scene = touching({0: sd.Ball(0.1, 1.0), "hole": sd.Sink((0, 0), 0.05)}, 1.0)
    state = state_of(scene, [[[-1, 0.049]], [[-1, 0.051]]], (1e3, 0))
    assert run(engine, scene, state, [0, 1]).hits.tolist() == [[1], [0]]
    assert not run(engine, scene.without(edges=[0]), state, [0, 1]).hits.any()


# Driven


@pytest.mark.parametrize("restitution", [0.0, 0.6, 1.0])
@pytest.mark.parametrize(("delay", "pace"), [(0.0, 1.0), (0.3, 2.0)])
def test_a_pusher_gives_one_plus_e_times_its_speed(engine, restitution, delay, pace):
    hand = sd.Driven(PUSH, 0.02, offset=(-0.05, 0.0), delay=delay, pace=pace)
    scene = touching({0: sd.Ball(R, 7.0), "hand": hand}, restitution)
    motion = run(engine, scene, state_of(scene, [[0, 0]]), [-1.0, 0.1, 2.0])
    when, speed = delay + 0.2 / pace, (1 + restitution) * 0.5 * pace
    assert_allclose(motion.states[-1, 0], (speed * (2 - when), 0, speed, 0), atol=1e-6)
    assert_allclose(motion.impacts[["time", "impulse"]].tolist(), [(when, 7 * speed)], rtol=1e-6)


def test_a_moving_pusher_is_a_still_one_seen_from_a_moving_frame(engine):
    def final(speed):
        hand = sd.Driven(([0, 1], [(-0.1, 0.02), (speed - 0.1, 0.02)]), 0.02)
        scene = touching({0: sd.Ball(R, 1.0, inertia=0.5), "hand": hand}, 0.7, 0.2)
        state = state_of(scene, [[0, 0]], (speed - 0.5, 0))
        return run(engine, scene, state, [0, 1]).states[-1, 0] - (speed, 0, 0, speed, 0, 0)

    assert abs(final(0.0)[-1]) > 1
    assert_allclose(final(0.5), final(0.0), atol=1e-6)


@dataclass(frozen=True, eq=False)
class Paddle(Driven):
    def _declared(self):
        yield from super()._declared()
        yield Declared("paddle_end", (0, 1), PLACE, AXES, "end")


def test_roles_combine_into_a_segment_on_a_route(engine):
    scene = touching({0: sd.Ball(R, 1.0), "paddle": Paddle(PUSH, 0.005, offset=(0, -1))}, 0.6)
    final = run(engine, scene, state_of(scene, [[0.035, 0.4]]), [0, 1]).states[-1, 0]
    assert_allclose(final, (0.035 + 0.8 * 0.8, 0.4, 0.8, 0), atol=1e-6)


def test_a_pushed_puck_slides_on_once_the_pusher_stops(engine):
    nodes = {0: (sd.Ball(R, 1.0), sd.Table(SLIDING)), "hand": sd.Driven(PUSH, 0.02)}
    scene = touching(nodes, 0.0)
    motion = run(engine, scene, state_of(scene, [[0, 0]]), [0, 0.5, 2])
    assert_allclose(motion.states[1:, 0, 0], [0.2, 0.45 + 0.5**2 / (2 * SLIDING * G)], atol=1e-5)
    assert motion.hits.tolist() == [1]


@pytest.mark.parametrize("restitution", [0.0, 0.5])
def test_a_ball_that_is_crushed_is_given_up(engine, restitution):
    nodes = {0: sd.Ball(R, 1.0), "hand": sd.Driven(PUSH, 0.02), "wall": sd.Wall((0.1, 0), (-1, 0))}
    scene = touching(nodes, restitution)
    states = run(engine, scene, state_of(scene, [[0, 0]]), [0, 0.2, 0.3]).states
    assert np.isfinite(states[1]).all() and np.isnan(states[2]).all()


# Table


@pytest.mark.parametrize("frames", [2, 41])
@pytest.mark.parametrize("topspin", [0.0, -4.0, 1.0, 1.5])
def test_a_struck_ball_slides_then_rolls_then_stays_at_rest(engine, frames, topspin):
    scene, along = scene_of({0: BALL}), np.array([0.6, 0.8])
    time, state = np.linspace(0, 8, frames), state_of(scene, [[0, 0]], along)
    state[:, -3:] = *(topspin * along / R), 3.0
    states = run(engine, scene, state, time).states[:, 0]
    rolling = 5 / 7 + 2 / 7 * topspin
    slides = abs(1 - rolling) / (SLIDING * G)
    rolls = np.minimum(time[1:] - slides, abs(rolling) / (ROLLING * G))
    speed = rolling - np.sign(rolling) * ROLLING * G * rolls
    distance = (1 + rolling) / 2 * slides + (rolling + speed) / 2 * rolls
    own = 1 + np.flatnonzero(rolls > 0)
    assert_allclose(states[own, :2], np.outer(distance[own - 1], along), atol=1e-7)
    assert_allclose(states[own, 5:7], np.outer(speed[own - 1], along), atol=1e-7)
    assert_allclose(R * states[own, -3:-1], states[own, 5:7], atol=1e-7)
    assert_array_equal(states[-1, 5:], [0, 0, 0, 0, 3])


def test_a_ball_that_spins_across_its_path_swerves_along_a_parabola(engine):
    scene, slip = scene_of({0: BALL}), np.array([1.0, -1.0])
    state = state_of(scene, [[0, 0]], (1, 0), (0, 1 / R, 0))
    final = run(engine, scene, state, [0, 0.2]).states[-1, 0]
    assert_allclose(final[:2], (0.2, 0) - SLIDING * G * 0.02 * slip / np.sqrt(2), atol=1e-9)


@pytest.mark.parametrize("axes", [1, 2])
def test_a_puck_stops_at_its_stopping_distance(engine, axes):
    scene = scene_of({0: (sd.Ball(R, 2.0, inertia=0.5), sd.Table(0.3, gravity=981))}, axes=axes)
    along = np.array([0.6, 0.8]) if axes == 2 else -np.ones(1)
    final = run(engine, scene, state_of(scene, [0 * along], 50 * along), [0, 0.1, 9]).states[-1, 0]
    assert_allclose(final[scene.position], 50**2 / (2 * 0.3 * 981) * along, atol=1e-8)
    assert not final[scene.velocity].any()


def test_a_rolling_ball_follows_through_after_a_full_hit(engine):
    scene = touching(dict.fromkeys([0, 1], (BALL[0], sd.Table(SLIDING, 0.0))), 1.0)
    state = state_of(scene, [[0, 0], [0.2, 0]], [[1, 0], [0, 0]], [[1 / R, 0, 0], [0, 0, 0]])
    assert_allclose(run(engine, scene, state, [0, 1]).states[-1, :, 5], [2 / 7, 5 / 7], atol=1e-7)


@pytest.mark.parametrize("friction", [0.0, 0.1])
def test_a_cushions_friction_takes_roll_away(engine, friction):
    nodes = {0: (BALL[0], sd.Table(SLIDING, 0.0)), "cushion": sd.Segment((0.2, -1), (0.2, 1))}
    scene = touching(nodes, 0.8, friction)
    final = run(engine, scene, state_of(scene, [[0, 0]], (1, 0), (1 / R, 0, 0)), [0, 1]).states[-1]
    assert_allclose(final[0, 5], -0.8 * 5 / 7 + 2 / 7 * (1 - friction * 1.8 / 0.4), atol=1e-6)


@pytest.mark.parametrize(
    ("slope", "gain"),
    [(0.27, 0.0), (1.4, 1.0 - ROLLING * G), (8.0, 8.0 - SLIDING * G)],
    ids=["held", "rolls", "slides"],
)
def test_a_ball_on_a_slope(engine, slope, gain):
    scene = scene_of({0: BALL}, gravity=(0, slope))
    final = run(engine, scene, state_of(scene, [[0, 0]]), [0, 0.1, 0.5]).states[-1, 0]
    assert_allclose(final[[1, 6]], (gain / 8, gain / 2), atol=1e-7)


def test_a_puck_on_a_spring_and_a_slope_matches_an_ode_solver(engine):
    def slope(_, y):
        return *y[2:], *((0.3, 0) - 9 * y[:2] - 0.5 * y[2:] / np.linalg.norm(y[2:]))

    nodes = {0: (sd.Ball(R, 1.0), sd.Table(0.5, gravity=1.0)), "peg": sd.Pivot((0, 0))}
    scene = scene_of(nodes, {(0, "peg"): sd.Spring(9.0, 0.0)}, gravity=(0.3, 0))
    final = run(engine, scene, state_of(scene, [[0.4, 0]], (0, 1)), np.linspace(0, 1, 11)).states[
        -1
    ]
    expected = solve_ivp(slope, (0, 1), [0.4, 0, 0, 1], rtol=1e-10, atol=1e-10).y[:, -1]
    assert_allclose(final[0], expected, atol=2e-4)


@pytest.mark.parametrize("frames", [2, 21])
def test_spin_on_the_spot_falls_steadily_and_stops(engine, frames):
    scene = scene_of({0: (BALL[0], sd.Table(SLIDING, ROLLING, spinning=0.01))})
    time, slowing = np.linspace(0, 4, frames), 0.01 * G / (0.4 * R)
    states = run(engine, scene, state_of(scene, [[0, 0]], 0, (0, 0, -20.0)), time).states[:, 0]
    lasted = np.minimum(time, 20 / slowing)
    assert_allclose(states[:, -1], slowing * lasted - 20, atol=1e-7)
    assert_allclose(states[:, 4], slowing * lasted**2 / 2 - 20 * lasted, atol=3e-3)
    assert not states[:, :2].any()


def test_a_rolling_balls_spin_falls_steadily_and_then_exponentially(engine):
    scene = scene_of({0: (BALL[0], sd.Table(SLIDING, 0.0, spinning=0.01))})
    time, slowing = np.linspace(0, 4, 5), 0.01 * G / 0.4
    state = state_of(scene, [[0, 0]], (1, 0), (1 / R, 0, 0.9 / R))
    states = run(engine, scene, state, time).states[:, 0]
    late = np.maximum(time - 0.4 / slowing, 0)
    expected = np.where(late > 0, 0.5 * np.exp(-slowing * late / 0.5), 0.9 - slowing * time)
    assert_allclose(R * states[:, -1], expected, atol=1e-7)
    assert_allclose(states[:, 0], time, atol=1e-7)


def at_cushion(barrier, restitution, friction, height=1.3, **options):
    ball = BALL[0], sd.Table(SLIDING, ROLLING, cushion_height=height)
    return touching({0: ball, "cushion": barrier}, restitution, friction, **options)


@pytest.mark.parametrize("barrier", [sd.Wall((0, 0), (1, 0)), sd.Segment((0, -1), (0, 1))])
@pytest.mark.parametrize("friction", [0.0, 0.1, 1.0])
def test_a_rolling_ball_meets_a_cushion_above_its_centre(engine, barrier, friction):
    scene, sine, cosine = at_cushion(barrier, 0.8, friction), 0.3, np.sqrt(0.91)
    state = state_of(scene, [[R, 0]], (-1, 0), (-1 / R, 0, 0))
    final = run(engine, scene, state, [0, 1e-9]).states[-1, 0]
    if friction < 1:  # it rubs down the cushion all the while
        speed, roll = 0.8, 1.8 * friction / (0.4 * (cosine + friction * sine)) - 1
    else:  # it turns about the cushion's nose
        speed = 0.8 * (1 - 0.4 * sine) / (1 + 0.4 * sine**2)
        roll = -sine * speed
    assert_allclose(final[5:] * (1, 1, R, R, R), (speed, 0, roll, 0, 0), atol=1e-6)


def test_a_high_cushion_adds_no_energy_and_no_turn_about_its_nose(engine):
    scene, rng = at_cushion(sd.Wall((0, 0), (1, 0)), 1.0, 0.3), np.random.default_rng(0)
    state = state_of(scene, np.full((50, 1, 2), R))
    state[..., 5:] = rng.standard_normal((50, 1, 5)) / (1, 1, R, R, R)
    state[..., 5] = -0.1 - abs(state[..., 5])
    rates = run(engine, scene, state, [0, 1e-9]).states[:, :, 0, 5:] * (1, 1, R, R, R)
    assert (np.diff(rates**2 @ (1, 1, 0.4, 0.4, 0.4)) < 1e-9).all()
    _, along, _, roll, spin = (rates[:, 1] - rates[:, 0]).T
    assert_allclose([0.4 * roll, 0.4 * spin], np.outer([0.3, -np.sqrt(0.91)], along), atol=1e-6)


def test_a_peg_touches_a_ball_at_its_centre_whatever_the_cushions_height(engine):
    scenes = [at_cushion(sd.Pivot((0, 0)), 0.8, 0.2, height) for height in (None, 1.3)]
    state = state_of(scenes[0], [[R, 0]], (-1, 0.5), (-1 / R, 0, 5))
    assert_array_equal(*(run(engine, scene, state, [0, 0.1]).states for scene in scenes))


def test_the_engines_agree_on_a_ball_that_leans_on_a_high_cushion():
    scene = at_cushion(sd.Wall((0, 0), (1, 0)), 0.5, 0.2, gravity=(-1.0, 0))
    state, time = state_of(scene, [[R, 0]], (0, 0.5), (0, 0.5 / R, 0)), np.linspace(0, 0.3, 7)
    first, second = (run(engine, scene, state, time).states[:, 0] for engine in ENGINES.values())
    assert_allclose(first[:, 0], R, atol=1e-6)
    assert_allclose(first[:, :2], second[:, :2], atol=3e-4)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"spinning": 0.01}, "spinning is for a ball that rolls"),
        ({"cushion_height": 1.27}, "cushion_height is for a ball that rolls"),
        ({"rolling": 0.01, "cushion_height": 0.037}, "between 1 and 1.5, in the ball's radii"),
    ],
)
def test_a_table_refuses(options, words):
    with pytest.raises(sd.InputError, match=words):
        scene_of({0: (BALL[0], sd.Table(SLIDING, **options))})


def test_drift_leaves_a_ball_at_rest(engine):
    scene, drift = scene_of({0: BALL}), np.array([[[1.0, 1, 1, 1, 0]]])
    final = run(engine, scene, state_of(scene, [[1, 1]]), [0, 1], Disturbance(drift, drift)).states
    assert_allclose(final[1], final[0], atol=1e-12)


# All of them together


def shots(scene, draws):
    return scattered(scene, draws, np.random.default_rng(3)), np.linspace(0, 1, 21)


def test_the_engines_agree_on_a_table():
    scene = billiards()
    state, time = shots(scene, 10)
    noise = 0.02 * np.random.default_rng(0).standard_normal((2, 10, 3, scene.freedoms))
    first, second = (run(e, scene, state, time, Disturbance(*noise)) for e in ENGINES.values())
    hit = {
        type(scene.fixture(contact.ends[1]).part)
        for contact, hits in zip(scene.contacts, first.hits.T, strict=True)
        if hits.any() and contact.ends[1] >= 3
    }
    assert hit == {sd.Segment, sd.Sink, sd.Driven}
    assert_array_equal(first.hits, second.hits)
    assert_allclose(first.states[..., :2], second.states[..., :2], atol=1e-4)


def test_units_change_nothing_on_a_table(engine):
    def final(metre, second):
        scene = billiards(metre, second)
        state, time = shots(scene, 3)
        units = np.array([metre] * 2 + [1] * 3 + [metre / second] * 2 + [1 / second] * 3)
        return run(engine, scene, state * units, time * second).states[:, -1] / units

    assert_allclose(final(1e4, 1e-3), final(1, 1), atol=1e-5)


def test_gradients_on_a_table_match_differences():
    scene = billiards()
    state, time = shots(scene, 4)
    values, rng = known(scene, 4), np.random.default_rng(0)
    by_value, by_state = values * rng.normal(size=values.shape), rng.normal(size=state.shape)

    def ends(step):
        moved = values + step * by_value, state + step * by_state
        return ENGINES["compiled"](scene).advance(*moved, time).states[:, -1, :, :2].sum((1, 2))

    step = torch.zeros(4, 1, dtype=torch.float64, requires_grad=True)
    moved = torch.tensor(values) + step * torch.tensor(by_value)
    start = torch.tensor(state) + step[..., None] * torch.tensor(by_state)
    DifferentiableEngine(scene).rollout(moved, start, time)[:, -1, :, :2].sum().backward()
    assert_allclose(step.grad[:, 0], (ends(1e-7) - ends(-1e-7)) / 2e-7, rtol=1e-3)
