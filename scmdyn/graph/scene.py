"""A declared system as flat arrays, which is all that engines and inference see of it."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import networkx as nx
import numpy as np
from torch.distributions import Distribution

from scmdyn._arrays import Array
from scmdyn._errors import InputError, not_among
from scmdyn._plain import index_among, is_flag, plain_key
from scmdyn.graph.belief import Belief
from scmdyn.graph.signals import Signal
from scmdyn.graph.variables import Input, Variable
from scmdyn.parameters.computed import Formula
from scmdyn.parameters.domains import Domain
from scmdyn.physics.ball import Ball
from scmdyn.physics.force import Forcing
from scmdyn.physics.joint import Hinge, Joint
from scmdyn.physics.neural import Network, NeuralContact, NeuralForce, Training, Weights
from scmdyn.physics.part import Body, Fixture, Part
from scmdyn.physics.rod import Rod
from scmdyn.physics.routes import Route
from scmdyn.physics.splines import Spline

AXIS_NAMES = ("x", "y", "z")


@dataclass(frozen=True, eq=False)
class Placement:
    """One part on one node or edge.

    `ends` index `Scene.nodes`. On an edge the first end is a body, except that a rod starts at
    the end nearer the pivot. `columns` says where each parameter's components lie in `values`.
    """

    part: Part
    ends: tuple[int, ...]
    edge: int | None
    columns: Mapping[str, Array]

    def own(self, values: Array) -> dict[str, Array]:
        """Its parameters by name, each `[..., component]`."""
        return {name: values[..., columns] for name, columns in self.columns.items()}

    @cached_property
    def roles(self) -> dict[str, Array]:
        """The columns of those parameters that have a `Declared.role`, by that role."""
        return {d.role: self.columns[d.name] for d in self.part._declared() if d.role}


@dataclass(frozen=True, eq=False)
class Parameter:
    """One name, such as "mass", with the columns of `values` that each of its owners has.

    An owner is a node's key, an index into `Scene.edges`, or None for the graph itself.
    """

    name: str
    dimension: str | None
    domain: Domain
    size: int | None
    columns: dict[Any, Array]


@dataclass(frozen=True, eq=False)
class Unknown:
    """One Pyro site. Component i has the quantiles `table[i]` and fills `columns[i]`."""

    site: str
    distribution: Distribution
    table: Array
    columns: tuple[list[int], ...]
    shared: bool
    #: The spread of each component as the user declared it, before any `fit` narrowed it.
    declared_spread: Array | float = 0.0
    #: The components that `fit` found to differ between runs. Their priors cover that spread.
    unshared: tuple[int, ...] = ()


@dataclass(frozen=True)
class Errors:
    """What earlier runs taught about the errors of a scene's variables.

    `scales` has the median of each noise and drift, and the sd of its log. The noise had that
    `correlation` over a `frame`, and the drift was held for a `stretch`, with the correlation time
    `drift_time`.
    """

    scales: Mapping[str, tuple[float, float]]
    correlation: float
    frame: float
    stretch: float
    drift_time: float


@dataclass(frozen=True, eq=False)
class Scene:
    """A system in a given number of axes, with a mask over its bodies and edges.

    Every parameter of a draw lies in one row of `values[draw, column]`. `known` is that row
    with NaN for the unknowns. A draw's state is `state[body, 2 × freedoms]`: position, angle,
    velocity, angular velocity. Angles have `spins` components, and stay zero for a ball that
    does not spin. In a `rigid` scene they are orientations, as rotation vectors. Where balls roll
    on the ground under two axes, there are three: the turning that would carry a ball along x,
    that along y, and the turning about z. Masking keeps every index as it was.

    Each variable has a row of the state too, as if it were a body with one freedom and no place.
    Its `value` lies where a velocity does, so its rate is disturbed as an acceleration is. `bodies`
    lists all rows: the `tangible` ones, and then the `variables`.
    """

    axes: int
    timing: str
    bodies: tuple[Hashable, ...]
    nodes: tuple[Hashable, ...]  # the bodies, then the fixed nodes
    edges: tuple[tuple[Hashable, Hashable], ...]
    placements: tuple[Placement, ...]
    parameters: Mapping[str, Parameter]
    unknowns: tuple[Unknown, ...]
    known: Array
    removed: frozenset[int] = frozenset()
    cut: frozenset[int] = frozenset()
    #: Those of the columns that follow from others, parents first. They are NaN in `known`.
    formulas: tuple[Formula, ...] = ()
    #: The columns whose known value differs between episodes. `known` has the first one's.
    by_episode: Mapping[int, Mapping[Hashable, float]] = field(default_factory=dict)
    training: Training | None = None  # the weights of `networks`, once they are trained
    start: str = "scattered"  # how random first states are arranged, and their typical `speed`
    speed: float = 1.0
    mend_frames: bool = False  # whether `initial=` moves bodies clear, however deep they lie
    routes: Mapping[int, Route] = field(default_factory=dict)  # of the nodes that follow one
    belief: Belief | None = None  # the unknowns' joint prior, where they are not independent
    inputs: Mapping[Hashable, Input] = field(default_factory=dict)
    signals: Mapping[Hashable, Signal] = field(default_factory=dict)  # of the inputs, in one run
    #: The edges with no part, as (source, target). The target's equation may read the source.
    links: tuple[tuple[Hashable, Hashable], ...] = ()
    severed: frozenset[int] = frozenset()  # the links that are cut
    held: frozenset[int] = frozenset()  # the rows of the variables that have no equation
    weights: Weights | None = None  # of the networks in the equations, once they are trained
    errors: Errors | None = None
    #: What engines made of users' functions. None while the user can still change those.
    traces: dict[Hashable, Any] | None = None
    graph: nx.Graph = field(kw_only=True)  # as declared, which is what is saved

    @cached_property
    def shapes(self) -> list[tuple[Body, Placement]]:
        """Each body's part, and where it is placed."""
        return [(p.part, p) for p in self.placements if isinstance(p.part, Body)]

    @cached_property
    def tangible(self) -> tuple[Hashable, ...]:
        """The bodies proper."""
        return self.bodies[: len(self.shapes)]

    @cached_property
    def variables(self) -> dict[Hashable, Variable]:
        placed = (p for p in self.placements if isinstance(p.part, Variable))
        return {self.nodes[p.ends[0]]: p.part for p in placed}  # type: ignore[misc]

    @property
    def variable_rows(self) -> range:
        return range(len(self.shapes), len(self.bodies))

    @cached_property
    def relative(self) -> Array:
        """Whether each row is a variable whose errors are in proportion to it."""
        return np.array([False] * len(self.shapes) + [v._relative for v in self.variables.values()])

    @property
    def has_equations(self) -> bool:
        """Whether it needs `scmdyn.engines.equations`."""
        return bool(self.variables or self.inputs or self.weights or self.perceptron_forces)

    @cached_property
    def perceptron_forces(self) -> list[Placement]:
        """The neural forces that are part of its equations. The others are among `networks`."""
        coupled = bool(self.variables or self.inputs)
        forces = ((p, p.part) for p in self.placements if isinstance(p.part, NeuralForce))
        return [placement for placement, part in forces if coupled or part._deep]

    def named(self, row: int) -> str:
        """A row, for a message."""
        return f"{'body' if row < len(self.shapes) else 'variable'} {self.bodies[row]!r}"

    @cached_property
    def fixtures(self) -> list[Placement]:
        """The part of each node that is not a body, in the order of `nodes`."""
        return [p for p in self.placements if isinstance(p.part, Fixture)]

    def fixture(self, node: int) -> Placement:
        return self.fixtures[node - len(self.bodies)]

    @cached_property
    def sinks(self) -> frozenset[int]:
        """The nodes that absorb balls."""
        return frozenset(p.ends[0] for p in self.fixtures if getattr(p.part, "_absorbs", False))

    @cached_property
    def grounds(self) -> list[Placement]:
        """The parts that rest a ball on the ground, masked or not."""
        return [p for p in self.placements if "sliding" in p.roles]

    @cached_property
    def rolling(self) -> Array:
        """Whether each body rolls on the ground."""
        rolls = [p.ends[0] for p in self.grounds if "rolling" in p.roles]
        return np.isin(np.arange(len(self.bodies)), rolls)

    @cached_property
    def rolls(self) -> bool:
        return bool(self.rolling.any())

    @cached_property
    def free_spins(self) -> Array:
        """`[body, spin]`: whether the body can turn that way."""
        if self.rolls:
            return np.column_stack([self.rolling, self.rolling, self.spinning])
        return self.spinning[:, None].repeat(self.spins, axis=1)

    @cached_property
    def rigid(self) -> bool:
        """Whether some body is a solid in three axes, and not a ball."""
        return any(part._axes == 3 for part, _ in self.shapes)

    @cached_property
    def boxes(self) -> Array:
        """Whether each body is a box in a plane."""
        flat = [part._axes == 2 for part, _ in self.shapes]
        return np.array(flat + [False] * len(self.variables), bool)

    @cached_property
    def cornered(self) -> bool:
        """Whether some body is not a ball."""
        return self.rigid or bool(self.boxes.any())

    @cached_property
    def splines(self) -> dict[int, Spline]:
        """Of the nodes that are curves."""
        found = {p.ends[0]: p.part._spline() for p in self.fixtures if isinstance(p.part, Fixture)}
        return {node: spline for node, spline in found.items() if spline is not None}

    @cached_property
    def own_shapes(self) -> list[tuple[Fixture, Placement]]:
        """The fixtures that have a `_gap`, and where each is placed."""
        return [(p.part, p) for p in self.fixtures if isinstance(p.part, Fixture) and p.part._gap]

    @cached_property
    def shaped(self) -> bool:
        """Whether it has a box in a plane, a curve, or a contact that may stick."""
        return bool(self.boxes.any() or self.splines or "stick" in self.parameters)

    @cached_property
    def spinning(self) -> Array:
        """Whether each body spins."""
        turns = [not isinstance(part, Ball) or "inertia" in p.columns for part, p in self.shapes]
        return np.array(turns + [False] * len(self.variables)) & (self.axes > 1)

    def halves(self, values: Array) -> Array:
        """`[..., body, 3]`: half of each body's width along its own axes."""
        points = [np.zeros((*values.shape[:-1], 3))] * len(self.variables)
        return np.stack([part._half(p.own(values)) for part, p in self.shapes] + points, axis=-2)

    def radii(self, values: Array) -> Array:
        """`[..., body]`: the radius of the largest ball that fits in each body."""
        if self.cornered or self.variables:
            return self.halves(values).min(axis=-1)
        return values[..., self.of_bodies("radius")]

    @cached_property
    def spins(self) -> int:
        if self.rolls:
            return 3
        return self.axes * (self.axes - 1) // 2 if self.spinning.any() else 0

    @property
    def freedoms(self) -> int:
        return self.axes + self.spins

    @property
    def position(self) -> slice:
        return slice(0, self.axes)

    @property
    def angle(self) -> slice:
        return slice(self.axes, self.freedoms)

    orientation = angle

    @property
    def velocity(self) -> slice:
        return slice(self.freedoms, self.freedoms + self.axes)

    @property
    def value(self) -> int:
        return self.freedoms

    @property
    def angular_velocity(self) -> slice:
        return slice(self.freedoms + self.axes, 2 * self.freedoms)

    @cached_property
    def contacts(self) -> tuple[Placement, ...]:
        """Every contact, masked or not. Engines number contacts in this order."""
        return tuple(p for p in self.placements if p.part._touches)

    @cached_property
    def networks(self) -> dict[Network, list[Placement]]:
        """Each neural object with its placements, masked or not, in the order of the weights."""
        groups: dict[tuple[NeuralForce | NeuralContact, str], list[Placement]] = {}
        for p in self.placements:
            if isinstance(p.part, NeuralContact | NeuralForce) and p not in self.perceptron_forces:
                kind = "contact" if p.part._touches else "node" if p.edge is None else "edge"
                groups.setdefault((p.part, kind), []).append(p)
        networks, first = {}, 0
        for (part, kind), placements in groups.items():
            network = Network(part, kind, first)
            networks[network], first = placements, network.rows.stop
        return networks

    @cached_property
    def linkages(self) -> Array:
        """For each body, the lowest-numbered body that rods join it to."""
        joined = nx.empty_graph(len(self.bodies))
        joined.add_edges_from(p.ends for p in self.placed(Rod) if max(p.ends) < len(self.bodies))
        return np.array([min(nx.node_connected_component(joined, body)) for body in joined])

    @cached_property
    def hinges(self) -> list[Hinge]:
        """The dampers of the rods that act, which they number in order, and of their joints."""
        rods = self.placed(Rod)
        hinges = [Hinge(i, -1, rod.columns["rod_damping"][0]) for i, rod in enumerate(rods)]
        for joint in self.placed(Joint):
            meeting = [i for i, rod in enumerate(rods) if joint.ends[0] in rod.ends]
            fixed = joint.ends[0] >= len(self.bodies)
            pairs = [(i, -1) for i in meeting] if fixed else list(combinations(meeting, 2))
            hinges += [Hinge(*pair, joint.columns["joint_damping"][0]) for pair in pairs]
        return hinges

    @cached_property
    def units(self) -> Array:
        """For each body, the number of its unit: the bodies that lasting edges join, as springs do.

        Units act on each other at contacts alone. A variable may reach anything, so all that
        stands beside one is a single unit.
        """
        if self.variables:
            return np.zeros(len(self.bodies), np.intp)
        joined, count = nx.empty_graph(len(self.bodies)), len(self.bodies)
        lasting = (p.ends for p in self.placements if p.edge is not None and not p.part._touches)
        joined.add_edges_from(ends for ends in lasting if max(ends) < count)
        units = np.empty(count, np.intp)
        for unit, bodies in enumerate(nx.connected_components(joined)):
            units[list(bodies)] = unit
        return units

    @cached_property
    def has_known_mass(self) -> bool:
        """Whether some known value ties masses to their unit: a mass, a stiffness or a force."""
        names = ("mass", "rod_mass", "spring_stiffness", "joint_damping", "rod_damping")
        tied = [p.columns[name][0] for p in self.placements for name in names if name in p.columns]
        known = ~self.uncertain[tied] & (self.known[tied] != 0)
        return bool(known.any() or self.placed(Forcing))

    @cached_property
    def uncertain(self) -> Array:
        """Whether each column is an unknown, or is computed from one."""
        drawn = np.isnan(self.known)
        drawn[[formula.column for formula in self.formulas]] = False
        return self.with_descendants(drawn)

    def with_descendants(self, marked: Array) -> Array:
        """`marked[..., column]`, and the columns that are computed from those."""
        marked = marked.copy()
        for formula in self.formulas:
            marked[..., formula.column] |= marked[..., formula.read].any(axis=-1)
        return marked

    def with_ancestors(self, columns: Array) -> Array:
        """The `columns`, and those that they are computed from."""
        for formula in reversed(self.formulas):
            columns = np.append(columns, formula.read) if formula.column in columns else columns
        return columns

    @property
    def variant(self) -> Hashable:
        """All that `do` can change in it."""
        masks = self.removed, self.cut, self.severed, self.held
        return *masks, *self.routes.values(), *self.signals.values()

    def acts(self, placement: Placement) -> bool:
        return placement.edge not in self.cut and self.removed.isdisjoint(placement.ends)

    def placed(self, kind: type[Part], *, masked: bool = False) -> list[Placement]:
        """The parts of one kind that act, or with `masked` all of them."""
        return [p for p in self.placements if isinstance(p.part, kind) and (masked or self.acts(p))]

    def of_bodies(self, name: str) -> Array:
        """The column of a parameter for each body, and -1 for a body that lacks it."""
        own = [p.columns[name][0] if name in p.columns else -1 for _, p in self.shapes]
        return np.array(own + [-1] * len(self.variables))

    def without(self, *, bodies: Iterable[int] = (), edges: Iterable[int] = ()) -> "Scene":
        removed, cut = self.removed.union(bodies), self.cut.union(edges)
        if removed == self.removed and cut == self.cut:
            return self
        return replace(self, removed=removed, cut=cut)

    def following(self, routes: Mapping[int, Route]) -> "Scene":
        return replace(self, routes={**self.routes, **routes}) if routes else self

    def edges_of(self, node: int) -> set[int]:
        return {p.edge for p in self.placements if p.edge is not None and node in p.ends}

    @cached_property
    def removable(self) -> list[Hashable]:
        """The fixtures that `remove` may name."""
        return [self.nodes[p.ends[0]] for p in self.fixtures if getattr(p.part, "_removable", 0)]

    def of_episode(self, episode: Hashable | None) -> "Scene":
        """The scene with that episode's known values."""
        known = self.known.copy()
        for column, values in self.by_episode.items():
            if episode not in values:
                raise InputError(
                    f"The graph has values for each of the episodes {list(values)}, and this run "
                    "is none of them. Label it as one, or give the graph plain numbers."
                )
            known[column] = values[episode]
        return replace(self, known=known, by_episode={}) if self.by_episode else self

    def body_index(self, body: Any) -> int:
        return index_among("body or variable" if self.variables else "body", body, self.bodies)

    def variable_index(self, name: Any) -> int:
        return len(self.shapes) + index_among("variable", name, list(self.variables))

    def edge_index(self, edge: Any) -> int:
        """The index of `(a, b)` in either order, or of an edge's label."""
        key = plain_key(edge)
        ends = tuple(map(plain_key, key)) if np.iterable(key) and not isinstance(key, str) else ()
        if all(isinstance(end, Hashable) and not is_flag(end) for end in ends):
            index = self._edge_indices.get(key if isinstance(key, str) else ends)
            if index is not None:
                return index
        raise not_among("edge", edge, self.edges)

    @cached_property
    def _edge_indices(self) -> dict[Hashable, int]:
        return {
            key: index
            for index, (a, b) in enumerate(self.edges)
            for key in ((a, b), (b, a), self.edge_labels[index])
        }

    @cached_property
    def edge_labels(self) -> list[str]:
        return [f"{a}-{b}" for a, b in self.edges]
