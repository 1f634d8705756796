"""Silverbox and EMPS: learn from the training record, and simulate the test record from its input.

python examples/benchmarks/driven.py silverbox [--neural] [--validate]

With --validate the last third of the training record stands in for the test record, which is how
every choice here was made.
"""

import argparse
import os
import resource
import time
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
from results import save
from standard import mujoco_unit

import scmdyn as sd

SEEN = 50  # samples of the test record, for its first state


def about(value: float) -> dist.Distribution:
    return dist.LogNormal(np.log(value), 0.5)


def silverbox(neural: bool) -> sd.SCM:
    def circuit(y, v, u, k, b, a, c, square, offset):
        return k * (u + offset) - b * v - a * y - square * y**2 - c * y**3

    parameters = {"k": about(2e5), "b": about(40), "a": about(2e5), "c": about(7e5)}
    parameters |= {"square": dist.Normal(0, 2e4), "offset": dist.Normal(0, 0.02)}
    y = sd.Variable(lambda v: v, initial=dist.Normal(0, 0.2))
    v = sd.Variable(circuit, initial=dist.Normal(0, 100), parameters=parameters)
    graph = nx.DiGraph([("u", "v"), ("y", "v"), ("v", "y")])
    graph.add_node("u", part=sd.Input())
    graph.add_node("y", part=y)
    graph.add_node("v", part=(v, sd.NeuralRate()) if neural else v)
    return sd.SCM(graph)


def emps(neural: bool) -> sd.SCM:
    def stage(v, force, mass, viscous, dry, offset):
        return (force - viscous * v - dry * torch.sign(v) - offset) / mass

    parameters = {"mass": about(100), "viscous": about(200), "dry": about(20)}
    parameters["offset"] = dist.Normal(0, 10)
    v = sd.Variable(stage, initial=dist.Normal(0, 0.1), parameters=parameters)
    graph = nx.DiGraph([("force", "v"), ("v", "x")])
    graph.add_node("force", part=sd.Input())
    graph.add_node("x", part=sd.Variable(lambda v: v, initial=dist.Normal(0, 0.3)))
    graph.add_node("v", part=(v, sd.NeuralRate()) if neural else v)
    return sd.SCM(graph)


SYSTEMS = {"silverbox": (silverbox, "u", "y", "mV"), "emps": (emps, "force", "x", "mm")}
NAMES = {"silverbox": "Silverbox", "emps": "EMPS"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("system", choices=SYSTEMS)
    parser.add_argument("--neural", action="store_true")
    parser.add_argument("--validate", action="store_true")
    options = parser.parse_args()
    declared, drive, output, unit = SYSTEMS[options.system]
    folder = Path(os.environ["SCMDYN_DATA"]) / "real" / "driven"
    train, test = (pd.read_csv(folder / f"{options.system}_{k}.csv") for k in ("train", "test"))
    if options.validate:
        train, test = train[: 2 * len(train) // 3], train[2 * len(train) // 3 :]
    scm, start = declared(options.neural), time.process_time()
    scm.fit(train, seed=0)
    spent = time.process_time() - start
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    cost = f"{spent / mujoco_unit():,.0f} units, {memory:.1f} GB"
    world = scm.abduct(test[:SEEN], draws=100, seed=0)
    later = test[SEEN:]
    forecast = world.do(input=test[["time", drive]]).predict(later["time"], noise=True)
    error = np.sqrt(np.mean((forecast.mean[output].values - later[output]) ** 2))
    lower, upper = forecast.band()[output].values
    inside = np.mean((lower <= later[output]) & (later[output] <= upper))
    model = "with a `NeuralRate`" if options.neural else "textbook law"
    row = {"Model": f"{NAMES[options.system]}, {model}", "RMS error": f"{1e3 * error:.3g} {unit}"}
    row |= {"Coverage": f"{inside:.2f}", "Band": f"{1e3 * np.mean(upper - lower):.3g} {unit}"}
    row |= {"`fit`": cost}
    if options.validate:
        print(world, row)
    else:
        save("driven", row)


if __name__ == "__main__":
    main()
