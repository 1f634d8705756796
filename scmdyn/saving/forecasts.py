"""What a forecast keeps of its runs besides the draws, as a record."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from scmdyn._arrays import Array
from scmdyn.engines.interface import IMPACT
from scmdyn.graph.flatten import flatten
from scmdyn.graph.learned import carried_over
from scmdyn.graph.scene import Scene
from scmdyn.model.run import Run
from scmdyn.physics.routes import Route
from scmdyn.saving.runs import run_from, run_record
from scmdyn.saving.systems import Labels, scene_from, scene_record
from scmdyn.saving.values import Record, labelled, unlabelled


def backdrop_record(
    runs: Sequence[Run],
    medians: Array,
    cuts: Sequence[frozenset[int]],
    impacts: Sequence[Array],
    routes: Sequence[Mapping[int, Route]],
    later_cuts: Mapping[int, float],
) -> Record:
    """The arguments are the fields of `Forecast`."""
    scene = runs[0].scene
    # A run's scene has only its own episode's known values, and the graph has them all.
    whole = carried_over(scene, flatten(scene.graph, scene.axes, scene.timing))
    paths = [
        [[scene.nodes[node], route.time, route.position] for node, route in own.items()]
        for own in routes
    ]
    later = [[*scene.edges[edge], time] for edge, time in later_cuts.items()]
    added: Record = {"paths": paths} if any(paths) else {}
    added |= {"later_cuts": later} if later else {}
    return {
        "system": scene_record(whole),
        "parameters": Labels(scene).of_columns,
        "contacts": _contacts(scene),
        "runs": [
            run_record(run, whole)
            | {
                "factual_medians": labelled("parameter", values[0]),
                "medians": labelled("parameter", values[1]),
                "cut": [scene.edges[edge] for edge in sorted(cut)],
                "impacts": {name: labelled("impact", hits[name]) for name in IMPACT.names or ()},
            }
            for run, values, cut, hits in zip(runs, medians, cuts, impacts, strict=True)
        ],
    } | added


def backdrop_from(record: Record) -> dict[str, Any]:
    """Those fields, by their names in `Forecast`."""
    scene, runs = scene_from(record["system"]), record["runs"]
    order = Labels(scene).column_order(record["parameters"])
    numbers = {frozenset(ends): number for number, ends in enumerate(_contacts(scene))}
    contacts = np.array([numbers[frozenset(ends)] for ends in record["contacts"]], int)
    medians = [
        [unlabelled(run[k], parameter=len(order))[order] for k in ("factual_medians", "medians")]
        for run in runs
    ]
    return {
        "_runs": tuple(run_from(run, scene) for run in runs),
        "_values": np.array(medians),
        "_cut": tuple(frozenset(map(scene.edge_index, run["cut"])) for run in runs),
        "_impacts": tuple(_impacts_from(run["impacts"], contacts) for run in runs),
        "_routes": tuple(
            {scene.nodes.index(node): Route.of(path, "A saved path") for node, *path in own}
            for own in record.get("paths", ())
        ),
        "_later_cuts": {
            scene.edge_index(ends): time for *ends, time in record.get("later_cuts", ())
        },
    }


def _contacts(scene: Scene) -> list[list[Any]]:
    return [[scene.nodes[end] for end in contact.ends] for contact in scene.contacts]


def _impacts_from(record: Record, contacts: Array) -> Array:
    impacts = np.empty(len(record["time"]), IMPACT)
    for name in IMPACT.names or ():
        impacts[name] = unlabelled(record[name], IMPACT[name].type, impact=len(impacts))
    impacts["contact"] = contacts[impacts["contact"]]
    return impacts
