"""The network alone on other systems than balls in a box, on fresh runs from one start each."""

import argparse
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pyro.distributions as dist
import torch
import xarray as xr
from results import save, span
from standard import coverage

import scmdyn as sd

MASS, BOUNCE = dist.LogNormal(0.0, 0.5), dist.Uniform(0.2, 0.9)
LEVER = """
<mujoco>
  <option timestep="0.02"/>
  <worldbody>
    <body name="lever">
      <joint name="hinge" axis="0 1 0"/>
      <geom type="capsule" fromto="0 0 0 0 0 -0.4" size="0.02"/>
    </body>
  </worldbody>
  <actuator><motor name="torque" joint="hinge" gear="0.3"/></actuator>
</mujoco>"""


class System(NamedTuple):
    """`start` goes to `simulate`. The encoder sees what is `measured`, and infers the `unknown`."""

    scm: sd.SCM
    time: np.ndarray
    start: dict[str, Any]
    measured: list[str]
    unknown: list[str]


def boxes() -> System:
    graph, cloth = nx.Graph(), sd.Table(sd.Shared("cloth", dist.LogNormal(-2.3, 0.4)))
    graph.add_node(0, part=(sd.Box((0.2, 0.12), 1.0), cloth))
    graph.add_node(1, part=(sd.Box((0.2, 0.12), MASS), cloth))
    graph.add_edge(0, 1, part=sd.Contact(BOUNCE, friction=0.2))
    start = {"position": [(0, 0), (0.5, 0.03)], "velocity": [(2, 0), (0, 0)], "angle": [0.3, 1.0]}
    start["angular_velocity"] = 0
    unknown = ["cloth", "mass", "restitution"]
    return System(sd.SCM(graph), np.arange(50) / 60, start, ["position", "angle"], unknown)


def solids() -> System:
    graph = nx.Graph(gravity=(0.0, 0.0, -9.81))
    graph.add_node(0, part=sd.Box(0.1, 1.0))
    graph.add_node(1, part=sd.Cylinder(0.04, 0.1, MASS))
    graph.add_node("table", part=sd.Wall((0, 0, 0), (0, 0, 1)))
    grip = sd.Shared("grip", dist.Uniform(0.1, 0.5))
    graph.add_edges_from(list(nx.non_edges(graph)), part=sd.Contact(0.3, grip))
    start = {"position": [(-0.3, 0, 0.1), (0, 0.01, 0.05)], "velocity": [(2, 0, 0), (0, 0, 0)]}
    measured = ["position", "orientation"]
    return System(sd.SCM(graph), np.arange(50) / 100, start, measured, ["grip", "mass"])


def ramp() -> System:
    graph, x = nx.Graph(gravity=(0.0, -9.81)), np.linspace(-0.6, 0.2, 17)
    graph.add_node(0, part=sd.Ball(0.02, 0.1, inertia=dist.Uniform(0.4, 0.67)))
    graph.add_node("ramp", part=sd.Curve(np.column_stack([x, x**2])))
    graph.add_edge(0, "ramp", part=sd.Contact(0.2, friction=1.0))
    start = {"position": [(-0.5, 0.279)], "velocity": 0, "angular_velocity": 0}
    return System(sd.SCM(graph), np.arange(45) / 60, start, ["position"], ["inertia"])


def beside_a_variable() -> System:
    graph = sd.systems.bouncing_balls(2, radius=0.1, mass=[1.0, MASS], restitution=0.9).graph
    cooling = {"cooling": dist.LogNormal(0.0, 0.5)}
    heat = sd.Variable(lambda heat, cooling: -cooling * heat, initial=1.0, parameters=cooling)
    graph.add_node("heat", part=heat)
    start = {"position": [(0.2, 0.5), (0.6, 0.55)], "velocity": [(1.5, 0), (0, 0)]}
    unknown = ["mass", "cooling"]
    return System(sd.SCM(graph), np.arange(60) / 100, start, ["position", "heat"], unknown)


def force() -> System:
    def pull(state, stiffness, drive):
        return drive * torch.sin(5 * state.time) - stiffness * state.position

    graph, unknown = nx.Graph(), {"stiffness": dist.LogNormal(2, 0.7), "drive": dist.Normal(0, 2)}
    graph.add_node(0, part=(sd.Ball(0.1, 1.0), sd.Force(pull, parameters=unknown)))
    start = {"position": [(0.3, 0.0)], "velocity": [(0.0, 1.0)]}
    return System(
        sd.SCM(graph), np.arange(60) / 100, start, ["position"], [f"force_{k}" for k in unknown]
    )


def lever() -> System:
    with TemporaryDirectory() as folder:
        (path := Path(folder) / "lever.xml").write_text(LEVER)
        damping = {"hinge": dist.LogNormal(-3.0, 0.5)}
        scm = sd.read_mjcf(path, mass={"lever": dist.LogNormal(-0.5, 0.5)}, joint_damping=damping)
    start, unknown = {"torque": lambda t: np.sin(4 * t)}, ["mass", "joint_damping"]
    return System(scm, np.arange(40) / 50, start, ["hinge", "torque"], unknown)


SYSTEMS = {
    "boxes": ("Two boxes on a table", boxes),
    "solids": ("A die that strikes a can", solids),
    "ramp": ("A ball on a curve, its spin unseen", ramp),
    "variable": ("Two balls beside a variable", beside_a_variable),
    "force": ("A user's `Force`", force),
    "lever": ("A MuJoCo model", lever),
}


def components(data: xr.Dataset, names: list[str], *leading: str) -> np.ndarray:
    """`[*leading, component]`."""
    arrays = [data[name].transpose(*leading, ...).values for name in names]
    return np.concatenate([x.reshape(*x.shape[: len(leading)], -1) for x in arrays], axis=-1)


def measure(name: str, system: System, simulations: int, scenes: int) -> None:
    scm, time, start, measured, unknown = system
    like = scm.simulate(time, episodes=4, noise=0.001, seed=0, **start)
    began = process_time()
    scm.amortize(like[measured], simulations=simulations, seed=0)
    training = process_time() - began
    fresh = scm.simulate(time, episodes=scenes, noise=0.001, seed=1, **start)
    began = process_time()
    world = scm.abduct(fresh[measured], refine=False, draws=400, seed=0)
    each = (process_time() - began) / scenes
    truth = components(fresh, unknown, "episode")
    varied = np.ptp(truth, axis=0) > 0
    draws = components(world.posterior, unknown, "chain", "draw", "episode")
    draws, truth = np.concatenate(draws)[..., varied], truth[:, varied]
    row = {
        "System": name,
        "Unknowns": int(varied.sum()),
        "Training": f"{training:.0f} s",
        "Each run": f"{1000 * each:.0f} ms",
        "Coverage": f"{coverage(draws, truth):.2f}",
        "Median sd, over the prior's": span(np.median(draws.std(0), 0) / truth.std(0), ".2f"),
        "Flagged": len(world.diagnostics.flagged),
    }
    save("encoder_systems", row)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("systems", nargs="*", default=list(SYSTEMS))
    parser.add_argument("--simulations", type=int, default=200)
    parser.add_argument("--scenes", type=int, default=100)
    given = parser.parse_args()
    warnings.simplefilter("ignore", sd.InferenceWarning)
    for label, build in (SYSTEMS[key] for key in given.systems):
        measure(label, build(), given.simulations, given.scenes)
