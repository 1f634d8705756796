"""Checks that a graph's own names clash with none that the model and the posterior use."""

from scmdyn._errors import InputError
from scmdyn.graph.poses import fields_of
from scmdyn.graph.scene import Scene
from scmdyn.physics.neural import WEIGHT_DEVIATION

# Sites, dimensions, and variables of the posterior.
_ALWAYS = frozenset(
    "chain draw episode time bound noise model_error drift start disturbance parameters "
    "initial_state states forecast".split()
)
_OF_BODIES = frozenset(
    "body axis edge edge_a edge_b wall pivot node component position velocity angle "
    "angular_velocity present angle_noise velocity_noise angular_velocity_noise drift_ratio "
    "initial_position initial_velocity initial_angular_velocity shape_error orientation "
    "impact_friction "
    "orientation_noise initial_orientation quaternion".split()
)
# The arguments of `do`, and of `simulate`, that are no parameters.
_KEYWORDS = frozenset(
    "at until when value hold input initial shared remove cut episodes seed".split()
)


def check_names(scene: Scene) -> None:
    reserved = {*_ALWAYS, WEIGHT_DEVIATION, *(p.part._node_dimension for p in scene.fixtures)}
    reserved |= _OF_BODIES if scene.tangible else set()
    reserved |= {p.dimension for p in scene.parameters.values() if p.dimension}
    reserved |= {*fields, "axis", "quaternion"} if (fields := fields_of(scene)) else set()
    reserved |= {"roll", "initial_roll"} if scene.rolls else set()
    for name in (*scene.variables, *scene.inputs):
        if name in reserved or name in scene.parameters:
            raise InputError(f"The name {name!r} is taken. Give that node or parameter another.")
    reserved |= set(map(str, (*scene.variables, *scene.inputs)))
    for name in scene.variables:
        reserved |= {f"{name}_noise", f"{name}_drift", f"initial_{name}", f"true_{name}"}
    for variable in scene.variables.values():
        for name in (reserved | _KEYWORDS).intersection(variable.parameters or ()):
            raise InputError(f"The name {name!r} is taken. Give the parameter another name.")
    for parent in (own for formula in scene.formulas for own in formula.parents.values()):
        if parent.site in reserved | _KEYWORDS:
            raise InputError(f"The name {parent.site!r} is taken. Give that parent another.")
    for unknown in scene.unknowns:
        name = unknown.site
        if unknown.shared and (name in reserved or name in scene.parameters):
            filled = {column for columns in unknown.columns for column in columns}
            owners = scene.parameters[name].columns.values() if name in scene.parameters else []
            if filled.isdisjoint(column for columns in owners for column in columns):
                raise InputError(f"The name {name!r} is taken. Give the Shared another name.")
