"""The causal graph of one step in time."""

import networkx as nx
import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.maybe import EXISTS
from scmdyn.graph.mechanism import PARAMETERS, mechanism_in
from scmdyn.graph.prior import Prior
from scmdyn.graph.scene import Scene


def causal_graph(scene: Scene, values: Array | None = None) -> nx.DiGraph:
    """Who acts on whom, from the same placements that the engines read and mask.

    A node's `kind` is "X(t)" or "X(t+1)" for the state of a body, a variable or an input,
     "U" for parameters, and "E" for an
    edge with its mask and its parameters. Its `owner` is the body, edge or name that it belongs
    to, and `unknown` says whether it holds an unknown. An edge with a `Maybe`, and each arrow from
    it, has the `probability` of that part: under the prior, or in the draws `values[draw, column]`.
    A `Computed` and each of its parents is a "U" of its own.
    """
    graph, bodies = nx.DiGraph(), len(scene.bodies)
    holders: dict[int, str] = {}

    def reaches(source: str, ends: tuple[int, ...]) -> None:
        """Rods pass a push on at once, so it reaches each body of a linkage."""
        linkages = scene.linkages[[end for end in ends if end < bodies]]
        for body in np.flatnonzero(np.isin(scene.linkages, linkages)):
            graph.add_edge(source, f"X[{scene.bodies[body]}](t+1)")

    def holds(name: str, kind: str, owner: object, columns: list[int]) -> None:
        before = name in graph and graph.nodes[name]["unknown"]
        unknown = before or bool(scene.uncertain[columns].any())
        graph.add_node(name, kind=kind, owner=owner, unknown=unknown)
        holders.update(dict.fromkeys(columns, name))

    for moment in ("t", "t+1"):
        for body in scene.bodies:
            graph.add_node(f"X[{body}]({moment})", kind=f"X({moment})", owner=body, unknown=False)
    for name in scene.inputs:
        graph.add_node(f"X[{name}](t)", kind="X(t)", owner=name, unknown=False)
    for source, target in scene.links:
        reaches(f"X[{source}](t)", (scene.nodes.index(target),))
    for placement in filter(scene.acts, scene.placements):
        if placement.ends[0] in scene.variable_rows:  # its parameters go by their own names
            reaches(f"X[{scene.bodies[placement.ends[0]]}](t)", placement.ends)
            for name, own in placement.columns.items():
                holds(f"U({name})", "U", name, own.tolist())
                reaches(f"U({name})", placement.ends)
            continue
        columns = [int(c) for own in placement.columns.values() for c in own]
        if placement.edge is None:
            name = f"U[{scene.nodes[placement.ends[0]]}]"
            holds(name, "U", scene.nodes[placement.ends[0]], columns)
        else:
            name = f"E[{scene.edge_labels[placement.edge]}]"
            holds(name, "E", scene.edges[placement.edge], columns)
        reaches(name, placement.ends)
        for end in placement.ends:
            reaches(f"U[{scene.nodes[end]}]", placement.ends)
            if end < bodies:
                reaches(f"X[{scene.bodies[end]}](t)", placement.ends)
    if mechanism := mechanism_in(scene.graph):  # inertia and contact may couple any two joints
        rows = tuple(map(scene.variable_index, mechanism.variables))
        for name in (*mechanism.variables, *mechanism.controls):
            reaches(f"X[{name}](t)", rows)
        for name in filter(scene.parameters.get, ("gravity", *PARAMETERS)):
            every = np.concatenate(list(scene.parameters[name].columns.values()))
            holds(f"U({name})", "U", name, every.tolist())
            reaches(f"U({name})", rows)
    parents = {parent.site for formula in scene.formulas for parent in formula.parents.values()}
    for name, parameter in scene.parameters.items():
        is_global = parameter.dimension is None and f"U({name})" not in graph
        is_global &= name not in parents
        if is_global and np.any(scene.known[parameter.columns[None]] != 0):
            holds(f"U({name})", "U", name, parameter.columns[None].tolist())
            reaches(
                f"U({name})", tuple(range(len(scene.tangible) if name == "gravity" else bodies))
            )
    for formula in reversed(scene.formulas):
        if (user := holders.get(formula.column)) is None:  # its part is masked
            continue
        if (name := f"U({formula.site})") != user:
            holds(name, "U", formula.site, [formula.column])
            graph.add_edge(name, user)
        for site, read, _ in formula.parents.values():
            holds(f"U({site})", "U", site, read.tolist())
            graph.add_edge(f"U({site})", name)
    for edge, probability in edge_probabilities(scene, values).items():
        name = f"E[{scene.edge_labels[edge]}]"
        graph.nodes[name]["probability"] = probability
        nx.set_edge_attributes(
            graph, dict.fromkeys(graph.out_edges(name), probability), "probability"
        )
    for unknown in scene.unknowns:
        users = {holders[c] for columns in unknown.columns for c in columns if c in holders}
        if unknown.shared and (users := users - {f"U({unknown.site})"}):
            graph.add_node(f"U({unknown.site})", kind="U", owner=unknown.site, unknown=True)
            graph.add_edges_from((f"U({unknown.site})", user) for user in sorted(users))
    return graph


def edge_probabilities(scene: Scene, values: Array | None = None) -> dict[int, float]:
    """For each edge that acts and holds a `Maybe`. Without draws of the `values`, the prior's."""
    placed = (p for p in scene.placements if p.edge is not None and scene.acts(p))
    columns = {p.edge or 0: int(p.columns[EXISTS][0]) for p in placed if EXISTS in p.columns}
    if values is not None:
        return {edge: float(values[:, column].mean()) for edge, column in columns.items()}
    prior = Prior(scene)  # its table holds a probability to about three digits
    return {edge: round(prior.chance(column), 3) for edge, column in columns.items()}
