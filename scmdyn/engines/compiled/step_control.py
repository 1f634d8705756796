"""Sizes steps by their error, where a `Force` acts and no rate is known beforehand.

The 3/8 rule samples the acceleration at four even times. Their third difference, over 24, is what
the rule gains on an embedded one of second order, so the estimate costs no further evaluation. It
vanishes at one phase of an oscillation, however long the step, so their second difference counts
too. The controller is that of Hairer, Nørsett and Wanner (1993, section II.4).
"""

from math import ceil, inf, isnan, sqrt

from scmdyn._arrays import Array
from scmdyn.engines.compiled.forces import integrate
from scmdyn.engines.compiled.jit import inline, optional
from scmdyn.engines.compiled.records import World
from scmdyn.engines.compiled.vectors import Record, get, less
from scmdyn.engines.interface import CHATTER, SMOOTH
from scmdyn.physics.algebra import dot, norm, plus

# A step across a jump is never smooth. It passes once its error is this share of the speed, or
# moves the body by this share of its radius.
_OF_SPEED, _OF_RADIUS = 1e-7, 1e-14
_SAFETY = 0.9
_LEAST_CUT, _MOST_CUT, _MOST_GROWTH = 0.5, 0.2, 4.0  # factors from one trial to the next
_SHORTEST = 1e-14  # of a frame: a draw that needs a shorter step is given up
# A watched phase may advance this far in a step. A watched switch changes by 1, so steps close in
# on it, down to this share of a frame.
_SWEEP, _LOCATED = 0.9, 1e-6
# A step's samples lie half a radius apart at most, so as not to pass over a narrow force, as long
# as that takes no more steps than this in a frame.
_RADII, _SEARCHING_STEPS = 1.5, 32
_TURNS_BACK = 1.8  # 2 for a jump that is undone exactly


@optional
@inline
def controlled_step(world: World, longest: float, left: float, frame: float) -> float:
    """After `begin_step`, take the longest step that is accurate, ignoring contact.

    Returns its length, which divides the time `left` evenly, or zero if there is none.
    """
    settings, nodes, memory = world.settings[0], world.nodes, world.memory
    for call in world.traced:
        if call.a >= 0:
            _search(settings, nodes[call.a], nodes[max(call.b, 0)], call.b >= 0, frame)
        for i in range(call.watched, call.watched + call.watches):
            memory[i + call.watches] = memory[i]
    for node in nodes if settings.drive else nodes[:0]:
        if node.inputs and not node.variable:
            _search(settings, node, node, False, frame)
    while settings.stride > _SHORTEST * frame:
        h = left / ceil(left / settings.stride) if left > settings.stride else left
        h = min(h, longest)
        integrate(world, h)
        excess = 0.0
        for i in range(settings.bodies):
            # A variable has no length by which to excuse a step across a jump.
            if nodes[i].forced and (h > _LOCATED * frame or not nodes[i].variable):
                excess = max(excess, _excess(nodes[i], h))
        for call in world.traced:
            if h > _LOCATED * frame:
                excess = max(excess, (_swept(call, memory) / _SWEEP) ** 2)
        factor = _SAFETY / sqrt(excess)
        if excess <= 1:
            grown = max(settings.stride, _MOST_GROWTH * h)
            settings.stride = h * factor if factor < _MOST_GROWTH else grown
            return h
        settings.stride = h * max(min(factor, _LEAST_CUT), _MOST_CUT)
    return 0.0


@inline
def _search(settings: Record, a: Record, b: Record, on_edge: bool, frame: float) -> None:
    """Shorten the stride to what samples a force closely enough, or to zero if the body is lost."""
    speed = norm(less(a.v, b.v) if on_edge else get(a.v))
    searching = max(_RADII * a.radius / speed, frame / _SEARCHING_STEPS)
    settings.stride = min(settings.stride, searching) if speed < inf else 0.0


@inline
def _excess(body: Record, h: float) -> float:
    """The error of the step just tried, over what is allowed. It grows as h²."""
    third_difference = plus(less(body.gain, body.a0), -3.0, less(body.a2, body.a1))
    second_difference = plus(less(body.gain, body.a2), -1.0, less(body.a1, body.a0))
    squared = dot(third_difference, third_difference) + dot(second_difference, second_difference)
    error = sqrt(squared) / 24
    smooth = SMOOTH * max(norm(get(body.a0)), norm(get(body.gain)))
    allowed = max(smooth, (_OF_SPEED * norm(get(body.v0)) + _OF_RADIUS * body.radius / h) / h)
    if error > allowed and _chatters(body):
        allowed = max(allowed, CHATTER * body.radius / h**2)
    return 0.0 if error == 0 else inf if isnan(error / allowed) else error / allowed


@inline
def _chatters(body: Record) -> bool:
    """Whether the acceleration jumped and jumped back, as dry friction does on a body at rest.

    No step is short enough to end that. In an unstable step each swing outgrows the last.
    """
    first = norm(less(body.a1, body.a0))
    second = norm(less(body.a2, body.a1))
    third = norm(less(body.gain, body.a2))
    detour = first + second + third - norm(less(body.gain, body.a0))
    return detour > _TURNS_BACK * max(first, second, third)


@inline
def _swept(call: Record, memory: Array) -> float:
    """The largest change in a watched value. Samples alone could miss a fast drive or a pulse."""
    largest = 0.0
    for i in range(call.watched, call.watched + call.watches):
        change = abs(memory[i] - memory[i + call.watches])
        if change > largest:
            largest = change
    return largest
