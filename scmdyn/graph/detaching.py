"""Cuts a scene loose from the user's objects, so that later changes to those do not reach it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from scmdyn._copying import Memo, captured, copied
from scmdyn.graph.maybe import Maybe
from scmdyn.graph.scene import Placement, Scene
from scmdyn.physics.part import Part, function_of


def detached(scene: Scene) -> Scene:
    """The scene with copies of its parts, of their distributions and of their functions."""
    captures: Memo = {}  # a module that two functions share stays one
    memo = {id(function): captured(function, captures) for function in functions_of(scene)}
    scene = _with_parts(scene, lambda part: copied(part, memo))
    if "gravity" in scene.graph.graph:
        scene.graph.graph["gravity"] = copied(scene.graph.graph["gravity"], memo)
    unknowns = (replace(u, distribution=copied(u.distribution, memo)) for u in scene.unknowns)
    scene = computed_by(scene, [memo[id(formula.function)] for formula in scene.formulas])
    return replace(scene, unknowns=tuple(unknowns), traces={})


def computed_by(scene: Scene, functions: Iterable[Callable[..., Any]]) -> Scene:
    """The scene in which each formula has one of these functions."""
    pairs = zip(scene.formulas, functions, strict=True)
    return replace(scene, formulas=tuple(replace(each, function=new) for each, new in pairs))


def functions_of(scene: Scene) -> list[Any]:
    """That of each placement `with_function`, and then that of each formula."""
    of_parts = [function_of(placement.part) for placement in with_function(scene)]
    return of_parts + [formula.function for formula in scene.formulas]


def with_functions(scene: Scene, functions: Mapping[Part, Callable[..., Any]]) -> Scene:
    """The scene in which each of these parts has another function."""
    parts: Memo = {
        id(part): replace(part, **{str(part._function): new})  # type: ignore[type-var]
        for part, new in functions.items()
    }
    return _with_parts(scene, lambda part: parts.get(id(part), part))


def with_function(scene: Scene) -> list[Placement]:
    """The placements whose part holds a user's function."""
    return [p for p in scene.placements if function_of(p.part) is not None]


def _with_parts(scene: Scene, changed: Callable[[Any], Any]) -> Scene:
    def placed(part: Part) -> Part:
        return replace(part, part=changed(part.part)) if isinstance(part, Maybe) else changed(part)

    graph = scene.graph.copy()
    for attributes in (*graph.nodes.values(), *graph.edges.values()):
        if (held := attributes.get("part")) is None:
            continue
        several = isinstance(held, tuple | list)
        attributes["part"] = type(held)(map(placed, held)) if several else placed(held)
    placements = tuple(replace(p, part=changed(p.part)) for p in scene.placements)
    return replace(scene, graph=graph, placements=placements, traces=None)
