"""A table that learns, on a real match of three-cushion billiards.

Each model is fitted to the first shots of the match, and forecasts later ones. The textbook's laws
have one restitution and one friction for the cushions, and one of each for the balls. Both models
have the same cloth, drag and height of the cushions to learn.
"""

import argparse
import os
import warnings
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
import pyro.distributions as dist
import xarray as xr
from results import save

import scmdyn as sd

FOLDER = Path(os.environ["SCMDYN_DATA"]) / "real" / "billiards"
TABLE = {"n": (1, 2, 3), "size": (2.84, 1.42), "radius": 0.03075}
FITTED, MOVED = 5.0, 0.01  # the seconds of a shot that are fitted, and metres that count as moving
QUESTIONS = {"see 2 s, forecast 2 s": (2.0, 4.0), "see 0.5 s, forecast the rest": (0.5, np.inf)}
MODELS = {
    "Neural contacts": {},
    "Textbook laws": {
        "cushion": sd.Contact(
            sd.Shared("cushion", dist.Uniform(0.5, 1.0)), sd.Shared("grip", dist.Uniform(0.05, 0.4))
        ),
        "contact": sd.Contact(
            sd.Shared("bounce", dist.Uniform(0.8, 1.0)), sd.Shared("throw", dist.Uniform(0.0, 0.15))
        ),
    },
}


def shots_of(first: int, count: int) -> dict[int, xr.Dataset]:
    rows = pd.read_csv(FOLDER / "shots.csv")
    numbers = rows.shot.unique()[first : first + count].tolist()
    return {k: sd.read_tracks(rows[rows.shot == k].drop(columns="shot")) for k in numbers}


def fitted(model: str, count: int) -> sd.SCM:
    shots = [shot.sel(time=slice(0, FITTED)) for shot in shots_of(0, count).values()]
    runs = xr.concat(shots, "episode", join="outer")
    return sd.systems.billiards(**TABLE, **MODELS[model]).fit(runs, seed=0)


def scores(scm: sd.SCM, shot: xr.Dataset, seen: float, until: float, draws: int) -> dict:
    """The error is that of the median, over the later frames of the balls that move in them."""
    later = shot.position.sel(time=slice(seen + 0.01, until))
    world = scm.abduct(shot.sel(time=slice(0, seen)), draws=draws, seed=0)
    forecast = world.predict(later.time.values, noise=True)
    later = later.where((later.max("time") - later.min("time")).max("axis") > MOVED)
    squares = np.square(forecast.median.position - later).sum("axis", skipna=False)
    lower, upper = forecast.band().position
    return {
        "mean": float(np.sqrt(squares).mean()),
        "rms": float(np.sqrt(squares.mean())),
        "inside": float(((lower <= later) & (later <= upper)).where(later.notnull()).mean()),
        "flagged": not world.diagnostics.ok,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=[name.split()[0].lower() for name in MODELS])
    parser.add_argument("--fitted", type=int, default=10, help="how many shots")
    parser.add_argument("--first", type=int, default=70, help="the first shot to be forecast")
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--draws", type=int, default=400)
    given = parser.parse_args()
    if given.first < given.fitted:
        parser.error("The shots that are forecast must come after those that are fitted.")
    warnings.simplefilter("ignore", sd.InferenceWarning)
    model = next(name for name in MODELS if name.lower().startswith(given.model))
    start, shots = process_time(), shots_of(given.first, given.count)
    scm = fitted(model, given.fitted)
    print(f"Fitted in {process_time() - start:.0f} s: {scm.fitted}", flush=True)
    for question, span in QUESTIONS.items():
        table = pd.DataFrame([scores(scm, shot, *span, given.draws) for shot in shots.values()])
        row = {
            "Model and question": f"{model}: {question}",
            "Shots": len(table),
            "Mean error": f"{100 * table['mean'].median():.1f} cm",
            "RMS error": f"{100 * table.rms.median():.1f} cm",
            "Coverage": f"{table.inside.mean():.2f}",
            "Flagged": table.flagged.sum(),
        }
        save("billiard_match", row)
    peer = pd.read_csv(FOLDER / "peer_fit.csv", index_col="shot").rmse_cm[list(shots)]
    label = "The data's own simulator: fit the whole shot"
    row = {"Model and question": label, "Shots": len(peer), "RMS error": f"{peer.median():.1f} cm"}
    save("billiard_match", row)
