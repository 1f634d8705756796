"""Checks that parts sit where they can, and copies the user's graph."""

from collections.abc import Hashable
from typing import Any

import networkx as nx

from scmdyn._arguments import MOST_EDGES, check_bodies, check_limit
from scmdyn._errors import InputError
from scmdyn.graph.parts import AXES, Ball, Body, Fixture, Joint, Part, size_of


def checked_copy(graph: nx.Graph) -> nx.Graph:
    if not isinstance(graph, nx.Graph) or graph.is_directed() or graph.is_multigraph():
        raise InputError(
            f"An SCM needs an undirected networkx.Graph, not a {type(graph).__name__}. "
            "To put several parts on one edge, give a tuple: part=(Contact(...), Spring(...))."
        )
    check_bodies(sum(isinstance(p, Body) for own in graph.nodes.values() for p in parts_of(own)))
    check_limit(graph.number_of_edges(), MOST_EDGES, "edges", "Join only things that can meet.")
    for node, attributes in graph.nodes(data=True):
        _check_node(f"Node {node!r}", attributes)
    if not any(kind_of(graph, node) is Body for node in graph):
        raise InputError("The graph has nothing that moves. Add a node with part=sd.Ball(...).")
    if len({str(node) for node in graph}) < len(graph):
        raise InputError('Two nodes have keys that print alike, such as 1 and "1". Rename one.')
    for a, b in graph.edges:
        _check_edge(graph, a, b)
    return graph.copy()


def parts_of(attributes: dict[str, Any]) -> tuple[Part, ...]:
    part = attributes.get("part")
    if part is None:
        return ()
    return tuple(part) if isinstance(part, tuple | list) else (part,)


def kind_of(graph: nx.Graph, node: Hashable) -> type[Part]:
    """`Body`, or the class of a node's fixture."""
    return next((type(p) for p in parts_of(graph.nodes[node]) if isinstance(p, Fixture)), Body)


def declared_axes(graph: nx.Graph) -> int | None:
    """The number of axes that the graph's vectors have, or None if it has no vector."""
    vectors = [
        (f"{declared.name} of node {node!r}", declared.value)
        for node, attributes in graph.nodes(data=True)
        for part in parts_of(attributes)
        for declared in part._declared()
        if declared.size == AXES
    ]
    for node, attributes in graph.nodes(data=True):
        for part in parts_of(attributes):
            if isinstance(part, Body) and not isinstance(part, Ball):
                vectors.insert(0, (f"the {type(part).__name__} of node {node!r}", (0, 0, 0)))
    if graph.graph.get("gravity") is not None:
        vectors.append(("the graph's gravity", graph.graph["gravity"]))
    for what, value in vectors:
        if size_of(value) not in (1, 2, 3):
            raise InputError(
                f"Give {what} as a vector of one, two or three components, not {value!r}."
            )
        if size_of(value) != size_of(vectors[0][1]):
            raise InputError(
                f"The axes disagree: {what} has {size_of(value)} and {vectors[0][0]} has "
                f"{size_of(vectors[0][1])}. Give every vector the same number of components."
            )
    return size_of(vectors[0][1]) if vectors else None


def _checked_parts(
    where: str, attributes: dict[str, Any], place: str, example: str
) -> tuple[Part, ...]:
    parts = parts_of(attributes)
    if not parts:
        raise InputError(f"{where} has no part. Give it one, such as part=sd.{example}.")
    for part in parts:
        if not isinstance(part, Part) or place not in part._places:
            raise InputError(
                f"{where} holds {part!r}, which is not a part for {place}s. "
                f"Use one such as part=sd.{example}."
            )
        if not part._repeats and sum(type(other) is type(part) for other in parts) > 1:
            raise InputError(f"{where} holds more than one {type(part).__name__}. Keep one.")
    return parts


def _check_node(where: str, attributes: dict[str, Any]) -> None:
    parts = _checked_parts(where, attributes, "node", "Ball(radius=0.1, mass=1.0)")
    things = [part for part in parts if isinstance(part, Body | Fixture)]
    if len(things) != 1:
        kinds = ", ".join(kind.__name__ for kind in Fixture.__subclasses__())
        beside = f" A {type(parts[0]).__name__} goes beside one: part=(sd.Ball(...), ...)."
        raise InputError(
            f"{where} needs exactly one Ball, Box, Cylinder or fixture ({kinds})."
            + beside * (not things)
        )
    for part in parts:
        hinge = isinstance(part, Joint) and isinstance(things[0], Fixture) and things[0]._anchors
        if part is not things[0] and not isinstance(things[0], Body) and not hinge:
            raise InputError(
                f"{where} is fixed, so its {type(part).__name__} would do nothing. "
                "Put that part beside a Ball."
            )


def _check_edge(graph: nx.Graph, a: Hashable, b: Hashable) -> None:
    where = f"Edge ({a!r}, {b!r})"
    if a == b:
        raise InputError(f"{where} joins a node to itself. Remove it.")
    parts = _checked_parts(where, graph.edges[a, b], "edge", "Contact(restitution=0.9)")
    kinds = {kind_of(graph, a), kind_of(graph, b)}
    if Body not in kinds:
        return  # joining every pair is the usual way to build a graph; such an edge is idle
    loose = [kind for kind in kinds if issubclass(kind, Fixture) and not kind._anchors]
    for part in parts:
        if loose and not part._touches:
            raise InputError(
                f"{where} puts a {type(part).__name__} on a {loose[0].__name__.lower()} node, "
                "which takes contacts only. Attach it to a Pivot instead."
            )
    if sum(part._touches for part in parts) > 1:
        raise InputError(f"{where} holds two contact laws. Keep one.")
