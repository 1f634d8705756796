"""Variables move as scipy and closed forms say."""

import math

import networkx as nx
import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from equations import RATES, YEARS, cycle, lag, lone, motor, predators, solved
from hypothesis import given
from hypothesis import strategies as st

import scmdyn as sd

TIME = np.linspace(0, 4, 9)


def test_predators_follow_scipy():
    run = predators().simulate(YEARS, hare=30, value={"lynx": 4}, **RATES)
    np.testing.assert_allclose([run["hare"], run["lynx"]], cycle(), rtol=1e-5)
    assert run["alpha"] == RATES["alpha"]


@given(st.floats(-12, 12), st.sampled_from([0.0, 1.7e9]))
def test_no_unit_and_no_clock_matters(decades, start):
    size = 10**decades
    run = lag(tau=0.5).simulate(start + TIME, u=size, y=0.0)
    np.testing.assert_allclose(run["x"], size * -np.expm1(-2 * TIME), rtol=1e-6)


@pytest.mark.parametrize("interpolation", ["linear", "previous"])
def test_an_input_keeps_its_own_times(interpolation):
    record = pd.Series([0.0, 2.0, -1.0, 0.5, 0.5], [0.0, 0.3, 1.7, 1.8, 4.0])

    def u(t):
        if interpolation == "linear":
            return np.interp(t, record.index, record)
        return record.iloc[np.searchsorted(record.index, t, "right") - 1]

    (expected,) = solved(lambda t, x: u(t) - x, [0.0], TIME, max_step=0.05)
    run = lag(interpolation, 1.0).simulate(TIME, input={"u": record})
    np.testing.assert_allclose(run["x"], expected, atol=1e-6)


def test_a_cubic_input_recovers_a_sine_that_was_sampled_coarsely():
    clock = np.arange(-2, 8, 0.25)  # eight records to a period
    record = pd.Series(np.sin(3 * clock), clock)
    expected = (np.sin(3 * TIME) - 3 * np.cos(3 * TIME) + 3 * np.exp(-TIME)) / 10
    line, spline = (lag(k, 1.0).simulate(TIME, u=record)["x"] for k in ("linear", "cubic"))
    assert abs(spline - expected).max() < 3e-4 < 1e-2 < abs(line - expected).max()
    graph = lag(tau=1.0).graph
    graph.nodes["u"]["part"] = sd.Input("cubic", gap=0.2)
    np.testing.assert_allclose(sd.SCM(graph).simulate(TIME, u=record)["x"], line, atol=1e-9)
    with pytest.raises(sd.InputError, match="gap"):
        sd.Input(gap=0.2)


@pytest.mark.parametrize("sine", [np.sin, torch.sin, math.sin])
def test_a_function_of_time_is_followed_between_frames(sine):
    run = lag(tau=1.0).simulate(TIME, u=lambda t: sine(40 * t))
    expected = (np.sin(40 * TIME) - 40 * np.cos(40 * TIME) + 40 * np.exp(-TIME)) / 1601
    np.testing.assert_allclose(run["x"], expected, atol=1e-6)


def test_no_pulse_falls_between_two_steps():
    scm = lone(lambda time: torch.where((time > 1.2) & (time < 1.201), 1000.0, 0.0), 0.0)
    assert scm.simulate(TIME)["x"][-1] == pytest.approx(1.0, rel=1e-4)


def test_robertsons_stiff_reactions():
    rates = {
        "a": lambda a, b, c: -0.04 * a + 1e4 * b * c,
        "b": lambda a, b, c: 0.04 * a - 1e4 * b * c - 3e7 * b**2,
        "c": lambda a, b, c: 3e7 * b**2,
    }
    graph, time = nx.complete_graph(rates), np.append(0, np.logspace(-2, 5, 8))
    for name, rate in rates.items():
        graph.add_node(name, part=sd.Variable(rate, initial=float(name == "a")))
    run = sd.SCM(graph).simulate(time)
    expected = solved(lambda _, x: [f(*x) for f in rates.values()], [1, 0, 0], time, method="LSODA")
    np.testing.assert_allclose([run[name] for name in rates], expected, rtol=1e-4, atol=1e-11)


def test_dry_friction_holds_until_the_pull_passes_it():
    graph = nx.DiGraph([("v", "x")])
    graph.add_node("x", part=sd.Variable(lambda v: v, initial=0.0))
    graph.add_node("v", part=sd.Variable(lambda v, time: time - 3 * torch.sign(v), initial=2.5))
    x = sd.SCM(graph).simulate(TIME)["x"]  # it stops at t = 1, and breaks away at t = 3
    np.testing.assert_allclose(x[2:7], 7 / 6, atol=1e-6)
    assert x[-1] == pytest.approx(7 / 6 + 1 / 6, abs=1e-5)


def test_a_blow_up_is_refused():
    with pytest.raises(sd.InputError, match="grows without bound"):
        lone(lambda x: x**2, 1.0).simulate(TIME)


def test_a_current_drives_a_ball_into_a_wall():
    time = np.linspace(0, 2, 21)
    run = motor().simulate(time, voltage=lambda t: 1 + t, position=[[0.0]], velocity=[[0.0]])

    def rates(t, x):
        return [5 * (1 + t - x[0] - 0.5 * x[2]), x[2], 1.5 * x[0]]

    fine = np.linspace(0, 2, 20001)
    free = solved(rates, [0, 0, 0], fine)
    hit = np.interp(1.0, free[1], fine)
    before, after = time[time < hit], time[time > hit]
    bounced = solved(rates, [0, 0, 0], [0, hit])[:, -1] * [1, 1, -0.8]
    expected = np.hstack(
        [solved(rates, [0, 0, 0], before), solved(rates, bounced, [hit, *after])[:, 1:]]
    )
    kept = expected[1].cumsum() >= 0
    kept &= ~np.logical_or.accumulate(expected[1] > 1)  # up to a second impact
    assert kept.sum() > len(before) + 2
    np.testing.assert_allclose(run["current"][kept], expected[0, kept], atol=1e-4)
    np.testing.assert_allclose(run["position"][kept, 0, 0], expected[1, kept], atol=1e-4)
    assert run["body"].values.tolist() == ["ball"]


def test_what_cannot_be_traced_runs_in_torch_with_a_warning():
    def rate(x):
        return -x if x > 0 else x

    with pytest.warns(UserWarning, match="if x > 0 else x"):
        run = lone(rate, 1.0).simulate(TIME)
    np.testing.assert_allclose(run["x"], np.exp(-TIME), rtol=1e-5)


def test_a_module_is_a_rate():
    class Decay(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1, bias=False)
            self.layer.weight.data = torch.tensor([[-2.0, 0.0]])

        def forward(self, x, time):
            return self.layer(torch.stack([x, time], -1))

    np.testing.assert_allclose(lone(Decay(), 1.0).simulate(TIME)["x"], np.exp(-2 * TIME), rtol=1e-5)


def two(first, second, edges=(("x", "y"),)):
    graph = nx.DiGraph(edges)
    graph.add_node("x", part=first)
    graph.add_node("y", part=second)
    return sd.SCM(graph)


def still(**keywords):
    return sd.Variable(**{"initial": 1.0} | keywords)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: two(still(rate=lambda y: y), still()), r"add_edge\('y', 'x'\)"),
        (lambda: lone(lambda x, kk: x, 1.0, parameters={"k": 1}), "'kk'.*Choose from"),
        (lambda: two(still(), sd.Input()), "leads into an Input"),
        (lambda: lone(None, dist.Normal(0, 1), error="relative"), "zero or more"),
        (lambda: lone(None, 1.0, parameters={"at": 1.0}), "'at' is taken"),
        (lambda: lone(None, 1.0, error="log"), "absolute"),
        (lambda: two(still(parameters={"k": 1}), still(parameters={"k": 2})), "the same object"),
        (lambda: lone(lambda x: torch.cat([x, x]), 1.0).simulate(TIME), "node 'x' returned"),
        (lambda: lone(lambda x: (-x).sqrt(), 1.0).simulate(TIME), "node 'x' is NaN"),
        (lambda: lone(lambda x: -1 + 0 * x.sqrt(), 1.2).simulate(TIME), "node 'x' is NaN"),
        (lambda: lag().simulate(TIME), "input={'u'"),
        (lambda: two(still(), (still(), sd.NeuralRate())).simulate(TIME), "untrained"),
    ],
)
def test_a_mistake_is_named(make, words):
    with pytest.raises(sd.InputError, match=words):
        make()


def test_a_name_that_two_nodes_give_is_one_unknown():
    k = {"k": dist.LogNormal(0, 1)}
    scm = two(
        still(rate=lambda x, k: -k * x, parameters=k), still(rate=lambda x, k: k * x, parameters=k)
    )
    runs = scm.simulate(TIME, episodes=5, seed=0)
    np.testing.assert_allclose(runs["x"] + runs["y"], 2.0)
    causes = scm.causal_graph
    assert set(causes["U(k)"]) == {"X[x](t+1)", "X[y](t+1)"}
    assert set(causes["X[y](t)"]) == {"X[y](t+1)"} and "X[y](t+1)" in causes["X[x](t)"]
