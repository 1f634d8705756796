"""The cost of rollouts and of one query on the standard scene, beside MuJoCo's rollouts.

Times are processor time, so more threads do not shorten them.
"""

import argparse
import resource
import warnings
from time import process_time
from unittest.mock import patch

import mujoco
import numpy as np
from mujoco import rollout
from standard import QUESTION, TIME, standard_scene, standard_scm

import scmdyn as sd
from scmdyn.abduction.search import search

ROLLOUTS = 1000


def mujoco_seconds(runs) -> float:
    """The time of one rollout on one thread, at one step a frame, from the starts of `runs`."""
    ball = (
        '<body><joint type="slide" axis="1 0 0"/><joint type="slide" axis="0 1 0"/>'
        '<geom size="0.1" mass="1"/></body>'
    )
    walls = "".join(
        f'<geom type="plane" size="0 0 1" pos="{at}" zaxis="{normal}"/>'
        for at, normal in zip(
            ["0 0 0", "0 0 0", "1 0 0", "0 1 0"],
            ["1 0 0", "0 1 0", "-1 0 0", "0 -1 0"],
            strict=True,
        )
    )
    model = mujoco.MjModel.from_xml_string(
        f'<mujoco><option timestep="{TIME[1]}" gravity="0 0 0"/>'
        '<default><geom condim="1" solref="-5000 -5"/></default>'
        f"<worldbody>{walls}{ball * 5}</worldbody></mujoco>"
    )
    first = [runs[name].values[:, 0].reshape(ROLLOUTS, -1) for name in ("position", "velocity")]
    states, data = np.hstack([np.zeros((ROLLOUTS, 1)), *first]), mujoco.MjData(model)
    start = process_time()
    rollout.rollout(model, data, states, nstep=len(TIME) - 1)
    return (process_time() - start) / ROLLOUTS


def rollout_seconds(scm: sd.SCM) -> float:
    """Through `simulate`, which also draws the starts and labels the result."""
    start = process_time()
    scm.simulate(TIME, episodes=5 * ROLLOUTS, seed=0)
    return (process_time() - start) / (5 * ROLLOUTS)


def search_share(scm: sd.SCM, seed: int) -> float:
    """The share of a query that goes to the search, which is all that an encoder can shorten."""
    spent = []

    def timed(*arguments):
        start = process_time()
        fit = search(*arguments)
        spent.append(process_time() - start)
        return fit

    with patch("scmdyn.abduction.modes.search", timed):
        whole = query_seconds(scm, seed)
    return sum(spent) / whole


def query_seconds(scm: sd.SCM, seed: int) -> float:
    factual = standard_scene(scm, seed)[0]
    start = process_time()
    scm.abduct(factual, seed=seed).do(**QUESTION).predict()
    return process_time() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=30)
    scenes = range(parser.parse_args().scenes)
    warnings.simplefilter("ignore", sd.InferenceWarning)
    plain = standard_scm()
    runs = plain.simulate(TIME, episodes=ROLLOUTS, seed=0)
    amortized = standard_scm().amortize(standard_scene(plain, 0)[0], seed=0)
    query_seconds(amortized, 0)
    # Taken in turns, so that a change in the machine's speed reaches all alike.
    peer, ours, *queries = np.transpose(
        [
            [mujoco_seconds(runs), rollout_seconds(plain)]
            + [query_seconds(scm, seed) for scm in (plain, amortized)]
            for seed in scenes
        ]
    )
    unit = np.median(peer)
    print(
        f"One rollout: MuJoCo {1e6 * unit:.0f} µs, scmdyn {1e6 * np.median(ours):.1f} µs, ", end=""
    )
    print(f"{unit / np.median(ours):.1f} times faster")
    for name, seconds in zip(("without", "with"), queries, strict=True):
        figures = {"median": np.median(seconds), "mean": seconds.mean(), "most": seconds.max()}
        listed = (f"{k} {v:.2f} s ({v / unit:,.0f} rollouts)" for k, v in figures.items())
        print(f"One query {name} an encoder: {', '.join(listed)}")
    print(f"The search's share: {np.median([search_share(plain, seed) for seed in scenes]):.0%}")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")
