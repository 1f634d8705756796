"""Picks the engine that a scene needs."""

from scmdyn.dynamics.compiled.engine import CompiledEngine
from scmdyn.dynamics.interface import Engine
from scmdyn.graph.learned import trained
from scmdyn.graph.parts import Force
from scmdyn.graph.scene import Scene


def engine_for(scene: Scene) -> Engine:
    """The compiled engine, unless the scene calls a function of the user's."""
    if scene.networks:
        trained(scene)
    if scene.placed(Force):
        from scmdyn.dynamics.differentiable.engine import DifferentiableEngine

        return DifferentiableEngine(scene)
    return CompiledEngine(scene)
