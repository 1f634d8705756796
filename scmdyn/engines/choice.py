"""Picks the engine that a scene needs."""

from scmdyn.engines.compiled.engine import CompiledEngine
from scmdyn.engines.interface import Engine
from scmdyn.engines.rigid.limits import check_installed, check_served
from scmdyn.graph.learned import trained
from scmdyn.graph.parts import Force
from scmdyn.graph.scene import Scene


def engine_for(scene: Scene) -> Engine:
    """The compiled engine, unless the scene has a box, a cylinder or a user's function."""
    if scene.rigid:
        check_served(scene)
        check_installed()
        from scmdyn.engines.rigid.engine import RigidEngine

        return RigidEngine(scene)
    if scene.networks:
        trained(scene)
    if scene.placed(Force):
        from scmdyn.engines.differentiable.engine import DifferentiableEngine

        return DifferentiableEngine(scene)
    return CompiledEngine(scene)
