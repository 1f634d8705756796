"""Segments, sinks, driven bodies and tables, as a user meets them."""

import runpy
import sys
from itertools import combinations
from pathlib import Path

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pyro.distributions as dist
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from pyro.infer import EmpiricalMarginal, Importance

import scmdyn as sd

R, NOISE, TIME = 0.03, 0.001, np.arange(80) / 40
TRUTH = {"sliding": 0.25, "rolling": 0.02, "cushion": 0.8}
START = {"white": (0.1, 0.3), "red": (0.4, 0.3), "far": (0.2, 0.7)}
STROKE = [0.0, 0.3], [(-0.1, 0.3), (0.08, 0.3)]
SUNK = sd.outcomes.sunk("red")


def system(nodes, edges=(), **options):
    graph = nx.Graph()
    graph.add_nodes_from((key, {"part": part}) for key, part in nodes.items())
    graph.add_edges_from((*ends, {"part": part}) for ends, part in dict(edges).items())
    return sd.SCM(graph, **options)


def table(second=1.0, metre=1.0, order=1, pocket=(0.8, 0.3)):
    """The cue drives the white into the red, and that into a pocket. Another ball meets a rail."""
    cloth = sd.Table(
        sd.Shared("sliding", dist.LogNormal(-1.6, 0.3)),
        sd.Shared("rolling", dist.LogNormal(-4.0, 0.4)),
        gravity=9.81 * metre / second**2,
    )
    nodes = dict.fromkeys(list(START)[::order], (sd.Ball(R * metre, 0.17, inertia=0.4), cloth))
    nodes["rail"] = sd.Segment((0.5 * metre, 0.5 * metre), (0.5 * metre, 0.9 * metre))
    nodes["pocket"] = sd.Sink(np.multiply(pocket, metre), 0.05 * metre)
    nodes["cue"] = sd.Driven(
        (np.multiply(STROKE[0], second), np.multiply(STROKE[1], metre)), 0.01 * metre
    )
    edges = dict.fromkeys(combinations(nodes, 2), sd.Contact(0.9))
    edges["far", "rail"] = sd.Contact(sd.Shared("cushion", dist.Uniform(0.5, 1.0)))
    return system(nodes, edges)


def shot(scm, **changes):
    velocity = {"white": (0, 0), "red": (0, 0), "far": (0.9, 0.05)}
    given = {"position": START, "velocity": velocity, "shared": TRUTH}
    return scm.simulate(TIME, seed=0, **given | changes)


@pytest.fixture(scope="module")
def scm():
    return table()


@pytest.fixture(scope="module")
def run(scm):
    return shot(scm, noise=NOISE)


@pytest.fixture(scope="module")
def world(scm, run):
    return scm.abduct(run, draws=200, seed=0)


@pytest.fixture(autouse=True)
def closed():
    yield
    plt.close("all")


def positions(world, **changes):
    return world.do(**changes).predict().draws["position"]


def test_a_sunk_ball_is_absent_from_a_simulated_run(run):
    red = run.sel(body="red")
    assert red.present[0] and not red.present[-1] and run.present.drop_sel(body="red").all()
    assert_array_equal(red.present, red.position.notnull().all("axis"))
    assert 0.7 < red.true_position.sel(axis="x").max() < 0.75
    assert run.segment_end.sel(segment="rail").values.tolist() == [0.5, 0.9]


@pytest.mark.parametrize("marked", [True, False], ids=["absent", "unseen"])
def test_abduction_finds_the_cloth_and_the_cushion(scm, run, world, marked):
    world = world if marked else scm.abduct(run[["position"]], draws=200, seed=0)
    assert world.diagnostics.ok
    for name, truth in TRUTH.items():
        found = world.posterior[name]
        assert abs(found.mean() - truth) < 3.5 * found.std() < 0.2 * truth
    assert world.predict().probability(SUNK) == 1


def test_consistency(run, world):
    forecast = world.predict()
    assert abs(forecast.median.position - run.true_position).max() < 2 * NOISE
    assert forecast.draws.position.where(~run.present).isnull().all()
    assert not forecast.draws.velocity.sel(body="white").isel(time=-1).any()
    sinking = forecast.contacts.query("b == 'pocket'")
    assert sinking.a.tolist() == ["red"] * 200
    last = TIME[run.present.sel(body="red")][-1]
    assert sinking.time.max() <= last + TIME[1] and sinking.time.min() > last - TIME[1] / 4
    later = world.predict([TIME[-1] + 5.0, TIME[-1] + 9.0]).draws.position
    assert later.sel(body="red").isnull().all() and abs(later.diff("time")).max() < 1e-9


@pytest.mark.parametrize(
    "change",
    [
        {"remove": ["pocket"]},
        {"remove": ["rail", "cue"]},
        {"cut": [("red", "pocket")]},
        {"table_rolling": 0.08},
        {"sink_position": {"pocket": (0.8, 0.4)}},
        {"segment_start": {"rail": (0.5, 0.73)}},
        {"driven_pace": 0.5, "driven_delay": 0.2},
        {"driven_path": {"cue": ([0, 0.2, 0.5], [(0.1, 0.1), (0.1, 0.2), (0.1, 0.29)])}},
        {"roll": {"far": (-20.0, 0.0)}},
    ],
    ids=lambda change: "+".join(change),
)
def test_a_counterfactual_matches_the_true_world(scm, world, change):
    truth, forecast = shot(scm, **change), world.do(**change).predict()
    assert abs(truth.position - shot(scm).position).max() > 0.05 or truth.present.all()
    assert forecast.probability(SUNK) == float(not truth.present.sel(body="red")[-1])
    off = abs(forecast.mean.position - truth.position).isel(time=-1)
    spread, there = forecast.draws.position.isel(time=-1).std("draw"), truth.present.isel(time=-1)
    assert there.any() and ((off <= 4 * spread + NOISE) | ~there).all()


def test_locality_and_removal_is_masking(world):
    factual, without = positions(world), positions(world, remove="cue")
    # Other balls end the engine's steps, which changes its error where drift turns a slip.
    assert_allclose(without.sel(body="far"), factual.sel(body="far"), atol=1e-3 * R)
    assert abs(without.sel(body="red").diff("time")).max() == 0
    xr.testing.assert_equal(without, positions(world, cut=[("cue", ball) for ball in START]))
    others = ["rail", "pocket", "cue", "white", "far"]
    cut = positions(world, cut=[("red", other) for other in others])
    assert_allclose(
        *(x.drop_sel(body="red") for x in (cut, positions(world, remove="red"))), atol=1e-7
    )


@pytest.mark.parametrize(
    "change",
    [{"remove": "pocket"}, {"sink_radius": 0.01}, {"position": {"red": (0.2, 0.1)}}, {"mass": 0.2}],
)
def test_a_ball_that_is_sunk_stays_so_whatever_is_done_later(world, change):
    assert positions(world, **change, at=1.5).sel(body="red", time=slice(1.4, None)).isnull().all()


def test_symmetry_and_the_same_seed(scm, run, world):
    xr.testing.assert_identical(scm.abduct(run, draws=200, seed=0).posterior, world.posterior)
    scaled = run[["position", "present"]].assign_coords(time=1e3 * TIME)
    scaled["position"] = 100 * scaled.position
    other = table(second=1e3, metre=100, order=-1).abduct(scaled, draws=200, seed=1).posterior
    for name in TRUTH:
        assert abs(other[name].mean() - world.posterior[name].mean()) < 0.6 * other[name].std()


def test_a_cushion_that_nothing_hit_keeps_its_prior(scm):
    found = scm.abduct(shot(scm, velocity=(0, 0), noise=NOISE), draws=400, seed=0).posterior
    assert_allclose(found.cushion.quantile([0.1, 0.5, 0.9]), [0.55, 0.75, 0.95], atol=0.05)


@pytest.mark.parametrize("noise", [0.0, NOISE])
def test_a_ball_at_rest_may_turn_on_the_spot_and_a_slow_one_is_not_at_rest(noise):
    scm = system(dict.fromkeys([0, 1], (sd.Ball(R, 1.0, inertia=0.4), sd.Table(0.2, 0.001))))
    start = {"position": [(0, 0), (1, 0)], "velocity": [(0, 0), (0.02, 0)], "angular_velocity": 4.0}
    world = scm.abduct(scm.simulate(TIME, **start, noise=noise, seed=0), draws=100, seed=0)
    last = world.predict([1.0]).mean.isel(time=0)
    assert_allclose(last.angular_velocity, 4.0, atol=0.05)
    assert_allclose(last.velocity.sel(axis="x"), [0, 0.02 * 5 / 7 - 0.00981], atol=1e-3)


def test_when_a_ball_vanishes_tells_the_size_of_a_pocket():
    nodes = {0: sd.Ball(R, 1.0), "hole": sd.Sink((1.0, 0.0), dist.Uniform(0.02, 0.2))}
    scm = system(nodes, {(0, "hole"): sd.Contact(0.0)})
    run = scm.simulate(
        TIME, position=[(0, 0)], velocity=(1, 0), sink_radius=0.11, noise=NOISE, seed=0
    )
    radius = scm.abduct(run, draws=400, seed=0).posterior.sink_radius
    assert 0.097 < radius.min() < 0.11 < radius.max() < 0.13  # between two frames, 0.1 and 0.125


def test_a_ball_that_leaves_elsewhere_is_absent_and_one_that_the_model_cannot_sink_is_flagged(run):
    lifted = run.assign(present=run.present & ((run.body != "far") | (run.time < 1)))
    forecast = table().abduct(lifted, draws=40, seed=0).predict()
    assert forecast.draws.position.sel(body="far")[:, -1].isnull().all()
    assert forecast.probability(sd.outcomes.sunk("far")) == 0
    with pytest.warns(sd.InferenceWarning, match="'red' leaves the run beside a sink"):
        table(pocket=(0.78, 0.37)).abduct(run, draws=40, seed=0)


@pytest.mark.filterwarnings("ignore::scmdyn.InferenceWarning")
def test_calibration_keeps_the_scenes_in_which_a_ball_sinks_at_another_time():
    nodes = {0: (sd.Ball(R, 1.0), sd.Table(dist.Uniform(0.02, 0.08))), "hole": sd.Sink((1, 0), 0.2)}
    scm = system(nodes, {(0, "hole"): sd.Contact(0.0)})
    like = scm.simulate(
        TIME, position=[(0, 0)], velocity=(1, 0), table_sliding=0.05, noise=NOISE, seed=0
    )
    assert len(scm.calibrate(like, scenes=6, draws=40, seed=0).flagged) == 6


def test_the_pyro_program_explains_the_run(run, world):
    torch.manual_seed(0)
    found = Importance(world.model, world.guide, num_samples=60).run()
    states = EmpiricalMarginal(found, "states").mean.numpy()
    assert abs(states[..., :2] - run.true_position).max() < 2 * NOISE
    for name, truth in TRUTH.items():
        assert EmpiricalMarginal(found, name).mean.item() == pytest.approx(truth, rel=0.15)


def test_questions_about_sinking(world):
    assert (world.effect(SUNK, remove=["white"]) == -1).all()
    blamed = sd.blame(world, SUNK, draws=20)
    assert blamed.necessary.to_dict() == {"white": 1.0, "far": 0.0, "cue": 1.0}
    chain = sd.contact_chain(world, to="red", driven_pace=1.2)
    assert {("cue", "white"), ("white", "red")} <= set(chain.edges)
    soft = world.do(driven_pace=0.4)
    change = sd.what_would_it_take(soft, sd.outcomes.sunk("red", "pocket"), "driven_pace", tries=16)
    pace = 0.4 * change["driven_pace"]["cue"].amount
    reached = [not shot(table(), driven_pace=k * pace).present[-1, 1] for k in (0.85, 1.0)]
    assert reached == [False, True]


def test_a_measured_path_is_smoothed_and_its_track_may_stay_in_the_data():
    rng, path = np.random.default_rng(0), np.outer(0.3 * TIME - 0.3, (1, 0))
    hand = sd.trajectory((path + rng.normal(0, 0.002, path.shape))[:, None], TIME, bodies=["hand"])

    def pushed(track, **options):
        nodes = {"ball": sd.Ball(R, 1.0), "hand": sd.Driven(track, 0.02, **options)}
        return system(nodes, {("ball", "hand"): sd.Contact(dist.Uniform(0, 1))})

    start = {"position": [(0, 0)], "velocity": (0, 0), "restitution": 0.5}
    run = pushed((TIME, path)).simulate(TIME, **start, noise=0.002, seed=0)
    data = xr.concat([run.position, hand.position], "body").to_dataset()
    scm = pushed(data.position.sel(body="hand"), noise=0.002)
    assert abs(scm.abduct(data, draws=100, seed=0).posterior.restitution.mean() - 0.5) < 0.03
    assert not any("not the graph's" in text.get_text() for text in scm.plot(data).texts)
    with pytest.raises(sd.InputError, match="track of 'hand' lies up to"):
        pushed((TIME, 0.8 * path)).abduct(data)


def test_saving(tmp_path, scm, run, world):
    def reloaded(thing):
        thing.save(tmp_path / "saved")
        return sd.load(tmp_path / "saved")

    xr.testing.assert_identical(shot(reloaded(scm)), shot(scm))
    changed = world.do(driven_path=([0, 0.4], [(-0.1, 0.3), (0.09, 0.3)]), remove="rail")
    forecast = changed.predict()
    for again in (reloaded(changed).predict(), reloaded(forecast)):
        xr.testing.assert_identical(again.draws, forecast.draws)
        assert again.probability(SUNK) == forecast.probability(SUNK) == 1
        ends = [line.get_xydata()[-1].round(3).tolist() for line in again.plot().lines]
        assert [0.09, 0.3] in ends and [0.08, 0.3] in ends


def test_plots_and_the_causal_graph(scm, run, world):
    forecast = world.predict(TIME[::20])
    assert {"red (sunk in 100%)", "cue"} <= {text.get_text() for text in forecast.plot().texts}
    assert not [text for text in scm.plot(run).texts if text.get_color() == "firebrick"]
    forecast.plot(axes=("time", "x"))
    assert forecast.animate().to_jshtml()
    causes = set(scm.causal_graph.predecessors("X[red](t+1)"))
    assert {"U[red]", "U[cue]", "U[pocket]", "U[rail]", "E[red-pocket]"} <= causes


@pytest.mark.filterwarnings("ignore::scmdyn.InferenceWarning")
def test_an_encoder_does_no_harm(run, world):
    scm = table().amortize(run, simulations=200, seed=0)
    found = scm.abduct(run, draws=100, seed=0).posterior["rolling"]
    assert abs(found.mean() - world.posterior["rolling"].mean()) < found.std()
    assert scm.abduct(run, draws=20, refine=False, seed=0).predict().draws.sizes["draw"] == 20


BALL, HOLE = sd.Ball(R, 1.0), sd.Sink((0, 0), 0.1)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: system({0: BALL, 1: sd.Table(0.2)}), "A Table goes beside one"),
        (lambda: system({0: (BALL, sd.Table(0.2, 0.01))}), "Give its Ball an inertia"),
        (lambda: system({0: (sd.Box(1, 1), sd.Table(0.2))}), "seen from above"),
        (lambda: system({0: BALL, 1: HOLE}, timing="step"), 'needs timing="event"'),
        (lambda: system({0: BALL, 1: HOLE}, {(0, 1): sd.Rod(1)}), "takes contacts only"),
        (
            lambda: system(
                {0: BALL, 1: HOLE, 2: BALL}, {(0, 1): sd.Contact(0), (0, 2): sd.Spring(1, 1)}
            ),
            "can fall into 1, but a Spring",
        ),
        (lambda: sd.Driven([(0, 0), (1, 1), (2, 2)], 0.1), r"a pair \(times, positions\)"),
        (lambda: sd.Driven(([0, 0], [(0, 0), (1, 1)]), 0.1), "do not increase"),
        (lambda: sd.Driven(([0, 1, 2], [(0, 0), (1, 1)]), 0.1), "one position for each time"),
        (lambda: sd.Driven(STROKE, 0.1, noise=-1), "noise must be"),
        (lambda: shot(table(), position=START | {"red": (0.8, 0.3)}), "'red' inside 'pocket'"),
        (lambda: shot(table(), driven_offset=(0.19, 0)), "'white' inside 'cue'"),
        (lambda: shot(table(), driven_path=sd.shift((0.1, 0))), "driven_offset"),
        (lambda: shot(table(), driven_path={"rail": STROKE}), "cue"),
        (lambda: shot(table(), remove=["gate"]), "'rail', 'pocket', 'cue'"),
    ],
)
def test_mistakes(make, words):
    with pytest.raises(sd.InputError, match=words):
        make()


def test_the_billiards_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["billiards.py", "24"])
    found = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "billiards.py"))
    printed = capsys.readouterr().out
    assert "sunk with probability 0.00" in printed and "the true table the red is sunk" in printed
    assert found["blamed"].necessary.idxmax() == "yellow"
    assert Path("output/billiards.png").stat().st_size > 10_000


def test_a_ball_that_rolls_too_slowly_to_show_it_is_not_taken_to_rest():
    scm = system(dict.fromkeys("ab", (sd.Ball(R, 0.17, inertia=0.4), sd.Table(0.2, 0.0005))))
    velocity = np.array([[0.8, 0.0], [0.0, 0.02]])
    start = {"position": [[0, 0], [0.3, 0]], "velocity": velocity, "roll": velocity / R}
    run = scm.simulate(np.arange(60) / 60, **start, noise=0.002, seed=0)
    world = scm.abduct(run[["position"]], draws=400, seed=0)
    low, high = world.posterior.initial_velocity.sel(body="b", axis="y").quantile([0.05, 0.95])
    assert low < 0.02 < high < 0.1


def test_a_cloth_of_a_few_possible_kinds():
    scm = system({0: (sd.Ball(R, 1.0), sd.Table(sd.OneOf([0.02, 0.03, 0.2])))})
    run = scm.simulate(
        TIME, position=[(0, 0)], velocity=(1, 0), table_sliding=0.03, noise=NOISE, seed=0
    )
    assert (scm.abduct(run, draws=100, seed=0).posterior.table_sliding == 0.03).mean() > 0.9
