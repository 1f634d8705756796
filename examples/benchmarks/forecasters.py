"""CoPhyNet and TransCoPhy, trained on generated pairs and scored on fresh ones.

With SCMDYN_DATA, they are also scored on the CoPhy scenes that have the same frames.
"""

import argparse
import os
import warnings
from pathlib import Path
from time import process_time

import numpy as np
import xarray as xr

import scmdyn as sd

TASKS = {
    "balls3-short": (lambda: sd.systems.cophy_balls(3), np.arange(30) / 5),
    "balls3": (lambda: sd.systems.cophy_balls(3), np.arange(150) / 25),
    "collision": (sd.systems.cophy_collision, np.arange(75) / 25),
    "blocktower3": (lambda: sd.systems.block_tower(3), np.arange(30) / 5),
}
MOVED = 0.1  # a body moves if it gets this far from its start


def fallen(run: xr.Dataset) -> xr.DataArray:
    height = run.position.sel(axis="z")
    return abs(height.isel(time=-1) - height.isel(time=0)).sum("body") > 0.1


def scores(
    net: sd.CoPhyNet | sd.TransCoPhy, factual: xr.Dataset, truth: xr.Dataset, draws: int
) -> str:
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
    text = f"MSE {ours:.3f}, Copy B {copy_b:.3f}, Copy C {copy_c:.3f}, coverage {inside:.2f}, "
    if truth.sizes["axis"] == 3 and truth.sizes["body"] > 2:
        chance, fell = forecast.probability(fallen), fallen(truth)
        text += f"fall {float(((chance > 0.5) == fell).mean()):.0%} right, "
        text += f"Brier score {float(((chance - fell) ** 2).mean()):.3f}, "
    return text + f"{1000 * seconds:.0f} ms a scene"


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
        for seed in options.seeds:
            for kind in (sd.CoPhyNet, sd.TransCoPhy):
                start = process_time()
                net = kind().fit(*pairs, epochs=options.epochs, seed=seed)
                print(
                    f"{task}, {kind.__name__}, seed {seed}: trained in "
                    f"{process_time() - start:.0f} s, {net.history.seconds.mean():.1f} s an epoch"
                )
                for name, runs in tests.items():
                    print(f"  {name}: {scores(net, *runs, options.draws)}", flush=True)
