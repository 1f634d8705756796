"""Masses from real collisions, against the weighed ones. Needs SCMDYN_DATA."""

import os
import sys
import time
import warnings
from math import log
from pathlib import Path

import pandas as pd
import pyro.distributions as dist
from results import save

import scmdyn as sd

sys.path.insert(0, str(Path(__file__).parents[1]))
from pucks import puck_scm

REAL = Path(os.environ["SCMDYN_DATA"]) / "real"
LABELS = {"collide-pucks": "Pucks", "collide-airtrack": "Gliders"}


def glider_scm(mass: float) -> sd.SCM:
    """The markers come no closer than about 0.15 m."""
    masses, radius = [mass, dist.LogNormal(log(mass), 1.5)], dist.LogNormal(log(0.075), 0.15)
    return sd.systems.bouncing_balls(2, radius=radius, mass=masses, box=None)


def weighed(folder: str, row: tuple) -> dict:
    if folder == "collide-pucks":
        scm = puck_scm(row.mass_0_kg, (row.radius_0_m, row.radius_1_m))
    else:
        scm = glider_scm(row.mass_0_kg)
    factual, start = sd.read_tracks(REAL / folder / "tidy" / f"{row.run}.csv"), time.process_time()
    world = scm.abduct(factual, seed=0)
    seconds = time.process_time() - start
    ratio = world.posterior.mass.sel(body=1) / row.mass_1_kg
    low, middle, high = ratio.quantile([0.05, 0.5, 0.95]).values
    for problem in world.diagnostics.problems:
        print(f"{row.run}: {problem}")
    return {
        "set": folder,
        "run": row.run,
        "error %": 100 * (middle - 1),
        "half-width %": 50 * (high - low) / middle,
        "inside": low <= 1 <= high,
        "flagged": not world.diagnostics.ok,
        "model_error": float(world.posterior.model_error.median()),
        "drift": float(world.posterior.drift.median()),
        "ess": world.diagnostics.ess,
        "seconds": seconds,
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", sd.InferenceWarning)
    table = pd.DataFrame(
        weighed(folder, row)
        for folder in LABELS
        for row in pd.read_csv(REAL / folder / "runs.csv").itertuples()
        if row.run in sys.argv[1:] or len(sys.argv) == 1
    )
    print(table.drop(columns="set").to_string(index=False, float_format="{:.3g}".format))
    for name, rows in table.groupby("set"):
        summary = {
            "Bodies": LABELS[name],
            "Runs": len(rows),
            "Median error": f"{rows['error %'].abs().median():.1f}%",
            "Median half-width of the 90% interval": f"{rows['half-width %'].median():.1f}%",
            "Weighed mass inside it": rows.inside.sum(),
            "Flagged": rows.flagged.sum(),
        }
        save("real_collisions", summary)
    print(f"Inside or flagged: {(table.inside | table.flagged).sum()} of {len(table)}")
