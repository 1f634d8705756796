"""Forces, networks, dampers, pushers and sinks, by the compiled engine's own records and kernels.

Those work in the data's units, and the rigid engine's nodes in `clock.length` and `clock.mass`.
"""

from math import sqrt
from typing import Any, NamedTuple

from scmdyn._arrays import Array
from scmdyn.engines.compiled.coupling import push_equations
from scmdyn.engines.compiled.forces import damp
from scmdyn.engines.compiled.jit import inline, kernel
from scmdyn.engines.compiled.loading import load_extras
from scmdyn.engines.compiled.movers import steer
from scmdyn.engines.compiled.networks import load_networks, neural_law, push_neural
from scmdyn.engines.compiled.traced import load_arguments, push_traced
from scmdyn.engines.compiled.vectors import Record, add, get, less, put
from scmdyn.engines.rigid.impacts import CLOSED
from scmdyn.engines.rigid.records import World
from scmdyn.physics.algebra import ZERO, dot, norm, plus, times
from scmdyn.physics.ball import off_centre
from scmdyn.physics.sink import fall, is_sunk

SWING = 0.05  # radians that a spring, a rod, drag or any force may turn through in a step
_ASTRAY = 1e-4  # radii: a change of force in a step that moves a body by less is no matter
_SLIGHT = 1e-6  # the same for a variable, as a share of its value
_HALVINGS = 12  # of a step, after which a force is taken to jump


class Laws(NamedTuple):
    """Those of the compiled engine's `Tables` that serve here."""

    settings: Array
    nodes: Array
    contacts: Array
    rods: Array
    hinges: Array
    layers: Array
    grounds: Array
    movers: Array
    pieces: Array
    weights: Array
    traced: Array
    memory: Array
    sources: Array


@kernel
def load_laws(world: World, laws: Any, values: Array, modes: Array) -> None:
    """After the settings' epoch and origin."""
    clock, settings = world.clock[0], laws.settings[0]
    load_arguments(laws.memory, laws.sources, values)
    if len(laws.layers):
        load_networks(laws, values, modes, laws.weights)
    load_extras(laws, laws, values)
    clock.forced = settings.forces + len(laws.traced) > 0
    for rod in laws.rods:
        rod.length = values[rod.length_at]
    for hinge in laws.hinges:
        hinge.damping = values[hinge.damping_at]
        clock.forced |= hinge.damping != 0
    clock.restless = clock.forced or len(laws.movers) > 0


@kernel
def feel(world: World, laws: Laws, moved: float, sped: float) -> None:
    """Set each body's `pull`, with its place and its velocity carried on by those two times.

    A variable is carried on by the longer one, and its `pull` is its rate.
    """
    clock, settings, nodes = world.clock[0], laws.settings[0], laws.nodes
    for index in range(len(nodes)):
        node, own = world.nodes[index], nodes[index]
        mean = plus(get(node.velocity), moved / 2, get(node.gain))
        put(own.x, times(clock.length, plus(get(node.position), moved, mean)))
        ahead = max(moved, sped) if own.variable else sped
        put(own.v, times(clock.length, plus(get(node.velocity), ahead, get(node.gain))))
        put(own.push, ZERO)
        own.sunk = node.sunk
    time = clock.time + moved
    push_neural(nodes, laws.layers, settings.forces, time)
    if settings.drive:
        push_equations(settings, nodes, laws.traced[0], laws.memory, time)
    else:
        push_traced(settings, nodes, laws.traced, laws.memory, settings.epoch + time)
    for rod in laws.rods:
        put(rod.span, less(nodes[rod.b].x, nodes[rod.a].x))
    for hinge in laws.hinges:
        damp(nodes, laws.rods, hinge)
    for index in range(clock.rows):
        node = world.nodes[index]
        if node.linked or nodes[index].variable:
            unit = node.mass * clock.mass * clock.length
            put(node.pull, plus(get(node.steady), 1 / unit, get(nodes[index].push)))


@kernel
def pace(world: World, laws: Laws, span: float) -> None:
    """Set the `rate` of steps at which the forces change little in one, by looking ahead."""
    clock = world.clock[0]
    feel(world, laws, 0.0, 0.0)
    for node in world.nodes:
        put(node.felt, get(node.pull))
    for variable in world.nodes[clock.bodies : clock.rows]:
        put(variable.gain, get(variable.felt))
    step = min(span, 2 / clock.rate) if clock.rate else span
    for _ in range(_HALVINGS):
        feel(world, laws, step, step)
        smooth = True
        for node in world.nodes[: clock.bodies]:
            travel = step * (norm(get(node.velocity)) + step * norm(get(node.felt)))
            smooth &= norm(less(node.pull, node.felt)) * step**2 <= SWING**2 * travel + _ASTRAY
        smooth = smooth and (clock.rows == clock.bodies or _variables_follow(world, laws, step))
        if smooth:
            break
        step /= 2
    for node in world.nodes:
        put(node.pull, get(node.felt))
    clock.rate = 1 / step
    settings = laws.settings[0]
    settings.fault = settings.fault if not smooth else -1  # a step that was too long may meet NaN


@inline
def _variables_follow(world: World, laws: Laws, step: float) -> bool:
    """Whether their rates bend little in a step, which is the error of the midpoint rule.

    The bodies keep their velocities here. Those of bodies at rest are all error, in any step.
    """
    variables, smooth = world.nodes[world.clock[0].bodies : world.clock[0].rows], True
    feel(world, laws, step / 2, 0.0)
    for variable in variables:
        put(variable.gain, get(variable.pull))
    feel(world, laws, step, 0.0)
    for variable in variables:
        first, middle, last = variable.felt.x, variable.gain.x, variable.pull.x
        allowed = (
            SWING**2 * (abs(first) + abs(last)) / 4 + _SLIGHT * abs(variable.velocity.x) / step
        )
        smooth &= abs(first - 2 * middle + last) <= allowed
        put(variable.gain, get(variable.felt))
    return smooth


@kernel
def push_on(world: World, laws: Any, end: float) -> float:
    """Place the pushers. Returns how long they all go straight on."""
    clock = world.clock[0]
    straight = steer(laws, laws, end, end - clock.time)
    for mover in laws.movers:
        node, own = world.nodes[mover.node], laws.nodes[mover.node]
        velocity = times(1 / clock.length, get(own.v))
        clock.due |= velocity != get(node.velocity)
        put(node.position, times(1 / clock.length, get(own.x)))
        put(node.velocity, velocity)
    return straight


@kernel
def follow_laws(world: World, laws: Laws, striking: bool) -> None:
    """Give each neural contact its law, for rest or for the speed at which it strikes."""
    clock = world.clock[0]
    for index in range(len(world.pairs)):
        pair, approach = world.pairs[index], 0.0
        layer = laws.contacts[pair.contact].layer
        if layer >= 0:
            for point in world.points[: clock.points * striking]:
                if point.pair == index and point.gap < CLOSED:
                    approach = max(approach, point.closing * clock.length)
            pair.restitution, pair.friction = neural_law(laws.layers[layer], approach, 0.0)
            pair.impact_friction = 1.0  # it has learned its own


@kernel
def absorb(world: World, laws: Laws, span: float) -> None:
    """Sink each body whose centre reaches a sink within a glide of that `span`."""
    clock = world.clock[0]
    for index in range(len(laws.contacts)):
        contact = laws.contacts[index]
        node, sink = world.nodes[contact.a], world.nodes[contact.b]
        if laws.nodes[contact.b].absorbs and contact.declared and not node.sunk:
            offset, velocity = less(node.position, sink.position), get(node.velocity)
            outside, closing = dot(offset, offset) - sink.reach**2, -dot(offset, velocity)
            root, time = closing**2 - outside * dot(velocity, velocity), 0.0
            if outside > 0:
                if not (closing > 0 and root >= 0 and outside <= span * (closing + sqrt(root))):
                    continue
                time = outside / (closing + sqrt(root))
            if not is_sunk(norm(offset) - sink.reach, sink.reach):  # else it was before this call
                offset = plus(offset, time, velocity)
                distance, normal = off_centre(offset)
                put(node.position, plus(get(sink.position), 1.0, offset))
                add(node.position, 1.0, fall(distance - sink.reach, normal, sink.reach))
                node.sunk_by, node.sunk_at = index, clock.time + time
                node.sunk_with = node.mass * norm(velocity)
            leave_out(node)


@inline
def leave_out(node: Record) -> None:
    node.sunk, node.linked = True, False
    for field in (node.velocity, node.spin, node.pull, node.twist, node.gain, node.spin_gain):
        put(field, ZERO)
