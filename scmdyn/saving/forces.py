"""What a file keeps of each `Force`'s function: its weights, and some of the forces it gave."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from scmdyn._arrays import Array
from scmdyn._copying import Memo, captured, weights_in
from scmdyn.engines.probing import Probe, changed_force
from scmdyn.graph.detaching import forces_of, with_functions
from scmdyn.graph.parts import Force
from scmdyn.graph.scene import Scene
from scmdyn.saving.values import Record, Unfitting


def forces_record(scene: Scene, probes: Sequence[Probe]) -> Record | None:
    forces = forces_of(scene)
    if not forces:
        return None
    users: dict[int, list[int]] = {}
    for number, part in enumerate(forces):
        users.setdefault(id(part.function), []).append(number)
    functions = [
        {"numbers": numbers, "weights": _weights_of(forces[numbers[0]].function)}
        for numbers in users.values()
    ]
    return {"functions": functions, "probes": [probe._asdict() for probe in probes]}


def forces_from(record: Record | None, scene: Scene) -> tuple[Scene, tuple[Probe, ...]]:
    """`scene` holds the user's functions, which stay as they are. Copies get the weights."""
    if record is None:
        return scene, ()
    forces, functions = forces_of(scene), dict[Force, Callable[..., Any]]()
    for each in record["functions"]:
        parts = [forces[number] for number in each["numbers"]]
        functions |= dict.fromkeys(parts, _with_weights(parts[0].function, each["weights"]))
    scene = with_functions(scene, functions)
    probes = tuple(Probe(**each) for each in record["probes"])
    if where := changed_force(scene, probes):
        raise Unfitting(
            f"The function that was given for the one on {where} gives other forces than the saved "
            "one did. Pass that one, with the constants that it had then."
        )
    return scene, probes


def _weights_of(function: Callable[..., Any]) -> list[Array]:
    memo: Memo = {}
    captured(function, memo)
    weights = (each.detach().cpu() for each in weights_in(memo))
    # numpy has no bfloat16, and single precision holds it exactly.
    return [(w.float() if w.dtype == torch.bfloat16 else w).numpy() for w in weights]


def _with_weights(function: Callable[..., Any], saved: Sequence[Array]) -> Callable[..., Any]:
    """A function with weights of other shapes keeps its own, and its probe decides."""
    memo: Memo = {}
    copy, own = captured(function, memo), weights_in(memo)
    if [each.shape for each in own] == [each.shape for each in saved]:
        for weight, values in zip(own, saved, strict=True):
            weight.data = torch.tensor(values, device=weight.device)
    return copy
