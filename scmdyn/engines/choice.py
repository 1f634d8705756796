"""Picks the engine that a scene needs."""

import warnings

from scmdyn.engines.compiled.engine import CompiledEngine
from scmdyn.engines.interface import Engine
from scmdyn.engines.ode.engine import OdeEngine
from scmdyn.engines.rigid.limits import check_installed
from scmdyn.engines.switching import switched
from scmdyn.engines.tracing.failures import Untraceable
from scmdyn.graph.learned import trained
from scmdyn.graph.mechanism import mechanism_in
from scmdyn.graph.scene import Scene


def engine_for(scene: Scene) -> Engine:
    """The compiled engine, unless the scene has no body, a solid or an untraceable `Force`."""
    if mechanism_in(scene.graph):
        check_installed()
        from scmdyn.engines.mjcf.engine import MechanismEngine

        return MechanismEngine(scene)
    if not scene.tangible:
        return OdeEngine(scene)
    if scene.networks:
        trained(scene)
    if scene.rigid:
        check_installed()
        from scmdyn.engines.rigid.engine import RigidEngine

        return switched(RigidEngine(scene), scene)
    if (engine := compiled_engine(scene)) is not None:
        return switched(engine, scene)
    from scmdyn.engines.differentiable.engine import DifferentiableEngine

    return DifferentiableEngine(scene)


def compiled_engine(scene: Scene) -> CompiledEngine | None:
    """None if a `Force` has to run in torch. Scenes that share their `traces` warn of that once."""
    try:
        return CompiledEngine(scene)
    except Untraceable as error:
        message, traces = str(error), {} if scene.traces is None else scene.traces
    if message not in traces:
        traces[message] = None
        warnings.warn(message, stacklevel=2)
    return None
