"""The cost of rollouts and of one query on the standard scene, beside MuJoCo's rollouts.

Times are processor time, so more threads do not shorten them.
"""

import argparse
import resource
import warnings
from time import process_time

import numpy as np
from standard import QUESTION, ROLLOUTS, TIME, mujoco_unit, standard_scene, standard_scm

import scmdyn as sd


def rollout_seconds(scm: sd.SCM) -> float:
    """Through `simulate`, which also draws the starts and labels the result."""
    start = process_time()
    scm.simulate(TIME, episodes=5 * ROLLOUTS, seed=0)
    return (process_time() - start) / (5 * ROLLOUTS)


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
    peer, ours, queries = np.transpose(
        [[mujoco_unit(), rollout_seconds(scm), query_seconds(scm, seed)] for seed in seeds]
    )
    unit, own = np.median(peer), np.median(ours)
    print(f"One rollout: MuJoCo {1e6 * unit:.0f} µs, scmdyn {1e6 * own:.1f} µs: {unit / own:.1f} ×")
    figures = {"median": np.median(queries), "mean": queries.mean(), "most": queries.max()}
    listed = (f"{k} {v:.2f} s ({v / unit:,.0f} units)" for k, v in figures.items())
    print(f"One query: {', '.join(listed)}")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")
