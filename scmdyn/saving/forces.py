"""What a file keeps of each of a user's functions: its weights, and some values that it gave."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from scmdyn._arrays import Array
from scmdyn._copying import Memo, captured, weights_in
from scmdyn.engines.probing import Probe, changed_force
from scmdyn.graph.detaching import computed_by, functions_of, with_function, with_functions
from scmdyn.graph.scene import Scene
from scmdyn.saving.values import Record, Unfitting


def forces_record(scene: Scene, probes: Sequence[Probe]) -> Record | None:
    forces = functions_of(scene)
    if not forces:
        return None
    users: dict[int, list[int]] = {}
    for number, function in enumerate(forces):
        users.setdefault(id(function), []).append(number)
    functions, families = [], dict[int, int]()
    for numbers in users.values():
        memo: Memo = {}
        captured(forces[numbers[0]], memo)
        modules = [key for key, each in memo.items() if isinstance(each, torch.nn.Module)]
        # Functions that share a module are one family, and share it again when they are loaded.
        family = min((families[key] for key in modules if key in families), default=numbers[0])
        families |= dict.fromkeys(modules, family)
        functions.append({"numbers": numbers, "family": family, "weights": _weights_in(memo)})
    return {"functions": functions, "probes": [probe._asdict() for probe in probes]}


def forces_from(record: Record | None, scene: Scene) -> tuple[Scene, tuple[Probe, ...]]:
    """`scene` holds the user's functions, which stay as they are. Copies get the weights."""
    if record is None:
        return scene, ()
    given, memos, copies = functions_of(scene), dict[int, Memo](), dict[int, Any]()
    parts = [placement.part for placement in with_function(scene)]
    for each in record["functions"]:
        memo = memos.setdefault(each.get("family", each["numbers"][0]), {})
        copy = _with_weights(given[each["numbers"][0]], each["weights"], memo)
        copies |= dict.fromkeys(each["numbers"], copy)
    scene = with_functions(scene, {part: copies[number] for number, part in enumerate(parts)})
    scene = computed_by(scene, [copies[number] for number in range(len(parts), len(given))])
    probes = tuple(Probe(**each) for each in record["probes"])
    if where := changed_force(scene, probes):
        raise Unfitting(
            f"The function that was given for the one on {where} gives other forces or values "
            "than the saved one did. Pass that one, with the constants that it had then."
        )
    return scene, probes


def _weights_in(memo: Memo) -> list[Array]:
    weights = (each.detach().cpu() for each in weights_in(memo))
    # numpy has no bfloat16, and single precision holds it exactly.
    return [(w.float() if w.dtype == torch.bfloat16 else w).numpy() for w in weights]


def _with_weights(
    function: Callable[..., Any], saved: Sequence[Array], shared: Memo
) -> Callable[..., Any]:
    """A function with weights of other shapes keeps its own, and its probe decides.

    A module that it shares with others stays one, through the memo that they have `shared`.
    """
    memo: Memo = {}
    copy, _ = captured(function, shared), captured(function, memo)
    own = weights_in({key: shared.get(key, each) for key, each in memo.items()})
    if [each.shape for each in own] == [each.shape for each in saved]:
        for weight, values in zip(own, saved, strict=True):
            weight.data = torch.tensor(values, device=weight.device)
    return copy
