"""The three CoPhy tasks: forecast `cd` from all of `ab` and the first frame of `cd`.

Needs SCMDYN_DATA. No file of true confounders is read.
"""

import argparse
import os
import warnings
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
import xarray as xr
from results import save
from tqdm.auto import tqdm

import scmdyn as sd

SYSTEMS = {
    "balls3": lambda: sd.systems.cophy_balls(3),
    "collision": sd.systems.cophy_collision,
    "blocktower3": lambda: sd.systems.block_tower(3),
}
MOVED = 0.1  # a body moves if it gets this far from its start


def scenes(task: str) -> tuple[xr.Dataset, xr.Dataset]:
    return sd.read_cophy(Path(os.environ["SCMDYN_DATA"]) / "cophy" / task)


def mse(position: xr.DataArray, truth: xr.Dataset) -> float:
    """Over frames after the first, the bodies in the counterfactual, and the axes."""
    return float(((position - truth.position) ** 2).isel(time=slice(1, None)).mean())


def fallen(run: xr.Dataset) -> xr.DataArray:
    height = run.position.sel(axis="z")
    return abs(height.isel(time=-1) - height.isel(time=0)).sum("body") > 0.1


def scores(scm: sd.SCM, factual: xr.Dataset, truth: xr.Dataset, draws: int, seed: int) -> dict:
    start = process_time()
    world = scm.abduct(factual, draws=draws, seed=seed)
    forecast = world.do(initial=truth.isel(time=0)).predict()
    row = {"seconds": process_time() - start, "flagged": not world.diagnostics.ok}
    first = truth.position.isel(time=0, drop=True)
    lower, upper = forecast.band(0.9).position
    moving = (((truth.position - first) ** 2).sum("axis") > MOVED**2).any("time")
    inside = (lower <= truth.position) & (truth.position <= upper)
    inside = inside.isel(time=slice(1, None), body=moving.values)
    row |= {"inside": int(inside.sum()), "counted": inside.size}
    row |= {"ours": mse(forecast.mean.position, truth), "copy_c": mse(first, truth)}
    row["bodies"] = int(truth.present.isel(time=0).sum())
    row["copy_b"] = mse(factual.position, truth)
    if "z" in truth.axis:
        row |= {"chance": forecast.probability(fallen), "fell": bool(fallen(truth))}
        row["fell_before"] = bool(fallen(factual))
    return row


def report(task: str, table: pd.DataFrame) -> None:
    table = table.copy()
    for name in ("ours", "copy_b", "copy_c"):  # each body counts once
        table[name] *= table.bodies / table.bodies.mean()
    mean, ratio = table.mean(), table.ours.mean() / table.copy_b.mean()
    error = (table.ours - ratio * table.copy_b).sem() / mean.copy_b
    row = {
        "Task": f"`{task}`",
        "Scenes": len(table),
        "MSE": f"{mean.ours:.3f}",
        "Over Copy B's": f"{ratio:.2f} ± {error:.2f}",
        "Coverage": f"{mean.inside / mean.counted:.2f}",
        "Flagged": table.flagged.sum(),
        "Copy B": f"{mean.copy_b:.3f}",
        "Copy C": f"{mean.copy_c:.3f}",
        "A scene": f"{table.seconds.median():.1f} s",
    }
    save("cophy", row)
    if task == "blocktower3":
        chances = {"scmdyn": table.chance, "Copy B": 1.0 * table.fell_before, "Copy C": 0.0}
        for method, chance in chances.items():
            right = np.mean((chance > 0.5) == table.fell)
            brier = np.square(chance - table.fell).mean()
            save(
                "cophy_towers",
                {"Method": method, "Right": f"{right:.0%}", "Brier score": f"{brier:.3f}"},
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(SYSTEMS))
    parser.add_argument("--scenes", type=int, default=None)
    parser.add_argument("--first", type=int, default=0, help="the number of scenes to skip")
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--save", help="a prefix for tables of each scene's scores")
    options = parser.parse_args()
    warnings.simplefilter("ignore", sd.InferenceWarning)
    for task in options.tasks:
        scm, (factual, truth) = SYSTEMS[task](), scenes(task)
        chosen = range(options.first, factual.sizes["episode"])[: options.scenes]
        rows = [
            scores(scm, factual.isel(episode=i), truth.isel(episode=i), options.draws, seed=i)
            for i in tqdm(chosen, disable=None)
        ]
        report(task, pd.DataFrame(rows))
        if options.save:
            pd.DataFrame(rows).to_csv(f"{options.save}{task}.csv")
