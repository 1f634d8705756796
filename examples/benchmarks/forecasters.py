"""CoPhyNet and TransCoPhy, trained on generated pairs and scored on fresh ones.

With SCMDYN_DATA, they are also scored on the CoPhy scenes that have the same frames.
"""

import argparse
import os
import warnings
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
import xarray as xr
from results import save, span

import scmdyn as sd

TASKS = {
    "balls3-short": (lambda: sd.systems.cophy_balls(3), np.arange(30) / 5),
    "balls3": (lambda: sd.systems.cophy_balls(3), np.arange(150) / 25),
    "collision": (sd.systems.cophy_collision, np.arange(75) / 25),
    "blocktower3": (lambda: sd.systems.block_tower(3), np.arange(30) / 5),
}
LABELS = {
    "balls3-short": "Balls, 30 frames",
    "balls3": "Balls, 150 frames",
    "collision": "Collisions",
    "blocktower3": "Towers",
}
KINDS = ("CoPhyNet", "TransCoPhy")
MOVED = 0.1  # a body moves if it gets this far from its start


def fallen(run: xr.Dataset) -> xr.DataArray:
    height = run.position.sel(axis="z")
    return abs(height.isel(time=-1) - height.isel(time=0)).sum("body") > 0.1


def scores(
    net: sd.CoPhyNet | sd.TransCoPhy, factual: xr.Dataset, truth: xr.Dataset, draws: int
) -> dict:
    start, first = process_time(), truth.position.isel(time=0, drop=True)
    forecast = net.abduct(factual, draws=draws, seed=0).do(initial=truth.isel(time=0)).predict()
    seconds, later = (process_time() - start) / truth.sizes["episode"], {"time": slice(1, None)}
    ours, copy_b, copy_c = (
        float(((position - truth.position) ** 2)[later].mean())
        for position in (forecast.mean.position, factual.position, first)
    )
    lower, upper = forecast.band(0.9).position.transpose("bound", ...)
    moving = (((truth.position - first) ** 2).sum("axis") > MOVED**2).any("time")
    inside = float(
        ((lower <= truth.position) & (truth.position <= upper)).where(moving)[later].mean()
    )
    row = {"mse": ours, "copy_b": copy_b, "copy_c": copy_c, "coverage": inside, "scene": seconds}
    if truth.sizes["axis"] == 3 and truth.sizes["body"] > 2:
        chance, fell = forecast.probability(fallen), fallen(truth)
        row["right"] = float(((chance > 0.5) == fell).mean())
        row["brier"] = float(((chance - fell) ** 2).mean())
    return row


def report(task: str, table: pd.DataFrame) -> None:
    fresh, theirs = table[table.test == "fresh"], table[table.test == "CoPhy"]
    row = {
        "Pairs": LABELS[task],
        "Copy B": f"{fresh.copy_b.mean():.2f}",
        "Copy C": f"{fresh.copy_c.mean():.2f}",
    }
    row |= {f"{kind}'s MSE": span(fresh.mse[fresh.kind == kind], ".2f") for kind in KINDS}
    row |= {
        f"{kind}'s epoch": span(fresh.epoch[fresh.kind == kind], ".1f") + " s" for kind in KINDS
    }
    save("forecasters", row)
    if len(theirs):
        means = theirs.groupby("kind").mean(numeric_only=True)
        row = {"Task": f"`{task}`"} | {f"{kind}'s MSE": f"{means.mse[kind]:.2f}" for kind in KINDS}
        if "right" in means:
            row["Whether it falls: right"] = span(means.right, ".0%")
            row["Brier score"] = span(means.brier, ".2f")
        save("forecasters_cophy", row)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--pairs", type=int, default=2400)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--fresh", type=int, default=100)
    parser.add_argument("--draws", type=int, default=50)
    options = parser.parse_args()
    warnings.simplefilter("ignore", sd.InferenceWarning)
    for task in options.tasks:
        scm, time = TASKS[task][0](), TASKS[task][1]
        pairs = scm.simulate_pairs(time, episodes=options.pairs, seed=0)
        tests = {"fresh": scm.simulate_pairs(time, episodes=options.fresh, seed=2)}
        if (
            "SCMDYN_DATA" in os.environ
            and (folder := Path(os.environ["SCMDYN_DATA"], "cophy", task)).is_dir()
        ):
            tests["CoPhy"] = sd.read_cophy(folder)
        rows = []
        for seed in options.seeds:
            for kind in KINDS:
                net = getattr(sd, kind)().fit(*pairs, epochs=options.epochs, seed=seed)
                trained = {"kind": kind, "seed": seed, "epoch": float(net.history.seconds.mean())}
                for name, runs in tests.items():
                    rows.append(trained | {"test": name} | scores(net, *runs, options.draws))
                    print(task, rows[-1], flush=True)
        report(task, pd.DataFrame(rows))
