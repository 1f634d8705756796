"""Counterfactuals of Lotka–Volterra and SIR, which scipy simulates with one variable hidden.

Each scene's rates and first values are drawn from the priors. The band is scored on both
variables, after the intervention.
"""

import argparse
import warnings
from collections.abc import Callable
from inspect import signature
from time import process_time
from typing import NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
import pyro.distributions as dist
from results import save
from scipy.integrate import solve_ivp
from standard import coverage, crps, mujoco_unit

import scmdyn as sd

NOISE = 0.05  # log-normal


class System(NamedTuple):
    """`priors` has the median and the log sd of each rate and first value."""

    rates: dict[str, Callable]
    priors: dict[str, tuple[float, float]]
    seen: str
    time: np.ndarray
    at: float
    hold: dict[str, float]
    halved: str


PREDATORS = System(
    {
        "hare": lambda hare, lynx, alpha, beta: (alpha - beta * lynx) * hare,
        "lynx": lambda hare, lynx, gamma, delta: (delta * hare - gamma) * lynx,
    },
    {"alpha": (0.55, 0.3), "beta": (0.028, 0.3), "gamma": (0.8, 0.3), "delta": (0.024, 0.3)}
    | {"hare": (30.0, 0.3), "lynx": (6.0, 0.3)},
    "hare",
    np.linspace(0, 20, 41),
    10.0,
    {"lynx": 15.0},
    "beta",
)
EPIDEMIC = System(
    {
        "well": lambda well, ill, beta: -beta * well * ill / 1000,
        "ill": lambda well, ill, beta, gamma: beta * well * ill / 1000 - gamma * ill,
    },
    {"beta": (0.4, 0.3), "gamma": (0.12, 0.3), "well": (1000.0, 0.2), "ill": (5.0, 0.5)},
    "ill",
    np.linspace(0, 60, 41),
    15.0,
    {"well": 300.0},
    "beta",
)


def declared(system: System) -> sd.SCM:
    priors = {name: dist.LogNormal(np.log(m), s) for name, (m, s) in system.priors.items()}
    graph = nx.complete_graph(system.rates, nx.DiGraph)
    for name, rate in system.rates.items():
        own = {k: priors[k] for k in signature(rate).parameters if k not in system.rates}
        part = sd.Variable(rate, initial=priors[name], parameters=own, error="relative")
        graph.nodes[name]["part"] = part
    return sd.SCM(graph)


def solved(system: System, values: dict, time: np.ndarray, held: tuple = ()) -> np.ndarray:
    """`[variable, time]`, from the `values` at the first time."""
    reads = {name: list(signature(rate).parameters) for name, rate in system.rates.items()}

    def rates(_, state):
        now = values | dict(zip(system.rates, state, strict=True))
        return [
            0.0 if name in held else rate(*map(now.get, reads[name]))
            for name, rate in system.rates.items()
        ]

    start = [values[name] for name in system.rates]
    return solve_ivp(rates, time[[0, -1]], start, "DOP853", time, rtol=1e-9, atol=1e-30).y


def scene(system: System, seed: int) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """What was seen, and each question's true answer after the intervention."""
    rng = np.random.default_rng(seed)
    values = {k: m * np.exp(s * rng.standard_normal()) for k, (m, s) in system.priors.items()}
    path = dict(zip(system.rates, solved(system, values, system.time), strict=True))
    seen = path[system.seen] * np.exp(NOISE * rng.standard_normal(len(system.time)))
    later = system.time >= system.at
    then = values | {name: own[later][0] for name, own in path.items()}
    changed = {system.halved: values[system.halved] / 2}
    truths = {
        "hold": solved(system, then | system.hold, system.time[later], tuple(system.hold)),
        "rate": solved(system, then | changed, system.time[later]),
    }
    table = pd.DataFrame({"time": system.time, system.seen: seen})
    return table, {name: truth[:, 1:] for name, truth in truths.items()}


def answer(system: System, world: sd.World, question: str) -> np.ndarray:
    """`[draw, variable, time]`."""
    change = {"hold": system.hold} if question == "hold" else {system.halved: sd.scale(0.5)}
    draws = world.do(**change, at=system.at).predict(system.time[system.time > system.at]).draws
    return np.stack([draws[name].values for name in system.rates], axis=1)


def scored(system: System, question: str, draws: np.ndarray, truth: np.ndarray) -> list[float]:
    """Coverage, and the CRPS of the logarithms. A held variable is not scored."""
    free = [question != "hold" or name not in system.hold for name in system.rates]
    draws, truth = np.log(np.maximum(draws[:, free], 1e-300)), np.log(truth[free])
    return [coverage(draws, truth), crps(draws, truth)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=200)
    parser.add_argument("--first", type=int, default=1000, help="the first scene's seed")
    parser.add_argument("--draws", type=int, default=200)
    given = parser.parse_args()
    warnings.simplefilter("ignore", sd.InferenceWarning)
    unit = mujoco_unit()
    for name, system in {"Lotka–Volterra": PREDATORS, "SIR": EPIDEMIC}.items():
        scm, rows = declared(system), []
        for seed in range(given.first, given.first + given.scenes):
            table, truths = scene(system, seed)
            start = process_time()
            world = scm.abduct(table, draws=given.draws, seed=seed)
            found = {question: answer(system, world, question) for question in truths}
            row = {"units": (process_time() - start) / unit, "flagged": not world.diagnostics.ok}
            for question, truth in truths.items():
                row[f"{question} coverage"], _ = scored(system, question, found[question], truth)
            rows.append(row)
        found = pd.DataFrame(rows).astype(float)
        figures = {"System": name, "Scenes": len(found)}
        for question, heading in ("hold", "Coverage, hold"), ("rate", "Coverage, halved rate"):
            own = found[f"{question} coverage"]
            figures[heading] = f"{own.mean():.2f} ± {own.sem():.2f}"
        figures["Flagged"] = f"{found.flagged.mean():.0%}"
        save("equations", figures | {"Units": f"{found.units.median():,.0f}"})


if __name__ == "__main__":
    main()
