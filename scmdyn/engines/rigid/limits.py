"""What the rigid engine cannot do, said before any work starts."""

from importlib.util import find_spec

import numpy as np

from scmdyn._errors import InputError
from scmdyn.graph.parts import Body, Contact, Pivot, Rod, Spring, Wall
from scmdyn.graph.scene import Scene

#: The one series of releases whose C library the engine is known to fit, as in pyproject.toml.
SERIES = "4.2"
INSTALL = f'Run: pip install "mujoco=={SERIES}.*"'

_SERVED = (Body, Wall, Pivot, Contact, Rod, Spring)


def check_served(scene: Scene) -> None:
    cannot = "which a scene with a Box or a Cylinder cannot have"
    if scene.timing != "event":
        raise InputError(f'The SCM has timing="{scene.timing}", {cannot}. Use timing="event".')
    for placement in scene.placements:
        ends = tuple(scene.nodes[end] for end in placement.ends)
        where = f"Node {ends[0]!r}" if placement.edge is None else f"Edge {ends!r}"
        if not isinstance(placement.part, _SERVED):
            raise InputError(
                f"{where} holds a {type(placement.part).__name__}, {cannot}. Remove it, or model "
                "the bodies as balls. Contact, Spring and Rod work with all shapes."
            )
        for name in ("rod_mass", "rod_damping"):
            if np.any(scene.known[placement.columns.get(name, [])] != 0):
                raise InputError(f"{where} has a {name}, {cannot}. Leave it at 0.")


def check_installed() -> None:
    if find_spec("mujoco") is None:
        raise ImportError(f"Boxes and cylinders need MuJoCo. {INSTALL}")
    import mujoco

    if not mujoco.__version__.startswith(f"{SERIES}."):
        raise ImportError(
            f"Boxes and cylinders need MuJoCo {SERIES}, and this is {mujoco.__version__}. {INSTALL}"
        )
