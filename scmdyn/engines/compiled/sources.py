"""A scene's laws as kernels read them: its records, its traced code and its networks' weights."""

import numpy as np

from scmdyn._arrays import Array
from scmdyn.engines.compiled.records import tables
from scmdyn.engines.compiled.shapes import traced_gaps
from scmdyn.engines.equations.code import Feed
from scmdyn.engines.traced_forces import gave_nan, traced_forces
from scmdyn.engines.tracing.failures import Untraceable
from scmdyn.graph.scene import Scene


class Sources:
    """The compiled engine and the rigid one both step by these.

    Making one raises `Untraceable` if a `Force` cannot be compiled and the differentiable engine
    can run the scene. In any other scene the kernels call that function back in torch.
    """

    def __init__(self, scene: Scene) -> None:
        self._scene, as_equations = scene, scene.has_equations
        try:
            self._forces = traced_forces(scene)  # they own the code that the tables point to
        except Untraceable:
            if not (scene.rigid or scene.shaped):
                raise
            self._forces, as_equations = [], True
        self.feed = Feed(scene) if as_equations else None
        self.tables = tables(scene, self._forces, getattr(self.feed, "code", None))
        self._gaps = traced_gaps(scene, self.tables.nodes)
        #: `[mode, weight]`: the networks' best weights, and then the ways in which they may be off.
        self.modes = np.zeros((1, 0))
        if (training := scene.training) is not None:
            modes = [training.weights, *(training.deviations if training.deviations.any() else [])]
            self.modes = np.reshape(modes, (len(modes), -1))

    def raise_fault(self, settings: Array, memory: Array) -> None:
        """If a `Force` gave NaN while a kernel worked in those copies of the tables."""
        if (fault := settings["fault"][0]) >= 0:
            raise gave_nan(self._scene, self._forces[fault].placement, memory)
