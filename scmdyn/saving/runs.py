"""An observed run, and what was abducted from it, as records."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from scmdyn._arrays import Array
from scmdyn.encoders.encoded import Encoded
from scmdyn.graph.scene import Scene
from scmdyn.graph.signals import Samples, samples_of
from scmdyn.graph.tracks import checked_time
from scmdyn.inference.episodes import Abduction
from scmdyn.model.draws import Draws
from scmdyn.model.run import Run
from scmdyn.model.scales import Scales
from scmdyn.saving.systems import Labels, encoder_from, encoder_record
from scmdyn.saving.values import Record, labelled, unlabelled

_SEED = ("entropy", "spawn_key", "pool_size")
_SETTINGS = ("draws", "refine", "noise", "model_error", "pool")
# The arrays that a run may have, with their dimensions and types.
_OPTIONAL = {
    "position_sd": ("time body axis", float),
    "lag": ("time", float),
    "skipped": ("time body", bool),
    "unexplained": ("stretch body", bool),
    "tangled": ("stretch body", bool),
    "partners": ("stretch body", int),
    "imbalance": ("stretch", float),
}


def seed_record(seed: np.random.SeedSequence) -> Record:
    return {name: np.asarray(getattr(seed, name), object).tolist() for name in _SEED}


def seed_from(record: Record) -> np.random.SeedSequence:
    if record["pool_size"] > 256:
        raise ValueError("its seed is too long")
    return np.random.SeedSequence(**{name: record[name] for name in _SEED})


def abduction_record(abduction: Abduction) -> Record:
    return {
        "encoder": encoder_record(abduction.encoder),
        "settings": {name: getattr(abduction, name) for name in _SETTINGS},
    }


def abduction_from(record: Record) -> Abduction:
    return Abduction(
        encoder_from(record["encoder"]),
        **{name: record["settings"][name] for name in _SETTINGS},
    )


def run_record(run: Run, scene: Scene) -> Record:
    """`scene` is the whole system's, of which the run has one episode's known values."""
    optional = {name: (dims, getattr(run, name)) for name, (dims, _) in _OPTIONAL.items()}
    return {
        "episode": run.episode,
        "values_of": _values_of(run, scene),
        "time": labelled("time", run.time),
        "seen": _state_record(scene, "time", run.seen),
        "present": labelled("time body", run.present),
        "knots": labelled("knot", run.knots),
        "repeats": run.repeats,
        "inputs": {
            name: {"time": labelled("time", each.time), "values": labelled("time", each.values)}
            for name, each in run.scene.signals.items()
            if isinstance(each, Samples)
        },
    } | {name: labelled(*each) for name, each in optional.items() if each[1] is not None}


def run_from(record: Record, scene: Scene) -> Run:
    time = checked_time(unlabelled(record["time"], time=None), 3)
    knots = unlabelled(record["knots"], int, knot=None)
    if knots[0] != 0 or knots[-1] != len(time) - 1 or (np.diff(knots) <= 0).any():
        raise ValueError("the stretches of a run do not cover it")
    sizes = {"time": len(time), "body": len(scene.bodies), "axis": scene.axes}
    sizes["stretch"] = len(knots) - 1
    optional = {
        name: unlabelled(record[name], dtype, **{dim: sizes[dim] for dim in dims.split()})
        for name, (dims, dtype) in _OPTIONAL.items()
        if name in record
    }
    if scene.inputs:
        scene = replace(scene, signals={k: _signal_from(scene, k, record) for k in scene.inputs})
    return Run(
        scene.of_episode(record["values_of"]),
        time,
        _state_from(scene, record["seen"], time=len(time)),
        unlabelled(record["present"], bool, time=len(time), body=len(scene.bodies)),
        record["episode"],
        knots,
        offsets=(),  # the diagnostics tell of them
        repeats=int(record.get("repeats", 0)),
        **optional,
    )


def _signal_from(scene: Scene, name: Hashable, record: Record) -> Samples:
    time, values = (unlabelled(record["inputs"][name][k], time=None) for k in ("time", "values"))
    return samples_of(time, values, scene.inputs[name], f"The saved input {name!r}")


def draws_record(draws: Draws | Encoded) -> Record:
    scene, record = draws.run.scene, {"unknowns": labelled("draw unknown", draws.unknowns)}
    if isinstance(draws, Encoded):
        given = {"noise": draws.noise, "model_error": draws.model_error}
        return {"method": "encoder", **record, **given, "seed": seed_record(draws.seed)}
    more: Record = {
        "states": _state_record(scene, "draw knot", draws.states),
        "scales": {name: labelled("draw", sds) for name, sds in draws.scales.items()},
        "scale_priors": draws.scale_priors.priors,
        "default_scale_priors": draws.scale_priors.default,
        "log_density": labelled("draw", draws.log_density),
        "noise_correlation": float(draws.correlation),
        "drift_time": float(draws.drift_time),
        "remeasured": [
            {"parameter": Labels(scene).of_columns[column], "values": labelled("draw", values)}
            for column, values in draws.remeasured.items()
        ],
    }
    if draws.disturbance is not None:
        more["drift"] = labelled("draw stretch body freedom", draws.disturbance[:, :, 0])
        more["kick"] = labelled("draw stretch body freedom", draws.disturbance[:, :, 1])
    return {"method": "sampled", **record, **more}


def draws_from(record: Record, run: Run, order: Array, count: int) -> Draws | Encoded:
    """`order` puts the saved unknowns in the scene's order, and `count` is the number of draws."""
    scene, bodies = run.scene, len(run.scene.bodies)
    unknowns = unlabelled(record["unknowns"], draw=count, unknown=len(order)).take(order, axis=1)
    if record["method"] == "encoder":
        seed = seed_from(record["seed"])
        return Encoded(run, unknowns, record["noise"], record["model_error"], seed)
    sizes = {"stretch": len(run.knots) - 1, "body": bodies, "freedom": scene.freedoms}
    states = _state_from(scene, record["states"], draw=count, knot=None)
    kinds = [name for name in ("drift", "kick") if "drift" in record]
    disturbance = [unlabelled(record[name], draw=count, **sizes) for name in kinds]
    if states.shape[1] not in (1, len(run.knots if disturbance else run.time)):
        raise ValueError("its states are not those of its stretches")
    return Draws(
        run,
        unknowns,
        states,
        np.stack(disturbance, axis=2) if disturbance else None,
        {name: unlabelled(sds, draw=count) for name, sds in record["scales"].items()},
        Scales.restored(record["scale_priors"], record["default_scale_priors"]),
        unlabelled(record["log_density"], draw=count),
        float(record["noise_correlation"]),
        float(record["drift_time"]),
        {
            Labels(scene).column(each["parameter"]): unlabelled(each["values"], draw=count)
            for each in record["remeasured"]
        },
    )


def _values_of(run: Run, scene: Scene) -> Hashable | None:
    """The episode whose known values a run has. A run that came alone does not say."""
    for label in chain([run.episode], *scene.by_episode.values()):
        if all(each.get(label) == run.scene.known[c] for c, each in scene.by_episode.items()):
            return label
    raise AssertionError("every run has the known values of some episode")


def _fields(scene: Scene) -> dict[str, slice]:
    names = ("position", "angle", "velocity", "angular_velocity")
    return {name: getattr(scene, name) for name in (names if scene.spins else names[::2])}


def _state_record(scene: Scene, dims: str, states: Array) -> Record:
    return {k: labelled(f"{dims} body axis", states[..., at]) for k, at in _fields(scene).items()}


def _state_from(scene: Scene, record: Mapping[str, Any], **sizes: Any) -> Array:
    fields = [
        unlabelled(record[name], **sizes, body=len(scene.bodies), axis=at.stop - at.start)
        for name, at in _fields(scene).items()
    ]
    return np.concatenate(fields, axis=-1)
