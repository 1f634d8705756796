"""How the cost grows with frames, draws, episodes, balls and cores."""

import argparse
import os
import subprocess
import sys
import tracemalloc
import warnings
from time import perf_counter, process_time

import numpy as np
from standard import NOISE, QUESTION, coverage, standard_scm

import scmdyn as sd


def query(scm: sd.SCM, factual, draws: int = 1000) -> tuple[float, sd.World, sd.Forecast]:
    start = process_time()
    world = scm.abduct(factual, draws=draws, seed=0)
    forecast = world.do(**QUESTION).predict()
    return process_time() - start, world, forecast


def runs(scm: sd.SCM, seed: int, frames: int = 100, **options):
    return scm.simulate(np.arange(frames) * 0.01, noise=NOISE, seed=seed, **options)


def tenfold(scenes: int) -> None:
    scm, seeds = standard_scm(), range(scenes)
    base = sum(query(scm, runs(scm, seed))[0] for seed in seeds)
    for name, frames, draws in (("frames", 1000, 1000), ("draws", 100, 10_000)):
        seconds = flagged = 0
        for seed in seeds:
            spent, world, _ = query(scm, runs(scm, seed, frames), draws)
            seconds, flagged = seconds + spent, flagged + (not world.diagnostics.ok)
        print(f"Ten times the {name}: {seconds / base:.1f} times the time, {flagged} flagged")
    batch = runs(scm, 0, episodes=10)
    single = np.mean([query(scm, batch.isel(episode=[index]))[0] for index in range(10)])
    print(f"Ten times the episodes: {query(scm, batch)[0] / single:.1f} times the time")
    sizes = {"": (100, 1000, None), "frames": (1000, 1000, None), "draws": (100, 10_000, None)}
    for name, (frames, draws, episodes) in (sizes | {"episodes": (100, 1000, 10)}).items():
        tracemalloc.start()
        result = query(scm, runs(scm, 0, frames, episodes=episodes), draws)[2].draws.nbytes
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{name or 'standard'}: a peak of {peak / 1e6:.0f} MB for {result / 1e6:.0f} MB")


def balls(scenes: int) -> None:
    for count in (5, 20, 50):
        scm, rows = standard_scm(count), []
        for seed in range(scenes):
            run = runs(scm, seed)
            mass = dict(enumerate(run.mass.values)) | QUESTION["mass"]
            start = {"position": run.true_position[0], "velocity": run.velocity[0]}
            truth = scm.simulate(run.time, **start, mass=mass, shared={"bounce": run.bounce})
            seconds, world, forecast = query(scm, run)
            band = coverage(forecast.draws.position.values, truth.position.values)
            masses = world.posterior.mass.values.reshape(-1, count)[:, 1:]
            held = coverage(masses, run.mass.values[1:])
            rows.append((seconds, band, held, world.diagnostics.ok))
        seconds, band, masses, ok = np.mean(rows, axis=0)
        print(f"{count} balls: {seconds:.1f} s, band {band:.2f}, masses {masses:.2f}, ok {ok:.0%}")


def batch(scenes: int) -> None:
    scm = standard_scm()
    factual, start = runs(scm, 0, episodes=scenes), perf_counter()
    scm.abduct(factual, seed=0)
    print(perf_counter() - start)


def cores(scenes: int) -> None:
    """In wall time, so it needs an idle machine."""
    command = [sys.executable, __file__, "batch", "--scenes", str(scenes)]
    one, two = (
        float(subprocess.check_output(command, env=os.environ | {"NUMBA_NUM_THREADS": threads}))
        for threads in "12"
    )
    print(f"{scenes} episodes: {one:.0f} s on one core, {two:.0f} s on two: {one / two:.2f} times")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tenfold, balls, batch, cores)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--scenes", type=int, default=3)
    given = parser.parse_args()
    warnings.simplefilter("ignore", sd.InferenceWarning)
    query(standard_scm(), runs(standard_scm(), 3, frames=20))
    parts[given.part](given.scenes)
