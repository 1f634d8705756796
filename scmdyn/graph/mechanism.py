"""A MuJoCo model as a graph of variables, whose equations are MuJoCo's."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import networkx as nx

from scmdyn._arrays import Array
from scmdyn._errors import InputError, not_among
from scmdyn._plain import number_in
from scmdyn.graph.variables import Input, NeuralRate, Variable
from scmdyn.parameters.declared import Declared, Value
from scmdyn.parameters.domains import MASS, NOT_NEGATIVE, REAL, Domain
from scmdyn.physics.neural import NeuralForce
from scmdyn.physics.part import Part

#: For each parameter, the dimension that labels its owners, and the values that it may take.
PARAMETERS: dict[str, tuple[str, Domain]] = {
    "mass": ("body", MASS),
    "friction": ("geom", NOT_NEGATIVE),
    "joint_damping": ("joint", NOT_NEGATIVE),
    "joint_friction": ("joint", NOT_NEGATIVE),
    "joint_armature": ("joint", NOT_NEGATIVE),
    "gear": ("actuator", REAL),
}


@dataclass(frozen=True, eq=False, repr=False)
class Mechanism(Part):
    """A MuJoCo model, and the names of its numbers. A graph holds it as `graph["mechanism"]`.

    `files` has the bytes of its XML, and then of all that this refers to. Every other field is in
    MuJoCo's order. `joints` names the variables of each joint's coordinates and of its velocities,
    and `start` has the file's value of each coordinate. `poses` gives the free or ball joint of a
    body. `trees` gives the joints below each body that nothing but contact ties to the rest.
    """

    files: Mapping[str, Array]
    joints: Mapping[str, tuple[Sequence[str], Sequence[str]]]
    activations: Sequence[str]
    controls: Sequence[str]
    start: Sequence[float]
    poses: Mapping[str, str]
    trees: Mapping[str, Sequence[str]]
    parameters: Mapping[str, Mapping[str, Value]]
    _places = ()

    @property
    def coordinates(self) -> list[str]:
        return [name for own, _ in self.joints.values() for name in own]

    @property
    def velocities(self) -> list[str]:
        return [name for _, own in self.joints.values() for name in own]

    @property
    def variables(self) -> list[str]:
        return [*self.coordinates, *self.velocities, *self.activations]

    @property
    def rubbing(self) -> dict[str, str]:
        """The velocity of each hinge or slide whose own drift stands for undeclared dry friction.

        These have an unknown damping and a known friction, so any more friction would pass for
        damping, and no force that is independent of the motion could prevent that.
        """
        damping, friction = self.parameters["joint_damping"], self.parameters["joint_friction"]
        return {
            coordinates[0]: velocities[0]
            for joint, (coordinates, velocities) in self.joints.items()
            if len(coordinates) == 1
            and number_in(damping[joint]) is None
            and number_in(friction[joint]) is not None
        }

    def owned(self) -> list[tuple[Declared, str, str]]:
        """Each parameter, with its dimension and its owner. A file may have massless bodies."""
        found = []
        for name, values in self.parameters.items():
            dimension, domain = PARAMETERS[name]
            for owner, value in values.items():
                massless = name == "mass" and isinstance(value, float) and value == 0
                declared = Declared(name, value, NOT_NEGATIVE if massless else domain)
                found.append((declared, dimension, owner))
        return found

    def removed_with(self, bodies: Sequence[Any]) -> list[str]:
        """The variables that `do(remove=bodies)` takes away."""
        for body in bodies:
            if not isinstance(body, str) or body not in self.trees:
                raise InputError(
                    f"{not_among('removable body', body, self.trees)} Such a one hangs from the "
                    "world, in a model with no tendon, equality or contact pair. To lock a joint, "
                    "use hold=."
                )
        states = (self.joints[joint] for body in bodies for joint in self.trees[body])
        return [name for coordinates, velocities in states for name in (*coordinates, *velocities)]

    def check_cut(self, edge: Sequence[Any]) -> None:
        """Only an edge to or from a node that the user added can be cut."""
        own = [*self.variables, *self.controls, *self.parameters["mass"], "world"]
        if all(str(end) in own for end in edge):
            raise InputError(
                f"The edge {tuple(edge)!r} is part of the MuJoCo model, and cannot be cut. Stop an "
                "actuator with input= or gear=, lock a joint with hold=, or use remove=."
            )

    def __deepcopy__(self, memo: Any) -> "Mechanism":
        return self  # it holds copies already, and never changes

    def __repr__(self) -> str:
        return f"Mechanism({next(iter(self.files))!r})"


@dataclass(frozen=True)
class Link(Part):
    """A body of a `Mechanism`. It has no state of its own, since the joints above it place it."""

    name: str


def mechanism_in(graph: nx.Graph) -> Mechanism | None:
    held = graph.graph.get("mechanism")
    return held if isinstance(held, Mechanism) else None


def rubbing_in(graph: nx.Graph) -> dict[str, str]:
    mechanism = mechanism_in(graph)
    return mechanism.rubbing if mechanism else {}


def undisturbed(graph: nx.Graph) -> list[str]:
    """The variables that have no drift. A joint's coordinates follow its velocities exactly."""
    mechanism = mechanism_in(graph)
    return [k for k in mechanism.coordinates if k not in mechanism.rubbing] if mechanism else []


def equations_of(graph: nx.Graph) -> nx.Graph:
    """Any graph as one of plain parts. Links go, and a joint's `NeuralForce` goes to its velocity.

    The engine takes that term for a force: see `forced_velocities`.
    """
    mechanism = mechanism_in(graph)
    if mechanism is None:
        return graph
    _check(graph, mechanism)
    plain, rates = graph.copy(), dict[Part, NeuralRate]()
    plain.remove_nodes_from([node for node in graph if _held(graph, node, Link)])
    for velocity, node in forced_velocities(graph).items():
        (force,) = _held(graph, node, NeuralForce)
        plain.nodes[node]["part"] = tuple(p for p in _held(graph, node, Part) if p is not force)
        variable, *others = _held(plain, velocity, Variable) + _held(plain, velocity, NeuralRate)
        if others or variable.rate or force.conservative or force.priors or force.inputs:
            raise InputError(
                f"The NeuralForce on {node!r} takes hidden= and latent= alone, and leaves no room "
                f"for another term on {velocity!r}. It reads the nodes with an edge into that."
            )
        rate = rates.setdefault(force, NeuralRate(hidden=force.hidden, latent=force.latent))
        plain.nodes[velocity]["part"] = variable, rate
    return plain


def forced_velocities(graph: nx.Graph) -> dict[str, str]:
    """The velocity of each hinge or slide that has a `NeuralForce`, and the node that holds it."""
    mechanism = mechanism_in(graph)
    scalars = (
        [(q[0], v[0]) for q, v in mechanism.joints.values() if len(q) == 1] if mechanism else []
    )
    return {v: node for q, v in scalars for node in (q, v) if _held(graph, node, NeuralForce)}


def _check(graph: nx.Graph, mechanism: Mechanism) -> None:
    needed = dict.fromkeys(mechanism.variables, Variable) | dict.fromkeys(mechanism.controls, Input)
    for name, kind in needed.items():
        if name not in graph or not _held(graph, name, kind):
            raise InputError(
                f"The MuJoCo model needs the node {name!r}, with its {kind.__name__}. Keep that, "
                f'and put a learned term beside it: part=(graph.nodes[{name!r}]["part"], ...).'
            )
    for node in graph:
        links = _held(graph, node, Link)
        if links and len(_held(graph, node, Part)) > 1:
            raise InputError(
                f"Node {node!r} is a body of the MuJoCo model, which takes no other part. Put a "
                f"NeuralForce on a joint, or a NeuralRate on one of {mechanism.velocities}."
            )
        if not (links or _held(graph, node, Variable) or _held(graph, node, Input)):
            raise InputError(
                f"Beside a MuJoCo model, node {node!r} needs a Variable or an Input. Declare "
                "bodies in the model's file."
            )
    for a, b, part in graph.edges(data="part"):
        if part is not None:
            raise InputError(
                f"Edge ({a!r}, {b!r}) holds a part, which a MuJoCo model's edges cannot. Declare "
                "contacts and springs in its file."
            )


def _held(graph: nx.Graph, node: Hashable, kind: type[Part]) -> list[Any]:
    part = graph.nodes[node].get("part")
    return [p for p in (part if isinstance(part, tuple | list) else [part]) if isinstance(p, kind)]
