"""The cost of one query on three balls with quadratic drag as a `Force`, and without it.

Times are processor time.
"""

import argparse
import warnings
from time import process_time

import numpy as np
from query import query_seconds
from results import save
from standard import TIME, standard_scm

import scmdyn as sd

BALLS = 3
DRAG = 0.5


def quadratic_drag(state):
    return -DRAG * state.velocity.norm(dim=-1, keepdim=True) * state.velocity


def dragged_scm() -> sd.SCM:
    graph = standard_scm(BALLS).graph.copy()
    for ball in range(BALLS):
        graph.nodes[ball]["part"] = graph.nodes[ball]["part"], sd.Force(quadratic_drag)
    return sd.SCM(graph)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=20)
    parser.add_argument("--first", type=int, default=10_000, help="the first scene's seed")
    given = parser.parse_args()
    warnings.simplefilter("ignore", sd.InferenceWarning)
    scms = {"without": standard_scm(BALLS), "with the Force": dragged_scm()}
    query_seconds(scms["without"], 0)  # loads the engine
    start = process_time()
    scms["with the Force"].simulate(TIME, seed=0)
    first = {
        "Work": "Tracing, compiling and a first simulation",
        "With the `Force`": f"{process_time() - start:.2f} s",
    }
    # Taken in turns, so that a change in the machine's speed reaches all alike.
    seeds = range(given.first, given.first + given.scenes)
    seconds = np.array([[query_seconds(scm, seed) for scm in scms.values()] for seed in seeds])
    rows = []
    for name, summary in {"median": np.median, "mean": np.mean}.items():
        without, dragged = summary(seconds, axis=0)
        times = {"Without": f"{without:.2f} s", "With the `Force`": f"{dragged:.2f} s"}
        rows.append({"Work": f"The {name} query", **times, "Ratio": f"{dragged / without:.1f}"})
    save("own_force", *rows, first)
