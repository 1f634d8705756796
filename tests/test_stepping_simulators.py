"""Precise tracks from a simulator that takes fixed steps, and so lets balls overlap."""

import numpy as np
import pyro.distributions as dist
import pytest
from scenes import covers

import scmdyn as sd

TIME, RADIUS, MASSES = np.arange(120) * 0.02, 0.1, np.array([1.0, 2.0, 0.6])


def balls(mass, radius=RADIUS):
    return sd.systems.bouncing_balls(3, radius=radius, mass=[1.0, mass, mass], restitution=1.0)


def stepped():
    """Semi-implicit Euler steps in a unit box. What overlaps rebounds at the next step."""
    position = np.array([[0.2, 0.3], [0.5, 0.7], [0.8, 0.4]])
    velocity, frames = np.array([[0.9, 0.7], [0.3, -0.8], [-0.8, 0.3]]), []
    for _ in TIME:
        frames.append([position.copy(), velocity.copy()])
        beyond = (np.abs(position - 0.5) > 0.5 - RADIUS) & ((position - 0.5) * velocity > 0)
        velocity[beyond] *= -1
        for a, b in ((0, 1), (0, 2), (1, 2)):
            span = position[a] - position[b]
            closing = min(span @ (velocity[a] - velocity[b]), 0.0) * (span @ span < 4 * RADIUS**2)
            impulse = -2 * closing * span / (span @ span) / (1 / MASSES[a] + 1 / MASSES[b])
            velocity[a] += impulse / MASSES[a]
            velocity[b] -= impulse / MASSES[b]
        position += TIME[1] * velocity
    positions, velocities = np.swapaxes(frames, 0, 1)
    return sd.trajectory(positions, TIME, velocity=velocities)


@pytest.mark.parametrize("mass", [sd.OneOf([0.6, 2.0, 5.0]), dist.LogNormal(0.0, 0.7)])
def test_the_masses_are_found_and_the_run_is_retraced_with_no_flag(mass):
    run = stepped()
    world = balls(mass).abduct(run, draws=200, seed=0)
    assert world.diagnostics.ok and covers(world.posterior.mass, MASSES)
    assert (np.log(world.posterior.mass).std(("chain", "draw")) < 0.2).all()
    assert abs(world.predict().draws.position - run.position).max() < 1e-3


def test_a_graph_with_the_wrong_box_is_still_flagged():
    scm = sd.systems.bouncing_balls(3, mass=list(MASSES), restitution=1.0, box=(1.0, 2.0))
    with pytest.warns(sd.InferenceWarning):
        assert not scm.abduct(stepped(), draws=40, seed=0).diagnostics.ok


def test_overlaps_of_a_radius_that_is_declared_too_large_still_name_it():
    start = stepped().isel(time=0)
    run = balls(2.0).simulate(TIME[:60], initial=start)
    with pytest.warns(sd.InferenceWarning, match="radius near 0.1 "):
        balls(dist.LogNormal(0.0, 0.7), radius=0.104).abduct(run, draws=40, seed=0)


def test_exact_states_with_step_timing_give_the_masses_and_the_counterfactual():
    def balls(mass, friction):
        return sd.systems.bouncing_balls(
            4, mass=mass, restitution=0.7, friction=friction, timing="step"
        )

    time, masses = np.arange(60) * 0.01, [1.0, 0.4, 2.0, 1.3]
    position = [[0.2, 0.3], [0.5, 0.35], [0.8, 0.7], [0.4, 0.7]]
    start = {"position": position, "velocity": [[2, 0.3], [0, 1], [-1.5, -0.5], [0.3, -1]]}
    run = balls(masses, 0.2).simulate(time, **start)[["position", "velocity"]].astype("f4")
    scm = balls([1.0, *[dist.LogNormal(0, 1)] * 3], sd.Shared("grip", dist.Uniform(0, 1)))
    world = scm.abduct(run, draws=100, seed=0)
    assert world.diagnostics.ok
    assert abs(world.posterior.mass.median(("chain", "draw")) / masses - 1).max() < 0.01
    truth = balls([3.0, *masses[1:]], 0.2).simulate(time, **start).position
    assert np.square(world.do(mass={0: 3.0}).predict().mean.position - truth).mean() < 1e-4
