"""The parameters that differ in the counterfactual runs: the separate U′ of type II."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from scmdyn._arrays import Array
from scmdyn._errors import InputError, not_among
from scmdyn.graph.changes import scale
from scmdyn.graph.interventions import Edit, parse
from scmdyn.graph.prior import Prior
from scmdyn.graph.quantiles import SCORES
from scmdyn.graph.scene import Scene
from scmdyn.graph.tracks import STATE_FIELDS
from scmdyn.model.run import Run
from scmdyn.physics.neural import DEVIATION_NAME


@dataclass(frozen=True)
class Change:
    """One amount to learn, with a row of quantiles in `table` for each component.

    It fills `columns[component, user]`. If it is `relative`, it multiplies what was there.
    """

    name: str
    key: Any  # as `do` takes it, or None for a parameter of the graph
    what: str
    columns: Array
    relative: bool
    table: Array


def changes_of(scene: Scene, changed: Any, run: Run) -> list[Change]:
    """Reads `changed`: names with their bodies or edges, where None stands for all of them."""
    if changed is None:
        return []
    if not isinstance(changed, Mapping):
        raise InputError(f'changed takes a dict such as {{"mass": [4]}}, not {changed!r}.')
    edits = {
        (edit.name, edit.owner): edit
        for name, owners in changed.items()
        for edit in _edits(scene, name, owners)
    }
    # As in `do`, a body or edge that is named departs from its Shared.
    ordered = sorted(edits.values(), key=lambda edit: edit.name != "shared")
    return [_change(scene, edit, run) for edit in ordered]


def amounts_of(changes: Sequence[Change]) -> dict[str, Array]:
    """The name and the quantiles of each component of each change, in turn."""
    return {
        f"the change of {change.what.removeprefix('The ')}"
        + f" [{i}]" * (len(change.table) > 1): row
        for change in changes
        for i, row in enumerate(change.table)
    }


def apply(changes: Sequence[Change], amounts: Any, factual: Any, counterfactual: Any) -> None:
    """Sets the changed columns of `counterfactual`. The arrays may be numpy's or torch's."""
    first = 0
    for change in changes:
        own = amounts[..., first : first + len(change.table), None]
        old = factual[..., change.columns] if change.relative else 1.0
        counterfactual[..., change.columns] = old * own
        first += len(change.table)


def as_arguments(changes: list[Change], amounts: Array) -> dict[str, Any]:
    """What `do` takes, from the amounts of all the changes in turn."""
    arguments: dict[str, Any] = {}
    rest = amounts.tolist()
    for change in changes:
        own, rest = rest[: len(change.table)], rest[len(change.table) :]
        value = own[0] if len(own) == 1 else tuple(own)
        value = scale(value) if change.relative else value
        if change.key is None:
            arguments[change.name] = value
        else:
            arguments.setdefault(change.name, {})[change.key] = value
    return arguments


def _edits(scene: Scene, name: Any, owners: Any) -> Iterator[Edit]:
    if name in (*STATE_FIELDS, "initial", "remove"):
        raise InputError(
            f"changed names {name!r}, but changed states and removed bodies are found in the "
            "data. Name only parameters."
        )
    valid = [known for known in (*scene.parameters, "shared") if known != DEVIATION_NAME]
    if name not in valid:
        raise not_among("parameter", name, valid)
    if name == "shared" and owners is None:
        owners = [unknown.site for unknown in scene.unknowns if unknown.shared]
    if owners is None or (name != "shared" and scene.parameters[name].dimension is None):
        yield from parse(scene, {name: 0}).values
        return
    if isinstance(owners, Mapping | bool):
        raise InputError(
            f"changed says whose {name} differs, and fit learns by how much. Give a list such "
            f"as {{{name!r}: [4]}}, or None for all, not {owners!r}."
        )
    if name != "shared" and scene.parameters[name].dimension == "edge":
        owners = [scene.edges[edge] for edge in parse(scene, {"cut": owners}).cut]
    elif isinstance(owners, str) or not np.iterable(owners):
        owners = [owners]
    for owner in owners:
        if not isinstance(owner, Hashable):
            raise not_among("body", owner, scene.bodies)
        yield from parse(scene, {name: {owner: 0}}).values


def _change(scene: Scene, edit: Edit, run: Run) -> Change:
    columns, domain = edit.columns.reshape(len(edit.columns), -1), edit.domain
    on_edge = edit.name != "shared" and scene.parameters[edit.name].dimension == "edge"
    typical = run.typical_values[columns[:, 0]]
    relative = domain.excludes_low or (edit.name == "mass" and bool(typical.all()))
    if relative:
        row = np.exp(SCORES)
    elif np.isfinite(domain.high):
        row = domain.low + (domain.high - domain.low) * ndtr(SCORES)
    elif domain.low == 0:
        row = _size(scene, edit, columns[:, 0], run) * np.exp(1.5 * SCORES)
    else:
        row = typical[:, None] + _size(scene, edit, columns[:, 0], run) * SCORES
    table = np.broadcast_to(row, (len(columns), len(SCORES)))
    key = scene.edges[edit.owner] if on_edge else edit.owner
    return Change(edit.name, key, edit.what, columns, relative, table)


def _size(scene: Scene, edit: Edit, columns: Array, run: Run) -> float:
    """How large a new value may be. The old one's prior is no guide if that is narrow or zero."""
    if edit.domain.is_length:
        return run.extent
    prior = Prior(scene)
    declared = np.abs(prior.values(np.outer([-1, 1], np.ones(len(prior))))[:, columns]).max()
    natural = {"friction": 0.3, "drag": 1 / run.duration, "gravity": run.speed**2 / run.extent}
    size = float(declared) or natural.get(edit.name)
    if not size:
        raise InputError(
            f"{edit.what} is zero, which does not say how large it may become. Declare it with "
            f"a distribution, such as {edit.domain.example}."
        )
    return size
