"""A mechanism's compiled model, and where the scene's parameters lie in it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple
from weakref import WeakKeyDictionary

import mujoco
import numpy as np

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.graph.mechanism import Mechanism
from scmdyn.graph.scene import Scene

# Finite differences need the constraint forces, and the contact points, to far more digits than
# MuJoCo's defaults give. Newton's method gets there at next to no cost.
_TOLERANCE, _CONTACT_TOLERANCE, _ITERATIONS = 1e-12, 1e-9, 100
_OF_JOINTS = {
    "joint_damping": "dof_damping",
    "joint_friction": "dof_frictionloss",
    "joint_armature": "dof_armature",
}
_COMPILED: WeakKeyDictionary[Mechanism, mujoco.MjModel] = WeakKeyDictionary()


class Setting(NamedTuple):
    """The entry at `place` of the model's `array` is `factor` times a `column` of the values."""

    array: str
    place: tuple[int, ...]
    column: int
    factor: float = 1.0


@contextmanager
def as_input_error(name: object) -> Iterator[None]:
    try:
        yield
    except (ValueError, mujoco.FatalError, mujoco.UnexpectedError) as error:
        raise InputError(f"MuJoCo cannot read {name}: {' '.join(str(error).split())}") from error


def compiled(files: Mapping[str, Array]) -> mujoco.MjModel:
    """The model in the first of `files`, which finds the others among them."""
    main = next(iter(files))
    with as_input_error(main), mujoco.MjVfs() as vfs:
        for name, content in files.items():
            vfs[name] = content.tobytes()
        model = mujoco.MjSpec.from_file(main, vfs=vfs).compile(vfs=vfs)
    lacking = {
        "nhistory": "delays",
        "npluginstate": "plugins with a state",
        "nplastic": "plasticity",
    }
    for count, what in lacking.items():
        if getattr(model, count):
            raise InputError(
                f"{main} has {what}, whose state is neither a joint's nor an actuator's. Take "
                "that out of the model."
            )
    return model


def model_of(mechanism: Mechanism) -> mujoco.MjModel:
    """Set so that a step depends, and smoothly, on the state alone. Callers change copies of it."""
    if mechanism not in _COMPILED:
        model, off = compiled(mechanism.files), mujoco.mjtDisableBit
        names = (
            mechanism.coordinates,
            mechanism.velocities,
            mechanism.activations,
            mechanism.controls,
        )
        if tuple(map(len, names)) != (model.nq, model.nv, model.na, model.nu):
            raise InputError("The MuJoCo model has other joints than its graph. Read it again.")
        option = model.opt
        option.disableflags |= off.mjDSBL_WARMSTART | off.mjDSBL_AUTORESET | off.mjDSBL_SENSOR
        option.enableflags &= ~int(mujoco.mjtEnableBit.mjENBL_SLEEP)
        option.solver, option.tolerance = mujoco.mjtSolver.mjSOL_NEWTON, _TOLERANCE
        option.ccd_tolerance = min(option.ccd_tolerance, _CONTACT_TOLERANCE)
        option.iterations = max(option.iterations, _ITERATIONS)
        option.ls_iterations = max(option.ls_iterations, _ITERATIONS)
        _COMPILED[mechanism] = model
    return _COMPILED[mechanism]


def gears_of(model: mujoco.MjModel) -> Array:
    """Each actuator's. Of one that pushes along several axes, it is the largest component."""
    gears = model.actuator_gear[model.actuator_outadr]
    return gears[np.arange(len(gears)), np.abs(gears).argmax(axis=1)]


def settings_of(scene: Scene, model: mujoco.MjModel) -> Iterator[Setting]:
    def columns(name: str) -> Iterator[tuple[int, int]]:
        own = scene.parameters[name].columns.values() if name in scene.parameters else ()
        return enumerate(int(each[0]) for each in own)

    for axis, column in enumerate(scene.parameters["gravity"].columns[None]):
        yield Setting("opt.gravity", (axis,), column)
    for index, column in columns("mass"):  # a body keeps its shape, so its inertia follows its mass
        body = index + 1  # after the world
        yield Setting("body_mass", (body,), column)
        for axis, inertia in enumerate(
            model.body_inertia[body] / (model.body_mass[body] or np.inf)
        ):
            yield Setting("body_inertia", (body, axis), column, inertia)
    for index, column in columns("friction"):
        if index < model.ngeom:
            yield Setting("geom_friction", (index, 0), column)
        else:
            first, second = model.pair_friction[index - model.ngeom, :2]
            yield Setting("pair_friction", (index - model.ngeom, 0), column)
            ratio = second / first if first else 1.0
            yield Setting("pair_friction", (index - model.ngeom, 1), column, ratio)
    for name, array in _OF_JOINTS.items():
        for joint, column in columns(name):
            for dof in np.flatnonzero(model.dof_jntid == joint).tolist():
                yield Setting(array, (dof,), column)
    gears = gears_of(model)
    for actuator, column in columns("gear"):
        for output in model.actuator_outadr[actuator] + np.arange(model.actuator_outnum[actuator]):
            shares = model.actuator_gear[output] / gears[actuator] if gears[actuator] else [1.0]
            for axis in np.flatnonzero(shares).tolist():
                yield Setting("actuator_gear", (output, axis), column, shares[axis])
