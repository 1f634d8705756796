"""Things that stick together where they touch.

A joint is two records. Its `BOND` keeps a point of one end on the same point of the other, and its
`LOCK` makes the two turn together.
"""

from scmdyn.engines.compiled.impacts import kick, log_impact
from scmdyn.engines.compiled.impulses import apply_pushes, deliver, solve
from scmdyn.engines.compiled.jit import inline, optional
from scmdyn.engines.compiled.linkage import clear_pushes
from scmdyn.engines.compiled.records import World
from scmdyn.engines.compiled.rows import assemble, enlist_holding, gap_and_rate
from scmdyn.engines.compiled.splitting import BOND
from scmdyn.engines.compiled.vectors import get, less
from scmdyn.engines.interface import TOUCH
from scmdyn.physics.algebra import norm

# Two that close at less than this share of their speeds were joined before the call began.
_TOGETHER = 1e-3


@optional
@inline
def join(world: World, time: float) -> bool:
    """Join the sticky pairs that touch, in an impact with no rebound. True if there were any."""
    settings, nodes, found = world.settings[0], world.nodes, False
    band, settings.capture = settings.capture, TOUCH
    for index in range(len(world.contacts)):
        contact = world.contacts[index]
        if contact.sticks and contact.acts and contact.clearance <= band * contact.reach:
            gap, rate = gap_and_rate(world, index)
            if gap <= band * contact.reach:
                speeds = norm(get(nodes[contact.a].v)) + norm(get(nodes[contact.b].v))
                # At rest, `speeds` is rounding. A pair this slow stays touching for a whole step.
                creeping = TOUCH * contact.reach / settings.stride
                _bond(world, contact.edge, -rate > max(_TOGETHER * speeds, creeping))
                found = True
    if found:
        settings.touching = 0
        enlist_holding(world, False)
        assemble(world)
        solve(world)
        deliver(world, 1.0, 0.0)
        clear_pushes(world)
        for i in range(settings.touching):
            row, contact = world.touching[i], world.contacts[world.touching[i].contact]
            if contact.kind == BOND and not contact.kicked:
                contact.kicked, world.contacts[contact.edge].logged = True, -1
                log_impact(world, contact.edge, norm(get(row.total)), time)
                for end in (contact.a, contact.b):
                    if end < settings.bodies:
                        kick(nodes[end], norm(get(row.total)), contact.seen)
        apply_pushes(world, 1.0, 0.0)
        settings.touching = 0
    return found


@inline
def _bond(world: World, edge: int, struck: bool) -> None:
    for contact in world.contacts:
        if contact.edge == edge:
            contact.acts, contact.resting = False, False
            contact.holds, contact.kicked = contact.kind >= BOND, not struck
            contact.kept = norm(less(world.nodes[contact.a].x, world.nodes[contact.b].x))
