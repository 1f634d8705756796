"""A CUDA device gives what the CPU gives. Without one, these tests are skipped."""

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from engine_scenes import known, scene_of, state_of
from numpy.testing import assert_allclose
from scenes import relay, three_balls
from test_differentiable import system
from test_pairs import HEAVIER, balls, factor, learned, paired

import scmdyn as sd
from scmdyn.engines.differentiable.engine import DifferentiableEngine

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:cvxpylayers"),
]


def rolled(engine, state, time, device):
    """The states, and the gradients of their squares in the values and the first state."""
    given = known(engine.scene, len(state)), state
    inputs = [torch.tensor(x, device=device, requires_grad=True) for x in given]
    states = engine.rollout(*inputs, time)
    assert states.device.type == device
    slopes = torch.autograd.grad(states.square().sum(), inputs)
    return [x.numpy(force=True) for x in (states, *slopes)]


def check_alike(scene, state, time, solver="fast"):
    engine = DifferentiableEngine(scene, solver=solver)
    pairs = zip(
        rolled(engine, state, time, "cuda"), rolled(engine, state, time, "cpu"), strict=True
    )
    for found, expected in pairs:
        assert_allclose(found, expected, atol=1e-6 * np.abs(expected).max(), equal_nan=False)


@pytest.mark.parametrize("solver", ["fast", "cvxpylayers"])
@pytest.mark.parametrize("timing", ["event", "step"])
@pytest.mark.parametrize("name", ["box", "chain"])
def test_impacts_and_rods(name, timing, solver):
    check_alike(*system(name, timing), solver)


def test_a_ball_that_skids_and_then_rolls():
    scene = scene_of({0: (sd.Ball(0.1, 1.0, inertia=0.4), sd.Table(0.2, rolling=0.02))})
    check_alike(scene, state_of(scene, [[[0, 0]]], (1, 0.5)), np.linspace(0, 0.5, 11))


def test_a_force_with_tensors_of_its_own():
    centre = torch.tensor([0.3, 0.2])
    pull = sd.Force(lambda state: (centre - state.position) * torch.tensor([1.0, 2.0]))
    scene = scene_of({0: (sd.Ball(0.1, 1.0), pull)})
    check_alike(scene, state_of(scene, [[[0, 0]]], (1, 0.5)), np.linspace(0, 0.5, 11))


def test_fit_on_pairs_finds_the_true_values():
    scm = balls()
    scm.fit(*paired(scm, **HEAVIER), changed={"mass": [2]}, seed=0, steps=10, device="cuda")
    assert_allclose(learned(scm), [2.0, 0.7, 0.8], rtol=1e-3)
    assert factor(scm) == pytest.approx(3.0, rel=1e-3)


def test_fit_on_runs_finds_the_true_drag():
    time = np.arange(20) * 0.05
    runs = sd.systems.bouncing_balls(1, drag=0.5).simulate(time, episodes=4, noise=1e-4, seed=0)
    scm = sd.systems.bouncing_balls(1, drag=dist.LogNormal(0.0, 1.0))
    scm.fit(runs[["position"]], seed=0, device="cuda")
    assert float(scm.simulate(time, episodes=50, seed=0).drag.mean()) == pytest.approx(
        0.5, abs=0.01
    )


@pytest.mark.parametrize("kind", ["transformer", "gru"])
def test_an_encoder_trains_as_on_the_cpu(kind):
    run = relay(three_balls())
    found = []
    for device in ("cuda", "cpu"):
        scm = three_balls().amortize(run, encoder=kind, simulations=500, seed=0, device=device)
        world = scm.abduct(run.expand_dims(episode=2), refine=False, seed=0)
        found.append(world.posterior.mass.median(["chain", "draw"]))
    assert_allclose(*found, rtol=0.02)
