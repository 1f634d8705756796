"""Cuts a scene loose from the user's objects, so that later changes to those do not reach it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from scmdyn._copying import Memo, captured, copied
from scmdyn.graph.parts import Force
from scmdyn.graph.scene import Scene


def detached(scene: Scene) -> Scene:
    """The scene with copies of its parts, of their distributions and of their functions."""
    functions = {id(part.function): part.function for part in forces_of(scene)}
    memo = {key: captured(function, {}) for key, function in functions.items()}
    scene = _with_parts(scene, lambda part: copied(part, memo))
    if "gravity" in scene.graph.graph:
        scene.graph.graph["gravity"] = copied(scene.graph.graph["gravity"], memo)
    unknowns = (replace(u, distribution=copied(u.distribution, memo)) for u in scene.unknowns)
    return replace(scene, unknowns=tuple(unknowns), traces={})


def with_functions(scene: Scene, functions: Mapping[Force, Callable[..., Any]]) -> Scene:
    """The scene in which each of these parts has another function."""
    parts: Memo = {id(part): replace(part, function=new) for part, new in functions.items()}
    return _with_parts(scene, lambda part: parts.get(id(part), part))


def forces_of(scene: Scene) -> list[Force]:
    """The `Force` of each placement that has one."""
    return [p.part for p in scene.placements if isinstance(p.part, Force)]


def _with_parts(scene: Scene, changed: Callable[[Any], Any]) -> Scene:
    graph = scene.graph.copy()
    for attributes in (*graph.nodes.values(), *graph.edges.values()):
        held = attributes["part"]
        several = isinstance(held, tuple | list)
        attributes["part"] = type(held)(map(changed, held)) if several else changed(held)
    placements = tuple(replace(p, part=changed(p.part)) for p in scene.placements)
    return replace(scene, graph=graph, placements=placements, traces=None)
