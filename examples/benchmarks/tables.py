"""How honest the answers are on a billiard table, for four kinds of shot at a corner pocket.

The cloth, the cushions and the balls' restitution are drawn from their priors. The question is what
a shot 15% softer would have done.
"""

import argparse
import warnings
from itertools import combinations, pairwise
from time import process_time

import networkx as nx
import numpy as np
import pandas as pd
import pyro.distributions as dist
from results import save

import scmdyn as sd

R, TIME, NOISE, SOFTER = 0.028, np.arange(120) / 40, 0.001, 0.85
BALLS, CORNERS = ("white", "red", "yellow"), np.array([(0, 0), (1.2, 0), (1.2, 0.6), (0, 0.6)])
KINDS = {
    "pucks": "Pucks",
    "no spin": "Struck without spin",
    "rolling": "Rolling from the start",
    "cue": "Struck by a `Driven` cue",
}


def table(kind: str, cue: sd.Driven) -> sd.SCM:
    graph = nx.Graph()
    sliding = sd.Shared("slide", dist.LogNormal(-3.0 if kind == "pucks" else -1.6, 0.3))
    rolling = None if kind == "pucks" else sd.Shared("cloth", dist.LogNormal(-4.0, 0.4))
    graph.add_nodes_from(BALLS, part=(sd.Ball(R, 0.17, inertia=0.4), sd.Table(sliding, rolling)))
    clack = sd.Contact(sd.Shared("clack", dist.Uniform(0.8, 1.0)))
    cushion = sd.Contact(sd.Shared("cushion", dist.Uniform(0.6, 0.95)), 0.1)
    graph.add_edges_from(combinations(BALLS, 2), part=clack)
    for i, (a, b) in enumerate(pairwise([*CORNERS, CORNERS[0]])):
        jaw = 0.07 * np.sign(b - a)
        graph.add_node(f"cushion {i}", part=sd.Segment(a + jaw, b - jaw))
        graph.add_node(f"pocket {i}", part=sd.Sink(a, 0.07))
        graph.add_edges_from(((ball, f"cushion {i}") for ball in BALLS), part=cushion)
        graph.add_edges_from(((ball, f"pocket {i}") for ball in BALLS), part=sd.Contact(0.0))
    if kind == "cue":
        graph.add_node("cue", part=cue)
        graph.add_edge("white", "cue", part=sd.Contact(sd.Shared("tip", dist.Uniform(0.3, 0.9))))
    return sd.SCM(graph)


def scores(kind: str, seed: int) -> dict:
    rng = np.random.default_rng(seed)
    white, red, yellow = rng.uniform(
        [(0.2, 0.15), (0.8, 0.3), (0.9, 0.08)], [(0.5, 0.3), (1.05, 0.48), (1.1, 0.22)]
    )
    aim = red - 2 * R * (CORNERS[2] - red) / np.linalg.norm(CORNERS[2] - red) - white
    turn = np.arctan2(aim[1], aim[0]) + rng.normal(0, 0.005)
    velocity = rng.uniform(0.7, 1.4) * np.array([np.cos(turn), np.sin(turn)])
    stroke = [0, 0.3], [white - 0.16 * velocity, white + 0.03 * velocity]
    scm = table(kind, sd.Driven(stroke, 0.01))

    def simulated(pace: float, noise: float):
        given = {"velocity": [pace * velocity * (kind != "cue"), (0, 0), (0, 0)]}
        given |= {"roll": {"white": pace * velocity / R}} if kind == "rolling" else {}
        given |= {"driven_pace": pace} if kind == "cue" else {}
        return scm.simulate(TIME, position=[white, red, yellow], noise=noise, seed=seed, **given)

    change = {"driven_pace": SOFTER} if kind == "cue" else {"velocity": sd.scale(SOFTER)}
    change |= {"roll": sd.scale(SOFTER)} if kind in ("no spin", "rolling") else {}
    run, truth, start = simulated(1.0, NOISE), simulated(SOFTER, 0.0), process_time()
    world = scm.abduct(run[["position", "present"]], draws=400, seed=seed)
    forecast = world.do(**change).predict()
    seconds, (lower, upper) = process_time() - start, forecast.band(0.9).position.values
    names = [name for name in ("slide", "cloth", "clack", "cushion", "tip") if name in run]
    ranks = np.array([(world.posterior[name] < run[name]).mean() for name in names])
    true, sunk = truth.position.values, not truth.present[-1, 1]
    return {
        "kind": kind,
        "parameters": np.mean(abs(ranks - 0.5) < 0.45),
        "positions": np.mean(((lower <= true) & (true <= upper))[np.isfinite(true)]),
        "sunk": sunk,
        "brier": (forecast.probability(sd.outcomes.sunk("red")) - sunk) ** 2,
        "flagged": not world.diagnostics.ok,
        "seconds": seconds,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=40, help="of each kind")
    scenes, rows = parser.parse_args().scenes, []
    warnings.simplefilter("ignore", sd.InferenceWarning)
    for index, kind in enumerate(KINDS):
        for seed in range(1000 * (index + 1), 1000 * (index + 1) + scenes):
            rows.append(scores(kind, seed))
            print(seed, *(f"{k} {v:.3g}" for k, v in list(rows[-1].items())[1:]), flush=True)
    for kind, shots in pd.DataFrame(rows).groupby("kind", sort=False):
        row = {
            "Shot": KINDS[kind],
            "90% intervals of parameters cover": f"{shots.parameters.mean():.0%}",
            "Coverage": f"{shots.positions.mean():.0%}",
            "Softer shot is sunk": f"{shots.sunk.mean():.0%}",
            "Brier score of that": f"{shots.brier.mean():.3f}",
            "Flagged": shots.flagged.sum(),
            "A query": f"{shots.seconds.mean():.1f} s",
        }
        save("tables", row)
