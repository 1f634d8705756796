"""A box that strikes almost flat on its face.

Two corners that strike a moment apart part quite otherwise than two that strike together, so the
least tilt would change the outcome by a jump. Real faces give a little. Here a corner that is
about to strike takes part in the impact, and the less the farther it has to go.
"""

from scmdyn.engines.compiled.jit import inline, kernel, optional
from scmdyn.engines.compiled.outlines import touch
from scmdyn.engines.compiled.plane import inner
from scmdyn.engines.compiled.records import World
from scmdyn.engines.compiled.rows import enlist
from scmdyn.engines.compiled.splitting import POINT
from scmdyn.engines.interface import TOUCH

#: Of the reach: how far a face gives. A corner with this gap may go on closing as fast as the one
#: that strikes did. No corner gains so much speed that one with `_FARTHEST` times that gap counts.
_GIVE, _FARTHEST = 0.05, 3.0
_SAME_FACE = 0.98  # the least cosine between the two corners' normals
_UNBOUNDED = 1e30  # times a corner's lead


@optional
@kernel
def enlist_flush(world: World) -> None:
    """Add the other corners of each face that strikes, with the `lead` at which each may close."""
    settings, nodes, contacts = world.settings[0], world.nodes, world.contacts
    for i in range(settings.touching):
        first = world.touching[i].contact
        striking = contacts[first]
        if striking.kind != POINT or nodes[striking.a].boxed + nodes[striking.b].boxed == 0:
            continue
        blow, give = touch(nodes, contacts, world.arcs, first), _GIVE * striking.reach
        for index in range(len(contacts)):
            corner = contacts[index]
            near = corner.edge == striking.edge and corner.clearance < _FARTHEST * give
            if near and corner.acts and not corner.resting and not _is_enlisted(world, index):
                gap, _, normal, _ = touch(nodes, contacts, world.arcs, index)
                close = TOUCH * corner.reach < gap < _FARTHEST * give
                room = settings.touching < len(world.touching)
                if close and room and inner(normal, blow.normal) > _SAME_FACE:
                    enlist(world, index)
                    world.touching[settings.touching - 1].lead = -blow.rate * gap / give


@inline
def _is_enlisted(world: World, index: int) -> bool:
    found = False
    for i in range(world.settings[0].touching):
        found |= world.touching[i].contact == index
    return found


@inline
def give_leads(world: World) -> None:
    """Before the compression."""
    for i in range(world.settings[0].touching):
        row = world.touching[i]
        row.velocity.x += row.lead
        row.approach = -row.velocity.x


@inline
def take_leads(world: World) -> float:
    """After it: the share by which its impulses must grow, so that the leads cost no energy."""
    lost, stored = 0.0, 0.0
    for i in range(world.settings[0].touching):
        row = world.touching[i]
        lost += row.impulse.x * row.lead
        stored += row.impulse.x * (row.velocity.x + row.approach)
        row.velocity.x += _UNBOUNDED * row.lead  # the rebound does not stop such a corner
    return lost / stored if lost > 0 and stored > 0 else 0.0
