"""A real cube: pool ten tosses, then forecast where the other hundred come to rest.

Each forecast sees the toss's opening flight alone. Needs SCMDYN_DATA.
"""

import argparse
import os
import warnings
from pathlib import Path
from time import process_time

import networkx as nx
import numpy as np
import pyro.distributions as dist
import xarray as xr
from results import save
from tqdm.auto import tqdm

import scmdyn as sd

SIDE, MASS, INERTIA = 0.1048, 0.37, 0.00081
SLIDING_FRICTION = 0.217


def tossed_cube() -> sd.SCM:
    """The corners are blunt and the clock or the scale is a little off, so those are unknown."""
    side = sd.Shared("side", dist.Normal(SIDE, 0.003))
    graph = nx.Graph(gravity=(0.0, 0.0, dist.Normal(-9.8, 0.2)))
    graph.add_node(0, part=sd.Box(side, MASS, inertia=INERTIA / MASS))
    graph.add_node("table", part=sd.Wall((0.0, 0.0, dist.Normal(0.0, 0.003)), (0, 0, 1)))
    graph.add_edge(0, "table", part=sd.Contact(dist.Uniform(0, 1), dist.Uniform(0, 1)))
    return sd.SCM(graph)


def tosses(folder: Path) -> list[xr.Dataset]:
    """Poses only: the file's velocities are differences of those."""
    with np.load(folder / "real" / "cube-tosses" / "tosses.npz") as file:
        toss, time, position, turn = (file[k] for k in ("toss", "time", "position", "quaternion"))
    each = (toss == number for number in np.unique(toss))
    return [sd.trajectory(position[k, None], time[k], orientation=turn[k, None]) for k in each]


def opening_flight(toss: xr.Dataset) -> xr.Dataset:
    """The frames before the first at which the cube falls less than half as fast as it should."""
    height, step = toss.position.values[:, 0, 2], float(toss.time[1] - toss.time[0])
    held = np.diff(height, 2) / step**2 > -9.8 / 2
    held &= height[1:-1] < SIDE * 3**0.5 / 2 + 0.01  # a corner must be able to reach the table
    return toss.isel(time=slice(max(int(held.argmax()) + 1, 3)))


def pooled(runs: list[xr.Dataset], draws: int) -> sd.World:
    frames = min(run.sizes["time"] for run in runs)
    together = xr.concat([run.isel(time=slice(frames)) for run in runs], "episode")
    together = together.assign_coords(episode=range(len(runs)))
    return tossed_cube().abduct(together, pool=True, draws=draws, seed=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tosses", type=int, default=100)
    parser.add_argument("--draws", type=int, default=1000)
    options = parser.parse_args()
    warnings.simplefilter("ignore", sd.InferenceWarning)
    runs, start = tosses(Path(os.environ["SCMDYN_DATA"])), process_time()
    world = pooled(runs[:10], options.draws)
    print(world, world.diagnostics, sep="\n")
    print(world.posterior[["model_error", "drift", "shape_error"]].median().to_pandas().round(4))
    low, friction, high = world.posterior.friction.quantile([0.05, 0.5, 0.95]).values
    pooling = process_time() - start
    errors, inside, lengths, start = [], [], [], process_time()
    for seed, run in enumerate(tqdm(runs[10:][: options.tosses], disable=None)):
        flight, rest = opening_flight(run), run.position[-1]
        forecast = world.abduct(flight, seed=seed).predict(run.time[-1:])
        lower, upper = forecast.band(0.9).position.isel(time=0)
        errors.append(np.linalg.norm(forecast.mean.position[0] - rest) / SIDE)
        inside.append(((lower <= rest) & (rest <= upper)).values[0])
        lengths.append(flight.sizes["time"])
    print(f"{len(errors)} tosses, from flights of {min(lengths)} to {max(lengths)} frames")
    by_axis = "x {:.0%}, y {:.0%}, z {:.0%}".format(*np.mean(inside, axis=0))
    figures = {
        "Friction, with its 90% interval": f"{friction:.3f} ({low:.3f} to {high:.3f})",
        "Friction that the sliding deceleration gives": SLIDING_FRICTION,
        "Median error of the resting place": f"{np.median(errors):.2f} of a side",
        "Resting coordinates inside the 90% band": f"{np.mean(inside):.0%} ({by_axis})",
        "Time to pool": f"{pooling:.0f} s",
        "Time to forecast a toss": f"{(process_time() - start) / len(errors):.1f} s",
    }
    save("cube", *({"Quantity": name, "Value": value} for name, value in figures.items()))
