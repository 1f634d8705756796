"""Where each number lies in the flat input of a scene's equations."""

from functools import cached_property
from itertools import accumulate

import numpy as np

from scmdyn._arrays import Array
from scmdyn.engines.interface import STATE_AT
from scmdyn.graph.binding import kind_of_node, with_law
from scmdyn.graph.perceptrons import perceptrons_of
from scmdyn.graph.scene import Scene


class Layout:
    """After the two clocks come, in this order:

    | `variables` | each one's value |
    | `bodies`    | the position and velocity of each body in `coupled` |
    | `drive`     | the inputs' cubics over this frame, as `signals.cubics` gives them |
    | `values`    | the draw's parameters in `columns` |
    | `drifts`    | each variable's disturbance |
    | `gates`     | 1 or 0: whether each link, and then each of `placements`, acts |

    The last three are the same throughout a call of an engine, and the weights follow them. The
    output has each variable's rate, and then the force on each of `coupled`.
    """

    def __init__(self, scene: Scene) -> None:
        self._scene, neural = scene, [p for each in perceptrons_of(scene) for p in each.placements]
        self.placements = [*with_law(scene), *neural]
        ends = {end for placement in self.placements for end in placement.ends}
        sources = [source for source, _ in scene.links if kind_of_node(scene, source) == "body"]
        self._nodes = ends | set(map(scene.nodes.index, sources))
        self.coupled = sorted(node for node in self._nodes if node < len(scene.tangible))
        sizes = [
            len(scene.variables),
            2 * scene.axes * len(self.coupled),
            2 + 4 * len(scene.inputs),
            len(self.columns),
            len(scene.variables),
            len(scene.links) + len(self.placements) + len(scene.variables),
        ]
        ends_of = list(accumulate(sizes, initial=STATE_AT))
        parts = map(slice, ends_of, ends_of[1:])
        self.variables, self.bodies, self.drive, self.values, self.drifts, self.gates = parts
        #: The rows of the state that the output acts on, and how many of its numbers each takes.
        self.rows = [*scene.variable_rows, *self.coupled]
        self.widths = [1] * len(scene.variables) + [scene.axes] * len(self.coupled)
        self.size, self.outputs = ends_of[-1], sum(self.widths)

    @cached_property
    def columns(self) -> Array:
        """Those of the scene's values that are read."""
        scene, own = self._scene, [c for p in self.placements for c in p.columns.values()]
        own.append(scene.of_bodies("mass")[self.coupled])
        own += [scene.fixture(n).roles["place"] for n in self._nodes if n >= len(scene.bodies)]
        return np.unique(np.concatenate(own)).astype(np.intp)

    def places_of(self, columns: Array) -> slice:
        """Where the components of one parameter lie."""
        first = self.values.start + int(np.searchsorted(self.columns, columns[0]))
        return slice(first, first + len(columns))

    def gates_of(self, scene: Scene) -> Array:
        """For the masks of a scene. The last are those of the variables' equations."""
        gone = {scene.bodies[row] for row in scene.removed}
        links = [i not in scene.severed and a not in gone for i, (a, _) in enumerate(scene.links)]
        free = [row not in scene.held | scene.removed for row in scene.variable_rows]
        return np.array([*links, *map(scene.acts, self.placements), *free], float)
