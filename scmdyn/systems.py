"""Ready-made systems. Each is a short use of the parts, and a pattern for your own."""

from collections.abc import Hashable, Mapping, Sequence, Set
from itertools import combinations, product
from typing import Any

import networkx as nx
import numpy as np
import pyro.distributions as dist
import xarray as xr
from torch.distributions import Distribution

from scmdyn._arguments import check_bodies, checked_count, checked_flag
from scmdyn._errors import InputError
from scmdyn._plain import components, plain
from scmdyn.graph.choices import OneOf
from scmdyn.graph.flatten import checked_number
from scmdyn.graph.scene import AXIS_NAMES
from scmdyn.learning.textbook import Coulomb, with_textbook_laws
from scmdyn.parameters.declared import Shared, Value, Vector, over_episodes, size_of
from scmdyn.parameters.domains import LENGTH, POSITIVE, REAL
from scmdyn.physics.ball import Ball
from scmdyn.physics.contact import Contact
from scmdyn.physics.neural import NeuralContact
from scmdyn.physics.part import Part
from scmdyn.physics.pivot import Pivot
from scmdyn.physics.rod import Rod
from scmdyn.physics.segment import Segment
from scmdyn.physics.sink import Sink
from scmdyn.physics.solids import Box, Cylinder
from scmdyn.physics.table import Table
from scmdyn.physics.wall import Wall
from scmdyn.scm import SCM

__all__ = [
    "billiards",
    "block_tower",
    "bouncing_balls",
    "chained_pendulums",
    "cophy_balls",
    "cophy_collision",
]

_EachBody = Value | Sequence[Value]

_ANY_MASS = dist.LogNormal(0.0, 1.0)
_ANY_RESTITUTION = dist.Uniform(0.0, 1.0)
_LIGHT_OR_HEAVY = OneOf([1, 10])
# CoPhy's cubes have a friction of 0.5 or 1, and its simulator multiplies those of two that touch.
_CUBE_ON_FLOOR = OneOf([0.5, 1])
_CUBE_ON_CUBE = OneOf([0.25, 0.5, 1], [1, 2, 1])
_TILTED = (OneOf([-0.5, 0, 0.5]), OneOf([-0.5, 0, 0.5]), -10.0)
_FLOOR = Wall((0.0, 0.0, 0.0), (0.0, 0.0, 1.0))
_WALL_NAMES = {
    1: [("left", "right")],
    2: [("left", "right"), ("bottom", "top")],
    3: [("left", "right"), ("front", "back"), ("bottom", "top")],
}
# Billiard cloth, cushions and balls, from carom to pool. The lengths are in a ball's radii.
_SLIDING = Shared("sliding", dist.LogNormal(np.log(0.2), 0.3))
_ROLLING = Shared("rolling", dist.LogNormal(np.log(0.01), 0.5))
_SPINNING = Shared("spinning", dist.LogNormal(np.log(0.01), 0.6))
_DRAG = 5e-4  # over √(gravity / radius): about that of air at a metre a second
_CUSHION_HEIGHT = Shared("cushion_height", dist.Uniform(1.1, 1.45))
_AT_CUSHIONS, _BETWEEN_BALLS = Coulomb(0.88, 0.2), Coulomb(0.94, 0.06)
_GIVE = 0.15  # the sd of where a cushion turns a ball back
_NOSE, _CORNER_JAW, _MIDDLE_JAW, _POCKET = 0.5, 2.8, 2.7, 2.2
_SMALLEST_TABLE = 12.0
_BRISK = 5.0  # a brisk ball's squared speed, over gravity × radius
_SOLID, _GRAVITY, _LARGEST_BALL = 0.4, 9.81, 0.2  # a ball's inertia, then in metres and seconds


def bouncing_balls(
    n: int,
    *,
    radius: _EachBody = 0.1,
    mass: _EachBody = _ANY_MASS,
    restitution: Value = _ANY_RESTITUTION,
    friction: Value = 0.0,
    drag: _EachBody = 0.0,
    inertia: _EachBody | None = None,
    box: Sequence[Value] | None = (1.0, 1.0),
    gravity: Vector | None = None,
    timing: str = "event",
) -> SCM:
    """Balls `0 … n-1` that can touch each other and the walls of a box.

    The box runs from the origin to the corner `box`, and sets the number of axes; None is open
    space. Its walls are "left" and "right" (x), "bottom" and "top" (the last axis), and in three
    axes "front" and "back" (y). A distribution for `restitution` or `friction` makes each edge its
    own unknown; pass `sd.Shared` for one unknown in all.
    """
    graph = nx.Graph(gravity=gravity)
    each = _for_each(n, radius=radius, mass=mass, drag=drag, inertia=inertia)
    for body, arguments in enumerate(each):
        graph.add_node(body, part=Ball(**arguments))
    if box is not None:
        if size_of(box) not in _WALL_NAMES or isinstance(box, Distribution | Shared):
            raise InputError(f"box must list one, two or three sides, or be None, not {box!r}.")
        box = components(box, AXIS_NAMES[: len(box)], "box")
        for axis, (side, (near, far)) in enumerate(zip(box, _WALL_NAMES[len(box)], strict=True)):
            inwards = np.eye(len(box))[axis]
            corner = tuple(side if along else 0.0 for along in inwards)
            graph.add_node(near, part=Wall((0.0,) * len(box), tuple(inwards.tolist())))
            graph.add_node(far, part=Wall(corner, tuple((0.0 - inwards).tolist())))
    pairs = [*combinations(range(n), 2), *product(range(n), list(graph)[n:])]
    graph.add_edges_from(pairs, part=Contact(restitution, friction))
    return SCM(graph, timing=timing)


def chained_pendulums(
    n: int,
    *,
    length: _EachBody = 0.7,
    radius: _EachBody = 0.1,
    mass: _EachBody = _ANY_MASS,
    restitution: Value = _ANY_RESTITUTION,
    friction: Value = 0.0,
    damping: _EachBody = 0.0,
    floor: Value | None = -1.0,
    gravity: Value | Vector | None = 9.81,
    timing: str = "event",
) -> SCM:
    """Bobs `0 … n-1` on a chain of rods from a "pivot" at the origin, in the x-y plane.

    Bobs touch the "floor", at the height `floor`, and pass through each other. `gravity` is the
    strength of a pull along -y, or a vector.
    """
    graph = nx.Graph(gravity=_downwards(gravity))
    graph.add_node("pivot", part=Pivot((0.0, 0.0)))
    if floor is not None:
        graph.add_node("floor", part=Wall((0.0, floor), (0.0, 1.0)))
    for bob, own in enumerate(
        _for_each(n, radius=radius, mass=mass, length=length, damping=damping)
    ):
        graph.add_node(bob, part=Ball(own["radius"], own["mass"]))
        rod = Rod(own["length"], damping=own["damping"])
        graph.add_edge(bob - 1 if bob else "pivot", bob, part=rod)
        if floor is not None:
            graph.add_edge(bob, "floor", part=Contact(restitution, friction))
    return SCM(graph, timing=timing)


def cophy_balls(
    n: int,
    *,
    radius: _EachBody = 0.5,
    mass: _EachBody = _LIGHT_OR_HEAVY,
    restitution: Value = 1.0,
    side: float = 8.6,
) -> SCM:
    """CoPhy's BallsCF, seen from above: smooth balls `0 … n-1` in a square about the origin.

    The benchmark starts some balls beyond a wall. `do(initial=...)` puts them just inside.
    """
    graph = bouncing_balls(n, radius=radius, mass=mass, restitution=restitution).graph
    graph.graph.update(speed=2.0, mend_frames=True)
    half = checked_number(side, LENGTH, "side") / 2
    for name in list(graph)[n:]:
        normal = graph.nodes[name]["part"].normal
        graph.nodes[name]["part"] = Wall(tuple(0.0 - half * along for along in normal), normal)
    return SCM(graph)


def cophy_collision(
    *,
    mass: _EachBody = _LIGHT_OR_HEAVY,
    restitution: Value = 0.0,
    friction: Value = 0.25,
    floor_friction: Value = 0.5,
    gravity: Vector | None = (0.0, 0.0, -10.0),
) -> SCM:
    """CoPhy's CollisionCF: cylinder 0, with its length along its own y, and ball 1 on a "floor".

    Each has the inertia of its bounding box, as in the benchmark's simulator.
    """
    cylinder, ball = (own["mass"] for own in _for_each(2, mass=mass))
    graph = nx.Graph(gravity=gravity, start="thrown", speed=10.0)
    graph.add_node(0, part=Cylinder(0.5, 3.0, cylinder, inertia=(5 / 6, 1 / 6, 5 / 6), axis="y"))
    graph.add_node(1, part=Ball(0.5, ball, inertia=2 / 3))
    return _on_floor(graph, restitution, friction, floor_friction)


def block_tower(
    n: int,
    *,
    size: Value | Vector = 1.0,
    mass: _EachBody = _LIGHT_OR_HEAVY,
    restitution: Value = 0.0,
    friction: Value = _CUBE_ON_CUBE,
    floor_friction: Value = _CUBE_ON_FLOOR,
    gravity: Vector | None = _TILTED,
) -> SCM:
    """CoPhy's BlocktowerCF: cubes `0 … n-1` that can touch each other and a "floor" at z = 0.

    The data say which lies on which. Each edge's friction is an unknown of its own.
    """
    graph = nx.Graph(gravity=gravity, start="stacked")
    for body, own in enumerate(_for_each(n, mass=mass)):
        graph.add_node(body, part=Box(size, **own))
    return _on_floor(graph, restitution, friction, floor_friction)


def billiards(
    n: int | Sequence[Hashable],
    *,
    size: Sequence[float],
    radius: float,
    pockets: bool = False,
    cushion: Contact | NeuralContact | None = None,
    contact: Contact | NeuralContact | None = None,
    gravity: float | None = None,
) -> SCM:
    """Equal balls `0 … n-1`, or with the names in `n`, on a table with a corner at the origin.

    `size` is the length and width between the cushions' noses. The cushions are "left", "right"
    (x), "bottom" and "top" (y). With `pockets` there are six, from "pocket bottom left" to "pocket
    top middle", and the two longer cushions are each in two halves, such as "bottom left".

    The cloth's "sliding", "rolling" and "spinning" are unknown. So are the balls' drag, "air", the
    "cushion_height", and how far each cushion gives way. The `cushion` and the `contact` between
    balls are by default `NeuralContact`s. They begin as the textbook's laws, with broad priors, and
    `fit` learns how they depend on speed, and at a cushion on the angle too.

    Lengths are in metres and times in seconds, unless `gravity` is given in other units.
    """
    names: Any = range(checked_count("n", n)) if size_of(n) is None else n
    check_bodies(len(names))
    names = list(names)
    for name, law in (("cushion", cushion), ("contact", contact)):
        if not isinstance(law, Contact | NeuralContact | None):
            raise InputError(f"{name} must be an sd.Contact or an sd.NeuralContact, not {law!r}.")
    radius = checked_number(radius, LENGTH, "radius")
    if size_of(size) != 2 or isinstance(size, Distribution | Shared):
        raise InputError(f"size must be a length and a width, such as (2.84, 1.42), not {size!r}.")
    sides = [checked_number(side, LENGTH, "size") for side in components(size, "xy", "size")]
    if min(sides) < _SMALLEST_TABLE * radius:
        raise InputError(
            f"A table of {sides[0]:g} by {sides[1]:g} is too small for balls of radius {radius:g}. "
            "Give both in the same units."
        )
    if gravity is None and radius > _LARGEST_BALL:
        raise InputError(
            f"A radius of {radius:g} is not in metres. Convert the lengths, or give gravity= in "
            "their units, such as 9810 for millimetres."
        )
    gravity = checked_number(_GRAVITY if gravity is None else gravity, POSITIVE, "gravity")
    drag = Shared("air", dist.LogNormal(np.log(_DRAG * np.sqrt(gravity / radius)), 1.0))
    ball = Ball(radius, 1.0, drag=drag, inertia=_SOLID)
    cloth = Table(
        _SLIDING, _ROLLING, spinning=_SPINNING, cushion_height=_CUSHION_HEIGHT, gravity=gravity
    )
    cushion, contact = cushion or NeuralContact(oblique=True), contact or NeuralContact()
    rim = _with_pockets(sides, radius) if checked_flag("pockets", pockets) else _rim(sides, radius)
    if len({*names, *rim}) < len(names) + len(rim):
        raise InputError(f"The balls' names must differ from each other and the rim's: {names!r}.")
    graph = nx.Graph()
    graph.add_nodes_from(names, part=(ball, cloth))
    graph.add_nodes_from((name, {"part": part}) for name, part in rim.items())
    graph.add_edges_from(combinations(names, 2), part=contact)
    for name, part in rim.items():
        graph.add_edges_from(
            product(names, [name]), part=Contact(0.0) if isinstance(part, Sink) else cushion
        )
    scm = SCM(graph)
    laws: dict[Part, Coulomb] = {contact: _BETWEEN_BALLS, cushion: _AT_CUSHIONS}
    scm._scene = with_textbook_laws(scm._scene, laws, speed=np.sqrt(_BRISK * gravity * radius))
    return scm


def _rim(sides: Sequence[float], radius: float) -> dict[str, Part]:
    """Each cushion lies about where it was measured to."""
    walls: dict[str, Part] = {}
    for axis, (side, names) in enumerate(zip(sides, _WALL_NAMES[2], strict=True)):
        for name, place, sign in zip(names, (0.0, side), (1.0, -1.0), strict=True):
            point, normal = list[Value]([0.0, 0.0]), [0.0, 0.0]
            point[axis], normal[axis] = dist.Normal(place, _GIVE * radius), sign
            walls[name] = Wall(tuple(point), tuple(normal))
    return walls


def _with_pockets(sides: Sequence[float], radius: float) -> dict[str, Part]:
    """Cushions with round ends, and a sink behind each gap between them."""
    if sides[0] < sides[1]:
        raise InputError(f"With pockets the longer side lies along x. Give size={sides[::-1]}.")
    (length, width), rim = sides, dict[str, Part]()
    corner, middle, back = _CORNER_JAW * radius, _MIDDLE_JAW * radius, _NOSE * radius
    nose = Shared("nose", dist.LogNormal(np.log(back), _GIVE / _NOSE))
    for name, x, outwards in (("left", 0.0, -1.0), ("right", length, 1.0)):
        behind = x + outwards * back
        rim[name] = Segment((behind, corner), (behind, width - corner), radius=nose)
    for name, y, outwards in (("bottom", 0.0, -1.0), ("top", width, 1.0)):
        behind = y + outwards * back
        for half, x, inwards in (("left", 0.0, 1.0), ("right", length, -1.0)):
            ends = (x + inwards * corner, behind), (length / 2 - inwards * middle, behind)
            rim[f"{name} {half}"] = Segment(*ends, radius=nose)
            rim[f"pocket {name} {half}"] = Sink((x, y), _POCKET * radius)
        hole = length / 2, y + outwards * _POCKET * radius
        rim[f"pocket {name} middle"] = Sink(hole, _POCKET * radius)
    return rim


def _on_floor(graph: nx.Graph, restitution: Value, friction: Value, floor_friction: Value) -> SCM:
    bodies = list(graph)
    graph.add_node("floor", part=_FLOOR)
    graph.add_edges_from(combinations(bodies, 2), part=Contact(restitution, friction))
    graph.add_edges_from(product(bodies, ["floor"]), part=Contact(restitution, floor_friction))
    return SCM(graph)


def _for_each(n: int, **arguments: Any) -> list[dict[str, Any]]:
    """One set of arguments for each body, from values that are for all or for each."""
    check_bodies(checked_count("n", n))
    each: list[dict[str, Any]] = [{} for _ in range(n)]
    for name, value in arguments.items():
        for own, one in zip(each, _by_body(name, value, n), strict=True):
            own[name] = one
    return each


def _by_body(name: str, value: Any, n: int) -> Sequence[Any]:
    value = plain(value)
    if isinstance(value, xr.DataArray) and "body" in value.dims:
        labels = value["body"].values.tolist()
        value = {label: value.isel(body=place, drop=True) for place, label in enumerate(labels)}
    if size_of(value) is None or isinstance(value, Distribution | Shared):
        return [value] * n
    mislabelled = isinstance(value, Mapping) and value.keys() != set(range(n))
    if len(value) != n or mislabelled or isinstance(value, Set):
        raise InputError(
            f"{name} needs one value, or a list of {n} in order, or one for each of the labels "
            f"0 to {n - 1}, not {value!r}."
        )
    return [value[body] for body in range(n)]


def _downwards(strength: Any) -> Any:
    if strength is None or size_of(strength) is not None:
        return strength
    if isinstance(strength, Shared):
        return 0.0, Shared(strength.name, _downwards(strength.distribution)[1])
    if isinstance(strength, Distribution):
        return 0.0, dist.TransformedDistribution(strength, dist.transforms.AffineTransform(0, -1))
    size = strength if over_episodes(strength) else checked_number(strength, REAL, "gravity")
    return 0.0, -size
