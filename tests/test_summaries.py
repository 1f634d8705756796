"""What summaries mean when a ball is sunk or removed, or a draw cannot be integrated."""

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scenes import relay, three_balls

import scmdyn as sd
from scmdyn.saving.migrations import upgraded

pytestmark = pytest.mark.filterwarnings("error:.*could not be integrated")

SEEN, LATER = np.arange(20) / 100, np.arange(13) / 10
POCKET, SUNK, END = (0.8, 0.0), sd.outcomes.sunk("a"), sd.outcomes.position("a", "x")
ASIDE = sd.OneOf([0.0, 0.2], [3, 1])  # the second misses the pocket


@pytest.fixture(scope="module")
def table():
    """Ball a rolls along y = 0 at a speed of 1, towards a pocket. Ball b stands far off."""
    graph = nx.Graph()
    graph.add_nodes_from("ab", part=sd.Ball(0.03, 1.0))
    graph.add_node("pocket", part=sd.Sink(POCKET, 0.05))
    graph.add_edges_from([("a", "pocket"), ("b", "pocket"), "ab"], part=sd.Contact(0.9))
    return sd.SCM(graph)


def shot(table, seed=0):
    start = {"position": [(0, 0), (0, 1)], "velocity": [(1, 0), (0, 0)]}
    return table.simulate(SEEN, **start, noise=1e-4, seed=seed)


@pytest.fixture(scope="module")
def world(table):
    return table.abduct(shot(table), draws=100, model_error=0, seed=0)


@pytest.fixture(scope="module")
def mixed(world):
    return world.do(position={"a": (0.0, ASIDE)})


def test_every_draw_counts_when_a_ball_is_sunk_in_some(mixed, tmp_path):
    forecast, aside = mixed.predict(LATER), mixed.posterior.initial_position[..., 0, 1]
    sunk = float((aside == 0).mean())
    forecast.save(tmp_path / "forecast")
    for each in (forecast, sd.load(tmp_path / "forecast")):
        assert 0.6 < each.probability(SUNK) == sunk < 0.9
        assert (each.share == 1).all()
        assert_allclose(each.mean.position[-1, 0, 0], 0.8 * sunk + 1.2 * (1 - sunk), atol=0.002)
        assert_allclose(each.mean.velocity[-1, 0, 0], 1 - sunk, atol=0.002)
        assert_allclose(each.median.position[-1, 0], POCKET)
        assert_allclose(each.band().position[:, -1, 0], [POCKET, (1.2, 0.2)], atol=0.003)
        assert each.probability(lambda d: (d.position < 5).all(["time", "body", "axis"])) == 1
        assert each.draws.position[:, -1, 0, 0].isnull().mean() == sunk
        assert f"sunk in {sunk:.0%}" in repr(each)
    some = forecast.draws.isel(draw=slice(10, 30))
    assert_allclose(END(some), np.where(SUNK(some), 0.8, 1.2), atol=0.003)


def test_an_effect_and_an_attribution_count_sunk_balls(world):
    effect = world.effect(END, time=LATER, remove=["pocket"])
    assert_allclose(effect, 0.4, atol=0.003)
    assert effect.attrs["share"] == 1
    curves = sd.attribute(world, END, {"position[a][y]": (0, 0.2)}, points=2, time=LATER).curves
    assert_allclose(curves.effect, [[-0.2, 0.2]], atol=0.003)
    assert (curves["share"] == 1).all()


def test_a_ball_lies_where_its_pocket_stood_when_it_fell_in(world):
    for at, end in ((0.3, 1.0), (1.0, 0.8)):
        moved = world.do(sink_position=(1.0, 0.0), at=at).predict(LATER)
        assert_allclose(moved.mean.position[-1, 0], (end, 0.0))


def test_two_balls_in_one_pocket_do_not_touch(world):
    both = world.do(position={"b": (0.8, 0.3)}, velocity={"b": (0, -1)}).predict([1.0, 1.2])
    assert_allclose(both.mean.position[0], [POCKET, POCKET])
    assert both.probability(sd.outcomes.touches("a", "b")) == 0


def test_each_episode_has_its_own_sunk_balls(table):
    runs = xr.concat([shot(table, seed) for seed in (0, 1)], "episode")
    runs = runs.assign_coords(episode=["in", "wide"])
    runs["position"][1, ..., 1] += 0.2
    forecast = table.abduct(runs, draws=20, model_error=0, seed=0).predict(LATER)
    assert_allclose(forecast.mean.position[:, -1, 0, 0], [0.8, 1.2], atol=0.003)
    assert_array_equal(forecast.probability(lambda d: END(d) < 1), [1, 0])
    assert forecast.probability(lambda d: END(d.sel(episode="in")) < 1) == 1
    assert_array_equal(forecast.probability(lambda d: END(d.sel(episode=["wide"])) < 1), [0])


def test_a_ball_with_any_key_is_sunk_in_three_axes_and_in_a_file_of_version_1():
    graph, ball = nx.Graph(), ("red", 1)
    graph.add_nodes_from([ball, 7], part=sd.Ball(0.03, 1.0, inertia=0.4))
    graph.add_node("pocket", part=sd.Sink((0.8, 0, 0), 0.05))
    graph.add_edge(ball, "pocket", part=sd.Contact(0.9))
    scm, start = sd.SCM(graph), {"position": [(0, 0, 0), (0, 1, 0)], "velocity": (1, 0, 0)}
    run = scm.simulate(SEEN, **start, noise=1e-4, seed=0)
    forecast = scm.abduct(run, draws=20, model_error=0, seed=0).predict(LATER)
    record = forecast._stored()
    del record["fates"]
    for each in (forecast, sd.Forecast._restored(upgraded("Forecast", record, 1))):
        assert_allclose(each.mean.position[-1, :, 0], [0.8, 1.2], atol=0.003)
        assert (each.mean.angular_velocity[-1, 0] == 0).all()
        assert each.probability(sd.outcomes.enters(ball, x=(0.79, 0.81))) == 1
    plt.close(forecast.plot(axes="xyz", bodies=ball).figure)


def test_a_plot_follows_the_ball_into_its_pocket(mixed):
    ax = mixed.predict(LATER).plot(bodies="a")
    (path,) = (line for line in ax.lines if line.get_linewidth() == 2)
    assert_allclose(path.get_xydata()[-1], POCKET)
    plt.close(ax.figure)


@pytest.mark.parametrize("at", [None, 0.4])
def test_a_removed_body_decides_no_event_by_its_absence(at):
    scm = three_balls()
    forecast = scm.abduct(relay(scm), draws=20, seed=0).do(remove=[2], at=at).predict()
    assert_array_equal(forecast.share[-1], [1, 1, 0])
    over = ["time", "body", "axis"]
    assert forecast.probability(lambda d: (d.position > 0.5).any(over)) == 1
    assert forecast.probability(lambda d: d.position[:, -1].max(["body", "axis"]) < 1) == 1
    assert forecast.probability(lambda d: (d.position.sel(body=[0, 1]) < 1).all(over)) == 1
    assert forecast.probability(lambda d: (d.position.sel(body=2) > 0.9).any(over[::2])) == 0
    assert forecast.probability(lambda d: d.position[:, -1, 2, 0].isnull()) == 1
    assert forecast.probability(sd.outcomes.enters(2, x=(0.9, None))) == 0
    assert forecast.probability(lambda d: ~sd.outcomes.touches(2, "left")(d)) == 1
    for event in (
        lambda d: (d.position < 1).all(over),
        lambda d: ((d.position > 0) & (d.position < 1)).all(over),
        lambda d: d.position[:, -1, 2, 0] < 1,
    ):
        with pytest.raises(sd.InputError, match=r"bodies \[2\] are absent"):
            forecast.probability(event)


@pytest.fixture(scope="module")
def press():
    """A pusher stops short of a ball that lies against a wall. Further on, it would crush it."""
    graph = nx.Graph()
    graph.add_node("a", part=sd.Ball(0.1, 1.0))
    graph.add_node("wall", part=sd.Wall((1.0, 0.0), (-1.0, 0.0)))
    graph.add_node("hand", part=sd.Driven(([0.0, 1.0], [(0.0, 0.0), (0.5, 0.0)]), 0.1))
    graph.add_edges_from([("a", "wall"), ("a", "hand")], part=sd.Contact(0.0))
    scm = sd.SCM(graph)
    run = scm.simulate(SEEN, position=(0.88, 0), velocity=(0, 0), noise=1e-5, seed=0)
    return scm.abduct(run, draws=100, model_error=0, seed=0)


def failing(match="could not be integrated"):
    return pytest.warns(sd.InferenceWarning, match=match)


def test_draws_that_fail_are_left_out_with_a_word(press):
    offset = (sd.OneOf([0.0, 0.4], [4, 1]), 0.0)
    crushed = press.do(driven_offset=offset)
    count = int((crushed.posterior.driven_offset[..., 0] > 0).sum())
    with failing(f"In {count} of 100 draws"):
        forecast = crushed.predict(LATER)
    assert_allclose(forecast.share[[0, -1], 0], [1, 1 - count / 100])
    assert f"{count}% could not be integrated" in repr(forecast)
    for summary in (lambda: forecast.mean, lambda: forecast.median, forecast.band):
        with failing():
            assert_allclose(summary().position.sel(axis="x")[..., -1, 0], 0.88, atol=0.001)
    with failing(f"between {1 - count / 100:.3f} and 1.000"):
        assert forecast.probability(lambda d: END(d) < 5) == 1
    with failing():
        effect = press.effect(lambda d: END(d) < 5, time=LATER, driven_offset=offset)
    assert effect.attrs["share"] == effect.notnull().mean() == 1 - count / 100
    assert (effect.dropna("draw") == 0).all()
    with failing():
        chain = sd.contact_chain(press, time=LATER, driven_offset=offset)
    assert chain.graph["share"] == 1 - count / 100
    with failing():
        blamed = sd.blame(crushed, sd.outcomes.enters("a", x=(0.5, None)), time=LATER)
    assert blamed.attrs["share"] == 1 - count / 100
    ax = forecast.plot()
    assert f"{count}% of the draws could not be integrated" in ax.get_title()
    plt.close(ax.figure)


@pytest.mark.parametrize("offset", [0.4, sd.OneOf([0.0, 0.4], [1, 9])])
def test_no_summary_rests_on_a_few_draws(press, offset):
    with failing():
        forecast = press.do(driven_offset=(offset, 0.0)).predict(LATER)
    with failing():
        assert np.isnan(forecast.probability(lambda d: END(d) < 5))
    with failing():
        band = forecast.band().position
    assert band[:, 0].notnull().all() and band[:, -1].isnull().all()


def test_an_attribution_says_where_draws_failed(press):
    with failing("driven_offset.* only 0% of the draws"):
        found = sd.attribute(press, END, {"driven_offset[hand][x]": (0, 0.4)}, points=4, time=LATER)
    assert_array_equal(found.curves["share"], [[1, 1, 0, 0]])
