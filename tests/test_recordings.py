"""Recordings as they really are: odd clocks, hands, undeclared rails and slow forces."""

import re
import warnings

import networkx as nx
import numpy as np
import pyro.distributions as dist
import pytest
from scenes import covers, relay, three_balls

import scmdyn as sd

pytestmark = pytest.mark.filterwarnings("error::scmdyn.InferenceWarning")

SCM = three_balls()
TIME = np.arange(100) * 0.01


def assert_teaches(world, run, widest=0.06):
    assert world.diagnostics.ok, world.diagnostics
    assert covers(world.posterior.mass, run.mass) and covers(world.posterior.bounce, run.bounce)
    assert np.log(world.posterior.mass).std(("chain", "draw")).max() < widest


@pytest.mark.parametrize(("clock", "place"), [(1.7e9, 0.0), (0.0, 1e6), (-1e7, -5e5)])
def test_the_origins_of_the_clock_and_of_space_change_nothing(clock, place):
    def answer(clock, place):
        graph = SCM.graph
        for _, attributes in graph.nodes(data=True):
            if isinstance(wall := attributes["part"], sd.Wall):
                attributes["part"] = sd.Wall(tuple(np.add(wall.point, place)), wall.normal)
        run = sd.trajectory(relay(SCM, TIME).position.values + place, TIME + clock)
        world = sd.SCM(graph).abduct(run, seed=0)
        assert world.diagnostics.ok, world.diagnostics
        forecast = world.do(mass={2: 3.0}, at=clock + 0.3).predict()
        return forecast.draws.position.values[:, [0, 50, -1]] - place

    expected, found = answer(0.0, 0.0), answer(clock, place)
    assert (abs(found.mean(axis=0) - expected.mean(axis=0)) < 0.3 * expected.std(axis=0)).all()
    np.testing.assert_allclose(found.std(axis=0), expected.std(axis=0), rtol=0.25)


@pytest.mark.parametrize("fresh_noise", [0.0, 2e-4])
def test_frames_that_repeat_the_one_before(fresh_noise):
    run, frames = relay(SCM, TIME), np.arange(100)
    frames[5::5] -= 1
    seen = run.position.values[frames]
    seen += np.random.default_rng(0).normal(0, fresh_noise, seen.shape)
    world = SCM.abduct(sd.trajectory(seen, TIME), seed=0)
    assert_teaches(world, run)
    assert re.match("1[6-9] frames show the one before", world.diagnostics.notes[0])
    band = world.predict().band().position
    assert ((band[0] <= run.true_position) & (run.true_position <= band[1])).mean() > 0.8


@pytest.mark.parametrize("seed", range(6))
def test_noise_does_not_make_repeated_frames_seem_inserted(seed):
    scm, frames = sd.systems.bouncing_balls(3, mass=1.0, restitution=0.9), np.arange(100)
    frames[5::5] -= 1
    run = scm.simulate(TIME, noise=0.005, seed=seed)
    world = scm.abduct(sd.trajectory(run.position.values[frames], TIME), draws=100, seed=0)
    errors = world.predict().mean.position - run.true_position
    assert np.sqrt(np.square(errors).mean()) < 0.002


def test_a_film_that_was_raised_to_a_higher_frame_rate():
    run = relay(SCM, TIME[:80] * 1.25, noise=5e-4)
    world = SCM.abduct(
        sd.trajectory(run.position.values[np.arange(99) * 4 // 5], TIME[:99]), seed=0
    )
    assert_teaches(world, run)
    assert abs(world.posterior.initial_velocity.sel(body=0, axis="x").mean() - 0.8) < 0.015


@pytest.mark.parametrize(("noise", "lost"), [(3e-4, [38]), (3e-4, [12, 13, 70]), (0.0015, [38])])
def test_dropped_frames_are_named_and_no_force_is_blamed(noise, lost):
    run = relay(SCM, TIME, noise=noise)
    kept = np.delete(run.position.values, lost, axis=0)
    seen = sd.trajectory(kept, TIME[: len(kept)])
    world = SCM.abduct(seen, seed=0)
    assert_teaches(world, run)
    assert "dropped frames" in " ".join(world.diagnostics.notes)
    assert world.diagnostics.unexplained.empty
    assert abs(world.predict().mean.position - seen.position).max() < 5 * noise


def pushed(strength, noise):
    """A hand speeds up ball 0 from t = 0.1 to 0.2, before it strikes ball 1, and that ball 2."""
    start = {"position": [[0.12, 0.3], [0.5, 0.35], [0.8, 0.55]], "velocity": np.zeros((3, 2))}
    start["velocity"][0, 0] = 0.8 - strength
    graph, true = SCM.graph, {"mass": {1: 1.5, 2: 0.7}, "shared": {"bounce": 0.8}}
    pieces = []
    for first, last, pull in ((0, 10, 0.0), (10, 20, 10 * strength), (20, 99, 0.0)):
        free = sd.SCM(graph).simulate(TIME[first : last + 1], **start, **true)
        since = TIME[first : last + 1] - TIME[first]
        free.position.values[:, 0, 0] += pull * since**2 / 2
        free.velocity.values[:, 0, 0] += pull * since
        start = {name: free[name].values[-1] for name in start}
        pieces.append(free.position.values[bool(first) :])
    seen = np.concatenate(pieces) + np.random.default_rng(0).normal(0, noise, (100, 3, 2))
    return sd.trajectory(seen, TIME), free


@pytest.mark.parametrize(("strength", "noise"), [(0.8, 0.002), (0.8, 1e-4), (0.2, 3e-4)])
def test_a_push_is_listed_and_repeated_and_the_rest_still_teaches(strength, noise):
    seen, truth = pushed(strength, noise)
    world = SCM.abduct(seen, seed=0)
    assert_teaches(world, truth)
    (spell,) = world.diagnostics.unexplained.itertuples()
    assert spell.body == 0 and spell.start <= 0.13 and 0.17 <= spell.end <= 0.32
    assert abs(world.predict().mean.position - seen.position).max() < 5 * noise
    heavier = world.do(mass={0: 2.0}).predict().mean.position
    assert abs(heavier - seen.position).sel(time=slice(0, 0.25)).max() < 5 * noise
    assert abs(heavier - seen.position).max() > 0.05


def test_an_undeclared_rail(tmp_path):
    graph, run = SCM.graph, relay(SCM, np.arange(120) * 0.01)
    graph.remove_node("right")
    sd.SCM(graph).abduct(run, seed=0).save(tmp_path / "world")
    world = sd.load(tmp_path / "world")
    assert_teaches(world, run)
    struck = SCM.abduct(run, draws=4, seed=0).predict().contacts.query("b == 'right'")
    spells = world.diagnostics.unexplained.set_index("body")
    first = struck.groupby("a").time.first()[spells.index]
    assert sorted(spells.index) == [1, 2] and ((spells.start < first) & (first < spells.end)).all()
    assert abs(world.predict().mean.position - run.true_position).max() < 0.008
    with pytest.warns(sd.InferenceWarning, match="off its factual path"):
        world.do(mass={2: 10.0}).predict()


def test_a_force_that_varies_slowly_widens_the_band():
    """Each puck's force is an Ornstein–Uhlenbeck process that remembers for 2 s."""
    graph = nx.Graph()
    graph.add_node(0, part=sd.Ball(0.03, 1.0))
    time, held = np.arange(300) * 0.01, []
    covariance = 0.02**2 * np.exp(-abs(time - time[:, None]) / 2.0)
    for seed in range(20):
        rng = np.random.default_rng(seed)
        force = rng.multivariate_normal(np.zeros(300), covariance, 2, method="cholesky").T
        true = ((0.3 + force.cumsum(axis=0) * 0.01).cumsum(axis=0) * 0.01)[:, None]
        seen = sd.trajectory(true[:200] + rng.normal(0, 1e-4, (200, 1, 2)), time[:200])
        with warnings.catch_warnings(action="ignore"):
            band = sd.SCM(graph).abduct(seen, draws=200, seed=0).predict(time[-1:]).band().position
        held += ((band[0] <= true[-1]) & (true[-1] <= band[1])).values.ravel().tolist()
    assert 0.75 < np.mean(held) < 0.99


def test_a_stuck_pair_of_real_pucks_is_weighed_by_its_circling(data_folder):
    """Two pucks that stick are a rod from then on, and the air table's force varies slowly."""
    run = sd.read_tracks(data_folder / "real" / "more-pucks" / "sticking" / "run11.csv")
    graph = nx.Graph()
    graph.add_node(0, part=sd.Ball(0.025, 0.0822))
    graph.add_node(1, part=sd.Ball(0.025, dist.LogNormal(-2.5, 1.0)))
    graph.add_edge(0, 1, part=sd.Rod(dist.LogNormal(np.log(0.0645), 0.05)))
    world = sd.SCM(graph).abduct(run.sel(time=slice(0.7, None)), draws=200, seed=0)
    mass = world.posterior.mass.sel(body=1)
    assert covers(mass, 0.0824, 0.99) and mass.std() < 0.005


def test_a_marker_off_the_centre_of_a_spinning_puck_does_not_spoil_the_masses():
    """At a high frame rate its track is smooth, so the wobble could pass for a strong force."""
    scm = three_balls(radius=0.05)
    time = np.arange(1500) * 0.0008
    run = scm.simulate(
        time,
        position=[(0.2, 0.5), (0.4, 0.52), (0.6, 0.42)],
        velocity=[(0.9, 0.0), (0.0, 0.0), (-0.1, 0.15)],
        noise=2e-5,
        seed=0,
    )
    wobble = 0.002 * np.column_stack([np.cos(60 * time), np.sin(60 * time)])
    run["position"][:, 0] += wobble
    world = scm.abduct(run, draws=200, seed=0)
    mass = world.posterior.mass.sel(body=1)
    assert world.diagnostics.ok and world.diagnostics.unexplained.empty
    assert covers(mass, run.mass.sel(body=1)) and np.log(mass).std() < 0.06
    assert "0.002 off its centre" in " ".join(world.diagnostics.notes)
    assert abs(world.predict().mean.position - run.true_position).max() < 4e-4


def two_pucks(mass, **more):
    return sd.systems.bouncing_balls(2, radius=0.025, mass=[1.0, mass], box=None, **more)


def test_friction_that_the_graph_lacks_does_not_blur_the_balance_of_momentum(tmp_path):
    start = {"position": [[-0.2, 0.0], [0.0, 0.035]], "velocity": [[0.4, 0.0], [0.0, 0.0]]}
    real = two_pucks(1.3, restitution=0.8, friction=0.15, inertia=0.5)
    run = real.simulate(TIME, **start, drag=0.1, noise=3e-5, seed=0)[["position"]]
    world = two_pucks(dist.LogNormal(0, 1)).abduct(run, draws=400, seed=0)
    mass, kick = world.posterior.mass.sel(body=1), world.posterior.model_error.median()
    assert kick > 0.06 and covers(mass, 1.3, 0.9) and 0.015 < np.log(mass).std() < 0.045
    world.save(tmp_path / "world")
    twice = sd.load(tmp_path / "world").update(run.isel(time=slice(70)), seed=0)
    assert covers(twice.posterior.mass.sel(body=1), 1.3, 0.9)


def test_a_table_that_pulls_hard_on_one_puck_is_no_outside_cause_but_a_hand_is():
    time = np.arange(1500) * 0.002
    force = np.zeros((1500, 2, 2))
    force[:, 1] = 0.06 * np.column_stack([np.sin(2 * time), np.cos(3 * time)])
    force[(time > 1.47) & (time < 1.6), 0, 1] = 3.0
    velocity = np.array([[0.2, 0.0], [-0.2, 0.0]]) + force.cumsum(axis=0) * 0.002
    true = np.array([[0.0, 0.1], [0.0, -0.1]]) + velocity.cumsum(axis=0) * 0.002
    seen = sd.trajectory(true + np.random.default_rng(0).normal(0, 2e-5, true.shape), time)
    world = two_pucks(1.0, restitution=0.8).abduct(seen, draws=40, seed=0)
    (spell,) = world.diagnostics.unexplained.itertuples()
    assert spell.body == 0 and 1.35 < spell.start < 1.48 and 1.59 < spell.end < 1.75


def test_exact_bodies_that_creep_are_no_repeated_frames():
    scm = two_pucks(1.0, restitution=0.8)
    start = {"position": [[0.0, 0.0], [0.2, 0.0]], "velocity": [[1e-7, 1e-7], [1e-7, -1e-7]]}
    run = scm.simulate(TIME, **start)[["position"]]
    assert not any("again" in note for note in scm.abduct(run, draws=8, seed=0).diagnostics.notes)


def test_names_from_an_array_are_shown_plainly():
    graph = nx.Graph()
    graph.add_nodes_from(np.array(["cue", "red"]), part=sd.Ball(0.03, 1.0))
    seen = np.stack([np.outer(TIME, (1, 0)), np.full((100, 2), np.nan)], axis=1)
    with pytest.raises(sd.InputError, match="Body 'red' is not seen"):
        sd.SCM(graph).abduct(sd.trajectory(seen, TIME, bodies=["cue", "red"]))


@pytest.mark.parametrize("axes", [2, 3])
def test_a_few_frames_of_plain_flight_show_no_outside_cause(axes):
    scm = sd.systems.bouncing_balls(2, mass=1.0, box=(1.0,) * axes)
    run = scm.simulate(np.arange(6) * 0.02, noise=0.001, seed=0)
    with warnings.catch_warnings(action="ignore"):  # that nothing tells of the restitutions
        assert scm.abduct(run, draws=100, seed=0).diagnostics.unexplained.empty
