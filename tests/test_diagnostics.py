"""Wrong models are flagged, and the faults of real tracking are survived."""

import re
import warnings

import networkx as nx
import numpy as np
import pyro.distributions as dist
import pytest
from scenes import TIME, covers, relay, three_balls
from scipy.signal import lfilter

import scmdyn as sd

SCM = three_balls()
LONG = np.arange(100) * 0.01


def problems(scm, run, **options):
    with pytest.warns(sd.InferenceWarning) as caught:
        world = scm.abduct(run, draws=200, seed=0, **options)
    assert len(caught) == 1 and not world.diagnostics.ok
    return " ".join(world.diagnostics.problems)


@pytest.mark.parametrize("radius", [0.07, 0.09, 0.12])
def test_a_wrong_radius(radius):
    found = problems(three_balls(radius=[0.1, radius, 0.1]), relay(SCM))
    (better,) = re.findall(r"the radius of body 1 near ([\d.]+)", found)
    assert float(better) == pytest.approx(0.1, abs=abs(radius - 0.1) / 2)


@pytest.mark.parametrize("share", [0.97, 1.03])
def test_a_contact_that_misses_by_a_few_percent_is_found_and_its_radius_named(share):
    run = relay(SCM, LONG, noise=3e-4)
    with pytest.warns(sd.InferenceWarning, match="radius of body 1 near 0.(1|099)"):
        world = three_balls(radius=[0.1, 0.1 * share, 0.1]).abduct(run, seed=0)
    assert covers(world.posterior.mass, run.mass) and world.posterior.mass[..., 1].std() < 0.05
    assert world.diagnostics.unexplained.empty


def test_undeclared_drag_in_equations_that_were_called_exact():
    run = relay(three_balls(drag=0.5), LONG)
    assert "Leave model_error out" in problems(SCM, run, model_error=0)


def test_an_undeclared_force():
    assert "force" in problems(SCM, relay(three_balls(gravity=(0.0, -0.5))))


def test_swapped_identities():
    run = relay(SCM)
    run.position.values[25:] = run.position.values[25:, [0, 2, 1]]
    found = problems(SCM, run)
    assert "bodies 1, 2" in found and "swap" in found and "t = 0.5" in found


def test_a_noise_that_is_given_too_small():
    assert "noise" in problems(SCM, relay(SCM), noise=0.0005)


def test_an_answer_that_rests_on_the_prior():
    assert "mass[1], mass[2]" in problems(SCM, relay(SCM, TIME[:8]))
    partly = SCM.abduct(relay(SCM, TIME[:20]), seed=0).diagnostics
    assert partly.ok and "nothing about mass[2]," in partly.notes[0]


def test_a_run_unlike_the_encoders_training_runs():
    scm = three_balls().amortize(relay(SCM), simulations=500, seed=0)
    noisy = relay(SCM, noise=0.015)
    assert "nois" in problems(scm, noisy, refine=False)
    refined = scm.abduct(noisy, seed=0)
    assert refined.diagnostics.ok and any("nois" in note for note in refined.diagnostics.notes)
    assert covers(refined.posterior.mass, noisy.mass)


def test_a_graze_keeps_both_explanations():
    scm = sd.systems.bouncing_balls(2, mass=1.0, restitution=0.8, box=None)
    start = {"position": [[0.0, 0.0], [0.5, 0.2]], "velocity": [[1.0, 0.0], [0.0, 0.0]]}
    shares = []
    for seed in range(4):
        world = scm.abduct(scm.simulate(TIME[:30], **start, noise=0.01, seed=seed), seed=0)
        shares.append(world.predict().contacts.draw.nunique() / 1000)
    assert sum(0.02 < share < 0.98 for share in shares) >= 3, shares


def assert_survives(run, widest=0.1):
    world = SCM.abduct(run, seed=0)
    assert world.diagnostics.ok, world.diagnostics
    assert covers(world.posterior.mass, run.mass)
    assert np.log(world.posterior.mass).std(("chain", "draw")).max() < widest
    return world


def test_outliers():
    run, rng = relay(SCM, LONG), np.random.default_rng(0)
    thrown = rng.random((100, 3, 1)) < 0.03
    thrown[0, 1] = True
    run["position"] = run.position + thrown * rng.normal(0, 0.1, run.position.shape)
    # Each stray point counts as one of 3 sd, which adds 8 × 3% to the variance.
    assert assert_survives(run).posterior.noise.median() == pytest.approx(0.00223, rel=0.08)


@pytest.mark.parametrize("marked", [False, True])
def test_a_body_that_enters_late(marked):
    run = relay(SCM, LONG)
    run.position[:30, 2] = np.nan
    if marked:
        run["present"] = run.position.notnull().all("axis")
    early = assert_survives(run).predict().mean.position[:30, 2]
    assert early.isnull().all() if marked else abs(early - [0.8, 0.55]).max() < 0.01


@pytest.mark.filterwarnings("ignore::scmdyn.InferenceWarning")
def test_correlated_noise_widens_the_posterior():
    white = relay(SCM, LONG)
    errors = (white.position - white.true_position).values
    run = white.assign(position=white.true_position + lfilter([0.6], [1, -0.8], errors, axis=0))
    widths = [
        SCM.abduct(each, model_error=0, seed=0).posterior.bounce.std() for each in (white, run)
    ]
    assert widths[1] > 1.7 * widths[0]
    assert "alike" in " ".join(assert_survives(run).diagnostics.notes)


def test_an_impact_that_lasts_many_frames():
    """A linear spring between masses 1 and 2, which touch for π / ω = 0.06."""
    time, rate = np.arange(250) * 0.002, np.pi / 0.06
    since = time - 0.2
    gap = np.where(
        since < 0, -since, np.where(since < 0.06, -np.sin(rate * since) / rate, since - 0.06)
    )
    paths = time[:, None] / 3 + (0.2 + gap[:, None]) * [-2 / 3, 1 / 3]
    paths += 2e-5 * np.random.default_rng(0).standard_normal(paths.shape)
    graph, radius = nx.Graph(), dist.LogNormal(float(np.log(0.1)), 0.15)
    graph.add_node(0, part=sd.Ball(radius, 1.0))
    graph.add_node(1, part=sd.Ball(radius, dist.LogNormal(0.0, 1.0)))
    graph.add_edge(0, 1, part=sd.Contact(dist.Uniform(0.0, 1.0)))
    world = sd.SCM(graph).abduct(sd.trajectory(paths[..., None], time), seed=0)
    mass = world.posterior.mass.sel(body=1)
    assert world.diagnostics.ok and "lasts several frames" in " ".join(world.diagnostics.notes)
    assert covers(mass, 2.0, 0.9) and mass.std() < 0.15


def test_no_impact_is_blamed_in_a_graph_without_contacts():
    graph = nx.Graph()
    graph.add_node(0, part=sd.Ball(0.1, 1.0))
    falling = sd.trajectory(np.stack([LONG, -5 * LONG**2], axis=-1)[:, None], LONG)
    for model_error in (None, 0.3):
        with warnings.catch_warnings(action="ignore"):
            found = sd.SCM(graph).abduct(falling, model_error=model_error, seed=0).diagnostics
        assert "impact" not in repr(found) and (model_error or not found.ok)


def test_tracks_beyond_the_walls_are_refused():
    run = relay(SCM)
    with pytest.raises(sd.InputError, match=r"beyond the wall 'bottom'.*as y does"):
        SCM.abduct(run.assign(position=run.position * [1, -1]))


@pytest.mark.parametrize("seed", range(4))
def test_swapping_two_of_three_is_flagged(seed):
    run = SCM.simulate(LONG, noise=0.005, seed=seed)
    run.position.values[30:] = run.position.values[30:, [1, 0, 2]]
    assert re.search(r"bodies 0, 1 at t = 0\.3,.*swapped", problems(SCM, run))
