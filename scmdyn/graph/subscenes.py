"""The scene of a few of a crowd's bodies, at a cost that does not grow with the crowd."""

from dataclasses import replace

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.scene import Placement, Scene, Unknown


class Subscenes:
    """Cuts scenes out of one that has no masks, and at most one neural object."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._ends = np.array([(p.ends[0], p.ends[-1]) for p in scene.placements])
        self._filled = [[np.array(own) for own in unknown.columns] for unknown in scene.unknowns]

    def among(self, bodies: Array) -> tuple[Scene, Array]:
        """The scene of those bodies and all fixtures, and the components of the prior it keeps."""
        scene = self._scene
        kept = np.append(bodies, np.arange(len(scene.bodies), len(scene.nodes)))
        node = _renumbered(kept, len(scene.nodes))
        placements = [scene.placements[i] for i in np.flatnonzero((node[self._ends] >= 0).all(1))]
        nodes = tuple(scene.nodes[index] for index in kept)
        edges = list(dict.fromkeys(p.edge for p in placements if p.edge is not None))
        owned = {
            name: {
                owner: parameter.columns[owner]
                for owner in (edges if parameter.dimension == "edge" else (None, *nodes))
                if owner in parameter.columns
            }
            for name, parameter in scene.parameters.items()
        }
        used = np.unique(np.concatenate([own for each in owned.values() for own in each.values()]))
        column = _renumbered(used, len(scene.known))
        unknowns, components = self._unknowns(column)
        subscene = replace(
            scene,
            bodies=nodes[: len(bodies)],
            nodes=nodes,
            placements=tuple(_moved(placement, node, column) for placement in placements),
            parameters={
                name: replace(scene.parameters[name], columns=_mapped(each, column))
                for name, each in owned.items()
                if each
            },
            unknowns=unknowns,
            known=scene.known[used],
            formulas=tuple(f.moved(column) for f in scene.formulas if column[f.column] >= 0),
            routes={int(node[old]): route for old, route in scene.routes.items()},
            belief=None,
        )
        return subscene, components

    def _unknowns(self, column: Array) -> tuple[tuple[Unknown, ...], Array]:
        unknowns, components, first = [], list[int](), 0
        for unknown, filled in zip(self._scene.unknowns, self._filled, strict=True):
            moved = [column[own] for own in filled]
            columns = tuple(own[own >= 0].tolist() for own in moved)
            if all(columns):
                unknowns.append(replace(unknown, columns=columns))
                components += range(first, first + len(columns))
            first += len(columns)
        return tuple(unknowns), np.array(components, np.intp)


def without_variables(scene: Scene) -> Scene:
    """What has a place, for pictures and gaps. Its values and contacts are numbered as before."""
    return Subscenes(scene).among(np.arange(len(scene.tangible)))[0] if scene.variables else scene


def _renumbered(kept: Array, count: int) -> Array:
    """For each old index, its place among those `kept`, or -1."""
    places = np.full(count, -1)
    places[kept] = np.arange(len(kept))
    return places


def _mapped(columns: dict, column: Array) -> dict:
    return {key: column[own] for key, own in columns.items()}


def _moved(placement: Placement, node: Array, column: Array) -> Placement:
    ends = tuple(int(node[end]) for end in placement.ends)
    return Placement(placement.part, ends, placement.edge, _mapped(dict(placement.columns), column))
