"""The real cube with a learned contact: fit ten tosses, and forecast where the others stop.

Each forecast sees the toss's opening flight alone. Needs SCMDYN_DATA.
"""

import os
import warnings
from pathlib import Path
from time import process_time

import networkx as nx
import numpy as np
import xarray as xr
from cube import SIDE, opening_flight, tossed_cube, tosses
from results import save
from tqdm.auto import tqdm

import scmdyn as sd

FITTED, DRAWS = 10, 100
WINDOW, STEPS = 0.1, 3  # which keep the fit short

if __name__ == "__main__":
    warnings.simplefilter("ignore", sd.InferenceWarning)
    runs, graph = tosses(Path(os.environ["SCMDYN_DATA"])), nx.Graph(tossed_cube().graph)
    graph.add_edge(0, "table", part=sd.NeuralContact())
    frames = slice(min(run.sizes["time"] for run in runs[:FITTED]))
    together = xr.concat([run.isel(time=frames) for run in runs[:FITTED]], "episode")
    together, start = together.assign_coords(episode=range(FITTED)), process_time()
    scm = sd.SCM(graph).fit(together, window=WINDOW, steps=STEPS, validation=0, seed=0)
    fitting, errors, inside = process_time() - start, [], []
    print(scm.fitted, flush=True)
    for seed, run in enumerate(tqdm(runs[FITTED:], disable=None)):
        forecast = scm.abduct(opening_flight(run), draws=DRAWS, seed=seed).predict(run.time[-1:])
        (lower, upper), rest = forecast.band(0.9).position.isel(time=0), run.position[-1]
        errors.append(np.linalg.norm(forecast.mean.position[0] - rest) / SIDE)
        inside.append(((lower <= rest) & (rest <= upper)).values[0])
    by_axis = "x {:.0%}, y {:.0%}, z {:.0%}".format(*np.mean(inside, axis=0))
    figures = {
        "Median error of the resting place": f"{np.median(errors):.2f} of a side",
        "Resting coordinates inside the 90% band": f"{np.mean(inside):.0%} ({by_axis})",
        "Time to fit": f"{fitting:.0f} s",
    }
    save("cube_learned", *({"Quantity": name, "Value": value} for name, value in figures.items()))
