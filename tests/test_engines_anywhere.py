"""Every engine gives the same motion wherever the clock and the coordinates start."""

import numpy as np
import pytest
import torch
from engine_scenes import all_pairs, known, scene_of, state_of
from numpy.testing import assert_allclose, assert_array_equal
from test_engines import ENGINES, G, run

import scmdyn as sd
from scmdyn.engines.rigid.engine import RigidEngine

EPOCH, FAR = 1.7e9, np.array([1e6, -1e6, 1e6])
TIME = np.arange(33) / 64  # these, and the places below, lose no digit to the shifts
ROUNDING = 1e-9  # of a number near 1e6


def balls(place, epoch):
    nodes = {i: sd.Ball(0.125, 1.0 + i, inertia=0.4) for i in range(2)}
    nodes |= {
        "floor": sd.Wall(tuple(place), (0, 1)),
        "peg": sd.Pivot(tuple(np.add(place, (0.875, 0.125)))),
    }
    scene = scene_of(nodes, all_pairs(nodes, sd.Contact(0.8, 0.2)), gravity=(0, -G))
    return scene, state_of(scene, np.add(place, [[0, 0.25], [0.5, 0.3125]]), [[2, 0], [0, 0]])


def pendulum(place, epoch):
    nodes = {0: sd.Ball(0.125, 1.0), "pivot": sd.Pivot(tuple(place))}
    nodes["wall"] = sd.Wall(tuple(place), (1, 0))
    edges = {(0, "pivot"): sd.Rod(0.5), (0, "wall"): sd.Contact(0.9)}
    scene = scene_of(nodes, edges, gravity=(0, -G))
    return scene, state_of(scene, np.add(place, [[0.5, 0]]))


def table(place, epoch):
    path = epoch + np.array([0.125, 0.5]), np.add(place, [(-0.125, 0), (0.25, 1 / 64)])
    nodes = {i: (sd.Ball(1 / 32, 1.0), sd.Table(0.1)) for i in range(2)}
    nodes["hand"] = sd.Driven(path, 1 / 32)
    nodes["cushion"] = sd.Segment(
        tuple(np.add(place, (0.375, -0.25))), tuple(np.add(place, (0.375, 0.25)))
    )
    nodes["pocket"] = sd.Sink(tuple(np.add(place, (0, 0.75))), 0.0625)
    scene = scene_of(nodes, all_pairs(nodes, sd.Contact(0.3)))
    return scene, state_of(scene, np.add(place, [[0, 0], [0, 0.5]]), [[0, 0], [0, 1]])


def boxes(place, epoch):
    nodes = {
        0: sd.Box(0.25, 1.0),
        1: sd.Ball(0.125, 1.0),
        "floor": sd.Wall(tuple(place), (0, 0, 1)),
    }
    scene = scene_of(nodes, all_pairs(nodes, sd.Contact(0.5, 0.3)), axes=3, gravity=(0, 0, -G))
    position = np.add(place, [[0, 0, 0.25], [0.5, 0.0625, 0.25]])
    return scene, state_of(scene, position, [[2, 0, 0], [0, 0, 0]])


CASES = [(e, system, 2) for e in ENGINES.values() for system in (balls, pendulum, table)]


@pytest.mark.parametrize(("engine", "system", "axes"), [*CASES, (RigidEngine, boxes, 3)])
def test_the_origins_change_nothing(engine, system, axes):
    near, far = (
        run(engine, *system(place[:axes], epoch), epoch + TIME)
        for place, epoch in [(0 * FAR, 0.0), (FAR, EPOCH)]
    )
    assert near.hits.any()
    assert_array_equal(far.hits, near.hits)
    far.states[..., :axes] -= FAR[:axes]
    assert_allclose(far.states, near.states, rtol=0, atol=ROUNDING)
    assert_allclose(far.impacts["time"] - EPOCH, near.impacts["time"], atol=np.spacing(EPOCH))


@pytest.mark.parametrize("engine", ENGINES.values())
def test_draws_far_from_each_other_each_keep_their_digits(engine):
    scene = scene_of({0: sd.Ball(0.125, 1.0), 1: sd.Ball(0.125, 3.0)}, {(0, 1): sd.Contact(0.9)})
    start = state_of(scene, [[0, 0], [0.5, 0.125]], [[1, 0], [0, 0]])
    state = np.stack([start, np.add(start, (*FAR[:2], 0, 0))])
    final = engine(scene).advance(known(scene, 2), state, TIME).states[:, -1]
    assert_allclose(final[1, :, 2:], final[0, :, 2:], rtol=0, atol=1e-13)


@pytest.mark.parametrize("engine", ENGINES.values())
def test_a_force_sees_the_true_clock_and_place(engine):
    def force(state):
        return (state.time - EPOCH) - (state.position - torch.tensor(FAR[:2]))

    scene = scene_of({0: (sd.Ball(0.1, 1.0), sd.Force(force))})
    found = run(engine, scene, state_of(scene, [FAR[:2]]), EPOCH + TIME)
    expected = np.outer(TIME - np.sin(TIME), (1, 1))
    assert_allclose(found.states[:, 0, :2] - FAR[:2], expected, atol=1e-7)
