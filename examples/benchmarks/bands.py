"""How honest and how narrow the bands are, on fresh standard scenes."""

import argparse
import warnings
from time import process_time

import numpy as np
import pandas as pd
from foreign import faulty_scene, pymunk_scene
from standard import QUESTION, TIME, coverage, crps, standard_scene, standard_scm
from tqdm import tqdm

import scmdyn as sd

LEVELS = (0.5, 0.8, 0.95)
DATA = {"exact": standard_scene, "pymunk": pymunk_scene, "faulty": faulty_scene}


def scores(scm: sd.SCM, data: str, seed: int) -> dict:
    factual, truth, counterfactual = DATA[data](scm, seed)
    start = process_time()
    world = scm.abduct(factual, seed=seed)
    draws = world.do(**QUESTION).predict().draws.position.values
    seconds = process_time() - start
    blind = scm.simulate(TIME, initial=truth.isel(time=0), episodes=1000, seed=seed, **QUESTION)
    found, true = (
        np.column_stack([np.log(d.mass.values.reshape(-1, 5)[:, 1:]), d.bounce.values.ravel()])
        for d in (world.posterior, truth)
    )
    target = counterfactual.position.values
    return {
        "seed": seed,
        "coverage": coverage(draws, target),
        "crps": crps(draws, target),
        "prior crps": crps(blind.position.values, target),
        "z": np.abs((found.mean(axis=0) - true) / found.std(axis=0))[0, :4].max(),
        "flagged": not world.diagnostics.ok,
        "seconds": seconds,
        "ess": world.diagnostics.ess,
    } | {level: coverage(found, true[0], level) for level in LEVELS}


def report(table: pd.DataFrame) -> None:
    silent = (table.z > 5) & ~table.flagged
    print(table[(table.z > 4) | table.flagged].to_string(index=False, float_format="{:.3g}".format))
    print(
        f"{len(table)} scenes: coverage {table.coverage.mean():.3f}, CRPS {table.crps.mean():.5f}, "
        f"ratio {table.crps.mean() / table['prior crps'].mean():.3f}, silent failures "
        f"{silent.mean():.1%}, flagged {table.flagged.mean():.1%}, median "
        f"{table.seconds.median():.2f} s, mean {table.seconds.mean():.2f} s"
    )
    print("Parameters: " + ", ".join(f"{k:.0%} covers {table[k].mean():.3f}" for k in LEVELS))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", choices=DATA, default="exact")
    parser.add_argument("--scenes", type=int, default=200)
    parser.add_argument("--first", type=int, default=10_000, help="the first scene's seed")
    given = parser.parse_args()
    warnings.simplefilter("ignore", sd.InferenceWarning)
    scm, seeds = standard_scm(), range(given.first, given.first + given.scenes)
    report(pd.DataFrame(scores(scm, given.data, seed) for seed in tqdm(seeds, disable=None)))
