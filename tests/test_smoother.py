"""The numerical core of abduction, against closed forms and plain calculations."""

from types import SimpleNamespace

import arviz as az
import numpy as np
import pyro.distributions as dist
import pytest
from scipy.linalg import solve_discrete_are
from scipy.signal import lfilter
from scipy.sparse import csr_array

import scmdyn as sd
from scmdyn.abduction.jacobians import Jacobian
from scmdyn.abduction.mixing import mixing
from scmdyn.abduction.riccati import Linear, linearised, solve
from scmdyn.model.reading import runs_of
from scmdyn.model.scales import Scales
from scmdyn.model.stage import Point
from scmdyn.model.state_space import StateSpaceModel


def jacobian(matrix):
    rows = csr_array(matrix)
    indices = rows.indptr.astype(np.intp), rows.indices.astype(np.intp)
    return Jacobian(np.zeros(len(matrix)), *indices, rows.data)


@pytest.mark.parametrize("seed", range(3))
def test_feedback_along_a_long_chaotic_run_is_that_of_the_algebraic_riccati_equation(seed):
    dynamics, eye = np.random.default_rng(seed).standard_normal((4, 4)), np.eye(4)
    point, groups = Point(np.zeros(4), np.zeros(4)), np.zeros(8, np.intp)
    transition = jacobian(np.hstack([eye, dynamics]))
    stage = Linear(SimpleNamespace(width=4), point, jacobian(np.eye(8)), groups, transition, [], [])
    feedback = solve([stage] * 300, np.ones((1, 1))).matrices[0][0, :, :4]
    value = solve_discrete_are(dynamics, eye, eye, eye)
    assert np.allclose(feedback, -np.linalg.solve(eye + value, value @ dynamics))


@pytest.mark.parametrize("seed", range(3))
def test_islands_give_the_slopes_of_one_nudge_at_a_time(seed):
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
    runs = runs_of(scm._scene, scm.simulate(np.arange(41) * 0.025, seed=seed))
    model = StateSpaceModel.of(runs, Scales(runs), np.ones(len(scm._scene.unknowns), bool))
    stage, known = model.stages[1], len(model.pooled)
    vector = np.append(np.zeros(known), runs[0].seen[0].ravel())
    linear = linearised(stage, Point(vector, np.zeros(stage.width)))
    count = stage.width + len(vector)
    inputs = np.append(linear.point.control, vector) + 1e-7 * np.eye(count + 1, count)
    controls, vectors = np.hsplit(inputs, [stage.width])
    step = stage.step(vectors, stage.coordinates.values(vectors[:, :known]), controls)
    assert linear.hits.sum() >= 3
    for found, outputs in ((linear.transition, step.vector), (linear.residuals, step.residuals)):
        plain = (outputs[:-1] - outputs[-1]).T / 1e-7
        np.testing.assert_allclose(found.matrix(count) @ np.eye(count), plain, rtol=1e-3, atol=1e-3)


def test_the_wide_stages_of_a_crowd_give_the_gaussian_of_plain_least_squares():
    scm = sd.systems.bouncing_balls(24, radius=0.05, mass=dist.LogNormal(0.0, 0.5))
    exact = scm.simulate(np.arange(5) * 0.04, seed=0)
    runs = runs_of(scm._scene, exact[["position"]])
    model = StateSpaceModel.of(runs, Scales(runs), np.ones(len(scm._scene.unknowns), bool))
    (start, stage), known = model.stages, len(model.pooled)
    state = np.concatenate([exact.position[0], exact.velocity[0]], axis=-1)
    values = runs[0].typical_values[None]
    control = np.append(start.initial.scores_of(values, state[None]), np.zeros(known))
    first = linearised(start, Point(np.zeros(len(model.layout.sizes)), control))
    second = linearised(stage, Point(first.transition.values, np.zeros(stage.width)))
    sds = np.append(1.0, np.ones(len(model.scales.priors)))
    policy = solve([first, second], sds[None])

    def residuals(controls):
        opening = start.step(
            np.zeros((len(controls), len(state.flat) + known)), None, controls[:, : start.width]
        )
        later = stage.step(opening.vector, opening.values, controls[:, start.width :])
        return np.hstack([opening.residuals, later.residuals])

    count = start.width + stage.width
    *nudged, centre = residuals(np.pad(control, (0, stage.width)) + 1e-7 * np.eye(count + 1, count))
    slopes = (np.array(nudged) - centre).T / 1e-7
    assert min(start.width, stage.width) > 100 and second.hits.sum() >= 3
    assert policy.least_cost[0] == pytest.approx(np.linalg.lstsq(slopes, centre)[1][0] / 2, 1e-4)
    assert policy.log_volume[0] == pytest.approx(-np.linalg.slogdet(slopes.T @ slopes)[1] / 2, 1e-4)


@pytest.mark.parametrize("memory", [0.0, 0.8])
def test_r_hat_and_the_effective_size_are_those_of_arviz(memory):
    noise = np.random.default_rng(0).standard_normal((4, 250, 3))
    values = np.exp(lfilter([1], [1, -memory], noise, axis=1))
    r_hat, effective = mixing(values)
    for index in range(3):
        assert r_hat[index] == pytest.approx(az.rhat(values[..., index]), abs=1e-6)
        assert effective[index] == pytest.approx(az.ess(values[..., index]), rel=0.03)
