"""Posteriors that are curved ridges, along which chains can agree and yet be too narrow."""

import networkx as nx
import numpy as np
import pyro.distributions as dist
import pytest

import scmdyn as sd

RADIUS, SLIDING, NOISE = 0.03, 0.2, 0.002


@pytest.mark.parametrize("seed", range(2))
def test_one_precise_impact_weighs_a_glider_no_better_than_the_kicks_allow(seed):
    """The ratio of the two jolts is that of the masses, and each jolt is off by one kick."""

    def gliders(mass, **more):
        return sd.systems.bouncing_balls(2, radius=0.075, mass=[0.3, mass], box=None, **more)

    start = {"position": [[0.0], [0.3]], "velocity": [[0.3], [-0.3]]}
    run = gliders(0.32, restitution=0.8).simulate(
        np.arange(276) / 500, **start, drag=0.2, noise=1e-5, seed=seed
    )
    found = gliders(dist.LogNormal(-1.2, 1.5)).abduct(run[["position"]], seed=seed).posterior
    kick = float(np.sqrt(np.square(found.model_error).mean()))
    assert kick > 0.02
    assert np.log(found.mass.sel(body=1)).std() == pytest.approx(np.sqrt(2) * kick, rel=0.2)


def exact_sideways_sd(time, track):
    """On a grid of the velocity that the slip takes away, with a line fitted to the rest."""
    steps = np.linspace(-0.3, 0.3, 60)
    lost = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    lasting = np.linalg.norm(lost, axis=1, keepdims=True) / (SLIDING * 9.81)
    slipping = np.minimum(time, lasting)
    rolled = track - (slipping - slipping**2 / (2 * lasting))[..., None] * lost[:, None]
    line = np.vander(time, 2)
    fitted = np.linalg.pinv(line) @ rolled
    squares = np.square(rolled - line @ fitted).sum(axis=(1, 2)) / NOISE**2
    sideways = fitted[:, 0, 1] + lost[:, 1]
    return np.sqrt(np.cov(sideways, aweights=np.exp((squares.min() - squares) / 2), ddof=0))


def test_a_rolling_balls_first_sideways_velocity_is_as_doubtful_as_its_slip_makes_it():
    graph, time, ratios = nx.Graph(), np.arange(60) / 60, []
    graph.add_node(0, part=(sd.Ball(RADIUS, 0.17, inertia=0.4), sd.Table(SLIDING, 0.0)))
    scm, velocity = sd.SCM(graph), np.array([[0.8, 0.0]])
    for seed in range(6):
        start = {"position": [[0, 0]], "velocity": velocity, "roll": velocity / RADIUS}
        run = scm.simulate(time, **start, noise=NOISE, seed=seed)[["position"]]
        found = scm.abduct(run, draws=400, seed=seed).posterior.initial_velocity.sel(axis="y")
        ratios.append(float(found.std()) / exact_sideways_sd(time, run.position.values[:, 0]))
    assert 0.8 < np.mean(ratios) < 1.2


def test_noise_in_the_first_frame_does_not_pass_for_a_skid():
    """A first point that is 1.5 sd behind suggests a slip, but leaves room for a plain roll."""
    graph = nx.Graph(gravity=(0.0, 0.0))
    cloth = sd.Table(dist.LogNormal(-1.6, 0.3), dist.LogNormal(-4.0, 0.4))
    graph.add_node(0, part=(sd.Ball(0.028, 0.17, inertia=0.4), cloth))
    scm, slower = sd.SCM(graph), []
    start = {"position": [(0, 0)], "velocity": [(1, 0)], "roll": [(1 / 0.028, 0)]}
    for seed in range(6):
        run = scm.simulate(np.arange(40) / 40, **start, noise=0.001, seed=seed)[["position"]]
        run.position.values[0, 0] = -0.0015, 0.0
        velocity = scm.abduct(run, draws=400, seed=seed).posterior.initial_velocity
        slower.append(float((velocity.sel(axis="x") < 1).mean()))
    assert 0.05 < np.mean(slower) < 0.2  # with the line's own error it is 1.35 sd, for 0.09
