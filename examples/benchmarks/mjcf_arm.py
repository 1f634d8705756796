"""A real robot arm: learn from runs 00 to 02, and forecast runs 04 and 05 in windows of 2 s.

python examples/benchmarks/mjcf_arm.py {file,sysid,physics,learned} [--validate]

With --validate it learns from the first 3 s of runs 00 to 02 and forecasts the rest of them, which
is how every choice here was made.
"""

import argparse
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import mujoco
import numpy as np
import pandas as pd
import pyro.distributions as dist
from mjcf_peer import Unknown, identified, modified
from results import save

import scmdyn as sd

FOLDER = Path(os.environ["SCMDYN_DATA"]) / "real" / "driven"
MODEL = FOLDER / "arm.xml"
JOINTS, MOTORS = ["shoulder", "elbow"], ["shoulder_motor", "elbow_motor"]
UNKNOWNS = [
    Unknown("mass", "upper", 0.64, 0.5),
    Unknown("mass", "lower", 0.56, 0.5),
    Unknown("joint_friction", "shoulder", 0.09, 1.0),
    Unknown("joint_friction", "elbow", 0.08, 1.0),
    *(Unknown("joint_damping", joint, 0.001, 1.5) for joint in JOINTS),
    *(Unknown("joint_armature", joint, 0.004, 1.0) for joint in JOINTS),
]
WINDOW, SEEN = 2.0, 50  # seconds, and the samples of those that give the first state
SCORED = slice(SEEN, None, 10)
APART = 0.8  # seconds between the starts of the windows that are forecast
DRAWS = 100
LABELS = {
    "file": "The file as written",
    "sysid": "mujoco.sysid",
    "physics": "scmdyn",
    "learned": "scmdyn, with a NeuralForce on each joint",
}

#: From a window to `[3, sample, joint]`: the forecast between the ends of its band.
Forecaster = Callable[[pd.DataFrame], np.ndarray]


def windows(runs: list[pd.DataFrame], apart: float) -> Iterator[pd.DataFrame]:
    for run in runs:
        for start in np.arange(run["time"].min(), run["time"].max() - 0.99 * WINDOW, apart):
            yield run[run["time"].between(start, start + WINDOW)]


def state_of(window: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """The window from the middle of its first samples on, and the state there, by a cubic."""
    first = window[:SEEN]
    cubic = np.polyfit(first["time"] - first["time"].iloc[SEEN // 2], first[JOINTS], 3)
    return window[SEEN // 2 :], cubic[-1], cubic[-2]


def by_mujoco(train: list[pd.DataFrame], fitted: bool) -> Forecaster:
    values = [each.guess for each in UNKNOWNS]
    if fitted:
        pieces = list(map(state_of, windows(train, WINDOW)))
        values = identified(MODEL, UNKNOWNS, pieces, MOTORS, held=False)[1]
    model = modified(MODEL, UNKNOWNS, values)

    def forecast(window: pd.DataFrame) -> np.ndarray:
        data, step, angles = mujoco.MjData(model), model.opt.timestep, []
        log, data.qpos, data.qvel = state_of(window)
        times = np.arange(log["time"].min(), log["time"].max() + step, step)
        for now in times:
            angles.append(data.qpos.copy())
            data.ctrl = [np.interp(now + step / 2, log["time"], log[k]) for k in MOTORS]
            mujoco.mj_step(model, data)
        mean = [np.interp(window["time"][SCORED], times, own) for own in np.transpose(angles)]
        return np.transpose(mean) + np.array([np.nan, 0.0, np.nan])[:, None, None]

    return forecast


def declared(learned: bool) -> sd.SCM:
    priors = {}
    for each in UNKNOWNS:
        prior = dist.LogNormal(np.log(each.guess), each.spread)
        priors.setdefault(each.kind, {})[each.name] = prior
    graph = sd.read_mjcf(MODEL, interpolation="linear", **priors).graph
    for joint in JOINTS if learned else ():
        graph.nodes[joint]["part"] = graph.nodes[joint]["part"], sd.NeuralForce(hidden=(16,))
    return sd.SCM(graph)


def by_scmdyn(train: list[pd.DataFrame], learned: bool) -> Forecaster:
    scm, table = declared(learned), pd.concat(run.assign(episode=i) for i, run in enumerate(train))
    print(scm.fit(table, window=WINDOW, seed=0).fitted)

    def forecast(window: pd.DataFrame) -> np.ndarray:
        world = scm.abduct(window[:SEEN], draws=DRAWS, seed=0)
        driven = world.do(input=window[["time", *MOTORS]])
        found = driven.predict(window["time"][SCORED], noise=True)
        lower, upper = found.band()[JOINTS].to_dataarray().transpose(..., "variable").values
        return np.array([lower, found.mean[JOINTS].to_dataarray().values.T, upper])

    return forecast


def scored(forecast: Forecaster, test: list[pd.DataFrame], apart: float) -> dict[str, str]:
    pieces = list(windows(test, apart))
    lower, mean, upper = np.hstack(list(map(forecast, pieces)))
    seen = np.vstack([window[JOINTS][SCORED] for window in pieces])
    row = {"RMS error": f"{1e3 * np.sqrt(np.mean((mean - seen) ** 2)):.0f} mrad"}
    if np.isfinite(lower).any():
        row["90% band holds"] = f"{np.mean((lower <= seen) & (seen <= upper)):.0%}"
        row["Its width"] = f"{1e3 * np.mean(upper - lower):.0f} mrad"
    return row


def runs_of(validate: bool) -> tuple[list[pd.DataFrame], list[pd.DataFrame]]:
    runs = [pd.read_csv(FOLDER / f"arm_{k}.csv") for k in ("00", "01", "02", "04", "05")]
    if validate:
        return [r.query("time < 3") for r in runs[:3]], [r.query("time >= 3") for r in runs[:3]]
    return runs[:3], runs[3:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=LABELS)
    parser.add_argument("--validate", action="store_true")
    options = parser.parse_args()
    (train, test), start = runs_of(options.validate), time.process_time()
    if options.method in ("file", "sysid"):
        forecast = by_mujoco(train, options.method == "sysid")
    else:
        forecast = by_scmdyn(train, options.method == "learned")
    spent = f"{time.process_time() - start:.0f} s" * (options.method != "file")
    scores = scored(forecast, test, WINDOW if options.validate else APART)
    row = {"Method": LABELS[options.method], **scores, "CPU time to learn": spent}
    if options.validate:
        print(row)
    else:
        save("mjcf_arm", row)


if __name__ == "__main__":
    main()
