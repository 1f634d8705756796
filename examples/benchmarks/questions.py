"""Effects, proposed changes and the cost of attribution, on fresh standard scenes.

Each scene is abducted once. Truth is the simulation of its true values. Times are processor time.
"""

import argparse
import warnings
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
import xarray as xr
from results import save
from standard import QUESTION, TIME, standard_scene, standard_scm
from tqdm import tqdm

import scmdyn as sd

ENDS = [(body, axis) for body in range(5) for axis in "xy"]
GOAL = 0.15  # the radius of the region that ball 2 should enter


def effect_scores(
    world: sd.World, truth: xr.Dataset, counterfactual: xr.Dataset, seed: int
) -> dict:
    """The effect of the standard question on where one ball ends, each ball and axis in turn."""
    outcome = sd.outcomes.position(*ENDS[seed % len(ENDS)])
    true = float(outcome(counterfactual) - outcome(truth))
    low, high = world.effect(outcome, **QUESTION).quantile([0.05, 0.95]).values
    rounding = 1e-9  # an effect that never arrives is zero on both sides, but for this
    return {
        "effect": true,
        "width": high - low,
        "covered": low - rounding <= true <= high + rounding,
    }


def proposal_scores(scm: sd.SCM, world: sd.World, truth: xr.Dataset, seed: int) -> dict:
    """Send ball 2 through a random region that it missed, by changing the velocity of ball 0."""
    rng, path = np.random.default_rng([seed, 2]), truth.position.sel(body=2).values
    centres = rng.uniform(0.1, 0.9, (1000, 2))
    missed_by = np.linalg.norm(path - centres[:, None], axis=-1).min(axis=1) - GOAL
    centre = centres[np.argmax((missed_by > 0.02) & (missed_by < 0.1))]
    event = sd.outcomes.enters(2, centre=centre, radius=GOAL)
    start = process_time()
    change = sd.what_would_it_take(world, event, vary="velocity[0]", probability=0.8)
    scores = {"found": change.found, "promised": change.probability, "worked": False}
    scores["search seconds"] = process_time() - start
    if change:
        first = truth.isel(time=0).copy(deep=True)
        first.velocity[0] += np.array(change["velocity"][0].amount if len(change) else 0.0)
        run = scm.simulate(TIME, initial=first, mass=truth.mass, restitution=truth.restitution)
        scores["worked"] = bool(event(run))
    return scores


def scores(scm: sd.SCM, seed: int, propose: bool, attribute: bool) -> dict:
    factual, truth, counterfactual = standard_scene(scm, seed)
    start = process_time()
    world = scm.abduct(factual, seed=seed)
    row = {"seed": seed, "flagged": not world.diagnostics.ok}
    if attribute:
        world.do(**QUESTION).predict()
        row["query seconds"], start = process_time() - start, process_time()
        sd.attribute(world, sd.outcomes.position(2, "x"))
        row["attribution seconds"] = process_time() - start
    row |= effect_scores(world, truth, counterfactual, seed)
    return row | (proposal_scores(scm, world, truth, seed) if propose else {})


def keep(question: str, scenes: int, result: str, seconds: float | None = None) -> None:
    time = "" if seconds is None else f"{seconds:.1f} s"
    save(
        "questions",
        {"Question": f"`{question}`", "Scenes": scenes, "Result": result, "Median time": time},
    )


def report(table: pd.DataFrame) -> None:
    reached = table[table.effect.abs() > 1e-9]
    result = (
        f"90% intervals cover {table.covered.mean():.1%}, and {reached.covered.mean():.1%} of the "
        f"{len(reached)} effects that are not zero. Their median width is "
        f"{reached.width.median():.3f}, for a median effect of {reached.effect.abs().median():.3f}"
    )
    keep("effect", len(table), result)
    if "found" in table:
        asked = table.dropna(subset="found").astype({"found": bool, "worked": bool})
        result = (
            f"A change is found in {asked.found.sum()}, with a mean stated probability of "
            f"{asked.promised[asked.found].mean():.2f}. It works in the true world in "
            f"{asked.worked.sum()}"
        )
        keep("what_would_it_take", len(asked), result, asked["search seconds"].median())
    if "query seconds" in table:
        timed = table[["attribution seconds", "query seconds"]].dropna()
        ours, query = timed.median()
        worst = (timed["attribution seconds"] / timed["query seconds"]).max()
        result = f"It costs {ours / query:.1f} queries in the median, and {worst:.1f} at most"
        keep("attribute", len(timed), result, ours)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=200)
    parser.add_argument("--proposals", type=int, default=100)
    parser.add_argument("--attributions", type=int, default=10)
    parser.add_argument("--first", type=int, default=30_000, help="the first scene's seed")
    parser.add_argument("--table", type=Path, default=Path("output/questions.csv"))
    given = parser.parse_args()
    warnings.simplefilter("ignore", sd.InferenceWarning)
    given.table.parent.mkdir(parents=True, exist_ok=True)
    scm, rows = standard_scm(), []
    scm.abduct(standard_scene(scm, 0)[0], seed=0).predict()  # loads the compiled code
    for index in tqdm(range(given.scenes), disable=None):
        asked = index < given.proposals, index < given.attributions
        rows.append(scores(scm, given.first + index, *asked))
        pd.DataFrame(rows).to_csv(given.table, index=False)
    report(pd.DataFrame(rows))
