"""Evaluates the function of `do(when=...)`, whose arguments are bound by name."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from scmdyn._arrays import Array
from scmdyn._errors import InputError, not_among
from scmdyn._plain import plain
from scmdyn.engines.calling import State
from scmdyn.graph.scene import Scene
from scmdyn.parameters.callbacks import Callback, signature_of


def holds(condition: Callback, scene: Scene, values: Array, states: Array, time: Array) -> Array:
    """`[draw, time]`, for `values[draw, column]` and `states[draw, time, body, :]`."""
    shape, signature = states.shape[:2], signature_of(condition.function)
    offered = _names(scene)
    for name in set(signature.needs).difference(offered):
        raise InputError(f"when= cannot be called. {not_among('name', name, offered)}")
    names = offered if signature.takes_any else [k for k in signature.names if k in offered]
    arguments = {name: _argument(name, scene, values, states, time) for name in names}
    try:
        found = np.asarray(plain(condition.function(**arguments)))
    except RuntimeError as error:
        raise InputError(
            f"when= failed: {error}. It gets tensors over many draws and times, so join conditions "
            "with & and |, and not with `and` and `or`."
        ) from error
    found = found[..., 0] if found.shape == (*shape, 1) else found
    if found.dtype != bool or found.shape != shape:
        raise InputError(
            f"when= must give true or false for each draw and time, over {shape}, but gave "
            f"{found.dtype} over {found.shape}. Compare one number, such as position[..., 0] > 1."
        )
    return found


def _names(scene: Scene) -> list[str]:
    parameters = [name for name, each in scene.parameters.items() if each.dimension is None]
    nodes = [node for node in (*scene.bodies, *scene.inputs) if isinstance(node, str)]
    of_bodies = ["bodies"] * bool(scene.tangible) + ["state"] * (len(scene.tangible) == 1)
    return [*nodes, "time", *of_bodies, *parameters]


def _argument(name: str, scene: Scene, values: Array, states: Array, time: Array) -> Any:
    def each(numbers: Array) -> Tensor:
        return torch.tensor(np.broadcast_to(numbers, states.shape[:2]))

    def body(row: int) -> State:
        mass = each(values[:, scene.of_bodies("mass")[row], None])
        motion = (torch.tensor(states[:, :, row, at]) for at in (scene.position, scene.velocity))
        return State(each(time)[..., None], next(motion), next(motion), mass[..., None])

    if name in scene.variables:
        return each(states[:, :, scene.variable_index(name), scene.value])
    if name in scene.inputs:
        return each(scene.signals[name].at(time[0], time - time[0]))
    if name in scene.tangible:
        return body(scene.body_index(name))
    if name in scene.parameters:
        own = values[:, scene.parameters[name].columns[None]]
        return each(own) if scene.parameters[name].size is None else torch.tensor(own[:, None])
    if name == "time":
        return each(time)
    return body(0) if name == "state" else {key: body(i) for i, key in enumerate(scene.tangible)}
