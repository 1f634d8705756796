"""The cost of one CoPhy query with a trained encoder, beside plain MuJoCo rollouts of that scene.

Run it with NUMBA_NUM_THREADS=1. Needs SCMDYN_DATA.
"""

import argparse
import resource
import warnings
from time import process_time

import mujoco
import numpy as np
import xarray as xr
from cophy import SYSTEMS, scenes
from mujoco import rollout
from results import save
from standard import mujoco_unit

import scmdyn as sd

STEPS = {"1/240 s": 1 / 240, "0.01 s": 0.01}
SHAPES = {
    "collision": ['type="cylinder" size="0.5 1.5" zaxis="0 1 0"', 'size="0.5"'],
    "blocktower3": ['type="box" size="0.5 0.5 0.5"'] * 3,
}


def rollout_seconds(task: str, run: xr.Dataset, step: float) -> float:
    """The factual run from its first frame, with MuJoCo's default contacts."""
    bodies = "".join(f"<body><freejoint/><geom {shape}/></body>" for shape in SHAPES[task])
    model = mujoco.MjModel.from_xml_string(
        f'<mujoco><option timestep="{step}" gravity="0 0 -10"/><worldbody>'
        f'<geom type="plane" size="0 0 1"/>{bodies}</worldbody></mujoco>'
    )
    first = run.isel(time=0)
    poses = np.hstack([first.position, first.orientation]).ravel()
    rates = np.hstack([first.velocity, 0 * first.velocity]).ravel()
    states, data = np.tile([0, *poses, *rates], (10, 1)), mujoco.MjData(model)
    start = process_time()
    rollout.rollout(model, data, states, nstep=round(float(run.time[-1]) / step))
    return (process_time() - start) / len(states)


def query_seconds(scm: sd.SCM, factual: xr.Dataset, truth: xr.Dataset, draws: int) -> float:
    start = process_time()
    scm.abduct(factual, draws=draws, seed=0).do(initial=truth.isel(time=0)).predict()
    return process_time() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(SYSTEMS))
    parser.add_argument("--scenes", type=int, default=10)
    parser.add_argument("--simulations", type=int, default=None)
    options = parser.parse_args()
    warnings.simplefilter("ignore", sd.InferenceWarning)
    for task in options.tasks:
        scm, (factual, truth) = SYSTEMS[task](), scenes(task)
        pairs = [(factual.isel(episode=i), truth.isel(episode=i)) for i in range(options.scenes)]
        query_seconds(scm, *pairs[0], draws=4)
        start = process_time()
        scm.amortize(factual, simulations=options.simulations, seed=0)
        row = {"Task": f"`{task}`", "Training": f"{process_time() - start:.0f} s"}
        seconds = np.array([query_seconds(scm, *pair, draws=1000) for pair in pairs])
        row |= {"Median query": f"{np.median(seconds):.2f} s", "Slowest": f"{seconds.max():.1f} s"}
        if task in SHAPES:
            units = {
                name: np.array([rollout_seconds(task, run, step) for run, _ in pairs])
                for name, step in STEPS.items()
            }
        else:
            units = {"0.01 s": mujoco_unit()}
        for name, unit in units.items():
            row[f"MuJoCo rollouts at {name}"] = f"{np.median(seconds / unit):,.0f}"
        save("cophy_time", row)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")
