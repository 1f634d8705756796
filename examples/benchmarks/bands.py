"""How honest and how narrow the bands are, on fresh standard scenes."""

import argparse
import warnings
from time import process_time

import numpy as np
import pandas as pd
from foreign import faulty_scene, pymunk_scene, pymunk_states
from results import save
from standard import QUESTION, TIME, coverage, crps, standard_scene, standard_scm
from tqdm import tqdm

import scmdyn as sd

LEVELS = (0.5, 0.8, 0.95)
DATA = {
    "exact": standard_scene,
    "pymunk": pymunk_scene,
    "pymunk_states": pymunk_states,
    "faulty": faulty_scene,
}
LABELS = {
    "exact": "Exact physics",
    "pymunk": "pymunk",
    "pymunk_states": "pymunk's own states",
    "faulty": "Faulty tracks",
}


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


def report(data: str, table: pd.DataFrame) -> None:
    silent = (table.z > 5) & ~table.flagged
    print(table[(table.z > 4) | table.flagged].to_string(index=False, float_format="{:.3g}".format))
    row = {
        "Data": LABELS.get(data, data),
        "Scenes": len(table),
        "Coverage": f"{table.coverage.mean():.3f}",
        "CRPS ratio": f"{table.crps.mean() / table['prior crps'].mean():.3f}",
        "Silent failures": silent.sum(),
        "Flagged": table.flagged.sum(),
        "Parameters' 50%, 80% and 95% intervals cover": ", ".join(
            f"{table[level].mean():.3f}" for level in LEVELS
        ),
    }
    print(f"A query: median {table.seconds.median():.2f} s, mean {table.seconds.mean():.2f} s")
    save("bands", row)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", choices=DATA, default="exact")
    parser.add_argument("--scenes", type=int, default=200)
    parser.add_argument("--first", type=int, default=10_000, help="the first scene's seed")
    given = parser.parse_args()
    warnings.simplefilter("ignore", sd.InferenceWarning)
    scm, seeds = standard_scm(), range(given.first, given.first + given.scenes)
    rows = [scores(scm, given.data, seed) for seed in tqdm(seeds, disable=None)]
    report(given.data, pd.DataFrame(rows))
