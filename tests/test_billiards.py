"""The ready-made billiard table."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import xarray as xr
from engine_scenes import state_of
from test_engines import ENGINES

import scmdyn as sd
from scmdyn.graph.learned import with_training
from scmdyn.graph.prior import Prior
from scmdyn.physics.neural import BIAS, OBLIQUITY, OUTPUT

TABLE = {"size": (2.0, 1.0), "radius": 0.03}
RAILS = {"left": (0, 0), "right": (2, 0), "bottom": (0, 0), "top": (0, 1)}
CLOTH = {"sliding": 0.22, "rolling": 0.012}


def rebounds(scm, speed=1.0):
    """Restitutions, from a ball that meets the right cushion within the first frame."""
    start = {"position": [(1.9699, 0.5)], "velocity": [(speed, 0.0)], "wall_point": RAILS}
    runs = scm.simulate([0.0, 0.001], **start, episodes=300, seed=0)
    return -runs.velocity.sel(axis="x", body=0).values[:, -1] / speed


def test_before_any_fit_the_cushions_are_the_textbooks_with_a_broad_prior():
    low, middle, high = np.quantile(rebounds(sd.systems.billiards(1, **TABLE)), [0.05, 0.5, 0.95])
    assert low < 0.75 and middle == pytest.approx(0.85, abs=0.02) and 0.9 < high < 1


def test_fit_learns_the_cloth_and_the_cushions(tmp_path):
    dead = sd.systems.billiards(1, **TABLE, cushion=sd.Contact(0.65, 0.1))
    velocity = np.array([[[2.0, 1.0]], [[-1.5, 1.5]], [[1.0, -2.0]]])
    start = {"position": [(1.0, 0.5)], "velocity": velocity, "wall_point": RAILS}
    truth = CLOTH | {"spinning": 0.01, "air": 0.01, "cushion_height": 1.3}
    runs = dead.simulate(np.arange(60) / 30, **start, shared=truth, noise=0.0005, seed=0)
    scm = sd.systems.billiards(1, **TABLE).fit(runs[["position"]], seed=0)
    assert np.median(rebounds(scm)) == pytest.approx(0.65, abs=0.02)
    for name, value in CLOTH.items():
        assert scm.fitted.priors[name].mean == pytest.approx(value, rel=0.1)
    assert scm.fitted.priors["cushion_height"].icdf(torch.tensor(0.5)) == pytest.approx(
        1.3, abs=0.04
    )
    scm.save(tmp_path / "table.scmdyn")
    np.testing.assert_array_equal(rebounds(sd.load(tmp_path / "table.scmdyn")), rebounds(scm))


@pytest.mark.parametrize("engine", ENGINES)
def test_an_oblique_contact_reads_the_angle_at_which_the_surfaces_meet(engine):
    scene = sd.systems.billiards(1, **TABLE)._scene
    weights = np.zeros(scene.training.weights.shape)
    weights[[OBLIQUITY, OUTPUT], 0] = 1.0
    weights[[BIAS, OUTPUT + 1], 1] = 1e9, -1.0  # no friction
    scene = with_training(scene, replace(scene.training, weights=weights))
    along, side_spin = np.array([0.0, 0.5, -2.0, 1.0]), np.array([0.0, 0.0, 0.0, 0.8])
    state = state_of(scene, np.tile([0.03, 0.5], (4, 1, 1)))
    state[:, 0, 5], state[:, 0, 6], state[:, 0, -1] = -1.0, along, side_spin / 0.03
    prior = Prior(scene)
    values = prior.values(np.zeros((4, len(prior))))
    after = ENGINES[engine](scene).advance(values, state, np.array([0, 1e-7])).states[:, -1, 0, 5]
    cosine = np.sqrt(1 - 0.275**2)  # at the median height
    slip = along - cosine * side_spin
    read = (abs(slip) / np.hypot(slip, cosine) - 0.5) / 0.3
    np.testing.assert_allclose(after, 1 / (1 + np.exp(-read / np.hypot(1, read))), atol=1e-5)


def test_an_oblique_contact_needs_two_axes():
    graph = sd.systems.bouncing_balls(2, box=(1.0,)).graph
    graph.edges[0, 1]["part"] = sd.NeuralContact(oblique=True)
    with pytest.raises(sd.InputError, match="oblique=True, which needs two axes"):
        sd.SCM(graph)


def test_each_pocket_takes_a_ball_and_none_leaves_the_table():
    scm = sd.systems.billiards(["white"], **TABLE, pockets=True)
    pockets = np.array([(x, y) for x in (0.0, 1.0, 2.0) for y in (0.0, 1.0)])
    inwards = np.sign((1.0, 0.5) - pockets)
    start = {"position": (pockets + 0.3 * inwards)[:, None], "velocity": -inwards[:, None]}
    assert not scm.simulate(np.arange(20) / 20, **start, seed=0).present[:, -1].any()
    velocity = np.random.default_rng(0).normal(0, 3, (400, 1, 2))
    runs = scm.simulate(np.arange(40) / 10, velocity=velocity, seed=0)
    beyond = abs(runs.position - xr.DataArray([1.0, 0.5], dims="axis")).max(("episode", "time"))
    assert (beyond < [1.04, 0.54]).all()


def test_units_change_nothing():
    def path(metre, gravity):
        table = {"size": (2 * metre, metre), "radius": 0.03 * metre, "gravity": gravity}
        start = np.array([[(0.5, 0.5), (1.0, 0.52)], [(2.0, 0.0), (0.0, 0.0)]]) * metre
        scm = sd.systems.billiards(2, **table)
        return scm.simulate(np.arange(20) / 10, position=start[0], velocity=start[1], seed=0)

    np.testing.assert_allclose(path(1000, 9810).position / 1000, path(1, None).position, atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"size": 2.0}, "a length and a width"),
        ({"radius": 30.0}, "the same units"),
        ({"size": (2000, 1000), "radius": 30.0}, "not in metres"),
        ({"size": (1.0, 2.0), "pockets": True}, "longer side lies along x"),
        ({"n": ["red", "red"]}, "must differ"),
        ({"n": ["left"]}, "must differ"),
        ({"cushion": 0.8}, "cushion must be"),
    ],
)
def test_bad_input(arguments, words):
    with pytest.raises(sd.InputError, match=words):
        sd.systems.billiards(**{"n": 2} | TABLE | arguments)
