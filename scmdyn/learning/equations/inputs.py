"""The other course that a recorded input may have taken between its records."""

from collections.abc import Sequence
from dataclasses import replace

from scmdyn.graph.binding import readable
from scmdyn.graph.perceptrons import perceptrons_of
from scmdyn.graph.scene import Scene
from scmdyn.graph.signals import Samples
from scmdyn.graph.variables import Input
from scmdyn.model.run import Run

_GAP = 2.5  # spacings of the records. A Series that a user sketches more coarsely keeps its lines.


def with_splines(scene: Scene, runs: Sequence[Run]) -> tuple[Scene, list[Run]] | None:
    """With a spline for each linear input that a network reads, if there is one."""
    placements = [p for each in perceptrons_of(scene) for p in each.placements]
    read = {argument.key for p in placements for argument in readable(scene, p).values()}
    graph, parts = scene.graph.copy(), {}
    for name, part in scene.inputs.items():
        records = [run.scene.signals[name] for run in runs]
        spacings = [each.spacing for each in records if isinstance(each, Samples)]
        if name in read and part.interpolation == "linear" and any(spacings):
            graph.nodes[name]["part"] = parts[name] = Input("cubic", gap=_GAP * max(spacings))
    if not parts:
        return None
    smooth = []
    for run in runs:
        signals = dict(run.scene.signals)
        for name, part in parts.items():
            if isinstance(samples := signals[name], Samples):
                signals[name] = replace(samples, part=part)
        smooth.append(run.changed(scene=replace(run.scene, signals=signals)))
    return replace(scene, graph=graph, inputs={**scene.inputs, **parts}), smooth
