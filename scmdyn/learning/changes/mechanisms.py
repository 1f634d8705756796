"""What could have changed: each parameter, each learned law, and an undeclared force anywhere."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from scmdyn._arrays import Array
from scmdyn._errors import InputError, not_among
from scmdyn.graph.prior import Prior
from scmdyn.graph.scene import Placement, Scene
from scmdyn.physics.neural import DEVIATION_NAME, LATENT_NAME, NeuralContact, NeuralForce

#: The graph itself, a node, or the two ends of an edge.
Place = tuple[Hashable, ...]

#: The prior sd of a change, as a share of the value. One such `STEP` is the unit of a change.
STEP = 0.4
#: The accounts that name no mechanism.
NONE, UNEXPLAINED = "none", "unexplained"
_MOST_NAMED = 4  # places in a label


@dataclass(frozen=True, eq=False)
class Setting:
    """A parameter at one place, or a `shared` unknown at all of its own.

    `columns[place, component]` change by factors if `relative`, and otherwise by `unit`s.
    """

    label: str
    name: str
    places: tuple[Place, ...]
    columns: Array
    before: Array  # [component]
    relative: bool
    unit: float
    shared: bool = False

    def after(self, steps: Array) -> Array:
        return moved(self.before, steps, self.relative, self.unit)


@dataclass(frozen=True, eq=False)
class Rule:
    """A neural `part` at some of its places, or with None a force that the graph lacks."""

    label: str
    part: NeuralForce | NeuralContact | None
    places: tuple[Place, ...]


Mechanism = Setting | Rule


def moved(values: Array, steps: Array, relative: Any, unit: Any) -> Array:
    return np.where(relative, values * np.exp(STEP * steps), values + STEP * unit * steps)


def mechanisms_of(scene: Scene, pooled: Array, among: Any) -> list[Mechanism]:
    """`among` holds labels or their beginnings, or is None for all."""
    found: list[Mechanism] = [*_settings(scene, pooled), *_rules(scene)]
    labels = [each.label for each in found]
    for index, label in enumerate(labels):
        if count := [NONE, UNEXPLAINED, *labels[:index]].count(label):
            found[index] = replace(found[index], label=f"{label} ({count + 1})")
    if among is None:
        return found
    names = [among] if isinstance(among, str) or not isinstance(among, Iterable) else list(among)
    if not names:
        raise InputError('among is empty. Name mechanisms, such as ["mass"], or leave it out.')
    chosen = set()
    for name in names:
        own = {m.label for m in found if isinstance(name, str) and name in (m.label, _stem(m))}
        if not own:
            valid = [*dict.fromkeys(map(_stem, found)), *(each.label for each in found)]
            raise not_among("mechanism", name, dict.fromkeys(valid))
        chosen |= own
    return [each for each in found if each.label in chosen]


def place_of(scene: Scene, placement: Placement) -> Place:
    if placement.edge is not None:
        return scene.edges[placement.edge]
    return (scene.nodes[placement.ends[0]],)


def _stem(mechanism: Mechanism) -> str:
    return mechanism.label.partition("[")[0]


def _label(stem: str, places: Iterable[Place]) -> str:
    names = ["-".join(map(str, place)) for place in places if place]
    shown = names if len(names) <= _MOST_NAMED else [*names[: _MOST_NAMED - 1], "..."]
    return stem + f"[{', '.join(shown)}]" * bool(names)


def _settings(scene: Scene, pooled: Array) -> Iterator[Setting]:
    """Left out is what differs between episodes, a `Computed` with its parents, and a zero, which
    gives a change no scale.
    """
    prior = Prior(scene)
    typical = prior.values(np.zeros(len(prior)))
    varies = np.isin(prior.source, np.flatnonzero(~pooled))
    varies[list(scene.by_episode)] = True
    for formula in scene.formulas:
        varies[[formula.column, *formula.read]] = True
    radius, each = float(np.median(scene.radii(typical))), []
    for name, parameter in scene.parameters.items():
        domain = parameter.domain
        for owner, columns in parameter.columns.items():
            size = float(np.linalg.norm(typical[columns]))
            placing = domain.is_length and domain.low < 0
            if name in (DEVIATION_NAME, LATENT_NAME, "wall_normal") or varies[columns].any():
                continue
            if domain.is_flag:  # it cannot move by a little
                continue
            if size or placing:
                edge = parameter.dimension == "edge"
                place = scene.edges[owner] if edge else (owner,) * (parameter.dimension is not None)
                relative = domain.low >= 0 and not domain.is_length
                unit = radius / STEP if placing else size
                label, before = _label(name, [place]), typical[columns]
                each.append(Setting(label, name, (place,), columns[None], before, relative, unit))
    for unknown in scene.unknowns:
        filled = np.array(unknown.columns).T
        users = [s for s in each if np.isin(s.columns, filled).any()]
        if (
            unknown.shared
            and users
            and np.isin(filled, np.hstack([s.columns for s in users])).all()
        ):
            places, before = tuple(s.places[0] for s in users), typical[filled[0]]
            whole = replace(users[0], places=places, columns=filled, before=before, shared=True)
            if filled.size == users[0].columns.size:  # it is used once, so it has one name
                each.remove(users[0])
            yield replace(whole, label=unknown.site)
    yield from each


def _rules(scene: Scene) -> Iterator[Rule]:
    taken = set()
    for network, placements in scene.networks.items():
        stem = "contact" if network.kind == "contact" else "force"
        places = tuple(place_of(scene, placement) for placement in placements)
        yield Rule(_label(stem, places), network.part, places)
        if len(places) > 1:
            yield from (Rule(_label(stem, [place]), network.part, (place,)) for place in places)
        taken |= set(places) if stem == "force" else set()
    # A force between two things is looked for only where some lasting part joins them.
    lasting = [p for p in scene.placements if p.edge is not None and not p.part._touches]
    for place in dict.fromkeys(
        [(b,) for b in scene.bodies] + [place_of(scene, p) for p in lasting]
    ):
        if place not in taken:
            yield Rule(_label("force", [place]), None, (place,))
