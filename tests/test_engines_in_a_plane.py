"""Boxes in a plane, curves and contacts that stick, against closed forms and conservation laws."""

import numpy as np
import pytest
from engine_scenes import all_pairs, floor, scene_of
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize

import scmdyn as sd
from scmdyn.engines.choice import engine_for
from scmdyn.graph.geometry import Geometry

G, DOWN = 9.81, (0.0, -9.81)
seeds, few = st.integers(0, 10_000), settings(max_examples=15)


def moved(scene, states, time, **options):
    """`states` are the rows (x, y, angle, vx, vy, spin) of each body."""
    state = np.array(states, float)[None]
    motion = engine_for(scene).advance(scene.known[None], state, np.asarray(time, float), **options)
    return motion._replace(states=motion.states[0], hits=motion.hits[0])


def gaps(scene, states, time=None):
    values = np.tile(scene.known, (len(states), 1))
    return Geometry(scene).gaps(values, states[..., :2], states[..., 2:3], time)[0]


def totals(states, masses, moments):
    """Momentum, angular momentum and kinetic energy at each time."""
    (x, y, _, u, v, spin), masses = np.moveaxis(states, -1, 0), np.array(masses)
    angular = x * v - y * u + moments * spin
    energy = (u**2 + v**2 + moments * spin**2) / 2
    return np.stack([u @ masses, v @ masses, angular @ masses, energy @ masses], axis=1)


def moment(width, height):
    return (width**2 + height**2) / 12


@pytest.mark.parametrize("order", [1, -1])
def test_a_ball_strikes_a_box_off_centre(order):
    nodes = dict([("ball", sd.Ball(0.05, 1.0)), ("box", sd.Box((0.2, 0.4), 3.0))][::order])
    scene = scene_of(nodes, all_pairs(nodes, sd.Contact(0.7)))
    start = [(-0.35, 0.12, 0, 2, 0, 0), (0, 0, 0, 0, 0, 0)][::order]
    motion = moved(scene, start, [0, 0.15], record=True)
    inertia = 3 * moment(0.2, 0.4)
    impulse = 1.7 * 2 / (1 + 1 / 3 + 0.12**2 / inertia)
    expected = [(2 - impulse, 0, 0), (impulse / 3, 0, -0.12 * impulse / inertia)]
    np.testing.assert_allclose(motion.states[-1, ::order, 3:], expected, atol=1e-10)
    np.testing.assert_allclose(motion.impacts[["time", "impulse"]].tolist(), [(0.1, impulse)])


@pytest.mark.parametrize("restitution", [0.5, 1.0])
def test_a_face_that_strikes_almost_flat_rebounds_almost_as_a_flat_one(restitution):
    nodes = {0: sd.Box((0.1, 0.2), 1.0), "wall": sd.Wall((0.3, 0), (-1, 0))}
    scene = scene_of(nodes, all_pairs(nodes, sd.Contact(restitution)))
    tilts = np.array([0.0, 1e-5, 1e-4, 1e-3, 0.01, 0.03])
    ends = np.array([moved(scene, [(0, 0, tilt, 1, 0, 0)], [0, 0.5]).states[-1] for tilt in tilts])
    assert (abs(ends[:, 0, 3] + restitution) <= 1e-9 + 30 * tilts).all()
    if restitution == 1:
        np.testing.assert_allclose(totals(ends, [1.0], moment(0.1, 0.2))[:, 3], 0.5, rtol=1e-9)


@few
@given(seeds, st.sampled_from([(1.0, 0.0), (0.5, 0.4), (0.0, 1.0)]))
def test_free_boxes_and_balls_keep_their_momenta_and_never_overlap(seed, law):
    rng, sizes = np.random.default_rng(seed), [(0.3, 0.1), (0.2, 0.2), (0.02, 0.35)]
    masses = rng.uniform(0.5, 3, 4)
    nodes = {i: sd.Box(size, masses[i]) for i, size in enumerate(sizes)}
    nodes[3] = sd.Ball(0.08, masses[3], inertia=0.5)
    scene = scene_of(nodes, all_pairs(nodes, sd.Contact(*law)))
    place = 0.3 * np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)]) + rng.normal(0, 0.02, (4, 2))
    start = np.column_stack([place, rng.uniform(0, 6, 4), -2 * place, rng.normal(0, 5, 4)])
    motion = moved(scene, start, np.linspace(0, 1, 201))
    moments = np.array([*(moment(*size) for size in sizes), 0.5 * 0.08**2])
    found = totals(motion.states, masses, moments)
    assert motion.hits.sum() > 0
    assert gaps(scene, motion.states).min() > -1e-6
    np.testing.assert_allclose(found[:, :3] - found[0, :3], 0, atol=1e-5)
    assert (np.diff(found[:, 3]) < 1e-5 * found[0, 3]).all()
    if law == (1.0, 0.0):
        np.testing.assert_allclose(found[:, 3], found[0, 3], rtol=1e-9)
        np.testing.assert_allclose(
            moved(scene, start, [0, 1]).states[-1], motion.states[-1], atol=1e-5
        )


@pytest.mark.parametrize(
    "ground", [floor(), sd.Segment((-1, 0), (5, 0)), sd.Segment((-1, -0.1), (5, -0.1), radius=0.1)]
)
@pytest.mark.parametrize("slope", [0.2, 0.5])
def test_a_box_holds_or_slides_on_a_slope(ground, slope):
    nodes, pull = {"box": sd.Box((0.3, 0.1), 2.0), "ground": ground}, G * np.sin(slope)
    gravity = (pull, -G * np.cos(slope))
    scene = scene_of(nodes, all_pairs(nodes, sd.Contact(0.3, 0.4)), gravity=gravity)
    motion = moved(scene, [(0, 0.05, 0, 0, 0, 0)], np.linspace(0, 1, 11))
    gain = max(pull + 0.4 * gravity[1], 0.0)
    np.testing.assert_allclose(motion.states[-1, 0], (gain / 2, 0.05, 0, gain, 0, 0), atol=1e-7)
    assert motion.hits.sum() == 0


def test_a_box_slides_from_one_segment_onto_the_next_and_falls_off_its_end():
    nodes = {
        0: sd.Box((0.2, 0.1), 1.0),
        "a": sd.Segment((-1, 0), (0.5, 0)),
        "b": sd.Segment((0.5, 0), (1, 0)),
    }
    scene = scene_of(nodes, all_pairs(nodes, sd.Contact(0.5)), gravity=DOWN)
    time = np.linspace(0, 1.5, 76)
    states = moved(scene, [(0, 0.05, 0, 1, 0, 0)], time).states[:, 0]
    np.testing.assert_allclose(states[time < 1, 1:], [(0.05, 0, 1, 0, 0)] * 50, atol=1e-6)
    assert states[-1, 1] < -0.5
    assert states[-1, 5] < -1
    energy = totals(states[:, None], [1.0], moment(0.2, 0.1))[:, 3] + G * states[:, 1]
    np.testing.assert_allclose(energy, energy[0], rtol=0.005)


@pytest.mark.parametrize(("shift", "stands"), [(0.0, True), (0.09, True), (0.11, False)])
def test_a_pile_stands_while_its_weight_is_over_its_support(shift, stands):
    nodes = {0: sd.Box((0.2, 0.2), 5.0), 1: sd.Box((0.2, 0.2), 1.0), "floor": floor()}
    scene = scene_of(nodes, all_pairs(nodes, sd.Contact(0.2, 0.6)), gravity=DOWN)
    start = [(0, 0.1, 0, 0, 0, 0), (shift, 0.3, 0, 0, 0, 0)]
    states = moved(scene, start, np.linspace(0, 3, 91)).states
    assert gaps(scene, states).min() > -1e-6
    if stands:
        np.testing.assert_allclose(states[-1], start, atol=1e-6)
    else:
        np.testing.assert_allclose(states[-1, 1, [1, 3, 4, 5]], (0.1, 0, 0, 0), atol=1e-5)


def test_a_rocking_block_loses_what_housner_says():
    width, height, tilt = 0.1, 0.4, 0.1
    nodes = {0: sd.Box((width, height), 1.0), "floor": floor()}
    scene = scene_of(nodes, all_pairs(nodes, sd.Contact(0.0, 2.0)), gravity=DOWN)
    slender, reach = np.arctan(width / height), np.hypot(width, height) / 2
    start = [(0, reach * np.cos(slender - tilt), tilt, 0, 0, 0)]
    angles = moved(scene, start, np.linspace(0, 0.6, 301)).states[:, 0, 2]
    kept = (1 - 1.5 * np.sin(slender) ** 2) ** 2
    rise = kept * (np.cos(slender - tilt) - np.cos(slender))
    assert -angles.min() == pytest.approx(slender - np.arccos(np.cos(slender) + rise), rel=0.002)


def test_a_box_on_a_table_slides_and_turns_to_a_stop():
    scene = scene_of({0: (sd.Box((0.2, 0.1), 2.0), sd.Table(0.3))})
    time = np.linspace(0, 1, 31)
    slid = moved(scene, [(0, 0, 0.4, 0.6, 0.8, 0)], time).states[-1, 0]
    np.testing.assert_allclose(slid, (*np.array([0.6, 0.8]) / (0.6 * G), 0.4, 0, 0, 0), atol=1e-4)
    arm = integrate.dblquad(np.hypot, 0, 0.1, 0, 0.05)[0] / (0.1 * 0.05)
    turned = moved(scene, [(0, 0, 0, 0, 0, 20)], time).states[-1, 0]
    angle = 20**2 / 2 * moment(0.2, 0.1) / (0.3 * G * arm)
    np.testing.assert_allclose(turned, (0, 0, angle, 0, 0, 0), rtol=0.015, atol=1e-9)


def test_a_slow_push_turns_a_box_in_the_way_of_least_power():
    side, lever, speed = 0.1, 0.02, 0.002
    hand = sd.Driven(([0, 1], [(-0.06, lever), (speed - 0.06, lever)]), 0.01)
    nodes = {0: (sd.Box((side, side), 1.0), sd.Table(0.4)), "hand": hand}
    scene = scene_of(nodes, all_pairs(nodes, sd.Contact(0.0)))
    time = np.linspace(0, 0.5, 26)
    states = moved(scene, [np.zeros(6)], time).states
    x, y = np.meshgrid(*[side * (np.arange(100) - 49.5) / 100] * 2)

    def effort(turn):
        """Of the table's friction, for a unit speed of the finger."""
        return np.hypot(1 + turn * (lever - y), turn * x).mean()

    # Peshkin and Sanderson (1989): a slow push moves a body in the way that takes the least power.
    turn = optimize.minimize_scalar(effort, bounds=(-50, 0)).x
    assert states[-1, 0, 2] / (0.5 * speed) == pytest.approx(turn, rel=0.02)
    assert np.abs(gaps(scene, states, time)).max() < 1e-6


def track(height, *, turns, radius=0.2):
    """A straight ramp of 45 degrees from that height, whose foot runs into a circular loop."""
    around = np.radians(np.arange(-45, 360 * turns + 1, 5))
    loop = radius * np.column_stack([np.sin(around), 1 - np.cos(around)])
    ramp = loop[0] + np.linspace(height, 0, 40, endpoint=False)[:, None] * (-1, 1)
    return np.concatenate([ramp, loop])


def rolled(points, height, inertia, time):
    """A ball of radius 0.02 from rest, with its centre at that height on the ramp."""
    nodes = {0: sd.Ball(0.02, 0.1, inertia=inertia), "track": sd.Curve(points)}
    scene = scene_of(
        nodes, all_pairs(nodes, sd.Contact(0.0, 1e3 if inertia else 0.0)), gravity=DOWN
    )
    centre = (points[0].sum() + 0.02 * np.sqrt(2) - height, height)
    start = (*centre, 0, 0, 0, 0) if inertia else (*centre, 0, 0)
    states = moved(scene, [start], time).states
    return states[:, 0, :2], states[:, 0, scene.velocity], gaps(scene, states)[:, 0]


@pytest.mark.parametrize("inertia", [None, 0.4])
def test_a_ball_leaves_a_loop_where_the_closed_form_says(inertia):
    height, path, share = 0.42, 0.18, 1 + (inertia or 0)
    place, velocity, gap = rolled(track(0.6, turns=0.55), height, inertia, np.linspace(0, 1, 101))
    flying = np.flatnonzero(gap > 1e-4)[0]
    expected = np.sqrt(2 * G * (height - place[: flying - 5, 1]) / share)
    np.testing.assert_allclose(np.hypot(*velocity[: flying - 5].T), expected, rtol=0.002, atol=1e-4)
    # It leaves where gravity alone bends its path, and keeps the level speed that it has there.
    sine = 2 * (height - 0.2) / (path * (2 + share))
    assert -velocity[flying, 0] == pytest.approx(np.sqrt(G * path * sine) * sine, rel=0.005)


def test_a_ball_goes_round_a_loop_that_crosses_its_ramp():
    points = track(0.9, turns=1)
    points = np.concatenate([points, np.column_stack([np.arange(1, 120) / 50, np.zeros(119)])])
    place, velocity, gap = rolled(points, 0.8, 0.4, np.linspace(0, 1.6, 161))
    assert np.abs(gap).max() < 1e-6
    assert velocity[:, 0].min() == pytest.approx(-np.sqrt(2 * G * 0.42 / 1.4), rel=0.05)
    assert place[-1, 0] > 0.5
    assert velocity[-1, 0] == pytest.approx(np.sqrt(2 * G * 0.78 / 1.4), rel=0.002)


def test_a_ball_comes_to_rest_on_both_sides_of_a_narrow_valley():
    x = np.linspace(-0.3, 0.3, 121)
    nodes = {0: sd.Ball(0.1, 1.0), "valley": sd.Curve(np.column_stack([x, 20 * x**2]))}
    scene = scene_of(nodes, all_pairs(nodes, sd.Contact(0.5)), gravity=DOWN)
    states = moved(scene, [(0.03, 0.8, 0, 0)], np.linspace(0, 3, 61)).states
    np.testing.assert_allclose(states[-1, 0], (0, 20 * 0.1**2 + 1 / 80, 0, 0), atol=1e-4)


@pytest.mark.parametrize("side", [1, -1])
def test_a_box_slides_in_a_bowl_and_rocks_on_a_dome(side):
    """Small swings, with no friction in the bowl and no slip on the dome."""
    around, (width, height) = np.radians(np.arange(-40, 41, 4)), (0.2, 0.04)
    nodes = {0: sd.Box((width, height), 1.0)}
    nodes[1] = sd.Curve(np.column_stack([np.sin(around), side * (1 - np.cos(around))]) / 2)
    scene = scene_of(nodes, all_pairs(nodes, sd.Contact(0.0, 1.0 * (side < 0))), gravity=DOWN)
    if side > 0:
        arm = np.sqrt(0.5**2 - (width / 2) ** 2) - height / 2
        start, rate = (
            (0, 0.5 - arm, 0, 0.1 * arm, 0, 0.1),
            G * arm / (arm**2 + moment(width, height)),
        )
    else:
        start = (0, height / 2, 0, -0.1 * height / 2, 0, 0.1)
        rate = G * (0.5 - height / 2) / (height**2 / 4 + moment(width, height))
    time = np.linspace(0, 6 / np.sqrt(rate), 101)
    states = moved(scene, [start], time).states
    expected = np.sin(np.sqrt(rate) * time)
    np.testing.assert_allclose(states[:, 0, 2] * np.sqrt(rate) / 0.1, expected, atol=0.02)
    assert np.abs(gaps(scene, states)).max() < 1e-4


@pytest.mark.parametrize("seed", [*range(8), 486, 518])  # in the last two a face sinks into a bump
def test_boxes_that_tumble_on_a_wavy_curve_hardly_sink_in_or_gain_energy(seed):
    rng, x = np.random.default_rng(seed), np.linspace(-0.65, 0.65, 15)
    sizes = rng.uniform(0.05, 0.2, (2, 2))
    nodes = {i: sd.Box(tuple(size), 1.0) for i, size in enumerate(sizes)}
    nodes["curve"] = sd.Curve(np.column_stack([x, 0.1 * np.sin(rng.uniform(3, 9) * x + seed)]))
    scene = scene_of(nodes, all_pairs(nodes, sd.Contact(0.2, 0.3)), gravity=DOWN)
    start = [(rng.uniform(-0.4, 0.4), y, rng.uniform(0, 6), 0, 0, 0) for y in (0.3, 0.6)]
    states = moved(scene, start, np.linspace(0, 1.5, 46)).states
    energy = totals(states, [1.0, 1.0], moment(*sizes.T))[:, 3] + G * states[..., 1].sum(axis=1)
    assert gaps(scene, states).min() > -0.05 * sizes.min()
    assert np.diff(energy).max() < 0.01 * energy[0]


@pytest.mark.parametrize("inertias", [(None, None), (0.5, None), (0.5, 0.4)])
def test_two_that_stick_turn_as_one_about_their_centre_of_mass(inertias):
    masses, radii = np.array([1.0, 2.5]), np.array([0.1, 0.06])
    nodes = {i: sd.Ball(radii[i], masses[i], inertia=inertias[i]) for i in range(2)}
    scene = scene_of(nodes, all_pairs(nodes, sd.Contact(0.9, stick=True)))
    start = np.array([(-0.5, 0.1, 0, 2, 0, 3.0 * bool(inertias[0])), np.zeros(6)])
    kept = list(range(6)) if scene.spins else [0, 1, 3, 4]
    motion = moved(scene, start[:, kept], np.linspace(0, 5, 101))
    moments = masses * radii**2 * [each or 0 for each in inertias]
    reduced = masses.prod() / masses.sum()
    spin = (moments[0] * 3 - reduced * 0.1 * 2) / (moments.sum() + reduced * 0.16**2)
    span, rate = (
        np.diff(motion.states[10:, :, at], axis=1)[:, 0] for at in (scene.position, scene.velocity)
    )
    np.testing.assert_allclose(np.hypot(*span.T), 0.16, rtol=1e-5)
    np.testing.assert_allclose(
        (span[:, 0] * rate[:, 1] - span[:, 1] * rate[:, 0]) / 0.16**2, spin, rtol=1e-4
    )
    np.testing.assert_allclose(masses @ motion.states[-1, :, scene.velocity], (2, 0), atol=1e-9)
    assert motion.hits.tolist() == [1]
    again = moved(scene, motion.states[50], np.linspace(2.5, 5, 51))
    np.testing.assert_allclose(again.states[-1], motion.states[-1], atol=1e-5)
    assert again.hits.tolist() == [0]


def test_a_ballistic_pendulum_rises_by_the_closed_form():
    nodes = {"dart": sd.Ball(0.01, 0.1), "bob": sd.Ball(0.01, 0.9), "pivot": sd.Pivot((0, 2))}
    edges = {("dart", "bob"): sd.Contact(0.5, stick=True), ("bob", "pivot"): sd.Rod(2.0)}
    scene = scene_of(nodes, edges, gravity=DOWN)
    states = moved(scene, [(-0.02, 0, 10, 0), (0, 0, 0, 0)], np.linspace(0, 1, 201)).states
    height = states[..., 1] @ (0.1, 0.9)
    speeds = np.square(states[..., 2:]).sum(axis=-1) @ (0.1, 0.9)
    np.testing.assert_allclose((height + speeds / (2 * G))[1:], 1 / (2 * G), rtol=0.005)


def test_spheres_that_stick_in_three_axes_keep_their_angular_momentum():
    nodes = {0: sd.Ball(0.1, 1.0, inertia=0.4), 1: sd.Ball(0.2, 2.0, inertia=0.4)}
    scene = scene_of(nodes, all_pairs(nodes, sd.Contact(0.5, stick=True)), axes=3)
    start = np.zeros((2, 12))
    start[0, :3], start[0, 6:] = (-0.5, 0.1, 0.15), (1, 0, 0, 8, -3, 2)
    states = moved(scene, start, np.linspace(0, 3, 61)).states
    own = np.cross(states[..., :3], states[..., 6:9]) + [[0.004], [0.016]] * states[..., 9:]
    angular = own[:, 0] + 2 * own[:, 1]
    np.testing.assert_allclose(angular - angular[0], 0, atol=1e-6)
    np.testing.assert_allclose(states[-1, 0, 9:], states[-1, 1, 9:], atol=1e-9)
    assert np.linalg.norm(states[-1, 0, :3] - states[-1, 1, :3]) == pytest.approx(0.3, rel=1e-4)


@pytest.mark.parametrize("spin", [0.0, 5e-20, -5e-20, 1e-12, -1e-12])
def test_the_rounding_in_a_stuck_box_is_no_impact(spin):
    nodes = {0: sd.Box((0.2, 0.1), 1.0), "wall": sd.Wall((0, 0), (1, 0))}
    scene = scene_of(nodes, all_pairs(nodes, sd.Contact(0.5, stick=True)), gravity=DOWN)
    pose = 0.1 * np.cos(0.3) + 0.05 * np.sin(0.3), 0.0, 0.3
    motion = moved(scene, [(*pose, 0, 0, spin)], np.linspace(0, 1, 11))
    np.testing.assert_allclose(motion.states[-1, 0], (*pose, 0, 0, 0), atol=1e-9)
    assert not motion.hits.any()


def test_a_box_that_sticks_to_a_wall_stays_there():
    nodes = {0: sd.Box((0.2, 0.1), 1.0), "wall": sd.Wall((0, 0), (1, 0))}
    scene = scene_of(nodes, all_pairs(nodes, sd.Contact(0.5, stick=True)), gravity=DOWN)
    states = moved(scene, [(0.3, 0, 0.3, -2, 0, 4)], np.linspace(0, 1, 11)).states
    np.testing.assert_allclose(states[-1, 0], (*states[2, 0, :3], 0, 0, 0), atol=1e-9)
    assert abs(gaps(scene, states)[-1, 0]) < 1e-9
