"""What a forecast holds and draws."""

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pyro.distributions as dist
import pytest
from matplotlib.collections import LineCollection
from PIL import Image
from scenes import TIME, head_on, relay, three_balls

import scmdyn as sd


@pytest.fixture(scope="module")
def world():
    scm = three_balls()
    return scm.abduct(relay(scm), draws=400, seed=0)


@pytest.fixture(scope="module")
def forecast(world):
    return world.do(mass={2: 3.0}).predict()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_summaries_are_those_of_the_draws(forecast):
    draws = forecast.draws.position
    assert draws.dims == ("draw", "time", "body", "axis") and draws.shape == (400, 40, 3, 2)
    np.testing.assert_allclose(forecast.mean.position, draws.values.mean(axis=0))
    np.testing.assert_allclose(forecast.median.position, np.median(draws, axis=0))
    band = forecast.band(0.8).position
    assert band.bound.values.tolist() == ["lower", "upper"]
    np.testing.assert_allclose(band, np.quantile(draws, [0.1, 0.9], axis=0))


def test_probability(forecast):
    def last(draws):
        return draws.position.isel(time=-1).sel(body=2, axis="x")

    mark = last(forecast.draws).quantile(0.25).item()
    assert forecast.probability(lambda draws: last(draws) > mark) == pytest.approx(0.75, abs=0.01)
    with pytest.raises(sd.InputError, match="true or false for each draw"):
        forecast.probability(last)


def test_contacts_and_times_past_the_data_match_the_closed_form():
    scm = sd.systems.bouncing_balls(2, mass=[1.0, dist.LogNormal(0.0, 1.0)], box=None)
    time, later = np.arange(30) * 0.03, np.array([0.2111, 0.9, 1.5])
    noise = 1e-4 * np.random.default_rng(0).standard_normal((30, 2))
    run = sd.trajectory((head_on(time, 2.0, 0.7) + noise)[..., None], time)
    forecast = scm.abduct(run, draws=100, seed=0).do(mass={1: 4.0}).predict(later)
    np.testing.assert_allclose(forecast.median.position[..., 0], head_on(later, 4, 0.7), atol=0.02)
    contacts = forecast.contacts
    assert contacts.draw.tolist() == list(range(100))
    assert set(zip(contacts.a, contacts.b, strict=True)) == {(0, 1)}
    assert contacts.time.median() == pytest.approx(0.5, abs=0.002)
    assert contacts.impulse.median() == pytest.approx(1.7 * 4 / 5, rel=0.03)


def test_noise_adds_the_inferred_noise(world):
    added = world.predict(noise=True).draws.position - world.predict().draws.position
    assert added.std() == pytest.approx(0.002, rel=0.15)


def test_the_plot_shows_what_was_seen_and_what_is_forecast(forecast):
    _, given = plt.subplots()
    ax = forecast.plot(given)
    assert ax is given and ax.get_title() == "do(mass={2: 3})"
    lines = [line.get_xydata() for line in ax.lines]
    for paths in (forecast.median, relay(three_balls())):
        for path in paths.position.transpose("body", ...).values:
            assert any(np.array_equal(path, line) for line in lines)
    assert "90% band" in [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_films_and_plots_in_any_number_of_axes(axes, tmp_path):
    scm = sd.systems.bouncing_balls(2, mass=1.0, box=(1.0,) * axes)
    run = scm.simulate(TIME[:6], noise=0.001, seed=0)
    forecast = scm.abduct(run, draws=20, seed=0).do(remove=[1], at=0.05).predict()
    assert "1 (removed)" in [text.get_text() for text in forecast.plot().texts]
    forecast.animate().save(tmp_path / "film.gif", writer="pillow", dpi=40)
    with Image.open(tmp_path / "film.gif") as film:
        assert film.n_frames == 6


def test_names_stay_text(tmp_path):
    graph = nx.Graph()
    graph.add_nodes_from([r"$\bad{$", "<b>"], part=sd.Ball(0.1, 1.0))
    graph.add_edge(*graph, part=sd.Contact(0.9))
    scm = sd.SCM(graph)
    run = scm.simulate(TIME[:6], position=[[0, 0], [1, 1]], noise=0.001, seed=0)
    forecast = scm.abduct(run, draws=20, seed=0).do(mass={r"$\bad{$": sd.scale(2)}).predict()
    for ax in (forecast.plot(), scm.plot_causal_graph()):
        ax.figure.savefig(tmp_path / "plot.png")
        assert any(r"$\bad{$" in text.get_text() for text in ax.texts)


def test_reprs_are_short_and_say_what_matters(world, forecast):
    assert "3 Ball" in repr(three_balls()) and "bounce" in repr(three_balls())
    assert "mass[1]" in repr(world) and len(repr(world).splitlines()) < 8
    assert "do(mass={2: 3})" in repr(forecast) and "400 draws" in repr(forecast)


def test_a_spring_that_is_cut_later_is_drawn_until_then(tmp_path):
    graph = nx.Graph()
    graph.add_node("post", part=sd.Pivot((0.0, 0.0)))
    graph.add_node("puck", part=sd.Ball(0.1, 1.0))
    graph.add_edge("post", "puck", part=sd.Spring(dist.LogNormal(1.0, 0.2), 0.5))
    scm = sd.SCM(graph)
    world = scm.abduct(scm.simulate(TIME, noise=0.002, seed=0), draws=100, seed=0)
    world = world.do(cut=[("post", "puck")], at=0.4)
    world.predict().save(tmp_path / "forecast")

    def springs(forecast):
        drawn = forecast.plot().collections
        return sum(len(c.get_segments()) for c in drawn if isinstance(c, LineCollection))

    assert springs(world.predict(TIME[:15])) == 1
    assert springs(world.predict()) == springs(sd.load(tmp_path / "forecast")) == 0
    plt.close("all")


def test_too_many_times_are_refused_before_they_are_listed(world):
    with pytest.raises(sd.InputError, match="limit"):
        world.predict(range(10**12))
