"""Real gliders that meet on a rubber band: a NeuralContact against one constant restitution.

Each of the eight runs is left out in turn. The score is the error in the speed at which its
gliders part, given the speeds at which they met. Needs SCMDYN_DATA.
"""

import os
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pyro.distributions as dist
import xarray as xr
from results import save

import scmdyn as sd

IMPACT = 125  # the frame of closest approach in every run


def gliders(masses, contact) -> sd.SCM:
    """The band gives more in a harder impact, so the radii are left to differ between runs."""
    graph = nx.Graph()
    for body, mass in enumerate(masses):
        graph.add_node(body, part=sd.Ball(dist.LogNormal(np.log(0.075), 0.15), mass))
    graph.add_edge(0, 1, part=contact)
    return sd.SCM(graph)


def velocities(run: xr.Dataset, first: int) -> np.ndarray:
    """Each glider's velocity, from a line through 50 frames."""
    frames = run.isel(time=slice(first, first + 50), axis=0)
    return np.polyfit(frames.time, frames.position, 1)[0]


def rebound(scm: sd.SCM, before: np.ndarray) -> float:
    """The mean speed at which the gliders part."""
    start = {"position": np.array([[0.0], [0.2]]), "velocity": before[:, None], "radius": 0.075}
    end = scm.simulate([0.0, 2.0], episodes=500, seed=0, **start).velocity.isel(time=-1)
    return float(end.diff("body").mean())


def main() -> None:
    folder = Path(os.environ["SCMDYN_DATA"]) / "real" / "collide-airtrack"
    table = pd.read_csv(folder / "runs.csv")
    masses = table.loc[0, ["mass_0_kg", "mass_1_kg"]].tolist()
    tracks = [pd.read_csv(folder / "tidy" / f"{name}.csv") for name in table.run]
    position = xr.concat([t.set_index(["time", "body"]).x.to_xarray() for t in tracks], "episode")
    runs = position.expand_dims("axis", -1)
    runs = runs.assign_coords(episode=table.run.tolist()).to_dataset(name="position")

    each = [runs.sel(episode=name) for name in table.run]
    before = np.array([velocities(run, IMPACT - 75) for run in each])
    closing = -np.diff(before)[:, 0]
    parting = np.array([np.diff(velocities(run, IMPACT + 25))[0] for run in each])
    rows = []
    for left_out, name in enumerate(table.run):
        rest, others = runs.drop_sel(episode=name), np.arange(len(table)) != left_out
        neural = gliders(masses, sd.NeuralContact()).fit(rest, pool=False, seed=0)
        constant = gliders(masses, sd.Contact(dist.Uniform(0.0, 1.0)))
        constant.fit(rest, pool={"restitution"}, seed=0)
        best = closing[others] @ parting[others] / (closing[others] @ closing[others])
        found = [rebound(scm, before[left_out]) for scm in (neural, constant)]
        rows.append([*found, best * closing[left_out]])
    columns = ["NeuralContact", "Contact", "least-squares constant"]
    errors = pd.DataFrame(1000 * (rows - parting[:, None]), closing.round(2), columns)
    print("Error in the rebound speed in mm/s, by closing speed in m/s")
    print(errors.round(1))
    for law, error in errors.items():
        row = {
            "Contact law": law,
            "Mean absolute error": f"{error.abs().mean():.1f} mm/s",
            "RMS error": f"{(error**2).mean() ** 0.5:.1f} mm/s",
        }
        save("gliders", row)


if __name__ == "__main__":
    main()
