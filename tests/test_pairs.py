"""Fitting on pairs of runs. The truth comes from the compiled engine or the paper's simulator."""

import networkx as nx
import numpy as np
import pyro.distributions as dist
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose

import scmdyn as sd
from scmdyn.learning.pairs.descent import Descent
from scmdyn.learning.pairs.difference import DifferenceNetwork
from scmdyn.learning.pairs.equations import Errors
from scmdyn.learning.pairs.variables import Settings
from scmdyn.learning.pairs.windows import pairs_of, windows_of
from scmdyn.model.reading import runs_of

pytestmark = pytest.mark.filterwarnings("error::scmdyn.InferenceWarning")

TIME = np.arange(41) * 0.01
TRUTH = {"mass": [1.0, 2.0, 0.7], "restitution": 0.8}
HEAVIER = {"mass": [1.0, 2.0, 2.1]}
STEPS = 10  # enough to converge; the tests that give none cover the rule for stopping


def balls(timing="step", unit=1.0, **more):
    given = {
        "mass": [1.0, dist.LogNormal(0, 1), dist.LogNormal(0, 1)],
        "restitution": sd.Shared("bounce", dist.Uniform(0, 1)),
    }
    size = {"radius": 0.12 * unit, "box": (unit, unit)}
    return sd.systems.bouncing_balls(3, timing=timing, **size, **given | more)


def paired(scm, truth=TRUTH, episodes=12, noise=0.0, **changes):
    common = {"time": TIME, "episodes": episodes, "noise": noise}
    return scm.simulate(seed=1, **common, **truth), scm.simulate(
        seed=2, **common, **truth | changes
    )


def median(scm, site):
    return float(scm.fitted.priors[site].icdf(torch.tensor(0.5)))


def learned(scm):
    return [median(scm, site) for site in ("mass[1]", "mass[2]", "bounce")]


def factor(scm):
    return scm.fitted_intervention["mass"][2].amount


# The three types


@pytest.mark.parametrize("timing", ["step", "event"])
def test_type_1_learns_the_values_and_finds_no_change(timing):
    scm = balls(timing)
    assert scm.fitted_intervention is None
    assert scm.fit(*paired(scm), seed=0, steps=STEPS) is scm
    assert_allclose(learned(scm), [2.0, 0.7, 0.8], rtol=1e-3)
    assert scm.fitted_intervention == {}


@pytest.mark.parametrize("difference", ["dynamics", "network", None])
def test_type_2_learns_the_change_and_forecasts_new_runs(difference):
    scm = balls()
    scm.fit(
        *paired(scm, **HEAVIER), changed={"mass": [2]}, difference=difference, seed=0, steps=STEPS
    )
    assert_allclose([*learned(scm), factor(scm)], [2.0, 0.7, 0.8, 3.0], rtol=1e-3)
    truth = balls().simulate(TIME, episodes=9, seed=3, **TRUTH | HEAVIER)
    start = {"position": truth.position.isel(time=0), "velocity": truth.velocity.isel(time=0)}
    forecast = scm.simulate(TIME, seed=0, **start, **scm.fitted_intervention)
    assert_allclose(forecast.position, truth.position, atol=2e-3)


@pytest.mark.parametrize("marked", [True, False], ids=["not present", "no track"])
def test_type_3_finds_the_removed_body(marked):
    scm = balls()
    factual, other = paired(scm, remove=[1])
    scm.fit(factual, other if marked else other.drop_vars("present").drop_sel(body=[1]), seed=0)
    assert scm.fitted_intervention == {"remove": [1]}
    assert_allclose(learned(scm), [2.0, 0.7, 0.8], rtol=1e-3)
    assert scm.fitted.error < 1e-6


@pytest.mark.parametrize(
    ("changed", "new"),
    [
        ({"gravity": None}, {"gravity": (1.0, -3.0)}),
        ({"shared": ["bounce"]}, {"shared": {"bounce": 0.3}}),
        ({"restitution": ("left", 0)}, {"restitution": {(0, "left"): 0.3}}),
        ({"drag": 1}, {"drag": {1: 0.7}}),
    ],
)
def test_other_parameters_come_back_as_their_new_values(changed, new):
    scm = balls(mass=TRUTH["mass"])
    truth = {"shared": {"bounce": 0.8}}
    scm.fit(*paired(scm, truth, **new), changed=changed, seed=0, steps=STEPS)
    ((name, found),) = scm.fitted_intervention.items()
    assert found == pytest.approx(new[name], rel=1e-3)


def test_each_pair_may_have_masses_of_its_own():
    scm, mass = balls(), np.random.default_rng(0).lognormal(0, 0.5, (24, 3))
    mass[:, 0] = 1.0
    factual, other = paired(scm, TRUTH | {"mass": mass}, 24, mass=mass * [1, 1, 3])
    other = other.isel(episode=slice(None, None, -1))  # pairs are matched by label
    scm.fit(factual, other, changed={"mass": [2]}, pool={"bounce"}, seed=0)
    assert set(scm.fitted.priors) == {"bounce"}
    assert_allclose([median(scm, "bounce"), factor(scm)], [0.8, 3.0], rtol=1e-2)


def test_a_friction_that_starts_beyond_a_ridge_is_still_found():
    scm = balls(mass=TRUTH["mass"], friction=sd.Shared("grip", dist.Uniform(0.0, 2.0)))
    scm.fit(*paired(scm, {"shared": {"bounce": 0.95, "grip": 0.05}}), seed=0)
    assert_allclose([median(scm, "bounce"), median(scm, "grip")], [0.95, 0.05], rtol=1e-3)


def test_a_neural_potential_learns_gravity():
    real = sd.systems.chained_pendulums(2, mass=1.0, restitution=0.7, timing="step")
    graph = sd.systems.chained_pendulums(2, mass=1.0, restitution=0.7, gravity=None).graph
    potential = sd.NeuralForce(conservative=True)
    for bob in range(2):
        graph.nodes[bob]["part"] = graph.nodes[bob]["part"], potential
    scm = sd.SCM(graph, timing="step").fit(*paired(real, {}), seed=0, steps=15)
    truth = real.simulate(TIME, episodes=9, seed=3)
    start = {"position": truth.position.isel(time=0), "velocity": truth.velocity.isel(time=0)}
    errors = np.abs(scm.simulate(TIME, seed=0, **start).position - truth.position)
    assert errors.max(["time", "body", "axis"]).median() < 2e-3  # bobs fall about 0.5
    assert scm.fitted.validation_error < 1e-4


def test_the_papers_own_pairs_give_their_mass_ratio(data_folder):
    data, coords = np.load(data_folder / "paper" / "cp3_type2.npz"), {"time": np.arange(100) / 100}
    dims, fields = ("episode", "time", "body", "axis"), ("position", "velocity")
    runs = [
        xr.Dataset({x: (dims, data[f"{side}_{x}"][:6]) for x in fields}, coords)
        for side in ("factual", "counterfactual")
    ]
    scm = sd.systems.chained_pendulums(
        3,
        mass=[0.1, dist.LogNormal(-1, 1), dist.LogNormal(-1, 1)],
        restitution=sd.Shared("bounce", dist.Beta(5, 2)),
        friction=sd.Shared("grip", dist.LogNormal(-2, 1)),
        timing="step",
    ).fit(*runs, changed={"mass": [2]}, seed=0)
    found = [*learned(scm), median(scm, "grip"), factor(scm)]
    assert_allclose(found, [0.1, 0.2, 0.5, 0.5, 0.5], rtol=2e-3)


# Noisy positions


def test_noisy_positions_alone_are_enough():
    scm = balls("event")
    runs = paired(scm, episodes=30, noise=0.003, **HEAVIER)
    scm.fit(*runs, changed={"mass": [2]}, seed=0)
    assert_allclose([*learned(scm), factor(scm)], [2.0, 0.7, 0.8, 3.0], rtol=0.05)
    assert scm.simulate(TIME, seed=0, **scm.fitted_intervention).mass[2] == pytest.approx(2.1, 0.1)
    with pytest.raises(sd.InputError, match="leave difference out"):
        scm.fit(*runs, difference="network")


def test_positions_alone_with_a_removed_body_and_unknowns_for_each_pair():
    scm, mass = balls("event"), np.random.default_rng(0).lognormal(0, 0.5, (12, 3))
    mass[:, 0] = 1.0
    factual, other = paired(scm, TRUTH | {"mass": mass}, noise=0.001, remove=[1])
    scm.fit(factual, other.drop_sel(body=[1]), pool={"bounce"}, seed=0)
    assert scm.fitted_intervention == {"remove": [1]}
    assert median(scm, "bounce") == pytest.approx(0.8, abs=0.01)


# The equations


def terms(scm, factual, other, difference):
    """The errors `[window, term, frame, body, :]` of a model with no unknowns."""
    scene = scm._scene
    pairs = pairs_of(scene, runs_of(scene, factual), other)
    windows, extra = windows_of(pairs, 4), 0
    if difference == "network":
        difference = DifferenceNetwork(pairs[0][0], np.ones(4), np.random.default_rng(0))
        extra = len(difference.spread)
    values = torch.tensor(scene.known).expand(len(windows), -1)
    settings = Settings(values, values, None, torch.zeros(len(windows), extra))
    return Errors(scene, np.ones(4), difference, "fast")(settings, windows).numpy()


@pytest.mark.parametrize("difference", ["dynamics", "network"])
def test_equation_4_carries_over_what_the_model_misses_in_both_runs(difference):
    scm = sd.systems.bouncing_balls(1, mass=1.0, box=None, timing="step")
    errors = terms(scm, *paired(scm, {"gravity": (0, -10)}), difference)
    # The model has no gravity, so it lags by g t² / 2 and g t since its last measured state.
    for term, frames in enumerate([np.ones(4), np.arange(1, 5), np.zeros(4)]):
        time = 0.01 * frames
        expected = np.column_stack([0 * time, 5 * time**2, 0 * time, 10 * time])
        assert_allclose(errors[:, term, :, 0] - expected, 0, atol=1e-12)


@pytest.mark.parametrize("timing", ["step", "event"])
def test_the_true_model_has_no_error_in_any_term(timing):
    scm = balls(timing, **TRUTH)
    assert np.abs(terms(scm, *paired(scm, {}), "dynamics")).max() < 1e-5


# Laws


def test_the_seed_fixes_the_answer_and_units_do_not_matter():
    runs, found = paired(balls(), **HEAVIER), []
    before = torch.random.get_rng_state(), np.random.get_bit_generator().state["state"]["pos"]
    for unit, tick in [(1.0, 1.0), (1.0, 1.0), (1024.0, 0.125)]:
        scaled = [
            xr.Dataset(
                {"position": r.position * unit, "velocity": r.velocity * unit / tick}
            ).assign_coords(time=TIME * tick)
            for r in runs
        ]
        scm = balls(unit=unit).fit(*scaled, changed={"mass": [2]}, seed=5, steps=4)
        found.append([*learned(scm), factor(scm)])
    assert found[0] == found[1]
    assert_allclose(found[2], found[0], rtol=1e-6)
    assert torch.equal(before[0], torch.random.get_rng_state())
    assert before[1] == np.random.get_bit_generator().state["state"]["pos"]


def test_what_the_runs_do_not_show_stays_unknown():
    graph = balls().graph
    graph.remove_edges_from([(0, 2), (1, 2)])
    scm = sd.SCM(graph, timing="step")
    with pytest.warns(sd.InferenceWarning, match="mass of body 2 hardly affects"):
        scm.fit(*paired(scm, **HEAVIER), changed={"mass": [2]}, seed=0)
    assert scm.fitted.priors["mass[2]"].scale == pytest.approx(1.0, abs=0.05)
    assert scm.fitted.priors["mass[1]"].scale < 1e-3


def test_a_change_that_is_not_named_is_noticed():
    scm = balls()
    with pytest.warns(sd.InferenceWarning, match="changed= names everything"):
        scm.fit(*paired(scm, gravity=(0, -10)), seed=0, steps=6)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:cvxpylayers", "ignore:The fitted model")
def test_the_layer_and_a_named_device_train_as_the_defaults_do():
    runs, found = paired(balls(), episodes=3), []
    for options in ({}, {"solver": "cvxpylayers"}, {"device": "cpu"}):
        scm = balls(mass=TRUTH["mass"]).fit(*runs, seed=0, steps=2, difference=None, **options)
        found.append(median(scm, "bounce"))
    assert found[0] > 0.6
    assert_allclose(found, found[0], rtol=1e-3)


# Failures


def test_an_interrupted_fit_changes_nothing_and_says_so(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    scm = balls()
    before = scm.simulate(TIME, seed=0)
    monkeypatch.setattr(Descent, "advance", interrupt)
    with pytest.raises(KeyboardInterrupt, match="keeps its earlier weights"):
        scm.fit(*paired(scm))
    assert scm.fitted_intervention is None
    assert scm.simulate(TIME, seed=0).identical(before)


def test_a_model_that_blows_up_is_an_error():
    graph = nx.Graph(balls().graph)
    graph.add_edge(0, 1, part=sd.Spring(dist.LogNormal(25, 0.1), 0.3))
    with pytest.raises(sd.InputError, match="diverged"):
        sd.SCM(graph, timing="step").fit(*paired(balls()), steps=3)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"changed": ["mass"]}, "takes a dict"),
        ({"changed": {"mas": [2]}}, "Did you mean 'mass'"),
        ({"changed": {"mass": [7]}}, "no mass for body 7"),
        ({"changed": {"mass": {2: 3.0}}}, "learns by how much"),
        ({"changed": {"restitution": [(0, 9)]}}, "no edge"),
        ({"changed": {"velocity": [0]}}, "found in the data"),
        ({"difference": "g"}, "no difference 'g'"),
        ({"solver": "cvxpy"}, "no solver"),
        ({"pool": False}, "nothing to fit"),
        ({"steps": 0}, "steps must be"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(sd.InputError, match=words):
        balls().fit(*paired(balls(), episodes=2), **options)


def test_runs_that_are_not_pairs_are_refused():
    scm = balls()
    factual, other = paired(scm, episodes=3)
    for wrong, words in [
        (other.isel(episode=[0, 1]), "episode 2 is only among one"),
        (other.isel(time=slice(20)), "same frames"),
        (other.position.values, "must be an xarray Dataset"),
    ]:
        with pytest.raises(sd.InputError, match=words):
            scm.fit(factual, wrong)
    with pytest.raises(sd.InputError, match="Pass the second runs"):
        scm.fit(factual, changed={"mass": [2]})
