"""A patch of a large crowd, as a model of its own. Its data are plenty to tell the scales."""

import numpy as np

from scmdyn._arrays import Array
from scmdyn.abduction.islands import islands_of
from scmdyn.abduction.smoother import Fit, whole
from scmdyn.model.state_space import Estimate, StateSpaceModel

PATCH = 32  # units


def patch_of(model: StateSpaceModel, fit: Fit) -> tuple[StateSpaceModel, Fit]:
    """The model of some units of the first run that meet each other often, with their fit.

    A unit is left to an outside cause while its island reaches beyond the patch. So this is the
    likelihood of a part of the data, with the rest left out.
    """
    alone, layout = model.alone(0), model.layout
    own = [(stage, linear) for _, stage, linear in fit.transitions if stage.run is model.runs[0]]
    hits = np.sum([linear.hits for _, linear in own], axis=0)
    inside = _neighbourhood(layout.event_owners, hits, layout.units)
    for stage, linear in own:
        islands = islands_of(layout, linear.hits > 0)
        for unit in np.flatnonzero(inside & np.isin(islands, islands[~inside])).tolist():
            alone = alone.releasing(stage, unit, tangled=True)
    patch, bodies, entries = alone.among(np.flatnonzero(inside))
    unknowns, states, disturbance, delays = fit.estimates(model)[0]
    estimate = Estimate(
        unknowns[:, entries[patch.layout.unknowns]],
        states[:, bodies],
        disturbance[:, :, bodies],
        delays[:, bodies],
    )
    return patch, whole(patch, [estimate], fit.sds)._replace(in_pieces=True)


def _neighbourhood(event_owners: Array, hits: Array, units: int) -> Array:
    """A mask of units. Each in turn is the one that has the most events with those so far."""
    meetings = np.zeros((units + 1, units + 1))  # the last is for the owner -1
    np.add.at(meetings, tuple(event_owners.T), hits)
    meetings = (meetings + meetings.T)[:units, :units]
    inside, busy = np.zeros(units, bool), meetings.sum(axis=1)
    for _ in range(PATCH):
        inside[np.lexsort([busy, meetings @ inside, ~inside])[-1]] = True
    return inside
