"""How the cost and the honesty of an answer change with frames, balls, episodes and cores.

Times are processor time, over that of the median standard query in the same run.
"""

import argparse
import os
import resource
import subprocess
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations
from time import perf_counter, process_time

import networkx as nx
import numpy as np
import xarray as xr
from results import save
from standard import NOISE, QUESTION, coverage, standard_scm

import scmdyn as sd

STANDARD_SEEDS = range(10_000, 10_009)
ENOUGH = 20  # fewer scenes say little of coverage


def query(scm: sd.SCM, factual: xr.Dataset, pool: bool = False) -> tuple[float, sd.World]:
    start = process_time()
    world = scm.abduct(factual, pool=pool, seed=0)
    world.do(**QUESTION).predict(factual.time.values[:2000])
    return process_time() - start, world


def runs(scm: sd.SCM, seed: int, frames: int = 100, **options) -> xr.Dataset:
    return scm.simulate(np.arange(frames) * 0.01, noise=NOISE, seed=seed, **options)


def standard_seconds() -> float:
    scm = standard_scm()
    return np.median([query(scm, runs(scm, seed))[0] for seed in STANDARD_SEEDS])


def report(label: str, scm: sd.SCM, scenes: Iterable[xr.Dataset], pool: bool = False) -> None:
    base, rows = standard_seconds(), []
    for run in scenes:
        seconds, world = query(scm, run, pool)
        found, true = (
            np.log(each.mass.values.reshape(-1, run.sizes["body"])[:, 1:])
            for each in (world.posterior, run)
        )
        far = (np.abs(found.mean(axis=0) - true[0]) > 5 * found.std(axis=0)).any()
        ok = world.diagnostics.ok
        rows.append((seconds, coverage(found, true[0]), not ok, ok and far))
    seconds, covered, flagged, silent = np.transpose(rows)
    row = {
        "Run": label,
        "Scenes": len(rows),
        "Standard queries": f"{np.median(seconds) / base:.1f}",
        "90% intervals of masses cover": f"{covered.mean():.2f}" if len(rows) >= ENOUGH else "",
        "Flagged": int(flagged.sum()),
        "Silent failures": int(silent.sum()),
        "Peak memory": f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB",
    }
    save("scaling", row)


def frames(seeds: range, size: int) -> None:
    scm = standard_scm()
    report(f"{size:,} frames", scm, (runs(scm, seed, size) for seed in seeds))


def balls(seeds: range, size: int) -> None:
    scm = standard_scm(size)
    report(f"{size} balls", scm, (runs(scm, seed) for seed in seeds))


def pooled(seeds: range, size: int) -> None:
    """Episodes of the same balls."""
    scm, firsts = standard_scm(), (runs(standard_scm(), seed, 2) for seed in seeds)
    alike = [
        {"mass": dict(enumerate(first.mass.values)), "shared": {"bounce": float(first.bounce)}}
        for first in firsts
    ]
    scenes = (runs(scm, seed, episodes=size, **own) for seed, own in zip(seeds, alike, strict=True))
    report(f"{size} pooled episodes", scm, scenes, pool=True)


def unexplainable(seeds: range, size: int) -> None:
    """Runs that the standard graph cannot produce."""
    scm, base = standard_scm(), standard_seconds()
    falling, roomy = standard_scm(gravity=(0.0, -9.8)), standard_scm(box=(1.5, 1.5))

    def spoiled(seed: int) -> dict[str, np.ndarray]:
        rng, tracks = np.random.default_rng(seed), runs(scm, seed, size, episodes=5).position.values
        return {
            "Tracks that pass through each other": np.einsum("btba->tba", tracks),
            "Undeclared gravity": runs(falling, seed, size).position.values,
            "Walls that are nearer than declared": 0.25 + tracks[0],
            "Shuffled frames": rng.permutation(tracks[0]),
            "Pure noise": rng.uniform(0.1, 0.9, tracks[0].shape),
        }

    found = defaultdict(list)
    for seed in seeds:
        for kind, position in spoiled(seed).items():
            graph = roomy if kind.startswith("Walls") else scm
            seconds, world = query(graph, sd.trajectory(position, np.arange(size) * 0.01))
            found[kind].append((seconds / base, not world.diagnostics.ok))
    for kind, rows in found.items():
        costs, flagged = np.transpose(rows)
        cost = {"Median cost": f"{np.median(costs):.1f}", "Most": f"{costs.max():.1f}"}
        row = {"Run": kind, "Scenes": len(rows), **cost, "Flagged": int(flagged.sum())}
        save("scaling_unexplainable", row)


def springs(seeds: range, size: int) -> None:
    """Any two of `size` balls may have a weak spring between them."""
    graph, errors = nx.Graph(), []
    graph.add_nodes_from(range(size), part=sd.Ball(0.05, 1.0))
    graph.add_edges_from(combinations(range(size), 2), part=sd.Spring(sd.OneOf([0.0, 0.1]), 0.5))
    scm = sd.SCM(graph)
    for seed in seeds:
        position, velocity = np.random.default_rng(seed).normal(0, [[[0.5]], [[0.3]]], (2, size, 2))
        start = {"position": position, "velocity": velocity}
        run = scm.simulate(np.arange(50) * 0.04, **start, noise=NOISE, seed=seed)
        there = scm.abduct(run, draws=300, seed=0).posterior.spring_stiffness > 0
        errors.append(abs(there.mean(("chain", "draw")) - (run.spring_stiffness > 0)).values)
    wrong, right = np.sum(np.array(errors) >= 0.95), np.sum(np.array(errors) <= 0.05)
    counts = {"Verdicts": np.size(errors), "Sure at 95%": wrong + right, "Sure and wrong": wrong}
    save("scaling_springs", {"Balls": size, **counts})


def batch(seeds: range, size: int) -> None:
    scm = standard_scm()
    factual, start = runs(scm, seeds[0], episodes=size), perf_counter()
    scm.abduct(factual, seed=0)
    print(perf_counter() - start)


def cores(seeds: range, size: int) -> None:
    """In wall time, so it needs an idle machine."""
    command = [sys.executable, __file__, "batch", str(size), "--first", str(seeds[0])]
    one, two = (
        float(subprocess.check_output(command, env=os.environ | {"NUMBA_NUM_THREADS": threads}))
        for threads in "12"
    )
    times = {"One core": f"{one:.0f} s", "Two cores": f"{two:.0f} s", "Ratio": f"{one / two:.2f}"}
    save("scaling_cores", {"Episodes": size, **times})


if __name__ == "__main__":
    parts = {f.__name__: f for f in (frames, balls, pooled, unexplainable, springs, batch, cores)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("size", type=int, help="the number of frames, balls or episodes")
    parser.add_argument("--scenes", type=int, default=20)
    parser.add_argument("--first", type=int, default=10_000, help="the first scene's seed")
    given = parser.parse_args()
    warnings.simplefilter("ignore", sd.InferenceWarning)
    query(standard_scm(), runs(standard_scm(), 3, frames=20))
    parts[given.part](range(given.first, given.first + given.scenes), given.size)
