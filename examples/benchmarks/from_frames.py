"""Counterfactual forecasts from videos, beside those from the true states, on generated pairs.

The factual run goes through an H.264 file, and the changed start is one rendered frame.
"""

import argparse
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
import pandas as pd
import xarray as xr
from results import save

import scmdyn as sd

TASKS = {
    "balls": (lambda: sd.systems.cophy_balls(3), np.arange(150) / 25),
    "towers": (lambda: sd.systems.block_tower(3), np.arange(30) / 5),
}


def mse(position: xr.DataArray, truth: xr.Dataset) -> float:
    return float(((position - truth.position.values) ** 2).isel(time=slice(1, None)).mean())


def scores(
    scm: sd.SCM,
    reader: sd.Derenderer,
    factual: xr.Dataset,
    truth: xr.Dataset,
    draws: int,
    seed: int,
) -> dict:
    with TemporaryDirectory() as folder:
        reader.camera.film(scm, factual, Path(folder) / "factual.mp4")
        start = process_time()
        seen = reader.read(Path(folder) / "factual.mp4")
    row = {"read_seconds": process_time() - start, "copy_b": mse(factual.position, truth)}
    first = truth.isel(time=0, drop=True)
    frame = reader.read(reader.camera.render(scm, first), fps=1).isel(time=0)
    errors = seen.position - factual.position.values
    row["error"] = float(np.sqrt((errors**2).sum("axis", skipna=False)).median())
    row["within_1.64_sd"] = float((abs(errors) < 1.645 * seen.position_sd).sum() / errors.count())
    row["cast_right"] = bool(seen.present.all() & (frame.present == first.position.notnull()).all())
    for name, run, initial in (("states", factual, first), ("frames", seen, frame)):
        try:
            forecast = scm.abduct(run, draws=draws, seed=seed).do(initial=initial).predict()
            position = forecast.mean.position.fillna(first.position)
        except sd.InputError as refusal:  # it scores as Copy C
            print(refusal)
            position, row[f"{name}_refused"] = first.position.broadcast_like(truth.position), 1
        row[name] = mse(position.transpose(*truth.position.dims), truth)
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--scenes", type=int, default=40)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--draws", type=int, default=200)
    options = parser.parse_args()
    warnings.simplefilter("ignore", sd.InferenceWarning)
    scm, time = TASKS[options.task][0](), TASKS[options.task][1]
    runs, start = scm.simulate(time, episodes=options.steps, seed=0), process_time()
    reader = sd.Derenderer(sd.Camera.around(scm, runs)).fit(scm, runs, steps=options.steps, seed=0)
    print(f"{reader}, trained in {process_time() - start:.0f} s", flush=True)
    pairs, rows = scm.simulate_pairs(time, episodes=options.scenes, seed=1), []
    for index in range(options.scenes):
        rows.append(
            scores(scm, reader, *(run.isel(episode=index) for run in pairs), options.draws, index)
        )
        print(index, {name: round(value, 3) for name, value in rows[-1].items()}, flush=True)
    table = pd.DataFrame(rows).fillna(0)
    ratio = table.frames.mean() / table.states.mean()
    error = (table.frames - ratio * table.states).sem() / table.states.mean()
    print(table.mean().round(4).to_string())
    row = {
        "Scenes": options.task.capitalize(),
        "MSE from true states": f"{table.states.mean():.3f}",
        "From frames": f"{table.frames.mean():.3f}",
        "Ratio": f"{ratio:.1f} ± {error:.1f}",
        "Copy B": f"{table.copy_b.mean():.2f}",
        "Median error of a position": f"{table.error.mean():.2g}",
        "Errors within the reader's 90% interval": f"{table['within_1.64_sd'].mean():.0%}",
    }
    save("from_frames", row)
