"""The graph of a MuJoCo model: its names, its variables and their priors, and its edges."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import mujoco
import networkx as nx
import numpy as np
import pyro.distributions as dist
import torch
from torch.distributions import Distribution

from scmdyn._arguments import MOST_BODIES, check_limit
from scmdyn._arrays import Array
from scmdyn._copying import copied
from scmdyn._errors import InputError, not_among
from scmdyn._plain import plain
from scmdyn.engines.mjcf.model import as_input_error, compiled, gears_of
from scmdyn.graph.mechanism import PARAMETERS, Link, Mechanism
from scmdyn.graph.variables import Input, Variable

_MOST_BYTES = 2 * 10**9  # of a model with its assets
_FREE, _BALL = int(mujoco.mjtJoint.mjJNT_FREE), int(mujoco.mjtJoint.mjJNT_BALL)
_TURNING = ("qw", "qx", "qy", "qz"), ("wx", "wy", "wz")
_SUFFIXES = {
    _BALL: _TURNING,
    _FREE: (("x", "y", "z", *_TURNING[0]), ("vx", "vy", "vz", *_TURNING[1])),
}
_ON_JOINTS = int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)
# The scales of the first state's priors, in radians or metres and in those a second. Their tails
# are heavy, since a wheel may have turned any number of times.
_PLACE, _SPEED = 1.0, 2.0


def graph_of(path: Any, given: Mapping[str, Any], interpolation: str) -> nx.DiGraph:
    files = _files(path)
    model = compiled(files)
    if not model.nv:
        raise InputError(f"Nothing moves in {path}. Give a body a joint.")
    cure = "Take out the bodies that do not affect the answer."
    check_limit(model.nq + model.nv + model.na, MOST_BODIES, "coordinates and velocities", cure)
    names = _Names(model)
    mechanism = Mechanism(
        files,
        dict(zip(names.joints, names.states, strict=True)),
        [name for own in names.activations for name in own],
        [name for own in names.controls for name in own],
        model.qpos0.tolist(),
        {
            names.bodies[body]: name
            for name, body, kind in zip(names.joints, model.jnt_bodyid, model.jnt_type, strict=True)
            if kind in _SUFFIXES
        },
        _trees(model, names),
        _parameters(model, names, given),
    )
    graph = nx.DiGraph(mechanism=mechanism, gravity=tuple(model.opt.gravity.tolist()))
    _add_bodies(graph, model, names)
    _add_actuators(graph, model, names, Input(interpolation))
    return graph


def _files(path: Any) -> dict[str, Array]:
    """By their paths from the model's folder."""
    if not isinstance(path, str | os.PathLike) or str(path).lstrip().startswith("<"):
        raise InputError('path must be the name of an MJCF file, such as "arm.xml".')
    main = Path(os.path.abspath(Path(path).expanduser()))
    if not os.path.isfile(main):
        raise InputError(f"There is no file {path}. Give the path of an MJCF file.")
    check_limit(main.stat().st_size, _MOST_BYTES, f"bytes in {path}", "No model is so large.")
    with as_input_error(path):
        mujoco.MjSpec.from_file(str(main))  # which says best what is wrong with the XML
        needed = [main, *map(Path, sorted(mujoco.mju_getXMLDependencies(str(main))))]
    needed = [each for each in needed if each.is_file()]  # compiling names any that is missing
    size = sum(each.stat().st_size for each in needed)
    check_limit(size, _MOST_BYTES, f"bytes in {path} and its assets", "Use coarser meshes.")
    keys = (Path(os.path.relpath(each, main.parent)).as_posix() for each in needed)
    return {key: np.fromfile(each, np.uint8) for key, each in zip(keys, needed, strict=True)}


class _Names:
    """The file's names. What has none is named after what it is on.

    MuJoCo has one set of names for each kind, and a graph has one for all nodes. Joints keep theirs
    before actuators do, and those before bodies.
    """

    def __init__(self, model: mujoco.MjModel) -> None:
        own = [model.body(i).name for i in range(model.nbody)]
        self.bodies = _completed(own, [f"body_{i}" for i in range(model.nbody)])
        own = [model.joint(i).name for i in range(model.njnt)]
        self.joints = _completed(own, [f"{self.bodies[i]}_joint" for i in model.jnt_bodyid])
        own = [model.geom(i).name for i in range(model.ngeom)]
        own += [model.pair(i).name for i in range(model.npair)]
        spare = [f"{self.bodies[i]}_geom" for i in model.geom_bodyid] + ["pair"] * model.npair
        self.geoms = _completed(own, spare)
        own = [model.actuator(i).name for i in range(model.nactuator)]
        spare = [
            f"{self.joints[target]}_actuator" if kind in _ON_JOINTS else "actuator"
            for kind, target in zip(model.actuator_trntype, model.actuator_trnid[:, 0], strict=True)
        ]
        self.actuators = _completed(own, spare)

        scalars = [
            n for n, kind in zip(self.joints, model.jnt_type, strict=True) if kind not in _SUFFIXES
        ]
        self._taken = set(scalars)
        self.controls = [
            self._numbered(f"{name}_actuator" if name in scalars else name, count)
            for name, count in zip(self.actuators, model.actuator_ctrlnum, strict=True)
        ]
        self.states = [self._states(model, joint) for joint in range(model.njnt)]
        self.activations = [
            self._numbered(f"{name}_activation", count)
            for name, count in zip(self.actuators, model.actuator_actnum, strict=True)
        ]
        self.links = [
            _fresh(f"{name}_body" if name in self._taken else name, self._taken)
            for name in self.bodies
        ]

    def _states(self, model: mujoco.MjModel, joint: int) -> tuple[list[str], list[str]]:
        name, body = self.joints[joint], self.bodies[model.jnt_bodyid[joint]]
        if model.jnt_type[joint] not in _SUFFIXES:
            return [name], [_fresh(f"{name}_velocity", self._taken)]
        coordinates, velocities = (
            [_fresh(f"{body}_{suffix}", self._taken) for suffix in suffixes]
            for suffixes in _SUFFIXES[model.jnt_type[joint]]
        )
        return coordinates, velocities

    def _numbered(self, name: str, count: int) -> list[str]:
        return [_fresh(name if count == 1 else f"{name}_{i}", self._taken) for i in range(count)]


def _completed(names: list[str], spare: Iterable[str]) -> list[str]:
    taken, kept = set(names), set[str]()
    return [
        _fresh(name, kept) if name and name not in kept else _fresh(other, taken)
        for name, other in zip(names, spare, strict=True)
    ]


def _fresh(name: str, taken: set[str]) -> str:
    """`name`, with a number if it is taken. It is taken from then on."""
    found, count = name, 1
    while found in taken:
        count += 1
        found = f"{name}_{count}"
    taken.add(found)
    return found


def _parameters(model: mujoco.MjModel, names: _Names, given: Mapping[str, Any]) -> dict[str, Any]:
    dofs = model.jnt_dofadr
    in_file = {
        "mass": (names.bodies[1:], model.body_mass[1:]),
        "friction": (names.geoms, np.append(model.geom_friction[:, 0], model.pair_friction[:, 0])),
        "joint_damping": (names.joints, model.dof_damping[dofs]),
        "joint_friction": (names.joints, model.dof_frictionloss[dofs]),
        "joint_armature": (names.joints, model.dof_armature[dofs]),
        "gear": (names.actuators, gears_of(model)),
    }
    found, given = {}, copied({name: plain(own) for name, own in given.items()})
    for name, (owners, values) in in_file.items():
        own, kind = {} if given[name] is None else given[name], PARAMETERS[name][0]
        if not isinstance(own, Mapping):
            raise InputError(
                f"{name}= takes a dict from names in the file to values or priors, not {own!r}. "
                f"The names are {owners}."
            )
        for key in own:
            if key not in owners:
                raise InputError(
                    f"{name}= names what the file lacks. {not_among(kind, key, owners)}"
                )
        found[name] = dict(zip(owners, values.tolist(), strict=True)) | dict(own)
    return found


def _trees(model: mujoco.MjModel, names: _Names) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    if not (model.ntendon or model.neq or model.npair or model.nflex):
        for joint, root in zip(names.joints, model.body_rootid[model.jnt_bodyid], strict=True):
            found.setdefault(names.bodies[root], []).append(joint)
    return found


def _add_bodies(graph: nx.DiGraph, model: mujoco.MjModel, names: _Names) -> None:
    """Edges lead from a body through its child's joints to that child."""
    speed = Variable(initial=_cauchy(0.0, _SPEED))
    for body, link in enumerate(names.links):
        graph.add_node(link, part=Link(names.bodies[body]))
        parent, joints = names.links[model.body_parentid[body]], model.jnt_bodyid == body
        if body and not joints.any():
            graph.add_edge(parent, link)
        for joint in np.flatnonzero(joints).tolist():
            coordinates, velocities = names.states[joint]
            for index, name in enumerate(coordinates):
                graph.add_node(name, part=Variable(initial=_first(model, joint, index)))
                graph.add_edges_from([(parent, name), (name, link)])
            graph.add_nodes_from(velocities, part=speed)
            graph.add_edges_from((a, b) for a in coordinates for b in velocities)
            graph.add_edges_from((b, a) for a in coordinates for b in velocities)


def _first(model: mujoco.MjModel, joint: int, index: int) -> Distribution:
    """The prior of a coordinate's first value. Normal quaternions are even over all rotations."""
    kind, start = model.jnt_type[joint], model.qpos0[model.jnt_qposadr[joint] + index]
    if kind == _BALL or index >= 3:
        return dist.Normal(*_doubles(0.0, 0.5))
    if kind != _FREE and model.jnt_limited[joint]:
        low, high = model.jnt_range[joint]
        return dist.Normal(*_doubles((low + high) / 2, (high - low) / 2))
    return _cauchy(start, _PLACE)


def _add_actuators(graph: nx.DiGraph, model: mujoco.MjModel, names: _Names, part: Input) -> None:
    data, activation = mujoco.MjData(model), Variable(initial=_cauchy(0.0, _PLACE))
    with as_input_error("the model's actuators"):
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_tendon):
            stage(model, data)
        mujoco.mj_transmission(model, data)
    for actuator, (controls, states) in enumerate(
        zip(names.controls, names.activations, strict=True)
    ):
        graph.add_nodes_from(controls, part=part)
        graph.add_nodes_from(states, part=activation)
        output = model.actuator_outadr[actuator]
        dofs = data.moment_colind[data.moment_rowadr[output] :][: data.moment_rownnz[output]]
        moved = [
            n
            for joint in np.unique(model.dof_jntid[dofs])
            for own in names.states[joint]
            for n in own
        ]
        graph.add_edges_from((a, b) for a in controls for b in states)
        graph.add_edges_from((a, b) for a in (*controls, *states) for b in moved)


def _cauchy(centre: float, scale: float) -> Distribution:
    return dist.Cauchy(*_doubles(centre, scale))


def _doubles(*numbers: float) -> torch.Tensor:
    return torch.tensor(numbers, dtype=torch.float64)
