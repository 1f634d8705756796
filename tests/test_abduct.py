"""Abduction, against a grid, true values and weighed masses."""

import _thread
import signal
import threading

import numpy as np
import pyro.distributions as dist
import pytest
import xarray as xr
from scenes import TIME, covers, head_on, relay, three_balls
from scipy.special import softmax

import scmdyn as sd

SCM = three_balls()


def assert_recovers(world, run, widest=0.1):
    assert world.diagnostics.ok, world.diagnostics
    assert covers(world.posterior.mass, run.mass)
    assert covers(world.posterior.bounce, run.bounce)
    assert np.log(world.posterior.mass).std(("chain", "draw")).max() < widest


@pytest.mark.parametrize("noise", [0.01, 0.04])
def test_the_posterior_matches_a_grid(noise):
    """A head-on impact. The grid is over mass, restitution, both speeds and the instant of impact.

    The paths are linear in where the impact happens, which is integrated out exactly. The change
    from first positions to that place and instant has the closing speed as its Jacobian.
    """
    time = np.arange(21) * 0.05
    seen = head_on(time, 2.0, 0.7) + noise * np.random.default_rng(0).standard_normal((21, 2))
    reach = np.linspace(-1, 1, 17) * noise
    log_masses = np.log(2) + np.linspace(-30, 30, 41) * noise
    bounces = np.linspace(0.505, 0.895, 40)
    log_mass, bounce, first, second, instant = np.ix_(
        log_masses, bounces, 1 + 8 * reach, 8 * reach, 0.5 + 5 * reach
    )
    impulse = (1 + bounce) * (first - second) / (1 + np.exp(-log_mass))
    squares = sums = 0.0
    for now, places in zip(time, seen - [0.0, 0.2], strict=True):
        since, pushed = now - instant, impulse * np.maximum(now - instant, 0)
        paths = first * since - pushed, second * since + pushed / np.exp(log_mass)
        for place, path in zip(places, paths, strict=True):
            squares, sums = squares + (place - path) ** 2, sums + place - path
    cost = (squares - sums**2 / seen.size) / noise**2 + (log_mass / 0.5) ** 2
    grid = softmax(np.log(first - second) - cost / 2)

    scm = sd.systems.bouncing_balls(
        2, mass=[1.0, dist.LogNormal(0.0, 0.5)], restitution=dist.Uniform(0.5, 0.9), box=None
    )
    run = sd.trajectory(seen[..., None], time)
    found = scm.abduct(run, draws=4000, noise=noise, model_error=0, seed=0).posterior
    for draws, axis in ((np.log(found.mass.sel(body=1)), log_mass), (found.restitution, bounce)):
        mean = np.sum(grid * axis)
        spread = np.sqrt(np.sum(grid * (axis - mean) ** 2))
        assert draws.mean() == pytest.approx(mean, abs=0.15 * spread)
        assert draws.std() == pytest.approx(spread, rel=0.1)


def test_positions_alone_give_the_masses_and_the_noise():
    run = relay(SCM)
    world = SCM.abduct(run[["position"]], seed=0)
    assert_recovers(world, run)
    assert covers(world.posterior.noise, 0.002)
    assert world.posterior.mass.dims == ("chain", "draw", "body")
    assert world.posterior.restitution.dims == ("chain", "draw", "edge")
    assert (world.posterior.radius == 0.1).all()
    assert world.diagnostics.r_hat < 1.1 and world.diagnostics.misfit == pytest.approx(1, abs=0.3)


def test_gaps_and_uneven_frames():
    rng = np.random.default_rng(0)
    run = relay(SCM, 100 + np.sort(rng.uniform(0, 0.9, 60)))
    run.position[rng.random(60) < 0.2, 0] = np.nan
    run.position[10:18, 1] = run.position[:3, 2] = np.nan
    assert_recovers(SCM.abduct(run, seed=0), run)


@pytest.mark.parametrize("seed", range(3))
def test_exact_data(seed):
    run = SCM.simulate(TIME, seed=seed)
    world = SCM.abduct(run[["position"]], seed=0)
    assert covers(world.posterior.mass, run.mass)
    assert abs(world.predict().mean.position - run.position).max() < 1e-3


def test_angles_tell_the_friction_and_the_inertia():
    scm = three_balls(friction=0.1, inertia=sd.Shared("shape", dist.Uniform(0.2, 1.0)))
    run = relay(scm, shared={"bounce": 0.8, "shape": 0.5})
    run["angle"] = run.angle + 2 + 0.003 * np.random.default_rng(0).normal(size=run.angle.shape)
    blind, seeing = (
        scm.abduct(run[names], seed=0).posterior["shape"]
        for names in (["position"], ["position", "angle"])
    )
    assert covers(seeing, 0.5) and seeing.std() < blind.std() / 3


def test_angles_of_balls_that_do_not_spin_are_ignored_with_a_warning():
    run = relay(SCM).assign(angle=(("time", "body"), np.zeros((len(TIME), 3))))
    with pytest.warns(sd.InferenceWarning, match="inertia"):
        SCM.abduct(run, draws=10, seed=0)


def test_model_error_is_inferred():
    exact, dragged = (
        SCM.abduct(relay(three_balls(drag=drag), noise=2e-4), seed=0).posterior
        for drag in (0.0, 0.2)
    )
    assert dragged.drift.median() > 5 * exact.drift.median()
    assert covers(dragged.mass.sel(body=1), 1.5)


def test_measured_bodies_may_overlap_through_noise():
    start = {"position": [[0.3, 0.5], [0.5, 0.5], [0.5, 0.8]], "velocity": np.zeros((3, 2))}
    run = SCM.simulate(TIME, **start, noise=0.005, seed=0)
    assert (run.position[:, 1, 0] - run.position[:, 0, 0]).min() < 0.195
    found = SCM.abduct(run, draws=100, seed=0).predict().mean.position
    assert abs(found - run.true_position).max() < 0.01


@pytest.fixture(scope="module")
def amortized():
    return three_balls().amortize(relay(SCM), simulations=2000, seed=0)


def test_the_encoder_proposes_and_the_likelihood_refines(amortized):
    run = relay(SCM, seed=1)
    rough, fine = (amortized.abduct(run, refine=refine, seed=0) for refine in (False, True))
    assert_recovers(fine, run)
    assert_recovers(rough, run)
    widths = [
        np.ptp(w.do(mass={2: 3.0}).predict().band().position.values, 0) for w in (rough, fine)
    ]
    assert widths[0].mean() == pytest.approx(widths[1].mean(), rel=0.25)


def test_ctrl_c_leaves_the_scm_usable(request):
    # A job in the background starts with Ctrl-C ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    scm = three_balls()
    run = relay(scm)
    before = scm.abduct(run, draws=100, seed=0).posterior
    for work in (lambda: scm.abduct(run, draws=100_000), lambda: scm.amortize(run)):
        threading.Timer(0.5, _thread.interrupt_main).start()
        with pytest.raises(KeyboardInterrupt):
            work()
    xr.testing.assert_identical(scm.abduct(run, draws=100, seed=0).posterior, before)
