"""Within a short time a crowd falls into islands of units that act on each other."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from scmdyn._arrays import Array
from scmdyn.model.stage import Layout

#: With fewer units, finding the islands costs more than it saves.
CROWD = 12


def islands_of(layout: Layout, events: Array) -> Array:
    """A label for each unit, shared by those that the `events` (a mask) join."""
    pairs = layout.event_owners[events]
    pairs = pairs[(pairs >= 0).all(axis=1)]
    if not len(pairs):
        return np.arange(layout.units)
    links = coo_array((np.ones(len(pairs)), pairs.T), (layout.units, layout.units))
    return connected_components(links, directed=False)[1].astype(np.intp)
