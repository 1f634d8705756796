"""The cost of rollouts and of one query on the standard scene, beside MuJoCo's rollouts.

Times are processor time, so more threads do not shorten them.
"""

import argparse
import resource
import warnings
from time import process_time

import numpy as np
from results import save
from standard import QUESTION, ROLLOUTS, TIME, mujoco_unit, standard_scene, standard_scm

import scmdyn as sd


def rollout_seconds(scm: sd.SCM) -> tuple[float, float]:
    """Through `simulate`, which also draws the starts and labels the result.

    Gives the whole time, and what is left without the operating system's.
    """
    start, system = process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_stime
    scm.simulate(TIME, episodes=5 * ROLLOUTS, seed=0)
    whole = process_time() - start
    system = resource.getrusage(resource.RUSAGE_SELF).ru_stime - system
    return whole / (5 * ROLLOUTS), (whole - system) / (5 * ROLLOUTS)


def query_seconds(scm: sd.SCM, seed: int) -> float:
    factual = standard_scene(scm, seed)[0]
    start = process_time()
    scm.abduct(factual, seed=seed).do(**QUESTION).predict()
    return process_time() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=30)
    parser.add_argument("--first", type=int, default=10_000, help="the first scene's seed")
    parser.add_argument("--encoder", action="store_true", help="train one first, and use it")
    given = parser.parse_args()
    warnings.simplefilter("ignore", sd.InferenceWarning)
    scm, seeds = standard_scm(), range(given.first, given.first + given.scenes)
    if given.encoder:
        scm.amortize(standard_scene(scm, 0)[0], seed=0)
    query_seconds(scm, 0)
    # Taken in turns, so that a change in the machine's speed reaches all alike.
    peer, ours, computing, queries = np.transpose(
        [[mujoco_unit(), *rollout_seconds(scm), query_seconds(scm, seed)] for seed in seeds]
    )
    unit, own, bare = np.median([peer, ours, computing], axis=1)
    figures = {
        "One MuJoCo rollout": (f"{1e3 * unit:.2f} ms", "1"),
        "One rollout, through `simulate`": (f"{1e6 * own:.0f} µs", f"1/{unit / own:.0f}"),
        "The same, less the system's time": (f"{1e6 * bare:.0f} µs", f"1/{unit / bare:.0f}"),
    }
    for name, summary in {"median": np.median, "mean": np.mean, "slowest": np.max}.items():
        label, seconds = f"The {name} query" + ", with an encoder" * given.encoder, summary(queries)
        figures[label] = f"{seconds:.2f} s", f"{seconds / unit:,.0f}"
    rows = [
        {"Work": work, "Time": time, "MuJoCo rollouts": units}
        for work, (time, units) in figures.items()
    ]
    rows[-1]["Peak memory"] = f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB"
    save("query", *rows)
