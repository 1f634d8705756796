"""The records of a scene with outlines or joints: its contacts split up, and its curves' arcs."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.scene import Placement, Scene

#: The kinds of record. A ball against a ball, a wall or a segment is `ROUND`, and any other place
#: of contact is a `POINT`. A joint is a `BOND` and a `LOCK`. The last is a box's friction.
ROUND, POINT, BOND, LOCK, GROUND_UNDER = range(5)
ARC = np.dtype([(f"c{power}", "c16") for power in range(4)], align=True)
_CORNERS: tuple[complex, ...] = (1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j)


def split(scene: Scene, contacts: Array) -> Array:
    """`contacts` keep their places, and further records follow. Each names its `edge`."""
    contacts["edge"] = contacts["twin"] = np.arange(len(contacts))
    if not scene.shaped:
        return contacts
    records = [contacts[[index]] for index in range(len(contacts))]
    for index, contact in enumerate(scene.contacts):
        for count, fields in enumerate(_parts(scene, contact)):
            record = contacts[[index]] if count else records[index]
            for name, value in fields.items():
                record[name] = value
            if count:
                records.append(record)
                on_curve = contact.ends[1] in scene.splines and record["kind"] == POINT
                if on_curve and not scene.boxes[contact.ends[0]]:
                    records[index]["twin"] = len(records) - 1
                else:
                    record["twin"] = len(records) - 1
    for ground in (each for each in scene.grounds if scene.boxes[each.ends[0]]):
        record = np.zeros(1, contacts.dtype)
        record[["kind", "a", "b", "layer", "edge", "declared"]] = (
            *(GROUND_UNDER, *ground.ends * 2),
            *(-1, -1, True),
        )
        record["friction_at"] = ground.roles["sliding"]
        record["pressing_at"] = ground.roles["pressing"]
        records.append(record)
    return np.concatenate([contacts[:0], *records], dtype=contacts.dtype)


def _parts(scene: Scene, contact: Placement) -> Iterator[dict[str, Any]]:
    a, b = contact.ends
    boxed = [end for end in contact.ends if end < len(scene.bodies) and scene.boxes[end]]
    roles = scene.fixture(b).roles if b >= len(scene.bodies) else {}
    if b in scene.sinks:
        yield {"kind": ROUND, "stick_at": -1}
        return
    if b in scene.splines and boxed:  # the corners, and then the curve's crest and its ends
        ends = () if scene.splines[b].closed else (-1, 1)
        corners = [*((a, corner) for corner in _CORNERS), *((b, end) for end in (0, *ends))]
        yield from ({"kind": POINT, "own": own, "corner": corner} for own, corner in corners)
    elif b in scene.splines:
        yield from [{"kind": POINT, "own": a}] * (1 if scene.splines[b].crosses else 2)
    elif not boxed:
        yield {"kind": ROUND}
    elif len(boxed) == 2 or "end" in roles or "normal" in roles:
        corners = [(end, corner) for end in boxed for corner in _CORNERS]
        corners += [(b, corner) for corner in _CORNERS[:2] if "end" in roles]
        yield from ({"kind": POINT, "own": own, "corner": corner} for own, corner in corners)
    else:
        yield {"kind": POINT, "own": a + b - boxed[0]}
    if "stick" in contact.columns:
        yield {"kind": BOND}
        if scene.spinning[a] and (b >= len(scene.bodies) or scene.spinning[b]):
            yield {"kind": LOCK}


def arcs_of(scene: Scene, nodes: Array) -> Array:
    """Also tells each curve's node where its own lie."""
    arcs = [np.zeros((0, 4), complex)]
    for index, spline in scene.splines.items():
        node, first = nodes[index], sum(map(len, arcs))
        node["curved"], node["closed"], node["crosses"] = True, spline.closed, spline.crosses
        node["first"], node["last"] = first, first + len(spline.arcs) - 1
        node["curvature"], node["home"] = spline.curvature, spline.home
        arcs.append(spline.arcs)
    return np.concatenate(arcs).view(ARC)[:, 0].copy()
