"""A real double pendulum: fit on two stretches, then forecast 2 s windows of the third.

Both our model and that of the data's authors start each window from the same smoothed state.
Theirs was fitted to all three stretches. Ours is fitted twice: with their viscous joints alone,
and with a NeuralForce that learns the rest of the friction at the pivot. Needs SCMDYN_DATA.
"""

import json
import os
import time
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
import xarray as xr
from results import save, span
from scipy.integrate import solve_ivp
from scipy.signal import savgol_filter

import scmdyn as sd

RATE, WINDOW = 200, 400  # frames in a second, and in a forecast
# Angles fix only six combinations of the parameters. So the lengths, the masses and the upper
# arm's centre are nominal, and the six unknowns make up for that.
LENGTHS, MASS = np.array([0.17, 0.2]), 0.1


def pendulum(*extra) -> sd.SCM:
    friction = dist.LogNormal(np.log(1e-4), 2.0)
    graph = nx.Graph(gravity=(0.0, dist.Normal(-9.8, 0.5)))
    graph.add_node("pivot", part=(sd.Pivot((0.0, 0.0)), sd.Joint(friction)))
    graph.add_node("elbow", part=(sd.Ball(0.01, 0.0), sd.Joint(friction)))
    graph.add_node("tip", part=sd.Ball(0.01, 0.0))
    inertia, centre = dist.LogNormal(np.log(1 / 12), 1.0), dist.Uniform(0.0, 1.0)
    upper = sd.Rod(LENGTHS[0], mass=MASS, inertia=inertia), *extra
    lower = sd.Rod(LENGTHS[1], mass=MASS, inertia=inertia, centre=centre)
    graph.add_edges_from([("pivot", "elbow", {"part": upper}), ("elbow", "tip", {"part": lower})])
    return sd.SCM(graph)


def joints(angle: np.ndarray, size: np.ndarray | float = 1.0) -> np.ndarray:
    """`[..., joint, axis]` from the arms' angles, `[..., arm]`."""
    arms = (size * LENGTHS)[..., None] * np.stack([np.sin(angle), -np.cos(angle)], -1)
    return arms.cumsum(axis=-2)


def our_forecast(scm: sd.SCM, angle: np.ndarray, rate: np.ndarray, **known) -> np.ndarray:
    """With each unknown at its fitted median, as the authors' model is one set of numbers too."""
    best = {site: float(d.icdf(torch.tensor(0.5))) for site, d in scm.fitted.priors.items()}
    position = scm.simulate(
        np.arange(WINDOW) / RATE,
        position=joints(angle),
        velocity=joints(angle + np.pi / 2, rate),
        gravity=(0.0, best["gravity[1]"]),
        joint_damping={node: best[f"joint_damping[{node}]"] for node in ("pivot", "elbow")},
        rod_inertia={rod: best[f"rod_inertia[{rod}]"] for rod in ("elbow-pivot", "elbow-tip")},
        rod_centre={"elbow-tip": best["rod_centre[elbow-tip]"]},
        **known,
    ).position
    arms = np.diff(position.values, axis=-2, prepend=0.0)
    return np.arctan2(arms[..., 0], -arms[..., 1])


def their_forecast(p: dict[str, float], angle: np.ndarray, rate: np.ndarray) -> np.ndarray:
    """Lagrange's equations for two rigid arms, with the authors' parameters."""
    upper = p["I1"] + p["m1"] * p["a1"] ** 2 + p["m2"] * p["L1"] ** 2
    lower, both = p["I2"] + p["m2"] * p["a2"] ** 2, p["m2"] * p["L1"] * p["a2"]
    weight = p["g"] * np.array([p["m1"] * p["a1"] + p["m2"] * p["L1"], p["m2"] * p["a2"]])

    def slope(_, state):
        (first, second), bend = state[2:], state[0] - state[1]
        mass = [[upper, both * np.cos(bend)], [both * np.cos(bend), lower]]
        torque = both * np.sin(bend) * np.array([-(second**2), first**2])
        torque += p["k2"] * (second - first) * np.array([1, -1]) - [p["k1"] * first, 0]
        return [first, second, *np.linalg.solve(mass, torque - weight * np.sin(state[:2]))]

    frames = np.arange(WINDOW) / RATE
    found = solve_ivp(
        slope, frames[[0, -1]], [*angle, *rate], "DOP853", frames, rtol=1e-9, atol=1e-9
    )
    return found.y[:2].T


def error(forecasts: list[np.ndarray], truth: np.ndarray) -> float:
    return 1000 * float(np.median(np.sqrt(np.mean((forecasts - truth) ** 2, axis=(1, 2)))))


def main() -> None:
    folder = Path(os.environ["SCMDYN_DATA"]) / "real" / "pendulum-multiarm"
    theirs = json.loads((folder / "parameters.json").read_text())["double"]
    tables = [pd.read_csv(folder / f"double_{i}.csv") for i in (1, 2, 3)]
    angles = np.array([table[["theta1", "theta2"]] for table in tables])
    runs = xr.Dataset(
        {"position": (("episode", "time", "body", "axis"), joints(angles))},
        {"episode": [1, 2, 3], "time": tables[0].time, "body": ["elbow", "tip"]},
    )
    extras = {"Viscous joints": [], "With a `NeuralForce`": [sd.NeuralForce(inputs=["velocity"])]}
    seconds = {name: [] for name in extras}
    for stretch, angle in zip(runs.episode.values, angles, strict=True):
        smooth, rate = (savgol_filter(angle, 11, 4, k, 1 / RATE, axis=0) for k in (0, 1))
        firsts = range(5, len(angle) - WINDOW, WINDOW)
        truth = np.array([angle[first : first + WINDOW] for first in firsts])
        authors = error([their_forecast(theirs, smooth[i], rate[i]) for i in firsts], truth)
        row = {"Stretch left out": stretch, "Authors' model": f"{authors:.1f} mrad"}
        for name, extra in extras.items():
            start = time.process_time()
            scm = pendulum(*extra).fit(runs.drop_sel(episode=stretch), window=2.5, seed=0)
            seconds[name].append(time.process_time() - start)
            known = {"neural_deviation": 0} if extra else {}
            ours = error([our_forecast(scm, smooth[i], rate[i], **known) for i in firsts], truth)
            row[name] = f"{ours:.1f} mrad"
        save("double_pendulum", row)
    times = {name: f"{span(spent, '.0f')} s" for name, spent in seconds.items()}
    save("double_pendulum", {"Stretch left out": "Time of a fit", **times})


if __name__ == "__main__":
    main()
