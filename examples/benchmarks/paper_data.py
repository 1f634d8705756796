"""The forecasting paper's two systems, its files in $SCMDYN_DATA/paper, and its scores."""

import os
from pathlib import Path

import numpy as np
import xarray as xr

import scmdyn as sd

SYSTEMS = {"bp5": "bouncing balls", "cp3": "chained pendulums"}
FRAME, STEPS = 0.01, 50


def load(name: str) -> tuple[xr.Dataset, xr.Dataset, dict[str, np.ndarray]]:
    """The factual runs, the counterfactual runs, and the true values behind them."""
    if "SCMDYN_DATA" not in os.environ:
        raise SystemExit("Set SCMDYN_DATA to the folder of reference data.")
    with np.load(Path(os.environ["SCMDYN_DATA"]) / "paper" / f"{name}.npz") as file:
        arrays = {key: file[key].astype(float) for key in file}
    runs = []
    for side in ("factual", "counterfactual"):
        fields = {field: arrays.pop(f"{side}_{field}") for field in ("position", "velocity")}
        episodes, frames, bodies, _ = fields["position"].shape
        coords = {
            "episode": np.arange(episodes),
            "time": FRAME * np.arange(frames),
            "body": np.arange(bodies),
            "axis": ["x", "y"],
        }
        runs.append(xr.Dataset({key: (tuple(coords), x) for key, x in fields.items()}, coords))
    return runs[0], runs[1], arrays


def system(name: str, count: int | None = None, **parameters) -> sd.SCM:
    """The system of a file, with the paper's contact timing. Its geometry is known."""
    if name.startswith("bp5"):
        return sd.systems.bouncing_balls(count or 5, timing="step", **parameters)
    return sd.systems.chained_pendulums(count or 3, timing="step", **parameters)


def states(runs: xr.Dataset) -> np.ndarray:
    """`[episode, time, body, position and velocity]`"""
    return np.concatenate([runs.position.values, runs.velocity.values], axis=-1)


def simulated(scm: sd.SCM, runs: xr.Dataset, **values) -> np.ndarray:
    """The states of `scm` over `STEPS` steps from the first frame of `runs`."""
    start = runs.isel(time=0, drop=True).drop_vars("episode")
    start = {"position": start.position, "velocity": start.velocity}
    found = scm.simulate(runs.time.values[: STEPS + 1], seed=0, **start, **values)
    return states(found.sel(body=runs.body))


def errors(forecast: np.ndarray, truth: np.ndarray) -> dict[str, np.ndarray]:
    """Equation 6 for each `[episode, step]`, before its mean over episodes.

    "mape" divides entry by entry, as the equation does, so entries near zero rule it (exact
    zeros are left out). "ratio" is
    ‖error‖₁ / ‖truth‖₁, which the paper's program reports as MAPE.
    """
    truth = truth[:, 1 : forecast.shape[1]]
    error = np.abs(forecast[:, 1:] - truth)
    return {
        "rmse": np.sqrt((error**2).sum(axis=(2, 3))),
        "mape": (error / np.where(truth == 0, np.inf, np.abs(truth))).sum(axis=(2, 3)),
        "ratio": error.sum(axis=(2, 3)) / np.abs(truth).sum(axis=(2, 3)),
    }
