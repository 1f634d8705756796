"""The three steps and the six laws, with boxes and cylinders."""

import os
import re
import subprocess
import sys

import arviz as az
import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pyro.distributions as dist
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose
from pyro import poutine
from scipy import stats
from test_rigid import on_floor, rotations

import scmdyn as sd

pytestmark = pytest.mark.filterwarnings("ignore::scmdyn.InferenceWarning")

TIME = np.arange(31) / 30
NOISE = 0.002


def shuffleboard(names=(0, 1, 2), order=(0, 1, 2), metre=1.0, second=1.0, kilogram=1.0):
    """A box slides into a puck, while a second box tumbles by itself."""
    graph = nx.Graph(gravity=(0, 0, -10 * metre / second**2))
    mass = dist.LogNormal(float(np.log(kilogram)), 0.5)
    parts = [
        sd.Box((metre, metre, metre / 2), kilogram),
        sd.Cylinder(metre / 2, metre / 2, mass),
        sd.Box(metre, mass),
    ]
    graph.add_nodes_from((names[i], {"part": parts[i]}) for i in order)
    graph.add_node("floor", part=sd.Wall((0, 0, 0), (0, 0, 1)))
    grip = sd.Shared("grip", dist.Uniform(0.1, 0.5))
    graph.add_edges_from(list(nx.non_edges(graph)), part=sd.Contact(0.4, grip))
    return sd.SCM(graph)


def shot(noise=NOISE, **changes):
    return shuffleboard().simulate(
        TIME,
        position=[(0, 0, 0.25), (2, 0.2, 0.25), (0, 5, 1.5)],
        velocity=[(4, 0, 0), (0, 0, 0), (1, 0, 0)],
        angular_velocity={2: (2, 3, 1)},
        noise=noise,
        seed=0,
        **{"mass": [1.0, 1.5, 1.0], "shared": {"grip": 0.25}} | changes,
    )


@pytest.fixture(scope="module")
def world():
    return shuffleboard().abduct(shot(), draws=100, seed=0)


@pytest.fixture(scope="module")
def factual(world):
    return world.predict()


def test_the_posterior_finds_the_truth(world):
    posterior = world.posterior
    assert world.diagnostics.ok
    for draws, truth in ((posterior.mass.sel(body=1), 1.5), (posterior.grip, 0.25)):
        assert abs(draws.mean() - truth) < 3 * draws.std() < 0.3 * truth
    assert 0.8 < posterior.noise.median() / NOISE < 1.25
    # A draw errs by its spread and by the data's noise: no more than twice one frame's variance.
    turns = rotations(posterior.initial_orientation).magnitude()
    assert np.square(turns).mean() < 2 * 3 * (NOISE / 0.25) ** 2 and np.quantile(turns, 0.99) < 0.03
    assert {"mass[1]", "grip", "orientation_noise"} <= set(az.summary(world.to_arviz()).index)


def test_the_band_holds_the_true_counterfactual(world):
    forecast, truth = world.do(mass={1: 0.3}).predict(), shot(0.0, mass=[1.0, 0.3, 1.0])
    lower, upper = forecast.band(0.9).position.sel(body=[0, 1])
    true = truth.position.sel(body=[0, 1])
    assert ((lower <= true) & (true <= upper)).sel(time=slice(0.4, None)).mean() > 0.85
    assert abs(forecast.mean.position - true).max() < 0.3 * abs(shot().position - true).max()
    assert {0, 1} in [{a, b} for a, b in forecast.contacts[["a", "b"]].values]


def test_consistency(factual):
    run = shot()
    assert np.sqrt(np.square(factual.draws.position - run.position).mean()) < 1.6 * NOISE
    turns = rotations(factual.mean.orientation) * rotations(run.orientation).inv()
    assert turns.magnitude().max() < 6 * NOISE / 0.25
    assert_allclose(np.linalg.norm(factual.median.orientation, axis=-1), 1)


@pytest.mark.parametrize(("name", "factor"), [("mass", 0.5), ("velocity", 0.9)])
def test_locality(world, factual, name, factor):
    forecast = world.do(**{name: {0: sd.scale(factor)}}).predict()
    apart = abs(forecast.draws.position - factual.draws.position)
    assert apart.sel(body=2).max() == 0
    assert apart.sel(body=1, time=slice(0, 0.24)).max() == 0
    assert apart.sel(body=1).max(("time", "axis")).median() > 0.02


def test_locality_between_frames(world):
    factual, changed = (
        each.predict([0.11, 0.71]).draws.position for each in (world, world.do(mass={0: 0.5}))
    )
    assert abs(changed - factual).sel(body=2).max() == 0 < abs(changed - factual).max()


@pytest.mark.parametrize(("body", "at"), [(0, None), (1, 0.21)])
def test_removal_is_masking(world, body, at):
    edges, others = list(shuffleboard().graph.edges(body)), [b for b in range(3) if b != body]
    removed, cut = (
        world.do(**mask, at=at).predict().draws.position
        for mask in ({"remove": [body]}, {"cut": edges})
    )
    xr.testing.assert_allclose(removed.sel(body=others), cut.sel(body=others), atol=1e-9)
    assert removed.sel(body=body, time=slice(at, None)).isnull().all()


def test_a_removed_body_that_lay_still_loses_no_draw(pile):
    scm, run = pile
    longer = run.isel(time=[0] * 40).assign_coords(time=np.arange(40) / 5)
    forecast = scm.abduct(longer, draws=20, seed=0).do(remove=[0]).predict()
    assert_allclose(forecast.draws.position.sel(body=1, axis="z")[:, -1], 0.5, atol=0.05)


def test_symmetry_under_names_order_and_units(world):
    names, run = ("b", 7, "a"), shot()
    other = sd.trajectory(
        run.position * 1e-3, (TIME + 5) * 100, orientation=run.orientation, bodies=names
    )
    scm = shuffleboard(names, (2, 0, 1), metre=1e-3, second=100, kilogram=1e4)
    found = scm.abduct(other, draws=100, seed=1).do(mass={7: 3e3}).predict().draws.position
    expected = world.do(mass={1: 0.3}).predict().draws.position.values[:, -1]
    found = np.stack([found.sel(body=name).values[:, -1] for name in names], axis=1) * 1e3
    assert (abs(found.mean(0) - expected.mean(0)) < 0.6 * expected.std(0) + 1e-3).all()
    assert 0.6 < found.std(0).sum() / expected.std(0).sum() < 1.6


def test_ignorance_shows(world):
    loner = world.posterior.mass.sel(body=2).values.ravel()
    assert stats.kstest(loner, stats.lognorm(0.5).cdf).pvalue > 0.01


def answer(seed):
    scm = sd.systems.cophy_collision()
    world = scm.abduct(scm.simulate(TIME, seed=3), draws=64, seed=seed)
    return world.do(mass={0: sd.scale(2)}).predict().draws.position.values


def test_same_seed_same_answer_on_any_number_of_threads():
    script = "import sys, test_rigid_worlds as t; sys.stdout.buffer.write(t.answer(0).tobytes())"
    threaded = subprocess.check_output(
        [sys.executable, "-W", "ignore", "-c", script],
        cwd=os.path.dirname(__file__),
        env=os.environ | {"NUMBA_NUM_THREADS": "3"},
    )
    assert threaded == answer(0).tobytes() != answer(1).tobytes()


def test_do_sets_and_turns_an_orientation(world):
    half = np.sqrt(0.5)
    forecast = world.do(orientation={2: (half, half, 0, 0)}).do(
        orientation={2: sd.shift((0, 0, np.pi / 2))}
    )
    first = forecast.predict(TIME[:2]).mean.orientation.sel(body=2, time=0)
    assert_allclose(rotations(first).as_matrix()[0], [[0, 0, 1], [1, 0, 0], [0, 1, 0]], atol=1e-6)
    with pytest.raises(sd.InputError, match="body 0 beyond the wall"):
        world.do(orientation={0: (half, half, 0, 0)})
    with pytest.raises(sd.InputError, match="cannot be scaled"):
        world.do(orientation=sd.scale(2))


def test_gaps_and_times_between_and_past_the_frames():
    run, exact = shot()[["position", "orientation"]], shot(0.0)
    run = run.where((run.body != 2) | (abs(run.time - 0.5) > 0.15))
    forecast = shuffleboard().abduct(run, draws=40, seed=0).predict([0.11, 0.5, 1.0, 3.0])
    expected = exact.position.interp(time=[0.11, 0.5, 1.0])
    error = abs(forecast.median.position - expected).max("axis")
    hidden = (error.body == 2) & (error.time == 0.5)  # the gap hides a bounce
    assert (error < xr.where(hidden, 0.2, 0.01)).all()
    spread = forecast.draws.position.std("draw").sel(body=2, axis="z")
    assert spread.sel(time=0.5) > 3 * spread.sel(time=1.0)
    assert_allclose(forecast.median.position[-1, :, 2], (0.25, 0.25, 0.5), atol=0.01)


def test_positions_alone_are_enough():
    scm = on_floor(sd.Box(1.0, 1.0), contact=sd.Contact(0.0, dist.Uniform(0.05, 0.6)))
    start = {"position": (0, 0, 0.5), "velocity": (3, 1, 0), "friction": 0.2}
    run = scm.simulate(2 * TIME, noise=NOISE, seed=0, **start)
    world = scm.abduct(run[["position"]], draws=60, seed=0)
    assert abs(world.posterior.friction.median() - 0.2) < 0.02
    assert "No orientation was measured" in " ".join(world.diagnostics.notes)


@pytest.mark.parametrize("fault", ["no floor", "too large", "swapped"])
def test_a_model_that_cannot_produce_the_data_is_flagged(fault):
    graph, run = shuffleboard().graph, shot()[["position", "orientation"]]
    if fault == "no floor":
        graph.remove_edge(1, "floor")
    elif fault == "too large":
        graph.nodes[1]["part"] = sd.Cylinder(0.5, 0.7, 1.5)
    else:
        run.position.values[20:, :2] = run.position.values[20:, 1::-1]
    problems = sd.SCM(graph).abduct(run, draws=8, seed=0).diagnostics.problems
    said = " ".join(problems)
    if fault != "swapped":
        assert "keeps missing body 1" in said
        return
    first, last = re.search(r"follow body [01] between t = ([\d.]+) and ([\d.]+),", said).groups()
    assert float(first) < TIME[20] < float(last) + 1e-3 < float(first) + 0.3


def test_pictures_and_films(world, factual, tmp_path):
    ax = factual.plot()
    assert ax.name == "3d" and {text.get_text() for text in ax.texts} == {"0", "1", "2"}
    assert ax.get_zlim()[0] == 0 and ax.get_zlim()[1] > 1.5
    assert len(factual.plot(axes=("x", "z")).patches) >= 9
    with pytest.raises(sd.InputError, match='projection="3d"'):
        factual.plot(plt.figure().add_subplot())
    short = world.do(remove=[0]).predict([0.0, 1.1])
    for axes in (None, ("x", "z")):
        short.animate(axes=axes).save(tmp_path / "film.gif", writer="pillow", dpi=30)
    plt.close("all")


@pytest.fixture(scope="module")
def pile():
    """A cube that has stood on another, moved to 2% of its side short of tipping off."""
    scm = sd.systems.block_tower(2, mass=1.0, friction=0.5, floor_friction=1.0, gravity=(0, 0, -10))
    upright = np.broadcast_to([1.0, 0, 0, 0], (10, 2, 4))
    position = np.broadcast_to([(0, 0, 0.5), (0.1, 0, 1.5)], (10, 2, 3))
    return scm, sd.trajectory(position, np.arange(10) / 5, orientation=upright)


@pytest.mark.parametrize(
    ("overhang", "model_error", "least", "most"),
    [(0.2, None, 0, 0.05), (0.48, None, 0.15, 0.6), (0.48, 0, 0, 0), (0.52, 0, 1, 1)],
)
def test_a_pile_is_in_doubt_only_near_its_tipping_point(pile, overhang, model_error, least, most):
    scm, run = pile
    world = scm.abduct(run, draws=60, model_error=model_error, seed=0)
    forecast = world.do(position={1: (overhang, 0, 1.5)}).predict()
    assert least <= forecast.probability(lambda d: d.position[:, -1, 1, 2] < 1.4) <= most


def test_a_saved_pile_topples_alike(pile, tmp_path):
    world = pile[0].abduct(pile[1], draws=8, seed=0).do(position={1: (0.6, 0, 1.5)})
    world.save(tmp_path / "world.scmdyn")
    xr.testing.assert_equal(
        sd.load(tmp_path / "world.scmdyn").predict().draws, world.predict().draws
    )


def sliding(friction=0.2, noise=NOISE, **options):
    """A cube slides for a third of a second, and never stops."""
    scm = on_floor(sd.Box(1.0, 1.0), contact=sd.Contact(0.0, dist.Uniform(0.05, 0.6)))
    start = {"position": (0, 0, 0.5), "velocity": (3, 1, 0), "friction": friction}
    run = scm.simulate(TIME[:12], noise=noise, seed=0, **start, **options)
    return scm, run[["position", "orientation"]]


@pytest.mark.parametrize("ratio", [0.7, 1.0])
def test_impacts_show_a_friction_of_their_own_and_a_later_flight_keeps_it(ratio):
    scm = on_floor(sd.Cylinder(0.5, 1.0, 1.0), contact=sd.Contact(0.8, 0.1))
    start = {"position": (0, 0, 1.5), "velocity": (6, 0, 0), "orientation": (0.8, 0.6, 0, 0)}
    run = scm.simulate(np.arange(60) / 40, friction=0.1 * ratio, noise=1e-4, seed=0, **start)
    world = scm.abduct(run, draws=100, seed=0)
    assert world.posterior.impact_friction.median() == pytest.approx(ratio, abs=0.12)
    later = world.abduct(run.isel(time=slice(8)), seed=0).predict(run.time[25:26])
    lost, truly = (6 - each.velocity[-1, 0, 0] for each in (later.median, run.isel(time=[25])))
    assert lost / truly == pytest.approx(1, abs=0.2)


def test_arviz_sees_that_draws_repeat():
    scm, run = sliding()
    world = scm.abduct(run, draws=1000, seed=0)
    friction = world.posterior.friction.values.reshape(4, -1)
    assert az.ess(friction) == pytest.approx(world.diagnostics.ess, rel=0.05)
    assert az.rhat(friction) == pytest.approx(world.diagnostics.r_hat, abs=1e-3)
    assert 40 < world.diagnostics.ess < 1.2 * len(np.unique(friction)) < 500


def test_position_sd_counts():
    scm, run = sliding(noise=0.0)
    sds = xr.DataArray(np.where(np.arange(12) % 3 == 2, 0.05, 0.0005), {"time": run.time})
    run["position"] = run.position + sds * run.position.copy(
        data=np.random.default_rng(0).standard_normal(run.position.shape)
    )
    told, untold = (
        scm.abduct(each, draws=100, seed=0).posterior.friction
        for each in (run.assign(position_sd=sds), run)
    )
    assert abs(told.mean() - 0.2) < 3 * told.std() < untold.std()


@pytest.mark.parametrize(
    "grip", [0.2, sd.Shared("grip", dist.Uniform(0.1, 0.3))], ids=["enumerated", "tempered"]
)
def test_a_carried_posterior_keeps_its_modes(grip):
    """A collision shows that two masses are equal, but not whether both are light or heavy."""
    graph = nx.Graph(gravity=(0, 0, -10))
    graph.add_nodes_from((body, {"part": sd.Box(1.0, sd.OneOf([1, 3, 9]))}) for body in (0, 1))
    graph.add_node("floor", part=sd.Wall((0, 0, 0), (0, 0, 1)))
    graph.add_edges_from(list(nx.non_edges(graph)), part=sd.Contact(0.5, grip))
    scm, start = sd.SCM(graph), {"position": [(0, 0, 0.5), (1.5, 0, 0.5)], "mass": 3, "seed": 0}
    hit, apart = (
        scm.simulate(TIME[:12], velocity=[(speed, 0, 0), (0, 0, 0)], **start) for speed in (4, -4)
    )
    first = scm.abduct(hit, draws=200, seed=0)
    mass = first.abduct(apart, seed=0).posterior.mass
    assert first.diagnostics.ok
    assert (mass.sel(body=0) == mass.sel(body=1)).mean() > 0.95
    assert all((mass == level).mean() > 0.1 for level in (1, 3, 9))


def test_the_samplers_density_is_that_of_the_pyro_program():
    scm, runs = sliding(episodes=2)
    first = scm.abduct(runs.isel(episode=0), draws=40, seed=0)
    world = first.abduct(runs, pool=True, seed=0)
    posterior = world.posterior.isel(episode=0).stack(each=("chain", "draw"))
    scales = [
        "noise",
        "orientation_noise",
        "shape_error",
        "impact_friction",
        "drift",
        "model_error",
    ]
    found = []
    for draw in (posterior.isel(each=index) for index in range(0, 40, 8)):
        sites = {name: draw[name].item() for name in scales}
        sites["friction[0-floor]"] = friction = draw.friction.item()
        sites = {name: torch.tensor(value, dtype=torch.float64) for name, value in sites.items()}
        trace = poutine.trace(poutine.condition(world.model, sites)).get_trace()
        # The sampler's is over the friction's normal score, and is given the scales.
        score = stats.norm.ppf(stats.uniform(0.05, 0.55).cdf(friction))
        found.append(trace.log_prob_sum(lambda name, _: name not in sites) - score**2 / 2)  # noqa: B023
    sampled = world.to_arviz().sample_stats.lp.isel(episode=0).values.ravel()[::8]
    assert np.ptp(sampled) > 1 and np.ptp(sampled - found) < 0.01


def test_the_pyro_program_forecasts_beside_the_track():
    scm, run = sliding()
    model = poutine.condition(scm.model, {"friction[0-floor]": torch.tensor(0.2)})
    assert_allclose(model(run, time=TIME[:12])[..., :3], run.position, atol=4 * NOISE)
    with pytest.raises(sd.InputError, match="Importance with no guide"):
        scm.guide(run)


@pytest.mark.parametrize(("orientation", "width"), [((1, 0, 0, 0), 1), ((2, 0, 0, 2), 3)])
def test_tracks_are_drawn_with_the_solids_turned(orientation, width):
    """CoPhy's cylinder is 3 long, along y. A quarter turn about z shows its side."""
    position = np.broadcast_to([(0, 0, 0.5), (4, 0, 0.5)], (5, 2, 3))
    run = sd.trajectory(position, np.arange(5))
    run["orientation"] = ("time", "body", "quaternion"), np.broadcast_to(orientation, (5, 2, 4))
    ax = sd.systems.cophy_collision().plot(run, axes=("x", "z"))
    start = next(p for p in ax.patches if isinstance(p, plt.Polygon) and p.get_alpha() == 0.25)
    assert np.ptp(start.get_xy()[:, 0]) == pytest.approx(width, rel=0.02)
    plt.close(ax.figure)
