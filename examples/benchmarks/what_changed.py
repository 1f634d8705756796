"""One of ten mechanisms changes by 30%, or none does, or two do. What do ten new runs say?

Three balls in a box: a spring joins two of them, and each slows by a drag of its own. Each SCM is
first fitted to 20 runs from before the change, starting from broad priors.
"""

import argparse
import time
import warnings

import networkx as nx
import numpy as np
import pandas as pd
import pyro.distributions as dist
from results import save

import scmdyn as sd

TIME, NOISE = np.arange(50) * 0.02, 0.005
TRUTH = {
    "mass[1]": 1.4,
    "mass[2]": 0.8,
    "drag[0]": 0.5,
    "drag[1]": 0.4,
    "drag[2]": 0.6,
    "restitution[0-2]": 0.7,
    "restitution[1-2]": 0.65,
    "cushion": 0.75,
    "spring_stiffness[0-1]": 8.0,
    "spring_length[0-1]": 0.4,
}


def apparatus(value: dict) -> sd.SCM:
    cushion = value["cushion"]
    if isinstance(cushion, dist.Distribution):
        cushion = sd.Shared("cushion", cushion)
    graph: nx.Graph = sd.systems.bouncing_balls(
        3,
        mass=[1.0, value["mass[1]"], value["mass[2]"]],
        drag=[value[f"drag[{ball}]"] for ball in range(3)],
        restitution=cushion,
    ).graph
    spring = sd.Spring(value["spring_stiffness[0-1]"], value["spring_length[0-1]"])
    graph.edges[0, 1]["part"] = sd.Contact(0.8), spring
    for ball in (0, 1):
        graph.edges[ball, 2]["part"] = sd.Contact(value[f"restitution[{ball}-2]"])
    return sd.SCM(graph)


def runs(value: dict, count: int, seed: int):
    return apparatus(value).simulate(TIME, episodes=count, noise=NOISE, seed=seed)[["position"]]


def fitted(seed: int) -> sd.SCM:
    priors = {name: dist.LogNormal(-0.5, 0.7) for name in TRUTH}
    priors |= {name: dist.Uniform(0.4, 1.0) for name in TRUTH if name[:4] in ("rest", "cush")}
    priors |= {"mass[1]": dist.LogNormal(0.0, 0.5), "mass[2]": dist.LogNormal(0.0, 0.5)}
    priors["spring_stiffness[0-1]"] = dist.LogNormal(1.6, 0.7)
    return apparatus(priors).fit(runs(TRUTH, 20, seed), seed=seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=5, help="each has 10 + 10 + 2 trials")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--doubles", type=int, default=2)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", sd.InferenceWarning)
    names, rows = list(TRUTH), []
    for seed in range(arguments.first, arguments.first + arguments.fits):
        scm, rng = fitted(seed), np.random.default_rng(seed)
        doubles = [rng.choice(names, 2, replace=False).tolist() for _ in range(arguments.doubles)]
        for trial, changed in enumerate([[name] for name in names] + [[]] * 10 + doubles):
            value = TRUTH | {name: TRUTH[name] * rng.choice([0.7, 1.3]) for name in changed}
            new, start = runs(value, 10, 1000 + 100 * seed + trial), time.process_time()
            change = sd.what_changed(scm, new, seed=trial)
            seconds = time.process_time() - start
            answer = change.mechanism
            if answer not in ("none", "unexplained"):
                answer = "naming a changed one" if answer in changed else "naming another"
            rows.append((len(changed), answer, change.probability, seconds))
            print(f"fit {seed}, {changed}: {change.mechanism} {change.probability:.2f}", flush=True)
    table = pd.DataFrame(rows, columns=["changed", "answer", "probability", "seconds"])
    for count, trials in table.groupby("changed"):
        row = {
            "Mechanisms changed": count,
            "Trials": len(trials),
            "Answers": ", ".join(f"{n} {said}" for said, n in trials.answer.value_counts().items()),
            "Mean stated probability": f"{trials.probability.mean():.2f}",
            "Median time": f"{trials.seconds.median():.1f} s",
        }
        save("what_changed", row)


if __name__ == "__main__":
    main()
