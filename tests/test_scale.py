"""Scenes of many bodies, and runs of many frames."""

import numpy as np
import pyro.distributions as dist
import pytest
from scipy.linalg import solve_discrete_are

import scmdyn as sd
from scmdyn.abduction.jacobians import Point, nudged
from scmdyn.abduction.riccati import Linear, solve
from scmdyn.model.run import runs_of
from scmdyn.model.scales import Scales
from scmdyn.model.state_space import Chain


@pytest.mark.parametrize("seed", range(3))
def test_islands_give_the_slopes_of_one_nudge_at_a_time(seed, monkeypatch):
    graph = sd.systems.bouncing_balls(
        14,
        radius=0.07,
        mass=dist.LogNormal(0.0, 0.5),
        restitution=dist.Uniform(0.5, 1.0),
        friction=sd.Shared("grip", dist.Uniform(0.1, 0.3)),
        inertia=0.5,
        gravity=(0.0, dist.Normal(-1.0, 0.1)),
    ).graph
    graph.edges[0, 1]["part"] = sd.Spring(dist.LogNormal(2.0, 0.1), 0.3)
    scm = sd.SCM(graph)
    truth = scm.simulate(np.arange(100) * 0.01, seed=seed)
    runs = runs_of(scm._scene, truth)
    chain = Chain(runs, Scales(runs), np.ones(len(scm._scene.unknowns), bool))
    stage, state = chain.stages[1], runs[0].seen[0].ravel()
    point = Point(np.append(np.zeros(len(chain.coordinates)), state), np.zeros(len(stage.groups)))
    fast, nudges = nudged(chain, stage, point, record=True)
    monkeypatch.setattr("scmdyn.abduction.jacobians._MANY", 100)
    plain, _ = nudged(chain, stage, point, record=True)
    assert plain.hits[-1].sum() >= 3 and np.array_equal(fast.hits, plain.hits)
    for name, read in [
        ("states", np.asarray),
        ("vector", np.asarray),
        ("impacts", lambda a: a["time"]),
    ]:
        a, b = (read(getattr(step, name)).reshape(len(nudges) + 1, -1) for step in (fast, plain))
        assert np.allclose((a - a[-1])[:-1].T / nudges, (b - b[-1])[:-1].T / nudges, atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_feedback_along_a_long_chaotic_run_is_that_of_the_algebraic_riccati_equation(seed):
    dynamics, eye = np.random.default_rng(seed).standard_normal((4, 4)), np.eye(4)
    transition = np.block([[eye, dynamics, np.zeros((4, 1))], [np.zeros(8), 1.0]])
    gram = np.diag([1.0] * 8 + [0.0])[None]
    stage = Linear(Point(np.zeros(4), np.zeros(4)), transition, gram, np.ones(1), None, None)
    feedback = solve([stage] * 300, np.ones((1, 1))).matrices[0][0, :, :4]
    value = solve_discrete_are(dynamics, eye, eye, eye)
    assert np.allclose(feedback, -np.linalg.solve(eye + value, value @ dynamics))
