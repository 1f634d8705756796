"""Kicks are delivered whole while they are ordinary, and can never run away."""

import numpy as np
import pytest
from engine_scenes import InThreeAxes, all_pairs, box, scattered, scene_of, state_of
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from test_engines import ENGINES, run

import scmdyn as sd
from scmdyn.engines.interface import Disturbance

TIME = np.linspace(0, 0.1, 11)


def kicked(engine, scene, state, time, kick):
    return run(engine, scene, state, time, Disturbance(0 * kick, kick))


def corridor(kicks, speed):
    """An elastic ball that hits a wall at t = 1, 3, 5, … over `speed`, and is kicked along it."""
    nodes = {0: sd.Ball(0.1, 1.0), "a": sd.Wall((-1.1, 0), (1, 0)), "b": sd.Wall((1.1, 0), (-1, 0))}
    scene = scene_of(nodes, all_pairs(nodes, sd.Contact(1.0)))
    state = state_of(scene, np.zeros((len(kicks), 1, 2)), (speed, 0))
    return scene, state, [0, 1], np.multiply.outer(kicks, [[0.0, 1.0]])


@pytest.mark.parametrize("engine", ENGINES.values())
def test_kicks_are_whole_until_they_add_up_to_an_impulse_and_then_fade_smoothly(engine):
    kicks, impacts, impulse = np.linspace(0, 0.5, 101), 10, 40
    gained = kicked(engine, *corridor(kicks, speed=20)).states[:, -1, 0, 3] / impulse
    assert_allclose(gained[:21], impacts * kicks[:21], atol=1e-9)
    assert_allclose(gained[40:], 1.5 - kicks[40:] / 2, atol=0.01)
    slope = np.diff(gained) / np.diff(kicks)
    assert np.abs(np.diff(slope)).max() < 0.25 * impacts


@pytest.mark.parametrize("engine", ENGINES.values())
def test_the_many_small_bounces_of_a_settling_ball_are_all_kicked(engine):
    nodes = {0: sd.Ball(0.1, 1.0), "floor": sd.Wall((0, 0), (0, 1))}
    scene = scene_of(nodes, all_pairs(nodes, sd.Contact(0.8)), gravity=(0, -10))
    motion = kicked(engine, scene, state_of(scene, [[0, 0.2]]), [0, 2], np.array([[[0.1, 0.0]]]))
    assert motion.hits.sum() > 25
    assert_allclose(motion.states[-1, 0, 2], 0.1 * motion.impacts["impulse"].sum(), rtol=1e-6)


@pytest.mark.parametrize("engine", [*ENGINES.values(), InThreeAxes])
def test_kicks_that_liven_every_rebound_do_not_run_away(engine):
    """A spring brings an elastic ball back to a wall, from which it is always kicked away.

    Kicks that add up to d impulses multiply the energy by at most exp(4 d), and d stays below 1.5.
    """
    nodes = {0: sd.Ball(0.1, 1.0), "wall": sd.Wall((0,), (1,)), "peg": sd.Pivot((-0.9,))}
    edges = {(0, "wall"): sd.Contact(1.0), (0, "peg"): sd.Spring(1.0, 1.0)}
    scene, start = scene_of(nodes, edges, axes=1), 0.1
    state, time = state_of(scene, [[0.1 + start]]), [0, 10 * np.pi]
    place, speed = kicked(engine, scene, state, time, np.array([[[0.4]]])).states[-1, 0]
    assert 2 < ((place - 0.1) ** 2 + speed**2) / start**2 < np.exp(6)


@given(st.integers(0, 10_000), st.floats(-1.5, 1.5), st.sampled_from(["event", "step"]))
def test_no_kick_makes_balls_in_a_box_fail_or_rattle(seed, decades, timing):
    rng = np.random.default_rng(seed)
    mass = rng.lognormal(0, 1, 7)
    scene = box(mass, sd.Contact(rng.uniform(0.6, 1)), timing=timing)
    state, kick = scattered(scene, 300, rng), 10**decades * rng.standard_normal((300, 7, 2))
    motion = kicked(ENGINES["compiled"], scene, state, 3 * TIME, kick)
    energy = np.sum(motion.states[..., 2:] ** 2, axis=-1) @ mass
    assert (energy < 1000 * energy[:, :1]).all()
    assert motion.hits.sum(axis=1).max() < 1000


def test_the_engines_agree_on_large_kicks():
    rng, scene = np.random.default_rng(0), box([1, 2, 3, 4, 5], sd.Contact(0.9))
    state, kick = scattered(scene, 12, rng), 0.5 * rng.standard_normal((12, 5, 2))
    first, second = (kicked(e, scene, state, 4 * TIME, kick) for e in ENGINES.values())
    assert first.hits.sum() > 100
    assert_allclose(first.states, second.states, atol=1e-4)
