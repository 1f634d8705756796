"""A scene with one mechanism set free, and everything else that it has learned as it was."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import networkx as nx
import numpy as np
import pyro.distributions as dist
import torch
from scipy.special import logit
from torch.distributions import Distribution, constraints

from scmdyn._arrays import Array
from scmdyn.graph.flatten import flatten
from scmdyn.graph.learned import with_belief_of, with_training
from scmdyn.graph.maybe import Maybe
from scmdyn.graph.scene import Scene
from scmdyn.graph.structure import parts_of
from scmdyn.learning.changes.mechanisms import STEP, Place, Rule, Setting
from scmdyn.learning.networks import first_training
from scmdyn.learning.priors import BoundedNormal
from scmdyn.model.run import Run
from scmdyn.parameters.declared import Shared
from scmdyn.physics.force import Force
from scmdyn.physics.neural import Network, NeuralForce, Training
from scmdyn.physics.part import Part

_SCALES = ("centre", "spread", "size", "mass")


def with_unknown(scene: Scene, setting: Setting, about: Array) -> Scene:
    """The setting becomes an unknown with a broad prior `about` these values."""
    graph, prior = scene.graph.copy(), _broad(scene, setting, about)
    single = scene.parameters[setting.name].size is None

    def shared(value: Any) -> Any:
        if isinstance(value, Shared) and value.name == setting.label:
            return Shared(value.name, prior)
        if isinstance(value, Mapping):
            return {key: shared(each) for key, each in value.items()}
        return tuple(map(shared, value)) if isinstance(value, tuple | list) else value

    def changed(part: Any) -> Part:
        if isinstance(part, Maybe):
            return replace(part, part=changed(part.part))
        names = [field.name for field in fields(part) if field.init]
        if setting.shared:
            found = {d.name: d.value for d in part._declared()}
            uses = any(shared(value) is not value for value in found.values())
            return replace(part, **{n: shared(getattr(part, n)) for n in names}) if uses else part
        if all(declared.name != setting.name for declared in part._declared()):
            return part
        if isinstance(part, Force):
            own = {setting.name.removeprefix("force_"): prior}
            return replace(part, parameters={**(part.parameters or {}), **own})
        # A parameter has its argument's name, perhaps after that of its part.
        name = max((n for n in names if f"_{setting.name}".endswith(f"_{n}")), key=len)
        return replace(part, **{name: prior})

    if len(about) == 1 and not (single or setting.shared):
        prior = prior.expand(torch.Size([1]))
    for place in setting.places:
        if place:
            _set_parts(graph, place, map(changed, parts_of(_attributes(graph, place))))
        else:
            graph.graph["gravity"] = shared(graph.graph["gravity"]) if setting.shared else prior
    return _rebuilt(scene, graph, setting.columns, {}, (), None)


def with_own_networks(
    scene: Scene, rules: Sequence[Rule], runs: Sequence[Run], rng: np.random.Generator
) -> tuple[Scene, list[Network]]:
    """Each rule gets a network to itself: a copy of its part's, or a new one with no output."""
    graph, parts = scene.graph.copy(), list[Any]()
    for rule in rules:
        parts.append(NeuralForce() if rule.part is None else replace(rule.part))
        for place in rule.places:
            old = parts_of(_attributes(graph, place))
            new = [parts[-1] if part is rule.part else part for part in old]
            _set_parts(graph, place, new + parts[-1:] * (rule.part is None))
    origins = {part: rule.part for part, rule in zip(parts, rules, strict=True)}
    scene = _rebuilt(scene, graph, np.zeros(0), origins, runs, rng)
    networks = {network.part: network for network in scene.networks}
    return scene, [networks[part] for part in parts]


def _rebuilt(
    old: Scene,
    graph: nx.Graph,
    freed: Array,
    origins: Mapping[Any, Any],
    runs: Sequence[Run],
    rng: np.random.Generator | None,
) -> Scene:
    """The columns keep their places. `origins` maps each new neural part to the one it copies."""
    new, learned = flatten(graph, old.axes, old.timing), {u.site: u for u in old.unknowns}
    unknowns = tuple(
        u
        if np.isin(np.concatenate(u.columns), freed).any()
        else replace(learned[u.site], columns=u.columns)
        for u in new.unknowns
    )
    new = replace(new, unknowns=unknowns, formulas=old.formulas)
    if rng is None or not new.networks:
        return with_belief_of(
            old, new if old.training is None else with_training(new, old.training)
        )
    fresh = first_training(new, runs, rng)
    arrays = {name: getattr(fresh, name).copy() for name in ("weights", "deviations", *_SCALES)}
    sources = {(each.part, each.kind): (i, each) for i, each in enumerate(old.networks)}
    for index, network in enumerate(new.networks):
        found = sources.get((origins.get(network.part, network.part), network.kind))
        if found and old.training is not None:
            for name in ("weights", "deviations"):
                arrays[name][..., network.rows, :] = getattr(old.training, name)[
                    ..., found[1].rows, :
                ]
            for name in _SCALES:
                arrays[name][index] = getattr(old.training, name)[found[0]]
    training = Training((old.training or fresh).axes, **arrays)
    return with_belief_of(old, with_training(new, training))


def _broad(scene: Scene, setting: Setting, about: Array) -> Distribution:
    domain = scene.parameters[setting.name].domain

    def tensor(values: Any) -> torch.Tensor:
        return torch.as_tensor(values, dtype=torch.float64).squeeze()

    if domain.high == 1:
        middle = tensor(logit(about.clip(0.02, 0.98)))
        return BoundedNormal(middle, tensor(1.5), constraints.interval(domain.low, domain.high))
    if domain.low == 0:
        return dist.LogNormal(tensor(np.log(np.maximum(about, 0.01 * setting.unit))), STEP)
    return dist.Normal(tensor(about), STEP * setting.unit)


def _attributes(graph: nx.Graph, place: Place) -> dict[str, Any]:
    return graph.nodes[place[0]] if len(place) == 1 else graph.edges[place]


def _set_parts(graph: nx.Graph, place: Place, parts: Iterable[Part]) -> None:
    found = tuple(parts)
    _attributes(graph, place)["part"] = found[0] if len(found) == 1 else found
