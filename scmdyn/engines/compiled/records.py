"""The records that kernels work on, and how a scene fills them.

A field that ends in `_at` is the column of `values` that holds that parameter. Fields with no
such column are worked out for each draw.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.engines.compiled.shapes import CALL_SIZE, MOST_NUMBERS
from scmdyn.engines.compiled.splitting import arcs_of, split
from scmdyn.engines.compiled.vectors import VECTOR
from scmdyn.engines.equations.code import Code
from scmdyn.engines.interface import MASS_AT, OTHER_MASS_AT, PARAMETERS_AT, STATE_AT
from scmdyn.engines.traced_forces import TracedForce
from scmdyn.graph.learned import trained
from scmdyn.graph.scene import Placement, Scene
from scmdyn.physics.neural import DEVIATION_NAME, FEATURES, LATENT_NAME, POWER, WIDTH
from scmdyn.physics.rod import Rod
from scmdyn.physics.spring import Spring

_NEIGHBOURS = 10  # room for this many contacts for each ball; equal spheres pack with six


def _record(
    integers: str, numbers: str, vectors: str = "", planar: str = "", **arrays: tuple[int, ...]
) -> np.dtype:
    return np.dtype(
        [(name, "i8") for name in integers.split()]
        + [(name, "f8") for name in numbers.split()]
        + [(name, VECTOR) for name in vectors.split()]
        + [(name, "c16") for name in planar.split()]
        + [(name, "f8", shape) for name, shape in arrays.items()],
        align=True,
    )


SETTINGS = _record(
    "axes spins bodies stepped gravity_at deviation_at forces ballistic near touching draw "
    "recorded absorbing moving grounded rolls holding fault drive shaped sticky assembled "
    "own_shapes",
    # The time at the start of the step, and the ground's strongest friction. Kernels count time
    # from the `epoch`, and space from the `origin`. Under a `Force`, `stride` is the next step to
    # try, and `fault` is the call that gave NaN, or -1. In a scene with equations, `drive` is
    # the place of their inputs' cubics in `memory`.
    # A scene is `shaped` if it has outlines or joints. The ground's friction on boxes acts for a
    # `span`, and sticky things join within the gap `capture`. The lasting contacts stay
    # `assembled` from one step to the next until something happens.
    "clock grip epoch stride span capture brief",
    "gravity origin",
)
# A traced function pushes a node that is `forced`. `inputs` and `outputs` are the places in
# `memory` at which the scene's equations read its state and write its force, or zero.
NODE = _record(
    "wall long absorbs sunk linked rolls coupled held radius_at mass_at drag_at inertia_at "
    "place_at normal_at end_at variable forced inputs outputs "
    "boxed box_size_at box_inertia_at curved closed crosses first last code weights",
    # An outline is a rectangle with a `skin` around it, and `corner` is the distance to a corner. A
    # box's `radius` is that of the largest ball in it. A curve has the arcs `first` to `last`.
    # A table slows a box by its `grip`. The box has the drift that was `given` while it slides.
    "radius mass weight drag mobility spin_mobility sweep dose hardest skin corner curvature "
    "grip given_spin_drift cushion_height",
    # The state; the state and acceleration at the start of the step; Runge-Kutta stages; the end;
    # a force or impulse and the response to it; the disturbances; the ground's force, if linked.
    "x v angle spin x0 v0 angle0 spin0 a0 v1 a1 v2 a2 x_end v_end bend normal line "
    "push twist gain spin_gain drift spin_drift kick spin_kick fresh spin_fresh rub given_drift",
    "half turn home",  # the rectangle's corner, a segment's direction, and a curve's first point
    # A shape of its own is traced `code`, which `shapes` calls with those `columns` of the values.
    call=(CALL_SIZE,),
    columns=(MOST_NUMBERS,),
)
# A ball on the ground. Friction wears down a `motion`, its slip or else its velocity, at the rate
# `wear`, while other forces change that motion at the rate `pull`.
GROUND = _record(
    "body slips rests sliding_at rolling_at spinning_at height_at pressing_at",
    # `sliding` is a deceleration. `scmdyn.physics.table` explains the next four.
    "sliding slip_wear roll_wear spin_wear lightness wear spin_drift gravity",
    # A drift is the disturbance alone, and `force` is per mass. The last two are what friction
    # adds to the slip and to the roll of a coupled ball, per unit of time.
    "drift force motion pull to_slip to_roll",
)
# A fixture on a route, whose pieces are `first` to `last`. They count from the route's first time
# and position, `start` and `home`. `begun` and `offset` are those as the kernels count them.
MOVER = _record(
    "node first last delay_at pace_at place_at", "start begun delay pace", "home offset"
)
PIECE = _record("", "start end", "x v")
# One `kind` of record of the scene's contact `edge`, as `splitting` makes them. One that can touch
# `acts`, and a joint or a ground `holds`. A point is a `corner` of the end `own`, or its centre. It
# was last `facing` one way on a box, or nearest to one `arc`. It `lapses` at the end of a face.
CONTACT = _record(
    "a b declared acts layer restitution_at friction_at seen resting logged kicked "
    "kind edge own twin arc sticks holds lapses stick_at pressing_at",
    # A bond has `kept` its length. `next_gap` is that to the second nearest place on a curve.
    "restitution friction reach clearance kept next_gap",
    "force",  # that which it last bore, in its frame
    planar="corner facing",
)
# A node's free flight `since` its last impact, which keeps within `extent` of `centre`. Its states
# are stored up to `frame`, and it is `due` to strike its `partner` unless that forecast is `stale`.
PATH = _record("frame partner stale", "since due extent", "centre")
ROD = _record(
    "a b length_at mass_at centre_at inertia_at",
    "length target tension",
    "span",
)
SPRING = _record("a b stiffness_at length_at damping_at", "stiffness length damping")
# A damper between two rods, or between a rod and the fixed frame when `other` is -1.
HINGE = _record("rod other damping_at", "damping")
# A neural force on a node (`b` is -1) or an edge, or a neural contact law. The forces come first.
LAYER = _record(
    "a b first conservative latent mass_a_at mass_b_at latent_a_at latent_b_at",
    "scale mass stiffness damping sharpness haste",
    centre=(FEATURES,),
    spread=(FEATURES,),
    units=(POWER, WIDTH),
)
# The call of a compiled `Force` on a node (`b` is -1) or an edge. `code` and `weights` are
# addresses. `inputs`, `outputs` and `watched` are places in `memory`. The last holds `watches`
# values, and then those that they had at the start of the step. A scene's equations are one call,
# whose `a` is -1 too, and whose weights lie in `memory`.
TRACED = _record("a b code weights inputs outputs watched watches", "")
SOURCE = _record("place column", "")  # an input in `memory`, and its column of `values`
# A contact in the problem being solved. Its frame is the normal and two tangents.
# Its velocity is `slide` times that of the arms' ends past each other, plus `turn` times the
# difference of the spins. The second end counts if it is `paired`. It has `width` directions.
# `flush` explains the `lead`.
TOUCHING = _record(
    "contact width hinged",
    "gap restitution friction least slide turn paired pressed grip lead approach",
    "normal across along velocity impulse total slip arm_a arm_b",
)


class Tables(NamedTuple):
    """A scene's records. Kernels work in them, so each thread needs its own."""

    settings: Array
    nodes: Array
    contacts: Array
    rods: Array
    springs: Array
    hinges: Array
    layers: Array
    grounds: Array
    movers: Array
    pieces: Array
    paths: Array
    contact_of: Array
    touching: Array
    mobility: Array
    gram: Array
    weights: Array  # of the networks, in one draw
    traced: Array
    memory: Array  # starts with the state that gave the `fault`
    sources: Array
    arcs: Array


class World(NamedTuple):
    """One draw as it moves."""

    settings: Array
    nodes: Array
    contacts: Array
    rods: Array
    springs: Array
    hinges: Array
    layers: Array
    touching: Array
    mobility: Array  # [node, node]: the inverse of the mass matrix
    gram: Array  # [rod, rod]: the Cholesky factor of the rods' mobility
    delassus: Array  # [contact, direction, contact]: a unit impulse's change of velocity
    impacts: Array
    hits: Array
    traced: Array
    memory: Array
    arcs: Array
    general: bool | None  # None in a plain scene. numba compiles an engine for each of the types


class Problem(NamedTuple):
    """The part of a `World` that the contacts' solvers need, which is cheaper to pass on."""

    settings: Array
    nodes: Array
    contacts: Array
    touching: Array
    delassus: Array
    general: bool | None


class Extras(NamedTuple):
    """What few kernels need. Every call of a kernel copies a `World`, so these go apart from it."""

    grounds: Array
    movers: Array
    pieces: Array
    paths: Array
    contact_of: Array  # [body, node]: the contact that acts between them, or -1


class Draw(NamedTuple):
    """What one draw's contacts are loaded from. An empty `seen` stands for all."""

    values: Array
    seen: Array


def tables(scene: Scene, forces: Sequence[TracedForce], code: Code | None) -> Tables:
    settings = np.zeros(1, SETTINGS)
    settings["axes"], settings["spins"] = scene.axes, scene.spins
    settings["bodies"], settings["stepped"] = len(scene.bodies), scene.timing == "step"
    settings["gravity_at"] = scene.parameters["gravity"].columns[None][0]
    contacts = _joining(CONTACT, list(scene.contacts), "")
    contacts["declared"] = [scene.acts(contact) for contact in scene.contacts]
    rods = _joining(ROD, scene.placed(Rod), "rod_")
    springs = _joining(SPRING, scene.placed(Spring), "spring_")
    layers = _layers(scene, settings, contacts)
    under_balls = [ground for ground in scene.grounds if not scene.boxes[ground.ends[0]]]
    grounds = np.zeros(len(under_balls), GROUND)
    for record, ground in zip(grounds, under_balls, strict=True):
        record["body"] = ground.ends[0]
        _fill_roles(record, ground)
    settings["absorbing"], settings["moving"] = bool(scene.sinks), bool(scene.routes)
    settings["grounded"], settings["rolls"] = bool(under_balls), scene.rolls
    settings["shaped"], settings["sticky"] = scene.shaped, "stick" in scene.parameters
    settings["own_shapes"] = bool(scene.own_shapes)
    coasting, contacts = _coasting(scene, contacts), split(scene, contacts)
    joined = contacts, rods, springs, _hinges(scene)
    nodes = _nodes(scene)
    return Tables(
        *(settings, nodes, *joined, layers, grounds, *_movers(scene)),
        *coasting,
        arcs=arcs_of(scene, nodes),
        touching=np.zeros(min(len(contacts), _NEIGHBOURS * len(nodes)), TOUCHING),
        mobility=np.empty((len(nodes), len(nodes))),
        gram=np.empty((len(rods), len(rods))),
        weights=np.empty(0 if scene.training is None else scene.training.weights.size),
        **(_calls(scene, forces, nodes) if code is None else _call(scene, code, settings, nodes)),
    )


def is_plain(tables: Tables) -> bool:
    """Whether a scene is only balls, fixed things and springs, and needs no `optional` kernel."""
    flags = ("stepped", "absorbing", "shaped", "sticky", "own_shapes")
    parts = tables.rods, tables.layers, tables.grounds, tables.movers, tables.traced
    return not any(tables.settings[flag][0] for flag in flags) and not any(map(len, parts))


def _call(scene: Scene, code: Code, settings: Array, nodes: Array) -> dict[str, Array]:
    """The equations' constants come as further columns of the values."""
    layout, places, traced = code.layout, code.places, np.zeros(1, TRACED)
    rows, counts = (
        [*scene.variable_rows, *layout.coupled],
        (len(scene.variables), len(layout.coupled)),
    )
    nodes["variable"][scene.variable_rows], nodes["forced"][rows] = True, True
    for field, first, width in (("inputs", STATE_AT, 2), ("outputs", places.outputs, 1)):
        widths = np.repeat([1, width * scene.axes], counts)
        nodes[field][rows] = first + np.cumsum(widths) - widths
    settings["drive"] = places.drive
    traced[0] = -1, -1, code.address, places.weights, 0, *places[-3:]
    sources = enumerate(range(places.constants, places.outputs), len(scene.known))
    sources_of = np.array([(place, column) for column, place in sources], SOURCE)
    return {"traced": traced, "memory": np.zeros(places.size), "sources": sources_of}


def _calls(scene: Scene, forces: Sequence[TracedForce], nodes: Array) -> dict[str, Array]:
    traced, sources, end = np.zeros(len(forces), TRACED), [], MASS_AT
    masses = scene.of_bodies("mass")
    for call, (placement, compiled) in zip(traced, forces, strict=True):
        call["a"], call["b"] = (*placement.ends, -1)[:2]
        call["code"], call["weights"] = compiled.address, compiled.weights.ctypes.data
        call["inputs"], call["outputs"] = end, end + compiled.inputs
        call["watched"] = call["outputs"] + compiled.outputs
        call["watches"] = compiled.watches
        for place, node in enumerate(placement.ends, end + MASS_AT):
            if node < len(masses):
                sources.append((place, masses[node]))
                nodes["forced"][node] = True
        columns = [column for _, own in sorted(placement.columns.items()) for column in own]
        sources += enumerate(columns, end + PARAMETERS_AT)
        end = call["watched"] + 2 * compiled.watches
    memory = np.zeros(end)
    for call in traced:
        memory[call["inputs"] + OTHER_MASS_AT] = np.inf  # a pivot's; a body's is loaded over it
    return {"traced": traced, "memory": memory, "sources": np.array(sources, SOURCE)}


def _coasting(scene: Scene, contacts: Array) -> tuple[Array, Array]:
    bodies, nodes = len(scene.bodies), len(scene.nodes)
    paths = np.zeros(nodes, PATH)
    paths["due"] = paths["extent"] = np.inf  # and so they stay for a fixture
    contact_of = np.full((nodes, nodes), -1)
    acting = np.flatnonzero(contacts["declared"])
    a, b = contacts["a"][acting], contacts["b"][acting]
    contact_of[a, b] = contact_of[b, a] = acting
    return paths, contact_of[:bodies]


def _fill_roles(record: Array, placement: Placement) -> None:
    for field in record.dtype.names or ():
        if field.endswith("_at"):
            record[field] = placement.roles.get(field.removesuffix("_at"), [-1])[0]


def _fill(records: Array, placements: list[Placement], prefix: str) -> None:
    for field in records.dtype.names or ():
        if field.endswith("_at"):
            name = prefix + field.removesuffix("_at")
            records[field] = [p.columns[name][0] if name in p.columns else -1 for p in placements]


def _joining(dtype: np.dtype, placements: list[Placement], prefix: str) -> Array:
    records = np.zeros(len(placements), dtype)
    records["a"], records["b"] = np.reshape([p.ends for p in placements], (-1, 2)).T
    _fill(records, placements, prefix)
    return records


def _nodes(scene: Scene) -> Array:
    nodes = np.zeros(len(scene.nodes), NODE)
    _fill(nodes[: len(scene.tangible)], [ball for _, ball in scene.shapes], "")
    nodes["rolls"][: len(scene.bodies)] = scene.rolling
    nodes["boxed"][: len(scene.bodies)], nodes["turn"] = scene.boxes, 1.0
    nodes["radius_at"] = np.where(nodes["boxed"], nodes["box_size_at"], nodes["radius_at"])
    for fixture in scene.fixtures:
        node = nodes[fixture.ends[0]]
        _fill_roles(node, fixture)
        node["wall"], node["long"] = "normal" in fixture.roles, "end" in fixture.roles
        node["absorbs"] = fixture.ends[0] in scene.sinks
    for rod in scene.placed(Rod):
        nodes["linked"][[end for end in rod.ends if end < len(scene.bodies)]] = True
    return nodes


def _movers(scene: Scene) -> tuple[Array, Array]:
    movers = np.zeros(len(scene.routes), MOVER)
    pieces, first = np.zeros(sum(len(r.pieces) for r in scene.routes.values()), PIECE), 0
    for mover, (node, route) in zip(movers, scene.routes.items(), strict=True):
        _fill_roles(mover, scene.fixture(node))
        own = pieces[first : first + len(route.pieces)]
        mover["node"], mover["start"] = node, route.time[0]
        mover["first"], mover["last"], first = first, first + len(own) - 1, first + len(own)
        own["start"], own["end"], *columns = route.pieces.T
        for axis, name in enumerate("xyz"[: scene.axes]):
            mover["home"][name] = home = route.position[0, axis]
            own["x"][name] = columns[axis] - home
            own["v"][name] = columns[scene.axes + axis]
    return movers, pieces


def _hinges(scene: Scene) -> Array:
    return np.array([(*hinge, 0.0) for hinge in scene.hinges], HINGE)


def _layers(scene: Scene, settings: Array, contacts: Array) -> Array:
    """Also tells `settings` how many are forces, and each of `contacts` which is its law."""
    contacts["layer"] = -1
    if not scene.networks:
        return np.zeros(0, LAYER)
    training, networks = trained(scene), list(scene.networks)
    forces = [
        (index, placement.ends)
        for index, (network, placements) in enumerate(scene.networks.items())
        for placement in placements
        if network.kind != "contact" and scene.acts(placement)
    ]
    laws = [(index, ()) for index, network in enumerate(networks) if network.kind == "contact"]
    settings["forces"] = len(forces)
    settings["deviation_at"] = scene.parameters[DEVIATION_NAME].columns[None][0]
    layers = np.zeros(len(forces) + len(laws), LAYER)
    for place, (index, ends) in enumerate(forces + laws):
        layer, network = layers[place], networks[index]
        layer["first"], layer["latent"] = network.first, network.latent
        layer["conservative"] = network.conservative
        layer["centre"], layer["spread"] = training.centre[index], training.spread[index]
        layer["scale"], layer["mass"] = training.size[index], training.mass[index]
        for name, end in zip("ab", (*ends, -1, -1), strict=False):
            layer[name], layer[f"mass_{name}_at"] = end, -1
            if 0 <= end < len(scene.bodies):
                layer[f"mass_{name}_at"] = scene.of_bodies("mass")[end]
                if network.latent:
                    latents = scene.parameters[LATENT_NAME].columns
                    layer[f"latent_{name}_at"] = latents[scene.bodies[end]][0]
        if not ends:
            contacts["layer"][[contact.part is network.part for contact in scene.contacts]] = place
    return layers
