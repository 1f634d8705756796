"""Lets an engine serve a spring that may not be there. A `Force` is switched where it is called."""

from typing import Any, TypeVar, cast

import numpy as np
from torch import Tensor

from scmdyn._arrays import Array
from scmdyn.engines.interface import Engine, Motion
from scmdyn.graph.maybe import EXISTS
from scmdyn.graph.scene import Scene
from scmdyn.physics.spring import Spring

Values = TypeVar("Values", Array, Tensor)

_STRENGTHS = ("spring_stiffness", "spring_damping")


class Switches:
    """Calling it multiplies the stiffness and the damping in `values[..., column]` by `exists`."""

    def __init__(self, scene: Scene) -> None:
        springs = [p.columns for p in scene.placed(Spring, masked=True) if EXISTS in p.columns]
        self._strengths = np.array([own[name][0] for own in springs for name in _STRENGTHS])
        self._gates = np.array([own[EXISTS][0] for own in springs for _ in _STRENGTHS])

    def __len__(self) -> int:
        return len(self._gates)

    def __call__(self, values: Values) -> Values:
        if not len(self):
            return values
        switched = values.clone() if isinstance(values, Tensor) else values.copy()
        switched[..., self._strengths] = values[..., self._strengths] * values[..., self._gates]
        return switched


def switched(engine: Engine, scene: Scene) -> Engine:
    """An engine that knows nothing of `exists`, behind the scene's switches."""
    switches = Switches(scene)
    return _SwitchedEngine(engine, switches) if len(switches) else engine


class _SwitchedEngine:
    def __init__(self, engine: Engine, switches: Switches) -> None:
        self._engine, self._switches = engine, switches

    def advance(self, values: Array, *others: Any, **options: Any) -> Motion:
        return self._engine.advance(self._switches(values), *others, **options)

    def trace(self, values: Array, *others: Any, **options: Any) -> tuple[Motion, Array]:
        """That of the rigid engine."""
        return cast(Any, self._engine).trace(self._switches(values), *others, **options)
