"""Checks that parts sit where they can, and copies the user's graph."""

from collections.abc import Hashable
from typing import Any

import networkx as nx

from scmdyn._arguments import MOST_EDGES, check_bodies, check_limit
from scmdyn._errors import InputError
from scmdyn.graph.mechanism import equations_of
from scmdyn.graph.variables import Input, NeuralRate, Variable
from scmdyn.parameters.declared import AXES, size_of
from scmdyn.physics.joint import Joint
from scmdyn.physics.part import Body, Fixture, Part


def checked_copy(graph: nx.Graph) -> nx.Graph:
    if not isinstance(graph, nx.Graph) or graph.is_multigraph():
        raise InputError(
            f"An SCM needs a networkx Graph or DiGraph, not a {type(graph).__name__}. "
            "To put several parts on one edge, give a tuple: part=(Contact(...), Spring(...))."
        )
    declared, graph = graph, equations_of(graph)
    parts = [part for own in graph.nodes.values() for part in parts_of(own)]
    check_bodies(sum(isinstance(part, Body | Variable) for part in parts))
    check_limit(graph.number_of_edges(), MOST_EDGES, "edges", "Join only things that can meet.")
    for node, attributes in graph.nodes(data=True):
        _check_node(f"Node {node!r}", attributes)
        if kind_of(graph, node) in (Variable, Input) and not isinstance(node, str):
            raise InputError(
                f"Node {node!r} holds a {kind_of(graph, node).__name__}, which data and functions "
                'call by its name. Give the node one, such as "speed".'
            )
    if not any(kind_of(graph, node) in (Body, Variable) for node in graph):
        raise InputError(
            "The graph has nothing that moves. Add a node with part=sd.Ball(...) or "
            "part=sd.Variable(...)."
        )
    if len({str(node) for node in graph}) < len(graph):
        raise InputError('Two nodes have keys that print alike, such as 1 and "1". Rename one.')
    for a, b in graph.edges:
        (_check_link if is_link(graph, a, b) else _check_edge)(graph, a, b)
    return declared.copy()


def parts_of(attributes: dict[str, Any]) -> tuple[Part, ...]:
    part = attributes.get("part")
    if part is None:
        return ()
    return tuple(part) if isinstance(part, tuple | list) else (part,)


def kind_of(graph: nx.Graph, node: Hashable) -> type[Part]:
    """`Body`, `Variable`, `Input`, or the class of a node's fixture."""
    parts = parts_of(graph.nodes[node])
    return next((type(p) for p in parts if isinstance(p, Fixture | Variable | Input)), Body)


def is_link(graph: nx.Graph, a: Hashable, b: Hashable) -> bool:
    """Whether an edge ends at a variable or an input, so that it says who may read whom."""
    return any(kind_of(graph, end) in (Variable, Input) for end in (a, b))


def links_of(graph: nx.Graph) -> list[tuple[Hashable, Hashable]]:
    """As (source, target). An edge with no direction leads both ways, but never into an input."""
    directed = graph if graph.is_directed() else graph.to_directed(as_view=True)
    ends = {node for node in graph if kind_of(graph, node) in (Variable, Input)}
    edges = directed.edges if ends else ()
    links = [(a, b) for a, b in edges if a != b and (a in ends or b in ends)]
    return [(a, b) for a, b in links if kind_of(graph, b) is not Input]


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
            if isinstance(part, Body) and part._axes:
                what = f"the {type(part).__name__} of node {node!r}"
                vectors.insert(0, (what, (0,) * part._axes))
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
                + " A Box in two axes takes both its sides."
                * ("Box" in vectors[0][0])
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
    if any(isinstance(part, Variable | Input | NeuralRate) for part in parts):
        if {type(part) for part in parts} not in ({Variable}, {Input}, {Variable, NeuralRate}):
            raise InputError(
                f"{where} holds {' and '.join(type(part).__name__ for part in parts)}. An Input "
                "stands alone, and a Variable alone or with a NeuralRate beside it: "
                "part=(sd.Variable(...), sd.NeuralRate()). Give the others their own nodes."
            )
        return
    things = [part for part in parts if isinstance(part, Body | Fixture)]
    if len(things) != 1:
        kinds = ", ".join(sorted(kind.__name__ for kind in Fixture.__subclasses__()))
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


def _check_link(graph: nx.Graph, a: Hashable, b: Hashable) -> None:
    where, kinds = f"Edge ({a!r}, {b!r})", (kind_of(graph, a), kind_of(graph, b))
    if parts := parts_of(graph.edges[a, b]):
        raise InputError(
            f"{where} holds a {type(parts[0]).__name__}, but an edge of a Variable or an Input "
            "only says who may read whom. Give it no part."
        )
    if any(issubclass(kind, Fixture) for kind in kinds):
        raise InputError(f"{where} has a fixed end, which neither reads nor is read. Remove it.")
    if graph.is_directed() and kinds[1] is Input:
        raise InputError(
            f"{where} leads into an Input, which is recorded and reads nothing. Reverse the edge, "
            "or make that node a Variable."
        )


def _check_edge(graph: nx.Graph, a: Hashable, b: Hashable) -> None:
    where = f"Edge ({a!r}, {b!r})"
    if a == b:
        raise InputError(f"{where} joins a node to itself. Remove it.")
    parts = _checked_parts(where, graph.edges[a, b], "edge", "Contact(restitution=0.9)")
    if graph.is_directed() and graph.has_edge(b, a) and parts_of(graph.edges[b, a]) != parts:
        raise InputError(
            f"{where} and its reverse hold different parts, but a part acts both ways. Put them "
            "all on one of the two, as a tuple."
        )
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
