"""The peer of the MuJoCo benchmarks: `mujoco.sysid`, on the same logs and unknowns."""

import logging
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np
import pandas as pd
from mujoco import sysid

logging.getLogger("absl").setLevel(logging.ERROR)  # it warns that the files have no sensors

BOUNDS = 4.0  # prior sd on either side of the guess
OF_JOINTS = {"joint_friction": "frictionloss", "joint_armature": "armature"}


class Unknown(NamedTuple):
    """An argument of `read_mjcf`, a name in the file, and a log-normal prior."""

    kind: str
    name: str
    guess: float
    spread: float

    @property
    def dimension(self) -> str:
        return "body" if self.kind == "mass" else "joint"


def spec_of(path: Path) -> mujoco.MjSpec:
    """Without textures, which are slow to compile, and with each body's inertia written out."""
    spec = mujoco.MjSpec.from_file(str(path))
    model = spec.compile()
    for geom in spec.geoms:
        geom.material = ""
    for asset in (*spec.materials, *spec.textures):
        spec.delete(asset)
    spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
    for body in spec.bodies[1:]:
        own, body.explicitinertial = model.body(body.name), True
        body.mass, body.inertia = own.mass[0], own.inertia
        body.ipos, body.iquat = own.ipos, own.iquat
    return spec


def modify(unknown: Unknown, spec: mujoco.MjSpec, value: float) -> None:
    if unknown.kind == "mass":
        body = spec.body(unknown.name)
        body.mass, body.inertia = value, body.inertia * value / body.mass
    elif unknown.kind == "joint_damping":
        spec.joint(unknown.name).damping[0] = value
    else:
        setattr(spec.joint(unknown.name), OF_JOINTS[unknown.kind], value)


def modified(path: Path, unknowns: Sequence[Unknown], values: np.ndarray) -> mujoco.MjModel:
    spec = spec_of(path)
    for unknown, value in zip(unknowns, values, strict=True):
        modify(unknown, spec, value)
    return spec.compile()


def identified(
    path: Path,
    unknowns: Sequence[Unknown],
    windows: Sequence[tuple[pd.DataFrame, np.ndarray, np.ndarray]],
    inputs: list[str],
    *,
    held: bool = True,
) -> np.ndarray:
    """`[3, unknown]`: the ends of the 90% intervals, with the estimates between them.

    Each window is a log, with its first coordinates and velocities. Controls are `held` until the
    next frame, or else interpolated.
    """
    spec, parameters = spec_of(path), sysid.ParameterDict()
    model, step = spec.compile(), spec.option.timestep
    for each in unknowns:
        bounds = each.guess * np.exp(np.array([-BOUNDS, BOUNDS]) * each.spread)
        modifier = partial(lambda own, spec, found: modify(own, spec, found.value[0]), each)
        name = f"{each.kind} {each.name}"
        parameters.add(sysid.Parameter(name, each.guess, *bounds, modifier=modifier))
    joints = [joint.name for joint in spec.joints]
    signals = [(f"{joint}_qpos", sysid.SignalType.MjStateQPos) for joint in joints]
    states, controls, measured = [], [], []
    for log, coordinates, velocities in windows:
        times = log["time"].values - log["time"].values[0]
        steps = step * np.arange(round(times[-1] / step) + 1)
        if held:
            drive = log[inputs].values[np.searchsorted(times, steps + step / 2) - 1]
        else:
            drive = np.transpose([np.interp(steps + step / 2, times, log[k]) for k in inputs])
        states.append(sysid.create_initial_state(model, coordinates, velocities))
        controls.append(sysid.TimeSeries(steps, drive))
        measured.append(sysid.TimeSeries.from_names(times, log[joints].values, model, signals))
    labels = list(map(str, range(len(windows))))
    sequences = sysid.ModelSequences(
        path.stem, spec, labels, states, controls, measured, allow_missing_sensors=True
    )
    residual = sysid.build_residual_fn(models_sequences=[sequences], n_threads=1)
    with redirect_stdout(StringIO()):
        found, result = sysid.optimize(parameters, residual)
    _, half = sysid.calculate_intervals(residual(result.x, found)[0], result.jac, alpha=0.1)
    return result.x + np.array([-half, np.zeros(len(half)), half])
