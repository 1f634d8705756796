"""Systems of variables for the tests, and scipy's solutions of them."""

import networkx as nx
import numpy as np
import pandas as pd
import pyro.distributions as dist
from scipy.integrate import solve_ivp

import scmdyn as sd

YEARS = np.linspace(0, 20, 41)
RATES = {"alpha": 0.55, "beta": 0.028, "gamma": 0.8, "delta": 0.024}


def solved(rates, start, time, **options):
    options = {"rtol": 1e-11, "atol": 1e-13, "method": "DOP853"} | options
    return solve_ivp(rates, (time[0], time[-1]), start, t_eval=time, **options).y


def lone(rate, initial, **keywords):
    graph = nx.DiGraph()
    graph.add_node("x", part=sd.Variable(rate, initial=initial, **keywords))
    return sd.SCM(graph)


def hare_rate(hare, lynx, alpha, beta):
    return (alpha - beta * lynx) * hare


def lynx_rate(hare, lynx, gamma, delta):
    return (delta * hare - gamma) * lynx


def predators(order=("hare", "lynx")):
    fast, slow = dist.LogNormal(-0.5, 0.5), dist.LogNormal(-3.5, 0.5)
    parts = {
        "hare": (hare_rate, dist.LogNormal(3, 1), {"alpha": fast, "beta": slow}),
        "lynx": (lynx_rate, dist.LogNormal(2, 1), {"gamma": fast, "delta": slow}),
    }
    graph = nx.DiGraph()
    for name in order:
        rate, initial, parameters = parts[name]
        part = sd.Variable(rate, initial=initial, parameters=parameters, error="relative")
        graph.add_node(name, part=part)
    graph.add_edges_from([("hare", "lynx"), ("lynx", "hare")])
    return sd.SCM(graph)


def cycle(time=YEARS, start=(30.0, 4.0), **changes):
    p = RATES | changes

    def rates(_, x):
        return [hare_rate(*x, p["alpha"], p["beta"]), lynx_rate(*x, p["gamma"], p["delta"])]

    return solved(rates, start, time)


def pelts(seed=0, noise=0.05):
    seen = cycle() * np.exp(noise * np.random.default_rng(seed).standard_normal((2, len(YEARS))))
    return pd.DataFrame({"time": YEARS, "hare": seen[0], "lynx": seen[1]})


def lag(interpolation="linear", tau=None):
    """x' = (u - x) / tau, and y' = x, which cannot act back."""
    graph, tau = nx.DiGraph([("u", "x"), ("x", "y")]), tau or dist.LogNormal(0, 0.5)
    graph.add_node("u", part=sd.Input(interpolation))
    part = sd.Variable(lambda x, u, tau: (u - x) / tau, initial=0.0, parameters={"tau": tau})
    graph.add_node("x", part=part)
    graph.add_node("y", part=sd.Variable(lambda x: x, initial=dist.Normal(0, 1)))
    return sd.SCM(graph)


def motor(mass=2.0):
    """A voltage drives a current, which pushes a ball towards a wall and feels its speed."""
    graph = nx.DiGraph([("voltage", "current"), ("current", "ball"), ("ball", "current")])
    graph.add_node("voltage", part=sd.Input())

    def rate(current, voltage, ball):
        return 5 * (voltage - current - 0.5 * ball.velocity[..., 0])

    graph.add_node("current", part=sd.Variable(rate, initial=0.0))
    push = sd.Force(lambda state, current, k: k * current, parameters={"k": 3.0})
    graph.add_node("ball", part=(sd.Ball(0.1, mass), push))
    graph.add_node("wall", part=sd.Wall((1.1,), (-1.0,)))
    graph.add_edge("wall", "ball", part=sd.Contact(0.8))
    return sd.SCM(graph)
