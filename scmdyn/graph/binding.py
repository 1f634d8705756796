"""Says what each argument of a rate or a force stands for."""

from collections.abc import Hashable
from typing import Literal, NamedTuple

from scmdyn._arrays import Array
from scmdyn._errors import InputError, not_among
from scmdyn.graph.scene import Placement, Scene
from scmdyn.graph.variables import Variable
from scmdyn.parameters.callbacks import signature_of
from scmdyn.physics.force import Forcing
from scmdyn.physics.part import function_of


class Argument(NamedTuple):
    """The time, a parameter with its `columns`, or a node that is read through a `link`."""

    kind: Literal["time", "parameter", "variable", "input", "body"]
    key: Hashable = None
    link: int | None = None
    columns: Array | None = None


def with_law(scene: Scene) -> list[Placement]:
    """The placements whose part is a force or a rate that is written in torch."""
    return [
        p
        for p in scene.placements
        if isinstance(p.part, Forcing) or function_of(p.part) is not None
    ]


def arguments_of(scene: Scene, placement: Placement) -> dict[str, Argument]:
    """Those that are passed by name, which leaves out the state that a `Force` gets first."""
    part, is_rate = placement.part, isinstance(placement.part, Variable)
    function = part._law if isinstance(part, Forcing) else function_of(part)
    assert function is not None
    signature, nodes = signature_of(function, 0 if is_rate else 1), readable(scene, placement)
    own = {
        name if is_rate else name.removeprefix("force_"): Argument("parameter", name, None, columns)
        for name, columns in placement.columns.items()
    }
    offered = ({"time": Argument("time")} if is_rate else {}) | nodes | own
    bodies = [each for each in nodes.values() if each.kind == "body"]
    if len(bodies) == 1 and "state" in signature.names:
        offered.setdefault("state", bodies[0])
    for name in signature.needs:
        if name not in offered:
            raise _unbound(scene, placement, name, list(offered))
    for name in set(signature.names) & set(map(str, (*scene.variables, *scene.inputs))):
        if name not in offered:  # its default would be taken, without a word
            raise _unbound(scene, placement, name, list(offered))
    passed = {*signature.names, *(() if is_rate else own)}
    passed |= {*own, *(nodes if is_rate else ())} if signature.takes_any else set()
    return {name: argument for name, argument in offered.items() if name in passed}


def readable(scene: Scene, placement: Placement) -> dict[str, Argument]:
    """A variable itself, and then each node that has a link into an end of the placement."""
    ends = [scene.nodes[end] for end in placement.ends]
    found = {str(end): Argument("variable", end) for end in ends if end in scene.variables}
    for link, (source, target) in enumerate(scene.links):
        if target in ends:
            found.setdefault(str(source), Argument(kind_of_node(scene, source), source, link))
    return found


def kind_of_node(scene: Scene, node: Hashable) -> Literal["variable", "input", "body"]:
    return "variable" if node in scene.variables else "input" if node in scene.inputs else "body"


def function_name(scene: Scene, placement: Placement) -> str:
    ends = tuple(scene.nodes[end] for end in placement.ends)
    if isinstance(placement.part, Variable):
        return f"The rate of node {ends[0]!r}"
    where = f"node {ends[0]!r}" if len(ends) == 1 else f"edge {ends!r}"
    return f"The {type(placement.part).__name__} on {where}"


def _unbound(scene: Scene, placement: Placement, name: str, offered: list[str]) -> InputError:
    what, target = function_name(scene, placement), scene.nodes[placement.ends[0]]
    for node in (*scene.bodies, *scene.inputs):
        if str(node) == name:
            return InputError(
                f"{what} reads {name!r}, but no edge leads from there. Add one: "
                f"graph.add_edge({node!r}, {target!r})."
            )
    return InputError(
        f"{what} has an argument that stands for nothing. {not_among('name', name, offered)} Or "
        f"declare it, with parameters={{{name!r}: ...}}."
    )
