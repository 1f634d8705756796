"""The three steps on systems of variables."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import xarray as xr
from equations import RATES, YEARS, cycle, hare_rate, lag, lone, lynx_rate, motor, pelts, predators
from pyro import poutine

import scmdyn as sd

TIME = np.linspace(0, 6, 61)


@pytest.fixture(scope="module")
def world():
    return predators().abduct(pelts(), draws=400, seed=0)


@pytest.fixture(scope="module")
def driven():
    run = lag().simulate(TIME, u=np.sin, tau=0.7, y=0.0, noise=0.01, seed=0)
    return lag().abduct(run, draws=200, seed=0), run


def near(draws, truth, sds=3.5):
    return bool((abs(draws.mean("draw") - truth) <= sds * draws.std("draw") + 1e-9).all())


def flat(posterior):
    return (
        posterior.stack(each=("chain", "draw"))
        .drop_vars(["each", "chain", "draw"])
        .rename(each="draw")
    )


def test_the_posterior_finds_the_rates_and_the_noise(world):
    posterior = flat(world.posterior)
    assert world.diagnostics.ok
    for name, truth in (RATES | {"hare_noise": 0.05, "initial_lynx": 4.0}).items():
        assert near(posterior[name], truth), name
    assert posterior["beta"].std() < 0.06 * RATES["beta"]
    assert "2 variables" in repr(world)


def test_with_no_intervention_it_retraces_the_run(world):
    draws = world.predict().draws
    assert draws["hare"].dims == ("draw", "time")
    assert np.abs(np.log(draws["hare"].median("draw") / cycle()[0])).max() < 0.06


def test_a_hold_replaces_the_equation_from_its_time_on(world):
    factual, held = (
        world.predict().draws,
        world.do(hold={"lynx": 5.0}, at=10, until=12).predict().draws,
    )
    xr.testing.assert_equal(held.sel(time=slice(0, 9.9)), factual.sel(time=slice(0, 9.9)))
    assert (held["lynx"].sel(time=slice(10, 12)) == 5.0).all()
    growth = np.exp(2 * (RATES["alpha"] - 5 * RATES["beta"]))
    after = cycle(YEARS[24:30], (cycle()[0, 20] * growth, 5.0))
    assert near(held["hare"].sel(time=YEARS[24:30]), after[0])


def test_a_value_is_set_once(world):
    draws = world.do(value={"lynx": sd.scale(0.5)}, at=10).predict(YEARS[20:30]).draws
    assert near(draws["lynx"], cycle(YEARS[20:30], cycle()[:, 20] * [1, 0.5])[1])


def test_a_cut_has_a_direction_and_removal_is_cutting(world):
    time = YEARS[:5]
    cut = world.do(cut=[("lynx", "hare")]).predict(time).draws
    assert near(cut["hare"], 30 * np.exp(RATES["alpha"] * time))
    assert near(cut["lynx"], cycle(time, beta=0.0)[1])
    removed = world.do(remove=["lynx"]).predict(time).draws
    np.testing.assert_allclose(removed["hare"], cut["hare"], rtol=1e-5)
    assert removed["lynx"].isnull().all()


def test_a_change_of_rate_ends(world):
    draws = world.do(beta=sd.scale(0.5), at=3, until=5).predict(YEARS[10:16]).draws
    middle = cycle(YEARS[6:11], cycle()[:, 6], beta=RATES["beta"] / 2)[:, -1]
    assert near(draws["hare"], cycle(YEARS[10:16], middle)[0])


def test_when_acts_at_each_draws_own_time():
    scm = lone(lambda x, k: k * x, 1.0, parameters={"k": dist.LogNormal(0, 0.3)})
    with pytest.warns(sd.InferenceWarning, match="rests on the prior"):
        world = scm.abduct(
            pd.DataFrame({"time": [0, 1e-3, 2e-3], "x": 1.0}),
            noise=1.0,
            model_error=0,
            draws=100,
            seed=0,
        )
    k, time = world.posterior["k"].values.reshape(-1, 1), np.array([0.004, 0.012, 0.03])
    draws = world.do(k=sd.scale(-1), when=lambda x: x > 1.01).predict(time).draws
    turn = np.log(1.01) / k
    assert 0.2 < (turn < time[1]).mean() < 0.9
    np.testing.assert_allclose(draws["x"], np.exp(k * np.minimum(time, 2 * turn - time)), atol=2e-6)


def test_when_may_hold_for_a_while(world):
    draws = (
        world.do(hold={"hare": sd.scale(1)}, when=lambda hare: hare > 50, until=8).predict().draws
    )
    np.testing.assert_allclose(draws["hare"].sel(time=slice(2, 8)), 50, rtol=1e-3)
    assert (abs(draws["hare"].sel(time=10) - 50) > 1).all()


def test_a_hidden_variable_keeps_what_the_run_cannot_tell():
    table = pelts().drop(columns="lynx")
    table.loc[5:9, "hare"] = np.nan
    world = predators().abduct(table.set_index("time"), draws=400, seed=0)
    assert world.diagnostics.ok
    assert near(world.predict().draws["lynx"], cycle()[1])
    assert np.log(world.posterior["beta"]).std() > 0.3  # only its product with the lynx shows
    assert near(world.predict().draws["hare"], cycle()[0], 4)


def test_a_product_that_precise_data_fix_leaves_its_factors_as_wide_as_their_priors_say():
    world = predators().abduct(pelts(noise=0.01).drop(columns="lynx"), draws=400, seed=0)
    given_the_product = (0.5**-2 + 1.0**-2) ** -0.5  # the log sds of beta and of the first lynx
    assert np.log(world.posterior["beta"]).std() == pytest.approx(given_the_product, rel=0.15)


def test_the_order_of_the_nodes_and_the_clock_change_nothing(world):
    table = pelts().assign(time=YEARS + 1.7e9)
    other = predators(("lynx", "hare")).abduct(table, draws=400, seed=1).posterior
    for name in RATES:
        apart = other[name].mean() - world.posterior[name].mean()
        assert abs(apart) < 0.4 * other[name].std()


@pytest.mark.parametrize(
    ("other", "course"),
    [
        (2.0, lambda t: 2.0),
        (sd.scale(2), lambda t: 2 * np.interp(t, TIME, np.sin(TIME))),
        (pd.Series([0.0, 6.0], [0.0, 6.0]), lambda t: t),
        (np.cos, np.cos),
    ],
)
def test_another_input(driven, other, course):
    draws = driven[0].do(input={"u": other}).predict().draws
    expected = lag(tau=0.7).simulate(TIME, u=lambda t: course(t) + 0 * t, y=0.0)
    np.testing.assert_allclose(draws["u"][0], expected["u"], atol=1e-12)
    assert near(draws["x"], expected["x"], 4) and draws["x"].std("draw").max() < 0.05


def test_a_forecast_past_the_record_needs_an_input(driven):
    with pytest.raises(sd.InputError, match=r"no value at t = 6\.[01]"):
        driven[0].predict([5, 7])
    draws = driven[0].do(input={"u": 3.0}, at=6).predict([5, 16]).draws
    assert abs(draws["x"].sel(time=16).median() - 3) < 0.02


def test_an_intervention_reaches_only_what_lies_downstream(driven):
    factual, other = (w.predict().draws for w in (driven[0], driven[0].do(value={"y": 5.0}, at=1)))
    np.testing.assert_allclose(other["x"], factual["x"], atol=1e-6)


def test_episodes_pool_with_times_of_their_own():
    runs = [
        lag().simulate(TIME + i / 30, u=u, tau=0.7, noise=0.01, seed=i)
        for i, u in enumerate([1, np.sin])
    ]
    tables = [run[["u", "x", "y"]].to_dataframe().assign(episode=i) for i, run in enumerate(runs)]
    world = lag().abduct(pd.concat(tables), pool=True, draws=200, seed=0)
    posterior = flat(world.posterior)
    assert world.diagnostics.ok and near(posterior["tau"], 0.7)
    assert near(posterior["initial_y"], [run["true_y"][0] for run in runs])


def test_a_wrong_equation_is_flagged():
    scm = lone(lambda x, k: -k * x, dist.Normal(0, 1), parameters={"k": dist.LogNormal(0, 1)})
    with pytest.warns(sd.InferenceWarning, match="'x'"):
        scm.abduct(pd.DataFrame({"time": TIME, "x": np.sin(2 * TIME)}), draws=100, seed=0)


def test_bad_data_are_named():
    with pytest.warns(sd.InferenceWarning, match=r"\['Lynx'\].*lack \['lynx'\]"):
        poutine.trace(predators().model)(pelts().rename(columns={"lynx": "Lynx"}))
    for table, words in [
        (pelts().rename(columns={"time": "year"}), 'called "time"'),
        (pelts().assign(lynx=0.0), "above zero"),
        (pelts().assign(lynx="many"), "one number for each time"),
        (pd.concat([pelts()] * 2), "several rows"),
        (pelts()[["time"]], "none of the graph's variables"),
    ]:
        with pytest.raises(sd.InputError, match=words):
            predators().abduct(table)


def test_bad_interventions_are_named(world):
    for call, words in [
        ({"lynx": 3.0}, "hold="),
        ({"hold": {"fox": 1}}, "no variable 'fox'"),
        ({"value": {"lynx": -1.0}}, "zero or more"),
        ({"value": {"lynx": 1.0}, "until": 3}, "cannot be put back"),
        ({"beta": 0.1, "at": 3, "until": 2}, "later than"),
        ({"beta": 0.1, "when": lambda fox: fox > 1}, "no name 'fox'"),
        ({"beta": 0.1, "when": lambda lynx: lynx}, "true or false"),
        ({"cut": [("lynx", "lynx")]}, "no edge"),
    ]:
        with pytest.raises(sd.InputError, match=words):
            world.do(**call)


def test_questions(world):
    def last(draws):
        return draws["hare"].sel(time=2.0)

    effect = world.effect(last, alpha=sd.scale(1.1), time=YEARS[:5])
    assert near(effect, cycle(alpha=1.1 * RATES["alpha"])[0, 4] - cycle()[0, 4])
    ranking = sd.attribute(world, last, time=YEARS[:5], points=3, draws=20).ranking
    assert ranking.index[0] == "alpha" and "value[hare]" in ranking.index
    assert world.predict().probability(lambda d: d["hare"].max("time") > 50) == 1.0


def test_arviz_and_pyro(world):
    data = world.to_arviz()
    assert {"beta", "hare_noise", "initial_hare"} <= set(az.summary(data).index)
    assert data["posterior_predictive"]["lynx"].shape[-1] == len(YEARS)
    guided = poutine.trace(world.guide).get_trace()
    trace = poutine.trace(poutine.replay(world.model, guided)).get_trace()
    states, sd_ = trace.nodes["states"]["value"][:, 0, 1], trace.nodes["hare_noise"]["value"]
    site, reference = trace.nodes["hare"], dist.LogNormal(states.log(), sd_)
    expected = reference.log_prob(site["value"].flatten()).sum()
    assert site["fn"].log_prob(site["value"]) == pytest.approx(expected, abs=1.0)


def test_calibration():
    like = lag().simulate(TIME[::3], u=np.sin, noise=0.02, seed=0)
    found = lag().calibrate(like, scenes=4, draws=40, do={"hold": {"x": 1.0}, "at": 3}, seed=0)
    assert found.ranks["forecast"].dims == ("scene", "time", "variable")
    assert "forecast values" in found.verdict


def test_plots(world, driven):
    ax = world.do(hold={"lynx": 5.0}, at=10).predict().plot()
    assert [each.get_ylabel() for each in ax.figure.axes] == ["hare", "lynx"]
    assert len(lag().plot(driven[1]).figure.axes) == 3
    assert len(driven[0].predict().plot(plt.subplots()[1], variables=["x", "u"]).collections) == 2
    plt.close("all")


def test_saving(world, tmp_path):
    def many(hare):
        return hare > 50

    functions = {"hare_rate": hare_rate, "lynx_rate": lynx_rate, "many": many}
    changed = world.do(beta=0.04, when=many)
    changed.save(tmp_path / "world")
    forecast = changed.predict(YEARS[:6])
    again = sd.load(tmp_path / "world", functions=functions).predict(YEARS[:6])
    xr.testing.assert_equal(again.draws, forecast.draws)
    with pytest.raises(sd.InputError, match="node 'hare' gives other"):
        wrong = {"hare_rate": lambda hare, lynx, alpha, beta: alpha * hare}
        sd.load(tmp_path / "world", functions=functions | wrong)
    forecast.save(tmp_path / "forecast")
    xr.testing.assert_equal(sd.load(tmp_path / "forecast").band(), forecast.band())


def test_a_variable_beside_a_body(tmp_path):
    time, start = TIME[:41] / 2, {"position": [[0.0]], "velocity": [[0.0]]}
    run = motor().simulate(time, voltage=lambda t: 1 + t, noise=0.003, seed=0, **start)
    world = motor(dist.LogNormal(0, 1)).abduct(run.drop_vars("current"), draws=200, seed=0)
    assert world.diagnostics.ok and near(flat(world.posterior)["mass"], 2.0)
    forecast = world.do(input={"voltage": sd.scale(0.5)}).predict()
    truth = motor().simulate(time, voltage=lambda t: (1 + t) / 2, **start)
    assert near(forecast.draws["position"], truth["position"], 4)
    assert near(forecast.draws["current"], truth["current"], 4)
    stopped = world.do(hold={"current": 0.0}, when=lambda ball: ball.position[..., 0] > 0.3)
    speed = stopped.predict([1.0, 1.2]).draws["velocity"]
    assert abs(speed.diff("time")).median() < 0.01
    forecast.save(tmp_path / "forecast")
    sd.load(tmp_path / "forecast").plot()
    motor().plot(run)
    assert world.predict().probability(sd.outcomes.touches("ball", "wall")) == 1
    plt.close("all")
