"""What `fit` leaves behind: runs that disagree, joint priors, uneven noise and far origins."""

import warnings

import networkx as nx
import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scenes import head_on
from test_fit import TIME, beads, coasting, dataset, forecast, quantile

import scmdyn as sd

pytestmark = pytest.mark.filterwarnings("error::scmdyn.InferenceWarning")

WIDE = dist.LogNormal(0.0, 0.5)
APART = dataset(np.stack([-TIME, 0.7 + TIME], -1)[None, ..., None], noise=2e-3)


def two(first=1.0, second=WIDE, restitution=0.8):
    graph = nx.Graph()
    for body, mass in enumerate([first, second]):
        graph.add_node(body, part=sd.Ball(0.1, mass))
    graph.add_edge(0, 1, part=sd.Contact(restitution))
    return sd.SCM(graph)


def strikes(ratios, noise=2e-3, seed=0):
    paths = np.array([head_on(TIME, ratio, 0.8) for ratio in ratios])
    return dataset(paths[..., None], noise=noise, seed=seed)


def interval(scm, site="mass[1]"):
    return [quantile(scm.fitted.priors[site], share) for share in (0.05, 0.95)]


def drawn(scm, count=2000):
    position = np.arange(len(scm.graph), dtype=float)[:, None]
    return scm.simulate([0.0], position=position, episodes=count, seed=0)


def ratios(scm):
    mass = drawn(scm).mass.values
    return mass[:, 1] / mass[:, 0]


# Runs that disagree


def test_names_what_the_runs_do_not_share_and_covers_its_spread(tmp_path):
    masses, scm = np.linspace(1, 2, 6), two(restitution=dist.Uniform(0.0, 1.0))
    with pytest.warns(sd.InferenceWarning, match=r"do not share mass\[1\] \(sd [\d.]+\)\."):
        scm.fit(strikes(masses), seed=0)
    low, high = interval(scm)
    assert 0.7 < low < 1 < 2 < high < 3
    assert scm.fitted.spreads == pytest.approx({"mass[1]": masses.std(ddof=1)}, rel=0.25)
    assert_allclose(interval(scm, "restitution[0-1]"), 0.8, atol=0.01)
    assert scm.fitted.error < 2.2e-3
    # One more run says nothing against that spread.
    scm.save(tmp_path / "scm")
    assert interval(sd.load(tmp_path / "scm").fit(strikes([1.2]), seed=0)) == [low, high]


@pytest.mark.parametrize("spread", [0.0, 0.2])
def test_the_new_prior_holds_a_further_run(spread):
    """Under a calibrated prior, the truth's quantile is uniform."""
    rng, shares, alarms = np.random.default_rng(0), [], 0
    for trial in range(20):
        *masses, further = rng.lognormal(0, 0.4) * rng.lognormal(0, spread, 6)
        with warnings.catch_warnings(action="ignore", category=sd.InferenceWarning):
            scm = two().fit(strikes(masses, seed=trial), seed=0)
        shares.append(float((drawn(scm, 400).mass[:, 1] < further).mean()))
        alarms += bool(scm.fitted.spreads)
    distances = np.abs(np.array(shares) - 0.5)
    assert np.mean(distances < 0.45) >= 0.75
    assert np.mean(distances < 0.25) <= 0.8
    assert alarms >= 19 if spread else alarms <= 1


def test_a_run_that_contradicts_an_earlier_fit_widens_its_prior():
    scm = two().fit(strikes([1.0]), seed=0)
    with pytest.warns(sd.InferenceWarning, match="earlier fits do not share mass"):
        low, high = interval(scm.fit(strikes([2.0], seed=1), seed=0))
    assert low < 1 < 2 < high


def test_many_runs_lead_beyond_what_one_noisy_run_taught():
    scm = two().fit(strikes([1.0], noise=0.01), seed=0)
    with warnings.catch_warnings(action="ignore", category=sd.InferenceWarning):
        low, high = interval(scm.fit(strikes([1.4] * 30, noise=1e-3, seed=1), seed=0))
    assert low < 1.402 and high > 1.398


def test_a_network_is_not_spoilt_by_runs_that_disagree():
    """Beads under quadratic drag, which the graph lacks, strike others of many masses."""
    rng = np.random.default_rng(0)
    start = {"position": [[0.0], [0.45]], "velocity": rng.uniform(1, 2, (16, 1, 1)) * [[1], [0]]}
    mass = np.column_stack([np.ones(16), np.linspace(1, 2, 16)])
    lab = beads(count=2, radius=0.1, edge=sd.Contact(0.8), drag=0.5)
    runs = lab.simulate(TIME[:24], **start, mass=mass, noise=1e-3, seed=0)[["position"]]
    graph, force = two().graph, sd.NeuralForce(inputs=["velocity", "mass"])
    for body in graph:
        graph.nodes[body]["part"] = graph.nodes[body]["part"], force
    with pytest.warns(sd.InferenceWarning, match=r"do not share mass\[1\]"):
        scm = sd.SCM(graph).fit(runs, steps=5, seed=0)
    low, high = interval(scm)
    assert 0.8 < low < 1.1 < 1.9 < high < 2.6
    new = [[0], [5]], [[1.5], [0.5]], TIME[:24]
    ours, true = (forecast(each, *new, mass=[1, 1.5]).position for each in (scm, lab))
    assert_allclose(ours.mean("episode"), true[0], atol=5e-3)


@pytest.mark.parametrize("noise", [0.0, 2e-3], ids=["measured states", "positions alone"])
def test_pairs_that_disagree(noise):
    mass = np.column_stack([np.ones(6), np.linspace(1, 2, 6)])
    start = {"position": [[0.0], [0.41]], "velocity": [[1.0], [0.0]], "episodes": 6, "noise": noise}
    runs = [two().simulate(TIME[:17], **start, mass=mass * [1, k], seed=k) for k in (1, 2)]
    with pytest.warns(sd.InferenceWarning, match=r"do not share mass\[1\] \(sd [\d.]+\)\."):
        scm = two().fit(*runs, changed={"mass": [1]}, steps=6, seed=0)
    low, high = interval(scm)
    assert low < 1 < 2 < high < 3
    assert scm.fitted_intervention["mass"][1].amount == pytest.approx(2, rel=0.06)


def test_real_gliders_share_their_masses_and_not_their_restitution(data_folder):
    folder = data_folder / "real" / "collide-airtrack"
    table = pd.read_csv(folder / "runs.csv")
    tracks = [pd.read_csv(folder / "tidy" / f"{name}.csv") for name in table.run]
    position = xr.concat([t.set_index(["time", "body"]).x.to_xarray() for t in tracks], "episode")
    graph = two(restitution=dist.Uniform(0.0, 1.0)).graph
    for body, mass in enumerate([0.2886, dist.LogNormal(-1.2, 0.5)]):
        graph.nodes[body]["part"] = sd.Ball(dist.LogNormal(np.log(0.075), 0.15), mass)
    runs = position.expand_dims("axis", -1).to_dataset(name="position")
    low, high = interval(sd.SCM(graph).fit(runs, pool={"mass"}, seed=0))
    assert high / low < 1.15
    with pytest.warns(sd.InferenceWarning, match="do not share.*restitution"):
        scm = sd.SCM(graph).fit(runs, seed=0)
    assert "mass[1]" not in scm.fitted.spreads
    low, high = interval(scm, "restitution[0-1]")
    assert low < table.restitution_fit.min() < table.restitution_fit.max() < high


# Posteriors that carry


@pytest.mark.parametrize(("mass", "rtol"), [(WIDE, 0.03), (dist.Uniform(0.3, 4.0), 0.08)])
def test_a_ratio_of_masses_is_kept_through_a_later_fit_and_a_file(mass, rtol, tmp_path):
    """Under uniform priors the ridge is curved, and a few Gaussians hold it less closely."""
    scm = two(mass, mass).fit(strikes([2.0]), seed=0)
    assert_allclose(np.quantile(ratios(scm), [0.05, 0.95]), 2, rtol=rtol)
    scm.save(tmp_path / "scm")
    later = sd.load(tmp_path / "scm").fit(APART, seed=0)
    assert_allclose(np.quantile(ratios(later), [0.05, 0.95]), 2, rtol=rtol)
    assert float(np.log(drawn(later).mass[:, 0]).std()) > 0.25


def test_two_fits_teach_what_one_on_both_runs_does():
    runs = strikes([2.0, 2.0])
    once, twice = two(WIDE, WIDE).fit(runs, seed=0), two(WIDE, WIDE)
    for episode in (0, 1):
        twice.fit(runs.isel(episode=episode), seed=0)
    ours, theirs = np.log(ratios(twice)), np.log(ratios(once))
    assert ours.mean() == pytest.approx(theirs.mean(), abs=0.3 * theirs.std())
    assert ours.std() == pytest.approx(theirs.std(), rel=0.15)


def test_listed_values_are_learned_jointly():
    listed = sd.OneOf([1, 2, 4, 8])
    scm = two(listed, listed).fit(strikes([2.0]), seed=0).fit(APART, seed=0)
    assert_allclose(scm.fitted.priors["mass[0]"].probs, [1 / 3, 1 / 3, 1 / 3, 0], atol=0.04)
    assert np.mean(ratios(scm) == 2) > 0.99


@pytest.mark.parametrize("noise", [0.03, 0.05])
def test_listed_values_get_the_probabilities_of_linear_regression(noise):
    """Zero is among them, and the start is free."""
    data = dataset((-0.1 * TIME**2)[None, :, None, None], noise=noise, seed=1)
    values, chances = np.array([-0.4, -0.2, 0.0]), np.array([0.2, 0.3, 0.5])
    scm = beads(gravity=(sd.OneOf(values, chances),)).fit(data, seed=0)
    coefficients, covariance = np.polyfit(TIME, data.position.squeeze(), 2, cov=True)
    chances *= np.exp(-((values / 2 - coefficients[0]) ** 2) / (2 * covariance[0, 0]))
    assert_allclose(scm.fitted.priors["gravity[0]"].probs, chances / chances.sum(), atol=0.1)


@pytest.mark.parametrize("drag", [0.0, 0.5])
def test_a_value_that_cannot_be_negative_may_be_found_to_be_zero(drag):
    path = (1 - np.exp(-drag * TIME)) / drag if drag else TIME
    for seed in range(3):
        data = dataset(path[None, :, None, None], noise=1e-3, seed=seed)
        assert (drawn(beads(drag=sd.OneOf([0, 0.5])).fit(data, seed=0)).drag == drag).mean() > 0.99


def test_says_when_no_listed_value_fits():
    with pytest.warns(sd.InferenceWarning, match=r"listed for mass\[1\].*suggest (2\.9|3)"):
        two(second=sd.OneOf([1, 2, 4])).fit(strikes([3.0]), seed=0)


def test_both_modes_are_kept():
    def pull(state, k):
        return k**2 + 0 * state.position

    data = dataset((TIME[:6] ** 2 / 2)[None, :, None, None], TIME[:6], noise=1e-5)
    scm = beads(sd.Force(pull, parameters={"k": dist.Normal(0.0, 1.0)})).fit(data, seed=0)
    k = drawn(scm).force_k.values
    assert np.mean(k > 0) == pytest.approx(0.5, abs=0.1)
    assert_allclose(np.quantile(np.abs(k), [0.01, 0.99]), 1, atol=0.08)


def test_a_network_makes_up_for_the_draw_of_an_unknown_that_it_can_stand_in_for():
    speed = np.linspace(0.5, 2, 8)[:, None]
    data = dataset(coasting(speed, 0.8)[..., None, None], noise=1e-3)
    scm = beads(sd.NeuralForce(inputs=["velocity"]), drag=dist.Normal(0.5, 0.1)).fit(data, seed=0)
    runs = forecast(scm, [[0]], [[1.5]])
    assert float(runs.drag.std()) > 0.05  # which alone would move the end by 0.02
    assert_allclose(runs.position[:, -1].quantile([0.05, 0.95]), coasting(1.5, 0.8)[-1], atol=5e-3)


def test_what_changed_starts_from_listed_values_and_keeps_the_rest_of_the_belief():
    scm = two(WIDE, WIDE, sd.OneOf([0.5, 0.8])).fit(strikes([2.0] * 3), seed=0)
    runs = dataset(np.tile(head_on(TIME, 2.0, 0.5)[..., None], (3, 1, 1, 1)), noise=2e-3)
    change = sd.what_changed(scm, runs, among=["restitution", "mass[1]"], seed=0)
    assert change.mechanism == "restitution[0-1]"
    assert_allclose(np.quantile(ratios(change.refit()), [0.05, 0.95]), 2, rtol=0.04)


# position_sd


def blurred(data, seed=0):
    """Two frames in three are thirty times noisier than the third."""
    sds = xr.DataArray(np.where(np.arange(data.sizes["time"]) % 3, 0.03, 0.001), dims="time")
    errors = np.random.default_rng(seed).standard_normal(data.position.shape)
    return data.assign(
        position=data.position + data.position.copy(data=errors) * sds, position_sd=sds
    )


@pytest.mark.parametrize("sides", [1, 2], ids=["runs", "pairs"])
def test_position_sd_gives_the_posterior_of_weighted_regression(sides):
    fall = dataset((-1.5 * TIME**2)[None, :, None, None])
    runs = [blurred(fall, seed) for seed in range(sides)]
    prior = beads(gravity=(dist.Normal(0.0, 10.0),)).fit(*runs, seed=0).fitted.priors["gravity[0]"]
    mean = np.mean([run.position.squeeze() for run in runs], axis=0)
    best, covariance = np.polyfit(TIME, mean, 2, w=1 / runs[0].position_sd.values, cov="unscaled")
    sd_ = 2 * np.sqrt(covariance[0, 0] / sides)
    assert float(prior.mean) == pytest.approx(2 * best[0], abs=0.3 * sd_)
    assert float(prior.stddev) == pytest.approx(sd_, rel=0.4)


def test_position_sd_shows_a_change_that_the_noise_would_hide():
    runs = blurred(dataset((-1.5 * TIME**2)[None, :, None, None]))
    change = sd.what_changed(beads(gravity=(-2.8,)), runs, tolerance=0.001, seed=0)
    assert change.mechanism == "gravity" and change.probability > 0.99


def test_the_memory_keeps_position_sd():
    runs = blurred(dataset(coasting(np.array([[1.0], [2.0]]), 0.8)[..., None, None]))
    scm = beads(sd.NeuralForce(inputs=["velocity"])).fit(runs, memory=1, steps=2, seed=0)
    assert_allclose(scm.memory["fit"][0].position_sd.squeeze(), runs.position_sd)


# The origins of the clock and of space


def moved(data, clock, place):
    return data.assign(position=data.position + place).assign_coords(time=data.time + clock)


@settings(max_examples=4)
@given(st.sampled_from([1.7e9, -3e7]), st.sampled_from([1e6, -2e5]))
def test_a_fit_is_the_same_from_any_origin(clock, place):
    runs = strikes([2.0, 2.0])
    near, far = (two(WIDE, WIDE).fit(each, seed=0) for each in (runs, moved(runs, clock, place)))
    assert_allclose(interval(far), interval(near), rtol=0.01)
    assert_allclose(
        np.quantile(ratios(far), [0.1, 0.9]), np.quantile(ratios(near), [0.1, 0.9]), 1e-3
    )
    assert far.fitted.window == pytest.approx(near.fitted.window, rel=1e-5)


def test_pairs_and_changes_are_the_same_from_any_origin():
    start = {"position": [[0.0], [0.41]], "velocity": [[1.0], [0.0]]}
    pairs = [two().simulate(TIME[:17], **start, mass=[1, mass]) for mass in (1.5, 3.0)]
    scm = two().fit(*(moved(run, 1.7e9, 1e6) for run in pairs), changed={"mass": [1]}, seed=0)
    assert_allclose(interval(scm), 1.5, rtol=1e-3)
    assert scm.fitted_intervention["mass"][1].amount == pytest.approx(2, rel=1e-3)
    runs = strikes([2.0] * 2)
    near, far = (
        sd.what_changed(two(second=2.0, restitution=0.6), each, seed=0)
        for each in (runs, moved(runs, 1.7e9, 1e6))
    )
    assert near.mechanism == "restitution[0-1]"
    assert repr(far) == repr(near)


def test_a_network_and_its_replay_are_the_same_from_any_origin():
    speed, ends = np.linspace(0.5, 2, 6)[:, None], []
    runs = dataset(coasting(speed, 0.8, TIME[:16])[..., None, None], TIME[:16], noise=1e-3)
    for clock, place in [(0.0, 0.0), (1.7e9, 1e6)]:
        priors = [sd.CausalPrior("time", slope=0)]
        scm = beads(sd.NeuralForce(inputs=["time", "position", "velocity"], priors=priors))
        for episodes in ([0, 2, 4], [1, 3, 5]):
            own = moved(runs.isel(episode=episodes), clock, place)
            scm.fit(own, memory=1, rehearsals=2, steps=2, seed=0)
        run = forecast(scm, [[place]], [[1.5]], clock + TIME[:16], neural_deviation=0)
        ends.append(run.position[0, -1].item() - place)
    assert ends[1] == pytest.approx(ends[0], abs=2e-4)
    assert ends[0] == pytest.approx(coasting(1.5, 0.8)[15], abs=3e-3)


# Wrong models


def sprung(stiffness):
    return beads(count=2, edge=sd.Spring(stiffness, 1.0))


SWINGS = dataset(
    (((1 + 0.3 * np.cos(4 * TIME)) / 2)[:, None] * [-1, 1])[None, ..., None], noise=1e-3
)


def test_a_spring_that_is_far_too_stiff_is_refused():
    with pytest.raises(sd.InputError, match="stiffnesses"):
        sprung(dist.LogNormal(18.0, 0.5)).fit(SWINGS.isel(episode=[0]), seed=0)


def test_a_prior_whose_median_is_wild_may_still_hold_the_truth():
    data = dataset((-1.5 * TIME**2)[None, :, None, None], noise=1e-3)
    scm = beads(gravity=(dist.Normal(1e3, 2e3),)).fit(data, seed=0)
    assert_allclose(interval(scm, "gravity[0]"), -3, atol=0.03)
