"""A system as a record: its graph, what `fit` learned about it, and its encoder."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np

from scmdyn._arrays import Array
from scmdyn._errors import InferenceWarning, InputError
from scmdyn.encoders.amortized import Encoder
from scmdyn.graph.belief import Belief
from scmdyn.graph.flatten import flatten
from scmdyn.graph.learned import with_priors, with_training
from scmdyn.graph.perceptrons import with_weights
from scmdyn.graph.prior import Prior
from scmdyn.graph.scene import Errors, Scene
from scmdyn.graph.structure import checked_copy
from scmdyn.physics.neural import (
    BIAS,
    DEVIATION_NAME,
    FEATURES,
    LATENT,
    MODES,
    OUTPUT,
    POWER,
    WEIGHT_DEVIATION,
    WIDTH,
    Training,
    Weights,
)
from scmdyn.saving.values import Record, fields_of, labelled, savable, unlabelled

_ROWS = {
    "feature": slice(0, FEATURES),
    "bias": slice(BIAS, OUTPUT),
    "output": slice(OUTPUT, POWER),
    "mass_power": slice(POWER, LATENT),
    "latent": slice(LATENT, None),
}


class Labels:
    """A label `(parameter, owner, component)` for each number that a scene has.

    The owner is a node's key, the two ends of an edge, or None. Files name numbers in this way
    alone, so a later release may lay them out in any order.
    """

    def __init__(self, scene: Scene) -> None:
        self._columns: dict[Any, int] = {}
        self.of_columns: list[Any] = [None] * len(scene.known)
        for name, parameter in scene.parameters.items():
            for owner, columns in parameter.columns.items():
                ends = scene.edges[owner] if parameter.dimension == "edge" else None
                for key in (ends[::-1], ends) if ends else (owner,):
                    for component, column in enumerate(columns):
                        self._columns[name, key, component] = column
                        self.of_columns[column] = [name, key, component]
        prior = Prior(scene)
        self._source = prior.source
        #: Each unknown goes by the first number that it fills.
        self.of_unknowns = [self.of_columns[column] for column in prior.column]

    def column(self, label: Sequence[Any]) -> int:
        return self._columns[tuple(label)]

    def column_order(self, labels: Sequence[Any]) -> Array:
        """The indices that put numbers with these labels in the order of the scene's columns."""
        return _order([self.column(label) for label in labels], len(self.of_columns))

    def unknown_order(self, labels: Sequence[Any]) -> Array:
        """The same for the components of the scene's `Prior`."""
        return _order([self._source[self.column(label)] for label in labels], len(self.of_unknowns))


def scene_record(scene: Scene) -> Record:
    graph, labels = scene.graph, Labels(scene)
    declared = {u.site: u for u in flatten(graph, scene.axes, scene.timing).unknowns}
    record = {
        "timing": scene.timing,
        "axes": scene.axes,
        "graph": {
            "directed": graph.is_directed(),
            "attributes": _attributes(graph.graph, "gravity", "the graph"),
            "nodes": [
                {"key": key, "attributes": _attributes(own, "part", "a node")}
                for key, own in graph.nodes(data=True)
            ],
            "edges": [
                {"ends": [a, b], "attributes": _attributes(own, "part", "an edge")}
                for a, b, own in graph.edges(data=True)
            ],
        },
        "learned_priors": [
            {
                "unknown": labels.of_columns[u.columns[0][0]],
                "distribution": u.distribution,
                "range": labelled("component bound", u.table[:, [0, -1]]),
                "unshared": list(u.unshared),
            }
            for u in scene.unknowns
            if u.site not in (DEVIATION_NAME, WEIGHT_DEVIATION)
            and not (
                u.distribution is declared[u.site].distribution
                and np.array_equal(u.table, declared[u.site].table)
                and u.unshared == declared[u.site].unshared
            )
        ],
        "networks": scene.training and _training_record(scene, scene.training),
        "weights": scene.weights and fields_of(scene.weights),
        "errors": scene.errors and fields_of(scene.errors),
        "belief": scene.belief and belief_record(scene, scene.belief),
    }
    again = scene_from(record)
    pairs = zip(again.unknowns, scene.unknowns, strict=False)
    tables = (np.array_equal(a.table, b.table) for a, b in pairs)
    if not (np.array_equal(again.known, scene.known, equal_nan=True) and all(tables)):
        raise InputError(
            "Nothing was saved: an array, a list or a distribution in the graph was changed in "
            "place after the SCM was made. Change it back, or make the SCM again."
        )
    return record


def scene_from(record: Record) -> Scene:
    graph = nx.DiGraph() if record["graph"].get("directed") else nx.Graph()
    axes, timing = record["axes"], record["timing"]
    if axes not in (1, 2, 3) or timing not in ("event", "step"):
        raise ValueError(f"it has {axes!r} axes and the timing {timing!r}")
    graph.graph.update(record["graph"]["attributes"])
    graph.add_nodes_from((node["key"], node["attributes"]) for node in record["graph"]["nodes"])
    graph.add_edges_from((*edge["ends"], edge["attributes"]) for edge in record["graph"]["edges"])
    scene = flatten(checked_copy(graph), axes, timing)
    if record["learned_priors"]:
        scene = _with_learned(scene, record["learned_priors"])
    if record["networks"] is not None:
        scene = with_training(scene, _training_from(scene, record["networks"]))
    if record.get("weights") is not None:
        scene = with_weights(scene, Weights(**record["weights"]))
    if record.get("errors") is not None:
        scene = replace(scene, errors=Errors(**record["errors"]))
    if record.get("belief") is not None:
        scene = replace(scene, belief=_belief_from(scene, record["belief"]))
    return scene


def encoder_record(encoder: Encoder | None) -> Record | None:
    if encoder is None:
        return None
    return {"settings": encoder.settings, "weights": encoder.weights()}


def encoder_from(record: Record | None) -> Encoder | None:
    """An encoder can be trained again, so one that no longer fits does not cost the whole file."""
    if record is None:
        return None
    settings, weights = record["settings"], record["weights"]
    if settings["depth"] > len(weights) or settings["width"] > max(map(len, weights.values())):
        raise ValueError("its encoder claims more weights than it has")
    try:
        return Encoder.restored(settings, weights)
    except InputError as error:
        warnings.warn(f"{error} All else was loaded.", InferenceWarning, stacklevel=6)
        return None


def _order(places: Sequence[int], count: int) -> Array:
    if sorted(places) != list(range(count)):
        raise ValueError("its numbers are not those of its graph")
    return np.argsort(places)


def _attributes(attributes: Mapping[str, Any], needed: str, owner: str) -> Record:
    """The user's own attributes, such as colours, come along where they can."""
    kept = {name: value for name, value in attributes.items() if name == needed or savable(value)}
    for name in attributes.keys() - kept:
        warnings.warn(
            f"The attribute {name!r} of {owner} is a {type(attributes[name]).__name__}, which a "
            "saved file cannot hold, so it is left out. No answer depends on it.",
            stacklevel=2,
        )
    return kept


def _with_learned(scene: Scene, records: Sequence[Record]) -> Scene:
    labels = Labels(scene)
    sites = {column: u.site for u in scene.unknowns for column in u.columns[0]}
    learned = {sites[labels.column(record["unknown"])]: record for record in records}
    scene = with_priors(scene, {site: record["distribution"] for site, record in learned.items()})
    unknowns = list(scene.unknowns)
    for index, unknown in enumerate(unknowns):
        if record := learned.get(unknown.site):
            bounds = unlabelled(record["range"], component=len(unknown.columns), bound=2)
            table = unknown.table.clip(*np.hsplit(bounds, 2))
            unshared = tuple(i for i in range(len(table)) if i in record.get("unshared", ()))
            unknowns[index] = replace(unknown, table=table, unshared=unshared)
    return replace(scene, unknowns=tuple(unknowns))


def belief_record(scene: Scene, belief: Belief) -> Record:
    chances = [belief.chances.get(component) for component in range(len(belief.mean))]
    return {
        "unknowns": Labels(scene).of_unknowns,
        "weights": labelled("class", belief.weights),
        "means": labelled("class unknown", belief.means),
        "covariances": labelled("class unknown other", belief.covariances),
        "chances": [None if own is None else labelled("class level", own) for own in chances],
    }


def _belief_from(scene: Scene, record: Record) -> Belief:
    order, declared = Labels(scene).unknown_order(record["unknowns"]), Prior(scene).chances
    weights = unlabelled(record["weights"], **{"class": None})
    classes, count = {"class": len(weights)}, len(order)
    means = unlabelled(record["means"], **classes, unknown=count)
    covariances = unlabelled(record["covariances"], **classes, unknown=count, other=count)
    chances = {
        component: unlabelled(record["chances"][order[component]], **classes, level=len(own))
        for component, own in declared.items()
    }
    shares = (weights, *chances.values())
    if not all((own >= 0).all() and np.allclose(own.sum(axis=-1), 1) for own in shares):
        raise ValueError("the probabilities of its joint prior do not add up to 1")
    belief = Belief(
        weights, means[:, order], covariances[:, order[:, None], order], declared, chances
    )
    if not np.isfinite(belief.log_ratio(belief.means)).all():  # which also factors the covariances
        raise ValueError("its joint prior has no density")
    return belief


def _training_record(scene: Scene, training: Training) -> Record:
    each = []
    for index, network in enumerate(scene.networks):
        weights, deviations = training.weights[network.rows], training.deviations[:, network.rows]
        each.append(
            {
                "part": network.part,
                "on": network.kind,
                "weights": {k: labelled("row unit", weights[at]) for k, at in _ROWS.items()},
                "deviations": {
                    k: labelled("mode row unit", deviations[:, at]) for k, at in _ROWS.items()
                },
                "centre": labelled("feature", training.centre[index]),
                "spread": labelled("feature", training.spread[index]),
                "size": float(training.size[index]),
                "mass": float(training.mass[index]),
            }
        )
    return {"axes": training.axes, "each": each}


def _training_from(scene: Scene, record: Record) -> Training:
    saved = {(each["part"], each["on"]): each for each in record["each"]}
    ordered = [saved[network.part, network.kind] for network in scene.networks]

    def rows(entry: str, **leading: int) -> Array:
        blocks = [
            unlabelled(each[entry][name], **leading, row=len(network.used(1)[at]), unit=WIDTH)
            for each, network in zip(ordered, scene.networks, strict=True)
            for name, at in _ROWS.items()
        ]
        return np.concatenate(blocks, axis=-2)

    return Training(
        record["axes"],
        rows("weights"),
        rows("deviations", mode=MODES),
        np.array([unlabelled(each["centre"], feature=FEATURES) for each in ordered]),
        np.array([unlabelled(each["spread"], feature=FEATURES) for each in ordered]),
        np.array([float(each["size"]) for each in ordered]),
        np.array([float(each["mass"]) for each in ordered]),
    )
