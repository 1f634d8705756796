"""Fixtures that take a ball out of play."""

from math import isnan

from scmdyn.engines.compiled.impacts import log_impact
from scmdyn.engines.compiled.jit import kernel, optional
from scmdyn.engines.compiled.records import World
from scmdyn.engines.compiled.rows import separation
from scmdyn.engines.compiled.vectors import add, get, less, put
from scmdyn.engines.interface import TOUCH
from scmdyn.physics.algebra import ZERO, norm, times
from scmdyn.physics.sink import fall, is_sunk

_LEAST = 1e-300  # a ball at rest on the rim falls in too, and only an impulse is a hit


@optional
@kernel
def absorb(world: World, time: float) -> None:
    """Sink each ball that is on a rim. One that is well inside fell in before this call."""
    for index in range(len(world.contacts)):
        contact = world.contacts[index]
        a, b = world.nodes[contact.a], world.nodes[contact.b]
        if b.absorbs and contact.acts and contact.clearance <= TOUCH * contact.reach:
            gap, normal = separation(b, contact.reach, less(a.x, b.x))
            if gap <= TOUCH * contact.reach:
                if not is_sunk(gap, contact.reach):
                    contact.logged = -1
                    log_impact(world, index, max(a.mass * norm(get(a.v)), _LEAST), time)
                    add(a.x, 1.0, fall(gap, normal, contact.reach))
                _leave_out(world, contact.a)


@optional
@kernel
def leave_out_missing(world: World) -> None:
    """A body that comes as NaN is gone. It gets numbers, so that it spoils no sum."""
    for i in range(world.settings[0].bodies):
        if isnan(world.nodes[i].x.x):
            put(world.nodes[i].x, ZERO)
            put(world.nodes[i].angle, ZERO)
            _leave_out(world, i)


@kernel
def _leave_out(world: World, index: int) -> None:
    body = world.nodes[index]
    body.sunk = True
    put(body.v, ZERO)
    put(body.spin, ZERO)
    put(body.spin_drift, ZERO)
    put(body.drift, times(-1.0, get(world.settings[0].gravity)))
    for contact in world.contacts:
        if contact.a == index or contact.b == index:
            contact.acts, contact.resting, contact.holds = False, False, False
