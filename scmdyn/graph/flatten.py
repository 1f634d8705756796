"""Turns a checked graph into a `Scene`, checking every parameter on the way."""

from collections.abc import Hashable, Mapping, Set
from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np
import pyro.distributions as dist
import torch
from torch.distributions import Distribution

from scmdyn._arguments import checked_flag
from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn._plain import components, index_among, number_in
from scmdyn.graph.arrangements import ARRANGEMENTS
from scmdyn.graph.binding import arguments_of
from scmdyn.graph.limits import check_limits
from scmdyn.graph.maybe import unwrapped
from scmdyn.graph.mechanism import equations_of, mechanism_in
from scmdyn.graph.names import check_names
from scmdyn.graph.prior import Quantiles
from scmdyn.graph.quantiles import quantiles, spread
from scmdyn.graph.scene import AXIS_NAMES, Parameter, Placement, Scene, Unknown
from scmdyn.graph.structure import kind_of, links_of, parts_of
from scmdyn.graph.variables import Input, NeuralRate, Variable
from scmdyn.parameters.computed import Computed, Formula, Parent
from scmdyn.parameters.declared import AXES, Declared, Shared, over_episodes, size_of
from scmdyn.parameters.domains import NOT_NEGATIVE, REAL, Domain
from scmdyn.physics.neural import DEVIATION_NAME, LATENT_NAME, MODES, NeuralContact, NeuralForce
from scmdyn.physics.part import Body, Fixture, Part, function_of
from scmdyn.physics.pivot import Pivot
from scmdyn.physics.rod import Rod


def flatten(graph: nx.Graph, axes: int, timing: str) -> Scene:
    as_declared, graph, mechanism = graph, equations_of(graph), mechanism_in(graph)
    # Names taken from an array are numpy's scalars, which messages would show as np.str_('a').
    names = [node.item() if isinstance(node, np.str_ | np.number) else node for node in graph]
    kinds = {node: kind_of(graph, node) for node in names}
    tangible = tuple(node for node in names if kinds[node] is Body)
    bodies = tangible + tuple(node for node in names if kinds[node] is Variable)
    nodes = bodies + tuple(node for node in names if issubclass(kinds[node], Fixture))
    index = {node: i for i, node in enumerate(nodes)}
    joints = _joints(graph, tangible) if tangible else {}
    edges, axes = tuple(joints), axes if tangible else 1
    columns = _Columns(axes)
    if tangible or mechanism:
        gravity, size = graph.graph.get("gravity"), 3 if mechanism else AXES
        gravity = (0.0,) * max(size, axes) if gravity is None else gravity
        columns.add(Declared("gravity", gravity, REAL, size), None, None, "", "the graph")
    for declared, dimension, owner in mechanism.owned() if mechanism else ():
        columns.add(declared, dimension, owner, f"[{owner}]", f"{dimension} {owner!r}")

    placements = [
        Placement(part, (index[node],), None, columns.of_node(graph, node, part))
        for node in nodes
        for part in parts_of(graph.nodes[node])
    ]
    depth = _depths(graph.to_undirected(as_view=True))
    for edge, (a, b) in enumerate(edges):
        for part in joints[a, b]:
            found = {
                d.name: columns.add(d, "edge", edge, f"[{a}-{b}]", f"edge ({a!r}, {b!r})")
                for d in part._declared()
            }
            ends = (b, a) if isinstance(part, Rod) and depth[b] < depth[a] else (a, b)
            at = tuple(index[end] for end in ends)
            placements.append(Placement(unwrapped(part), at, edge, found))
    _add_neural(columns, tangible, placements)
    start = graph.graph.get("start", "scattered")
    index_among("start", start, ("scattered", *ARRANGEMENTS))
    routes = {p.ends[0]: p.part._route() for p in placements if isinstance(p.part, Fixture)}
    scene = Scene(
        axes,
        timing,
        bodies,
        nodes,
        edges,
        tuple(placements),
        columns.parameters,
        tuple(columns.unknowns.values()),
        np.array(columns.known),
        start=start,
        mend_frames=checked_flag("mend_frames", graph.graph.get("mend_frames", False)),
        speed=checked_number(graph.graph.get("speed", 1.0), NOT_NEGATIVE, "The graph's speed"),
        formulas=tuple(columns.formulas),
        by_episode=columns.by_episode,
        routes={node: route for node, route in routes.items() if route is not None},
        inputs={n: p for n in names for p in parts_of(graph.nodes[n]) if isinstance(p, Input)},
        links=tuple(links_of(graph)),
        graph=as_declared,
    )
    check_limits(scene)
    check_names(scene)
    for placement in placements:
        if function_of(placement.part) is not None:
            arguments_of(scene, placement)
    return scene


def _joints(
    graph: nx.Graph, bodies: tuple[Hashable, ...]
) -> dict[tuple[Hashable, Hashable], tuple[Part, ...]]:
    """The parts of each edge that has a body, which comes first. Its reverse is the same edge."""
    found, movable = dict[tuple[Hashable, Hashable], tuple[Part, ...]](), set(bodies)
    for a, b, attributes in graph.edges(data=True):
        ends = (a, b) if a in movable else (b, a)
        if ends[0] in movable and parts_of(attributes) and ends[::-1] not in found:
            found[ends] = parts_of(attributes)
    return found


def _add_neural(
    columns: "_Columns", bodies: tuple[Hashable, ...], placements: list[Placement]
) -> None:
    """Every body that a force with latents acts on has one vector of them, for all such forces."""
    neural = [p.part for p in placements if isinstance(p.part, NeuralForce | NeuralContact)]
    if not all(getattr(part, "_deep", False) for part in neural):
        columns.add(Declared(DEVIATION_NAME, (0.0,) * MODES, REAL, MODES), None, None, "", "")
    wanted = [(p.ends, int(p.part.latent)) for p in placements if isinstance(p.part, NeuralForce)]
    count = max((latent for _, latent in wanted), default=0)
    prior = dist.Normal(torch.zeros(count, dtype=torch.float64), 1.0)
    for index, body in enumerate(bodies):
        if any(latent and index in ends for ends, latent in wanted):
            declared = Declared(LATENT_NAME, prior, REAL, count)
            columns.add(declared, "body", body, f"[{body}]", f"node {body!r}")


def _rods(graph: nx.Graph, node: Hashable) -> list[tuple[Hashable, Part]]:
    return [(far, p) for far in graph[node] for p in parts_of(graph[node][far]) if type(p) is Rod]


def _allowing_no_mass(graph: nx.Graph, node: Hashable, declared: Declared) -> Declared:
    """A ball on a rod that has mass may have none of its own."""
    rods = _rods(graph.to_undirected(as_view=True), node) if declared.name == "mass" else []
    if any(number_in(rod.mass) != 0 for _, rod in rods if isinstance(rod, Rod)):
        return declared._replace(domain=NOT_NEGATIVE)
    return declared


def _depths(graph: nx.Graph) -> dict[Hashable, float]:
    """How many rods lie between each node and a pivot."""
    rods = nx.empty_graph(graph.nodes)
    rods.add_edges_from((node, far) for node in graph for far, _ in _rods(graph, node))
    pivots = [node for node in graph if kind_of(graph, node) is Pivot]
    found = nx.multi_source_dijkstra_path_length(rods, pivots) if pivots else {}
    return {node: found.get(node, np.inf) for node in graph}


class _Columns:
    """Gives each component of each parameter a column, and collects the unknowns."""

    def __init__(self, axes: int) -> None:
        self.axes = axes
        self.known: list[float] = []
        self.by_episode: dict[int, dict[Hashable, float]] = {}
        self.parameters: dict[str, Parameter] = {}
        self.unknowns: dict[str, Unknown] = {}
        self.formulas: list[Formula] = []
        self._tables: dict[tuple[int, Domain], Array] = {}
        self._of_variables: dict[str, Any] = {}  # each parameter as it was first declared

    def of_node(self, graph: nx.Graph, node: Hashable, part: Part) -> dict[str, Array]:
        where = f"node {node!r}"
        if isinstance(part, Variable):
            self._check_initial(part, f"The initial value of {where}")
            return {d.name: self._by_its_own_name(d, where) for d in part._declared()}
        if isinstance(part, NeuralRate):
            found = {d.name: self.add(d, None, None, "", where) for d in part._latents(str(node))}
            for name, own in found.items():  # they are what makes episodes differ
                self.unknowns[name] = replace(self.unknowns[name], unshared=tuple(range(len(own))))
            return found
        declared = [_allowing_no_mass(graph, node, each) for each in part._declared()]
        return {
            d.name: self.add(d, part._node_dimension, node, f"[{node}]", where) for d in declared
        }

    def _check_initial(self, part: Variable, what: str) -> None:
        if not isinstance(part.initial, Distribution):
            checked_number(part.initial, part._domain, what, or_prior=True)
        elif len(table := quantiles(part.initial, part._domain, what)) > 1 or any(
            Quantiles(table).discrete
        ):
            raise InputError(f"{what} needs a continuous distribution over one number.")

    def _by_its_own_name(self, declared: Declared, where: str) -> Array:
        """Variables that give the same name share the parameter."""
        name, value = declared.name, declared.value
        if name not in self._of_variables:
            self._of_variables[name] = value
            return self.add(declared, None, None, "", where, own_names=True)
        first = self._of_variables[name]
        if value is not first and (
            number_in(value) is None or number_in(value) != number_in(first)
        ):
            raise InputError(
                f"The {name} of {where} is not the {name} of an earlier node. For one parameter, "
                "give both nodes the same object. For two, give them two names."
            )
        return self.parameters[name].columns[None]

    def add(
        self,
        declared: Declared,
        dimension: str | None,
        owner: Any,
        label: str,
        where: str,
        own_names: bool = False,
    ) -> Array:
        """With `own_names`, the parents of a `Computed` go by those, and not by its name too."""
        name, value, domain, size, _ = declared
        what = f"The {name} of {where}"
        parameter = self.parameters.setdefault(name, Parameter(name, dimension, domain, size, {}))
        if owner in parameter.columns or (parameter.dimension, parameter.size) != (dimension, size):
            raise InputError(f"{what} clashes with another parameter of that name. Rename one.")
        if domain.low < parameter.domain.low or parameter.domain.strict > domain.strict:
            self.parameters[name] = parameter = replace(parameter, domain=domain)
        count = self.axes if size == AXES else size
        if size_of(value) == count and (size == AXES or isinstance(value, Mapping | Set)):
            value = components(value, AXIS_NAMES[:count], what)
        if size_of(value) != count:
            wanted = "a single value" if count is None else f"{count} components"
            raise InputError(f"{what} needs {wanted}, not {value!r}.")
        first, entries = len(self.known), {name + label: (name, value)}
        if count is not None and not isinstance(value, Distribution | Shared):
            entries = {}
            for component, entry in enumerate(value):
                if size_of(entry) is not None:
                    raise InputError(f"{what} needs a single value for each component.")
                suffix = AXIS_NAMES[component] if size == AXES else component
                entries[f"{name}{label}[{component}]"] = f"{name}_{suffix}", entry
        for site, (_, entry) in entries.items():
            self._fill(entry, domain, site, what)
        if name == "wall_normal" and not np.any(self.known[first:]):
            raise InputError(f"{what} is zero. Point it to the side that the balls are on.")
        parameter.columns[owner] = np.arange(first, len(self.known))
        for column, (site, (stem, entry)) in enumerate(entries.items(), first):
            if isinstance(entry, Computed):
                parents = {}
                for key, given in entry.values.items():
                    own = Declared(
                        key if own_names else f"{stem}_{key}", given, REAL, size_of(given)
                    )
                    if own_names:
                        columns = self._by_its_own_name(own, where)
                    else:
                        columns = self.add(own, dimension, owner, label, where)
                    parents[key] = Parent(own.name + label, columns, own.size is not None)
                self.formulas.append(Formula(site, what, entry.function, parents, column, domain))
        return parameter.columns[owner]

    def _fill(self, value: Any, domain: Domain, site: str, what: str) -> None:
        if isinstance(value, Computed):
            self.known.append(np.nan)
            return
        if over_episodes(value):
            each = {k: checked_number(v, domain, what) for k, v in value.to_series().items()}
            self.by_episode[len(self.known)], value = each, next(iter(each.values()), None)
        if not isinstance(value, Distribution | Shared):
            self.known.append(checked_number(value, domain, what, or_prior=True))
            return
        shared = isinstance(value, Shared)
        distribution = value.distribution if isinstance(value, Shared) else value
        site = value.name if isinstance(value, Shared) else site
        if (id(distribution), domain) not in self._tables:
            self._tables[id(distribution), domain] = quantiles(distribution, domain, what)
        table = self._tables[id(distribution), domain]
        fresh = Unknown(site, distribution, table, tuple([] for _ in table), shared, spread(table))
        unknown = self.unknowns.setdefault(site, fresh)
        if unknown.table.shape != table.shape or not np.allclose(unknown.table, table, atol=0):
            raise InputError(
                f"{what} uses Shared({site!r}) with a second distribution. "
                "Use one Shared object everywhere, or two names."
            )
        for columns in unknown.columns:
            columns.append(len(self.known))
            self.known.append(np.nan)


def checked_number(value: Any, domain: Domain, what: str, *, or_prior: bool = False) -> float:
    """`or_prior` says that a distribution would have done too, for the error to offer."""
    number = number_in(value)
    if number is None:
        raise InputError(
            f"{what} must be a number{' or a distribution' * or_prior}, not {value!r}."
        )
    if not domain.holds(np.array(number)):
        cure = f" Give such a number, or a distribution such as {domain.example}."
        raise InputError(f"{what} is {number:g}, but must be {domain.words}.{cure * or_prior}")
    return number
