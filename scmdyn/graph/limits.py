"""Every combination of parts that is refused. `docs/reference/combinations.md` lists them."""

from scmdyn._errors import InputError
from scmdyn.graph.scene import Placement, Scene


def check_limits(scene: Scene) -> None:
    for node, route in scene.routes.items():
        if route.position.shape[1] != scene.axes:
            raise InputError(
                f"The path of node {scene.nodes[node]!r} has {route.position.shape[1]} axes and "
                f"the graph has {scene.axes}. Give it the graph's."
            )
    if scene.has_equations and scene.timing != "event":
        raise InputError('Variables, inputs and deep networks need timing="event". Use that.')
    for _, placement in scene.own_shapes if scene.cornered else ():
        raise InputError(f"{_holds(scene, placement)}, which only balls can touch. Use balls.")
    for placement in _outlined(scene) if scene.timing != "event" else ():
        raise InputError(
            f'{_holds(scene, placement)}, which timing="{scene.timing}" lacks. Use timing="event".'
        )
    for placement in scene.perceptron_forces:
        if any(getattr(placement.part, name) for name in ("conservative", "latent", "priors")):
            raise InputError(
                f"{_holds(scene, placement)} with conservative, latent or priors. Those need its "
                "default layers, and a graph with no Variable or Input. Write the network as a "
                "module in a Force."
            )
    for placements in scene.networks.values() if scene.has_equations else ():
        raise InputError(
            f"{_holds(scene, placements[0])}, which cannot be fitted beside variables, inputs or "
            "deeper networks. Give each NeuralForce its hidden=, and use a Contact with priors."
        )
    for network, placements in scene.networks.items() if scene.axes != 2 else ():
        if getattr(network.part, "oblique", False):
            raise InputError(
                f"{_holds(scene, placements[0])} with oblique=True, which needs two axes. Leave "
                "that out."
            )
    lively = [p for p in scene.fixtures if p.ends[0] in (*scene.routes, *scene.sinks)]
    for placement in (*lively, *scene.grounds) if scene.timing != "event" else ():
        raise InputError(f'{_holds(scene, placement)}, which needs timing="event". Use that.')
    for ground in scene.grounds:
        _check_ground(scene, ground)
    sinking = {c.ends[0]: c.ends[1] for c in scene.contacts if c.ends[1] in scene.sinks}
    for tie in (p for p in scene.placements if p.edge is not None and not p.part._touches):
        for body in sinking.keys() & set(tie.ends):
            raise InputError(
                f"Body {scene.nodes[body]!r} can fall into {scene.nodes[sinking[body]]!r}, but a "
                f"{type(tie.part).__name__} ties it to another node. Remove one of the two edges."
            )


def check_bodies_only(scene: Scene, what: str) -> None:
    if scene.variables or scene.inputs:
        raise InputError(
            f"{what} is for graphs of bodies alone, and this one has a Variable or an Input. "
            "abduct, do, predict, effect, attribute, calibrate, amortize and fit serve those."
        )


def check_steady_parents(scene: Scene) -> None:
    for formula in (f for f in scene.formulas if not scene.by_episode.keys().isdisjoint(f.read)):
        raise InputError(
            f"{formula.what} is computed from a value that is given for each episode, which fit "
            "cannot take. Fit each episode's own graph, or use scm.abduct(runs, pool=True)."
        )


def check_differentiable(scene: Scene) -> None:
    for placement in _outlined(scene):
        raise InputError(
            f"{_holds(scene, placement)}, which the differentiable engine lacks. Leave out solver= "
            "and device=, and use abduct and fit, which need no gradients from it."
        )


def _outlined(scene: Scene) -> list[Placement]:
    """The boxes, cylinders, curves and contacts that stick."""
    bodies = [placement for part, placement in scene.shapes if part._axes]
    return [*bodies, *map(scene.fixture, scene.splines), *_sticky(scene)]


def _sticky(scene: Scene) -> list[Placement]:
    return [contact for contact in scene.contacts if "stick" in contact.columns]


def _check_ground(scene: Scene, ground: Placement) -> None:
    body, holds = ground.ends[0], _holds(scene, ground)
    if scene.axes == 3:
        raise InputError(
            f"{holds}, which is seen from above, in one or two axes. In three, use gravity and a "
            "Wall whose Contact has friction."
        )
    if "rolling" in ground.roles and scene.axes == 1:
        raise InputError(f"{holds} on which it rolls, which needs two axes. Use rolling=None.")
    if "rolling" in ground.roles and scene.boxes[body]:
        raise InputError(f"{holds} on which it rolls, but it is a Box. Use rolling=None.")
    if "rolling" in ground.roles and not scene.spinning[body]:
        raise InputError(
            f"{holds} on which it rolls, but it does not spin. Give its Ball an inertia (0.4 for "
            "a solid one), or make it a puck with rolling=None."
        )


def _holds(scene: Scene, placement: Placement) -> str:
    ends = tuple(scene.nodes[end] for end in placement.ends)
    where = f"Node {ends[0]!r}" if placement.edge is None else f"Edge {ends!r}"
    sticks = " that sticks" * ("stick" in placement.columns)
    return f"{where} holds a {type(placement.part).__name__}{sticks}"
