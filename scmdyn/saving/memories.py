"""The runs that `fit` or `amortize` remembers, as a record."""

from collections.abc import Callable

import numpy as np

from scmdyn.graph.scene import Scene
from scmdyn.learning.memory import Memory, Remembered
from scmdyn.saving.runs import run_from, run_record
from scmdyn.saving.systems import Labels
from scmdyn.saving.values import Record, labelled, unlabelled

#: Gives the system's scene in a number of axes.
SceneIn = Callable[[int], Scene]

_MARKS = ("condition", "out_of", "outdated")


def memory_record(memory: Memory, scene_in: SceneIn) -> Record:
    """A refit may have given the scene more columns than a remembered run has values."""
    scene = scene_in(memory.kept[0].run.scene.axes)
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


def memory_from(record: Record, scene_in: SceneIn) -> Memory:
    if record["axes"] not in (1, 2, 3) or not 0 < len(record["runs"]) <= record["size"]:
        raise ValueError("its memory has the wrong size")
    scene = scene_in(record["axes"])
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
