"""Brings the record of an earlier version of the format up to date, a version at a time.

All other code reads the current version only.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from scmdyn.graph.belief import Belief
from scmdyn.graph.prior import Prior
from scmdyn.graph.structure import parts_of
from scmdyn.saving.container import VERSION
from scmdyn.saving.systems import Labels, belief_record, scene_from
from scmdyn.saving.values import Record, labelled, unlabelled


def upgraded(kind: str, record: Record, version: int) -> Record:
    """`kind` names the class that made the record, such as "World". The record may be changed."""
    for old in range(version, VERSION):
        record = _STEPS[old](kind, record)
    return record


def _from_version_1(kind: str, record: Record) -> Record:
    if "system" in record:
        _upgrade_graph(record["system"]["graph"])
    if kind in ("SCM", "World"):
        # It kept neither the weights nor the values of a Force, so the function is taken as given.
        record["forces"] = None
    if kind == "World":
        record["interventions"] = _as_it_was_read(record["interventions"])
        for name in ("noise", "model_error"):
            record["settings"][name] = _as_it_was_read(record["settings"][name])
        for run in record["runs"]:
            _upgrade_draws(run)
        if record["carried_prior"] is not None:
            record["system"]["belief"] = _carried_belief(record)
    if kind == "Forecast":
        record["fates"] = None  # which a forecast can tell from its draws
    return record


def _upgrade_draws(run: Record) -> None:
    """Version 1 kept the first state alone, from which a draw is run without a break."""
    if run["method"] != "encoder":
        first = run.pop("initial_state")
        run["states"] = {name: own.set_dims(("knot", *own.dims)) for name, own in first.items()}
        run |= {"drift_time": 0.0, "remeasured": []}
    if run["method"] == "anchored":  # there the draws shared a few paths through all frames
        which, paths = unlabelled(run["path"], int, draw=None), run["paths"]
        if ((which < 0) | (which >= paths["position"].sizes["path"])).any():
            raise ValueError("its draws and its paths do not match")
        run["method"] = "sampled"
        run["states"] = {
            name: labelled(
                "draw knot body axis",
                unlabelled(own, path=None, time=None, body=None, axis=None)[which],
            )
            for name, own in paths.items()
        }


def _carried_belief(record: Record) -> Record:
    """Version 1 carried one Gaussian over all scores, those of discrete unknowns too."""
    scene, saved = scene_from(record["system"]), record["carried_prior"]
    order, declared = Labels(scene).unknown_order(record["unknowns"]), Prior(scene).chances
    mean = unlabelled(saved["mean"], unknown=len(order))[order]
    factor = unlabelled(saved["cholesky"], unknown=len(order), other=len(order))[order]
    covariance, chances = factor @ factor.T, {}
    for component, own in declared.items():
        edges = ndtri(own.cumsum()[:-1])
        below = ndtr((edges - mean[component]) / np.sqrt(covariance[component, component]))
        chances[component] = np.diff(below, prepend=0.0, append=1.0).clip(1e-12)[None]
        mean[component] = covariance[component] = covariance[:, component] = 0.0
        covariance[component, component] = 1.0
    return belief_record(scene, Belief(np.ones(1), mean[None], covariance[None], declared, chances))


_SWITCHES = ("conservative", "oblique", "stick")  # the fields that really are true or false


def _upgrade_graph(graph: Record) -> None:
    attributes = graph["attributes"]
    for name in attributes.keys() & {"gravity", "speed"}:
        attributes[name] = _as_it_was_read(attributes[name])
    if "mend_frames" in attributes:
        attributes["mend_frames"] = bool(attributes["mend_frames"])
    for each in (*graph["nodes"], *graph["edges"]):
        for part in parts_of(each["attributes"]):
            # In place, since one object on several nodes must stay one.
            values = {name: own for name, own in vars(part).items() if name not in _SWITCHES}
            vars(part).update(_as_it_was_read(values))


def _as_it_was_read(value: Any) -> Any:
    """Version 1 took true and false for 1 and 0, and read a Series in order."""
    if isinstance(value, bool | np.bool_):
        return int(value)
    if isinstance(value, pd.Series | np.ndarray):
        array = np.asarray(value)
        return array.astype(int) if array.dtype == bool else array
    if type(value) is dict:
        return {_as_it_was_read(key): _as_it_was_read(each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_as_it_was_read, value))
    return value


_STEPS = {1: _from_version_1}
