"""The three things that are saved, as records: an SCM, a world and a forecast."""

from dataclasses import fields
from typing import Any

import numpy as np

from scmdyn._arguments import checked_draws
from scmdyn._arrays import Array
from scmdyn.abduction.abduction import Abduction
from scmdyn.abduction.diagnostics import Diagnostics
from scmdyn.engines.interface import IMPACT
from scmdyn.forecast import Forecast
from scmdyn.graph.flatten import flatten
from scmdyn.graph.learned import carried_over
from scmdyn.graph.routes import Route
from scmdyn.graph.scene import Scene
from scmdyn.io.saved.runs import (
    draws_from,
    draws_record,
    run_from,
    run_record,
    seed_from,
    seed_record,
)
from scmdyn.io.saved.systems import (
    Labels,
    Record,
    encoder_from,
    encoder_record,
    scene_from,
    scene_record,
)
from scmdyn.io.saved.values import labelled, unlabelled
from scmdyn.learning.fitting import Fitted
from scmdyn.learning.memory import Memory, Remembered
from scmdyn.model.gaussians import Gaussian
from scmdyn.scm import SCM
from scmdyn.world import World

_SETTINGS = ("draws", "refine", "noise", "model_error", "pool")
_MARKS = ("condition", "out_of", "outdated")


def scm_record(scm: SCM) -> Record:
    return {
        "system": scene_record(scm._scene),
        "encoder": encoder_record(scm._encoder),
        "fitted": scm._fitted and _fields_of(scm._fitted),
        "fitted_intervention": scm._intervention,
        "memories": {
            name: _memory_record(memory, scm)
            for name, memory in scm._memories.items()
            if memory.size
        },
    }


def scm_from(record: Record) -> SCM:
    scene = scene_from(record["system"])
    scm = SCM(scene.graph, timing=scene.timing)
    scm._scene, scm._encoder = scene, encoder_from(record["encoder"])
    scm._fitted = record["fitted"] and Fitted(**record["fitted"])
    scm._intervention = record["fitted_intervention"]
    for name, memory in record.get("memories", {}).items():
        scm._memories[name] = _memory_from(memory, scm)
    return scm


def world_record(world: World) -> Record:
    abduction, scene = world._abduction, world._scene
    carried = abduction.prior and {
        "mean": labelled("unknown", abduction.prior.mean),
        "cholesky": labelled("unknown other", abduction.prior.cholesky),
    }
    return {
        "system": scene_record(scene),
        "encoder": encoder_record(abduction.encoder),
        "settings": {name: getattr(abduction, name) for name in _SETTINGS},
        "unknowns": Labels(scene).of_unknowns,
        "carried_prior": carried,
        "episodes": world._episodes,
        "runs": [run_record(each.run, scene) | draws_record(each) for each in world._found],
        "diagnostics": _fields_of(world._diagnostics),
        "seed": seed_record(world._seed),
        "interventions": list(world._calls),
    }


def world_from(record: Record) -> World:
    scene = scene_from(record["system"])
    order = Labels(scene).unknown_order(record["unknowns"])
    abduction = Abduction(
        encoder_from(record["encoder"]),
        **{name: record["settings"][name] for name in _SETTINGS},
        prior=record["carried_prior"] and _carried_from(record["carried_prior"], order),
    )
    count = checked_draws(abduction.draws)
    return World(
        abduction,
        scene,
        tuple(draws_from(each, run_from(each, scene), order, count) for each in record["runs"]),
        record["episodes"],
        Diagnostics(**record["diagnostics"]),
        seed_from(record["seed"]),
        tuple(record["interventions"]),
    )


def forecast_record(forecast: Forecast) -> Record:
    scene = forecast._runs[0].scene
    each = zip(forecast._runs, forecast._values, forecast._cut, forecast._impacts, strict=True)
    # A run's scene has only its own episode's known values, and the graph has them all.
    whole = carried_over(scene, flatten(scene.graph, scene.axes, scene.timing))
    paths = [
        [[scene.nodes[node], route.time, route.position] for node, route in routes.items()]
        for routes in forecast._routes
    ]
    later = [[*scene.edges[edge], time] for edge, time in forecast._later_cuts.items()]
    added: Record = {"paths": paths} if any(paths) else {}
    added |= {"later_cuts": later} if later else {}
    return {
        "system": scene_record(whole),
        "title": forecast._title,
        "draws": forecast.draws,
        "parameters": Labels(scene).of_columns,
        "contacts": _contacts(scene),
        "runs": [
            run_record(run, whole)
            | {
                "factual_medians": labelled("parameter", values[0]),
                "medians": labelled("parameter", values[1]),
                "cut": [scene.edges[edge] for edge in sorted(cut)],
                "impacts": {name: labelled("impact", impacts[name]) for name in IMPACT.names or ()},
            }
            for run, values, cut, impacts in each
        ],
    } | added


def forecast_from(record: Record) -> Forecast:
    scene, runs = scene_from(record["system"]), record["runs"]
    order = Labels(scene).column_order(record["parameters"])
    numbers = {frozenset(ends): number for number, ends in enumerate(_contacts(scene))}
    contacts = np.array([numbers[frozenset(ends)] for ends in record["contacts"]], int)
    medians = [
        [unlabelled(run[k], parameter=len(order))[order] for k in ("factual_medians", "medians")]
        for run in runs
    ]
    return Forecast(
        record["draws"],
        tuple(run_from(run, scene) for run in runs),
        np.array(medians),
        tuple(frozenset(map(scene.edge_index, run["cut"])) for run in runs),
        tuple(_impacts_from(run["impacts"], contacts) for run in runs),
        record["title"],
        tuple(
            {scene.nodes.index(node): Route.of(path, "A saved path") for node, *path in own}
            for own in record.get("paths", ())
        ),
        {scene.edge_index(ends): time for *ends, time in record.get("later_cuts", ())},
    )


def _memory_record(memory: Memory, scm: SCM) -> Record:
    """A refit may have given the scene more columns than a remembered run has values."""
    scene = scm._scene_in(memory.kept[0].run.scene.axes)
    return {
        "size": memory.size,
        "axes": scene.axes,
        "parameters": Labels(scene).of_columns,
        "runs": [
            run_record(each.run, scene)
            | {
                "values": labelled(
                    "parameter", np.append(each.values, scene.known[len(each.values) :])
                )
            }
            | {name: getattr(each, name) for name in _MARKS}
            for each in memory.kept
        ],
    }


def _memory_from(record: Record, scm: SCM) -> Memory:
    if record["axes"] not in (1, 2, 3) or not 0 < len(record["runs"]) <= record["size"]:
        raise ValueError("its memory has the wrong size")
    scene = scm._scene_in(record["axes"])
    order = Labels(scene).column_order(record["parameters"])
    kept = (
        Remembered(
            run_from(each, scene),
            unlabelled(each["values"], parameter=len(order))[order],
            int(each["condition"]),
            int(each["out_of"]),
            bool(each["outdated"]),
        )
        for each in record["runs"]
    )
    return Memory(int(record["size"]), tuple(kept))


def _fields_of(thing: Any) -> Record:
    return {field.name: getattr(thing, field.name) for field in fields(thing)}


def _carried_from(record: Record, order: Array) -> Gaussian:
    mean = unlabelled(record["mean"], unknown=len(order))
    saved = Gaussian(mean, unlabelled(record["cholesky"], unknown=len(order), other=len(order)))
    return saved if (np.diff(order) > 0).all() else saved.marginal(order)


def _contacts(scene: Scene) -> list[list[Any]]:
    return [[scene.nodes[end] for end in contact.ends] for contact in scene.contacts]


def _impacts_from(record: Record, contacts: Array) -> Array:
    impacts = np.empty(len(record["time"]), IMPACT)
    for name in IMPACT.names or ():
        impacts[name] = unlabelled(record[name], IMPACT[name].type, impact=len(impacts))
    impacts["contact"] = contacts[impacts["contact"]]
    return impacts
