"""Reads a MuJoCo model as an SCM."""

import os
from collections.abc import Mapping
from typing import Any

from scmdyn.engines.rigid.limits import check_installed
from scmdyn.parameters.declared import Value
from scmdyn.scm import SCM

Values = Mapping[str, Value] | None


def read_mjcf(
    path: str | os.PathLike[str],
    *,
    mass: Values = None,
    friction: Values = None,
    joint_damping: Values = None,
    joint_friction: Values = None,
    joint_armature: Values = None,
    gear: Values = None,
    interpolation: str = "previous",
) -> SCM:
    """An SCM of the MuJoCo model at `path`. It holds the file and its assets.

    Each argument maps names in the file to values or priors, and is that parameter's name in `do`.
    What it leaves out keeps the file's value. `mass` is for bodies, whose inertia follows it, as in
    `mass={"forearm": dist.LogNormal(-0.5, 0.3)}`.
    `friction` is the sliding friction of geoms and contact pairs, and `gear` is for actuators.

    A hinge or a slide "elbow" is a variable, in radians or metres, and so is "elbow_velocity".
    Free bodies are in `position` and `orientation`. An actuator is an input, whose control holds
    until the next record, as in MuJoCo. For a torque that was sampled, and not commanded, use
    `interpolation="linear"`.
    """
    check_installed()
    from scmdyn.io.mjcf_graph import graph_of

    given: dict[str, Any] = {"mass": mass, "friction": friction, "gear": gear}
    given |= {"joint_damping": joint_damping, "joint_friction": joint_friction}
    given |= {"joint_armature": joint_armature}
    return SCM(graph_of(path, given, interpolation))
