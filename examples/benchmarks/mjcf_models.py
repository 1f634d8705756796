"""Identifies Gymnasium's MuJoCo models from noisy joint angles, beside `mujoco.sysid`.

python examples/benchmarks/mjcf_models.py hopper [--scenes 20]

MuJoCo itself makes each log, with unknowns drawn from their priors, and with dry friction in the
driven joints that the file does not declare.
"""

import argparse
import os
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np
import pandas as pd
import pyro.distributions as dist
from mjcf_peer import Unknown, identified, modified
from results import save

import scmdyn as sd

FOLDER = Path(os.environ["SCMDYN_DATA"]) / "mjcf" / "gymnasium"
NOISE = 0.002  # radians or metres
UNDECLARED = 0.03  # of an actuator's largest force
SPREAD = 0.3  # the sd of each unknown's log
FRAMES, DRAWS = 80, 100


class Case(NamedTuple):
    """A log has a frame every `steps` of MuJoCo's, and controls up to `control`."""

    unknowns: dict[str, list[str]]
    steps: int
    control: float


LEG = ["thigh_joint", "leg_joint", "foot_joint"]
CASES = {
    "hopper": Case({"mass": ["torso", "thigh", "leg", "foot"], "joint_damping": LEG}, 4, 0.2),
    "inverted_double_pendulum": Case(
        {"mass": ["cart", "pole", "pole2"], "joint_damping": ["hinge", "hinge2"]}, 1, 0.2
    ),
}


def unknowns_of(path: Path, case: Case) -> list[Unknown]:
    model = mujoco.MjModel.from_xml_path(str(path))
    in_file = {
        "mass": lambda name: model.body(name).mass[0],
        "joint_damping": lambda name: model.joint(name).damping[0],
    }
    return [
        Unknown(kind, name, in_file[kind](name), SPREAD)
        for kind, names in case.unknowns.items()
        for name in names
    ]


def logged(model: mujoco.MjModel, case: Case, inputs: list[str], seed: int) -> pd.DataFrame:
    """From rest in the file's pose, with two sines of 1 to 4 Hz on each actuator."""
    rng, data = np.random.default_rng([seed, 1]), mujoco.MjData(model)
    driven = model.jnt_dofadr[model.actuator_trnid[:, 0]]
    model.dof_frictionloss[driven] += UNDECLARED * case.control * model.actuator_gear[:, 0]
    times = np.arange(FRAMES) * case.steps * model.opt.timestep
    rates, phases = rng.uniform(1, 4, (2, model.nu)), rng.uniform(0, 1, (2, model.nu))
    controls = case.control * np.sin(2 * np.pi * (times[:, None, None] * rates + phases)).mean(1)
    angles = np.empty((FRAMES, model.nq))
    for frame, control in enumerate(controls):
        angles[frame], data.ctrl = data.qpos, control
        mujoco.mj_step(model, data, case.steps)
    angles += NOISE * rng.standard_normal(angles.shape)
    joints = [model.joint(index).name for index in range(model.njnt)]
    return pd.DataFrame(np.c_[times, angles, controls], columns=["time", *joints, *inputs])


def scenes(name: str, seeds: range):
    """Yields a row for each scene, method and unknown."""
    path, case = FOLDER / f"{name}.xml", CASES[name]
    unknowns, priors = unknowns_of(path, case), {}
    for each in unknowns:
        priors.setdefault(each.kind, {})[each.name] = dist.LogNormal(np.log(each.guess), SPREAD)
    scm = sd.read_mjcf(path, **priors)
    inputs = [node for node, part in scm.graph.nodes(data="part") if isinstance(part, sd.Input)]
    for seed in seeds:
        scores = np.random.default_rng(seed).standard_normal(len(unknowns))
        truth = np.array([each.guess for each in unknowns]) * np.exp(SPREAD * scores)
        log = logged(modified(path, unknowns, truth), case, inputs, seed)

        start = time.process_time()
        world = scm.abduct(log, draws=DRAWS, seed=0)
        spent = time.process_time() - start
        draws = [world.posterior[u.kind].sel({u.dimension: u.name}).values for u in unknowns]
        ours = np.quantile(draws, [0.05, 0.5, 0.95], axis=(1, 2))

        start, model = time.process_time(), mujoco.MjModel.from_xml_path(str(path))
        theirs = identified(path, unknowns, [(log, model.qpos0, np.zeros(model.nv))], inputs)
        found = {
            "scmdyn": (ours, spent, not world.diagnostics.ok),
            "mujoco.sysid": (theirs, time.process_time() - start, False),
        }
        for method, ((low, middle, high), seconds, flagged) in found.items():
            for index, each in enumerate(unknowns):
                yield {
                    "scene": seed,
                    "method": method,
                    "kind": each.kind,
                    "error": abs(middle[index] / truth[index] - 1),
                    "inside": low[index] <= truth[index] <= high[index],
                    "width": (high[index] - low[index]) / truth[index],
                    "seconds": seconds,
                    "flagged": flagged,
                }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=CASES)
    parser.add_argument("--scenes", type=int, default=20)
    options = parser.parse_args()
    warnings.simplefilter("ignore", sd.InferenceWarning)
    table = pd.DataFrame(scenes(options.model, range(options.scenes)))
    for method, own in table.groupby("method", sort=False):
        errors, each = own.groupby("kind")["error"].median(), own.groupby("scene").first()
        row = {
            "Model and method": f"{options.model.replace('_', ' ')}, {method}",
            "Error of a mass": f"{errors['mass']:.1%}",
            "Error of a damping": f"{errors['joint_damping']:.0%}",
            "90% intervals hold": f"{own['inside'].mean():.2f}",
            "Their width": f"{own['width'].median():.0%}",
            "Flagged": f"{each['flagged'].sum()} of {len(each)}" if method == "scmdyn" else "",
            "CPU time": f"{each['seconds'].median():.1f} s",
        }
        save("mjcf_models", row)


if __name__ == "__main__":
    main()
